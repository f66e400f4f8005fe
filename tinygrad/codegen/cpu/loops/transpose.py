"""Emit a map whose accesses do not all run along one axis, such as a transposing copy.

    for each block of `down` by `across` points:
        copy what is read along `down` to scratch memory, and transpose it
        compute the block along `across`
        transpose what is to be written along `down`, and copy it out

So every load and store is a whole vector, and none gathers its lanes one by one.
"""

from __future__ import annotations

from collections.abc import Callable

from tinygrad.codegen.builder import Value, Values
from tinygrad.codegen.cpu.lanes import transpose
from tinygrad.codegen.cpu.loops.plan import LoopPlan, is_transposed
from tinygrad.codegen.emitter import Emitter, Site
from tinygrad.codegen.loops import (
    Blocks,
    Piece,
    Position,
    Span,
    ceil_div,
    for_items,
    for_vectors,
    nest,
    repeat,
)
from tinygrad.dtype import DType, widened
from tinygrad.schedule.spec import TRUE, Kind
from tinygrad.uop.index import ZERO, Index


class TransposeBuffer:
    """A block in scratch memory that is written by rows and then read by columns."""

    def __init__(self, em: Emitter, dtype: DType, lanes: int, rows: int, columns: int) -> None:
        self.em, self.lanes = em, lanes
        self.rows, self.columns = (ceil_div(size, lanes) * lanes for size in (rows, columns))
        self.before, self.after = (
            em.builder.scratch(widened(dtype), self.rows * self.columns) for _ in range(2)
        )

    def put(self, row: Index, column: Index, vector: Value) -> None:
        self.em.builder.store(self.before, self.em.index(row * self.columns + column), vector)

    def get(self, row: Index, column: Index) -> Value:
        return self.em.builder.load(self.after, self.em.index(column * self.rows + row), self.lanes)

    def clear(self) -> None:
        zero = self.em.builder.const(0, self.before.dtype, self.lanes)
        count = self.before.size // self.lanes
        repeat(self.em, count, count, lambda i: self.put(ZERO, i * self.lanes, zero))

    def transpose(self) -> None:
        em, b, lanes = self.em, self.em.builder, self.lanes
        across = self.columns // lanes

        def square(number: Index) -> None:
            row, column = number // across * lanes, number % across * lanes
            places = (em.index((row + i) * self.columns + column) for i in range(lanes))
            for i, vector in enumerate(transpose([b.load(self.before, p, lanes) for p in places])):
                b.store(self.after, em.index((column + i) * self.rows + row), vector)

        squares = self.rows // lanes * across
        repeat(em, squares, squares, square)


def sweep(
    em: Emitter,
    position: Position,
    rows: Span,
    columns: Span,
    lanes: int,
    body: Callable[[Site, Index, Index], None],
) -> None:
    """Walk a block by vectors along its columns. `body` also gets their place in the block."""

    def line(row: Index) -> None:
        def vector(pieces: list[Piece], _: Values) -> None:
            ((column, count),) = pieces
            here = position | {rows.axis: rows.start + row, columns.axis: columns.start + column}
            body(Site(em, here, columns.axis, lanes, count), row, column)

        for_vectors(em, columns, lanes, 1, vector)

    repeat(em, rows.length(em), rows.size, line)


def emit_transposed(em: Emitter, plan: LoopPlan) -> int:
    kernel, lanes = em.kernel, plan.lanes
    blocks = Blocks([kernel.axes[i] for i in plan.order], plan.block)
    axes, (height, width) = blocks.axes[-2:], plan.block[-2:]
    loads = {
        expr: TransposeBuffer(em, expr.dtype, lanes, width, height)
        for expr in kernel.exprs
        if expr.kind is Kind.LOAD and is_transposed(expr.arg, expr.index, *axes)
    }
    stores = {
        store: TransposeBuffer(em, store.slot.dtype, lanes, height, width)
        for store in kernel.stores
        if store.valid is TRUE and is_transposed(store.slot, store.index, *axes)
    }

    def read(site: Site, row: Index, column: Index) -> None:
        for expr, table in loads.items():
            table.put(row, column, site.vector(expr))

    def compute(site: Site, row: Index, column: Index) -> None:
        site.known |= {expr: table.get(column, row) for expr, table in loads.items()}
        for store, table in stores.items():
            table.put(row, column, site.vector(store.value))
        site.store([store for store in kernel.stores if store not in stores])

    def write(site: Site, row: Index, column: Index) -> None:
        for store, table in stores.items():
            site.write(store.slot, store.index, table.get(column, row))

    def item(number: Index) -> None:
        *others, down, across = blocks.spans(number)

        def block(position: Position, _: Values) -> None:
            if loads:
                sweep(em, position, across, down, lanes, read)
            for table in loads.values():
                table.transpose()
            sweep(em, position, down, across, lanes, compute)
            for table in stores.values():
                table.transpose()
            if stores:
                sweep(em, position, across, down, lanes, write)

        nest(em, others, block)

    return for_items(em, blocks.count, item)
