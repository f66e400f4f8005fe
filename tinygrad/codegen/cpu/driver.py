"""From a kernel spec to kernel IR for a CPU: choose a plan, then emit what it says."""

from __future__ import annotations

from tinygrad.codegen.builder import Builder
from tinygrad.codegen.cpu.attention import emit_attention
from tinygrad.codegen.cpu.columns import emit_columns
from tinygrad.codegen.cpu.decoding import emit_decoding
from tinygrad.codegen.cpu.depthwise import emit_depthwise
from tinygrad.codegen.cpu.plan import (
    AttentionPlan,
    DecodingPlan,
    DepthwisePlan,
    Plan,
    SortPlan,
    StripPlan,
    TilePlan,
    WinogradPlan,
)
from tinygrad.codegen.cpu.plan_attention import plan_attention
from tinygrad.codegen.cpu.plan_depthwise import plan_depthwise
from tinygrad.codegen.cpu.plan_loops import body_cost, plan_columns, plan_loops
from tinygrad.codegen.cpu.plan_ordered import SORT_CYCLES, plan_scan, plan_scatter, plan_sort
from tinygrad.codegen.cpu.plan_tiles import plan_tiles
from tinygrad.codegen.cpu.plan_winograd import plan_winograd
from tinygrad.codegen.cpu.rows import emit_rows
from tinygrad.codegen.cpu.scans import emit_scan
from tinygrad.codegen.cpu.scatters import emit_scatter
from tinygrad.codegen.cpu.sorts import emit_sort
from tinygrad.codegen.cpu.tiles import emit_tiles
from tinygrad.codegen.cpu.turning import emit_turned
from tinygrad.codegen.cpu.winograd import emit_winograd
from tinygrad.codegen.emitter import Emitter
from tinygrad.codegen.ir import Function
from tinygrad.codegen.verify import verify_function
from tinygrad.errors import CompilerError
from tinygrad.schedule.spec import Anchor, Kernel, extent
from tinygrad.target import SCRATCH_BYTES, CpuTarget

# A thread's share has to outlast handing it over, which takes about a microsecond.
CYCLES_PER_THREAD = 6000


def default_plan(kernel: Kernel, target: CpuTarget) -> Plan:
    if kernel.anchor is Anchor.ATTEND:
        return plan_attention(kernel, target)
    if kernel.anchor is Anchor.SORT:
        return plan_sort(kernel, target)
    if kernel.anchor in (Anchor.SCAN, Anchor.SCATTER):
        return (plan_scan if kernel.anchor is Anchor.SCAN else plan_scatter)(kernel, target)
    if kernel.anchor is Anchor.CONTRACT:
        tiled = plan_winograd(kernel, target) or plan_tiles(kernel, target)
        return tiled or plan_loops(kernel, target)
    loops = plan_loops(kernel, target)
    return plan_depthwise(kernel, target) or plan_columns(kernel, loops, target) or loops


def useful_threads(kernel: Kernel, plan: Plan, target: CpuTarget) -> int:
    if isinstance(plan, AttentionPlan | DecodingPlan):
        keys, depth, columns = (axis.extent for axis in kernel.inner)
        steps = keys * (depth + columns) * extent(kernel.outer) // plan.lanes
        return max(1, min(target.threads, steps // CYCLES_PER_THREAD))
    if isinstance(plan, SortPlan):
        return max(1, min(target.threads, extent(kernel.axes) * SORT_CYCLES // CYCLES_PER_THREAD))
    per_vector = 0.5 if isinstance(plan, TilePlan | WinogradPlan) else body_cost(kernel)
    cycles = extent(kernel.axes) * per_vector / plan.lanes
    return max(1, min(target.threads, int(cycles / CYCLES_PER_THREAD)))


def emit(name: str, kernel: Kernel, plan: Plan, target: CpuTarget) -> tuple[Function, int]:
    """The function, and the number of work items in it."""
    em = Emitter(kernel, Builder(target.has_fma, extensions=target.extensions))
    if isinstance(plan, TilePlan):
        items = emit_tiles(em, plan)
    elif isinstance(plan, WinogradPlan):
        items = emit_winograd(em, plan)
    elif isinstance(plan, DepthwisePlan):
        items = emit_depthwise(em, plan)
    elif isinstance(plan, AttentionPlan):
        items = emit_attention(em, plan)
    elif isinstance(plan, DecodingPlan):
        items = emit_decoding(em, plan)
    elif isinstance(plan, SortPlan):
        items = emit_sort(em, plan)
    elif isinstance(plan, StripPlan) and kernel.anchor is Anchor.REDUCE:
        items = emit_columns(em, plan)
    elif isinstance(plan, StripPlan) or kernel.anchor in (Anchor.SCAN, Anchor.SCATTER):
        items = (emit_scan if kernel.anchor is Anchor.SCAN else emit_scatter)(em, plan)
    elif plan.is_turned:
        items = emit_turned(em, plan)
    else:
        items = emit_rows(em, plan)
    if em.builder.scratch_bytes > SCRATCH_BYTES:
        raise CompilerError(f"{name}: {plan} needs {em.builder.scratch_bytes} bytes of scratch")
    function = em.builder.finish(name)
    verify_function(function)
    return function, items
