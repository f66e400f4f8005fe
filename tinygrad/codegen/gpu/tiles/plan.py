"""The plans for a contraction on a GPU. The default is the largest tile that fills the device."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tinygrad.codegen.gpu.tuning import MAX_TURNS, ceil_power, floor_power, largest_group, scaled
from tinygrad.codegen.loops import ceil_div
from tinygrad.schedule.axes import distances
from tinygrad.schedule.spec import Expr, Kernel, Kind, extent
from tinygrad.target import GpuTarget
from tinygrad.uop.extent import at_most
from tinygrad.uop.ops import Op

MAX_DEPTH = 16
MAX_FETCHED = 16  # elements of one factor that a thread holds in registers, on their way in
# Largest first, as measured on an H100. Rows and columns of a thread's register tile, and of
# (the warps in a group, a warp's tile).
REGISTER_TILES = ((8, 8), (4, 4))
MATRIX_TILES = (((2, 4), (64, 32)), ((2, 2), (64, 32)), ((2, 2), (32, 32)))
MATRIX_DEPTH = 32
WARP = 32
MAX_SUMS = 128  # in one thread, which has 255 registers on the largest GPUs
FRAGMENT = 16  # the side of a square that tensor cores take

Pair = tuple[int, int]


@dataclass(frozen=True)
class Product:
    """A contraction read as a matrix product. Other outer axes are a batch."""

    wide_factor: int  # which factor has the column axes
    row_axes: tuple[int, ...]
    column_axes: tuple[int, ...]

    def sizes(self, kernel: Kernel) -> tuple[int, ...]:
        return tuple(extent(kernel.axes[i] for i in x) for x in (self.row_axes, self.column_axes))


@dataclass(frozen=True)
class TilePlan:
    """A workgroup of `threads` computes a block of C, each thread a register tile of it.

    Pairs are (rows, columns). Blocks of A and B pass through shared memory, `depth` terms deep.
    """

    product: Product
    threads: tuple[int, int]
    registers: tuple[int, int]
    depth: int


@dataclass(frozen=True)
class MatrixPlan:
    """The same on tensor cores: each of the group's `warps` computes a `tile` of C."""

    product: Product
    warps: tuple[int, int]
    tile: tuple[int, int]
    depth: int


def half_source(factor: Expr) -> Expr | None:
    """The 16-bit float that a factor is the widening of."""
    is_cast = factor.kind is Kind.APPLY and factor.arg[0] is Op.CAST
    return factor.src[0] if is_cast and factor.src[0].dtype.is_half else None


def _product(kernel: Kernel) -> Product | None:
    """None if no axis is free in each factor."""
    (total,) = kernel.reductions
    first, second = (kernel.depends[factor] for factor in total.src[0].src)
    free = [
        [x for x in kernel.outer if x not in second],
        [x for x in kernel.outer if x in second - first],
    ]
    if not all(free):
        return None
    # Neighbouring threads go along the columns, so those are the axes that the result is dense in.
    steps = distances(kernel.stores[0].index)
    wide = min((1, 0), key=lambda side: min(steps[axis] for axis in free[side]))
    rows, columns = free[1 - wide], free[wide]
    return Product(wide, *(tuple(map(kernel.axes.index, axes)) for axes in (rows, columns)))


def _fills_device(kernel: Kernel, product: Product, rows: int, columns: int, units: int) -> bool:
    m, n = product.sizes(kernel)
    groups = extent(kernel.outer) // (m * n) * ceil_div(m, rows) * ceil_div(n, columns)
    return 8 * groups >= 7 * units and 2 * m > rows and 2 * n > columns


def plan_matrix(kernel: Kernel, target: GpuTarget) -> MatrixPlan | None:
    (total,) = kernel.reductions
    a, b = map(half_source, total.src[0].src)
    is_half = a and b and a.dtype is b.dtype and total.dtype.itemsize == 4
    product = _product(kernel) if target.has_matrix_cores and is_half else None
    if product is None or min(product.sizes(kernel)) < 16:
        return None
    for warps, tile in MATRIX_TILES:  # the last is taken in any case
        if _fills_device(kernel, product, warps[0] * tile[0], warps[1] * tile[1], target.units):
            break
    return MatrixPlan(product, warps, tile, MATRIX_DEPTH)


def plan_tiles(kernel: Kernel, target: GpuTarget) -> TilePlan | None:
    """None if the kernel is no product, or no tile fits the device."""
    if (product := _product(kernel)) is None:
        return None
    (total,), (m, n) = kernel.reductions, product.sizes(kernel)
    side = floor_power(int(largest_group(target) ** 0.5))
    threads = [min(side, ceil_power(size)) for size in (m, n)]
    for i, size in enumerate((m, n)):  # a short side leaves its threads to the other
        spare = side * side // threads[1 - i]
        threads[i] = max(threads[i], min(spare, ceil_power(ceil_div(size, 4))))
    large, small = REGISTER_TILES
    block = threads[0] * large[0], threads[1] * large[1]
    is_large = total.dtype.itemsize <= 4 and _fills_device(kernel, product, *block, target.units)
    most = large if is_large else small
    if most is small and threads == [16, 16] and target.is_pipelined and total.dtype.itemsize <= 4:
        threads[0], most = 8, (8, 4)  # the same block, with fewer reads of shared memory
    registers = [
        min(r, ceil_power(ceil_div(size, t)))
        for r, size, t in zip(most, (m, n), threads, strict=True)
    ]

    blocks, length = [t * r for t, r in zip(threads, registers, strict=True)], extent(kernel.inner)
    copies = 2 if target.is_pipelined else 1
    fitting_depth = target.shared_bytes // (
        copies * (sum(blocks) + 8) * max(4, total.dtype.itemsize)
    )
    fetchable = MAX_FETCHED * threads[0] * threads[1] // max(blocks)
    depth = floor_power(min(MAX_DEPTH, fitting_depth, fetchable, ceil_power(length)))
    plan = TilePlan(product, (threads[0], threads[1]), (registers[0], registers[1]), depth)
    return fit_tiles(kernel, plan) if fitting_depth else None


def fit_tiles(kernel: Kernel, plan: TilePlan) -> TilePlan | None:
    """Each of the two loops also takes a turn to find that it is over."""
    turns = (plan.depth + 2) * ceil_div(extent(kernel.inner), plan.depth)
    return plan if at_most(turns, MAX_TURNS) else None


def _resized(pair: Pair, least: int = 1) -> Iterator[Pair]:
    """The columns first, along which memory is dense."""
    yield from ((pair[0], columns) for columns in scaled(pair[1], least=least))
    yield from ((rows, pair[1]) for rows in scaled(pair[0], least=least))


def tile_neighbours(kernel: Kernel, plan: TilePlan, target: GpuTarget) -> list[TilePlan]:
    moves = [replace(plan, registers=pair) for pair in _resized(plan.registers)]
    moves += (replace(plan, depth=depth) for depth in scaled(plan.depth))
    moves += (replace(plan, threads=pair) for pair in _resized(plan.threads))
    return [other for other in moves if _tiles_fit(kernel, other, target)]


def matrix_neighbours(kernel: Kernel, plan: MatrixPlan, target: GpuTarget) -> list[MatrixPlan]:
    moves = [replace(plan, tile=pair) for pair in _resized(plan.tile, FRAGMENT)]
    moves += (replace(plan, depth=depth) for depth in scaled(plan.depth, least=FRAGMENT))
    moves += (replace(plan, warps=pair) for pair in _resized(plan.warps))
    return [other for other in moves if _tiles_fit(kernel, other, target)]


def _tiles_fit(kernel: Kernel, plan: TilePlan | MatrixPlan, target: GpuTarget) -> bool:
    if isinstance(plan, TilePlan):
        grid, tile, width = plan.threads, plan.registers, 1
        itemsize = max(4, kernel.reductions[0].dtype.itemsize)
    else:
        grid, tile, width, itemsize = plan.warps, plan.tile, WARP, 2
    threads, length = math.prod(grid) * width, extent(kernel.inner)
    blocks = [count * size for count, size in zip(grid, tile, strict=True)]
    sizes = plan.product.sizes(kernel)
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
