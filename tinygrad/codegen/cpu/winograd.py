"""Emit a 3x3 convolution as Winograd's F(2x2, 3x3): 16 products for four outputs, in place of 36.

    for each work item (some patches of 2x2 outputs, a panel of features):
        for each cache block of channels:
            transform the filters
            for each register tile of patches:
                transform their 4x4 inputs; multiply 16 pairs of matrices; transform back

The transforms only add, subtract and halve. They would turn an infinity into NaN, so a result that
is not finite is computed again as a plain sum. (Winograd, 1980; Lavin and Gray, 2016.)
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import product

from tinygrad.codegen.builder import Values
from tinygrad.codegen.cpu.microkernel import multiply
from tinygrad.codegen.cpu.plan import WinogradPlan
from tinygrad.codegen.cpu.plan_winograd import OUTPUTS, PRODUCTS, patch_axes
from tinygrad.codegen.emitter import Emitter, Site
from tinygrad.codegen.ir import Value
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
    repeat,
)
from tinygrad.codegen.steps import accumulate
from tinygrad.dtype import BOOL, FLOAT32
from tinygrad.errors import CompilerError
from tinygrad.schedule.stencil import TAPS, Stencil, find_stencil
from tinygrad.uop.index import ZERO, Index, Var, unravel


def _spread_filter(g: Values) -> Values:
    outer = g[0] + g[2]
    return [g[0], (outer + g[1]) * 0.5, (outer - g[1]) * 0.5, g[2]]


def _spread_input(d: Values) -> Values:
    return [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]]


def _collect(m: Values) -> Values:
    return [m[0] + m[1] + m[2], m[1] - m[2] - m[3]]


def _both_ways(transform: Callable[[Values], Values], square: Values) -> Values:
    """Apply a transform to the rows of a square and then to its columns."""
    side = math.isqrt(len(square))
    rows = [transform(square[i : i + side]) for i in range(0, len(square), side)]
    columns = [transform(column) for column in zip(*rows, strict=True)]
    return [value for row in zip(*columns, strict=True) for value in row]


def emit_winograd(em: Emitter, plan: WinogradPlan) -> int:
    if (stencil := find_stencil(em.kernel)) is None:
        raise CompilerError(f"{plan} is for a 3x3 convolution")
    convolution = _Convolution(em, plan, stencil)
    for_items(em, convolution.items.count, convolution.item)
    return convolution.items.count


class _Matrices:
    """Sixteen matrices in scratch memory. A gap between them spreads them over the cache's sets."""

    def __init__(self, em: Emitter, rows: int, columns: int, lanes: int) -> None:
        self.em, self.lanes, self.columns = em, lanes, ceil_div(columns, lanes) * lanes
        self.stride = (rows * self.columns // lanes | 1) * lanes
        self.memory = em.builder.scratch(FLOAT32, PRODUCTS * self.stride)

    def _address(self, matrix: Index | int, row: Index | int, column: Index | int) -> Value:
        return self.em.index(ZERO + matrix * self.stride + row * self.columns + column)

    def load(self, matrix: Index | int, row: Index | int, column: Index | int, lanes: int) -> Value:
        return self.em.builder.load(self.memory, self._address(matrix, row, column), lanes)

    def store(self, matrix: Index | int, row: Index | int, column: Index | int, x: Value) -> None:
        self.em.builder.store(self.memory, self._address(matrix, row, column), x)

    def clear(self) -> None:
        zero, count = self.em.builder.const(0, FLOAT32, self.lanes), self.memory.size // self.lanes
        repeat(self.em, count, count, lambda i: self.store(0, 0, i * self.lanes, zero))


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
            min(plan.tiles, tiles.extent),
        ]
        self.items = Blocks([*batch, self.column, tiles], sizes)
        self.depths = Blocks([stencil.channel], [plan.depth])
        self.filters = _Matrices(em, plan.depth, self.width, plan.lanes)
        self.inputs = _Matrices(em, plan.rows, plan.depth, plan.lanes)
        self.products = _Matrices(em, plan.rows, self.width, plan.lanes)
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
            self._transform_filters(batch, channels, columns)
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

                repeat(em, rows, rows, lambda i: self._transform_inputs(batch, channels, first, i))
                repeat(
                    em,
                    PRODUCTS,
                    PRODUCTS,
                    lambda matrix: self._multiply(matrix, channels, start, local),
                )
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

    def _for_vectors(self, span: Span, body: Callable[[Index, int], None]) -> None:
        def step(pieces: Sequence[Piece], _: Values) -> None:
            body(*pieces[0])

        for_vectors(self.em, span, self.plan.lanes, 1, step)

    def _transform_filters(self, batch: Position, channels: Span, columns: Span) -> None:
        em, stencil = self.em, self.stencil

        def channel(local: Index) -> None:
            def vector(offset: Index, count: int) -> None:
                here = batch | {
                    channels.axis: channels.start + local,
                    self.column: columns.start + offset,
                }
                taps = (
                    dict(zip(stencil.taps, (ZERO + i, ZERO + j), strict=True))
                    for i, j in product(range(3), repeat=2)
                )
                sites = (Site(em, here | tap, self.column, self.plan.lanes, count) for tap in taps)
                spread = _both_ways(
                    _spread_filter, [site.vector(stencil.filters) for site in sites]
                )
                for matrix, value in enumerate(spread):
                    self.filters.store(matrix, local, offset, value)

            self._for_vectors(columns, vector)

        repeat(em, channels.length(em), channels.size, channel)

    def _transform_inputs(self, batch: Position, channels: Span, first: Index, row: Index) -> None:
        stencil, patch = self.stencil, batch | self._patch(first + row)
        # The fourth input is the last tap of the second output, which an odd size may lack.
        lines = [
            [*({tap: ZERO + i} for i in range(3)), {place: second, tap: ZERO + 2}]
            for place, tap in zip(stencil.places, stencil.taps, strict=True)
            for second in [clamped(self.em, patch[place] + 1, place.extent)]
        ]

        def vector(offset: Index, count: int) -> None:
            here = patch | {channels.axis: channels.start + offset}
            sites = (
                Site(self.em, here | down | across, channels.axis, self.plan.lanes, count)
                for down, across in product(*lines)
            )
            spread = _both_ways(_spread_input, [site.vector(stencil.image) for site in sites])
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

    def _sum_address(self, place: Index, output: Index | int, offset: Index) -> Value:
        return self.em.index((place * OUTPUTS + output) * self.width + offset)

    def _add_to_sums(self, row: Index, place: Index, turn: Index) -> None:
        b, lanes, is_first = self.b, self.plan.lanes, self.em.index(turn).eq(0)

        def vector(number: Index) -> None:
            products = [self.products.load(i, row, number * lanes, lanes) for i in range(PRODUCTS)]
            for output, value in enumerate(_both_ways(_collect, products)):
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

            def vector(offset: Index, count: int) -> None:
                here = position | {self.column: columns.start + offset}
                quick = b.load(self.sums, self._sum_address(place, number, offset), lanes)
                (value,) = b.branch(
                    b.any((quick - quick).ne(0)),
                    lambda: self._plain_sum(here, count, quick),
                    lambda: [quick],
                )
                Site(em, here, self.column, lanes, count, {total: value}).store(em.kernel.stores)

            exists = b.const(True, BOOL)
            for axis in (down, across):
                if axis.extent % 2:
                    exists &= em.index(position[axis]) < axis.extent
            b.branch(exists, lambda: self._for_vectors(columns, vector))

        repeat(em, OUTPUTS, OUTPUTS, output)

    def _plain_sum(self, here: Position, count: int, quick: Value) -> Values:
        """Lanes that are finite keep their value, so that none depends on its neighbours."""
        em, lanes = self.em, self.plan.lanes

        def step(position: Position, totals: Values) -> Values:
            site = Site(em, position, self.column, lanes, count)
            return accumulate(site, em.kernel.reductions, totals)

        spans = [Span.whole(axis) for axis in em.kernel.inner]
        (plain,) = nest(em, spans, step, [self.b.const(0, FLOAT32, lanes)], here)
        return [(quick - quick).ne(0).select(plain, quick)]
