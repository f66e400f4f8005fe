"""The plans for a 3x3 convolution: a register tile of patches, and its cache blocks."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from tinygrad.codegen.cpu.tiles.cost_model import MAX_ROWS, plan_tiles
from tinygrad.codegen.cpu.tuning import MAX_SERIAL_TERMS, register_tiles, scaled, spare_registers
from tinygrad.codegen.family import Plan
from tinygrad.codegen.loops import block_sizes, ceil_div, even_parts
from tinygrad.schedule.spec import Kernel, extent
from tinygrad.schedule.stencil import Stencil, find_stencil
from tinygrad.target import SCRATCH_BYTES, CpuTarget
from tinygrad.uop.index import Var

PRODUCTS, OUTPUTS = 16, 4  # of one patch
FILTER_COST = 1  # transforming a panel of filters takes about as long as this many tiles do


@dataclass(frozen=True)
class WinogradPlan:
    """A register tile has `rows` patches of 2x2 outputs, by `vectors` vectors of features."""

    column_axis: int
    lanes: int
    rows: int
    vectors: int
    tiles: int  # in a work item
    depth: int  # channels in a cache block: all of them, or a multiple of `lanes`


def patch_axes(kernel: Kernel, stencil: Stencil) -> tuple[list[Var], list[int]]:
    """The axes that number the patches, with the two of the image last, and how many each has."""
    shared = kernel.depends[stencil.filters].union(stencil.places)
    images = [axis for axis in kernel.outer if axis not in shared]
    halves = [ceil_div(axis.extent, 2) for axis in stencil.places]
    return [*images, *stencil.places], [*(axis.extent for axis in images), *halves]


def plan_winograd(kernel: Kernel, target: CpuTarget) -> WinogradPlan | None:
    if not target.allows_winograd or (stencil := find_stencil(kernel)) is None:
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


def fit(kernel: Kernel, plan: WinogradPlan) -> WinogradPlan | None:
    return plan if find_stencil(kernel) else None


def neighbours(kernel: Kernel, plan: WinogradPlan, target: CpuTarget) -> Iterator[Plan]:
    for rows, vectors in register_tiles(plan.rows, plan.vectors, target):
        if vectors <= ceil_div(kernel.axes[plan.column_axis].extent, plan.lanes):
            yield replace(plan, rows=rows, vectors=vectors)
    yield from (replace(plan, tiles=n) for n in scaled(plan.tiles, 2 * plan.tiles))
    channels = max(axis.extent for axis in kernel.inner)
    for vectors in scaled(ceil_div(plan.depth, plan.lanes), MAX_SERIAL_TERMS // plan.lanes):
        yield replace(plan, depth=min(channels, vectors * plan.lanes))
    if direct := plan_tiles(kernel, target):
        yield direct
