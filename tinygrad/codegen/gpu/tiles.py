"""Emit a contraction, convolutions included, through shared memory and register tiles.

    for each block of terms:
        the workgroup loads a block of A and one of B into shared memory
        each thread multiplies its rows by its columns, in registers
    each thread runs the epilogue on its tile

A thread's rows and columns are interleaved with those of its neighbours, so that reads of shared
memory meet no bank twice and stores to the result are coalesced.
"""

from __future__ import annotations

from collections.abc import Sequence

from tinygrad.codegen.builder import Values
from tinygrad.codegen.emitter import Emitter, Site
from tinygrad.codegen.gpu.plan import MAX_SERIAL_TERMS, TilePlan, nearest_step
from tinygrad.codegen.gpu.threads import Launch, below, clamped, if_below, position
from tinygrad.codegen.ir import Value
from tinygrad.codegen.loops import Position, ceil_div, repeat
from tinygrad.schedule.spec import Expr, extent
from tinygrad.uop.index import Index, Var


class _Side:
    """One factor of the product, with the rows or the columns that only it has."""

    def __init__(
        self, em: Emitter, plan: TilePlan, factor: Expr, axes: Sequence[int], which: int
    ) -> None:
        self.em, self.plan, self.factor = em, plan, factor
        self.axes = [em.kernel.axes[i] for i in axes]
        self.threads, self.registers = plan.threads[which], plan.registers[which]
        self.size, self.block = extent(self.axes), self.threads * self.registers
        self.blocks = Var(ceil_div(self.size, self.block))
        self.stride = self.block + 1  # so that a column of the block falls into different banks
        self.memory = em.builder.shared(factor.dtype, plan.depth * self.stride)

    def fill(self, here: Position, first_term: Index, thread: Index) -> None:
        """Neighbouring threads go whichever way the factor is dense in."""
        em, depth, inner = self.em, self.plan.depth, self.em.kernel.inner
        count, group_size = self.block * depth, self.plan.threads[0] * self.plan.threads[1]
        along_terms = nearest_step(self.factor, list(inner)) < nearest_step(self.factor, self.axes)

        def copy(number: Index) -> None:
            if along_terms:
                term, offset = number % depth, number // depth
            else:
                term, offset = number // self.block, number % self.block
            point = position(
                clamped(em, here[self.blocks] * self.block + offset, self.size), self.axes
            )
            point |= position(clamped(em, first_term + term, extent(inner)), inner)
            value = Site(em, here | point).value(self.factor)
            value = below(em, first_term + term, extent(inner)).select(value, 0)
            em.builder.store(self.memory, em.index(term * self.stride + offset), value)

        turns = ceil_div(count, group_size)
        repeat(em, turns, turns, lambda turn: if_below(em, turn * group_size + thread, count, copy))

    def read(self, term: Index, own: Index) -> list[Value]:
        places = (term * self.stride + own + i * self.threads for i in range(self.registers))
        return [self.em.builder.load(self.memory, self.em.index(place)) for place in places]


def emit_tiles(em: Emitter, plan: TilePlan) -> Launch:
    b, kernel = em.builder, em.kernel
    (total,) = kernel.reductions
    factors = total.src[0].src
    rows = _Side(em, plan, factors[1 - plan.wide_factor], plan.row_axes, 0)
    columns = _Side(em, plan, factors[plan.wide_factor], plan.column_axes, 1)
    batch = [axis for axis in kernel.outer if axis not in rows.axes + columns.axes]
    grid, blocks = [*batch, rows.blocks, columns.blocks], ceil_div(extent(kernel.inner), plan.depth)
    tile_size, run_blocks = rows.registers * columns.registers, MAX_SERIAL_TERMS // plan.depth
    runs = ceil_div(blocks, run_blocks)

    def group(number: Index, thread: Index) -> None:
        here, own_row, own_column = (
            position(number, grid),
            thread // columns.threads,
            thread % columns.threads,
        )

        def multiply(counter: Value, sums: Values) -> Values:
            term, old = em.bind(counter, plan.depth), iter(sums)
            right = columns.read(term, own_column)
            return [b.fma(x, y, next(old)) for x in rows.read(term, own_row) for y in right]

        def block(counter: Value, sums: Values) -> Values:
            for side in (rows, columns):
                side.fill(here, em.bind(counter, blocks) * plan.depth, thread)
            b.barrier()
            sums = b.loop(0, plan.depth, multiply, sums)
            b.barrier()
            return sums

        # The epilogue is a loop over a private array, so that the tile's size does not multiply it.
        saved = b.scratch(total.dtype, tile_size)
        places, zero = [b.index(i) for i in range(tile_size)], b.const(0, total.dtype)

        def run(counter: Value, _: Values) -> None:
            """A long sum starts afresh every so often, which bounds its rounding error."""
            first = counter * run_blocks
            stop = (first + run_blocks).min(blocks) if runs > 1 else blocks
            sums = b.loop(first, stop, block, [zero] * tile_size)
            for place, value in zip(places, sums, strict=True):
                b.store(saved, place, b.load(saved, place) + value if runs > 1 else value)

        for place in places if runs > 1 else ():
            b.store(saved, place, zero)
        b.loop(0, runs, run)

        def finish(i: Index) -> None:
            row = here[rows.blocks] * rows.block + i // columns.registers * rows.threads + own_row
            column = (
                here[columns.blocks] * columns.block
                + i % columns.registers * columns.threads
                + own_column
            )

            def store() -> None:
                point = position(clamped(em, row, rows.size), rows.axes)
                point |= position(clamped(em, column, columns.size), columns.axes)
                Site(em, here | point, known={total: b.load(saved, em.index(i))}).store(
                    kernel.stores
                )

            b.branch(below(em, row, rows.size) & below(em, column, columns.size), store)

        repeat(em, tile_size, tile_size, finish)

    return Launch(extent(grid), rows.threads * columns.threads, group)
