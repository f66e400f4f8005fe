"""Emit a 3x3 convolution as Winograd's F(2x2, 3x3): 16 products for four outputs, in place of 36.

    for each work item (some patches of 2x2 outputs, a panel of features):
        for each cache block of channels:
            transform the filters
            for each register tile of patches:
                transform their 4x4 inputs; multiply 16 pairs of matrices; transform back

The transforms only add, subtract and halve. They would turn an infinity into NaN, and could flip
the sign of a subnormal, so such a result is computed again as a plain sum. Filters with zero or
tiny taps are left to direct.py. (Winograd, 1980; Lavin and Gray, 2016.)
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import product

from tinygrad.codegen import bits
from tinygrad.codegen.builder import Value, Values
from tinygrad.codegen.cpu.microkernel import multiply
from tinygrad.codegen.cpu.tiles.plan import cycles
from tinygrad.codegen.cpu.winograd.direct import DirectChannels
from tinygrad.codegen.cpu.winograd.plan import (
    OUTPUTS,
    PRODUCTS,
    WinogradPlan,
    fit,
    neighbours,
    patch_axes,
    plan_winograd,
)
from tinygrad.codegen.cpu.winograd.transforms import (
    Matrices,
    both_ways,
    collect,
    spread_filter,
    spread_input,
)
from tinygrad.codegen.emitter import Count, Emitter, Site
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
from tinygrad.codegen.steps import accumulate
from tinygrad.dtype import BOOL, FLOAT32
from tinygrad.errors import CompilerError
from tinygrad.schedule.spec import Anchor
from tinygrad.schedule.stencil import TAPS, Stencil, find_stencil
from tinygrad.uop.extent import capped
from tinygrad.uop.index import ZERO, Index, Var, unravel


def _is_out_of_range(x: Value) -> Value:
    """NaN, infinite or subnormal: the exponent's bits are all ones, or all zeros."""
    return ((bits.as_bits(x) + (1 << 23)) & (0xFE << 23)).eq(0) & x.ne(0)


def emit(em: Emitter, plan: WinogradPlan) -> int:
    if (stencil := find_stencil(em.kernel)) is None:
        raise CompilerError(f"{plan} is for a 3x3 convolution")
    convolution = _Convolution(em, plan, stencil)
    return for_items(em, convolution.items.count, convolution.item)


class _Convolution:
    def __init__(self, em: Emitter, plan: WinogradPlan, stencil: Stencil) -> None:
        kernel = em.kernel
        self.em, self.b, self.plan, self.stencil = em, em.builder, plan, stencil
        self.column, self.width = kernel.axes[plan.column_axis], plan.vectors * plan.lanes
        self.axes, self.counts = patch_axes(kernel, stencil)
        self.patches = math.prod(self.counts)
        batch = [x for x in kernel.outer if x not in self.axes and x is not self.column]
        tiles = Var(ceil_div(self.patches, plan.rows))
        sizes = [
            *[1] * len(batch),
            min(self.width, self.column.extent),
            capped(plan.tiles, tiles.extent),
        ]
        self.items = Blocks([*batch, self.column, tiles], sizes)
        self.depths = Blocks([stencil.channel], [plan.depth])
        self.filters = Matrices(em, plan.depth, self.width, plan.lanes)
        self.inputs = Matrices(em, plan.rows, plan.depth, plan.lanes)
        self.products = Matrices(em, plan.rows, self.width, plan.lanes)
        self.direct = DirectChannels(em, plan, stencil)
        live_tiles = plan.tiles if self.depths.count > 1 else 1
        self.sums = self.b.scratch(FLOAT32, live_tiles * plan.rows * OUTPUTS * self.width)

    def item(self, number: Index) -> None:
        em, rows = self.em, self.plan.rows
        *batch_spans, columns, tiles = self.items.spans(number)
        batch = {span.axis: span.start for span in batch_spans}
        if ceil_div(self.column.extent, self.plan.lanes) % self.plan.vectors:
            # Stale bits in the unused vectors could be subnormals, which are slow.
            self.b.branch(columns.is_last(em), self.filters.clear)

        def block(turn: Index) -> None:
            (channels,) = self.depths.spans(turn)
            direct, is_all_direct = self._prepare_filters(batch, channels, columns)
            start = batch | dict.fromkeys(self.stencil.taps, ZERO)
            start |= {channels.axis: channels.start, self.column: columns.start}

            def tile(local: Index) -> None:
                first, place = (tiles.start + local) * rows, local * rows * (self.depths.count > 1)
                count = (self.patches - em.index(first)).min(rows)

                def finish(row: Index) -> None:
                    self._add_to_sums(row, place + row, turn)
                    self.b.branch(
                        em.index(turn).eq(self.depths.count - 1),
                        lambda: self._epilogue(
                            batch | self._patch(first + row), columns, place + row
                        ),
                    )

                def transformed() -> None:
                    repeat(
                        em, rows, rows, lambda i: self._transform_inputs(batch, channels, first, i)
                    )
                    repeat(
                        em, PRODUCTS, PRODUCTS, lambda i: self._multiply(i, channels, start, local)
                    )

                self.b.branch(is_all_direct, self.products.clear, transformed)
                self.b.branch(direct > 0, lambda: self._add_direct(batch, first, direct))
                repeat(em, count, rows, finish)

            repeat(em, tiles.length(em), tiles.size, tile)

        repeat(em, self.depths.count, self.depths.count, block)

    def _patch(self, number: Index) -> Position:
        """Where its first output is. A tile that hangs over the end repeats the last patch."""
        place = dict(
            zip(
                self.axes, unravel(clamped(self.em, number, self.patches), self.counts), strict=True
            )
        )
        return place | {axis: place[axis] * 2 for axis in self.stencil.places}

    def _for_vectors(self, span: Span, body: Callable[[Index, Count], None]) -> None:
        def step(pieces: Sequence[Piece], _: Values) -> None:
            body(*pieces[0])

        for_vectors(self.em, span, self.plan.lanes, 1, step)

    def _prepare_filters(
        self, batch: Position, channels: Span, columns: Span
    ) -> tuple[Value, Value]:
        """Gives the number of channels that are summed directly, and whether that is all."""
        em, lanes = self.em, self.plan.lanes
        count, is_all = self.direct.choose(
            channels, lambda local: self._transform_filters(batch, channels, columns, local)
        )

        def take(number: Index) -> None:
            local = self.direct.take(number, is_all, batch, channels, columns)

            def erase(matrix: Index) -> None:
                for offset in range(0, self.width, lanes):
                    self.filters.store(matrix, local, offset, self.b.const(0, FLOAT32, lanes))

            repeat(em, is_all.select(0, self.b.index(PRODUCTS)), PRODUCTS, erase)

        repeat(em, count, channels.size, take)
        return count, is_all

    def _transform_filters(
        self, batch: Position, channels: Span, columns: Span, local: Index
    ) -> Value:
        """Those of one channel. Gives whether any of them is uneven."""
        em, stencil, lanes = self.em, self.stencil, self.plan.lanes

        def vector(pieces: Sequence[Piece], uneven: Values) -> Values:
            ((offset, count),) = pieces
            here = batch | {
                channels.axis: channels.start + local,
                self.column: columns.start + offset,
            }
            points = (here | point_of(ZERO + i, stencil.taps) for i in range(TAPS * TAPS))
            taps = [Site(em, p, self.column, lanes, count).vector(stencil.filters) for p in points]
            is_uneven = self.direct.inspect(taps, offset)
            for matrix, value in enumerate(both_ways(spread_filter, taps)):
                self.filters.store(matrix, local, offset, value)
            return [uneven[0] | is_uneven]

        return for_vectors(em, columns, lanes, 1, vector, [self.b.const(False, BOOL)])[0]

    def _transform_inputs(self, batch: Position, channels: Span, first: Index, row: Index) -> None:
        stencil, patch = self.stencil, batch | self._patch(first + row)
        # The fourth input is the last tap of the second output, which an odd size may lack.
        lines = [
            [*({tap: ZERO + i} for i in range(3)), {place: second, tap: ZERO + 2}]
            for place, tap in zip(stencil.places, stencil.taps, strict=True)
            for second in [clamped(self.em, patch[place] + 1, place.extent)]
        ]

        def vector(offset: Index, count: Count) -> None:
            here = patch | {channels.axis: channels.start + offset}
            sites = (
                Site(self.em, here | down | across, channels.axis, self.plan.lanes, count)
                for down, across in product(*lines)
            )
            spread = both_ways(spread_input, [site.vector(stencil.image) for site in sites])
            for matrix, value in enumerate(spread):
                self.inputs.store(matrix, row, offset, value)

        self._for_vectors(channels, vector)

    def _multiply(self, matrix: Index, channels: Span, start: Position, tile: Index) -> None:
        """Meanwhile each step asks for a line of the next block of filters, which follows this."""
        em, plan, offsets = self.em, self.plan, range(0, self.width, self.plan.lanes)
        block = plan.depth * TAPS * TAPS * self.width
        asked = (em.index(tile * PRODUCTS + matrix) * (plan.depth * plan.lanes)).min(block)

        def filters(at: Index) -> Values:
            Site(em, start).prefetch(
                self.stencil.filters, asked + block + em.index(at * plan.lanes)
            )
            return [self.filters.load(matrix, at, offset, plan.lanes) for offset in offsets]

        def inputs(at: Index) -> Iterator[Value]:
            return (self.inputs.load(matrix, row, at, 1) for row in range(plan.rows))

        zeros: list[Values] = [[self.b.const(0, FLOAT32, plan.lanes)] * plan.vectors] * plan.rows
        rows = multiply(em, channels.length(em), channels.size, zeros, inputs, filters)
        for row, vectors in enumerate(rows):
            for offset, value in zip(offsets, vectors, strict=True):
                self.products.store(matrix, row, offset, value)

    def _add_direct(self, batch: Position, first: Index, count: Value) -> None:
        """Add to the corners of the products: `collect` takes each to just one output."""
        em, lanes, places = self.em, self.plan.lanes, self.stencil.places
        origin = batch | dict.fromkeys(em.kernel.inner, ZERO)

        def output(number: Index) -> None:
            down, across = number // 2, number % 2
            corner = (down * 4 + across) * 3  # of 4x4

            def locate(row: Index) -> None:
                here = origin | self._patch(first + row)
                for axis, step in zip(places, (down, across), strict=True):
                    here[axis] = clamped(em, here[axis] + step, axis.extent)
                self.direct.set_window(row, here)

            def add(rows: list[Values]) -> None:
                for row, vectors in enumerate(rows):
                    for offset, value in zip(range(0, self.width, lanes), vectors, strict=True):
                        old = self.products.load(corner, row, offset, lanes)
                        self.products.store(corner, row, offset, old + value)

            repeat(em, self.plan.rows, self.plan.rows, locate)
            self.direct.multiply(count, add)

        repeat(em, OUTPUTS, OUTPUTS, output)

    def _sum_address(self, place: Index, output: Index | int, offset: Index) -> Value:
        return self.em.index((place * OUTPUTS + output) * self.width + offset)

    def _add_to_sums(self, row: Index, place: Index, turn: Index) -> None:
        b, lanes, is_first = self.b, self.plan.lanes, self.em.index(turn).eq(0)

        def vector(number: Index) -> None:
            products = [self.products.load(i, row, number * lanes, lanes) for i in range(PRODUCTS)]
            for output, value in enumerate(both_ways(collect, products)):
                address = self._sum_address(place, output, number * lanes)
                if self.depths.count > 1:
                    value = value + is_first.select(0, b.load(self.sums, address, lanes))
                b.store(self.sums, address, value)

        repeat(self.em, self.plan.vectors, self.plan.vectors, vector)

    def _epilogue(self, patch: Position, columns: Span, place: Index) -> None:
        em, b, lanes = self.em, self.b, self.plan.lanes
        (total,), (down, across) = em.kernel.reductions, self.stencil.places

        def output(number: Index) -> None:
            position = patch | {down: patch[down] + number // 2, across: patch[across] + number % 2}

            def vector(offset: Index, count: Count) -> None:
                here = position | {self.column: columns.start + offset}
                quick = b.load(self.sums, self._sum_address(place, number, offset), lanes)
                (value,) = b.branch(
                    b.any(_is_out_of_range(quick)),
                    lambda: self._plain_sum(here, count, quick),
                    lambda: [quick],
                )
                Site(em, here, self.column, lanes, count, {total: value}).store(em.kernel.stores)

            exists = b.const(True, BOOL)
            for axis in (down, across):
                if axis.extent % 2 != 0:
                    exists &= em.index(position[axis]) < axis.extent
            b.branch(exists, lambda: self._for_vectors(columns, vector))

        repeat(em, OUTPUTS, OUTPUTS, output)

    def _plain_sum(self, here: Position, count: Count, quick: Value) -> Values:
        """Lanes that are in range keep their value, so that none depends on its neighbours."""
        em, lanes = self.em, self.plan.lanes

        def step(position: Position, totals: Values) -> Values:
            site = Site(em, position, self.column, lanes, count)
            return accumulate(site, em.kernel.reductions, totals)

        spans = [Span.whole(axis) for axis in em.kernel.inner]
        (plain,) = nest(em, spans, step, [self.b.const(0, FLOAT32, lanes)], here)
        return [_is_out_of_range(quick).select(plain, quick)]


WINOGRAD = Family(
    {Anchor.CONTRACT}, WinogradPlan, plan_winograd, neighbours, emit, cycles=cycles, fit=fit
)
