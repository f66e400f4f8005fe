"""From a kernel spec and a plan to kernel IR that a GPU can run."""

from __future__ import annotations

import math

from tinygrad.codegen.builder import Builder
from tinygrad.codegen.emitter import Emitter
from tinygrad.codegen.family import Families, Plan
from tinygrad.codegen.gpu.legalize import legalize
from tinygrad.codegen.gpu.maps import MAP, SCATTER, SORT
from tinygrad.codegen.gpu.rows import REDUCTION, SCAN
from tinygrad.codegen.gpu.threads import Grid, builtin
from tinygrad.codegen.gpu.tiles.emit import TILES
from tinygrad.codegen.gpu.tiles.matrix import MATRIX
from tinygrad.codegen.gpu.tiling import GROUPS
from tinygrad.codegen.ir import Code, Function
from tinygrad.codegen.verify import verify_function
from tinygrad.dtype import FLOAT64, INT32, INT64, UINT32, DType
from tinygrad.errors import DeviceError, DTypeError
from tinygrad.schedule.spec import Anchor, Kernel, extent
from tinygrad.target import GpuTarget
from tinygrad.uop.extent import at_most

NARROW_INDEX_LIMIT = 1 << 30  # leaves room for the threads past the end of an axis

FAMILIES = Families([GROUPS, MAP, SCATTER, SORT, SCAN, MATRIX, TILES, REDUCTION])
default_plan, plain_plan = FAMILIES.default_plan, FAMILIES.plain_plan
neighbours = FAMILIES.neighbours


def _reaches(kernel: Kernel, limit: float) -> bool:
    """Whether a number in its indices is beyond the limit."""
    sums = [x for index in kernel.indices for part in index.sums() for x in (part.high, -part.low)]
    is_nested = kernel.anchor is Anchor.TILE  # so no counter runs over all inner axes
    inner = [axis.extent for axis in kernel.inner] if is_nested else [extent(kernel.inner)]
    return not all(at_most(x, limit) for x in (extent(kernel.outer), *inner, *sums))


def _index_dtype(kernel: Kernel) -> DType:
    """Drivers may turn an index into a byte offset within the index's own width."""
    are_small = all(at_most(slot.nbytes, NARROW_INDEX_LIMIT) for slot in kernel.slots)
    return INT32 if are_small and not _reaches(kernel, NARROW_INDEX_LIMIT) else INT64


def emit(name: str, kernel: Kernel, plan: Plan, target: GpuTarget) -> tuple[Function, Grid]:
    if not target.has_float64 and any(expr.dtype is FLOAT64 for expr in kernel.exprs):
        raise DTypeError(f"{target.name} has no float64. Use float32, or another device")
    em = Emitter(kernel, Builder(has_fma=True, index_dtype=_index_dtype(kernel)))
    launch = FAMILIES.owner(kernel, plan).emit(em, plan, target)
    most = min(math.prod(target.max_groups), INT32.max - target.max_groups[1])
    if (
        not at_most(launch.groups, most)
        or (em.builder.index_dtype is INT64 and not target.has_int64)
        or (not target.divides_long_indices and _reaches(kernel, UINT32.max))
    ):
        raise DeviceError(
            f"{target.name}: the kernel {name} is too large for this device. Split its tensors"
        )

    number = builtin(em, Code.GROUP)

    def body() -> None:
        launch.body(
            em.bind(number if launch.groups != 1 else em.builder.index(0), launch.groups),
            em.bind(builtin(em, Code.THREAD), launch.group_size),
        )

    if not at_most(launch.groups, target.max_groups[0]):  # so the last row of the grid has spares
        em.builder.branch(number < launch.groups, body)
    else:
        body()
    arguments = len(kernel.arguments) + (launch.rounds > 1)
    function = legalize(em.builder.finish(name, launch.group_size, arguments), target)
    verify_function(function)
    return function, launch
