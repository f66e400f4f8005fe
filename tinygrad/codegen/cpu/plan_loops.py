"""The default plan for maps and reductions."""

from __future__ import annotations

from tinygrad.codegen.cpu.plan import LoopPlan
from tinygrad.codegen.loops import block_sizes, ceil_div
from tinygrad.schedule.materialize import cost_of
from tinygrad.schedule.spec import Kernel, Kind, axes_in, extent
from tinygrad.target import CpuTarget
from tinygrad.uop.index import Index, Var

ITEM_COST = 16384  # lane operations in a work item: enough to hide finding its place
MAX_UNROLL = 4  # covers the latency of an add
MAX_STRIP = 16  # vectors across the columns of a matrix: the prefetcher follows long runs better
UNROLLED_BODY = 96  # instructions; a longer body hides latency by itself


def body_cost(kernel: Kernel) -> int:
    """Roughly, the instructions for one point."""
    arithmetic = sum(cost_of(expr.arg[0]) for expr in kernel.exprs if expr.kind is Kind.APPLY)
    return arithmetic + len(kernel.accesses) + len(kernel.reductions)


def access_cost(index: Index, axis: Var, lanes: int) -> float:
    """The cycles that a vector along `axis` takes to load or store."""
    stride = index.stride(axis)
    return 2 * lanes if stride is None else {0: 0.5, 1: 1, -1: 2, 2: 3}.get(stride, lanes)


def plan_loops(kernel: Kernel, target: CpuTarget) -> LoopPlan:
    is_wide = any(expr.dtype.is_float and expr.dtype.itemsize == 8 for expr in kernel.exprs)
    lanes, cost = target.vector_bytes // (8 if is_wide else 4), body_cost(kernel)

    def cycles_per_point(axis: Var) -> float:
        used = min(axis.extent, lanes)
        moves = sum(access_cost(i, axis, used) for _, i in kernel.accesses if axis in axes_in(i))
        # Lanes along a reduced axis have to be combined at the end of each row.
        combining = 8 * len(kernel.reductions) / extent(kernel.inner) * (axis in kernel.inner)
        return (moves + cost / 2) * ceil_div(axis.extent, lanes) / axis.extent + combining

    candidates = [axis for axis in kernel.axes if axis.extent > 1]
    across = min(reversed(candidates), key=cycles_per_point, default=None)
    unroll = 1
    if across is None:
        lanes = 1
    elif kernel.reductions:
        room = target.registers // 2 // len(kernel.reductions)
        most = MAX_UNROLL if across in kernel.inner else MAX_STRIP
        unroll = max(1, min(most, room, UNROLLED_BODY // cost, across.extent // lanes))
        unroll = 1 << unroll.bit_length() - 1
    order = sorted(kernel.outer, key=lambda axis: axis is across)
    points = ITEM_COST // (cost * extent(kernel.inner))
    block = block_sizes(order, points, lanes * unroll if across in order else 1)
    position = None if across is None else kernel.axes.index(across)
    return LoopPlan(tuple(map(kernel.axes.index, order)), block, position, lanes, unroll)
