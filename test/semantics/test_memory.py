"""Endless loops hold flat memory, and optimizer steps write in place."""

import gc

import numpy as np
import pytest

from tinygrad import GlobalCounters, Tensor, TinyJit, nn, no_grad
from tinygrad.engine import history


def memory_after(step, count):
    for _ in range(count):
        step()
    gc.collect()
    return GlobalCounters.mem_used


@pytest.fixture
def small_budget(monkeypatch):
    monkeypatch.setattr(history, "MAX_BYTES", 1 << 16)
    return 1 << 16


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
