"""Copy blocks of a contraction's operands, into the order in which the register tile reads them.

    packed[panel][k][j] = B(k, panel * width + j)

B is any expression, so a cast or a view costs nothing here. Lanes beyond the last column hold
harmless numbers, and what is computed from them is never stored.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from tinygrad.codegen.builder import Value, Values
from tinygrad.codegen.cpu.lanes import transpose
from tinygrad.codegen.cpu.tiles.plan import TilePlan, is_flat, main_load
from tinygrad.codegen.emitter import Emitter, Site
from tinygrad.codegen.loops import Piece, Position, Span, ceil_div, for_vectors, nest, repeat
from tinygrad.dtype import widened
from tinygrad.schedule.spec import Expr, extent, load
from tinygrad.uop.index import ZERO, Index, Var, dot, row_major

COLUMNS_AHEAD = 6  # each is a short run on another page, which no prefetcher follows


def depth_offset(spans: Sequence[Span], position: Position) -> Index:
    """The number of a point of the inner axes within its cache block."""
    return dot([position[s.axis] - s.start for s in spans], row_major([s.size for s in spans]))


def _flattened(factor: Expr, spans: Sequence[Span], lanes: int) -> tuple[Expr, Sequence[Span]]:
    """The same block along a single axis, where it is one run of memory."""
    first, *rest = spans
    axes, run = [span.axis for span in spans], math.prod(span.size for span in rest)
    fills_vectors = first.size == first.axis.extent or first.size * run % lanes == 0
    if not (rest and run == extent(axes[1:]) and fills_vectors and is_flat(factor, axes)):
        return factor, spans
    flat = Var(extent(axes))
    index = factor.index.substitute(dict.fromkeys(axes, ZERO)) + Index.of(flat)
    return load(factor.arg, index), [Span(flat, first.start * run, first.size * run)]


class PackedPanels:
    def __init__(self, em: Emitter, plan: TilePlan, factor: Expr) -> None:
        self.em, self.plan, self.factor = em, plan, factor
        self.width, self.depth = plan.vectors * plan.lanes, math.prod(plan.depth)
        self.memory = em.builder.scratch(
            widened(factor.dtype), plan.panels * self.depth * self.width
        )

    def address(self, depth: Index, column: Index) -> Value:
        panel, offset = column // self.width, column % self.width
        return self.em.index((panel * self.depth + depth) * self.width + offset)

    def fill(self, batch: Position, spans: Sequence[Span], columns: Span) -> None:
        fill = self._transposed if self.plan.pack_b == "transpose" else self._copied
        fill(batch, spans, columns)
        em, lanes, size = self.em, self.plan.lanes, columns.axis.extent
        if self.plan.vectors == 1 or ceil_div(size, lanes) % self.plan.vectors == 0:
            return
        used, zero = (
            (columns.length(em) + (lanes - 1)) / lanes,
            em.builder.const(0, self.memory.dtype, lanes),
        )
        terms = (spans[0].length(em) * (self.depth // spans[0].size)).min(self.depth)

        def clear(vector: Index) -> None:
            """Stale bits in the rest of the last panel could be subnormals, which are slow."""
            store = partial(em.builder.store, self.memory, value=zero)
            repeat(em, terms, self.depth, lambda depth: store(self.address(depth, vector * lanes)))

        stop = (used + (self.plan.vectors - 1)) / self.plan.vectors * self.plan.vectors
        repeat(em, stop, self.plan.panels * self.plan.vectors, clear, used)

    def _copied(self, batch: Position, spans: Sequence[Span], columns: Span) -> None:
        em, lanes = self.em, self.plan.lanes

        def row(position: Position, _: Values) -> None:
            def vectors(pieces: list[Piece], _: Values) -> None:
                for offset, count in pieces:
                    here = position | {columns.axis: columns.start + offset}
                    value = Site(em, here, columns.axis, lanes, count).vector(self.factor)
                    em.builder.store(
                        self.memory, self.address(depth_offset(spans, position), offset), value
                    )

            is_plain = self.factor.has_index and self.factor.index.stride(columns.axis) == 1
            for_vectors(em, columns, lanes, self.plan.vectors if is_plain else 1, vectors)

        nest(em, spans, row, position=batch)

    def _transposed(self, batch: Position, spans: Sequence[Span], columns: Span) -> None:
        """B is contiguous along k, so it is read along k and transposed in registers."""
        factor, spans = _flattened(self.factor, spans, self.plan.lanes)
        em, lanes, last = self.em, self.plan.lanes, spans[-1]
        size = columns.axis.extent

        def strip(number: Index) -> None:
            places = [columns.start + number * lanes + i for i in range(lanes)]
            if size % lanes != 0:
                places = [em.bind(em.index(place).min(size - 1), size) for place in places]

            def square(position: Position, piece: Piece) -> None:
                position = position | {last.axis: last.start + piece[0]}
                sites = (
                    Site(em, position | {columns.axis: p}, last.axis, lanes, piece[1])
                    for p in places
                )
                transposed = transpose([site.vector(factor) for site in sites])
                count = lanes if isinstance(piece[1], Value) else piece[1]  # the block has room
                for i, vector in enumerate(transposed[:count]):
                    address = self.address(depth_offset(spans, position) + i, number * lanes)
                    em.builder.store(self.memory, address, vector)

            def line(position: Position, _: Values) -> None:
                for_vectors(em, last, lanes, 1, lambda pieces, _: square(position, pieces[0]))

            nest(em, spans[:-1], line, position=batch)

        repeat(em, (columns.length(em) + (lanes - 1)) / lanes, ceil_div(columns.size, lanes), strip)


class PackedRows:
    """A copy of some rows of an A whose columns lie far apart, with the columns close together."""

    def __init__(self, em: Emitter, plan: TilePlan, factor: Expr) -> None:
        self.em, self.factor, self.lanes = em, factor, plan.lanes
        self.axis = em.kernel.axes[plan.row_axes[0]]
        self.vectors = ceil_div(plan.pack_a * plan.rows, plan.lanes)
        # An odd number of vectors spreads the columns over every cache set. One is slack in front.
        self.stride = (self.vectors + 1 | 1) * plan.lanes
        self.memory = em.builder.scratch(widened(factor.dtype), math.prod(plan.depth) * self.stride)

    def _address(self, depth: Index, row: Index) -> Value:
        return self.em.index(depth * self.stride + row + self.lanes)

    def load(self, depth: Index, row: Index) -> Value:
        return self.em.builder.load(self.memory, self._address(depth, row))

    def fill(self, batch: Position, spans: Sequence[Span], top: Index, count: Value) -> None:
        """The last vector moves back to end with the last row, perhaps into the slack."""
        em, lanes, last = self.em, self.lanes, self.axis.extent - self.lanes
        main = main_load(self.factor)

        def column(position: Position, _: Values) -> None:
            def copy(number: Index) -> None:
                row = em.bind(em.index(top + number * lanes).min(last), last + 1)
                site = Site(em, position | {self.axis: row}, self.axis, lanes)
                if main is not None and (stride := main.index.stride(spans[-1].axis)):
                    site.prefetch(main, em.builder.index(COLUMNS_AHEAD * stride))
                value = site.vector(self.factor)
                em.builder.store(
                    self.memory, self._address(depth_offset(spans, position), row - top), value
                )

            repeat(em, (count + (lanes - 1)) / lanes, self.vectors, copy)

        nest(em, spans, column, position=batch)
