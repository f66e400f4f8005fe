"""Place every temporary in one block of memory, reusing space as soon as a value is dead."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from tinygrad.schedule.spec import Kernel, Slot
from tinygrad.support.free_list import Holes

PAGE = 4096
STAGGER = 320  # keeps the elements of large, equal buffers out of the same cache sets


def plan_arena(
    kernels: Sequence[Kernel], alignment: int, kept: Collection[Slot] = ()
) -> tuple[dict[Slot, int], int]:
    """Each temporary's offset, and the size of the block. Those that are `kept` lie elsewhere."""
    last_use = {
        s: place
        for place, k in enumerate(kernels)
        for s in k.slots
        if s.is_temporary and s not in kept
    }
    dying: dict[int, list[Slot]] = defaultdict(list)
    for slot, place in last_use.items():
        dying[place].append(slot)

    offsets: dict[Slot, int] = {}
    holes, peak = Holes(2**64), 0
    for place, kernel in enumerate(kernels):
        for slot in kernel.slots:
            if slot in last_use and slot not in offsets:
                size = _footprint(slot, alignment)
                offsets[slot] = holes.take(size) or 0
                peak = max(peak, offsets[slot] + size)
        for slot in dying[place]:
            holes.give(offsets[slot], _footprint(slot, alignment))
    return offsets, peak


def side_by_side(kernels: Sequence[Kernel], alignment: int) -> tuple[dict[Slot, int], int]:
    """The same for a block that holds all that the kernels write, at once."""
    offsets, size = {}, 0
    for slot in dict.fromkeys(store.slot for kernel in kernels for store in kernel.stores):
        offsets[slot], size = size, size + _footprint(slot, alignment)
    return offsets, size


def _footprint(slot: Slot, alignment: int) -> int:
    size = slot.nbytes + STAGGER * (slot.nbytes % PAGE == 0)
    return -(-size // alignment) * alignment
