"""Emit a contraction: matrix products, convolutions and both of their gradients.

    for each work item (a batch element, some rows, some columns):
        for each cache block of k:
            pack the block of B
            for each tile of rows, for each panel of columns:
                multiply in registers, and add to the partial sums
                after the last block, run the epilogue on the tile

Rows and k may each span several axes, so a convolution needs no im2col: its windows are just
strides. The last tile of rows moves up to overlap its neighbour, so every tile is whole.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tinygrad.codegen.builder import Value, Values
from tinygrad.codegen.cpu.epilogue import epilogue_accesses, transposed_epilogue
from tinygrad.codegen.cpu.microkernel import add_outer_product
from tinygrad.codegen.cpu.tiles.cost_model import plan_tiles
from tinygrad.codegen.cpu.tiles.packing import PackedPanels, PackedRows, depth_offset
from tinygrad.codegen.cpu.tiles.plan import TilePlan, cycles, fit, is_flat, main_load, neighbours
from tinygrad.codegen.emitter import Emitter, Site
from tinygrad.codegen.family import Family
from tinygrad.codegen.loops import (
    Blocks,
    Piece,
    Position,
    Span,
    ceil_div,
    clamped,
    for_items,
    for_vectors,
    nest,
    point_of,
    repeat,
)
from tinygrad.schedule.spec import Anchor, extent, load
from tinygrad.target import CACHE_LINE
from tinygrad.uop.extent import always, is_fixed, typical
from tinygrad.uop.index import Index, Var, dot, row_major

MIN_PREFETCHED_BYTES = 1 << 20  # of a buffer that the epilogue uses: less may be in L2
MAX_UNROLLED_TAPS = 3  # a loop this short, such as a row of a 3x3 kernel, costs more than its code


def emit(em: Emitter, plan: TilePlan) -> int:
    product = _Product(em, plan)
    return for_items(em, product.items.count, product.item)


class _Product:
    def __init__(self, em: Emitter, plan: TilePlan) -> None:
        kernel, b = em.kernel, em.builder
        self.em, self.plan, self.b = em, plan, b
        (self.total,) = kernel.reductions
        factors = self.total.src[0].src
        self.narrow, self.wide = factors[1 - plan.wide_factor], factors[plan.wide_factor]
        self.row_axes = [kernel.axes[i] for i in plan.row_axes]
        self.column = kernel.axes[plan.column_axis]
        self.width = plan.vectors * plan.lanes
        batch = [x for x in kernel.outer if x not in self.row_axes and x is not self.column]
        tiles = Var(ceil_div(extent(self.row_axes), plan.rows))
        height, columns = plan.tiles, self._columns(plan.panels * self.width)
        if plan.parts:
            height = ceil_div(
                tiles.extent, ceil_div(tiles.extent, height * plan.parts) * plan.parts
            )
        self.items = Blocks([*batch, tiles, self.column], [*[1] * len(batch), height, columns])
        self.depths = Blocks(kernel.inner, plan.depth)

        dtype = self.total.dtype
        live_tiles = plan.tiles * plan.panels if self.depths.count != 1 or plan.transposed else 1
        # A transposed item keeps its rows in order: the last tile may start ahead of the first.
        spare_rows = (plan.rows + plan.lanes) * plan.transposed
        self.sums = b.scratch(dtype, (live_tiles * plan.rows + spare_rows) * self.width)
        self.panels = None if plan.pack_b == "direct" else PackedPanels(em, plan, self.wide)
        self.packed_a = PackedRows(em, plan, self.narrow) if plan.pack_a else None

    def _columns(self, most: int) -> int:
        return min(most, self.column.extent) if is_fixed(self.column.extent) else most

    def item(self, number: Index) -> None:
        em = self.em
        *batch_spans, tiles, columns = self.items.spans(number)
        batch = {span.axis: span.start for span in batch_spans}
        panels = (
            (columns.length(em) + (self.width - 1)) / self.width
            if columns.is_ragged
            else self.plan.panels
        )
        group = self.plan.pack_a or self.plan.tiles

        def block(turn: Index) -> None:
            spans = self.depths.spans(turn)
            if self.panels:
                self.panels.fill(batch, spans, columns)

            def tile_group(group_number: Index) -> None:
                first = group_number * group
                count = (tiles.length(em) - em.index(first)).min(group)
                top = self._first_row(tiles.start + first)
                if self.packed_a:
                    self.packed_a.fill(batch, spans, top, count * self.plan.rows)
                repeat(em, count, group, lambda i: tile_row(first + i, top))

            def tile_row(local: Index, top: Index) -> None:
                def panel(p: Index) -> None:
                    tile = tiles.start + local
                    place = (local * self.plan.panels + p) * (self.depths.count != 1)
                    start = columns.start + p * self.width
                    self._prefetch(batch, spans, start, local)
                    self._prefetch_epilogue(batch, tile, start, turn)
                    sums = self._multiply(batch, spans, tile, top, start, p)
                    if self.plan.transposed:
                        self._save_in_order(sums, tile, tiles.start, turn)
                        return
                    self._save(sums, place * self.plan.rows, turn)
                    is_done = em.index(turn).eq(self.depths.count - 1)
                    self.b.branch(is_done, lambda: self._epilogue(batch, tile, start, place))

                repeat(em, panels, self.plan.panels, panel)

            groups = ceil_div(self.plan.tiles, group)
            repeat(
                em,
                (tiles.length(em) + (group - 1)) / group if groups > 1 else 1,
                groups,
                tile_group,
            )

        repeat(em, self.depths.count, self.depths.count, block)
        if self.plan.transposed:
            self._transposed_epilogue(batch, tiles, columns)

    def _first_row(self, tile: Index) -> Index:
        rows, size = self.plan.rows, extent(self.row_axes)
        if size % rows == 0:
            return tile * rows
        first = self.em.index(tile * rows).min(size - rows)
        if always(rows, size):
            return self.em.bind(first, size - rows + 1)
        return self.em.bind(first.max(0), size)

    def _prefetch(self, batch: Position, spans: Sequence[Span], start: Index, tile: Index) -> None:
        """The tiles of a work item share out the cache lines of the block of B that comes next."""
        em, plan, main = self.em, self.plan, main_load(self.wide)
        if not plan.prefetch or main is None:
            return
        down, across = (main.index.stride(x) for x in (em.kernel.inner[-1], self.column))
        down, across = (0 if stride is None else stride for stride in (down, across))
        if across != 1 and not is_flat(main, em.kernel.inner):
            return
        terms, line = math.prod(plan.depth), CACHE_LINE // main.dtype.itemsize
        ahead = em.builder.index(terms * down)
        if (
            typical(self.column.extent) > plan.panels * self.width
        ):  # after the last block come other columns
            sideways = plan.panels * self.width * across - em.index(
                dot([s.start for s in spans], row_major([s.axis.extent for s in spans])) * down
            )
            ahead = spans[0].is_last(em).select(sideways, ahead)
        runs, apart, length = (
            (terms, down, self.width) if across == 1 else (self.width, across, terms)
        )
        lines = ceil_div(length, line)
        each = ceil_div(runs * lines, plan.tiles)
        corner = Site(em, batch | {s.axis: s.start for s in spans} | {self.column: start})

        def ask(i: Index) -> None:
            number = tile * each + i
            corner.prefetch(main, ahead + em.index(number // lines * apart + number % lines * line))

        repeat(em, each, each, ask)

    def _prefetch_epilogue(self, batch: Position, tile: Index, start: Index, turn: Index) -> None:
        """A tile reads and writes a line or two of each row, so it asks for the next tile's."""
        em, plan, down = self.em, self.plan, self.row_axes[-1]
        far = [
            (load(slot, index), index.stride(down) or 0)
            for slot, index in dict.fromkeys(epilogue_accesses(em.kernel))
            if index.is_affine and index.stride(self.column) == 1
            if typical(slot.nbytes) >= MIN_PREFETCHED_BYTES
        ]
        far = [(x, step) for x, step in far if typical(step) > plan.panels * self.width]
        if plan.transposed or not far:
            return

        def row(number: Index) -> None:
            place = clamped(em, self._first_row(tile) + number, extent(self.row_axes))
            site = Site(em, batch | point_of(place, self.row_axes) | {self.column: start})
            for expr, step in far:
                offsets = range(0, self.width - 1, CACHE_LINE // expr.dtype.itemsize)
                for offset in (*offsets, self.width - 1):
                    site.prefetch(expr, self.b.index(plan.rows * step + offset))

        is_last = em.index(turn).eq(self.depths.count - 1)
        self.b.branch(is_last, lambda: repeat(em, plan.rows, plan.rows, row))

    def _multiply(
        self,
        batch: Position,
        spans: Sequence[Span],
        tile: Index,
        top: Index,
        start: Index,
        panel: Index,
    ) -> Values:
        """The microkernel. Gives the tile's vectors row by row."""
        em, b, plan = self.em, self.b, self.plan
        first = self._first_row(tile)
        size = extent(self.row_axes)
        rows = [first + row for row in range(plan.rows)]
        if not always(plan.rows, size):  # a lone tile may hang over the end
            rows = [clamped(em, row, size) for row in rows]
        points = [point_of(row, self.row_axes) for row in rows]

        def wide(position: Position, offset: int) -> Value:
            if self.panels:
                address = self.panels.address(
                    depth_offset(spans, position), panel * self.width + offset
                )
                return b.load(self.panels.memory, address, plan.lanes)
            count = self._columns(offset + plan.lanes) - offset
            return Site(
                em, position | {self.column: start + offset}, self.column, plan.lanes, count
            ).vector(self.wide)

        def narrow(position: Position, row: int) -> Value:
            if self.packed_a:
                return self.packed_a.load(depth_offset(spans, position), first - top + row)
            return Site(em, position | points[row]).value(self.narrow)

        def step(position: Position, sums: Values) -> Values:
            vectors = [wide(position, offset) for offset in range(0, self.width, plan.lanes)]
            elements = (narrow(position, row) for row in range(plan.rows))
            return add_outer_product(elements, vectors, sums)

        zeros = [b.const(0, self.total.dtype, plan.lanes)] * (plan.rows * plan.vectors)
        b.free_registers()
        return nest(em, spans, step, zeros, batch, unroll_up_to=MAX_UNROLLED_TAPS)

    def _save_in_order(self, sums: Values, tile: Index, first: Index, turn: Index) -> None:
        """The rows that a last tile shares with its neighbour are kept from there."""
        em, plan, top = self.em, self.plan, self._first_row(tile)
        shared, is_first = em.index(tile * plan.rows - top), em.index(turn).eq(0)
        for i, value in enumerate(sums):
            row = top - first * plan.rows + plan.rows + i // plan.vectors
            address = em.index(row * self.width + i % plan.vectors * plan.lanes)
            if self.depths.count != 1:
                old = self.b.load(self.sums, address, plan.lanes)
                value = is_first.select(
                    value, (shared > i // plan.vectors).select(old, old + value)
                )
            self.b.store(self.sums, address, value)

    def _transposed_epilogue(self, batch: Position, tiles: Span, columns: Span) -> None:
        em, rows, size = self.em, self.plan.rows, extent(self.row_axes)

        def sums(row: Index, column: Index) -> Value:
            return self.b.load(
                self.sums, em.index((row + rows) * self.width + column), self.plan.lanes
            )

        most = tiles.size * rows
        places = Span(Var(size), tiles.start * rows, min(size, most) if is_fixed(size) else most)
        transposed_epilogue(em, sums, batch, self.row_axes, places, columns, self.plan.lanes)

    def _save(self, sums: Values, row: Index, turn: Index) -> None:
        b, lanes = self.b, self.plan.lanes
        base = self.em.index(row * self.width)

        def save(add: bool) -> None:
            for i, value in enumerate(sums):
                address = base + i * lanes
                b.store(
                    self.sums, address, value + b.load(self.sums, address, lanes) if add else value
                )

        b.branch(self.em.index(turn).eq(0), lambda: save(add=False), lambda: save(add=True))

    def _epilogue(self, batch: Position, tile: Index, start: Index, place: Index) -> None:
        """A loop over the saved tile, so that its size does not multiply that of the code."""
        em, plan = self.em, self.plan
        first = self._first_row(tile)
        columns = Span(self.column, start, self._columns(self.width))
        is_light = len(em.kernel.exprs) <= 12 and all(
            s.index.stride(self.column) == 1 for s in em.kernel.stores
        )

        def row(number: Index) -> None:
            position = batch | point_of(first + number, self.row_axes)

            def vectors(pieces: list[Piece], _: Values) -> None:
                for offset, count in pieces:
                    address = em.index((place * plan.rows + number) * self.width + offset)
                    known = {self.total: self.b.load(self.sums, address, plan.lanes)}
                    here = position | {self.column: start + offset}
                    Site(em, here, self.column, plan.lanes, count, known).store(em.kernel.stores)

            for_vectors(em, columns, plan.lanes, plan.vectors if is_light else 1, vectors)

        size = extent(self.row_axes)
        stop = plan.rows if always(plan.rows, size) else em.builder.index(size).min(plan.rows)
        repeat(em, stop, plan.rows, row, start=em.index(tile * plan.rows - first))


TILES = Family({Anchor.CONTRACT}, TilePlan, plan_tiles, neighbours, emit, cycles=cycles, fit=fit)
