"""First-fit allocation within a range of addresses, for the arena and for device memory."""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Iterable

PAGE = 4096
STAGGER = 320  # keeps the elements of large, equal buffers out of the same cache sets


class Holes:
    """The free parts of [0, size). Taking the lowest that fits keeps low addresses hot."""

    def __init__(self, size: int) -> None:
        self._holes = [(0, size)]  # (start, end), sorted, and none touching another

    def take(self, size: int) -> int | None:
        for place, (start, end) in enumerate(self._holes):
            if end - start >= size:
                self._holes[place : place + 1] = [(start + size, end)] * (start + size < end)
                return start
        return None

    def give(self, start: int, size: int) -> None:
        holes, end = self._holes, start + size
        place = bisect.bisect(holes, (start, end))
        if place < len(holes) and holes[place][0] == end:
            end = holes.pop(place)[1]
        if place and holes[place - 1][1] == start:
            place -= 1
            start = holes.pop(place)[0]
        holes.insert(place, (start, end))


def footprint(nbytes: int, alignment: int) -> int:
    return -(-(nbytes + STAGGER * (nbytes % PAGE == 0)) // alignment) * alignment


def first_fit(blocks: Iterable[tuple[int, int, int]], alignment: int) -> tuple[list[int], int]:
    """Offsets for (bytes, first use, last use), in order of first use, and the total room."""
    holes, offsets, peak = Holes(2**64), [], 0
    alive: list[tuple[int, int, int]] = []
    for nbytes, first, last in blocks:
        while alive and alive[0][0] < first:
            holes.give(*heapq.heappop(alive)[1:])
        size = footprint(nbytes, alignment)
        offsets.append(offset := holes.take(size) or 0)
        heapq.heappush(alive, (last, offset, size))
        peak = max(peak, offset + size)
    return offsets, peak
