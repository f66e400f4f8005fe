"""Where a tile kernel stands as it is emitted: each dim's block, and the memory of each local."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from tinygrad.codegen import bits
from tinygrad.codegen.builder import Value, Values
from tinygrad.codegen.emitter import Count, Emitter, Site
from tinygrad.codegen.ir import Memory
from tinygrad.codegen.loops import Position as Places
from tinygrad.codegen.loops import ceil_div
from tinygrad.codegen.tiling.statements import Access, Local, Nest, Position, Statement, Step
from tinygrad.dtype import INT32, DType, widened
from tinygrad.schedule.spec import Expr, Kind, load, walk
from tinygrad.schedule.tiles import TileParts
from tinygrad.tiling.ir import Leaf
from tinygrad.uop.extent import is_fixed
from tinygrad.uop.index import Index, unravel


def held_as(dtype: DType) -> DType:
    return widened(dtype) if dtype.is_float or dtype.itemsize >= 4 else INT32


class Lanes(NamedTuple):
    """A vector along one of a statement's axes. Unless None, `used` counts the lanes in use."""

    axis: int | None = None
    lanes: int = 1
    used: Count | None = None


SCALAR = Lanes()


class Frame:
    def __init__(self, em: Emitter, sizes: Sequence[int]) -> None:
        self.em, self.b, self.parts, self.sizes = em, em.builder, TileParts(em.kernel), sizes
        self.begin = [self.b.index(0)] * len(sizes)
        self.count = [self.b.index(length) for length in self.parts.lengths]
        self.memory: dict[Local, tuple[Memory, Sequence[int]]] = {}  # and strides

    def is_multiple(self, dim: int, unit: int) -> bool:
        """Whether all blocks of the dim are known to be."""
        length, size = self.parts.lengths[dim], self.sizes[dim]
        if dim in self.parts.bounded or not is_fixed(length):
            return unit == 1
        return (length if size >= length else math.gcd(length, size)) % unit == 0

    # Loops

    @property
    def items(self) -> int:
        return math.prod(self._blocks(self.parts.program.shared_dims))

    def _blocks(self, dims: Sequence[int]) -> list[int]:
        return [ceil_div(self.parts.lengths[dim], self.sizes[dim]) for dim in dims]

    def _enter(self, dim: int, first: Value, stop: Value) -> None:
        size = self.sizes[dim]
        self.begin[dim] = first
        self.count[dim] = (
            self.b.index(size) if self.is_multiple(dim, size) else (stop - first).min(size)
        )

    def run(
        self,
        body: Sequence[Step],
        emit: Callable[[Statement], None],
        for_items: Callable[[Callable[[Index], None]], object],
    ) -> None:
        """`for_items` runs its argument for each of the work items that this thread has."""

        def item(nest: Nest, number: Index) -> None:
            for dim, place in zip(nest.dims, unravel(number, self._blocks(nest.dims)), strict=True):
                first = self.em.index(place * self.sizes[dim])
                self._enter(dim, first, self.b.index(self.parts.lengths[dim]))
            steps(nest.body)

        def steps(body: Sequence[Step]) -> None:
            for step in body:
                if isinstance(step, Statement):
                    emit(step)
                elif step.dims == self.parts.program.shared_dims:
                    for_items(partial(item, step))
                else:
                    self._loop(step.dims, step.bounds, partial(steps, step.body))

        steps(body) if self.parts.program.shared_dims else for_items(lambda _: steps(body))

    def _loop(self, dims: Sequence[int], bounds: Sequence[Local], body: Callable[[], None]) -> None:
        if not dims:
            return body()
        b, size = self.b, self.sizes[dims[0]]
        start, stop = b.index(0), b.index(self.parts.lengths[dims[0]])
        if bounds:
            ends = (b.load(self.memory[local][0], start) for local in bounds)
            start, stop = (x.max(0).min(stop.to(x.dtype)).to(stop.dtype) for x in list(ends))

        def step(turn: Value, _: Values) -> None:
            self._enter(dims[0], start + turn * size, stop)
            self._loop(dims[1:], (), body)

        b.loop(0, (stop - start + (size - 1)) / size, step)

    # Values

    def value(
        self,
        statement: Statement,
        root: Expr,
        point: Mapping[int, Value],
        across: Lanes = SCALAR,
        known: Mapping[Expr, Value] = {},
    ) -> Value:
        """`point` has the place in its block along each axis of the statement."""
        site = Site(self.em, {}, known=known)
        for expr in walk([root], lambda expr: expr not in known):
            if expr.kind is Kind.BLOCK and expr not in known:
                read = self._position if isinstance(expr.arg, Position) else self._read
                site.known[expr] = read(statement, expr, point, across)
        return site.value(root)

    def _position(
        self, statement: Statement, expr: Expr, point: Mapping[int, Value], across: Lanes
    ) -> Value:
        (kind, of), dtype = Position(*expr.arg), expr.dtype
        if kind in (Leaf.BEGIN, Leaf.SIZE):
            return (self.begin if kind is Leaf.BEGIN else self.count)[of].to(dtype)
        first = point[of] + self.begin[statement.dims[of]] if kind is Leaf.INDEX else point[of]
        offsets = self.b.lane_numbers(across.lanes, dtype) if of == across.axis else 0
        return first.to(dtype) + offsets

    def _read(
        self, statement: Statement, expr: Expr, point: Mapping[int, Value], across: Lanes
    ) -> Value:
        access: Access = expr.arg
        if isinstance(access.array, Local):
            lanes = across.lanes if across.axis in access.axes else 1
            stored = self.b.load(*self._address(access.array, access, point), lanes)
            return stored.to(widened(expr.dtype))
        store = self.parts.stores.get(access.array)
        own = load(store.slot, store.index) if store else self.parts.operands[access.array]
        return self._site(statement, access.array, access, point, across).value(own)

    def prefetch(
        self, statement: Statement, access: Access, point: Mapping[int, Value], ahead: int
    ) -> None:
        """What lies `ahead` elements beyond this one of an input."""
        if (
            isinstance(access.array, int)
            and (own := self.parts.operands[access.array]).kind is Kind.LOAD
        ):
            self._site(statement, access.array, access, point, SCALAR).prefetch(
                own, self.b.index(ahead)
            )

    def write(
        self, statement: Statement, point: Mapping[int, Value], value: Value, across: Lanes = SCALAR
    ) -> None:
        target, value = statement.target, self.b.splat(value, across.lanes)
        if isinstance(target.array, Local):
            value = bits.round_to(value, target.array.dtype) if statement.reduction else value
            memory, address = self._address(target.array, target, point)
            self.b.store(memory, address, value.to(memory.dtype))
        else:
            store = self.parts.stores[target.array]
            site = self._site(statement, target.array, target, point, across)
            site.write(store.slot, store.index, value)

    def _address(
        self, local: Local, access: Access, point: Mapping[int, Value]
    ) -> tuple[Memory, Value]:
        memory, strides = self.memory[local]
        terms = [point[axis] * stride for axis, stride in zip(access.axes, strides, strict=True)]
        return memory, sum(sorted(terms, key=lambda term: term.block.depth), self.b.index(0))

    def _site(
        self,
        statement: Statement,
        operand: int,
        access: Access,
        point: Mapping[int, Value],
        across: Lanes,
    ) -> Site:
        places, along = Places(), None
        for var, (axis, offset) in zip(self.parts.axes[operand], access.entries, strict=True):
            places[var] = Index(const=offset)
            if axis is not None:
                dim, is_whole = statement.dims[axis], axis == across.axis and across.used is None
                room = self.parts.lengths[dim] - (across.lanes - 1) * is_whole
                places[var] += self.em.bind(self.begin[dim] + point[axis], room)
                along = var if axis == across.axis else along
        return Site(self.em, places, along, *(across[1:] if along else ()))
