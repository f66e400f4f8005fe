"""The default plan for a contraction: the one that a small cost model finds fastest.

Costs are in cycles of a core that does two FMAs and two loads a cycle.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from tinygrad.codegen.cpu.epilogue import epilogue_indices, is_one_run
from tinygrad.codegen.cpu.tiles.plan import DEPTHS, MAX_GROUP, Packing, TilePlan, is_flat, main_load
from tinygrad.codegen.cpu.tuning import BUFFERED_COST, access_cost, spare_registers
from tinygrad.codegen.loops import block_sizes, ceil_div, even_parts
from tinygrad.schedule.spec import Expr, Kernel, Kind, axes_in, extent
from tinygrad.schedule.split import longest_unsplit
from tinygrad.target import CACHE_LINE, SCRATCH_BYTES, CpuTarget
from tinygrad.uop.index import Index, Var

FMA_LATENCY = 4
MAX_ALIASED_ROWS = 8  # that fall into one set of L1, which has at least so many ways
MAX_DOTTED = 8  # rows or columns: so few are multiplied along k, if both factors lie that way
MAX_THIN, THIN_DEPTH = 8, 16  # so many rows of B at once are about what prefetchers follow
MAX_SLIM, SLIM_DEPTH = 32, 64  # the same for more rows, where a panel is under two cache lines wide
SLIM_BYTES = 8 << 20  # of B. Other plans then stall on it, for about as long again as they compute
RUN_BYTES = 512  # memory is slow to give runs shorter than this
MAX_ROWS = 14  # each row may need an address register
MIN_PREFETCHED = 1 << 16  # elements of B
FAR_CACHE_BYTES = 16 << 20  # a thin product prefetches only a B that comes from memory
MIN_PREFETCHING = 4  # tiles in a work item, over which to spread the requests
TILE_OVERHEAD = 30  # entering a tile's loops, and the mispredicted branch that leaves them
STREAM_COST = 6  # bringing a cache line from beyond L2
TRANSPOSE_COST = 8  # shuffles per vector
# A row of B this far from the next, or a column of A, falls into few cache sets.
FAR_BYTES = 1024
PAGE_BYTES = 4096  # at this distance they all fall into one
FAR_COST = 6  # reading one such column of A in place
CONFLICT_FACTOR = 10  # a tile whose stores share a few cache sets evicts its own lines
MIN_REPAYING = 256  # rows, over which a copy of B costs next to nothing
PACK_A_COST = 10  # or packing it, once for all the panels of a work item


def plan_tiles(kernel: Kernel, target: CpuTarget) -> TilePlan | None:
    """None if no axis is free in each factor, so that a tile would reuse nothing, or too few."""
    factors = kernel.reductions[0].src[0].src
    if all(_stride(factor, kernel.inner[-1]) == 1 for factor in factors):
        is_thin = any(
            extent(kernel.depends[a] - kernel.depends[b]) <= MAX_DOTTED
            for a, b in (factors, factors[::-1])
        )
        if (
            is_thin
            and 8 * target.vector_bytes <= 4 * kernel.inner[-1].extent
            and extent(kernel.inner) <= longest_unsplit(along_rows=True) // 4
        ):
            return None
    alone = min(_candidates(kernel, replace(target, threads=1)), key=lambda c: c[0], default=None)
    if alone is None:
        return None
    # The depth sets the order of a sum, so the thread count may not choose it.
    plans = (c for c in _candidates(kernel, target) if c[1].depth == alone[1].depth)
    return min(plans, key=lambda c: c[0])[1]


def _candidates(kernel: Kernel, target: CpuTarget) -> Iterator[tuple[float, TilePlan]]:
    factors = kernel.reductions[0].src[0].src
    for wide in (1, 0):
        a, b = factors[1 - wide], factors[wide]
        if a.kind is Kind.APPLY and b.kind is Kind.LOAD:  # what is computed should be packed
            continue
        for column in reversed(kernel.outer):
            rows = [x for x in kernel.outer if x not in kernel.depends[b] and x is not column]
            if rows and column not in kernel.depends[a]:
                yield from _Problem(kernel, target, wide, rows, column).plans()
                runs = (rows[i:] for i in range(len(rows)) if is_one_run(kernel, rows[i:]))
                if run := next(runs, None):
                    yield from _Problem(kernel, target, wide, run, column, transposed=True).plans()


def _stride(expr: Expr, axis: Var) -> int | None:
    """In the largest buffer that the expression reads."""
    main = main_load(expr)
    return main.index.stride(axis) if main else None


class _Problem:
    """One way to read a kernel as a matrix product."""

    def __init__(
        self,
        kernel: Kernel,
        target: CpuTarget,
        wide: int,
        rows: list[Var],
        column: Var,
        transposed: bool = False,
    ) -> None:
        self.transposed = transposed
        self.kernel, self.target, self.wide = kernel, target, wide
        self.row_axes, self.column = rows, column
        (total,) = kernel.reductions
        self.a, self.b = total.src[0].src[1 - wide], total.src[0].src[wide]
        self.itemsize = total.dtype.itemsize
        self.lanes = target.vector_bytes // max(4, self.itemsize)
        self.m, self.n, self.k = extent(rows), column.extent, extent(kernel.inner)
        is_short = extent(kernel.inner[1:]) * self.lanes <= DEPTHS[0]
        self.is_flat = is_short and self.k >= self.lanes // 2 and is_flat(self.b, kernel.inner)
        self.batch = extent(kernel.outer) // (self.m * self.n)
        moving = [index for index in epilogue_indices(kernel) if column in axes_in(index)]
        self.store_cost = 1 + 2 * sum(map(self._epilogue_cost, moving))
        if transposed:
            self.store_cost = BUFFERED_COST + 2 * len(moving)

    def _epilogue_cost(self, index: Index) -> float:
        distance = abs(index.stride(self.column) or 1) * self.itemsize
        conflicts = CONFLICT_FACTOR if distance % FAR_BYTES == 0 else 1
        return access_cost(index, self.column, self.lanes) * conflicts

    def plans(self) -> Iterator[tuple[float, TilePlan]]:
        """The best tile, under each way of cutting the work into cache blocks and work items."""
        rows, vectors = min(self._tiles(), key=lambda tile: self._tile_cost(*tile))
        pack_b, pack_b_cost = self._packing_of_b(rows, vectors)
        all_tiles, all_panels = ceil_div(self.m, rows), ceil_div(self.n, vectors * self.lanes)
        row_bytes, threads = vectors * self.lanes * self.itemsize, self.target.threads
        place = self.kernel.axes.index
        fixed = self.wide, tuple(map(place, self.row_axes)), place(self.column), self.lanes

        # With few rows the product waits for B, whose rows should then be read far along.
        streams = (
            _stride(self.b, self.column) == 1
            and self.k * self.n * self.itemsize > self.target.l2_bytes
        )
        streams = streams and self.n * self.itemsize > PAGE_BYTES // 2
        is_thin = streams and self.m <= MAX_THIN
        is_plain = len(self.kernel.inner) == self.batch == 1 and not self.transposed
        is_slim = streams and is_plain and MAX_THIN < self.m <= MAX_SLIM and self.k >= DEPTHS[1]
        is_slim &= self.target.vector_bytes == 32 and self.k * self.n * self.itemsize >= SLIM_BYTES
        depths = [THIN_DEPTH] if is_thin else [SLIM_DEPTH] if is_slim else DEPTHS
        for depth in dict.fromkeys(map(self._depth, depths)):
            terms = math.prod(depth)
            per_tile = self._tile_cost(rows, vectors) / (all_tiles * all_panels)
            per_tile += (ceil_div(self.k, terms) - 1) * (TILE_OVERHEAD + 6 * rows * vectors)
            group = min(MAX_GROUP, self.target.l2_bytes // 4 // (terms * rows * self.itemsize) or 1)
            for panels in even_parts(all_panels):
                if panels > 1 and panels * terms * row_bytes > self.target.l2_bytes // 3:
                    continue
                if panels > 1 and self.transposed:
                    continue
                a_cost, pack_a = self._reading_of_a(terms, panels)
                is_cut = (is_thin or is_slim) and panels < all_panels
                b_cost = pack_b_cost + is_cut * STREAM_COST * RUN_BYTES / (panels * row_bytes)
                per_row = panels * per_tile + self.k * (a_cost + rows * self.itemsize / 64)
                for tiles in self._item_heights(all_tiles, rows, row_bytes):
                    if terms < self.k and tiles * panels * rows * row_bytes > SCRATCH_BYTES // 2:
                        continue
                    item = tiles * per_row + panels * vectors * self.k * b_cost
                    items = self.batch * ceil_div(all_tiles, tiles) * ceil_div(all_panels, panels)
                    # Cores are uneven, so a part of an item is left for one of them at the end.
                    cycles = (ceil_div(items, threads) + (threads > 1) / 4) * item / (1 + is_slim)
                    blocking = tiles, panels, depth, min(group, tiles) * pack_a
                    is_large = self.k * self.n * self.batch >= MIN_PREFETCHED
                    is_far = self.k * self.n * self.itemsize >= FAR_CACHE_BYTES
                    prefetch = is_far if is_thin else is_large and tiles >= MIN_PREFETCHING
                    yield (
                        cycles,
                        TilePlan(
                            *fixed, rows, vectors, *blocking, pack_b, self.transposed, prefetch
                        ),
                    )

    def _item_heights(self, all_tiles: int, rows: int, row_bytes: int) -> list[int]:
        """In tiles. A transposed item is whole vectors of rows, whose sums stay in L2."""
        if not self.transposed:
            return even_parts(all_tiles)
        unit = self.lanes // math.gcd(rows, self.lanes)
        heights = (min(all_tiles, ceil_div(n, unit) * unit) for n in even_parts(all_tiles))
        most = max(unit, self.target.l2_bytes // 8 // (rows * row_bytes))
        return [tiles for tiles in dict.fromkeys(heights) if tiles <= most]

    def _depth(self, terms: int) -> tuple[int, ...]:
        first, *rest = self.kernel.inner
        if not self.is_flat:
            return block_sizes(self.kernel.inner, terms, self.lanes)
        (size,) = block_sizes([first], terms // extent(rest), self.lanes)
        return size, *(axis.extent for axis in rest)

    def _tiles(self) -> Iterator[tuple[int, int]]:
        """Accumulators, one row of B and one element of A have to fit in registers."""
        spare = spare_registers(self.target)
        is_aliased = (_stride(self.a, self.row_axes[-1]) or 1) * self.itemsize % PAGE_BYTES == 0
        most_rows = MAX_ALIASED_ROWS if is_aliased else MAX_ROWS
        for vectors in range(1, min(ceil_div(self.n, self.lanes), spare // 2) + 1):
            for rows in range(1, min(spare // vectors - 1, self.m, most_rows) + 1):
                yield rows, vectors

    def _tile_cost(self, rows: int, vectors: int) -> float:
        """For the whole of one matrix product. B comes from L2, and so costs a little more."""
        is_regular = len(self.row_axes) == 1 or self.row_axes[-1].extent % rows == 0
        addresses = 0 if is_regular else max(0, rows - 8)  # those that do not fit in registers
        step = max(rows * vectors / 2, (rows + addresses + vectors) / 2, FMA_LATENCY)
        step += 0.2 * (vectors + rows + addresses)
        setup = TILE_OVERHEAD + (0 if is_regular else 5 * rows) + rows * vectors * self.store_cost
        return (
            ceil_div(self.m, rows)
            * ceil_div(self.n, vectors * self.lanes)
            * (self.k * step + setup)
        )

    def _packing_of_b(self, rows: int, vectors: int) -> tuple[Packing, float]:
        """Also gives the cost per vector."""
        width, last = vectors * self.lanes, self.kernel.inner[-1]
        along, down = _stride(self.b, self.column), _stride(self.b, last)
        if along == 1:
            fits = self.n % width == 0 or (self.n < width and self.target.has_masks)
            is_near = down is not None and abs(down) * self.itemsize < FAR_BYTES
            is_near &= self.m < MIN_REPAYING or not self._spills(self.b, min(self.k, DEPTHS[0]))
            is_small = self.k * width * self.itemsize <= self.target.l1_bytes // 4
            if fits and self.b.kind is Kind.LOAD and (is_near or is_small or self.m <= 2 * rows):
                return "direct", STREAM_COST
            return "copy", STREAM_COST + 2
        if self.is_flat or (down == 1 and last.extent >= self.lanes // 2):
            return "transpose", STREAM_COST + TRANSPOSE_COST
        return "copy", STREAM_COST + (4 if along == 2 else 2 * self.lanes)

    def _spills(self, factor: Expr, terms: int) -> bool:
        """Whether a block that is read in place, a line for each term, crowds its sets of L2."""
        distance = abs(_stride(factor, self.kernel.inner[-1]) or 0) * self.itemsize
        is_aliased = distance % (4 * CACHE_LINE) == 0
        return is_aliased and terms * distance > self.target.l2_bytes // 4

    def _reading_of_a(self, terms: int, panels: int) -> tuple[float, bool]:
        """The extra cost of one column of a tile over all panels, and whether to pack A."""
        distance = abs(_stride(self.a, self.kernel.inner[-1]) or 0) * self.itemsize
        if distance < FAR_BYTES or self.k <= 64:
            return panels * FAR_COST / 3 * self._spills(self.a, terms), False
        leaves_l1 = terms * 64 > self.target.l1_bytes // 2
        in_place = panels * FAR_COST * min(distance / PAGE_BYTES, 1)
        if len(self.row_axes) > 1 or _stride(self.a, self.row_axes[0]) != 1 or self.m < self.lanes:
            return in_place, False
        in_place = max(in_place, panels * FAR_COST * (self.k * distance > self.target.l2_bytes) / 2)
        return min((in_place, False), (PACK_A_COST + leaves_l1 * panels * FAR_COST / 4, True))
