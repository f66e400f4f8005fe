"""Place every temporary in one block of memory, reusing space as soon as a value is dead."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Sequence

from tinygrad.schedule.spec import Kernel, Slot

ALIGNMENT = 64  # a cache line, and the widest vector
PAGE = 4096
STAGGER = 5 * ALIGNMENT  # keeps the elements of large, equal buffers out of the same cache sets


def plan_arena(kernels: Sequence[Kernel]) -> tuple[dict[Slot, int], int]:
    """Each temporary's offset, and the size of the block. First fit keeps low addresses hot."""
    last_use = {s: place for place, k in enumerate(kernels) for s in k.slots if s.param is None}
    dying: dict[int, list[Slot]] = defaultdict(list)
    for slot, place in last_use.items():
        dying[place].append(slot)

    offsets: dict[Slot, int] = {}
    holes: list[tuple[int, int]] = []  # (start, end), sorted, none touching another or the top
    top = peak = 0
    for place, kernel in enumerate(kernels):
        for slot in kernel.slots:
            if slot.param is not None or slot in offsets:
                continue
            size = _footprint(slot)
            found = next((i for i, (start, end) in enumerate(holes) if end - start >= size), None)
            if found is None:
                offsets[slot], top = top, top + size
            else:
                start, end = holes[found]
                offsets[slot] = start
                holes[found : found + 1] = [(start + size, end)] * (start + size < end)
        peak = max(peak, top)
        for slot in dying[place]:
            _release(holes, offsets[slot], offsets[slot] + _footprint(slot))
        if holes and holes[-1][1] == top:
            top = holes.pop()[0]
    return offsets, peak


def _footprint(slot: Slot) -> int:
    size = -(-slot.nbytes // ALIGNMENT) * ALIGNMENT
    return size + STAGGER if size % PAGE == 0 else size


def _release(holes: list[tuple[int, int]], start: int, end: int) -> None:
    place = bisect.bisect(holes, (start, end))
    if place < len(holes) and holes[place][0] == end:
        end = holes.pop(place)[1]
    if place and holes[place - 1][1] == start:
        place -= 1
        start = holes.pop(place)[0]
    holes.insert(place, (start, end))
