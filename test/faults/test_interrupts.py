"""Ctrl-C at any moment: afterwards each tensor reads its right value, or raises."""

import _thread
import itertools
import signal
import sys
import threading

import numpy as np
import pytest

from tinygrad import Context, Tensor, TinyJit, is_grad_enabled, nn, no_grad
from tinygrad.lazy.cell import tracing
from tinygrad.runtime import cpu
from tinygrad.runtime.memory import HostBuffer
from tinygrad.runtime.pool import Pool
from tinygrad.support import interrupts


def trainer(wrap, devices=None):
    Tensor.manual_seed(0)
    layers = [nn.Linear(4, 6), nn.Linear(6, 3)]
    for weight in nn.state.get_parameters(layers) if devices else ():
        weight.shard_(devices, 0)
    opt = nn.optim.SGD(nn.state.get_parameters(layers), 0.1, momentum=0.9)
    x, state = Tensor.rand(5, 4).realize(), nn.state.get_parameters(opt)
    Tensor.realize(*state)

    @Tensor.train()
    def step():
        opt.zero_grad()
        layers[1](layers[0](x).relu()).square().mean().backward()
        opt.step()

    return wrap(step), state


def values(state):
    return np.concatenate([tensor.numpy().ravel() for tensor in state])


def press_at_call(number, function):
    """Ctrl-C as the `number`-th function is entered, which is where Python looks for it."""
    calls = itertools.count()

    def count(frame, event, arg):
        is_ours = "tinygrad" in frame.f_code.co_filename and frame.f_code.co_name != "__del__"
        if is_ours and not frame.f_code.co_flags & 0x20 and next(calls) == number:  # no generator
            sys.settrace(None)
            signal.getsignal(signal.SIGINT)(signal.SIGINT, frame)

    try:
        sys.settrace(count)
        function()
    except KeyboardInterrupt:
        return None
    finally:
        sys.settrace(None)
    return next(calls)


@pytest.mark.parametrize(
    ("wrap", "is_first", "devices"),
    [
        (lambda step: step, False, None),
        (TinyJit, True, None),
        (TinyJit, False, None),
        (TinyJit, False, ("CPU:0", "CPU:1")),
    ],
    ids=["eager", "trace", "replay", "sharded"],
)
@pytest.mark.slow
def test_an_interrupted_step_has_happened_whole_or_not_at_all(wrap, is_first, devices):
    def fresh():
        step, state = trainer(wrap, devices)
        if not is_first:
            step()
        return step, state

    step, state = fresh()
    history = [values(state), *(step() or values(state) for _ in range(2))]
    total, outcomes = press_at_call(-1, fresh()[0]), set()
    for number in {*np.linspace(0, total - 1, 30, dtype=int), *range(total - 12, total)}:
        step, state = fresh()
        calls = press_at_call(number, step)
        assert calls is None or calls <= number  # their count varies a little
        assert (is_grad_enabled(), Tensor.training, tracing.active) == (True, False, None)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        (done,) = (n for n in (0, 1) if np.allclose(values(state), history[n], 1e-6, 1e-7))
        step()
        np.testing.assert_allclose(values(state), history[done + 1], 1e-5, 1e-7)
        outcomes.add(done)
    assert outcomes == {0, 1}


@pytest.fixture
def slow_kernels(monkeypatch):
    """Each kernel seems to outlast the grace period. Gives a way to press Ctrl-C during one."""
    plain, launches, clock = Pool.run, [], itertools.count(step=10)

    def run_one(pool, table, *rest):
        own = next(x for x in tables if x._table is table)
        following = [*own._starts, own._length][own.calls_begun() + 1]
        end = cpu.pointer(own._words.buffer_info()[0] + 8 * following)
        plain(pool, (table[0], end, *table[2:]), *rest)
        launches.append(own)
        if len(launches) == pressed[0]:
            _thread.interrupt_main()

    def press_during(number):
        launches.clear()
        pressed[0] = number
        return launches

    def link(runtime, *args):
        tables.append(plain_link(runtime, *args))
        return tables[-1]

    tables, pressed, plain_link = [], [0], cpu.HostCompiler.link
    monkeypatch.setattr(cpu.HostCompiler, "link", link)
    monkeypatch.setattr(cpu, "monotonic", lambda: next(clock))
    monkeypatch.setattr(
        Pool,
        "run",
        lambda pool, table, *rest: (run_one if any(x._table is table for x in tables) else plain)(
            pool, table, *rest
        ),
    )
    return press_during


@pytest.mark.parametrize("wrap", [TinyJit, lambda step: step], ids=["replay", "eager"])
def test_a_long_step_stops_after_the_running_kernel(slow_kernels, wrap):
    size = 11 if wrap is TinyJit else 13  # shapes of its own, so that it is linked here
    a, b = Tensor.ones(size, size).realize(), Tensor.ones(size + 1).realize()

    @no_grad()
    def step():
        a.assign(a + (a @ a).contiguous().sum().contiguous() * 0 + 1)
        b.assign(b + a.flatten().cumsum(0)[-1])
        a.realize(b)

    step = wrap(step)
    launches = slow_kernels(1)
    with pytest.raises(KeyboardInterrupt):
        step()
    assert len(launches) == 1  # and nothing was overwritten, so nothing is lost
    slow_kernels(0)
    if wrap is TinyJit:
        assert (a.max().item(), b.max().item()) == (1, 1)
        step()
    assert (a.min().item(), b.min().item()) == (2, 1 + 2 * size * size)

    launches = slow_kernels(0)
    step()
    slow_kernels(len(launches) - 1)
    with pytest.raises(KeyboardInterrupt):
        step()
    slow_kernels(0)
    with pytest.raises(RuntimeError, match="lost when an update was interrupted"):
        a.numpy(), b.numpy()
    assert a.assign(7).max().item() == 7


def test_the_native_loop_goes_back_to_python_between_kernels(monkeypatch):
    x = Tensor.rand(256, 256).realize()
    slices, plain = [], Pool.run
    monkeypatch.setattr(Pool, "run", lambda *args: slices.append(plain(*args)))
    with no_grad(), Context(THREADS=1):
        for repeats in (200 << n for n in range(6)):  # until it is long enough on this machine
            y = x
            for _ in range(repeats):
                y = (y @ x).contiguous() * (1 / 128)
            slices.clear()
            y.realize()
            if len(slices) > 1:
                break
    assert len(slices) > 1
    assert np.isfinite(y.numpy()).all()


def test_a_held_back_interrupt_comes_after_the_grace_period_or_a_second_press(monkeypatch):
    @interrupts.uninterrupted
    def hang(presses):
        for _ in range(presses):
            signal.raise_signal(signal.SIGINT)
        reached.append(presses)
        for _ in range(2000):
            threading.Event().wait(0.01)
        reached.append("the end")

    reached = []
    monkeypatch.setattr(interrupts, "GRACE_SECONDS", 0.2)
    for presses in (1, 2):
        with pytest.raises(KeyboardInterrupt):
            hang(presses)
    assert reached == [1]


def test_an_interrupt_that_lands_in_a_finalizer_is_not_dropped(monkeypatch):
    def press(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(sys, "unraisablehook", lambda x: interrupts._keep_interrupts(print, x))
    buffer = HostBuffer(1000)
    with pytest.raises(KeyboardInterrupt), monkeypatch.context() as patch:
        patch.setattr(HostBuffer._pool, "give", press)
        del buffer
        for _ in range(2000):
            threading.Event().wait(0.01)


def test_an_outer_block_closes_one_that_was_left_open():
    with Tensor.train():
        no_grad().__enter__()
    assert is_grad_enabled() and not Tensor.training


def test_an_error_in_the_middle_of_a_step_takes_its_writes_back():
    class Failing(nn.optim.SGD):
        def _update(self, number, *rest):
            return super()._update(number, *rest) if number == 0 else 1 / 0

    weights = [Tensor([1.0]), Tensor([2.0])]
    opt = Failing(weights, 0.5)
    (weights[0] * weights[1]).sum().backward()
    with Tensor.train(), pytest.raises(ZeroDivisionError):
        opt.step()
    assert [w.item() for w in weights] == [1, 2]
