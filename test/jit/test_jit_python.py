"""What a jitted body does to Python objects, and reads from them, is as without the JIT."""

import dataclasses
import pickle
import types
from collections import deque

import pytest
import torch

from tinygrad import Tensor, TinyJit, custom_gradient, is_grad_enabled, nn, no_grad

ONE = Tensor([1.0])
FACTOR = 1.0


@dataclasses.dataclass
class Box:
    item: object


@TinyJit
def double(x):
    return x * 2


@pytest.mark.filterwarnings("ignore:TinyJit")
def test_changes_to_an_argument_container_reach_the_caller():
    @TinyJit
    def f(cache, state, box):
        cache.append(cache[-1] + 1)
        state["h"], state["kept"] = state["h"] * 2, cache[0]
        box.item = [box.item[1], box.item[0]]

    first, second = Tensor([1]), Tensor([2])
    cache, state, box = [first], {"h": first}, Box([first, second])
    for _ in range(3):
        f(cache, state, box)
    assert [x.item() for x in cache] == [1, 2, 3, 4] and state["h"].item() == 8
    assert state["kept"] is cache[0] is box.item[1] is first


@pytest.mark.filterwarnings("ignore:TinyJit")
@pytest.mark.parametrize("marked", [None, True])
def test_a_gradient_follows_the_history_of_an_input(marked):
    f = TinyJit(lambda h, w: (h * h + w).sum().gradient(w)[0])
    w = Tensor([1.0, 2.0], requires_grad=marked)
    assert f(Tensor([2.0, 4.0]), w).tolist() == [1, 1]
    assert f(w * 2, w).tolist() == f((w * 2).realize(), w).tolist() == [9, 17]


def test_a_change_to_anything_that_the_code_names_is_seen():
    box, numbers, layers = Box(1.0), [1.0], []
    f = TinyJit(lambda x: (x * box.item * numbers[0]).sequential(layers))
    assert f(ONE).item() == 1
    box = Box(2.0)
    assert f(ONE).item() == 2
    numbers[0] = 3.0
    assert f(ONE).item() == 6
    layers.append(Tensor.square)
    assert f(ONE).item() == 36
    layers[0] = Tensor.neg
    assert f(ONE).item() == -6
    layers[0] = nn.Linear(1, 3)
    assert f(ONE).shape == (3,)


def test_a_global_in_a_custom_rule_is_watched(monkeypatch):
    reverse = custom_gradient(lambda grad, y, x: -grad * FACTOR)(Tensor.clone)
    f = TinyJit(lambda x: reverse(x).sum().gradient(x)[0])
    assert f(ONE).item() == -1
    monkeypatch.setitem(globals(), "FACTOR", 5.0)
    assert f(ONE).item() == -5


@pytest.mark.filterwarnings("ignore:TinyJit")
def test_a_foreign_array_argument_counts_by_its_contents():
    f, theirs, raw = TinyJit(lambda a, b: Tensor(a) * Tensor(b)), torch.ones(1), bytearray([1])
    f(theirs, raw)
    theirs[0], raw[0] = 4, 2
    assert f(theirs, raw).item() == 8


def test_a_flag_that_the_body_sets_is_seen_and_printing_is_not(capsys):
    total, is_ready = Tensor([5.0]), Box(False)

    @TinyJit
    def f(x):
        print(len(x))
        if not is_ready.item:
            total.zero_()
            is_ready.item = True
        return total.add_(x.sum())

    assert [f(Tensor.ones(n)).item() for n in (1, 1, 2, 1, 2, 1)] == [1, 2, 4, 5, 7, 8]
    assert capsys.readouterr().out.split() == ["1", "1", "2"]


def test_a_jitted_function_of_a_module_is_pickled_by_name():
    assert pickle.loads(pickle.dumps(double)) is double


def test_a_mode_decorates_a_generator():
    @no_grad()
    def modes():
        try:
            yield (yield is_grad_enabled())
        finally:
            seen.append(is_grad_enabled())

    seen, generator = [], modes()
    assert (next(generator), is_grad_enabled(), generator.send(7)) == (False, True, 7)
    generator.close()
    assert seen == [False]


def test_each_replay_makes_the_objects_of_the_result_anew(capsys):
    class Output:
        def __init__(self, y):
            self.y, self.notes = y, types.SimpleNamespace(recent=deque([y + 1], 2))

    step = TinyJit(lambda x: print("traced") or Output(x * 2))
    for n in range(3):
        output = step(Tensor([n]))
        assert type(output) is Output and output.y.item() == 2 * n
        assert output.notes.recent.pop().item() == 2 * n + 1
        assert (len(output.notes.recent), output.notes.recent.maxlen) == (0, 2)
    assert capsys.readouterr().out == "traced\n"
