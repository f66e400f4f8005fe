"""Emit stable sorts and top-k: turn a row into integer keys, choose places, and order them.

A whole sort chooses every place. Top-k chooses those whose key is within a bound that at least k
keys meet. Two threads share a row by choosing the keys on either side of a sample's median.
"""

from __future__ import annotations

from collections.abc import Callable

from tinygrad.codegen.builder import Value, Values
from tinygrad.codegen.cpu.sort.ordering import (
    Array,
    Row,
    order_by_digits,
    order_by_rank,
    place_bits,
)
from tinygrad.codegen.cpu.sort.plan import SortPlan, cycles, fit, neighbours, plain, plan_sort
from tinygrad.codegen.emitter import Emitter, Site
from tinygrad.codegen.family import Family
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
from tinygrad.codegen.steps import sort_key
from tinygrad.dtype import BOOL, UINT64
from tinygrad.schedule.sorting import PADDING, kept_by, key_dtype
from tinygrad.schedule.spec import Anchor
from tinygrad.uop.index import Index, Var, dot, row_major
from tinygrad.uop.symbol import bounds


def emit(em: Emitter, plan: SortPlan) -> int:
    kernel = em.kernel
    (store,), (axis,) = kernel.stores, kernel.inner
    side = Var(2 if plan.choice == "halves" else 1)
    blocks = Blocks([side, *kernel.outer], [1, *plan.block])

    def sort_row(position: Position, _: Values) -> None:
        row, is_upper = _make_row(em, plan, position), em.index(position[side]).ne(0)
        _fill_keys(em, row, position)
        if plan.choice == "all":
            count = _choose_all(row)
        else:
            bound = _median(row, plan) if plan.choice == "halves" else _top_bound(em, row, plan)
            count = _choose(row, lambda keys: (keys <= bound) ^ is_upper)
        ordered = _order(row, count, plan)
        first = is_upper.select(axis.extent - count, 0)

        def write(i: Index) -> None:
            place = ordered.load(em.index(i) - first) & (1 << place_bits(row.size)) - 1
            Site(em, position | {axis: i}).write(
                store.slot, store.index, place.to(store.slot.dtype)
            )

        repeat(em, (first + count).min(kept_by(kernel)), kept_by(kernel), write, first)

    return for_items(em, blocks.count, lambda number: nest(em, blocks.spans(number), sort_row))


def _make_row(em: Emitter, plan: SortPlan, position: Position) -> Row:
    """In the thread's scratch memory, which stays in cache, unless the kernel has a workspace."""
    b, kernel = em.builder, em.kernel
    size = kernel.inner[0].extent
    room = size + PADDING
    if kernel.workspace:
        strides = row_major([axis.extent for axis in position])
        start = em.index(dot(list(position.values()), strides) * room)
        keys, entries = (em.memory[slot] for slot in kernel.workspace)
    else:
        room = bounds(room)[1]
        start, dtype = b.index(0), key_dtype(kernel.stores[0].value.src[0].dtype)
        keys, entries = b.scratch(dtype, room), b.scratch(UINT64, 2 * room)
    front, back = Array(entries, start * 2), Array(entries, start * 2 + room)
    return Row(b, size, plan.lanes, Array(keys, start), front, back)


def _fill_keys(em: Emitter, row: Row, position: Position) -> None:
    (store,), (axis,) = em.kernel.stores, em.kernel.inner

    def fill(pieces: list[Piece], _: Values) -> None:
        ((offset, count),) = pieces
        site = Site(em, position | {axis: offset}, axis, row.lanes, count)
        keys = sort_key(site.vector(store.value.src[0]), row.keys.memory.dtype, store.value.arg)
        row.keys.store(em.index(offset), keys)

    for_vectors(em, Span.whole(axis), row.lanes, 1, fill)


def _choose_all(row: Row) -> Value:
    lanes = ceil_div(row.lanes * row.keys.memory.dtype.bits, UINT64.bits)
    row.front.fill_with_places(row.size, lanes)
    return row.b.index(row.size)


def _choose(row: Row, is_wanted: Callable[[Value], Value]) -> Value:
    """List the places whose keys are wanted, and count them."""
    b, lanes, dtype = row.b, row.lanes, row.keys.memory.dtype

    def vector(number: Value, counts: Values) -> Values:
        start = number * lanes
        wanted = is_wanted(row.keys.load(start, lanes))

        def append() -> Values:
            is_inside = b.lane_numbers(lanes, dtype) < (row.size - start).min(lanes).to(dtype)
            steps, (count,) = (wanted & is_inside).to(dtype), counts
            for lane in range(lanes):  # a place that is not wanted is overwritten by the next
                row.front.store(count, (start + lane).to(UINT64))
                count += b.extract(steps, lane).to(count.dtype)
            return [count]

        return b.branch(b.any(wanted), append, lambda: counts)

    return b.loop(0, ceil_div(row.size, lanes), vector, [b.index(0)])[0]


def _median(row: Row, plan: SortPlan) -> Value:
    sample, step = Array.scratch(row.b, row.keys.memory.dtype, plan.sample), row.size // plan.sample
    row.b.loop(0, plan.sample, lambda i, _: sample.store(i, row.keys.load(i * step)))
    return _kth_smallest(row, sample, plan.sample // 2)


def _top_bound(em: Emitter, row: Row, plan: SortPlan) -> Value:
    """Deal the keys into groups. The k-th smallest of their minima has k keys at or below it."""
    b, lanes, dtype = row.b, row.lanes, row.keys.memory.dtype
    minima, vectors = Array.scratch(b, dtype, plan.sample), plan.sample // lanes

    def deal(turn: Value, _: Values) -> None:
        def vector(i: Value, _: Values) -> None:
            keys = row.keys.load(turn * plan.sample + i * lanes, lanes)
            minima.store(i * lanes, keys.min(minima.load(i * lanes, lanes)))

        b.loop(0, vectors, vector)

    minima.fill(dtype.max, plan.sample, lanes)
    b.loop(0, row.size // plan.sample, deal)
    return _kth_smallest(row, minima, kept_by(em.kernel))


def _kth_smallest(row: Row, keys: Array, k: int) -> Value:
    """The largest number with fewer than `k` keys below it, found one bit at a time."""
    b, lanes, dtype = row.b, row.lanes, keys.memory.dtype

    def try_bit(turn: Value, found: Values) -> Values:
        guess = found[0] | b.const(1 << dtype.bits - 1, dtype) >> turn.to(dtype)

        def count(i: Value, totals: Values) -> Values:
            return [totals[0] + (keys.load(i * lanes, lanes) < guess).to(dtype)]

        (below,) = b.loop(0, keys.memory.size // lanes, count, [b.const(0, dtype, lanes)])
        for level in range(lanes.bit_length() - 1):
            below += b.shuffle(below, below, [lane ^ 1 << level for lane in range(lanes)])
        return [(b.extract(below, 0) < k).select(guess, found[0])]

    return b.loop(0, dtype.bits, try_bit, [b.const(0, dtype)])[0]


def _order(row: Row, count: Value, plan: SortPlan) -> Array:
    b = row.b

    def by_rank() -> Values:
        keys = row.keys
        if plan.choice != "all":
            keys = Array.scratch(b, keys.memory.dtype, plan.most_ranked + PADDING)
            b.loop(0, count, lambda i, _: keys.store(i, row.keys.load(row.front.load(i))))
        return [order_by_rank(row, keys, count, plan.most_ranked).start]

    def by_digits() -> Values:
        return [order_by_digits(row, count, plan.digit_bits).start]

    is_few = b.const(False, BOOL) if plan.choice == "halves" else count <= plan.most_ranked
    (start,) = b.branch(is_few, by_rank, by_digits)
    return Array(row.front.memory, start)


SORT = Family({Anchor.SORT}, SortPlan, plan_sort, neighbours, emit, plain, cycles, fit)
