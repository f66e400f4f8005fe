"""Emit a tile kernel: each statement is a loop nest over vectors, and locals lie in scratch memory.

A local has room for whole vectors, so only what touches an operand or sums its lanes needs a mask.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import TypeAlias, cast

from tinygrad.codegen import steps
from tinygrad.codegen.builder import Value, Values
from tinygrad.codegen.cpu.lanes import fold_lanes, transpose
from tinygrad.codegen.cpu.microkernel import add_outer_product
from tinygrad.codegen.cpu.tiling.plan import (
    Arrangement,
    BlockPlan,
    cycles,
    fit,
    neighbours,
    plain,
    plan_blocks,
)
from tinygrad.codegen.cpu.tuning import arithmetic
from tinygrad.codegen.emitter import Count, Emitter
from tinygrad.codegen.family import Family
from tinygrad.codegen.loops import for_items, repeat
from tinygrad.codegen.tiling.frame import SCALAR, Frame, Lanes, held_as
from tinygrad.codegen.tiling.statements import Local, Statement, locals_in
from tinygrad.dtype import widened
from tinygrad.schedule.materialize import CHEAP
from tinygrad.schedule.spec import Anchor, Expr

ACCUMULATORS = 4  # of a cheap reduction, whose steps would else wait for each other
ROWS_AHEAD = 8

Point: TypeAlias = Mapping[int, Value]


def emit(em: Emitter, plan: BlockPlan) -> int:
    kernel = _Kernel(em, plan)
    kernel.clear_spare_lanes()
    kernel.run(kernel.arranged.body, kernel.statement, partial(for_items, em, kernel.items))
    return kernel.items


class _Kernel(Frame):
    def __init__(self, em: Emitter, plan: BlockPlan) -> None:
        super().__init__(em, plan.sizes)
        self.lanes, self.arranged = plan.lanes, Arrangement(self.parts, plan)
        for local in locals_in(self.arranged.body):
            size, strides = self.arranged.layout(local)
            self.memory[local] = self.b.scratch(held_as(local.dtype), size), strides

    def clear_spare_lanes(self) -> None:
        """A register tile may read past a block's end. Stale bits could be slow subnormals."""
        spare: dict[Local, None] = {}
        for x, (_, _, vectors) in self.arranged.tiles.items():
            lane = self.arranged.lane_axis(x) or 0
            if vectors > 1 and not self.is_multiple(x.dims[lane], vectors * self.lanes):
                spare |= {read.arg.array: None for read in x.reads if lane in read.arg.axes}
        for memory, _ in map(self.memory.__getitem__, spare):
            zero, count = self.b.const(0, memory.dtype, self.lanes), memory.size // self.lanes
            store = partial(self.b.store, memory, value=zero)
            repeat(self.em, count, count, lambda i: store(self.em.index(i * self.lanes)))  # noqa: B023

    def statement(self, x: Statement) -> None:
        lane = self.arranged.lane_axis(x)
        if axes := self.arranged.transposed_axes(x):
            inner, body = axes, partial(self._transpose, x, *axes)
        elif tile := self.arranged.tiles.get(x):
            inner, body = (lane or 0, tile[0]), partial(self._multiply, x, lane or 0, *tile)
        else:
            return self._map(x, lane)
        self._nest(x, [a for a in x.kept if a not in inner], {}, lambda point, _: body(point))

    def _nest(
        self,
        x: Statement,
        axes: Sequence[int],
        point: Point,
        body: Callable[[Point, Values], Values | None],
        carried: Values = (),
    ) -> Values:
        if not axes:
            return body(point, carried) or ()

        def step(place: Value, carried: Values) -> Values:
            return self._nest(x, axes[1:], {**point, axes[0]: place}, body, carried)

        return self.b.loop(0, self.count[x.dims[axes[0]]], step, carried)

    def _vectors(
        self, x: Statement, axis: int, is_exact: bool, body: Callable[[Value, Lanes], None]
    ) -> None:
        lanes, dim = self.lanes, x.dims[axis]
        if is_exact and self.sizes[dim] < lanes:
            whole = self.b.index(0)
        else:
            whole = (self.count[dim] + (lanes - 1) * (not is_exact)) / lanes
        self.b.loop(0, whole, lambda n, _: body(n * lanes, Lanes(axis, lanes)))
        if is_exact:
            self._rest(x, axis, lambda place, across, _: body(place, across), ())

    def _rest(
        self,
        x: Statement,
        axis: int,
        body: Callable[[Value, Lanes, Values], Values | None],
        carried: Values,
    ) -> Values:
        """The vector at the end of a block, if that is not whole."""
        if self.is_multiple(x.dims[axis], self.lanes):
            return carried
        count = self.count[x.dims[axis]]
        left = count & (self.lanes - 1)
        across = Lanes(axis, self.lanes, left if left.constant is None else int(left.constant))
        return self.b.branch(
            left.ne(0), lambda: body(count - left, across, carried), lambda: carried
        )

    def _map(self, x: Statement, lane: int | None) -> None:
        others = [axis for axis in x.kept if axis != lane]
        rows = [axis for axis in others if self.sizes[x.dims[axis]] > ROWS_AHEAD]

        def at(point: Point, across: Lanes) -> None:
            known = {total: self._reduce(x, total, point, across)} if (total := x.reduction) else {}
            self.write(x, point, self.value(x, x.value, point, across, known), across)
            is_copy = x.value in x.reads and rows  # of short runs, which no prefetcher follows
            if is_copy and (stride := self.arranged.strides(x.value.arg).get(rows[-1])):
                self.prefetch(x, x.value.arg, point, ROWS_AHEAD * stride)

        if lane is None or lane not in x.kept:
            self._nest(x, others, {}, lambda point, _: at(point, SCALAR))
            return
        accesses = (x.target, *(read.arg for read in x.reads))
        is_exact = any(isinstance(own.array, int) and lane in own.axes for own in accesses)
        # A few vectors would make a short loop, so then it goes outside.
        is_short = not is_exact and self.sizes[x.dims[lane]] <= ACCUMULATORS * self.lanes
        outer, inner = ([], others) if is_short else (others, [])

        def row(point: Point, _: Values) -> None:
            def vector(place: Value, across: Lanes) -> None:
                self._nest(x, inner, {**point, lane: place}, lambda own, _: at(own, across))

            self._vectors(x, lane, is_exact, vector)

        self._nest(x, outer, {}, row)

    def _reduce(self, x: Statement, total: Expr, point: Point, across: Lanes) -> Value:
        b, lane = self.b, self.arranged.lane_axis(x)
        *outer, last = sorted(range(len(x.kept), len(x.dims)), key=lambda axis: axis == lane)
        across, unit = (Lanes(lane, self.lanes), self.lanes) if last == lane else (across, 1)
        (start,) = steps.starting_totals(self.em, [total], across.lanes)
        width = ACCUMULATORS if arithmetic(x.exprs) <= CHEAP else 1
        width = max(1, min(width, self.sizes[x.dims[last]] // unit))
        count = self.count[x.dims[last]] / unit if self.sizes[x.dims[last]] >= unit else b.index(0)

        def row(point: Point, totals: Values) -> Values:
            def term(place: Value, across: Lanes) -> Value:
                return self.value(x, total.src[0], {**point, last: place}, across)

            def add(first: Value, totals: Values) -> Values:
                terms = (term((first + i) * unit, across) for i in range(len(totals)))
                return list(map(partial(steps.combine, total), totals, terms))

            def rest(place: Value, own: Lanes, totals: Values) -> Values:
                used = b.first_lanes(cast(Count, own.used), own.lanes)
                return [steps.combine(total, totals[0], used.select(term(place, own), start))]

            first, *others = b.loop(0, count / width, lambda n, own: add(n * width, own), totals)
            found: Values = [first]
            if not self.is_multiple(x.dims[last], width * unit) and width > 1:
                found = b.loop(count / width * width, count, add, found)
            return [*(self._rest(x, last, rest, found) if last == lane else found), *others]

        totals = self._nest(x, outer, point, row, [start] * width)
        if last == lane:
            return fold_lanes(total.arg, totals)
        return reduce(partial(steps.combine, total), totals)

    def _clamped(self, dim: int, first: Value, count: int) -> list[Value]:
        """Rows past the end of a block repeat the last, and so give it the same values."""
        rows = [first + i for i in range(count)]
        if self.is_multiple(dim, count):
            return rows
        return [first, *(row.min(self.count[dim] - 1) for row in rows[1:])]

    def _multiply(
        self, x: Statement, lane: int, row: int, rows: int, vectors: int, point: Point
    ) -> None:
        b, across, depth = self.b, Lanes(lane, self.lanes), len(x.kept)
        narrow, wide = sorted(x.factors, key=lambda factor: lane in factor.arg.axes)
        width, total = vectors * self.lanes, x.reduction or x.value

        def tile(panel: Value, number: Value) -> None:
            places = self._clamped(x.dims[row], number * rows, rows)
            columns = [panel * width + i * self.lanes for i in range(vectors)]

            def step(k: Value, sums: Values) -> Values:
                here = {**point, depth: k}
                loaded = [self.value(x, wide, here | {lane: n}, across) for n in columns]
                scalars = (self.value(x, narrow, here | {row: m}) for m in places)
                return add_outer_product(scalars, loaded, sums)

            b.free_registers()
            zeros = [b.const(0, total.dtype, self.lanes)] * (rows * vectors)
            sums = b.loop(0, self.count[x.dims[depth]], step, zeros)
            points = [{**point, row: m, lane: n} for m in places for n in columns]
            results = [
                self.value(x, x.value, own, across, {total: found})
                for own, found in zip(points, sums, strict=True)
            ]
            for own, result in zip(points, results, strict=True):
                self.write(x, own, result, across)

        panels = (self.count[x.dims[lane]] + (width - 1)) / width
        tiles = (self.count[x.dims[row]] + (rows - 1)) / rows
        b.loop(0, panels, lambda p, _: b.loop(0, tiles, lambda t, _: tile(p, t)))

    def _transpose(self, x: Statement, read: int, written: int, point: Point) -> None:
        """By squares, which are read along one axis and written along the other."""
        b, lanes, dtype = self.b, self.lanes, held_as(x.value.dtype)
        square = b.scratch(dtype, lanes * lanes)

        def strip(first: Value, down: Lanes) -> None:
            places = self._clamped(x.dims[written], first, lanes)

            def block(start: Value, across: Lanes) -> None:
                points = ({**point, written: place, read: start} for place in places)
                rows = [b.splat(self.value(x, x.value, p, across).to(dtype), lanes) for p in points]

                def put(i: Value | int, vector: Value) -> None:
                    own = {**point, written: first, read: start + i}
                    self.write(x, own, vector.to(widened(x.value.dtype)), down)

                if across.used is None and down.used is None:
                    for i, vector in enumerate(transpose(rows)):
                        put(i, vector)
                    return
                for i, vector in enumerate(transpose(rows)):
                    b.store(square, b.index(i * lanes), vector)
                count = lanes if across.used is None else across.used
                b.loop(0, count, lambda i, _: put(i, b.load(square, i * lanes, lanes)))

            self._vectors(x, read, True, block)

        self._vectors(x, written, isinstance(x.target.array, int), strip)


BLOCKS = Family({Anchor.TILE}, BlockPlan, plan_blocks, neighbours, emit, plain, cycles, fit)
