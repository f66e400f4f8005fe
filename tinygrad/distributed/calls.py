"""The collectives on bytes, as values that the graph holds and a replay calls.

Each element is reduced on one rank, in the order of the ranks, and then copied to the others. So
all get the same bits, which MPI's own reductions do not promise, and a maximum keeps a NaN.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tinygrad.distributed import job
from tinygrad.distributed.link import Link, cut
from tinygrad.mesh import even_bounds
from tinygrad.runtime.interface import Bytes

_UFUNCS = {"sum": np.add, "max": np.maximum, "min": np.minimum}


def even_sizes(total: int) -> tuple[int, ...]:
    """A part for each rank. The first ranks take what is left over."""
    return tuple(b - a for a, b in pairwise(even_bounds(total, job.world_size())))


@dataclass(frozen=True)
class Call:
    """On its own, a barrier."""

    asked: str  # all that the ranks must agree on, in words
    advice: str  # for when they do not

    def __call__(self, sent: Bytes, received: Bytes) -> None:
        link = job.link()
        link.agree(self.asked, self.advice)
        self._move(link, sent, received)
        link.done()

    def _move(self, link: Link, sent: Bytes, received: Bytes) -> None:
        pass


@dataclass(frozen=True)
class Broadcast(Call):
    root: int

    def _move(self, link: Link, sent: Bytes, received: Bytes) -> None:
        if link.rank == self.root:
            received[:] = sent
        link.broadcast(received, self.root)


@dataclass(frozen=True)
class AllGather(Call):
    sizes: tuple[int, ...]  # of each rank's part, in bytes

    def _move(self, link: Link, sent: Bytes, received: Bytes) -> None:
        cut(received, self.sizes)[link.rank][:] = sent
        link.gather(received, self.sizes)


@dataclass(frozen=True)
class ReduceScatter(Call):
    sizes: tuple[int, ...]
    op: str
    dtype: str  # as NumPy names it

    def _move(self, link: Link, sent: Bytes, received: Bytes) -> None:
        total, *others = (part.view(self.dtype) for part in link.scatter(sent, self.sizes))
        with np.errstate(all="ignore"):
            for part in others:
                total = _UFUNCS[self.op](total, part, out=received.view(self.dtype))


@dataclass(frozen=True)
class AllReduce(ReduceScatter):
    def _move(self, link: Link, sent: Bytes, received: Bytes) -> None:
        super()._move(link, sent, cut(received, self.sizes)[link.rank])
        link.gather(received, self.sizes)
