"""What one recording holds: exact totals, and the first and the last of the events."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import TypeAlias

import numpy as np

from tinygrad.compiler.kernels import KernelInfo
from tinygrad.observe.recorder.ledger import Ledger
from tinygrad.observe.recorder.sites import Site
from tinygrad.observe.work import Calls, Given, Work
from tinygrad.runtime.interface import Runtime

MAX_EVENTS = 80_000  # each takes about 40 bytes of the page
MAX_SOURCES = 4096  # kernels whose source is kept
MAX_ARENAS = 256  # sizes of the arena, the largest, for which a run is remembered
BATCH = 512  # events that wait to be added up together, which is far cheaper than one by one


# The floats are when the last kernel ended, and what each took.
Timed: TypeAlias = tuple[Calls, Given, float, list[float]]
# Its kind, device, start and end, a site or a label, and the kernels within it.
Event: TypeAlias = tuple[str, str, float, float, Site | str | None, Sequence[Timed]]


@dataclass(slots=True)
class Total:
    count: int = 0
    seconds: float = 0.0


@dataclass(slots=True)
class KernelTotal(Total):
    flops: float = 0.0
    bytes: float = 0.0
    sizes: dict[str, tuple[int, int]] = field(default_factory=dict)  # the least and the most
    uncounted: str = ""

    def add(self, work: Work, runs: int, seconds: float) -> None:
        self.count += runs * work.launches
        self.seconds += seconds
        self.flops += runs * work.flops
        self.bytes += runs * work.bytes
        self.uncounted = self.uncounted or work.uncounted
        for name, size in work.sizes:
            least, most = self.sizes.get(name, (size, size))
            self.sizes[name] = min(least, size), max(most, size)


class Log:
    def __init__(self) -> None:
        self.began = perf_counter()
        self.memory = Ledger()
        self.kernels: dict[tuple[str, str], KernelTotal] = defaultdict(KernelTotal)  # device, key
        self.records: dict[tuple[str, str], tuple[KernelInfo, Runtime]] = {}
        self.sites: dict[Site | None, Total] = defaultdict(Total)
        # By its bytes of the arena and its device: a run, and the sizes that it took at launch.
        self.arenas: dict[tuple[int, str], tuple[Site, Sequence[int]]] = {}
        self.first: list[Event] = []
        self.last: deque[Event] = deque()
        self.dropped = 0
        self.edited_script: str | None = None  # its file no longer says what runs
        self._waiting: list[Event] = []
        self._first_size = self._last_size = 0

    def add(self, event: Event) -> None:
        self._waiting.append(event)
        if len(self._waiting) >= BATCH:
            self.settle()

    def settle(self) -> None:
        """Take the waiting events into the totals and the timeline."""
        events, self._waiting = self._waiting, []
        times: dict[tuple[Calls, Given], list[list[float]]] = defaultdict(list)
        for event in events:
            _, _, start, end, subject, timed = event
            for calls, given, _, seconds in timed:
                times[calls, given].append(seconds)
                if calls.arena_bytes and isinstance(subject, Site):
                    self.arenas[calls.arena_bytes, calls.runtime.name] = subject, calls.sizes
            if not isinstance(subject, str):
                total = self.sites[subject]
                total.count += 1
                total.seconds += end - start
            if self._first_size < MAX_EVENTS // 2:
                self.first.append(event)
                self._first_size += _size(event)
            else:
                self.last.append(event)
                self._last_size += _size(event)
        while self._last_size > MAX_EVENTS // 2:
            size = _size(self.last.popleft())
            self._last_size -= size
            self.dropped += size
        for need in sorted(self.arenas)[:-MAX_ARENAS]:
            del self.arenas[need]
        for (calls, given), rows in times.items():
            self._count(calls, given, len(rows), np.sum(rows, axis=0).tolist())

    def _count(self, calls: Calls, given: Given, runs: int, sums: list[float]) -> None:
        for (key, record), work, seconds in zip(
            calls.kernels, calls.work(given), sums, strict=True
        ):
            self.kernels[name := (calls.runtime.name, key)].add(work, runs, seconds)
            if name not in self.records:
                has_room = len(self.records) < MAX_SOURCES
                kept = record if has_room else record._replace(compressed_source=b"", trials=())
                self.records[name] = kept, calls.runtime


def _size(event: Event) -> int:
    size = 1
    for _, _, _, seconds in event[5]:
        size += len(seconds)
    return size
