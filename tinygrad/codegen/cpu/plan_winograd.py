"""The default plan for a 3x3 convolution: a register tile of patches, and its cache blocks."""

from __future__ import annotations

import math
from itertools import product

from tinygrad.codegen.cpu.plan import WinogradPlan
from tinygrad.codegen.cpu.plan_loops import spare_registers
from tinygrad.codegen.cpu.plan_tiles import MAX_ROWS
from tinygrad.codegen.loops import block_sizes, ceil_div, even_parts
from tinygrad.schedule.spec import Kernel, extent
from tinygrad.schedule.stencil import Stencil, find_stencil
from tinygrad.target import SCRATCH_BYTES, CpuTarget
from tinygrad.uop.index import Var

PRODUCTS, OUTPUTS = 16, 4  # of one patch
FILTER_COST = 1  # transforming a panel of filters takes about as long as this many tiles do


def patch_axes(kernel: Kernel, stencil: Stencil) -> tuple[list[Var], list[int]]:
    """The axes that number the patches, with the two of the image last, and how many each has."""
    shared = kernel.depends[stencil.filters].union(stencil.places)
    images = [axis for axis in kernel.outer if axis not in shared]
    halves = [ceil_div(axis.extent, 2) for axis in stencil.places]
    return [*images, *stencil.places], [*(axis.extent for axis in images), *halves]


def plan_winograd(kernel: Kernel, target: CpuTarget) -> WinogradPlan | None:
    if (stencil := find_stencil(kernel)) is None:
        return None
    own = [axis for axis in kernel.outer if axis not in kernel.depends[stencil.image]]
    column = next((axis for axis in own if stencil.filters.index.stride(axis) == 1), None)
    if column is None:
        return None
    axes, counts = patch_axes(kernel, stencil)
    lanes, patches = target.vector_bytes // 4, math.prod(counts)
    spare = spare_registers(target)

    def cycles(tile: tuple[int, int]) -> float:
        rows, vectors = tile
        step = max(rows * vectors / 2, 4) + 0.2 * (rows + vectors) + rows / 8
        return ceil_div(patches, rows) * ceil_div(column.extent, vectors * lanes) * step

    shapes = product(range(1, MAX_ROWS + 1), range(1, spare // 2))
    rows, vectors = min((t for t in shapes if (t[0] + 1) * t[1] <= spare), key=cycles)
    row_bytes = PRODUCTS * vectors * lanes * 4
    (depth,) = block_sizes([stencil.channel], target.l2_bytes // 4 // row_bytes, lanes)
    all_tiles = ceil_div(patches, rows)
    panels = (
        extent(kernel.outer) // extent([*axes, column]) * ceil_div(column.extent, vectors * lanes)
    )

    def time(tiles: int) -> float:
        turns = ceil_div(panels * ceil_div(all_tiles, tiles), target.threads)
        return (turns + (target.threads > 1) / 4) * (tiles + FILTER_COST)

    most = SCRATCH_BYTES // 16 // (rows * row_bytes * OUTPUTS // PRODUCTS)
    tiles = min((n for n in even_parts(all_tiles) if n <= most), key=time)
    return WinogradPlan(kernel.axes.index(column), lanes, rows, vectors, tiles, depth)
