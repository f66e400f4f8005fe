"""Attention for so few queries that they would leave most lanes idle, as in decoding a token.

The softmax is online, as in tiling/attention.py. But here the lanes run along a key to score it,
across the keys to weigh them, and along a value to add it up. Each key and value is read once. A
tile kernel cannot match that: it would sum the lanes of each score by itself.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce

from tinygrad.codegen import elementwise, maths
from tinygrad.codegen.builder import Value, Values
from tinygrad.codegen.cpu.lanes import fold_lanes, sums_of_lanes
from tinygrad.codegen.cpu.microkernel import multiply
from tinygrad.codegen.cpu.tuning import MAX_SERIAL_TERMS, scaled
from tinygrad.codegen.emitter import Emitter, Site
from tinygrad.codegen.family import Family, Plan
from tinygrad.codegen.loops import (
    Blocks,
    Piece,
    Position,
    Span,
    ceil_div,
    for_items,
    for_vectors,
    repeat,
)
from tinygrad.codegen.steps import attention_parts
from tinygrad.schedule.spec import Anchor, Kernel, extent
from tinygrad.target import CpuTarget
from tinygrad.uop.extent import is_fixed
from tinygrad.uop.index import ZERO, Index, Var
from tinygrad.uop.ops import Op

DECODING_KEYS = 64  # in a block: the last is weighed whole, however few of its keys are seen


@dataclass(frozen=True)
class DecodingPlan:
    """Attention for a few queries. A work item is all those that share their keys."""

    across: int | None
    lanes: int
    vectors: int  # of a key or a value, at a time
    keys: int  # in one block of the online softmax: a multiple of `lanes`


def plan_decoding(kernel: Kernel, target: CpuTarget) -> DecodingPlan:
    _, dot, value, _ = attention_parts(kernel)
    per_batch, most = kernel.depends[dot.src[1]] | kernel.depends[value], target.registers // 2
    free = [axis for axis in kernel.outer if axis not in per_batch and axis.extent <= most]
    across = max(free, key=lambda axis: axis.extent, default=None)
    place, queries = (kernel.axes.index(across), across.extent) if across else (None, 1)
    lanes = target.vector_bytes // dot.dtype.itemsize
    return DecodingPlan(place, lanes, min(most // queries, 4), DECODING_KEYS)


def fit(kernel: Kernel, plan: DecodingPlan) -> DecodingPlan:
    is_known = plan.across is None or is_fixed(kernel.axes[plan.across].extent)
    return plan if is_known else replace(plan, across=None)


def cycles(kernel: Kernel, plan: DecodingPlan) -> float:
    keys, depth, columns = (axis.extent for axis in kernel.inner)
    return keys * (depth + columns) * extent(kernel.outer) // plan.lanes


def neighbours(kernel: Kernel, plan: DecodingPlan, target: CpuTarget) -> list[Plan]:
    return [replace(plan, keys=n) for n in scaled(plan.keys, MAX_SERIAL_TERMS, plan.lanes)]


def emit(em: Emitter, plan: DecodingPlan) -> int:
    attention = _Decoding(em, plan)
    return for_items(em, attention.items.count, attention.item)


class _Decoding:
    def __init__(self, em: Emitter, plan: DecodingPlan) -> None:
        kernel, b = em.kernel, em.builder
        self.em, self.plan, self.b = em, plan, b
        self.score, self.dot, self.value, self.visible = attention_parts(kernel)
        self.key, self.depth, self.column = kernel.inner
        self.across = Var(1) if plan.across is None else kernel.axes[plan.across]
        batch = [axis for axis in kernel.outer if axis is not self.across]
        self.items = Blocks(batch, [1] * len(batch))
        self.columns = ceil_div(self.column.extent, plan.lanes) * plan.lanes
        self.products, self.weights, self.results = (
            b.scratch(self.dot.dtype, self.across.extent * size)
            for size in (plan.keys * plan.lanes, plan.keys, self.columns)
        )
        self.zero = b.const(0, self.dot.dtype, plan.lanes)

    def item(self, number: Index) -> None:
        em, b, plan = self.em, self.b, self.plan
        batch = {span.axis: span.start for span in self.items.spans(number)}
        queries = [batch | {self.across: ZERO + i} for i in range(self.across.extent)]
        vectors = len(queries) * self.columns // plan.lanes
        repeat(
            em,
            vectors,
            vectors,
            lambda i: b.store(self.results, em.index(i * plan.lanes), self.zero),
        )
        seen = [Site(em, query).value(self.visible) for query in queries]
        most = reduce(Value.max, seen).to(b.index_dtype)

        def block(turn: Value, carried: Values) -> Values:
            first = em.bind(turn, ceil_div(self.key.extent, plan.keys)) * plan.keys
            size = min(plan.keys, self.key.extent) if is_fixed(self.key.extent) else plan.keys
            keys = Span(self.key, first, size)
            count = (most - em.index(first)).min(plan.keys)
            repeat(em, count, keys.size, partial(self._multiply_key, queries, keys))
            states = [
                self._weigh(i, query, keys, *carried[2 * i : 2 * i + 2])
                for i, query in enumerate(queries)
            ]
            self._add_values(queries[0], keys, count, [fading for fading, _, _ in states])
            return [value for _, *kept in states for value in kept]

        start = [b.const(-math.inf, self.dot.dtype), self.zero] * len(queries)
        totals = b.loop(0, (most + (plan.keys - 1)) / plan.keys, block, start)[1::2]
        for i, (query, total) in enumerate(zip(queries, totals, strict=True)):
            self._finish(i, query, fold_lanes(Op.ADD, [total]))

    def _sites(self, position: Position, axis: Var, pieces: list[Piece]) -> Iterator[Site]:
        for offset, count in pieces:
            yield Site(self.em, position | {axis: offset}, axis, self.plan.lanes, count)

    def _multiply_key(self, queries: list[Position], keys: Span, j: Index) -> None:
        """Leaves each product with a query as a vector, whose lanes are still to be added up."""
        em, plan = self.em, self.plan

        def step(pieces: list[Piece], sums: Values) -> Values:
            results = []
            for query, total in zip(queries, sums, strict=True):
                for site in self._sites(query | {self.key: keys.start + j}, self.depth, pieces):
                    new = self.b.fma(
                        site.vector(self.dot.src[0]), site.vector(self.dot.src[1]), total
                    )
                    total = new if site.mask is None else site.mask.select(new, total)
                results.append(total)
            return results

        whole, zeros = Span.whole(self.depth), [self.zero] * len(queries)
        for i, total in enumerate(for_vectors(em, whole, plan.lanes, plan.vectors, step, zeros)):
            self.b.store(self.products, em.index((j + i * plan.keys) * plan.lanes), total)

    def _weigh(
        self, i: int, query: Position, keys: Span, old_largest: Value, total: Value
    ) -> Values:
        """For one query: what its results so far are worth, its largest score, its total weight."""
        em, b, lanes, base = self.em, self.b, self.plan.lanes, i * self.plan.keys

        def score(pieces: list[Piece], largest: Values) -> Values:
            ((j, count),) = pieces
            places = (em.index((j + base + lane) * lanes) for lane in range(lanes))
            dots = sums_of_lanes([b.load(self.products, place, lanes) for place in places])
            site = Site(
                em, query | {self.key: keys.start + j}, self.key, lanes, count, {self.dot: dots}
            )
            visible = site.value(self.visible)
            key = em.index(keys.start + j).to(visible.dtype) + b.lane_numbers(lanes, visible.dtype)
            is_seen = key < visible.min(self.key.extent)
            scores = is_seen.select(site.vector(self.score), -math.inf)
            b.store(self.weights, em.index(j + base), scores)
            return [elementwise.apply(Op.MAX, self.dot.dtype, (largest[0], scores))]

        def exponentiate(pieces: list[Piece], totals: Values) -> Values:
            place = em.index(pieces[0][0] + base)
            weights = maths.exp(b.load(self.weights, place, lanes) - shift)
            b.store(self.weights, place, weights)
            return [totals[0] + weights]

        largest = fold_lanes(
            Op.MAX, for_vectors(em, keys, lanes, 1, score, [b.splat(old_largest, lanes)])
        )
        shift = largest.eq(-math.inf).select(0, largest)
        fading = maths.exp(b.splat(old_largest - shift, lanes))
        (weight,) = for_vectors(em, keys, lanes, 1, exponentiate, [self.zero])
        return [fading, largest, b.fma(total, fading, weight)]

    def _add_values(self, position: Position, keys: Span, count: Value, fadings: Values) -> None:
        em, b, plan, queries = self.em, self.b, self.plan, range(len(fadings))

        def columns(pieces: list[Piece], _: Values) -> None:
            def values(j: Index) -> Values:
                sites = self._sites(position | {self.key: keys.start + j}, self.column, pieces)
                return [site.vector(self.value) for site in sites]

            def weights(j: Index) -> Values:
                return [b.load(self.weights, em.index(j + i * plan.keys)) for i in queries]

            zeros: list[Values] = [[self.zero] * len(pieces)] * len(queries)
            for i, row in enumerate(multiply(em, count, keys.size, zeros, weights, values)):
                for (offset, _count), added in zip(pieces, row, strict=True):
                    place = em.index(offset + i * self.columns)
                    old = b.load(self.results, place, plan.lanes)
                    b.store(self.results, place, b.fma(old, fadings[i], added))

        for_vectors(em, Span.whole(self.column), plan.lanes, plan.vectors, columns)

    def _finish(self, i: int, query: Position, total: Value) -> None:
        em, (store,), lanes = self.em, self.em.kernel.stores, self.plan.lanes
        scale = total.eq(0).select(0, 1 / total)

        def write(pieces: list[Piece], _: Values) -> None:
            sums = self.b.load(self.results, em.index(pieces[0][0] + i * self.columns), lanes)
            next(self._sites(query, self.column, pieces)).write(
                store.slot, store.index, sums * scale
            )

        for_vectors(em, Span.whole(self.column), lanes, 1, write)


DECODING = Family(
    {Anchor.ATTEND}, DecodingPlan, plan_decoding, neighbours, emit, plan_decoding, cycles, fit
)
