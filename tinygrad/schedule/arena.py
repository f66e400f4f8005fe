"""Place every temporary in one block of memory, reusing space as soon as a value is dead."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from tinygrad.holes import Holes
from tinygrad.schedule.spec import Kernel, Slot

PAGE = 4096
STAGGER = 320  # keeps the elements of large, equal buffers out of the same cache sets


def plan_arena(kernels: Sequence[Kernel], alignment: int) -> tuple[dict[Slot, int], int]:
    """Each temporary's offset, and the size of the block."""
    last_use = {s: place for place, k in enumerate(kernels) for s in k.slots if s.is_temporary}
    dying: dict[int, list[Slot]] = defaultdict(list)
    for slot, place in last_use.items():
        dying[place].append(slot)

    offsets: dict[Slot, int] = {}
    holes, peak = Holes(2**64), 0
    for place, kernel in enumerate(kernels):
        for slot in kernel.slots:
            if slot.is_temporary and slot not in offsets:
                size = _footprint(slot, alignment)
                offsets[slot] = holes.take(size) or 0
                peak = max(peak, offsets[slot] + size)
        for slot in dying[place]:
            holes.give(offsets[slot], _footprint(slot, alignment))
    return offsets, peak


def _footprint(slot: Slot, alignment: int) -> int:
    size = slot.nbytes + STAGGER * (slot.nbytes % PAGE == 0)
    return -(-size // alignment) * alignment
