"""How time and memory grow with the size of the work, on one of our CPU devices.

Memory is the most that a call holds beyond its inputs, as tracemalloc sees it: host buffers are
NumPy arrays. It is taken in a new process, where no pool has idle blocks that would hide some.
"""

import statistics
import tracemalloc
from dataclasses import dataclass

import numpy as np

from extra.bench import speed
from extra.bench.engines import Engine
from extra.bench.rows.base import Array
from extra.bench.rows.costs import Attention, Scaling, Work
from extra.bench.worker import Worker

SIZE, GROWTH = 100_000, 10
MIN_SIZE = 1000  # each of the 1,000 parts of a cat needs an element
TOKENS = 8192
# Half of the score matrix would be its causal part, or all of it in 16 bits.
MAX_SHARE_OF_SCORES = 0.25
TOLERANCE = 1e-4  # against device NUMPY, as a share of the largest value


@dataclass(frozen=True)
class Growth:
    """Each pair is for the smaller size and the larger."""

    sizes: tuple[int, int]
    rounds: list[tuple[float, float]]  # seconds a call
    peaks: tuple[int, int]
    error: float

    @property
    def seconds(self) -> list[float]:
        return [statistics.median(turns) for turns in zip(*self.rounds, strict=True)]

    @property
    def time_ratio(self) -> float:
        return statistics.median(large / small for small, large in self.rounds)

    @property
    def memory_ratio(self) -> float:
        return self.peaks[1] / self.peaks[0]


def growth(row: Scaling, engine: Engine, size: int, rounds: int) -> Growth:
    sizes = (size, size * GROWTH)
    with Worker(engine) as worker:
        turns = worker.call(_time, row, sizes, rounds)
        error = worker.call(_error, row, size)
    return Growth(sizes, turns, (peak(row, engine, size), peak(row, engine, sizes[1])), error)


def peak(row: Scaling | Attention, engine: Engine, size: int) -> int:
    with Worker(engine) as worker:
        worker.call(_peak, row, size)  # fills the disk cache, so that the compiler is not counted
    with Worker(engine) as worker:
        return worker.call(_peak, row, size)


def _run(work: Work) -> None:
    first, *others = work()
    first.realize(*others)


def _time(row: Scaling, sizes: tuple[int, int], rounds: int) -> list[tuple[float, float]]:
    from tinygrad import TinyJit

    small, large = (TinyJit(work) if row.jit else work for work in map(row.prepare, sizes))
    _run(small)
    _run(large)
    return [
        (speed.time_calls(lambda: _run(small)), speed.time_calls(lambda: _run(large)))
        for _ in range(rounds)
    ]


def _error(row: Scaling, size: int) -> float:
    from tinygrad import Context

    def answer() -> Array:
        return np.concatenate([tensor.numpy().ravel() for tensor in row.prepare(size)()])

    with Context(DEV="NUMPY"):
        expected = answer()
    return speed.relative_error(answer(), expected)


def _peak(row: Scaling | Attention, size: int) -> int:
    from tinygrad import Tensor

    # Starts the device and its threads, whose memory does not depend on the work.
    Tensor.arange(1 << 22).max().item()
    work = row.prepare(size)
    tracemalloc.start()
    _run(work)
    return tracemalloc.get_traced_memory()[1]
