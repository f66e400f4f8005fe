"""What one recording holds: exact totals, and the first and the last of the events."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import TypeAlias

import numpy as np

from tinygrad.compiler.kernels import KernelInfo
from tinygrad.observe.recorder.ledger import Ledger
from tinygrad.observe.recorder.sites import Site
from tinygrad.program.base import Program
from tinygrad.runtime.interface import Runtime

MAX_EVENTS = 80_000  # each takes about 40 bytes of the page
MAX_SOURCES = 4096  # kernels whose source is kept
BATCH = 512  # events that wait to be added up together, which is far cheaper than one by one


class Calls:
    """The kernels that one executable launches."""

    def __init__(self, program: Program) -> None:
        self.runtime = program.runtimes[0]
        self.kernels = [(kernel.key, kernel.record) for kernel in program.kernels]


Timed: TypeAlias = tuple[Calls, float, list[float]]  # when the last ended, and what each took
# Its kind, device, start and end, a site or a label, and the kernels within it.
Event: TypeAlias = tuple[str, str, float, float, Site | str | None, Sequence[Timed]]


@dataclass(slots=True)
class Total:
    count: int = 0
    seconds: float = 0.0


class Log:
    def __init__(self) -> None:
        self.began = perf_counter()
        self.memory = Ledger()
        self.kernels: dict[tuple[str, str], Total] = defaultdict(Total)  # by device and key
        self.records: dict[tuple[str, str], tuple[KernelInfo, Runtime]] = {}
        self.sites: dict[Site | None, Total] = defaultdict(Total)
        self.first: list[Event] = []
        self.last: deque[Event] = deque()
        self.dropped = 0
        self._waiting: list[Event] = []
        self._first_size = self._last_size = 0

    def add(self, event: Event) -> None:
        self._waiting.append(event)
        if len(self._waiting) >= BATCH:
            self.settle()

    def settle(self) -> None:
        """Take the waiting events into the totals and the timeline."""
        events, self._waiting = self._waiting, []
        times: dict[Calls, list[list[float]]] = defaultdict(list)
        for event in events:
            _, _, start, end, subject, timed = event
            for calls, _, seconds in timed:
                times[calls].append(seconds)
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
        for calls, rows in times.items():
            self._count(calls, len(rows), np.sum(rows, axis=0).tolist())

    def _count(self, calls: Calls, runs: int, sums: list[float]) -> None:
        for (key, record), seconds in zip(calls.kernels, sums, strict=True):
            total = self.kernels[name := (calls.runtime.name, key)]
            total.count += runs
            total.seconds += seconds
            if name not in self.records:
                has_room = len(self.records) < MAX_SOURCES
                kept = record if has_room else record._replace(compressed_source=b"", trials=())
                self.records[name] = kept, calls.runtime


def _size(event: Event) -> int:
    size = 1
    for _, _, seconds in event[5]:
        size += len(seconds)
    return size
