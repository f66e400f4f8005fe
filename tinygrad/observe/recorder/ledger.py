"""Memory over time, and what was live at the peak.

Finalizers report to it, at any moment and from any thread, so it takes no lock.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from time import perf_counter

from tinygrad.observe.recorder.sites import Site
from tinygrad.uop.origins import Origin

MAX_SAMPLES = 16_000  # then they are thinned to a quarter
RESOLUTION = 200  # a change by less than this part of the peak would not show in a plot
HOST = ""  # stands for the devices that share the host's memory

Sample = tuple[float, str, int]  # time, device, bytes


@dataclass(slots=True, eq=False)
class Block:
    nbytes: int
    device: str
    label: str | tuple[Site, int]  # words, or an output of a program
    origin: Origin | None
    number: int = 0  # in the order of allocation


class Ledger:
    def __init__(self) -> None:
        self.live: dict[int, Block] = {}  # by the id of its holder
        self.samples: list[Sample] = []
        self.is_thinned = False
        self.peak_bytes, self.peak_time = 0, 0.0
        self._used: dict[str, int] = defaultdict(int)
        self._sampled: dict[str, int] = defaultdict(int)
        self._total = self._count = self._count_at_peak = 0
        self._freed_since_peak: list[Block] = []  # only those that were live at it

    def add(self, key: int, block: Block) -> None:
        self.live[key] = block
        self._count = block.number = self._count + 1
        self._change(block.device, block.nbytes)
        if self._total > self.peak_bytes:
            self.peak_bytes, self.peak_time = self._total, self._sample(block.device)
            self._count_at_peak, self._freed_since_peak = self._count, []

    def remove(self, key: int) -> None:
        if (block := self.live.pop(key, None)) is not None:
            self._change(block.device, -block.nbytes)
            if block.number <= self._count_at_peak:
                self._freed_since_peak.append(block)

    def live_at_peak(self) -> list[Block]:
        older = [block for block in list(self.live.values()) if block.number <= self._count_at_peak]
        return older + self._freed_since_peak

    def _change(self, device: str, nbytes: int) -> None:
        self._total += nbytes
        self._used[device] = used = self._used[device] + nbytes
        if abs(used - self._sampled[device]) * RESOLUTION > self.peak_bytes:
            self._sample(device)

    def _sample(self, device: str) -> float:
        self._sampled[device] = used = self._used[device]
        self.samples.append((now := perf_counter(), device, used))
        if len(self.samples) > MAX_SAMPLES:
            self.samples, self.is_thinned = _thinned(self.samples, MAX_SAMPLES // 4), True
        return now


def _thinned(samples: list[Sample], count: int) -> list[Sample]:
    """About `count`: of each device the highest and the last, in equal stretches of time."""
    began, devices = samples[0][0], len({sample[1] for sample in samples})
    per_second = count / (2 * devices) / max(samples[-1][0] - began, 1e-9)
    highest: dict[tuple[str, int], Sample] = {}
    last: dict[tuple[str, int], Sample] = {}
    for sample in samples:
        last[stretch := (sample[1], int((sample[0] - began) * per_second))] = sample
        if sample[2] > highest.setdefault(stretch, sample)[2]:
            highest[stretch] = sample
    return sorted({*highest.values(), *last.values()})
