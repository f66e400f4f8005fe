"""What every tiled contraction does around its multiplications, convolutions included.

    for each block of terms:
        the workgroup brings a block of A and one of B into shared memory
        each thread multiplies its part, in registers
    each thread runs the epilogue on its part

On a pipelined target the next blocks are fetched into registers during the multiplication, and go
to a second copy in shared memory, so that no thread waits for memory and one barrier is enough.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from tinygrad.codegen import bits
from tinygrad.codegen.builder import Value, Values
from tinygrad.codegen.emitter import Emitter, Site
from tinygrad.codegen.gpu.threads import below
from tinygrad.codegen.gpu.tiles.plan import Product
from tinygrad.codegen.ir import Code
from tinygrad.codegen.loops import Position, ceil_div, clamped, point_of
from tinygrad.schedule.axes import distances
from tinygrad.schedule.spec import Expr, Kind, extent, walk
from tinygrad.target import GpuTarget
from tinygrad.uop.index import ZERO, Index, Var

LIGHT_EPILOGUE = 24  # expressions; so small an epilogue is unrolled, and the sums stay in registers


def _nearest_step(expr: Expr, axes: Sequence[Var]) -> float:
    """The shortest distance in memory that `expr` reads at, for a step along any of `axes`."""
    loads = (distances(e.index) for e in walk([expr]) if e.kind is Kind.LOAD)
    return min((steps[a] for steps in loads for a in axes if a in steps), default=float("inf"))


def _has_runs(index: Index, axis: Var, length: int) -> bool:
    """Whether each `length` points along `axis` are one aligned run of memory."""
    others = [factor for atom, factor in index.terms.items() if atom is not axis]
    is_aligned = all(n % length == 0 for n in (axis.extent, index.const, *others))
    return index.is_affine and index.stride(axis) == 1 and is_aligned and index.low >= 0


class Factor:
    """One factor on its way through shared memory, `block` of its rows or columns at a time.

    With `keeps_order` the block lies as it does in the buffer; else each term is a row of it.
    """

    def __init__(
        self,
        em: Emitter,
        target: GpuTarget,
        expr: Expr,
        axes: Sequence[int],
        shape: tuple[int, int],
        keeps_order: bool = False,
    ) -> None:
        self.em, self.expr, (self.block, self.depth) = em, expr, shape
        self.axes, inner = [em.kernel.axes[i] for i in axes], em.kernel.inner
        self.size, self.blocks = extent(self.axes), Var(ceil_div(extent(self.axes), self.block))
        # Neighbouring threads fetch in whichever direction the factor is dense.
        self._along_terms = _nearest_step(expr, inner) < _nearest_step(expr, self.axes)
        self._dense_axis = inner[-1] if self._along_terms else self.axes[-1]
        dtype = bits.memory_dtype(expr.dtype)
        widest = (
            max(1, target.vector_bytes // dtype.itemsize)
            if dtype.itemsize >= 4 or keeps_order
            else 1
        )
        self._run = min(widest, self.depth if self._along_terms else self.block)
        is_plain = expr.kind is Kind.LOAD and expr.index.high < expr.arg.size
        if not (is_plain and _has_runs(expr.index, self._dense_axis, self._run)):
            self._run = 1
        # Padding moves each row into other banks than the last, and keeps it aligned.
        self.has_terms_innermost, self.widest = keeps_order and self._along_terms, widest
        rows, length = shape if self.has_terms_innermost else shape[::-1]
        self._stride = ceil_div(length, widest) * widest + widest
        self._copy_size = rows * self._stride
        self.memory = em.builder.shared(dtype, self._copy_size * (1 + target.is_pipelined))

    def address(self, copy: Index, term: Index, offset: Index) -> Value:
        row, column = (offset, term) if self.has_terms_innermost else (term, offset)
        return self.em.index(copy * self._copy_size + row * self._stride + column)

    def _places(self, thread: Index, group_size: int) -> list[tuple[Value, Index, Index]]:
        """For each run that a thread brings: whether it is its own, its term and its offset."""
        count, places = self.block * self.depth // self._run, []
        for first in range(0, count, group_size):
            number = clamped(self.em, thread + first, count) * self._run
            if self._along_terms:
                term, offset = number % self.depth, number // self.depth
            else:
                term, offset = number // self.block, number % self.block
            places.append((below(self.em, thread + first, count), term, offset))
        return places

    def fetch(self, here: Position, block: Index, thread: Index, group_size: int) -> list[Value]:
        """Terms past the end are zeros. Rows past the end repeat the last, and are never stored."""
        em, b, inner, run = self.em, self.em.builder, self.em.kernel.inner, self._run

        def within(number: Index, axes: Sequence[Var]) -> Position:
            unit = run if self._dense_axis in axes else 1
            return point_of(clamped(em, number // unit, extent(axes) // unit) * unit, axes)

        def read(term: Index, offset: Index) -> Value:
            point = (
                here
                | within(here[self.blocks] * self.block + offset, self.axes)
                | within(term, inner)
            )
            site = Site(em, point, self._dense_axis if run > 1 else None, run)
            if self.expr.kind is Kind.LOAD and not self.expr.src:
                value = site.load_bits(self.expr.arg, self.expr.index)
            else:
                value = bits.to_memory(site.value(self.expr), self.expr.dtype)
            is_inside = below(em, term, extent(inner))
            if run == 1 or is_inside.constant:
                return value if is_inside.constant else is_inside.select(value, 0)
            elements = (is_inside.select(b.extract(value, i), 0) for i in range(run))
            return b.pure(Code.PACK, value.dtype, run, *elements)

        return [
            read(block * self.depth + term, offset)
            for _, term, offset in self._places(thread, group_size)
        ]

    def stash(self, values: Values, copy: Index, thread: Index, group_size: int) -> None:
        b = self.em.builder

        def write(value: Value, term: Index, offset: Index) -> None:
            if self._along_terms == self.has_terms_innermost:
                b.store(self.memory, self.address(copy, term, offset), value)
                return
            for i in range(self._run):
                b.store(self.memory, self.address(copy, term + i, offset), b.extract(value, i))

        for value, (is_own, term, offset) in zip(
            values, self._places(thread, group_size), strict=True
        ):
            b.branch(is_own, partial(write, value, term, offset))


class Blocks:
    """The two factors of a product, and the workgroups that cover its result."""

    def __init__(
        self, em: Emitter, target: GpuTarget, rows: Factor, columns: Factor, group_size: int
    ) -> None:
        self.em, self.target, self.group_size = em, target, group_size
        self.rows, self.columns = rows, columns
        batch = [axis for axis in em.kernel.outer if axis not in rows.axes + columns.axes]
        self.grid = [*batch, rows.blocks, columns.blocks]

    def accumulate(
        self,
        here: Position,
        thread: Index,
        multiply: Callable[[Index, Values], Values],
        sums: Values,
    ) -> Values:
        """`multiply` takes the copy in shared memory to read, and the sums so far."""
        em, b, factors = self.em, self.em.builder, (self.rows, self.columns)
        count = ceil_div(extent(em.kernel.inner), self.rows.depth)

        def fetch(block: Index) -> list[Values]:
            return [factor.fetch(here, block, thread, self.group_size) for factor in factors]

        def stash(fetched: list[Values], copy: Index) -> None:
            for factor, values in zip(factors, fetched, strict=True):
                factor.stash(values, copy, thread, self.group_size)
            b.barrier()

        def plain_step(counter: Value, sums: Values) -> Values:
            stash(fetch(em.bind(counter, count)), ZERO)
            sums = multiply(ZERO, sums)
            b.barrier()
            return sums

        def pipelined_step(counter: Value, sums: Values) -> Values:
            block = em.bind(counter, count - 1)
            fetched, sums = fetch(block + 1), multiply(block % 2, sums)
            stash(fetched, (block + 1) % 2)
            return sums

        if not self.target.is_pipelined:
            return b.loop(0, count, plain_step, sums)
        stash(fetch(ZERO), ZERO)
        return multiply(Index(const=(count - 1) % 2), b.loop(0, count - 1, pipelined_step, sums))

    def finish(
        self,
        here: Position,
        sums: Values,
        width: int,
        place: Callable[[Index], tuple[Index, Index]],
    ) -> None:
        """Run the epilogue, as a loop over a private array so that the code stays small.

        The sums come in runs of `width` columns, and `place` says where in the block each lies.
        """
        em, rows, columns = self.em, self.rows, self.columns
        b, kernel = em.builder, em.kernel
        (total,), runs = kernel.reductions, len(sums) // width
        saved = b.scratch(total.dtype, len(sums))
        for i, value in enumerate(sums):
            b.store(saved, b.index(i), value)
        is_whole = all(
            _has_runs(store.index, columns.axes[-1], width)
            and 4 <= width * store.slot.dtype.itemsize <= self.target.vector_bytes
            and store.slot.dtype.itemsize > 1
            for store in kernel.stores
        )
        step = width if is_whole else 1

        def store(first: Index, row: Index, column: Index) -> None:
            column = clamped(em, column // step, columns.size // step) * step
            point = here | point_of(clamped(em, row, rows.size), rows.axes)
            sites = [
                Site(
                    em,
                    point | point_of(column + i, columns.axes),
                    known={total: b.load(saved, em.index(first + i))},
                )
                for i in range(step)
            ]
            if step == 1:
                sites[0].store(kernel.stores)
                return
            values = [
                [bits.to_memory(site.value(s.value), s.slot.dtype) for site in sites]
                for s in kernel.stores
            ]
            for output, run in zip(kernel.stores, values, strict=True):
                address = em.index(output.index.substitute(sites[0].position))
                b.store(
                    em.memory[output.slot], address, b.pure(Code.PACK, run[0].dtype, step, *run)
                )

        def turn(counter: Value, _: Values) -> None:
            first = em.bind(counter, runs * width // step) * step
            row, column = place(first // width)
            row += here[rows.blocks] * rows.block
            column += here[columns.blocks] * columns.block + first % width
            is_inside = below(em, row, rows.size) & below(em, column, columns.size)
            b.branch(is_inside, lambda: store(first, row, column))

        is_light = self.target.is_pipelined and len(kernel.exprs) <= LIGHT_EPILOGUE
        b.loop(0, runs * width // step, turn, unroll=is_light)


def factors_of(em: Emitter, product: Product) -> tuple[Expr, Expr]:
    """The factor with the rows, and the one with the columns."""
    factors = em.kernel.reductions[0].src[0].src
    return factors[1 - product.wide_factor], factors[product.wide_factor]
