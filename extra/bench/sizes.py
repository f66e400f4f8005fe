"""What a size that was never seen costs, and what 10,000 different sizes leave behind."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from extra.bench.engines import Engine
from extra.bench.memory import Footprint, status_bytes
from extra.bench.rows.base import Array
from extra.bench.rows.workloads import (
    COMPARED_STEPS,
    GraphNetwork,
    Policy,
    Transformer,
    Weights,
    Workload,
)
from extra.bench.worker import Worker

HANDFUL, NEW_SIZES, MANY_SIZES = 8, 20, 10_000
REPEATS = 6  # steps at each size, so that the last one is a replay under TinyJit
MAX_SLOWDOWN = 1.3

NEW_SIZE_ROWS = {
    f"sizes never seen, {row.title}{', jitted' * jit}": (row, jit)
    for row in (Transformer(0), GraphNetwork(0), Policy(0))
    for jit in (False, True)
}
NAMES = (*NEW_SIZE_ROWS, f"sizes by the thousand, a policy on {MANY_SIZES:,} lengths")


@dataclass(frozen=True)
class Usage:
    """Each footprint is early when half of the sizes have been seen."""

    memory: Footprint
    disk: Footprint
    compiles: int
    losses: Array


def new_sizes(row: Workload, jit: bool, engine: Engine) -> tuple[list[tuple[float, float]], int]:
    """The seconds of each new size's first step and of its last, and the compiles in all."""
    with Worker(engine, empty_cache=True) as worker:
        return worker.call(_new_sizes, row, jit, row.weights())


def usage(engine: Engine) -> Usage:
    with Worker(engine, empty_cache=True) as worker:
        return worker.call(_usage, Policy(0), engine, Policy(0).weights())


def _count_compiles() -> list[None]:
    """A list that grows by one for each graph that this process builds from now on."""
    from tinygrad.program.cache import building

    def count(*details: object) -> Iterator[None]:
        compiles.append(None)
        yield

    compiles: list[None] = []
    building.append(count)
    return compiles


def _new_sizes(row: Workload, jit: bool, weights: Weights) -> tuple[list[tuple[float, float]], int]:
    rng, step = np.random.default_rng(0), row.our_step(weights, jit)
    sizes = rng.choice(row.sizes, HANDFUL + NEW_SIZES, replace=False).tolist()
    for size in sizes[:HANDFUL]:
        step(row.batch(size, rng))
    compiles, turns = _count_compiles(), []
    for size in sizes[HANDFUL:]:
        batch, seconds = row.batch(size, rng), []
        for _ in range(REPEATS):
            start = time.perf_counter()
            step(batch)
            seconds.append(time.perf_counter() - start)
        turns.append((seconds[0], seconds[-1]))
    return turns, len(compiles)


def _usage(row: Workload, engine: Engine, weights: Weights) -> Usage:
    rng, step = np.random.default_rng(0), row.make_step(engine, weights)
    compiles = _count_compiles() if engine.library == "tinygrad" else []
    losses, memory, disk = [], [], []
    for half in np.split(2 + rng.permutation(MANY_SIZES), 2):  # one move has no deviation
        losses += [step(row.batch(size, rng)) for size in half.tolist()]
        memory.append(status_bytes("VmRSS"))
        files = filter(Path.is_file, Path(os.environ["CACHE_DIR"]).rglob("*"))
        disk.append(sum(file.stat().st_size for file in files))
    return Usage(
        Footprint(memory[0], memory[1], status_bytes("VmHWM")),
        Footprint(disk[0], disk[1], max(disk)),
        len(compiles),
        np.array(losses[:COMPARED_STEPS]),
    )
