"""What a plan for a contraction says, and the plans one change away from it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from tinygrad.codegen.cpu.epilogue import is_one_run
from tinygrad.codegen.cpu.tuning import lane_widths, register_tiles, scaled
from tinygrad.codegen.family import Plan
from tinygrad.codegen.loops import block_sizes, ceil_div, round_up
from tinygrad.codegen.typical import typical_length
from tinygrad.schedule.spec import Expr, Kernel, Kind, extent, walk
from tinygrad.target import SCRATCH_BYTES, CpuTarget
from tinygrad.uop.extent import always, is_fixed, typical
from tinygrad.uop.index import Var, row_major
from tinygrad.uop.symbol import bounds

# Terms in one cache block, which also bounds how rounding error adds up.
DEPTHS = (1152, 576, 288, 144)
MAX_PARTS = 4  # enough for the threads to share, and each packs B again
MAX_GROUP = 32  # tiles of A that are packed together
Packing: TypeAlias = Literal["direct", "copy", "transpose"]


@dataclass(frozen=True)
class TilePlan:
    """C[m, n] += A[m, k] * B[k, n] on a register tile of `rows` by `vectors` vectors.

    Elements of A are broadcast and rows of B are loaded as vectors. Outer axes that are neither
    rows nor the column axis are a batch.
    """

    wide_factor: int  # which factor of the product is B
    row_axes: tuple[int, ...]
    column_axis: int
    lanes: int
    rows: int
    vectors: int
    tiles: int  # a work item is this many tiles down
    panels: int  # and this many across
    depth: tuple[int, ...]  # the size of a cache block along each inner axis
    pack_a: int  # how many tiles of A are packed at a time; 0 reads A in place
    pack_b: Packing
    transposed: bool = False  # whether the sums are transposed for the epilogue: cpu/epilogue.py
    prefetch: bool = False  # whether the tiles ask for the next block of B as they multiply
    parts: int = 0  # rows that come at launch are cut evenly, into a multiple of so many items


def cycles(kernel: Kernel, plan: Plan) -> float:
    """At two FMAs a cycle."""
    return extent(kernel.axes) / 2 / int(plan.lanes)


def fit(kernel: Kernel, plan: TilePlan) -> TilePlan | None:
    row_axes, column = [kernel.axes[i] for i in plan.row_axes], kernel.axes[plan.column_axis]
    m, width = extent(row_axes), plan.vectors * plan.lanes
    if plan.transposed and not (is_one_run(kernel, row_axes) and always(plan.rows, m)):
        plan = replace(plan, transposed=False)
    if not is_fixed(column.extent) and plan.pack_b == "direct" and column.extent % width != 0:
        plan = replace(plan, pack_b="copy")
    depth = list(plan.depth)
    for i, axis in reversed(list(enumerate(kernel.inner))):
        if not is_fixed(axis.extent):  # a block that was the whole axis gets room to grow
            spare = max(DEPTHS) // math.prod(depth) if depth[i] >= typical_length(axis) else 1
            depth[i] = min(depth[i] * max(1, min(spare, 4)), bounds(axis.extent)[1])
            depth[i] = round_up(depth[i], plan.lanes if axis is kernel.inner[-1] else 1)
    tiles, parts = plan.tiles, 0
    if not is_fixed(m) and plan.transposed:
        tiles = round_up(tiles, plan.lanes // math.gcd(plan.rows, plan.lanes))
    elif not is_fixed(m):
        items = ceil_div(math.prod(map(typical_length, row_axes)), plan.rows * tiles)
        tiles, parts = 2 * tiles, min(items, MAX_PARTS)
    is_cut = any(not always(x.extent, size) for x, size in zip(kernel.inner, depth, strict=True))
    if is_cut and not plan.transposed:  # so the sums of a whole item wait in scratch memory
        tile_bytes = plan.rows * width * kernel.reductions[0].dtype.itemsize
        tiles = max(1, min(tiles, SCRATCH_BYTES // 2 // (plan.panels * tile_bytes)))
    pack_a = min(plan.pack_a, tiles) if always(plan.lanes, m) else 0
    return replace(plan, depth=tuple(depth), tiles=tiles, parts=parts, pack_a=pack_a)


def neighbours(kernel: Kernel, plan: TilePlan, target: CpuTarget) -> Iterator[TilePlan]:
    return (_fitted_tiles(kernel, other) for other in _tile_moves(kernel, plan, target))


def _tile_moves(kernel: Kernel, plan: TilePlan, target: CpuTarget) -> Iterator[TilePlan]:
    row_axes, column = [kernel.axes[i] for i in plan.row_axes], kernel.axes[plan.column_axis]
    m, n = extent(row_axes), column.extent
    for rows, vectors in register_tiles(plan.rows, plan.vectors, target):
        rows = min(rows, m)
        if vectors <= ceil_div(n, plan.lanes):  # a work item keeps its size
            tiles = ceil_div(plan.tiles * plan.rows, rows)
            panels = ceil_div(plan.panels * plan.vectors, vectors)
            yield replace(plan, rows=rows, vectors=vectors, tiles=tiles, panels=panels)
    yield replace(plan, prefetch=not plan.prefetch)
    if plan.pack_b != "copy":
        yield replace(plan, pack_b="copy")
    elif kernel.reductions[0].src[0].src[plan.wide_factor].kind is Kind.LOAD:
        yield replace(plan, pack_b="direct")
    all_panels = ceil_div(n, plan.vectors * plan.lanes)
    yield from (replace(plan, panels=count) for count in scaled(plan.panels, all_panels))
    yield from (replace(plan, tiles=count) for count in scaled(plan.tiles, ceil_div(m, plan.rows)))
    for terms in scaled(math.prod(plan.depth), max(DEPTHS), plan.lanes):
        yield replace(plan, depth=block_sizes(kernel.inner, terms, plan.lanes))
    if len(row_axes) == 1 and m >= plan.lanes:
        groups = [0, *scaled(plan.pack_a, plan.tiles)] if plan.pack_a else [MAX_GROUP]
        yield from (replace(plan, pack_a=group) for group in groups)
    if kernel.inner[-1].extent >= plan.lanes:
        yield replace(plan, pack_b="transpose")
    narrower = (lanes for lanes in lane_widths(kernel, plan.lanes, target) if lanes < plan.lanes)
    yield from (replace(plan, lanes=lanes) for lanes in narrower)


def _fitted_tiles(kernel: Kernel, plan: TilePlan) -> TilePlan:
    """Blocks stay within the product, and B is read in place only where no vector overhangs."""
    m, n = extent(kernel.axes[i] for i in plan.row_axes), kernel.axes[plan.column_axis].extent
    width = plan.vectors * plan.lanes
    tiles, panels = min(plan.tiles, ceil_div(m, plan.rows)), min(plan.panels, ceil_div(n, width))
    if plan.transposed:
        unit = plan.lanes // math.gcd(plan.rows, plan.lanes)
        tiles, panels = min(ceil_div(tiles, unit) * unit, ceil_div(m, plan.rows)), 1
    overhangs = plan.pack_b == "direct" and n > width and n % width
    pack_a, pack_b = min(plan.pack_a, tiles), "copy" if overhangs else plan.pack_b
    return replace(plan, tiles=tiles, panels=panels, pack_a=pack_a, pack_b=pack_b)


def main_load(factor: Expr) -> Expr | None:
    """Of the largest buffer that a factor reads, unless data chooses the place."""
    loads = (expr for expr in walk([factor]) if expr.kind is Kind.LOAD)
    main = max(loads, key=lambda expr: typical(expr.arg.nbytes), default=None)
    return None if main is None or main.src else main


def is_flat(factor: Expr, axes: Sequence[Var]) -> bool:
    """Whether the axes are one run of memory in `factor`, as a filter's channels and taps are."""
    if factor.kind is not Kind.LOAD or factor.src:
        return False
    return [factor.index.stride(axis) for axis in axes] == row_major([a.extent for a in axes])
