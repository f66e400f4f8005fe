"""Plan a tile kernel: the sizes of its blocks, and which of its dims lie across the lanes.

The dims are ranked. Each statement has its best one across the lanes, and each local has it
innermost. A block that lies otherwise is transposed, and the wide factor of a product is packed.
The ranking is the one under which all that costs least.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from tinygrad.codegen.cpu.tiles.plan import main_load
from tinygrad.codegen.cpu.tuning import BUFFERED_COST, arithmetic, spare_registers
from tinygrad.codegen.loops import ceil_div, round_up
from tinygrad.codegen.tiling.flatten import flatten
from tinygrad.codegen.tiling.frame import held_as
from tinygrad.codegen.tiling.sizing import (
    Sizes,
    for_any_size,
    multiplied_dims,
    resized,
    resizings,
    shrunk,
)
from tinygrad.codegen.tiling.statements import (
    Access,
    Local,
    Statement,
    elements,
    locals_in,
    statements_in,
    with_copies,
)
from tinygrad.dtype import FLOAT64
from tinygrad.schedule.spec import Kernel
from tinygrad.schedule.tiles import TileParts
from tinygrad.target import CACHE_LINE, SCRATCH_BYTES, CpuTarget
from tinygrad.tiling.ir import MAX_BLOCK, Leaf, Loop, walk
from tinygrad.uop.extent import typical

ROOM = SCRATCH_BYTES * 7 // 8  # for the locals. The rest is for their alignment and for squares
PRODUCT_BLOCKS = (256, 192, 96, 48, 32, 16)
MOST_IF_CHAINED = 96  # a block that goes from one product into another should stay in L1
MIN_ITEMS = 8  # whatever the number of threads, since sizes decide the order of sums
STEPS_TO_BOUND = 32  # a loop that ends at another's block wastes about half of one
MANY_COLUMNS = 64  # a product with so many packs its narrow factor too
MAX_ROWS = 12  # of a register tile: each needs an address register
RANKED = 3  # so many of the best dims are tried in each order


@dataclass(frozen=True)
class BlockPlan(Sizes):
    ranking: tuple[int, ...]
    lanes: int
    tiles: tuple[tuple[int, int], ...]  # the rows and vectors that a register tile may have

    def __str__(self) -> str:
        return f"BlockPlan(sizes={self.sizes}, ranking={self.ranking}, lanes={self.lanes})"


class Arrangement:
    """What follows from a plan: the statements with their copies, and how the locals lie."""

    def __init__(self, parts: TileParts, plan: BlockPlan) -> None:
        self.parts, self.plan = parts, plan
        self.body = with_copies(parts.program, plan.steps(parts), self._copy)
        self.tiles = {x: t for x, _ in statements_in(self.body) if (t := self._register_tile(x))}
        self.room = [round_up(size, plan.lanes) for size in plan.sizes]  # across the lanes
        for x, (_, _, vectors) in self.tiles.items():
            dim = x.dims[self.lane_axis(x) or 0]
            self.room[dim] = max(self.room[dim], round_up(plan.sizes[dim], vectors * plan.lanes))

    def _best(self, dims: Sequence[int]) -> int | None:
        """The axis of the dim that ranks first: the last, if there are several."""
        axes = [axis for axis, dim in enumerate(dims) if self.plan.sizes[dim] > 1]
        return min(axes[::-1], key=lambda axis: self.plan.ranking.index(dims[axis]), default=None)

    def innermost(self, local: Local) -> int | None:
        return self._best(local.dims) if local.innermost is None else local.innermost

    def lane_axis(self, x: Statement) -> int | None:
        if isinstance(x.target.array, Local) and x.target.array.innermost is not None:
            return x.target.array.innermost
        own, best = self._best(x.dims[: len(x.kept)]), self._best(x.dims)
        return own if own is not None and (x.factors or x.dims[own] == x.dims[best or 0]) else best

    def strides(self, access: Access) -> dict[int, int | None]:
        """Those of an operand, by the statement's axis. Only a local's innermost is given."""
        if isinstance(access.array, Local):
            inner = self.innermost(access.array)
            return {axis: 1 if n == inner else None for n, axis in enumerate(access.axes)}
        main = self.parts.stores.get(access.array) or main_load(self.parts.operands[access.array])
        pairs = zip(self.parts.axes[access.array], access.entries, strict=True)
        return {a: main.index.stride(var) if main else 0 for var, (a, _) in pairs if a is not None}

    def contiguous_axis(self, x: Statement, access: Access) -> int | None:
        own = (axis for axis, stride in self.strides(access).items() if stride == 1)
        return next((axis for axis in own if self.plan.sizes[x.dims[axis]] > 1), None)

    def transposed_axes(self, x: Statement) -> tuple[int, int] | None:
        """Those along which a copy reads and writes, if it transposes."""
        if x.value not in x.reads:
            return None
        read, written = (self.contiguous_axis(x, access) for access in (x.value.arg, x.target))
        return None if read is None or written is None or read == written else (read, written)

    def _copy(self, x: Statement, access: Access) -> int | None:
        lane = self.lane_axis(x)
        if lane is not None and lane not in access.axes and isinstance(access.array, int):
            is_reused = self.plan.sizes[x.dims[lane]] >= MANY_COLUMNS
            is_factor = any(factor.arg == access for factor in x.factors)
            return self.contiguous_axis(x, access) if is_factor and is_reused else None
        if lane not in access.axes or self.transposed_axes(x):
            return None
        stride = self.strides(access)[lane or 0]
        if isinstance(access.array, Local):
            return None if stride == 1 else lane
        is_across = stride not in (0, 1) and self.contiguous_axis(x, access) is not None
        return lane if is_across or x.factors else None

    def _register_tile(self, x: Statement) -> tuple[int, int, int] | None:
        """The axis of its rows, how many it has, and how many vectors."""
        lane, sizes = self.lane_axis(x), [self.plan.sizes[dim] for dim in x.dims]
        narrow = [set(factor.arg.axes) for factor in x.factors if lane not in factor.arg.axes]
        if lane not in x.kept or len(narrow) != 1:
            return None
        wide = next(set(factor.arg.axes) for factor in x.factors if lane in factor.arg.axes)
        row = max(narrow[0] - wide, key=sizes.__getitem__)

        def cycles(tile: tuple[int, int]) -> float:
            """Two FMAs or two loads a cycle, and four cycles for an FMA to end."""
            (rows, vectors), columns = tile, ceil_div(sizes[lane or 0], self.plan.lanes)
            step = max(rows * vectors / 2, 4) + (rows + vectors) / 8
            return ceil_div(sizes[row], rows) * ceil_div(columns, vectors) * step

        return row, *min(self.plan.tiles, key=cycles)

    def layout(self, local: Local) -> tuple[int, list[int]]:
        """Its size and strides. Rows are an odd number of lines apart, to use all cache sets."""
        inner, strides = self.innermost(local), [1] * len(local.dims)
        size, line = 1 if inner is None else self.room[local.dims[inner]], self._line(local)
        size += line * (size % (4 * line) == 0)
        for axis in reversed(range(len(local.dims))):
            if axis != inner:
                strides[axis], size = size, size * self.plan.sizes[local.dims[axis]]
        return size, strides

    def _line(self, local: Local) -> int:
        return max(self.plan.lanes, CACHE_LINE // held_as(local.dtype).itemsize)

    @property
    def nbytes(self) -> int:
        return sum(self.layout(x)[0] * held_as(x.dtype).itemsize for x in locals_in(self.body))

    @property
    def cycles(self) -> float:
        lengths, sizes, total = list(map(typical, self.parts.lengths)), self.plan.sizes, 0.0
        for x, around in statements_in(self.body):
            lane = self.lane_axis(x)
            size = 1 if lane is None else sizes[x.dims[lane]]
            each = 0.5 if x in self.tiles else 1 + (arithmetic(x.exprs) + len(x.reads)) / 2
            if self.transposed_axes(x):
                each = BUFFERED_COST
            elif lane is not None:
                strides = (
                    self.strides(a).get(lane, 0) for a in (x.target, *(r.arg for r in x.reads))
                )
                each += sum(self.plan.lanes for stride in strides if stride not in (0, 1))
            vectors = ceil_div(size, self.plan.lanes)
            row = each * vectors + BUFFERED_COST * (1 + (lane is not None and lane not in x.kept))
            turns = math.prod(ceil_div(lengths[dim], sizes[dim]) for dim in around)
            total += (
                turns
                * elements(x.dims, sizes)
                / size
                * (each * vectors if x in self.tiles else row)
            )
        return total


def plan_blocks(kernel: Kernel, target: CpuTarget) -> BlockPlan:
    parts = TileParts(kernel)
    is_wide = any(x.dtype is FLOAT64 for x in parts.program.values.values())
    lanes, multiplied = target.vector_bytes // (8 if is_wide else 4), multiplied_dims(parts)
    plan = BlockPlan(_sizes(parts, lambda _: 32), False, (), lanes, _register_tiles(target))
    if not (products := sum(bool(x.factors) for x, _ in statements_in(flatten(parts.program)))):
        return _within_room(parts, _filled_from_lanes(parts, _ranked(parts, plan)))
    unit, bounding = target.limits.panel_bytes // target.vector_bytes * lanes, _bounding_dims(parts)
    for most in (n for n in PRODUCT_BLOCKS if products == 1 or n <= MOST_IF_CHAINED):

        def size(dim: int, most: int = most) -> int:
            length = parts.lengths[dim]
            if dim not in multiplied:
                return 1
            if dim in bounding:
                longest = max(parts.lengths[other] for other in parts.bounded)
                return min(most, max(1, longest // STEPS_TO_BOUND // unit) * unit)
            even = round_up(ceil_div(length, ceil_div(length, most)), min(unit, most))
            return most if dim in parts.bounded else even

        plan = replace(plan, sizes=_sizes(parts, size))
        plan = plan if plan.ranking else _ranked(parts, plan)
        shared = parts.program.shared_dims
        items = math.prod(ceil_div(parts.lengths[dim], plan.sizes[dim]) for dim in shared)
        is_shared_out = items >= MIN_ITEMS or most <= 4 * unit
        if is_shared_out and Arrangement(parts, plan).nbytes <= target.l2_bytes // 2:
            break
    return _within_room(parts, plan)


def _sizes(parts: TileParts, of_loop: Callable[[int], int]) -> tuple[int, ...]:
    own = enumerate(parts.lengths)
    return tuple(max(1, min(n, of_loop(dim)) if dim in parts.looped else n) for dim, n in own)


def _register_tiles(target: CpuTarget) -> tuple[tuple[int, int], ...]:
    """For NEON, LLVM loads the scalars of all rows first, into a register each."""
    spare, is_neon = spare_registers(target), target.name == "neon"
    tiles = itertools.product(range(1, MAX_ROWS + 1), range(1, target.registers // 8 + 2))
    return tuple((r, v) for r, v in tiles if (r + 1) * v + r * is_neon <= spare)


def _bounding_dims(parts: TileParts) -> set[int]:
    """Those whose blocks say where another loop starts or stops."""
    values = parts.program.values
    found = [n for x, _ in walk(parts.program.body) if isinstance(x, Loop) for n in x.bounds]
    for number in found:  # it grows on the way
        found += (n for n in values[number].src if n not in found)
    return {values[n].arg for n in found if values[n].op in (Leaf.BEGIN, Leaf.SIZE)}


def _rankings(plan: BlockPlan) -> Iterator[BlockPlan]:
    dims = range(len(plan.sizes))[::-1]
    long = sorted((dim for dim in dims if plan.sizes[dim] > 1), key=lambda dim: -plan.sizes[dim])
    for best in itertools.permutations(long[: RANKED + 2], min(RANKED, len(long))):
        yield replace(plan, ranking=tuple(dict.fromkeys([*best, *dims])))


def _ranked(parts: TileParts, plan: BlockPlan) -> BlockPlan:
    return min(_rankings(plan), key=lambda own: Arrangement(parts, own).cycles)


def _filled_from_lanes(parts: TileParts, plan: BlockPlan) -> BlockPlan:
    """Without products, blocks are long across the lanes, and stay in L1 if they can."""
    arranged, plan = Arrangement(parts, plan), replace(plan, sizes=_sizes(parts, lambda _: 1))
    statements = [x for x, _ in statements_in(arranged.body)]
    most = math.isqrt(MAX_BLOCK) if any(map(arranged.transposed_axes, statements)) else MAX_BLOCK
    for dim in (dim for dim in plan.ranking if dim in parts.looped):
        taken = [elements(x.dims, plan.sizes) for x in statements if dim in x.dims]
        size = max(1, MAX_BLOCK // max(taken, default=1))
        size = max(size, plan.lanes) if dim == plan.ranking[0] else size
        plan = resized(plan, dim, min(size, most, parts.lengths[dim]))
    return plan


def _within_room(parts: TileParts, plan: BlockPlan) -> BlockPlan:
    return shrunk(parts, plan, lambda own: Arrangement(parts, own).nbytes, ROOM)


def plain(kernel: Kernel, target: CpuTarget) -> BlockPlan:
    parts = TileParts(kernel)
    ranking = tuple(range(len(parts.lengths))[::-1])
    return _within_room(parts, BlockPlan(_sizes(parts, lambda _: 64), False, ranking, 1, ((1, 1),)))


def fit(kernel: Kernel, plan: BlockPlan) -> BlockPlan:
    parts = TileParts(kernel)
    return for_any_size(parts, plan, lambda own: Arrangement(parts, own).nbytes, ROOM)


def cycles(kernel: Kernel, plan: BlockPlan) -> float:
    return Arrangement(TileParts(kernel), plan).cycles


def neighbours(kernel: Kernel, plan: BlockPlan, target: CpuTarget) -> Iterator[BlockPlan]:
    parts = TileParts(kernel)
    others = sorted(_rankings(plan), key=lambda own: Arrangement(parts, own).cycles)
    firsts = {own.ranking[:1]: own for own in reversed(others)}
    moves = itertools.chain(resizings(parts, plan), reversed(firsts.values()))
    return (own for own in moves if Arrangement(parts, own).nbytes <= ROOM)
