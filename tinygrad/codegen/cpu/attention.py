"""Attention with an online softmax, so that only one block of scores exists at a time.

    for each work item (a batch element, some queries):
        pack the queries
        for each block of the keys that they can see:
            scores = keys @ queries;  weights = exp(scores - the largest so far)
            results = results * (what the new largest takes away) + values.T @ weights

Queries lie across the lanes. So keys and values are broadcast from where they are, with no packing,
and each lane has a softmax of its own. (Milakov and Gimelshein, 2018; Dao et al., 2022.)
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce

from tinygrad.codegen import elementwise, maths
from tinygrad.codegen.builder import Value, Values
from tinygrad.codegen.cpu.loops.transpose import TransposeBuffer
from tinygrad.codegen.cpu.microkernel import multiply
from tinygrad.codegen.cpu.tuning import MAX_SERIAL_TERMS, register_tiles, scaled
from tinygrad.codegen.emitter import Count, Emitter, Site
from tinygrad.codegen.family import Family, Plan, as_it_is
from tinygrad.codegen.ir import Memory
from tinygrad.codegen.loops import (
    Blocks,
    Piece,
    Position,
    Span,
    ceil_div,
    clamped,
    for_items,
    for_vectors,
    repeat,
)
from tinygrad.codegen.steps import attention_parts
from tinygrad.schedule.spec import Anchor, Kernel, extent
from tinygrad.target import CpuTarget
from tinygrad.uop.extent import always, is_fixed
from tinygrad.uop.index import ZERO, Index, Var
from tinygrad.uop.ops import Op

MAX_ROWS = 12  # of a register tile: each needs an address register
TILES_PER_BLOCK = 16  # a block's weights stay in L1, and it outlasts rescaling the results


@dataclass(frozen=True)
class AttentionPlan:
    """A work item is `vectors` vectors of queries. A register tile has `rows` keys or columns."""

    across: int | None  # the axis of the queries, unless each has keys of its own
    lanes: int
    vectors: int
    rows: int
    keys: int  # in one block of the online softmax


def plan_attention(kernel: Kernel, target: CpuTarget) -> AttentionPlan:
    _, dot, value, _ = attention_parts(kernel)
    per_batch = kernel.depends[dot.src[1]] | kernel.depends[value]
    free = [axis for axis in kernel.outer if axis not in per_batch]
    across = max(free, key=lambda axis: axis.extent, default=None)
    lanes = target.vector_bytes // dot.dtype.itemsize
    place = None if across is None else kernel.axes.index(across)
    vectors = min(target.registers // 8, ceil_div(across.extent if across else 1, lanes))
    rows = min(MAX_ROWS, (target.registers - 2) // vectors - 1)
    if target.name == "neon":  # LLVM loads the scalars of all rows first, into a register each
        rows = min(rows, (target.registers - vectors) // (vectors + 1))
    return AttentionPlan(place, lanes, vectors, rows, rows * TILES_PER_BLOCK)


def plain(kernel: Kernel, target: CpuTarget) -> AttentionPlan:
    across = plan_attention(kernel, target).across
    return AttentionPlan(across, lanes=1, vectors=1, rows=1, keys=TILES_PER_BLOCK**2)


def cycles(kernel: Kernel, plan: Plan) -> float:
    keys, depth, columns = (axis.extent for axis in kernel.inner)
    return keys * (depth + columns) * extent(kernel.outer) // int(plan.lanes)


def neighbours(kernel: Kernel, plan: AttentionPlan, target: CpuTarget) -> Iterator[Plan]:
    """A block of keys is a whole number of tiles."""
    queries = 1 if plan.across is None else kernel.axes[plan.across].extent
    for rows, vectors in register_tiles(plan.rows, plan.vectors, target):
        if vectors <= ceil_div(queries, plan.lanes):
            yield replace(plan, rows=rows, vectors=vectors, keys=ceil_div(plan.keys, rows) * rows)
    most = ceil_div(min(kernel.inner[0].extent, MAX_SERIAL_TERMS), plan.rows)
    for tiles in scaled(plan.keys // plan.rows, most):
        yield replace(plan, keys=tiles * plan.rows)


def emit(em: Emitter, plan: AttentionPlan) -> int:
    attention = _Attention(em, plan)
    return for_items(em, attention.items.count, attention.item)


class _Attention:
    def __init__(self, em: Emitter, plan: AttentionPlan) -> None:
        kernel, b = em.kernel, em.builder
        self.em, self.plan, self.b = em, plan, b
        self.score, self.dot, self.value, self.visible = attention_parts(kernel)
        self.key, self.depth, self.column = kernel.inner
        self.across = Var(1) if plan.across is None else kernel.axes[plan.across]
        self.width, self.is_fixed = plan.vectors * plan.lanes, is_fixed(self.across.extent)
        self.width = min(self.width, self.across.extent) if self.is_fixed else self.width
        batch = [axis for axis in kernel.outer if axis is not self.across]
        self.items = Blocks([*batch, self.across], [*[1] * len(batch), self.width])
        self.columns = ceil_div(self.column.extent, plan.rows) * plan.rows
        dtype, room = self.dot.dtype, plan.vectors * plan.lanes
        self.weights, self.results = (
            b.scratch(dtype, n * room) for n in (plan.rows + plan.keys, self.columns)
        )
        self.queries = TransposeBuffer(em, dtype, plan.lanes, room, self.depth.extent)
        self.outputs = TransposeBuffer(em, dtype, plan.lanes, self.column.extent, room)

    def _load(self, memory: Memory, row: Index) -> list[Value]:
        return [self.b.load(memory, place, self.plan.lanes) for place in self._places(memory, row)]

    def _store(self, memory: Memory, row: Index, vectors: Values) -> None:
        for place, vector in zip(self._places(memory, row), vectors, strict=True):
            self.b.store(memory, place, vector)

    def _places(self, memory: Memory, row: Index) -> list[Value]:
        """The weights have room in front, for a tile that starts before its block."""
        row += self.plan.rows * (memory is self.weights)
        vectors, lanes = self.plan.vectors, self.plan.lanes
        return [self.em.index((row * vectors + i) * lanes) for i in range(vectors)]

    def _filled(self, number: float) -> list[Value]:
        return [self.b.const(number, self.dot.dtype, self.plan.lanes)] * self.plan.vectors

    def _sites(self, position: Position) -> list[Site]:
        em, lanes, size, sites = self.em, self.plan.lanes, self.across.extent, []
        for i in range(0, self.width, lanes):
            first = position[self.across] + i
            count: Count = min(lanes, self.width - i)
            if not self.is_fixed:  # a vector beyond the end repeats the last query
                first = clamped(em, first, size)
                count = (size - em.index(first)).min(lanes)
            sites.append(Site(em, position | {self.across: first}, self.across, lanes, count))
        return sites

    def _present(self, here: Position) -> Count:
        """How many queries the block has."""
        left = self.across.extent - self.em.index(here[self.across])
        return self.width if self.is_fixed else left.min(self.width)

    def item(self, number: Index) -> None:
        em, b, plan = self.em, self.b, self.plan
        here = {span.axis: span.start for span in self.items.spans(number)}
        own_first, last_first = here[self.across], self.across.extent - self.width
        if (
            self.is_fixed and self.across.extent % self.width
        ):  # the last block moves up, to be whole
            here[self.across] = em.bind(em.index(own_first).min(last_first), last_first + 1)

        self._pack_queries(here)
        zeros = self._filled(0)
        repeat(em, self.columns, self.columns, lambda e: self._store(self.results, e, zeros))
        seen = [(site.value(self.visible), site.mask) for site in self._sites(here)]
        used = (x if mask is None or x.lanes == 1 else mask.select(x, 0) for x, mask in seen)
        counts = {b.extract(vector, i): None for vector in used for i in range(vector.lanes)}
        most = reduce(Value.max, counts).to(b.index_dtype)

        def block(turn: Value, carried: Values) -> Values:
            first = em.bind(turn, ceil_div(self.key.extent, plan.keys)) * plan.keys
            count = (most - em.index(first)).min(plan.keys)
            self._multiply_keys(here, first, count)
            return self._weigh_values(here, first, count, carried)

        start = self._filled(-math.inf) + zeros
        totals = b.loop(0, (most + (plan.keys - 1)) / plan.keys, block, start)[plan.vectors :]
        self._finish(here, own_first, [total.eq(0).select(0, 1 / total) for total in totals])

    def _pack_queries(self, here: Position) -> None:
        em, table, lanes = self.em, self.queries, self.plan.lanes

        def query(i: Index) -> None:
            def read(pieces: list[Piece], _: Values) -> None:
                ((d, count),) = pieces
                position = here | {self.across: here[self.across] + i, self.depth: d}
                table.put(
                    i, d, Site(em, position, self.depth, lanes, count).vector(self.dot.src[0])
                )

            for_vectors(em, Span.whole(self.depth), lanes, 1, read)

        # Stale bits in the idle lanes could be slow subnormals.
        self.b.branch(self.b.index(self._present(here)) < table.rows, table.clear)
        repeat(em, self._present(here), self.width, query)
        table.transpose()

    def _tile(
        self, steps: Value | int, most: int, wide: Memory, narrow: Callable[[Index], Values]
    ) -> list[Values]:
        """The sums of `narrow(step)[row] * wide[step]`, row by row."""
        zeros: list[Values] = [self._filled(0)] * self.plan.rows
        return multiply(self.em, steps, most, zeros, narrow, lambda at: self._load(wide, at))

    def _multiply_keys(self, here: Position, first: Index, count: Value) -> None:
        em, rows, depth = self.em, self.plan.rows, self.depth

        def tile(number: Index) -> None:
            top, size = number * rows, self.key.extent
            if always(rows, size):  # the last tile moves up, so one register addresses all its keys
                top = em.bind(em.index(first + top).min(size - rows), size - rows + 1) - first
                keys = [first + top + i for i in range(rows)]
            else:
                keys = [clamped(em, first + top + i, size) for i in range(rows)]

            def elements(d: Index) -> Values:
                sites = (Site(em, here | {self.key: key, depth: d}) for key in keys)
                return [site.value(self.dot.src[1]) for site in sites]

            for i, row in enumerate(
                self._tile(depth.extent, depth.extent, self.queries.after, elements)
            ):
                self._store(self.weights, top + i, row)

        repeat(em, (count + (rows - 1)) / rows, self.plan.keys // rows, tile)

    def _weigh_values(self, here: Position, first: Index, count: Value, carried: Values) -> Values:
        """Takes and gives each query's largest score so far, and then its total weight."""
        em, b, plan = self.em, self.b, self.plan

        def key_at(j: Index) -> Position:
            return here | {self.key: em.bind(em.index(first + j), self.key.extent)}

        def finish_scores(counter: Value, largest: Values) -> Values:
            j, scores = em.bind(counter, plan.keys), []
            for site, dot in zip(self._sites(key_at(j)), self._load(self.weights, j), strict=True):
                site.known[self.dot] = dot
                visible = site.value(self.visible)
                is_seen = em.index(first + j).to(visible.dtype) < visible
                scores.append(is_seen.select(site.vector(self.score), -math.inf))
            self._store(self.weights, j, scores)
            pairs = zip(largest, scores, strict=True)
            return [elementwise.apply(Op.MAX, self.dot.dtype, pair) for pair in pairs]

        old_largest, old_totals = carried[: plan.vectors], carried[plan.vectors :]
        largest = b.loop(0, count, finish_scores, old_largest)
        shifts = [top.eq(-math.inf).select(0, top) for top in largest]
        fading = [maths.exp(old - new) for old, new in zip(old_largest, shifts, strict=True)]

        def exponentiate(counter: Value, totals: Values) -> Values:
            j = em.bind(counter, plan.keys)
            scores = zip(self._load(self.weights, j), shifts, strict=True)
            weights = [maths.exp(score - shift) for score, shift in scores]
            self._store(self.weights, j, weights)
            return [total + weight for total, weight in zip(totals, weights, strict=True)]

        totals = b.loop(0, count, exponentiate, self._filled(0))

        def tile(number: Index) -> None:
            top, size = number * plan.rows, self.column.extent
            columns = [clamped(em, top + i, size) for i in range(plan.rows)]

            def elements(j: Index) -> Values:
                return [Site(em, key_at(j) | {self.column: e}).value(self.value) for e in columns]

            for i, row in enumerate(self._tile(count, plan.keys, self.weights, elements)):
                old = self._load(self.results, top + i)
                self._store(self.results, top + i, list(map(b.fma, old, fading, row)))

        repeat(em, self.columns // plan.rows, self.columns // plan.rows, tile)
        return [*largest, *map(b.fma, old_totals, fading, totals)]

    def _finish(self, here: Position, own_first: Index, scales: Values) -> None:
        em, size, lanes = self.em, self.column.extent, self.plan.lanes
        (store,) = em.kernel.stores

        def scale(e: Index) -> None:
            sums = zip(self._load(self.results, e), scales, strict=True)
            for i, (total, factor) in enumerate(sums):
                self.outputs.put(e, ZERO + i * lanes, total * factor)

        def query(i: Index) -> None:
            def write(pieces: list[Piece], _: Values) -> None:
                ((e, count),) = pieces
                position = here | {self.across: here[self.across] + i, self.column: e}
                site = Site(em, position, self.column, lanes, count)
                site.write(store.slot, store.index, self.outputs.get(e, i))

            for_vectors(em, Span.whole(self.column), lanes, 1, write)

        repeat(em, size, size, scale)
        self.outputs.transpose()
        repeat(em, self._present(here), self.width, query, em.index(own_first - here[self.across]))


ATTENTION = Family(
    {Anchor.ATTEND}, AttentionPlan, plan_attention, neighbours, emit, plain, cycles, fit=as_it_is
)
