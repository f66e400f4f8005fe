"""Endless loops hold flat memory, and optimizer steps write in place."""

import gc

import numpy as np
import pytest

from tinygrad import GlobalCounters, Tensor, TinyJit, nn, no_grad
from tinygrad.lazy import backlog, history
from tinygrad.uop.graph_key import pending


def memory_after(step, count):
    for _ in range(count):
        step()
    gc.collect()
    return GlobalCounters.mem_used


@pytest.fixture
def small_budget(monkeypatch):
    monkeypatch.setattr(history, "MAX_BYTES", 1 << 16)
    return 1 << 16


@pytest.fixture
def small_backlog(monkeypatch):
    gc.collect()
    monkeypatch.setattr(backlog, "MAX_BYTES", 1 << 20)
    for name, value in vars(backlog._Backlog()).items():
        monkeypatch.setattr(backlog.backlog, name, value)
    return 1 << 20


def test_a_dropped_tensor_gives_its_memory_back():
    gc.collect()
    before = GlobalCounters.mem_used
    x = Tensor(np.zeros(1024, np.float32))
    assert GlobalCounters.mem_used == before + 4096
    del x
    assert GlobalCounters.mem_used == before


@pytest.mark.parametrize("wrap", [lambda f: f, TinyJit], ids=["plain", "jit"])
def test_training_holds_flat_memory(wrap):
    layer, norm = nn.Linear(8, 8), nn.BatchNorm(8)
    optimizer = nn.optim.Adam(nn.state.get_parameters([layer, norm]))

    @wrap
    @Tensor.train()
    def step():
        optimizer.zero_grad()
        loss = norm(layer(Tensor.rand(4, 8))).relu().mean().backward()
        optimizer.step()
        return loss

    assert memory_after(step, 5) >= memory_after(step, 40)


@pytest.mark.parametrize("wrap", [lambda f: f, TinyJit], ids=["plain", "jit"])
def test_lazy_losses_keep_their_values_and_do_not_pin_old_weights(wrap):
    w = Tensor(np.ones(4096, np.float32))
    optimizer, losses = nn.optim.SGD([w], lr=0.25), []

    @wrap
    @Tensor.train()
    def step():
        optimizer.zero_grad()
        loss = (w * w).sum().backward()
        optimizer.step()
        return loss

    early = memory_after(lambda: losses.append(step()), 2)
    assert memory_after(lambda: losses.append(step()), 8) - early < w.nbytes()
    assert [loss.item() for loss in losses] == [4096 / 4**n for n in range(10)]


@pytest.mark.parametrize("in_place", [False, True])
def test_an_endless_unmarked_recurrence_stays_within_the_budget(small_budget, in_place):
    state = [Tensor(np.zeros(1024, np.float32))]

    def step():
        state[0] = (state[0].add_(1) if in_place else state[0] + 1).realize()

    assert memory_after(step, 1) + 2 * small_budget >= memory_after(step, 300)
    assert state[0][0].item() == 301


def test_a_recurrence_without_gradients_keeps_nothing():
    state = [Tensor(np.zeros(1024, np.float32))]

    @no_grad()
    def step():
        state[0] = (state[0] + 1).realize()

    assert memory_after(step, 2) >= memory_after(step, 50)


def long_chain(x):
    for _ in range(100):
        x = (x + 1).realize()
    return x.sum()


def test_a_gradient_through_dropped_history_suggests_marking(small_budget):
    x = Tensor(np.zeros(1024, np.float32))
    with pytest.raises(RuntimeError, match="requires_grad=True"):
        long_chain(x).gradient(x)


def test_marked_history_is_never_dropped(small_budget):
    x = Tensor(np.zeros(1024, np.float32), requires_grad=True)
    assert long_chain(x).gradient(x)[0].tolist() == [1] * 1024


def test_backward_frees_activations_while_the_loss_is_still_held():
    x = Tensor(np.zeros(4096, np.float32), requires_grad=True)
    before = memory_after(None, 0)
    loss = (x + 1).realize().square().realize().square().sum().realize()
    loss.backward()
    x.grad.realize()
    assert memory_after(None, 0) - before < 2 * x.nbytes()
    assert loss.item() == 4096


def test_realizing_a_small_part_of_a_pending_value_computes_only_that_part():
    part = (Tensor.arange(2**40) * 2)[2**39 : 2**39 + 3].realize()
    assert part.tolist() == [2**40, 2**40 + 2, 2**40 + 4]


def count_zeros(total, scores):
    return total + (scores.argmax(1) == 0).sum()


def count_in_place(total, scores):
    return total.add_((scores.argmax(1) == 0).sum())


@pytest.mark.parametrize("is_marked", [False, True])
@pytest.mark.parametrize("count", [count_zeros, count_in_place])
def test_a_pending_total_does_not_hold_every_batch(small_backlog, count, is_marked):
    weight = Tensor(np.eye(256, 2, dtype=np.float32), requires_grad=is_marked)
    total, start, peak = Tensor(0), GlobalCounters.mem_used, 0
    for number in range(60):
        batch = np.zeros((128, 256), np.float32)
        batch[number:, 1] = 1
        total = count(total, Tensor(batch) @ weight)
        peak = max(peak, GlobalCounters.mem_used - start)
    assert peak <= 2 * small_backlog
    assert total.item() == sum(range(60))


@pytest.mark.parametrize("wrap", [lambda f: f, TinyJit], ids=["plain", "jit"])
def test_a_list_of_pending_results_does_not_hold_every_batch(small_backlog, wrap):
    double, start = wrap(lambda x: x * 2), GlobalCounters.mem_used
    results = [double(Tensor(np.full(1 << 15, n, np.int32))).max() for n in range(60)]
    assert GlobalCounters.mem_used - start <= 2 * small_backlog
    assert [x.item() for x in results] == list(range(0, 120, 2))


def test_a_pending_chain_does_not_hold_every_node(small_backlog):
    total, one = Tensor([0]), Tensor([1])
    for _ in range(8000):
        total = total + one
    assert len(pending([total.uop])) * backlog.NODE_BYTES <= 2 * small_backlog


def test_nothing_is_computed_early_where_that_would_free_nothing(small_backlog):
    before, weight = GlobalCounters.kernel_count, Tensor(1.0, requires_grad=True)
    batches = [Tensor(np.ones(1 << 15, np.float32)) for _ in range(20)]
    data = Tensor(np.ones(1 << 21, np.uint8)) / 255
    kept = [
        [batch.sum() for batch in batches],
        [data[n].sum() for n in range(20)],
        [Tensor(np.ones(1 << 15, np.float32)) + 1 for _ in range(20)],
        sum((Tensor(np.ones(1 << 15, np.float32)) * weight).sum() for _ in range(20)),
    ]
    assert GlobalCounters.kernel_count == before
    assert kept[-1].gradient(weight)[0].item() == 20 << 15
