"""Loops for working on the compiler, which run only our engine: times, kernels, a profile."""

import pstats
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from extra.bench import speed
from extra.bench.engines import CPU, Engine
from extra.bench.report import duration, failed, share_of_limit
from extra.bench.results import MEAN_GOALS, Figure, Results, mean_ratio
from extra.bench.rows.base import Row
from extra.bench.worker import Worker

ROUNDS = 3
PROFILED_SECONDS, PROFILED_LINES = 2, 40
WARNING = "QUICK: the peers' times are from an earlier run, so these are not figures to report"


def compare(rows: Sequence[Row], worker: Worker, rounds: int | None, saved: Results) -> bool:
    """Print a line for each row, and say whether every answer was right."""
    print(WARNING)
    width = max((len(row.name) for row in rows), default=0)
    figures: list[Figure] = []
    are_right = True
    for row in rows:
        timing = speed.measure(row, [worker], rounds or min(ROUNDS, row.rounds // 2))
        fault = _fault(timing, worker, saved)
        are_right &= fault is None
        if fault:
            print(f"{row.name:<{width}} {fault}", flush=True)
            continue
        seconds = timing.seconds[worker.engine]
        line = f"{row.name:<{width}} {duration(seconds):>9}"
        earlier = [old for old in saved.figures([row.name]) if old.engine == CPU.name]
        for old in earlier:
            figures.append(new := replace(old, ours=seconds, ratio=old.theirs / seconds))
            line += f" {new.ratio:5.2f}x {new.rival:<13} (was {old.ratio:.2f})"
            line += "       " if new.is_met else " MISSED"
        if earlier:
            line += f" {share_of_limit(figures[-1])}"
        print(line.rstrip() if earlier else f"{line}  no saved peer, and unchecked", flush=True)

    for group, goal in MEAN_GOALS.items():
        if members := [figure for figure in figures if figure.group == group]:
            mean = mean_ratio(members)
            print(f"{group}: geometric mean {mean:.2f}x over {len(members)} rows; goal {goal}x")
    print(f"{sum(not figure.is_met for figure in figures)} rows miss their goal\n{WARNING}")
    return are_right


def _fault(timing: speed.Timing, worker: Worker, saved: Results) -> str | None:
    if error := timing.failures.get(worker.engine):
        return failed(error)
    expected = saved.answer(timing.row.name)
    if expected is not None and timing.answer is not None:
        distance = speed.relative_error(timing.answer, expected)
        if not distance <= timing.row.tolerance:  # also for NaN
            return f"DISAGREES with the saved answer: error {distance:.1e}"
    return None


def profile(rows: Sequence[Row], engine: Engine, path: Path) -> None:
    """Each row starts in a new process with an empty kernel cache. The file keeps the last."""
    for row in rows:
        print(f"\n{row.name}", flush=True)
        with Worker(engine, empty_cache=True) as worker:
            worker.call(speed._prepare, row, engine, row.make_inputs())
            worker.call(speed.run_with_profile, path, 0 if row.is_cold else PROFILED_SECONDS)
        pstats.Stats(str(path)).sort_stats("cumulative").print_stats(PROFILED_LINES)


def show_kernels(rows: Sequence[Row], worker: Worker, level: int) -> None:
    for row in rows:
        print(f"\n{row.name}", flush=True)
        worker.call(speed._prepare, row, worker.engine, row.make_inputs())
        worker.call(speed.run_with_debug, level)
