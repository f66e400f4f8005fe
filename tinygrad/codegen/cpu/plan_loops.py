"""The default plan for maps and reductions."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from dataclasses import replace

from tinygrad.codegen.cpu.plan import LoopPlan, StripPlan
from tinygrad.codegen.cpu.turning import is_turned
from tinygrad.codegen.loops import block_sizes, ceil_div
from tinygrad.dtype import BOOL, FLOAT64
from tinygrad.schedule.materialize import cost_of
from tinygrad.schedule.spec import Anchor, Expr, Kernel, Kind, axes_in, extent, walk
from tinygrad.target import CpuTarget
from tinygrad.uop.index import Index, Var

ITEM_COST = 16384  # lane operations in a work item: enough to hide finding its place
MAX_UNROLL = 4  # covers the latency of an add
MAX_STRIP = 16  # vectors across the columns of a matrix: the prefetcher follows long runs better
UNROLLED_BODY = 96  # instructions; a longer body hides latency by itself
LIGHT_TERMS = 5  # instructions, which a quarter of the registers can serve
WIDEST_BAND = 4096  # totals, which stay in L1
BAND = 8  # rows that are read side by side
MAX_JAM = 4
MIN_STREAM = 1 << 15  # elements
PREFETCH_BYTES = 4096  # ahead: what arrives while a line comes from memory
MIN_JAMMED_BYTES = 8192  # in a row of a stream
TURN_COST = 6  # cycles for a vector to go through a transposition and scratch memory
TURNED_SIDE = 64  # a block of this many points each way fits in L1 twice
MIN_TURNED = 2048  # points: fewer do not repay the longer code


def body_cost(kernel: Kernel) -> int:
    """Roughly, the instructions for one point."""
    return _arithmetic(kernel.exprs) + len(kernel.accesses) + len(kernel.reductions)


def _arithmetic(exprs: list[Expr]) -> int:
    return sum(cost_of(expr.arg[0]) for expr in exprs if expr.kind is Kind.APPLY)


def widest_lanes(kernel: Kernel, target: CpuTarget) -> int:
    """Each vector of the kernel's floats then fits one register."""
    return target.vector_bytes // (8 if any(e.dtype is FLOAT64 for e in kernel.exprs) else 4)


def spare_registers(target: CpuTarget) -> int:
    """For a tile's sums and its row of B. An element of A takes one, as does an unfused product."""
    return target.registers - (1 if target.has_fma else 2)


def _room_for_totals(kernel: Kernel, target: CpuTarget) -> int:
    """The registers for each reduction of a pass. All get half, or more for light terms."""
    at_once = max(Counter(kernel.stages[r] for r in kernel.reductions).values())
    terms = walk(reduction.src[0] for reduction in kernel.reductions)
    each_time = [e for e in terms if not kernel.depends[e].isdisjoint(kernel.inner)]
    is_light = _arithmetic(each_time) <= LIGHT_TERMS
    return target.registers * (3 if is_light else 2) // 4 // at_once


def access_cost(index: Index, axis: Var, lanes: int) -> float:
    """The cycles that a vector along `axis` takes to load or store."""
    stride = index.stride(axis)
    return 2 * lanes if stride is None else {0: 0.5, 1: 1, -1: 2, 2: 3}.get(stride, lanes)


def moving_cost(kernel: Kernel, axis: Var, lanes: int) -> float:
    """The same for all the loads and stores of one vector of points."""
    used = min(axis.extent, lanes)
    return sum(access_cost(i, axis, used) for _, i in kernel.accesses if axis in axes_in(i))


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
        turned = _plan_turned(kernel, lanes, cycles_per_point(across))
        if turned is not None:
            return turned
    unroll = 1
    if across is None:
        lanes = 1
    elif kernel.reductions:
        room = _room_for_totals(kernel, target)
        # A pass along a row that only stores is not unrolled, however long its body is.
        terms = walk(reduction.src[0] for reduction in kernel.reductions)
        term_cost = _arithmetic(terms) + 2 if kernel.passes > 1 and across in kernel.inner else cost
        most = MAX_UNROLL if across in kernel.inner else MAX_STRIP
        unroll = max(1, min(most, room, UNROLLED_BODY // term_cost, across.extent // lanes))
        unroll = 1 << unroll.bit_length() - 1
    order = sorted(kernel.outer, key=lambda axis: axis is across)
    points = ITEM_COST // (cost * extent(kernel.inner))
    block = block_sizes(order, points, lanes * unroll if across in order else 1)
    position = None if across is None else kernel.axes.index(across)
    plan = LoopPlan(tuple(map(kernel.axes.index, order)), block, position, lanes, unroll)
    return _with_rows_together(kernel, plan, target) if kernel.reductions else plan


def plan_columns(kernel: Kernel, loops: LoopPlan, target: CpuTarget) -> StripPlan | None:
    """For a large reduction down columns that are too many for the registers."""
    if kernel.anchor is not Anchor.REDUCE or loops.across not in loops.order or not streams(kernel):
        return None
    order = [kernel.axes[i] for i in loops.order]
    is_simple = len(kernel.inner) == kernel.passes == 1 and all(
        r.dtype is not BOOL for r in kernel.reductions
    )
    is_wide = order[-1].extent > loops.lanes * loops.unroll >= loops.lanes * MAX_UNROLL
    if not (is_simple and is_wide) or any(map(kernel.is_per_element, kernel.stores)):
        return None
    points = min(WIDEST_BAND // len(kernel.reductions), extent(order) // target.threads)
    block = block_sizes(
        order, min(order[-1].extent, max(points, loops.lanes * MAX_STRIP)), loops.lanes
    )
    return StripPlan(loops.order, block, loops.lanes, BAND)


def streams(kernel: Kernel) -> list[Expr]:
    """A reduction's largest operands, if they are too large to be in a core's own cache."""
    terms = walk(reduction.src[0] for reduction in kernel.reductions)
    loads = [e for e in terms if e.kind is Kind.LOAD and kernel.depends[e] >= set(kernel.inner)]
    largest = max((extent(kernel.depends[e]) for e in loads), default=0)
    return [e for e in loads if extent(kernel.depends[e]) == largest >= MIN_STREAM]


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
    jam, block = [1] * len(plan.order), list(plan.block)
    for place in reversed(range(len(jam))):
        axis = kernel.axes[plan.order[place]]
        if any(axis not in axes for axes in read):
            jam[place] = max(1, min(MAX_JAM, axis.extent, room))
            block[place] = min(axis.extent, ceil_div(block[place], jam[place]) * jam[place])
            room //= jam[place]
    unroll = max(1, min(plan.unroll, 1 << room.bit_length() >> 1))
    return replace(plan, block=tuple(block), jam=tuple(jam), unroll=unroll)


def _plan_turned(kernel: Kernel, lanes: int, to_beat: float) -> LoopPlan | None:
    """A plan that transposes blocks, if it takes fewer cycles for each vector than `to_beat`."""

    def cycles(pair: tuple[Var, Var]) -> float:
        down, across = pair
        moves = sum(
            TURN_COST if is_turned(slot, index, down, across) else access_cost(index, across, lanes)
            for slot, index in kernel.accesses
            if across in axes_in(index)
        )
        filled = math.prod(axis.extent / ceil_div(axis.extent, lanes) / lanes for axis in pair)
        return (moves + body_cost(kernel) / 2) / filled / lanes

    pair = min(itertools.permutations(kernel.outer, 2), key=cycles, default=None)
    if pair is None or cycles(pair) >= to_beat or extent(kernel.outer) < MIN_TURNED:
        return None
    order = [*(axis for axis in kernel.outer if axis not in pair), *pair]
    sides = [block_sizes([axis], TURNED_SIDE, lanes)[0] for axis in pair]
    block = block_sizes(order[:-2], ITEM_COST // (body_cost(kernel) * math.prod(sides)))
    places = tuple(map(kernel.axes.index, order))
    return LoopPlan(places, (*block, *sides), places[-1], lanes, 1, is_turned=True)
