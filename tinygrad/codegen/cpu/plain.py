"""The plan of NOOPT=1: scalar loops in the spec's order, with no tiles and no vectors."""

from __future__ import annotations

from dataclasses import replace

from tinygrad.codegen.cpu.plan import AttentionPlan, LoopPlan, Plan, SortPlan
from tinygrad.codegen.cpu.plan_attention import TILES_PER_BLOCK, plan_attention
from tinygrad.codegen.cpu.plan_loops import ITEM_COST, body_cost
from tinygrad.codegen.cpu.plan_ordered import NARROW_DIGIT
from tinygrad.codegen.loops import block_sizes, ceil_div
from tinygrad.schedule.spec import Anchor, Kernel, extent
from tinygrad.schedule.split import longest_unsplit
from tinygrad.target import CpuTarget

# In one accumulator. It is what the scheduler allows down a column, and bounds rounding error.
MAX_SERIAL_TERMS = longest_unsplit(along_rows=False)
MAX_ACCUMULATORS = 64  # as many as the scheduler counts on along a row


def plain_plan(kernel: Kernel, target: CpuTarget) -> Plan:
    if kernel.anchor is Anchor.ATTEND:
        across = plan_attention(kernel, target).across
        return AttentionPlan(across, lanes=1, vectors=1, rows=1, keys=TILES_PER_BLOCK**2)
    length = extent(kernel.inner)
    block = block_sizes(kernel.outer, ITEM_COST // (body_cost(kernel) * length))
    if kernel.anchor is Anchor.SORT:
        return SortPlan(block, 1, "all", sample=0, most_ranked=0, digit_bits=NARROW_DIGIT)
    plan = LoopPlan(tuple(range(len(kernel.outer))), block, None, lanes=1, unroll=1)
    if length <= MAX_SERIAL_TERMS or not any(r.dtype.is_float for r in kernel.reductions):
        return plan
    # A long sum is still dealt out to several scalars, or it would be less accurate.
    longest = max(kernel.inner, key=lambda axis: axis.extent)
    unroll = min(ceil_div(length, MAX_SERIAL_TERMS), MAX_ACCUMULATORS, longest.extent)
    return replace(plan, across=kernel.axes.index(longest), unroll=unroll)
