"""The plans one change away from a GPU plan, most promising first: the moves of BEAM's search.

Every size stays a power of two, as the emitters need, and within the device's limits.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from tinygrad.codegen.gpu.matrix import WARP
from tinygrad.codegen.gpu.plan import (
    MAX_SERIAL_TERMS,
    MapPlan,
    MatrixPlan,
    Plan,
    RowPlan,
    TilePlan,
    ceil_power,
)
from tinygrad.codegen.gpu.plan_tiles import MAX_FETCHED, MAX_TURNS
from tinygrad.codegen.loops import ceil_div
from tinygrad.dtype import widened
from tinygrad.schedule.spec import Anchor, Kernel, Kind, extent
from tinygrad.target import GpuTarget

MAX_PER_THREAD = 32
MAX_SUMS = 128  # in one thread, which has 255 registers on the largest GPUs
FRAGMENT = 16  # the side of a square that tensor cores take

Pair = tuple[int, int]


def neighbours(kernel: Kernel, plan: Plan, target: GpuTarget) -> list[Plan]:
    if isinstance(plan, MapPlan):
        return [p for p in _map_moves(kernel, plan) if p.group_size <= target.group_size]
    if isinstance(plan, RowPlan):
        return [p for p in _row_moves(kernel, plan) if _rows_fit(kernel, p, target)]
    moves = _tile_moves(plan) if isinstance(plan, TilePlan) else _matrix_moves(plan)
    return [p for p in moves if _tiles_fit(kernel, p, target)]


def _scaled(value: int, most: float = math.inf, least: int = 1, factor: int = 2) -> list[int]:
    steps = value * factor, value // factor
    return [step for step in steps if step >= least and (step < value or step <= most)]


def _resized(pair: Pair, least: int = 1) -> Iterator[Pair]:
    """The columns first, along which memory is dense."""
    yield from ((pair[0], columns) for columns in _scaled(pair[1], least=least))
    yield from ((rows, pair[1]) for rows in _scaled(pair[0], least=least))


def _map_moves(kernel: Kernel, plan: MapPlan) -> Iterator[MapPlan]:
    points = extent(kernel.axes if kernel.anchor is Anchor.SORT else kernel.outer)
    if not kernel.inner:  # else a thread has a loop already, whose turns are limited
        most = min(MAX_PER_THREAD, points // plan.group_size)
        counts = [*_scaled(plan.per_thread, most), 1]
        yield from (
            replace(plan, per_thread=n) for n in dict.fromkeys(counts) if n != plan.per_thread
        )
    for factor in (4, 2):
        sizes = _scaled(plan.group_size, ceil_power(points), factor=factor)
        yield from (replace(plan, group_size=size) for size in sizes)


def _row_moves(kernel: Kernel, plan: RowPlan) -> Iterator[RowPlan]:
    rows, length = ceil_power(extent(kernel.outer)), extent(kernel.inner)
    # No thread's sum grows past the bound on its rounding error.
    smallest = min(plan.team, ceil_power(ceil_div(length, MAX_SERIAL_TERMS)))
    teams = [*_scaled(plan.team, length, smallest, 4), smallest]
    for team in dict.fromkeys(teams + _scaled(plan.team, length, smallest)):
        if team != plan.team:  # the workgroup keeps its size
            yield replace(plan, team=team, rows=max(1, min(rows, plan.rows * plan.team // team)))
    yield from (replace(plan, rows=count) for count in _scaled(plan.rows, rows))
    if plan.team > 1 and plan.rows > 1:
        yield replace(plan, team_is_adjacent=not plan.team_is_adjacent)


def _rows_fit(kernel: Kernel, plan: RowPlan, target: GpuTarget) -> bool:
    types = {widened(e.dtype) for e in kernel.exprs if e.kind in (Kind.REDUCE, Kind.SCAN)}
    threads, thread_bytes = plan.rows * plan.team, sum(max(4, t.itemsize) for t in types)
    stretches, levels = ceil_div(extent(kernel.inner), plan.team), plan.team.bit_length()
    if kernel.anchor is Anchor.SCAN:
        turns = stretches * (levels + 1)
    else:
        turns = (stretches + 1) * kernel.passes + levels * len(kernel.reductions)
    fits_memory = threads * thread_bytes <= target.shared_bytes
    return threads <= target.group_size and fits_memory and turns <= MAX_TURNS


def _tile_moves(plan: TilePlan) -> Iterator[TilePlan | MatrixPlan]:
    yield from (replace(plan, registers=pair) for pair in _resized(plan.registers))
    yield from (replace(plan, depth=depth) for depth in _scaled(plan.depth))
    yield from (replace(plan, threads=pair) for pair in _resized(plan.threads))


def _matrix_moves(plan: MatrixPlan) -> Iterator[TilePlan | MatrixPlan]:
    yield from (replace(plan, tile=pair) for pair in _resized(plan.tile, FRAGMENT))
    yield from (replace(plan, depth=depth) for depth in _scaled(plan.depth, least=FRAGMENT))
    yield from (replace(plan, warps=pair) for pair in _resized(plan.warps))


def _tiles_fit(kernel: Kernel, plan: TilePlan | MatrixPlan, target: GpuTarget) -> bool:
    if isinstance(plan, TilePlan):
        grid, tile, width = plan.threads, plan.registers, 1
        itemsize = max(4, kernel.reductions[0].dtype.itemsize)
    else:
        grid, tile, width, itemsize = plan.warps, plan.tile, WARP, 2
    threads, length = math.prod(grid) * width, extent(kernel.inner)
    blocks = [count * size for count, size in zip(grid, tile, strict=True)]
    sides = plan.product.row_axes, plan.product.column_axes
    sizes = [extent(kernel.axes[i] for i in axes) for axes in sides]
    # Each factor's rows are padded by less than two vectors, whichever way it lies.
    padding = 2 * max(1, target.vector_bytes // itemsize)
    elements = sum(block * plan.depth + padding * max(block, plan.depth) for block in blocks)
    if isinstance(plan, TilePlan):
        elements = sum((block + padding) * plan.depth for block in blocks)
    sums = math.prod(tile) // width
    return (
        threads <= target.group_size
        and elements * itemsize * (1 + target.is_pipelined) <= target.shared_bytes
        and sums <= MAX_SUMS
        and max(blocks) * plan.depth * itemsize <= 8 * MAX_FETCHED * threads
        and all(b <= 2 * max(FRAGMENT, ceil_power(n)) for b, n in zip(blocks, sizes, strict=True))
        and plan.depth <= max(2 * FRAGMENT, ceil_power(length))
        and (plan.depth + 2) * ceil_div(length, plan.depth) + sums <= MAX_TURNS
    )
