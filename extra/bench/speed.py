"""Time one row on every engine, and check that their answers agree.

Engines take short turns over several rounds, so that a slow spell of the machine hits them alike.
During a turn the other engines' processes are stopped, since idle thread pools spin.
"""

import cProfile
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from extra.bench.engines import LLAMA_CPP, ONNX, PEERS, TORCH_CUDA, Engine
from extra.bench.limits import bandwidth_probe
from extra.bench.rows.base import Array, Prepared, Row
from extra.bench.worker import Worker, usable_cpus

WAKING_SECONDS, TURN_SECONDS = 0.01, 0.03
MIN_CALLS = PROBE_PASSES = 3
LONG_CALL_SECONDS = 0.15  # beside this, waking up takes no time, so one call makes a turn
COLD_ROUNDS_OF_TORCH_COMPILE = 1  # each takes many times as long as all the others together

_prepared: Prepared  # in a worker: the row that it prepared last


@dataclass
class Timing:
    row: Row
    turns: dict[Engine, list[float]] = field(default_factory=dict)  # seconds a call, by round
    errors: dict[Engine, float] = field(default_factory=dict)  # against the reference engine
    failures: dict[Engine, Exception] = field(default_factory=dict)
    answer: Array | None = None  # the reference engine's
    work: tuple[int, int] | None = None  # FLOPs and bytes
    bandwidths: list[float] = field(default_factory=list)  # by round, if that is the rival

    def agrees(self, engine: Engine) -> bool:
        return self.errors.get(engine, 0.0) <= self.row.tolerance  # false for NaN

    @property
    def right_turns(self) -> dict[Engine, list[float]]:
        return {engine: turns for engine, turns in self.turns.items() if self.agrees(engine)}

    @property
    def seconds(self) -> dict[Engine, float]:
        """The median over rounds, for engines whose answer was right."""
        return {engine: statistics.median(turns) for engine, turns in self.right_turns.items()}

    @property
    def is_sound(self) -> bool:
        return not self.failures and all(map(self.agrees, self.errors))


def measure(row: Row, workers: Sequence[Worker], rounds: int) -> Timing:
    timing, inputs = Timing(row, work=row.flops_and_bytes()), row.make_inputs()
    if row.is_cold:
        answers = _time_cold(timing, [worker.engine for worker in workers], inputs, rounds)
    else:
        try:
            answers = _time_warm(timing, workers, inputs, rounds)
        finally:
            for worker in workers:
                worker.resume()
    if answers:
        timing.errors, timing.answer = compare(answers), answers[_reference(answers)]
    return timing


@contextmanager
def _noting_failure(timing: Timing, engine: Engine) -> Iterator[None]:
    """One engine's failure must not cost the others' figures."""
    try:
        yield
    except Exception as error:
        timing.failures[engine] = error
        timing.turns.pop(engine, None)


def _time_warm(
    timing: Timing, workers: Sequence[Worker], inputs: Any, rounds: int
) -> dict[Engine, Array]:
    answers = {}
    for worker in workers:
        with _noting_failure(timing, worker.engine):
            answers[worker.engine] = worker.call(_prepare, timing.row, worker.engine, inputs)
            is_timed, traffic = worker.call(_describe)
            if is_timed:
                timing.turns[worker.engine] = []
            if traffic is not None:
                timing.work = (0, traffic)
        worker.pause()

    probe = bandwidth_probe(len(usable_cpus())) if timing.row.share_goal else None
    for _ in range(rounds):
        if probe:
            timing.bandwidths.append(probe(PROBE_PASSES))
        for worker in workers:
            if worker.engine in timing.turns:
                with _noting_failure(timing, worker.engine):
                    timing.turns[worker.engine].append(worker.call(_take_turn))
                worker.pause()
    return answers


def _time_cold(
    timing: Timing, engines: Sequence[Engine], inputs: Any, rounds: int
) -> dict[Engine, Array]:
    answers = {}
    for done in range(rounds):
        for engine in engines:
            has_had_enough = engine.compiled and done >= COLD_ROUNDS_OF_TORCH_COMPILE
            if engine in timing.failures or has_had_enough:
                continue
            with _noting_failure(timing, engine), Worker(engine, empty_cache=True) as worker:
                worker.call(_prepare, timing.row, engine, inputs)
                seconds, answers[engine] = worker.call(_run_once)
                timing.turns.setdefault(engine, []).append(seconds)
    return answers


def _reference(answers: Mapping[Engine, Array]) -> Engine:
    """The first peer, or the first engine if no peer ran."""
    return next(
        engine for engine in (*PEERS, ONNX, LLAMA_CPP, TORCH_CUDA, *answers) if engine in answers
    )


def compare(answers: Mapping[Engine, Array]) -> dict[Engine, float]:
    """Each answer's error against the reference engine's."""
    reference = _reference(answers)
    return {
        engine: relative_error(answer, answers[reference])
        for engine, answer in answers.items()
        if engine != reference
    }


def relative_error(answer: Array, expected: Array) -> float:
    if answer.shape != expected.shape:
        return float("inf")
    return float(np.abs(answer - expected).max() / np.abs(expected).max())


def _prepare(row: Row, engine: Engine, inputs: Any) -> Array:
    global _prepared
    _prepared = row.prepare(engine, inputs)
    return _prepared.answer


def _describe() -> tuple[bool, int | None]:
    return _prepared.run is not None, _prepared.traffic


def _take_turn() -> float:
    assert _prepared.run is not None
    return time_calls(_prepared.run)


def _run_once() -> tuple[float, Any]:
    assert _prepared.run is not None
    start = time.perf_counter()
    answer = _prepared.run()
    return time.perf_counter() - start, answer


def run_with_debug(level: int) -> None:
    from tinygrad import Context

    with Context(DEBUG=level):
        _run_once()


def run_with_profile(path: Path, seconds: float) -> None:
    deadline = time.perf_counter() + seconds
    with cProfile.Profile() as profile:
        _run_once()
        while time.perf_counter() < deadline:
            _run_once()
    profile.dump_stats(path)


def time_calls(run: Callable[[], object]) -> float:
    """The median time of one call."""
    start = time.perf_counter()
    run()  # wakes the threads and refills the caches
    if (first := time.perf_counter() - start) > LONG_CALL_SECONDS:
        return first
    while time.perf_counter() < start + WAKING_SECONDS:
        run()
    times: list[float] = []
    deadline = time.perf_counter() + TURN_SECONDS
    while (start := time.perf_counter()) < deadline or len(times) < MIN_CALLS:
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
