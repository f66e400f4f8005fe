"""Place every temporary in one block of memory, reusing space as soon as a value is dead."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tinygrad.schedule.control import Step
from tinygrad.schedule.spec import Kernel, Slot
from tinygrad.support.free_list import first_fit, footprint
from tinygrad.uop.extent import present


def lifetimes(kernels: Sequence[Step], kept: Collection[Slot] = ()) -> dict[Slot, tuple[int, int]]:
    """The first and the last kernel that uses each temporary. Those `kept` lie elsewhere."""
    found: dict[Slot, tuple[int, int]] = {}
    for place, kernel in enumerate(kernels):
        for slot in kernel.slots:
            if slot.is_temporary and slot not in kept:
                found[slot] = found.get(slot, (place,))[0], place
    return found


def plan_arena(
    kernels: Sequence[Step], alignment: int, kept: Collection[Slot] = ()
) -> tuple[dict[Slot, int], int]:
    """Each temporary's offset, and the size of the block."""
    lives = lifetimes(kernels, kept)
    offsets, peak = first_fit([(present(s.nbytes), *life) for s, life in lives.items()], alignment)
    return dict(zip(lives, offsets, strict=True)), peak


def side_by_side(kernels: Sequence[Kernel], alignment: int) -> tuple[dict[Slot, int], int]:
    """The same for a block that holds all that the kernels write, at once."""
    offsets, size = {}, 0
    for slot in dict.fromkeys(store.slot for kernel in kernels for store in kernel.stores):
        offsets[slot], size = size, size + footprint(slot.nbytes, alignment)
    return offsets, size
