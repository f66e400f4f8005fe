"""Emit the kernels that walk their inner axis in order: scans, scatters and sorts."""

from __future__ import annotations

from tinygrad.codegen import elementwise
from tinygrad.codegen.builder import Values
from tinygrad.codegen.cpu.plan import LoopPlan
from tinygrad.codegen.cpu.rows import SiteMaker, for_outputs
from tinygrad.codegen.emitter import Emitter
from tinygrad.codegen.ir import Value
from tinygrad.codegen.loops import Position, Span, nest, repeat
from tinygrad.codegen.steps import scatter_one, sort_key
from tinygrad.dtype import FLOAT64, widened
from tinygrad.uop.build import identity
from tinygrad.uop.index import Index, dot, row_major
from tinygrad.uop.ops import Op


def emit_scan(em: Emitter, plan: LoopPlan) -> int:
    (store,), (axis,) = em.kernel.stores, em.kernel.inner
    combiner, dtype = store.value.arg, store.value.dtype
    # A running sum cannot be blocked, so it is kept wide to stop its error from growing.
    rounds = dtype.is_float and combiner not in (Op.MAX, Op.MIN)
    running = FLOAT64 if rounds else widened(dtype)

    def row(makers: list[SiteMaker]) -> None:
        def step(position: Position, carried: Values) -> Values:
            site = makers[0](position, {})
            term = site.vector(store.value.src[0]).to(running)
            total = elementwise.apply(combiner, running, (carried[0], term))
            site.write(store.slot, store.index, total.to(widened(dtype)))
            return [total]

        nest(
            em,
            [Span.whole(axis)],
            step,
            [em.builder.const(identity(combiner, dtype), running, plan.lanes)],
        )

    return for_outputs(em, plan, row)


def emit_scatter(em: Emitter, plan: LoopPlan) -> int:
    (store,), (axis,) = em.kernel.stores, em.kernel.inner

    def row(makers: list[SiteMaker]) -> None:
        def step(position: Position, _: Values) -> None:
            scatter_one(makers[0](position, {}), store)

        nest(em, [Span.whole(axis)], step)

    return for_outputs(em, plan, row)


def emit_sort(em: Emitter, plan: LoopPlan) -> int:
    """A stable bottom-up merge sort of each row, between the two halves of its workspace."""
    b, kernel = em.builder, em.kernel
    (store,), (axis,) = kernel.stores, kernel.inner
    keys, places = (em.memory[slot] for slot in kernel.workspace)
    size, rounds = axis.extent, (axis.extent - 1).bit_length()

    def merge(source: Value, target: Value, left: Value, width: Value) -> None:
        middle, right = (left + width).min(size), (left + width * 2).min(size)

        def take(out: Value, heads: Values) -> Values:
            i, j = heads
            a, c = b.load(keys, source + i), b.load(keys, source + j.min(size - 1))
            from_left = (j >= right) | ((i < middle) & (a <= c))
            b.store(keys, target + out, from_left.select(a, c))
            b.store(places, target + out, b.load(places, source + from_left.select(i, j)))
            return [i + from_left.to(i.dtype), j + (~from_left).to(j.dtype)]

        b.loop(left, right, take, [left, middle])

    def row(makers: list[SiteMaker]) -> None:
        position = makers[0]({}, {}).position
        strides = row_major([outer.extent for outer in kernel.outer])
        base = em.index(dot([position[outer] for outer in kernel.outer], strides) * (2 * size))

        def fill(i: Index) -> None:
            value = makers[0]({axis: i}, {}).value(store.value.src[0])
            b.store(keys, base + em.index(i), sort_key(value, keys.dtype, store.value.arg))
            b.store(places, base + em.index(i), em.index(i).to(places.dtype))

        def merge_runs(turn: Index) -> None:
            level, side = em.index(turn), em.index(turn % 2 * size)
            pairs = (b.index(size - 1) >> level + 1) + 1
            source, target, width = base + side, base + (size - side), b.index(1) << level
            repeat(
                em,
                pairs,
                size,
                lambda pair: merge(source, target, em.index(pair) << level + 1, width),
            )

        def write(i: Index) -> None:
            site = makers[0]({axis: i}, {})
            place = b.load(places, base + em.index(i + rounds % 2 * size))
            b.branch(site.value(store.valid), lambda: site.write(store.slot, store.index, place))

        repeat(em, size, size, fill)
        repeat(em, rounds, rounds, merge_runs)
        repeat(em, size, size, write)

    return for_outputs(em, plan, row)
