"""From a kernel spec and a plan to kernel IR that a GPU can run."""

from __future__ import annotations

import math

from tinygrad.codegen.builder import Builder
from tinygrad.codegen.emitter import Emitter
from tinygrad.codegen.gpu.legalize import legalize
from tinygrad.codegen.gpu.maps import emit_map, emit_scatter, emit_sort
from tinygrad.codegen.gpu.matrix import emit_matrix
from tinygrad.codegen.gpu.plan import (
    GROUP_SIZE,
    MatrixPlan,
    Plan,
    RowPlan,
    TilePlan,
    floor_power,
    plan_loops,
)
from tinygrad.codegen.gpu.plan_tiles import plan_tiles
from tinygrad.codegen.gpu.rows import emit_reduction, emit_scan
from tinygrad.codegen.gpu.threads import Launch, builtin
from tinygrad.codegen.gpu.tiles import emit_tiles
from tinygrad.codegen.ir import Code, Function
from tinygrad.codegen.verify import verify_function
from tinygrad.dtype import FLOAT64, INT32, INT64, UINT32, DType
from tinygrad.errors import DeviceError, DTypeError
from tinygrad.schedule.spec import Anchor, Kernel, extent
from tinygrad.target import GpuTarget

NARROW_INDEX_LIMIT = 1 << 30  # leaves room for the threads past the end of an axis


def default_plan(kernel: Kernel, target: GpuTarget) -> Plan:
    size = floor_power(min(GROUP_SIZE, target.group_size))
    tiled = plan_tiles(kernel, size, target) if kernel.anchor is Anchor.CONTRACT else None
    return tiled or plan_loops(kernel, size, target)


def _reach(kernel: Kernel) -> int:
    """The largest number in its indices."""
    sums = [max(part.high, -part.low) for index in kernel.indices for part in index.sums()]
    return max(extent(kernel.outer), extent(kernel.inner), *sums)


def _index_dtype(kernel: Kernel) -> DType:
    """Drivers may turn an index into a byte offset within the index's own width."""
    sizes = [_reach(kernel), *(slot.nbytes for slot in kernel.slots)]
    return INT32 if max(sizes) <= NARROW_INDEX_LIMIT else INT64


def _launch(em: Emitter, plan: Plan, target: GpuTarget) -> Launch:
    anchor = em.kernel.anchor
    if isinstance(plan, TilePlan):
        return emit_tiles(em, plan, target)
    if isinstance(plan, MatrixPlan):
        return emit_matrix(em, plan, target)
    if isinstance(plan, RowPlan):
        return (emit_scan if anchor is Anchor.SCAN else emit_reduction)(em, plan, target)
    return {Anchor.SCATTER: emit_scatter, Anchor.SORT: emit_sort}.get(anchor, emit_map)(em, plan)


def emit(name: str, kernel: Kernel, plan: Plan, target: GpuTarget) -> tuple[Function, Launch]:
    if not target.has_float64 and any(expr.dtype is FLOAT64 for expr in kernel.exprs):
        raise DTypeError(f"{target.name} has no float64. Use float32, or another device")
    em = Emitter(kernel, Builder(has_fma=True, index_dtype=_index_dtype(kernel)))
    launch = _launch(em, plan, target)
    grid = target.grid(launch.groups)
    if (
        grid[1] > target.max_groups[1]
        or math.prod(grid) > INT32.max
        or (em.builder.index_dtype is INT64 and not target.has_int64)
        or (not target.divides_long_indices and _reach(kernel) > UINT32.max)
    ):
        raise DeviceError(
            f"{target.name}: the kernel {name} is too large for this device. Split its tensors"
        )

    number = builtin(em, Code.GROUP)

    def body() -> None:
        launch.body(
            em.bind(number if launch.groups > 1 else em.builder.index(0), launch.groups),
            em.bind(builtin(em, Code.THREAD), launch.group_size),
        )

    if math.prod(grid) > launch.groups:
        em.builder.branch(number < launch.groups, body)
    else:
        body()
    arguments = len(kernel.slots) + (launch.rounds > 1)
    function = legalize(em.builder.finish(name, launch.group_size, arguments), target)
    verify_function(function)
    return function, launch
