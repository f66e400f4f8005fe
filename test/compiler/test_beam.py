"""BEAM's search, with real kernels and fake times: `Bench.cost` says how long each plan takes."""

import gc
import itertools
import marshal
import re
import signal
import sys
import types
from dataclasses import replace

import numpy as np
import pytest
from checkers import run_python

from tinygrad import Context, GlobalCounters, Tensor, TinyJit
from tinygrad.codegen.cpu import driver as cpu
from tinygrad.codegen.gpu import driver as gpu
from tinygrad.compiler.beam import driver, scratch, search
from tinygrad.compiler.beam.scratch import Scratch
from tinygrad.errors import CompilerError
from tinygrad.lazy import realize
from tinygrad.program import cache as programs
from tinygrad.runtime import diskcache
from tinygrad.runtime.registry import runtime_for

MILLISECOND = 1e-3
ROWS = np.arange(6 * 256, dtype=np.float32).reshape(6, 256) % 7


def faster_with(text):
    return lambda plan: MILLISECOND * (0.5 if text in plan else 1)


def forget_programs():
    programs.clear()
    gc.collect()


class Bench:
    """The clock moves by one second for each plan that is checked, the default aside."""

    def __init__(self):
        self.cost, self.now, self.timed = faster_with("unroll=8"), 0, []
        self.after_check = lambda: None


@pytest.fixture
def bench(monkeypatch, tmp_path):
    bench, agrees, link = Bench(), Scratch.agrees, Scratch.link

    def labelled(self, kernel, repeats=1):
        run = link(self, kernel, repeats).run
        return types.SimpleNamespace(run=run, plan=kernel.record.plan, repeats=repeats)

    def seconds(self, executable):
        bench.timed.append(executable.plan)
        return bench.cost(executable.plan) * executable.repeats

    def checked(self, kernel):
        bench.now += 1
        bench.after_check()
        return agrees(self, kernel)

    Tensor([0.0], "CPU").neg().realize()  # the pool's own code comes from the usual cache
    monkeypatch.setattr(Scratch, "link", labelled)
    monkeypatch.setattr(Scratch, "seconds", seconds)
    monkeypatch.setattr(Scratch, "agrees", checked)
    monkeypatch.setattr(search, "clock", lambda: bench.now)
    monkeypatch.setattr(diskcache, "folder", lambda: tmp_path)
    # Winners are found by their settings, so those of other tests must not be.
    monkeypatch.setattr(diskcache, "_our_version", lambda: bytes(tmp_path))
    programs.clear()
    with Context(DEV="CPU", THREADS=1, CACHE=1, BEAM_SECONDS=2):
        yield bench
    programs.clear()
    driver._unclaimed.clear()


def row_sums():
    return Tensor(np.tile(ROWS, 2)).sum(1)


def record_of(tensor, **settings):
    with Context(**settings):
        (record,) = realize.plan([tensor.uop])[0]
    return record


def verdicts(record):
    return [verdict for *_, verdict in record.trials]


def test_a_faster_plan_wins_on_every_device(bench, compiled_device):
    default = record_of(row_sums()).plan
    bench.cost = lambda plan: MILLISECOND * (1 if plan == default else 0.5)
    with Context(BEAM=1, BEAM_SECONDS=1):
        record = record_of(row_sums())
        np.testing.assert_array_equal(row_sums().numpy(), 2 * ROWS.sum(1))
    assert record.trials == (
        (default, MILLISECOND, MILLISECOND, "default"),
        (record.plan, MILLISECOND / 2, MILLISECOND, "won"),
    )
    assert marshal.loads(marshal.dumps(tuple(record))) == record


def test_the_search_moves_on_from_its_winner(bench):
    bench.cost = lambda plan: MILLISECOND / int(re.search(r"unroll=(\d+)", plan)[1])
    record = record_of(row_sums(), BEAM=1)
    assert "unroll=16" in record.plan and verdicts(record) == ["default", "won", "won"]
    assert "4.00x" in record.search


@pytest.mark.parametrize(("width", "winner"), [(1, "unroll=4"), (2, "unroll=16")])
def test_a_wider_beam_gets_past_a_slower_plan(bench, monkeypatch, width, winner):
    neighbours = search.cpu.neighbours
    monkeypatch.setattr(search.cpu, "neighbours", lambda *args: neighbours(*args)[:1])
    times = {"unroll=4": 1, "unroll=8": 1.2, "unroll=16": 0.5}
    bench.cost = lambda plan: MILLISECOND * next(t for text, t in times.items() if text in plan)
    assert winner in record_of(row_sums(), BEAM=width, BEAM_SECONDS="inf").plan


def test_the_number_of_threads_is_searched(bench):
    x = Tensor(np.tile(ROWS, 16)).sum(1)
    (other,) = {1, 2} - {record_of(x, THREADS=2).threads}
    bench.cost = faster_with(f"on {other} threads")
    assert record_of(x, THREADS=2, BEAM=1, BEAM_SECONDS=1).threads == other


@pytest.mark.parametrize(
    ("samples", "verdict"),
    [
        ([0.99] * 99, "no faster"),
        ([0.5] * search.FIRST_TURNS + [1.0] * 99, "lost its second timing"),
        ([9.0, 0.5, 9.0] * 99, "won"),
    ],
    ids=["within the margin", "lucky once", "disturbed"],
)
def test_noise_neither_makes_nor_hides_a_winner(bench, samples, verdict):
    samples = iter(samples)
    bench.cost = lambda plan: MILLISECOND * (next(samples) if "unroll=8" in plan else 1)
    record = record_of(row_sums(), BEAM=1, BEAM_SECONDS=1)
    assert verdicts(record) == ["default", verdict]
    assert ("unroll=8" in record.plan) == (verdict == "won")
    assert max(len(list(run)) for _, run in itertools.groupby(bench.timed[5:])) == 2


@pytest.mark.parametrize(("seconds", "tried"), [(1e-3, 4), (5e-5, 2), (1e-6, 0)])
def test_a_cheaper_kernel_gets_less_of_the_budget(bench, seconds, tried):
    bench.cost = lambda plan: seconds
    record = record_of(row_sums(), BEAM=2, BEAM_SECONDS=4)
    assert len(record.trials) == 1 + tried
    assert ("too cheap" in record.search) == (tried == 0)


def test_a_wrong_plan_is_dropped_however_fast(bench, monkeypatch):
    emit = search.cpu.emit

    def without_its_last_item(name, kernel, plan, target):
        function, items = emit(name, kernel, plan, target)
        return function, items - (plan.unroll == 8)

    monkeypatch.setattr(search.cpu, "emit", without_its_last_item)
    record = record_of(Tensor(np.tile(ROWS, 16)).sum(1), BEAM=1, BEAM_SECONDS=1)
    assert verdicts(record) == ["default", "dropped: its results differ"]
    assert "unroll=4" in record.plan


@pytest.mark.parametrize("stage", ["compile", "link"])
def test_a_plan_that_the_device_refuses_is_dropped(bench, monkeypatch, stage):
    record_of(row_sums())
    runtime, calls = runtime_for("CPU"), itertools.count()
    works = getattr(runtime, stage)

    def refuses_once(work, *rest):
        is_candidate = work and (stage == "compile" or bench.now)
        if is_candidate and next(calls) == 0:
            raise CompilerError("too many registers")
        return works(work, *rest)

    monkeypatch.setattr(runtime, stage, refuses_once)
    record = record_of(row_sums(), BEAM=1)
    assert verdicts(record)[:3] == ["default", "dropped: too many registers", "no faster"]


def test_huge_scratch_is_skipped_with_a_warning(bench, monkeypatch):
    monkeypatch.setattr(scratch, "spare_bytes", lambda: 10_000)
    with Context(BEAM=1), pytest.warns(UserWarning, match=r"reduce_6_over_512 .* lack of memory"):
        np.testing.assert_array_equal(row_sums().numpy(), 2 * ROWS.sum(1))
    assert not bench.timed


def test_the_search_leaves_no_trace_in_data_counters_or_the_random_stream(bench):
    def program(**settings):
        Tensor.manual_seed(3)
        GlobalCounters.reset()
        used, x = GlobalCounters.mem_used, Tensor(ROWS).realize()
        with Context(BEAM_SECONDS=1, **settings):
            x += Tensor.rand(256)
            x.realize()
        totals = vars(GlobalCounters).copy(), GlobalCounters.mem_used - used
        return x.tolist(), Tensor.rand(3).tolist(), np.random.get_state()[1].tolist(), totals

    gc.collect()
    assert program(BEAM=1) == program()
    assert bench.timed


def test_winners_come_from_the_disk_cache_and_only_under_beam(bench):
    winner = record_of(row_sums(), BEAM=2)
    assert "unroll=8" in winner.plan
    bench.timed.clear()
    forget_programs()
    assert record_of(row_sums(), BEAM=2) == record_of(row_sums(), BEAM=1) == winner
    assert "unroll=4" in record_of(row_sums()).plan and not record_of(row_sums()).trials
    assert not bench.timed
    assert len(record_of(row_sums(), BEAM=2, BEAM_SECONDS=3).trials) > len(winner.trials)


def test_beam_takes_effect_on_a_function_that_was_captured_without_it(bench, capsys):
    total, x = TinyJit(lambda x: x.sum(1)), Tensor(np.tile(ROWS, 2)).realize()
    total(x), total(x)
    assert not bench.timed
    with Context(BEAM=1, DEBUG=3):
        np.testing.assert_array_equal(total(x).numpy(), 2 * ROWS.sum(1))
    printed = capsys.readouterr().err
    assert "BEAM CPU reduce_6_over_512: 1000.0 us -> 500.0 us, 2.00x" in printed
    assert "unroll=8" in printed.split("\nplan: ")[1].splitlines()[0]


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_is_shown_only_on_a_terminal(bench, monkeypatch, capsys, is_terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setattr(driver, "QUIET_SECONDS", 0)
    record_of(row_sums(), BEAM=1, BEAM_SECONDS=1)
    printed = capsys.readouterr()
    assert not printed.out and (("BEAM" in printed.err) if is_terminal else not printed.err)


@pytest.mark.parametrize(("presses", "cache"), [(1, 1), (2, 0)])
def test_ctrl_c_propagates_and_loses_nothing(bench, presses, cache):
    def press():
        for _ in range(presses * (bench.now == 2)):
            signal.raise_signal(signal.SIGINT)

    x, total = Tensor(np.tile(ROWS, 2)).realize(), Tensor(np.ones(6, np.float32)).realize()
    total += x.sum(1)
    bench.after_check, used = press, GlobalCounters.mem_used
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with Context(BEAM=1, BEAM_SECONDS=9, CACHE=cache), pytest.raises(KeyboardInterrupt):
            total.realize()
    finally:
        assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler
    assert bench.now == 2 and GlobalCounters.mem_used <= used
    forget_programs()
    with Context(BEAM=1, BEAM_SECONDS=9, CACHE=cache):
        record = record_of(total)
        np.testing.assert_array_equal(total.numpy(), 1 + 2 * ROWS.sum(1))
    assert "unroll=8" in record.plan and "interrupted" in record.search and bench.now == 2


def test_an_interrupted_jit_call_makes_none_of_its_writes(bench):
    def interrupt():
        raise KeyboardInterrupt

    x, total = Tensor(np.tile(ROWS, 2)).realize(), Tensor(np.ones(6, np.float32)).realize()
    step = TinyJit(lambda x: total.assign(total + x.sum(1)))
    bench.after_check = interrupt
    with Context(BEAM=1), pytest.raises(KeyboardInterrupt):
        step(x)
    assert total.tolist() == [1] * 6
    np.testing.assert_array_equal(step(x).numpy(), 1 + 2 * ROWS.sum(1))


def test_nothing_of_the_search_is_imported_without_beam():
    source = """
import sys
from tinygrad import Tensor
(Tensor([1.0]) + 1).realize()
watched = "beam", "neighbours", "compiler.driver"
ours = [name for name in sys.modules if name.startswith("tinygrad")]
print(sorted(name for name in ours if any(word in name for word in watched)))
"""
    assert run_python(source, CACHE="0", BEAM="0").stdout.strip() == "['tinygrad.compiler.driver']"


@pytest.mark.parametrize("beam", [0, 1])
def test_only_beam_asks_a_family_for_neighbours(bench, compiled_device, beam):
    """The search's moves are imported with their family, so what counts is that none runs."""
    asked = []

    def watched(family):
        def neighbours(kernel, plan, target):
            asked.append(plan)
            return family.neighbours(kernel, plan, target)

        return replace(family, neighbours=neighbours)

    originals = [(families, list(families)) for families in (cpu.FAMILIES, gpu.FAMILIES)]
    try:
        for families, members in originals:
            families[:] = map(watched, members)
        with Context(BEAM=beam, CACHE=0):
            Tensor(ROWS).sum(1).realize()
    finally:
        for families, members in originals:
            families[:] = members
    assert bool(asked) == bool(beam)


def test_noopt_gives_plain_plans_and_turns_beam_off(bench, compiled_device):
    product = Tensor(ROWS) @ Tensor(ROWS.T)
    assert "TilePlan" in record_of(product).plan
    with Context(NOOPT=1, BEAM=2):
        plan = record_of(product).plan
        np.testing.assert_array_equal(product.numpy(), ROWS @ ROWS.T)
    assert ("across=None, lanes=1" in plan or "team=1," in plan) and not bench.timed


def test_a_long_sum_stays_accurate_under_noopt():
    with Context(DEV="CPU", NOOPT=1):
        total = Tensor(np.full(8192, 0.1, np.float32)).sum().item()
    assert total == pytest.approx(819.2, rel=1e-5)  # one accumulator is off by 6e-5


@pytest.mark.parametrize("value", ["-1", "nan", "soon"])
def test_a_bad_budget_is_refused(value):
    with pytest.raises(ValueError, match=r"BEAM_SECONDS.*expected a number of seconds"):
        Context(BEAM_SECONDS=value)
