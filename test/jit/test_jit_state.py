"""Writes, gradients and rebinding, inside a jitted function and between its calls."""

import copy
import types

import numpy as np
import pytest

from tinygrad import Tensor, TinyJit, nn


class Scaler:
    def __init__(self, value):
        self.weight, self.offset = Tensor([value]), 0

    @TinyJit
    def __call__(self, x):
        return x * self.weight + self.offset


def test_writes_replay_although_nothing_is_returned(device):
    count = Tensor([0.0, 0.0])

    @TinyJit
    def bump(x):
        count[1] += 1
        x *= 2

    x, earlier = Tensor([1.0]), []
    for _ in range(4):
        earlier.append(x + count[1])
        bump(x)
    assert (count.tolist(), x.item()) == ([0, 4], 16)
    assert [value.item() for value in earlier] == [1, 3, 6, 11]


def test_writes_through_a_view_argument_reach_its_base():
    rows, fill = Tensor.zeros(3, 2), TinyJit(lambda row, value: row.assign(value))
    for n in range(3):
        fill(rows[n], Tensor([n + 1.0]))
    assert rows.tolist() == [[1, 1], [2, 2], [3, 3]]


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.weight.assign(5),
        lambda model: model.weight.replace(Tensor([5.0])),
        lambda model: model.weight.replace(Tensor([5])),
        lambda model: nn.state.load_state_dict(model, {"weight": Tensor([5.0])}),
        lambda model: setattr(model, "weight", Tensor([5.0])),
        lambda model: setattr(model, "offset", 3),
    ],
    ids=["assign", "replace", "replace dtype", "load", "rebind", "attribute"],
)
def test_changes_made_outside_are_seen(change):
    model, x = Scaler(2.0), Tensor([1.0])
    _old_weight_stays_alive = model.weight
    assert [model(x).item() for _ in range(3)] == [2, 2, 2]
    change(model)
    assert model(x).item() == 5


def test_each_instance_has_its_own_capture():
    first, second, x = Scaler(2.0), Scaler(3.0), Tensor([1.0])
    assert [model(x).item() for model in (first, second) * 3] == [2, 3] * 3
    twin = copy.deepcopy(first)
    twin.weight += 5
    assert (twin(x).item(), first(x).item()) == (7, 2)
    assert list(nn.state.get_state_dict(first)) == ["weight"]


@pytest.mark.filterwarnings("ignore:TinyJit.*traced on every call")
def test_state_that_the_body_rebinds_advances():
    holder = types.SimpleNamespace(total=Tensor([0.0]))

    @TinyJit
    def add(x):
        holder.total = holder.total + x
        return holder.total

    assert [add(Tensor([1.0])).item() for _ in range(5)] == [1, 2, 3, 4, 5]


def test_state_that_the_first_call_creates_is_kept():
    state = {}

    @TinyJit
    def add(x):
        if not state:
            state["total"] = Tensor([0.0])
        return state["total"].add_(x) * 1

    assert [add(Tensor([1.0])).item() for _ in range(5)] == [1, 2, 3, 4, 5]


@pytest.mark.filterwarnings("ignore:TinyJit.*traced on every call")
def test_a_tensor_that_the_body_stores_is_fresh_after_each_call():
    holder = types.SimpleNamespace(last=None)

    @TinyJit
    def remember(x):
        holder.last = x * 2

    for n in range(5):
        remember(Tensor([n]))
        assert holder.last.item() == 2 * n


def test_a_new_learning_rate_is_seen(device):
    w = Tensor([0.0])
    optimizer = nn.optim.SGD([w], lr=1)

    @TinyJit
    @Tensor.train()
    def step():
        optimizer.zero_grad()
        w.sum().backward()
        optimizer.step()

    seen = []
    for lr in (1, 1, 1, 0, 0.5):
        optimizer.lr = lr
        step()
        seen.append(w.item())
    assert seen == [-1, -2, -3, -3, -3.5]


def test_gradients_accumulate_across_calls_until_cleared_outside():
    w = Tensor([0.0])
    optimizer = nn.optim.SGD([w], lr=1)
    accumulate, step = TinyJit(lambda x: (w * x).sum().backward()), TinyJit(optimizer.step)
    for n in range(1, 4):
        optimizer.zero_grad()
        for x in (1.0, 2.0, 3.0):
            accumulate(Tensor([x]))
        with Tensor.train():
            step()
        assert (w.grad.item(), w.item()) == (6, -6 * n)


def test_an_argument_receives_its_gradient():
    differentiate = TinyJit(lambda x: (x * x).sum().backward())
    inputs = [Tensor([float(n)], requires_grad=True) for n in range(3)]
    for x in inputs:
        differentiate(x)
    assert [x.grad.item() for x in inputs] == [0, 2, 4]


def test_a_jitted_write_to_a_leaf_ends_its_old_history():
    w = Tensor([2.0], requires_grad=True)
    decay = TinyJit(lambda: w.mul_(0.5))
    loss = (w * w).sum()
    decay()
    with pytest.raises(RuntimeError, match="written"):
        loss.backward()
    assert (loss.item(), w.item()) == (4, 1)


def test_a_captured_pending_value_keeps_the_old_value_of_its_source():
    w = Tensor([1.0])
    frozen = w * 10
    step = TinyJit(lambda: w.add_(1) + frozen)
    assert [step().item() for _ in range(3)] == [12, 13, 14]


@pytest.mark.filterwarnings("ignore:TinyJit.*traced on every call")
def test_tensors_that_the_body_swaps_are_swapped_on_each_call():
    pair = types.SimpleNamespace(front=Tensor([1.0]), back=Tensor([2.0]))

    @TinyJit
    def swap():
        pair.front, pair.back = pair.back, pair.front
        return pair.front * 1

    assert [swap().item() for _ in range(5)] == [2, 1, 2, 1, 2]


def test_a_tensor_that_takes_the_place_of_none_is_seen():
    layer, x = nn.Linear(1, 1, bias=False), Tensor([0.0])
    call = TinyJit(lambda x: layer(x))
    assert call(x).item() == 0
    layer.bias = Tensor([4.0])
    assert call(x).item() == 4


@pytest.mark.parametrize("in_slot", [False, True], ids=["class attribute", "slot"])
def test_rebinding_outside_an_instance_dict_is_seen(in_slot):
    class Model:
        __slots__ = ("weight",)

    model, x = Model() if in_slot else Model, Tensor([1.0])
    model.weight = old = Tensor([2.0])
    call = TinyJit(lambda x: x * model.weight)
    assert call(x).item() == old.item()
    model.weight = Tensor([5.0])
    assert call(x).item() == 5


def test_a_new_weight_decay_is_seen():
    w = Tensor([1.0])
    optimizer = nn.optim.SGD([w], lr=1)

    @TinyJit
    @Tensor.train()
    def step():
        optimizer.zero_grad()
        (w * 0).sum().backward()
        optimizer.step()

    step()
    optimizer.weight_decay = 0.5
    step()
    assert w.item() == 0.5


def test_a_body_that_cannot_be_replayed_warns_once():
    kept = []
    remember = TinyJit(lambda x: kept.append(x * 2))
    with pytest.warns(UserWarning, match="traced on every call") as caught:
        for n in range(4):
            remember(Tensor([n]))
    assert len(caught) == 1
    assert [tensor.item() for tensor in kept] == [0, 2, 4, 6]


def test_an_array_that_the_body_reads_is_seen_to_change():
    batch = np.zeros(2, np.float32)
    total = TinyJit(lambda: Tensor(batch).sum())
    for n in range(3):
        batch[:] = n
        assert total().item() == 2 * n


def test_a_counter_that_the_body_never_names_causes_no_new_trace(capsys):
    state = types.SimpleNamespace(weight=Tensor([2.0]), epoch=0)

    @TinyJit
    def scale(x):
        print("traced")
        return x * state.weight

    for state.epoch in range(4):
        assert scale(Tensor([1.0])).item() == 2
    assert capsys.readouterr().out == "traced\n"


@pytest.mark.filterwarnings("ignore:TinyJit")
def test_a_body_that_is_traced_each_time_may_return_a_view_of_an_argument():
    calls = []

    @TinyJit
    def last_row(x):
        calls.append(None)
        return x[1].unsqueeze(0)

    for n in range(3):
        row = last_row(x := Tensor([[0], [n]]))
        assert row.tolist() == [[n]]
        x += 1
        assert row.tolist() == [[n + 1]]
