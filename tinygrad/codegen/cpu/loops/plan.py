"""The plans for maps and reductions: the default, the plain one, and their neighbours."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tinygrad.codegen.cpu.tuning import (
    BUFFERED_COST,
    ITEM_COST,
    MAX_SEARCHED_UNROLL,
    MAX_SERIAL_TERMS,
    access_cost,
    arithmetic,
    body_cost,
    lane_widths,
    moving_cost,
    scaled,
    widest_lanes,
)
from tinygrad.codegen.loops import block_sizes, ceil_div, fitted_block, round_up
from tinygrad.dtype import BOOL, FLOAT64, DType, widened
from tinygrad.schedule.spec import Anchor, Expr, Kernel, Kind, Slot, axes_in, data_in, extent, walk
from tinygrad.target import CpuTarget
from tinygrad.uop.build import replaced
from tinygrad.uop.extent import is_fixed, typical
from tinygrad.uop.index import Index, Var
from tinygrad.uop.ops import Op

MAX_UNROLL = 4  # covers the latency of an add
MAX_STRIP = 16  # vectors across the columns of a matrix: the prefetcher follows long runs better
UNROLLED_BODY = 96  # instructions; a longer body hides latency by itself
LIGHT_TERMS = 5  # instructions, which a quarter of the registers can serve
MAX_JAM = 4
MIN_STREAM = 1 << 15  # elements
PREFETCH_BYTES = 4096  # ahead: what arrives while a line comes from memory
MIN_JAMMED_BYTES = 8192  # in a row of a stream
TRANSPOSED_SIDE = 64  # a block of this many points each way fits in L1 twice
MIN_TRANSPOSED = 2048  # points: fewer do not repay the longer code
MAX_ACCUMULATORS = 64  # as many as the scheduler counts on along a row
MAX_JAMMED = 16  # rows
MAX_PREFETCH = 1 << 15  # bytes


@dataclass(frozen=True)
class LoopPlan:
    """For every kernel that no other family takes."""

    order: tuple[int, ...]  # the outer axes, outermost first
    block: tuple[int, ...]  # the size of one work item along each of them
    across: int | None  # the axis that runs across the lanes: the last of `order`, or an inner one
    lanes: int
    unroll: int  # vectors per step, each with accumulators of its own
    jam: tuple[int, ...] = ()  # with lanes along a row: rows taken together, per axis of `order`
    prefetch: int = 0  # with lanes along a row: how many bytes ahead it asks for its stream
    bypasses: bool = False  # whether that stream is kept out of the larger caches
    transposed: bool = False  # whether what runs along the last but one of `order` is transposed


def _room_for_totals(kernel: Kernel, target: CpuTarget) -> int:
    """The registers for each reduction of a pass. All get half, or more for light terms."""
    at_once = max(Counter(kernel.stages[r] for r in kernel.reductions).values())
    terms = walk(reduction.src[0] for reduction in kernel.reductions)
    each_time = [e for e in terms if not kernel.depends[e].isdisjoint(kernel.inner)]
    is_light = arithmetic(each_time) <= LIGHT_TERMS
    return target.registers * (3 if is_light else 2) // 4 // at_once


def plan_loops(kernel: Kernel, target: CpuTarget) -> LoopPlan:
    lanes, cost = widest_lanes(kernel, target), body_cost(kernel)

    def cycles_per_point(axis: Var) -> float:
        moves = moving_cost(kernel, axis, lanes)
        # Lanes along a reduced axis have to be combined at the end of each row.
        combining = 8 * len(kernel.reductions) / extent(kernel.inner) * (axis in kernel.inner)
        return (moves + cost / 2) * ceil_div(axis.extent, lanes) / axis.extent + combining

    candidates = [axis for axis in kernel.axes if axis.extent > 1]
    across = min(reversed(candidates), key=cycles_per_point, default=None)
    if kernel.anchor is Anchor.MAP and across is not None:
        transposed = _plan_transposed(kernel, lanes, cycles_per_point(across))
        if transposed is not None:
            return transposed
    unroll = 1
    if across is None:
        lanes = 1
    elif kernel.reductions:
        room = _room_for_totals(kernel, target)
        # A pass along a row that only stores is not unrolled, however long its body is.
        terms = walk(reduction.src[0] for reduction in kernel.reductions)
        term_cost = arithmetic(terms) + 2 if kernel.passes > 1 and across in kernel.inner else cost
        most = MAX_UNROLL if across in kernel.inner else MAX_STRIP
        unroll = max(1, min(most, room, UNROLLED_BODY // term_cost, across.extent // lanes))
        unroll = 1 << unroll.bit_length() - 1
    order = sorted(kernel.outer, key=lambda axis: axis is across)
    points = ITEM_COST // (cost * extent(kernel.inner))
    block = block_sizes(order, points, lanes * unroll if across in order else 1)
    position = None if across is None else kernel.axes.index(across)
    plan = LoopPlan(tuple(map(kernel.axes.index, order)), block, position, lanes, unroll)
    return _with_rows_together(kernel, plan, target) if kernel.reductions else plan


def fit_loops(kernel: Kernel, plan: LoopPlan) -> LoopPlan:
    axes = [kernel.axes[i] for i in plan.order]
    if plan.transposed:  # the last two are the sides of a block in scratch memory
        sides = zip(axes[-2:], plan.block[-2:], strict=True)
        last = (size if is_fixed(x.extent) else round_up(size, plan.lanes) for x, size in sides)
        first = fitted_block(axes[:-2], plan.block[:-2], [1] * len(axes[:-2]))
        return replace(plan, block=(*first, *last))
    steps = list(plan.jam or [1] * len(axes))
    if plan.across in plan.order:
        if not is_fixed(axes[-1].extent):  # whose rest is not unrolled
            plan = replace(plan, unroll=min(plan.unroll, MAX_UNROLL))
        steps[-1] = plan.lanes * plan.unroll
    return replace(plan, block=fitted_block(axes, plan.block, steps))


def streams(kernel: Kernel) -> list[Expr]:
    """A reduction's largest operands, if they are too large to be in a core's own cache."""
    terms = walk(reduction.src[0] for reduction in kernel.reductions)
    loads = [e for e in terms if e.kind is Kind.LOAD and kernel.depends[e] >= set(kernel.inner)]
    sizes = {e: typical(extent(kernel.depends[e])) for e in loads}
    return [e for e, size in sizes.items() if size == max(sizes.values()) >= MIN_STREAM]


def _with_rows_together(kernel: Kernel, plan: LoopPlan, target: CpuTarget) -> LoopPlan:
    """Rows that read one operand in common, as those of a matrix times a vector do, share it."""
    terms = walk(reduction.src[0] for reduction in kernel.reductions)
    read = [kernel.depends[e] for e in terms if e.kind is Kind.LOAD]
    read = [axes for axes in read if not axes.isdisjoint(kernel.inner)]
    if plan.across is None or plan.across in plan.order or kernel.passes > 1:
        return plan
    if found := streams(kernel):
        # Zen runs a bypassing stream at full speed. Other cores are said not to.
        plan = replace(plan, prefetch=PREFETCH_BYTES, bypasses=target.cpu.startswith("znver"))
        is_short = extent(kernel.inner) * found[0].dtype.itemsize < MIN_JAMMED_BYTES
        if is_short and kernel.anchor is Anchor.REDUCE:  # one stream is faster than many short ones
            return plan
    # The unrolling sets the order of a sum, so the thread count has no say in any of this.
    room = target.registers // 2 // len(kernel.reductions)
    room = min(room, UNROLLED_BODY * 2 // len(terms))
    if len(found) == 1 and (once := _streaming_once(kernel, plan, found[0], room)):
        return once
    jam, block = [1] * len(plan.order), list(plan.block)
    for place in reversed(range(len(jam))):
        axis = kernel.axes[plan.order[place]]
        if any(axis not in axes for axes in read):
            jam[place] = max(1, min(MAX_JAM, axis.extent, room))
            block[place] = min(axis.extent, ceil_div(block[place], jam[place]) * jam[place])
            room //= jam[place]
    unroll = max(1, min(plan.unroll, 1 << room.bit_length() >> 1))
    return replace(plan, block=tuple(block), jam=tuple(jam), unroll=unroll)


def _streaming_once(kernel: Kernel, plan: LoopPlan, stream: Expr, room: int) -> LoopPlan | None:
    """A few rows times a large matrix: all of them take each part of it as it comes from memory."""
    own = [kernel.axes[i] for i in plan.order if kernel.axes[i] in kernel.depends[stream]]
    few = [kernel.axes[i] for i in plan.order if kernel.axes[i] not in own]
    if not (is_fixed(count := extent(few)) and 1 < count <= room):
        return None
    whole = tuple(axis.extent for axis in few)
    points = ITEM_COST // (body_cost(kernel) * extent(kernel.inner))
    return replace(
        plan,
        order=tuple(map(kernel.axes.index, own + few)),
        block=(*block_sizes(own, points), *whole),
        jam=(1,) * len(own) + whole,
        unroll=min(plan.unroll, 1 << (room // count).bit_length() - 1),
    )


def _plan_transposed(kernel: Kernel, lanes: int, to_beat: float) -> LoopPlan | None:
    """A plan that transposes blocks, if it takes fewer cycles for each vector than `to_beat`."""

    def cycles(pair: tuple[Var, Var]) -> float:
        down, across = pair
        moves = sum(
            BUFFERED_COST
            if is_transposed(slot, index, down, across)
            else access_cost(index, across, lanes)
            for slot, index in kernel.accesses
            if across in axes_in(index)
        )
        filled = math.prod(axis.extent / ceil_div(axis.extent, lanes) / lanes for axis in pair)
        return (moves + body_cost(kernel) / 2) / filled / lanes

    pair = min(itertools.permutations(kernel.outer, 2), key=cycles, default=None)
    if pair is None or cycles(pair) >= to_beat or extent(kernel.outer) < MIN_TRANSPOSED:
        return None
    order = [*(axis for axis in kernel.outer if axis not in pair), *pair]
    sides = [block_sizes([axis], TRANSPOSED_SIDE, lanes)[0] for axis in pair]
    block = block_sizes(order[:-2], ITEM_COST // (body_cost(kernel) * math.prod(sides)))
    places = tuple(map(kernel.axes.index, order))
    return LoopPlan(places, (*block, *sides), places[-1], lanes, 1, transposed=True)


def is_transposed(slot: Slot, index: Index, down: Var, across: Var) -> bool:
    """Whether an access is contiguous along `down` alone, and can go through scratch memory."""
    is_plain = slot.dtype is not BOOL and all(isinstance(leaf, Var) for leaf in index.leaves)
    return is_plain and index.stride(down) == 1 and index.stride(across) not in (0, 1)


def plain_loops(kernel: Kernel, target: CpuTarget) -> LoopPlan:
    """Scalar loops in the spec's order, with no tiles and no vectors."""
    length = extent(kernel.inner)
    block = block_sizes(kernel.outer, ITEM_COST // (body_cost(kernel) * length))
    plan = LoopPlan(tuple(range(len(kernel.outer))), block, None, lanes=1, unroll=1)
    if length <= MAX_SERIAL_TERMS or not any(r.dtype.is_float for r in kernel.reductions):
        return plan
    # A long sum is still dealt out to several scalars, or it would be less accurate.
    longest = max(kernel.inner, key=lambda axis: axis.extent)
    unroll = min(ceil_div(length, MAX_SERIAL_TERMS), MAX_ACCUMULATORS, longest.extent)
    return replace(plan, across=kernel.axes.index(longest), unroll=unroll)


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


def running_dtype(scan: Expr) -> DType:
    """A running sum cannot be blocked, so it is kept wide to stop its error from growing."""
    rounds = scan.dtype.is_float and scan.arg not in (Op.MAX, Op.MIN)
    return FLOAT64 if rounds else widened(scan.dtype)


def loop_neighbours(kernel: Kernel, plan: LoopPlan, target: CpuTarget) -> Iterator[LoopPlan]:
    if plan.transposed:
        return _transposed_moves(kernel, plan)
    most = max(MAX_SERIAL_TERMS, _serial_terms(kernel, plan))
    fitted = (_fitted_loops(kernel, p) for p in _loop_moves(kernel, plan, target))
    return (p for p in fitted if _serial_terms(kernel, p) <= most)


def _loop_moves(kernel: Kernel, plan: LoopPlan, target: CpuTarget) -> Iterator[LoopPlan]:
    outer = [kernel.axes[i] for i in plan.order]
    if plan.across is not None:
        most = min(MAX_SEARCHED_UNROLL, kernel.axes[plan.across].extent // plan.lanes)
        yield from (replace(plan, unroll=n) for n in scaled(plan.unroll, most))
    for points in scaled(math.prod(plan.block), extent(outer), factor=4):
        yield replace(plan, block=block_sizes(outer, points))
    if plan.across is None:
        return
    if plan.prefetch and plan.across not in plan.order:
        yield from (replace(plan, prefetch=n) for n in (0, *scaled(plan.prefetch, MAX_PREFETCH)))
        yield replace(plan, bypasses=not plan.bypasses)
    if kernel.reductions and plan.across not in plan.order:  # a scan takes one row at a time
        jam = plan.jam or (1,) * len(outer)
        for i, axis in enumerate(outer):
            most = min(axis.extent, MAX_JAMMED * jam[i] // math.prod(jam))
            yield from (replace(plan, jam=replaced(jam, i, n)) for n in scaled(jam[i], most))
    for across in map(kernel.axes.index, reversed(vector_axes(kernel))):
        order = tuple(sorted(plan.order, key=lambda i: i == across))
        block = block_sizes([kernel.axes[i] for i in order], math.prod(plan.block))
        if across != plan.across:
            yield replace(plan, order=order, block=block, across=across, jam=())
    yield from (replace(plan, lanes=n) for n in lane_widths(kernel, plan.lanes, target))
    for i, axis in enumerate(outer[:-1]):  # a block of several rows reuses what they share
        if plan.block[i] == 1 and plan.block[-1] < outer[-1].extent:
            block = (*plan.block[:i], min(plan.lanes, axis.extent), *plan.block[i + 1 :])
            yield replace(plan, block=block)
    for i in range(len(outer) - 1 - (plan.across in plan.order)):
        order, block = _swapped(plan.order, i), _swapped(plan.block, i)
        yield replace(plan, order=order, block=block, jam=plan.jam and _swapped(plan.jam, i))


def _transposed_moves(kernel: Kernel, plan: LoopPlan) -> Iterator[LoopPlan]:
    yield _fitted_loops(kernel, replace(plan, transposed=False))
    for i in (len(plan.order) - 2, len(plan.order) - 1):
        size = kernel.axes[plan.order[i]].extent
        for vectors in scaled(ceil_div(plan.block[i], plan.lanes), MAX_SEARCHED_UNROLL):
            yield replace(plan, block=replaced(plan.block, i, min(size, vectors * plan.lanes)))


def _swapped(values: tuple[int, ...], i: int) -> tuple[int, ...]:
    return *values[:i], values[i + 1], values[i], *values[i + 2 :]


def _fitted_loops(kernel: Kernel, plan: LoopPlan) -> LoopPlan:
    """A block that cuts the axis of the lanes is a whole number of steps."""
    if plan.across is None:
        return plan
    size = kernel.axes[plan.across].extent
    plan = replace(plan, unroll=max(1, min(plan.unroll, size // plan.lanes)))
    if plan.across not in plan.order:
        sizes = (kernel.axes[i].extent for i in plan.order)
        steps = zip(sizes, plan.block, plan.jam, strict=False)
        block = tuple(min(size, ceil_div(own, jam) * jam) for size, own, jam in steps)
        return replace(plan, block=block or plan.block)
    step = plan.lanes * plan.unroll
    return replace(plan, block=(*plan.block[:-1], min(size, ceil_div(plan.block[-1], step) * step)))


def _serial_terms(kernel: Kernel, plan: LoopPlan) -> int:
    """How many floats one accumulator takes."""
    if not any(reduction.dtype.is_float for reduction in kernel.reductions):
        return 0
    if plan.across is None or plan.across in plan.order:
        return extent(kernel.inner)
    size = kernel.axes[plan.across].extent
    return extent(kernel.inner) // size * ceil_div(size, plan.lanes * plan.unroll)
