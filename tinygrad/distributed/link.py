"""All calls to MPI that wait for other ranks. They take flat arrays, and know nothing of tensors.

Each collective opens with `agree`, which is the same MPI call whatever follows. So ranks that ask
for different things still meet, and can say what differs.
"""

from __future__ import annotations

import hashlib
import itertools
import os
import pickle
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from tinygrad.errors import DistributedError
from tinygrad.runtime.interface import Bytes

T = TypeVar("T")

ENDED = "the end of the program"
# Ranks in step arrive within this of each other. A later one is waited for asleep, in naps of a
# share of the time waited so far, which bounds the delay that they add.
EAGER_SECONDS, NAP_SHARE, MAX_NAP_SECONDS = 2e-3, 0.02, 5e-3
MAX_KEPT_SCRATCH_BYTES = 64 << 20  # fresh memory costs a fault for each page
# Before MPI 4, as in Open MPI 5, counts and offsets are 32-bit ints. More than this goes in parts.
MAX_MESSAGE_BYTES = 1 << 30
_DIGEST_BYTES = 16
_MAX_NAMED_RANKS = 8
_give_way = getattr(os, "sched_yield", lambda: time.sleep(0))  # Windows has only the second


def offsets(sizes: Sequence[int]) -> list[int]:
    """Where each of the parts starts, and then where the last ends."""
    return [0, *itertools.accumulate(sizes)]


def cut(whole: Bytes, sizes: Sequence[int]) -> list[Bytes]:
    return [whole[start:end] for start, end in itertools.pairwise(offsets(sizes))]


def _messages(data: Bytes) -> list[Bytes]:
    return [data[at : at + MAX_MESSAGE_BYTES] for at in range(0, len(data), MAX_MESSAGE_BYTES)]


class Link:
    def __init__(self, mpi: Any) -> None:
        self._byte, self._in_place = mpi.BYTE, mpi.IN_PLACE
        self._are_done = mpi.Request.Testall
        self._comm = mpi.COMM_WORLD.Dup()  # apart from the messages of the user's own MPI calls
        self.rank: int = self._comm.rank
        self.size: int = self._comm.size
        self.process = os.getpid()
        self._digests = bytearray(_DIGEST_BYTES * self.size)
        self._scratch = np.empty(0, np.uint8)
        self._requests: Sequence[Any] = ()
        self.is_midway = False  # in a collective, or interrupted in one
        self._asked = "the start of the job"
        self.loss = ""  # once another thread has found a link dead, what a wait raises

    def position(self) -> str:
        """Where this rank is, in words."""
        if not self.is_midway:
            return f"after {self._asked}"
        return f"at {ENDED}" if self._asked == ENDED else f"in {self._asked}"

    def _wait(self, *requests: Any, may_nap: bool = False) -> None:
        """MPI's own waits spin without giving way, and Ctrl-C cannot end them.

        Data moves only while both sides poll, so there are no naps once all ranks have arrived.
        """
        self._requests = requests  # if the wait is interrupted, this keeps their buffers alive
        start = time.perf_counter()
        while not self._are_done(requests):
            if self.loss:
                raise DistributedError(self.loss)
            if may_nap and (waited := time.perf_counter() - start) > EAGER_SECONDS:
                time.sleep(min(waited * NAP_SHARE, MAX_NAP_SECONDS))
            else:
                _give_way()
        self._requests = ()

    def _meet(self, asked: str) -> list[str] | None:
        """Wait for all ranks. If they ask for different things, give what each asks for."""
        if self.is_midway:
            raise DistributedError(
                f"cannot start {asked}: an earlier collective was interrupted on rank {self.rank}"
            )
        self._asked, self.is_midway = asked, True
        digest = hashlib.blake2b(asked.encode(), digest_size=_DIGEST_BYTES).digest()
        self._wait(self._comm.Iallgather(digest, self._digests), may_nap=True)
        if self._digests == digest * self.size:
            return None
        everyone = self._values(asked)
        self.is_midway = False
        return everyone

    def agree(self, asked: str, advice: str = "") -> None:
        """Open a collective, which `done` closes. Raises on every rank unless all ask the same."""
        if (everyone := self._meet(asked)) is not None:
            raise DistributedError(_disagreement(everyone, advice))

    def done(self) -> None:
        self.is_midway = False

    def leave(self) -> None:
        """Wait for the others to end. Until then, turn each collective of theirs into an error."""
        while self._meet(ENDED) is not None:
            pass

    def share(self, asked: str, value: T) -> list[T]:
        """A small Python value from each rank. This is a whole collective."""
        self.agree(asked)
        values = self._values(value)
        self.done()
        return values

    def _values(self, value: T) -> list[T]:
        own, lengths = np.frombuffer(pickle.dumps(value), np.uint8), np.empty(self.size, np.int64)
        self._wait(self._comm.Iallgather(np.array([len(own)], np.int64), lengths))
        whole, sizes = np.empty(lengths.sum(), np.uint8), lengths.tolist()
        parts = cut(whole, sizes)
        parts[self.rank][:] = own
        self.gather(whole, sizes)
        return [pickle.loads(part.data) for part in parts]

    def broadcast(self, data: Bytes, root: int) -> None:
        for message in _messages(data):
            self._wait(self._comm.Ibcast([message, self._byte], root))

    def gather(self, whole: Bytes, sizes: Sequence[int]) -> None:
        """Fill in the others' parts of `whole`, which holds this rank's. Sizes are in bytes."""
        if sum(sizes) > MAX_MESSAGE_BYTES:
            parts = cut(whole, sizes)
            self._swap([parts[self.rank]] * self.size, parts)
        else:
            layout = [whole, (sizes, offsets(sizes)[:-1]), self._byte]
            self._wait(self._comm.Iallgatherv(self._in_place, layout))

    def scatter(self, whole: Bytes, sizes: Sequence[int]) -> list[Bytes]:
        """This rank's part of each rank's `whole`. The arrays last until the next call."""
        starts, own = offsets(sizes), sizes[self.rank]
        out = [size * (rank != self.rank) for rank, size in enumerate(sizes)]
        back = [own * (rank != self.rank) for rank in range(self.size)]
        places = offsets(back)
        scratch = self._scratch
        if len(scratch) < places[-1]:
            scratch = np.empty(places[-1], np.uint8)
            if len(scratch) <= MAX_KEPT_SCRATCH_BYTES:
                self._scratch = scratch
        parts = cut(scratch, back)
        if max(sizes) * self.size > MAX_MESSAGE_BYTES:  # all ranks must decide alike
            self._swap(cut(whole, sizes), parts)
        else:
            sent = [whole, (out, starts[:-1]), self._byte]
            self._wait(self._comm.Ialltoallv(sent, [scratch, (back, places[:-1]), self._byte]))
        parts[self.rank] = whole[starts[self.rank] : starts[self.rank + 1]]
        return parts

    def _swap(self, sent: Sequence[Bytes], received: Sequence[Bytes]) -> None:
        """Send each other rank its array, and fill in the one from it, whatever their sizes."""
        for distance in range(1, self.size):
            target, source = (self.rank + distance) % self.size, (self.rank - distance) % self.size
            self._wait(
                *(self._comm.Irecv([m, self._byte], source) for m in _messages(received[source])),
                *(self._comm.Isend([m, self._byte], target) for m in _messages(sent[target])),
            )


def name_ranks(ranks: Sequence[int]) -> str:
    named = ", ".join(map(str, ranks[:_MAX_NAMED_RANKS]))
    if len(ranks) > _MAX_NAMED_RANKS:
        named += f" and {len(ranks) - _MAX_NAMED_RANKS} more"
    return f"rank{'s' * (len(ranks) > 1)} {named}"


def _disagreement(everyone: Sequence[str], advice: str) -> str:
    ranks: dict[str, list[int]] = defaultdict(list)
    for rank, asked in enumerate(everyone):
        ranks[asked].append(rank)
    lines = ["every rank must make the same collectives in the same order, but"]
    lines += [f"  {name_ranks(numbers)} reached {asked}" for asked, numbers in ranks.items()]
    return "\n".join([*lines, advice] if advice and ENDED not in ranks else lines)
