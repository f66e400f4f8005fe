"""The arithmetic and the memory traffic of a kernel spec, as the counters report them."""

from __future__ import annotations

from tinygrad.schedule.spec import Anchor, Kernel, Kind, extent
from tinygrad.schedule.tiles import TileParts
from tinygrad.uop.extent import typical
from tinygrad.uop.ops import Op


def flops(kernel: Kernel) -> int:
    """Each op counts once for each point at which it can change, whatever it is made of."""
    if kernel.anchor is Anchor.TILE:
        return TileParts(kernel).flops
    if kernel.anchor is Anchor.PACKED:
        return 2 * extent(kernel.outer + kernel.inner[:2])
    if kernel.anchor is Anchor.ATTEND:
        keys, depth, columns = (axis.extent for axis in kernel.inner)
        return 2 * extent(kernel.outer) * keys * (depth + columns)
    total = 0
    for expr in kernel.exprs:
        if expr.kind is Kind.APPLY and expr.arg[0] not in (Op.CAST, Op.BITCAST):
            total += extent(kernel.depends[expr]) * (3 if expr.arg[0] is Op.MUL_PAIRS else 1)
        elif expr.kind in (Kind.REDUCE, Kind.SCAN):
            total += extent(kernel.depends[expr].union(kernel.inner))
    return total


def bytes_moved(kernel: Kernel) -> int:
    """The least that has to cross between memory and the core."""
    touched = dict.fromkeys(kernel.slots, 0)
    for slot, _ in kernel.accesses:
        touched[slot] = min(slot.size, touched[slot] + extent(kernel.axes), key=typical)
    return sum(count * slot.dtype.itemsize for slot, count in touched.items())
