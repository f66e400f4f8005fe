"""The default plans for the kernels whose inner axis has an order: scans, scatters and sorts."""

from __future__ import annotations

from tinygrad.codegen.cpu.plan import LoopPlan, SortPlan, StripPlan
from tinygrad.codegen.cpu.plan_loops import (
    ITEM_COST,
    body_cost,
    moving_cost,
    widest_lanes,
)
from tinygrad.codegen.cpu.scans import running_dtype
from tinygrad.codegen.loops import block_sizes, ceil_div
from tinygrad.schedule.axes import runs_along_rows
from tinygrad.schedule.sorting import kept_by, key_dtype
from tinygrad.schedule.spec import Anchor, Expr, Kernel, data_in, extent
from tinygrad.target import CACHE_LINE, CpuTarget
from tinygrad.uop.index import Var
from tinygrad.uop.ops import Op

LINE_ELEMENTS = CACHE_LINE // 4  # 32-bit elements: threads should not write to the same line
NARROWEST_STRIP = 64  # columns: a few cache lines
WIDEST_STRIP = 2048  # columns, whose running totals stay in the L1 cache

SORT_CYCLES = 16  # for one element, roughly
RANKED_PER_LANE = 24  # up to here, comparing all pairs takes fewer instructions than four digits
NARROW_DIGIT, WIDE_DIGIT = 8, 11  # bits: four passes for a 32-bit key, or three
WIDE_DIGITS_FROM = 1 << 15  # elements: a shorter row gains more from buckets that fit the L1 cache
HALVES_FROM = 1 << 13  # elements: a shorter row does not repay the search for its median
MEDIAN_SAMPLE = 1024  # leaves the halves within a few percent of each other
GROUPS_PER_KEPT = 2  # top-k then orders about 1.4 k elements of a random row
FEWEST_GROUP_VECTORS = 4  # covers the latency of updating a minimum in memory
MOST_GROUPS = 1 << 16  # they have to fit in scratch memory


def vector_axes(kernel: Kernel) -> list[Var]:
    """The axes that may run across the lanes, in any kernel that takes a LoopPlan."""
    axes, store = kernel.axes, kernel.stores[0]
    if kernel.anchor is Anchor.SCATTER:  # all lanes must go where one index says
        choosers = [kernel.depends[expr] for expr in (store.valid, *data_in(store.index))]
        axes = tuple(axis for axis in kernel.outer if not any(axis in own for own in choosers))
    elif kernel.anchor is Anchor.SCAN and not _may_regroup(store.value):
        axes = kernel.outer
    return [axis for axis in axes if axis.extent > 1]


def _may_regroup(scan: Expr) -> bool:
    """Where that is exact, or in a sum whose result is narrower than its running total."""
    is_exact = not scan.dtype.is_float or scan.arg in (Op.MAX, Op.MIN)
    return is_exact or (scan.arg is Op.ADD and scan.dtype is not running_dtype(scan))


def plan_scan(kernel: Kernel, target: CpuTarget) -> LoopPlan | StripPlan:
    totals = target.vector_bytes // running_dtype(kernel.stores[0].value).itemsize
    return _plan(kernel, target, min(widest_lanes(kernel, target), totals))


def plan_scatter(kernel: Kernel, target: CpuTarget) -> LoopPlan | StripPlan:
    return _plan(kernel, target, widest_lanes(kernel, target))


def _plan(kernel: Kernel, target: CpuTarget, lanes: int) -> LoopPlan | StripPlan:
    cost = body_cost(kernel)

    def cycles_per_point(axis: Var) -> float:
        moves = moving_cost(kernel, axis, lanes)
        shuffles = lanes.bit_length() * (axis in kernel.inner)
        return (moves + shuffles + cost / 2) * ceil_div(axis.extent, lanes) / axis.extent

    across = min(reversed(vector_axes(kernel)), key=cycles_per_point, default=None)
    lanes = 1 if across is None else lanes
    order = sorted(kernel.outer, key=lambda axis: axis is across)
    numbers = tuple(map(kernel.axes.index, order))
    is_wide = bool(order) and order[-1].extent > lanes and across not in kernel.inner
    if is_wide and (kernel.stores[0].index.stride(order[-1]) == 1 or not runs_along_rows(kernel)):
        strips = target.threads * ceil_div(extent(order), target.threads * WIDEST_STRIP)
        width = max(NARROWEST_STRIP, ceil_div(extent(order), strips))
        return StripPlan(numbers, block_sizes(order, width, LINE_ELEMENTS), lanes)
    points = ITEM_COST // (cost * extent(kernel.inner))
    block = block_sizes(order, points, lanes if across in order else 1)
    return LoopPlan(numbers, block, None if across is None else kernel.axes.index(across), lanes, 1)


def plan_sort(kernel: Kernel, target: CpuTarget) -> SortPlan:
    size, kept = extent(kernel.inner), kept_by(kernel)
    lanes = target.vector_bytes // key_dtype(kernel.stores[0].value.src[0].dtype).itemsize
    most_ranked = RANKED_PER_LANE * target.vector_bytes // 4
    rows = ITEM_COST // (SORT_CYCLES * size)
    block = block_sizes(kernel.outer, rows, 1 if runs_along_rows(kernel) else LINE_ELEMENTS)
    groups = lanes * max(FEWEST_GROUP_VECTORS, ceil_div(GROUPS_PER_KEPT * kept, lanes))

    def digit_bits(count: int) -> int:
        return WIDE_DIGIT if count >= WIDE_DIGITS_FROM else NARROW_DIGIT

    # A very short row is ranked in less time than it takes to find a bound.
    if groups <= min(size // 2, MOST_GROUPS) and size > most_ranked // 2:
        return SortPlan(block, lanes, "top", groups, most_ranked, digit_bits(kept))
    if not kernel.outer and size >= HALVES_FROM and target.threads > 1:
        return SortPlan(block, lanes, "halves", MEDIAN_SAMPLE, most_ranked, digit_bits(size // 2))
    return SortPlan(block, lanes, "all", 0, most_ranked, digit_bits(size))
