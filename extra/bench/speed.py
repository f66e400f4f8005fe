"""Time one row on every engine, and check that their answers agree.

Engines take short turns over several rounds, so that a slow spell of the machine hits them alike.
"""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from extra.bench.engines import PEERS, TORCH_CUDA, Engine
from extra.bench.rows.base import Array, Row
from extra.bench.worker import Worker

TURN_SECONDS = 0.15
MIN_CALLS = 3
LONG_CALL_SECONDS = 0.5  # beside this, waking up takes no time, so one call makes a turn
SETTLE_SECONDS = 0.15  # lets the last engine's idle threads stop spinning

_run: Callable[[], object]  # in a worker: the row that it prepared last


@dataclass
class Timing:
    row: Row
    turns: dict[Engine, list[float]] = field(default_factory=dict)  # seconds a call, by round
    errors: dict[Engine, float] = field(default_factory=dict)  # against the reference engine
    failures: dict[Engine, Exception] = field(default_factory=dict)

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
    timing, inputs = Timing(row), row.make_inputs()
    answers = {}
    for worker in workers:
        try:
            answers[worker.engine] = worker.call(_prepare, row, worker.engine, inputs)
        except Exception as error:  # one engine's failure must not cost the others' figures
            timing.failures[worker.engine] = error
    timing.errors = compare(answers)

    for _ in range(rounds):
        for worker in workers:
            if worker.engine in timing.failures:
                continue
            time.sleep(SETTLE_SECONDS)
            try:
                timing.turns.setdefault(worker.engine, []).append(worker.call(_take_turn))
            except Exception as error:
                timing.failures[worker.engine] = error
                del timing.turns[worker.engine]
    return timing


def compare(answers: Mapping[Engine, Array]) -> dict[Engine, float]:
    """Each answer's error against the first peer's, or against the first answer if no peer ran."""
    if not answers:
        return {}
    reference = next(engine for engine in (*PEERS, TORCH_CUDA, *answers) if engine in answers)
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
    global _run
    prepared = row.prepare(engine, inputs)
    _run = prepared.run
    return prepared.answer


def _take_turn() -> float:
    return time_calls(_run)


def time_calls(run: Callable[[], object]) -> float:
    """The median time of one call."""
    start = time.perf_counter()
    run()  # wakes the threads and refills the caches
    if (first := time.perf_counter() - start) > LONG_CALL_SECONDS:
        return first
    times: list[float] = []
    deadline = time.perf_counter() + TURN_SECONDS
    while (start := time.perf_counter()) < deadline or len(times) < MIN_CALLS:
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
