"""The default plan for a contraction on a GPU: the largest tile that still fills the device."""

from __future__ import annotations

from tinygrad.codegen.gpu.plan import MatrixPlan, Product, TilePlan, ceil_power, floor_power
from tinygrad.codegen.loops import ceil_div
from tinygrad.schedule.axes import distances
from tinygrad.schedule.spec import Expr, Kernel, Kind, extent
from tinygrad.target import GpuTarget
from tinygrad.uop.ops import Op

MAX_DEPTH = 16
MAX_FETCHED = 16  # elements of one factor that a thread holds in registers, on their way in
MAX_TURNS = 60_000  # of all of one thread's loops. lavapipe silently stops at 65,535
# Largest first, as measured on an H100. Rows and columns of a thread's register tile, and of
# (the warps in a group, a warp's tile).
REGISTER_TILES = ((8, 8), (4, 4))
MATRIX_TILES = (((2, 4), (64, 32)), ((2, 2), (64, 32)), ((2, 2), (32, 32)))
MATRIX_DEPTH = 32


def half_source(factor: Expr) -> Expr | None:
    """The 16-bit float that a factor is the widening of."""
    is_cast = factor.kind is Kind.APPLY and factor.arg[0] is Op.CAST
    return factor.src[0] if is_cast and factor.src[0].dtype.is_half else None


def plan_tiles(kernel: Kernel, group_size: int, target: GpuTarget) -> TilePlan | MatrixPlan | None:
    """None if no axis is free in each factor, or no tile fits the device."""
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
    product = Product(
        wide, tuple(map(kernel.axes.index, rows)), tuple(map(kernel.axes.index, columns))
    )
    m, n = extent(rows), extent(columns)

    def fills_device(block_rows: int, block_columns: int) -> bool:
        groups = (
            extent(kernel.outer) // (m * n) * ceil_div(m, block_rows) * ceil_div(n, block_columns)
        )
        return 8 * groups >= 7 * target.units and 2 * m > block_rows and 2 * n > block_columns

    halves = [half_source(factor) for factor in total.src[0].src]
    is_half = halves[0] and halves[1] and halves[0].dtype is halves[1].dtype
    if target.has_matrix_cores and is_half and total.dtype.itemsize == 4 and min(m, n) >= 16:
        fitting = (t for t in MATRIX_TILES if fills_device(t[0][0] * t[1][0], t[0][1] * t[1][1]))
        return MatrixPlan(product, *next(fitting, MATRIX_TILES[-1]), MATRIX_DEPTH)

    side = floor_power(int(group_size**0.5))
    threads = [min(side, ceil_power(size)) for size in (m, n)]
    for i, size in enumerate((m, n)):  # a short side leaves its threads to the other
        spare = side * side // threads[1 - i]
        threads[i] = max(threads[i], min(spare, ceil_power(ceil_div(size, 4))))
    large, small = REGISTER_TILES
    most = (
        large
        if total.dtype.itemsize <= 4 and fills_device(threads[0] * large[0], threads[1] * large[1])
        else small
    )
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
    # Each of the two loops also takes a turn to find that it is over.
    if not fitting_depth or (depth + 2) * ceil_div(length, depth) > MAX_TURNS:
        return None
    return TilePlan(product, (threads[0], threads[1]), (registers[0], registers[1]), depth)
