"""The plans one change away from a CPU plan, most promising first: the moves of BEAM's search.

Each is one that the emitters support, and rounds no worse than the default rules allow. One that
needs too much scratch memory is refused when it is emitted.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from tinygrad.codegen.cpu.plain import MAX_SERIAL_TERMS
from tinygrad.codegen.cpu.plan import (
    AttentionPlan,
    DecodingPlan,
    DepthwisePlan,
    LoopPlan,
    Plan,
    SortPlan,
    StripPlan,
    TilePlan,
    WinogradPlan,
)
from tinygrad.codegen.cpu.plan_loops import spare_registers, widest_lanes
from tinygrad.codegen.cpu.plan_ordered import LINE_ELEMENTS, MOST_GROUPS, vector_axes
from tinygrad.codegen.cpu.plan_tiles import DEPTHS, MAX_GROUP, plan_tiles
from tinygrad.codegen.loops import block_sizes, ceil_div
from tinygrad.schedule.sorting import kept_by
from tinygrad.schedule.spec import Anchor, Kernel, Kind, extent
from tinygrad.target import CpuTarget
from tinygrad.uop.build import replaced

MIN_LANES = 4  # no target has narrower vectors of float32
MAX_UNROLL = 16
MAX_JAMMED = 16  # rows
MAX_PREFETCH = 1 << 15  # bytes
MAX_RANKED = 2048  # keys; the work of comparing them in pairs is quadratic
DIGIT_BITS = (8, 11, 7, 6)  # the narrowest digits that take 4, 3, 5 and 6 passes over a word


def neighbours(kernel: Kernel, plan: Plan, target: CpuTarget) -> list[Plan]:
    found: list[Plan] = []
    if isinstance(plan, TilePlan):
        found += (_fitted_tiles(kernel, p) for p in _tile_moves(kernel, plan, target))
    elif isinstance(plan, AttentionPlan):
        found += _attention_moves(kernel, plan, target)
    elif isinstance(plan, WinogradPlan):
        found += _winograd_moves(kernel, plan, target)
    elif isinstance(plan, DepthwisePlan):
        found += (
            replace(plan, tile=plan.tile + n) for n in (-2, 2) if 0 < plan.tile + n < MAX_UNROLL
        )
    elif isinstance(plan, DecodingPlan):
        found += (replace(plan, keys=n) for n in _scaled(plan.keys, MAX_SERIAL_TERMS, plan.lanes))
    elif isinstance(plan, LoopPlan) and plan.is_turned:
        found += _turned_moves(kernel, plan)
    elif isinstance(plan, StripPlan):
        found += _strip_moves(kernel, plan, target)
    elif isinstance(plan, SortPlan):
        found += _sort_moves(kernel, plan)
    elif isinstance(plan, LoopPlan):
        most = max(MAX_SERIAL_TERMS, _serial_terms(kernel, plan))
        fitted = (_fitted_loops(kernel, p) for p in _loop_moves(kernel, plan, target))
        found += (p for p in fitted if _serial_terms(kernel, p) <= most)
    return [other for other in dict.fromkeys(found) if other != plan]


def _scaled(value: int, most: int, least: int = 1, factor: int = 2) -> list[int]:
    """A step up and a step down, as far as the bounds allow."""
    steps = min(value * factor, most), max(ceil_div(value, factor), least)
    return [step for step in steps if step != value and least <= step <= most]


def _widths(kernel: Kernel, lanes: int, target: CpuTarget) -> list[int]:
    return _scaled(lanes, widest_lanes(kernel, target), MIN_LANES)


def _register_tiles(rows: int, vectors: int, target: CpuTarget) -> Iterator[tuple[int, int]]:
    """A tile that widens gives up the rows that no longer fit, and one that narrows gains some."""
    spare = spare_registers(target)
    tiles = [(spare // wide - 1, wide) for wide in (vectors - 1, vectors + 1) if wide]
    tiles += [(rows + 1, vectors), (rows - 1, vectors), (rows // 2, vectors), (rows, vectors - 1)]
    yield from ((r, v) for r, v in tiles if r > 0 and v > 0 and (r + 1) * v <= spare)


# Loops


def _loop_moves(kernel: Kernel, plan: LoopPlan, target: CpuTarget) -> Iterator[LoopPlan]:
    outer = [kernel.axes[i] for i in plan.order]
    if plan.across is not None:
        most = min(MAX_UNROLL, kernel.axes[plan.across].extent // plan.lanes)
        yield from (replace(plan, unroll=n) for n in _scaled(plan.unroll, most))
    for points in _scaled(math.prod(plan.block), extent(outer), factor=4):
        yield replace(plan, block=block_sizes(outer, points))
    if plan.across is None:
        return
    if plan.prefetch and plan.across not in plan.order:
        yield from (replace(plan, prefetch=n) for n in (0, *_scaled(plan.prefetch, MAX_PREFETCH)))
        yield replace(plan, bypasses=not plan.bypasses)
    if kernel.reductions and plan.across not in plan.order:  # a scan takes one row at a time
        jam = plan.jam or (1,) * len(outer)
        for i, axis in enumerate(outer):
            most = min(axis.extent, MAX_JAMMED * jam[i] // math.prod(jam))
            yield from (replace(plan, jam=replaced(jam, i, n)) for n in _scaled(jam[i], most))
    for across in map(kernel.axes.index, reversed(vector_axes(kernel))):
        order = tuple(sorted(plan.order, key=lambda i: i == across))
        block = block_sizes([kernel.axes[i] for i in order], math.prod(plan.block))
        if across != plan.across:
            yield replace(plan, order=order, block=block, across=across, jam=())
    yield from (replace(plan, lanes=n) for n in _widths(kernel, plan.lanes, target))
    for i, axis in enumerate(outer[:-1]):  # a block of several rows reuses what they share
        if plan.block[i] == 1 and plan.block[-1] < outer[-1].extent:
            block = (*plan.block[:i], min(plan.lanes, axis.extent), *plan.block[i + 1 :])
            yield replace(plan, block=block)
    for i in range(len(outer) - 1 - (plan.across in plan.order)):
        order, block = _swapped(plan.order, i), _swapped(plan.block, i)
        yield replace(plan, order=order, block=block, jam=plan.jam and _swapped(plan.jam, i))


def _turned_moves(kernel: Kernel, plan: LoopPlan) -> Iterator[LoopPlan]:
    yield _fitted_loops(kernel, replace(plan, is_turned=False))
    for i in (len(plan.order) - 2, len(plan.order) - 1):
        size = kernel.axes[plan.order[i]].extent
        for vectors in _scaled(ceil_div(plan.block[i], plan.lanes), MAX_UNROLL):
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


# Tiles


def _tile_moves(kernel: Kernel, plan: TilePlan, target: CpuTarget) -> Iterator[TilePlan]:
    row_axes, column = [kernel.axes[i] for i in plan.row_axes], kernel.axes[plan.column_axis]
    m, n = extent(row_axes), column.extent
    for rows, vectors in _register_tiles(plan.rows, plan.vectors, target):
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
    yield from (replace(plan, panels=count) for count in _scaled(plan.panels, all_panels))
    yield from (replace(plan, tiles=count) for count in _scaled(plan.tiles, ceil_div(m, plan.rows)))
    for terms in _scaled(math.prod(plan.depth), max(DEPTHS), plan.lanes):
        yield replace(plan, depth=block_sizes(kernel.inner, terms, plan.lanes))
    if len(row_axes) == 1 and m >= plan.lanes:
        groups = [0, *_scaled(plan.pack_a, plan.tiles)] if plan.pack_a else [MAX_GROUP]
        yield from (replace(plan, pack_a=group) for group in groups)
    if kernel.inner[-1].extent >= plan.lanes:
        yield replace(plan, pack_b="transpose")
    narrower = (lanes for lanes in _widths(kernel, plan.lanes, target) if lanes < plan.lanes)
    yield from (replace(plan, lanes=lanes) for lanes in narrower)


def _fitted_tiles(kernel: Kernel, plan: TilePlan) -> TilePlan:
    """Blocks stay within the product, and B is read in place only where no vector overhangs."""
    m, n = extent(kernel.axes[i] for i in plan.row_axes), kernel.axes[plan.column_axis].extent
    width = plan.vectors * plan.lanes
    tiles, panels = min(plan.tiles, ceil_div(m, plan.rows)), min(plan.panels, ceil_div(n, width))
    if plan.is_turned:
        unit = plan.lanes // math.gcd(plan.rows, plan.lanes)
        tiles, panels = min(ceil_div(tiles, unit) * unit, ceil_div(m, plan.rows)), 1
    overhangs = plan.pack_b == "direct" and n > width and n % width
    pack_a, pack_b = min(plan.pack_a, tiles), "copy" if overhangs else plan.pack_b
    return replace(plan, tiles=tiles, panels=panels, pack_a=pack_a, pack_b=pack_b)


# Scans, scatters and sorts


def _strip_moves(kernel: Kernel, plan: StripPlan, target: CpuTarget) -> Iterator[StripPlan]:
    """A strip that cuts its axis is a whole number of cache lines, and so of vectors."""
    outer = [kernel.axes[i] for i in plan.order]
    for points in _scaled(math.prod(plan.block), extent(outer)):
        yield replace(plan, block=block_sizes(outer, points, LINE_ELEMENTS))
    if kernel.anchor is Anchor.REDUCE:
        yield from (replace(plan, band=n) for n in _scaled(plan.band, MAX_UNROLL))
    if plan.lanes > 1:
        yield from (replace(plan, lanes=n) for n in _widths(kernel, plan.lanes, target))


def _sort_moves(kernel: Kernel, plan: SortPlan) -> Iterator[SortPlan]:
    size = extent(kernel.inner)
    if size > plan.most_ranked:
        yield from (replace(plan, digit_bits=bits) for bits in DIGIT_BITS)
    if plan.choice == "top":  # there is a group for each key that is kept, at least
        fewest, most = ceil_div(kept_by(kernel), plan.lanes), min(size, MOST_GROUPS) // plan.lanes
        for vectors in _scaled(plan.sample // plan.lanes, most, fewest):
            yield replace(plan, sample=vectors * plan.lanes)
    if plan.choice != "all":
        yield replace(plan, choice="all", sample=0)
    if size <= MAX_RANKED:
        yield replace(plan, most_ranked=1 if size <= plan.most_ranked else size)
    for rows in _scaled(math.prod(plan.block), extent(kernel.outer), factor=4):
        yield replace(plan, block=block_sizes(kernel.outer, rows))


def _winograd_moves(kernel: Kernel, plan: WinogradPlan, target: CpuTarget) -> Iterator[Plan]:
    for rows, vectors in _register_tiles(plan.rows, plan.vectors, target):
        if vectors <= ceil_div(kernel.axes[plan.column_axis].extent, plan.lanes):
            yield replace(plan, rows=rows, vectors=vectors)
    yield from (replace(plan, tiles=n) for n in _scaled(plan.tiles, 2 * plan.tiles))
    channels = max(axis.extent for axis in kernel.inner)
    for vectors in _scaled(ceil_div(plan.depth, plan.lanes), MAX_SERIAL_TERMS // plan.lanes):
        yield replace(plan, depth=min(channels, vectors * plan.lanes))
    if direct := plan_tiles(kernel, target):
        yield direct


# Attention


def _attention_moves(
    kernel: Kernel, plan: AttentionPlan, target: CpuTarget
) -> Iterator[AttentionPlan]:
    """A block of keys is a whole number of tiles."""
    queries = 1 if plan.across is None else kernel.axes[plan.across].extent
    for rows, vectors in _register_tiles(plan.rows, plan.vectors, target):
        if vectors <= ceil_div(queries, plan.lanes):
            yield replace(plan, rows=rows, vectors=vectors, keys=ceil_div(plan.keys, rows) * rows)
    most = ceil_div(min(kernel.inner[0].extent, MAX_SERIAL_TERMS), plan.rows)
    for tiles in _scaled(plan.keys // plan.rows, most):
        yield replace(plan, keys=tiles * plan.rows)
