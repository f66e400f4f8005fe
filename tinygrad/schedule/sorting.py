"""What the scheduler and the code generators agree on about a sort: its keys and its workspace."""

from __future__ import annotations

from tinygrad.dtype import UINT64, UNSIGNED, DType, index_dtype
from tinygrad.schedule.spec import Kernel, Slot, extent
from tinygrad.target import SCRATCH_BYTES, Limits
from tinygrad.uop.extent import always

PADDING = 64  # elements after a CPU's row, so that its last vectors need no mask
LONGEST_IN_SCRATCH = SCRATCH_BYTES // 64  # an element takes up to 24 bytes, and tallies need room


def key_dtype(dtype: DType) -> DType:
    return UNSIGNED[max(4, dtype.itemsize)]


def kept_by(kernel: Kernel) -> int:
    """How many places of each row a sort writes."""
    return kernel.stores[0].slot.size // extent(kernel.outer)


def sort_workspace(dtype: DType, rows: int, size: int, limits: Limits) -> tuple[Slot, ...]:
    if limits.sorts_by_merging:  # keys and places go back and forth between two halves
        return Slot(key_dtype(dtype), 2 * rows * size), Slot(index_dtype(size), 2 * rows * size)
    if always(size, LONGEST_IN_SCRATCH):
        return ()
    # Keys, and two lists of places. A lone row has them twice, for the two threads that share it.
    room = (2 if rows == 1 else rows) * (size + PADDING)
    return Slot(key_dtype(dtype), room), Slot(UINT64, 2 * room)
