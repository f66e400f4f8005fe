"""From a kernel spec to kernel IR for a CPU: choose a plan, then emit what it says."""

from __future__ import annotations

import math
from typing import Any

from tinygrad.codegen.builder import Builder
from tinygrad.codegen.cpu.decoding import DECODING
from tinygrad.codegen.cpu.depthwise import DEPTHWISE
from tinygrad.codegen.cpu.loops.emit import LOOPS
from tinygrad.codegen.cpu.ordered import SCAN, SCAN_STRIPS, SCATTER, SCATTER_STRIPS
from tinygrad.codegen.cpu.packed import PACKED
from tinygrad.codegen.cpu.sort.emit import SORT
from tinygrad.codegen.cpu.strips import COLUMNS
from tinygrad.codegen.cpu.tiles.emit import TILES
from tinygrad.codegen.cpu.tiling.emit import BLOCKS
from tinygrad.codegen.cpu.tuning import body_cost
from tinygrad.codegen.cpu.winograd.emit import WINOGRAD
from tinygrad.codegen.emitter import Emitter
from tinygrad.codegen.family import Families, Plan
from tinygrad.codegen.ir import Function
from tinygrad.codegen.typical import typical_kernel
from tinygrad.codegen.verify import verify_function
from tinygrad.errors import CompilerError
from tinygrad.schedule.spec import Kernel, extent
from tinygrad.target import SCRATCH_BYTES, CpuTarget
from tinygrad.uop.extent import stored

# A thread's share has to outlast handing it over, which takes about a microsecond.
CYCLES_PER_THREAD = 6000

# Only BLOCKS runs tile programs. Those take no fused neighbour, sum along one axis in a product,
# and have no scan, sort or scatter, so the others cannot be written as such.
FAMILIES = Families([BLOCKS, DECODING, SORT, SCAN_STRIPS, SCAN, SCATTER_STRIPS, SCATTER])
FAMILIES += [PACKED, WINOGRAD, TILES, DEPTHWISE, COLUMNS, LOOPS]
default_plan, plain_plan = FAMILIES.default_plan, FAMILIES.plain_plan
neighbours = FAMILIES.neighbours


def useful_threads(kernel: Kernel, plan: Plan, target: CpuTarget) -> Any:
    """An int, or the text of an expression in the kernel's sizes."""
    model, own = typical_kernel(kernel) if kernel.sizes else kernel, FAMILIES.owner(kernel, plan)
    points = extent(model.axes)
    cycles = own.cycles(model, plan) if own.cycles else points * body_cost(model) / plan.lanes
    if not kernel.sizes:
        return max(1, min(target.threads, int(cycles / CYCLES_PER_THREAD)))
    each = math.ceil(CYCLES_PER_THREAD * points / max(cycles, 1))
    return f"max(1, min({target.threads}, {stored(extent(kernel.axes))} // {each}))"


def emit(name: str, kernel: Kernel, plan: Plan, target: CpuTarget) -> tuple[Function, int]:
    """The function, and the number of work items in it."""
    em = Emitter(kernel, Builder(target.has_fma, extensions=target.extensions))
    items = FAMILIES.owner(kernel, plan).emit(em, plan)
    if em.builder.scratch_bytes > SCRATCH_BYTES:
        raise CompilerError(f"{name}: {plan} needs {em.builder.scratch_bytes} bytes of scratch")
    function = em.builder.finish(name)
    verify_function(function)
    return function, items
