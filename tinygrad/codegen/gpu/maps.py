"""The kernels in which threads never talk to each other: maps, scatters and sorts."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from tinygrad.codegen.builder import Value, Values
from tinygrad.codegen.emitter import Emitter, Site
from tinygrad.codegen.family import Family, as_it_is
from tinygrad.codegen.gpu.threads import Grid, if_below
from tinygrad.codegen.gpu.tuning import (
    BUSY_THREADS,
    COALESCED,
    ceil_power,
    floor_power,
    largest_group,
    scaled,
)
from tinygrad.codegen.ir import Code
from tinygrad.codegen.loops import Span, ceil_div, nest, point_of, repeat
from tinygrad.codegen.steps import scatter_one, sort_key
from tinygrad.dtype import INT32
from tinygrad.schedule.spec import Anchor, Kernel, extent
from tinygrad.target import GpuTarget
from tinygrad.uop.index import Index
from tinygrad.uop.symbol import bounds

MAX_PER_THREAD = 8
MAX_SEARCHED_PER_THREAD = 32


@dataclass(frozen=True)
class MapPlan:
    """Neighbouring threads take neighbouring points, and each thread takes several."""

    group_size: int
    per_thread: int


def plan_map(kernel: Kernel, target: GpuTarget) -> MapPlan:
    points = extent(kernel.axes if kernel.anchor is Anchor.SORT else kernel.outer)
    each = 1 if kernel.inner else min(MAX_PER_THREAD, floor_power(points // BUSY_THREADS))
    return MapPlan(min(largest_group(target), max(COALESCED, ceil_power(points))), each)


def plain_map(kernel: Kernel, target: GpuTarget) -> MapPlan:
    return replace(plan_map(kernel, target), per_thread=1)


def neighbours(kernel: Kernel, plan: MapPlan, target: GpuTarget) -> Iterator[MapPlan]:
    points = extent(kernel.axes if kernel.anchor is Anchor.SORT else kernel.outer)
    if not kernel.inner:  # else a thread has a loop already, whose turns are limited
        most = min(MAX_SEARCHED_PER_THREAD, points // plan.group_size)
        yield from (replace(plan, per_thread=n) for n in (*scaled(plan.per_thread, most), 1))
    for factor in (4, 2):
        sizes = scaled(plan.group_size, ceil_power(points), factor=factor)
        yield from (replace(plan, group_size=size) for size in sizes if size <= target.group_size)


def _for_points(
    em: Emitter, plan: MapPlan, count: int, body: Callable[[Index], object], rounds: int = 1
) -> Grid:
    size, each = plan.group_size, plan.per_thread

    def group(number: Index, thread: Index) -> None:
        repeat(
            em, each, each, lambda i: if_below(em, (number * each + i) * size + thread, count, body)
        )

    return Grid(ceil_div(count, size * each), size, group, rounds)


def emit_map(em: Emitter, plan: MapPlan, target: GpuTarget) -> Grid:
    axes, stores = em.kernel.outer, em.kernel.stores
    return _for_points(
        em, plan, extent(axes), lambda point: Site(em, point_of(point, axes)).store(stores)
    )


def emit_scatter(em: Emitter, plan: MapPlan, target: GpuTarget) -> Grid:
    """A thread walks the inner axis in order. The scheduler keeps it short, or removes it."""
    (store,), outer = em.kernel.stores, em.kernel.outer
    spans = [Span.whole(axis) for axis in em.kernel.inner]

    def row(point: Index) -> None:
        nest(
            em,
            spans,
            lambda here, _: scatter_one(Site(em, here), store),
            position=point_of(point, outer),
        )

    return _for_points(em, plan, extent(outer), row)


def emit_sort(em: Emitter, plan: MapPlan, target: GpuTarget) -> Grid:
    """A stable merge sort, one launch per doubling, between the two halves of the workspace.

    Each element finds its rank in the neighbouring run by binary search, and so its new place.
    """
    b, kernel = em.builder, em.kernel
    (store,), (axis,) = kernel.stores, kernel.inner
    keys, places = (em.memory[slot] for slot in kernel.workspace)
    size, count, merges = (
        axis.extent,
        extent(kernel.axes),
        (bounds(axis.extent)[1] - 1).bit_length(),
    )

    def element(point: Index) -> None:
        turn = b.pure(Code.ARGUMENT, INT32, 1, attr=len(kernel.arguments)).to(b.index_dtype)
        own, row = em.index(point % size), em.index(point // size * size)

        def fill() -> None:
            value = Site(em, point_of(point, kernel.axes)).value(store.value.src[0])
            b.store(keys, row + own, sort_key(value, keys.dtype, store.value.arg))
            b.store(places, row + own, own.to(places.dtype))

        def merge() -> None:
            source, target, width = (
                row + (turn - 1 & 1) * count,
                row + (turn & 1) * count,
                b.index(1) << turn - 1,
            )
            key, first = b.load(keys, source + own), own & 0 - width * 2
            is_left = (own & width).eq(0)
            other = is_left.select(first + width, first).min(size)

            def halve(step: Value, found: Values) -> Values:
                probe = found[0] + (width >> step)
                is_inside = (probe <= width) & (other + probe <= size)
                theirs = b.load(keys, source + (other + probe).min(size) - 1)
                return [
                    (is_inside & is_left.select(theirs < key, theirs <= key)).select(
                        probe, found[0]
                    )
                ]

            (rank,) = b.loop(0, turn, halve, [b.index(0)])
            place = target + first + (own & width - 1) + rank
            b.store(keys, place, key)
            b.store(places, place, b.load(places, source + own))

        def write() -> None:
            site, found = (
                Site(em, point_of(point, kernel.axes)),
                b.load(places, row + own + merges % 2 * count),
            )
            b.branch(site.value(store.valid), lambda: site.write(store.slot, store.index, found))

        b.branch(turn.eq(0), fill, lambda: b.branch(turn <= merges, merge, write))

    return _for_points(em, plan, count, element, rounds=merges + 2)


MAP = Family({Anchor.MAP}, MapPlan, plan_map, neighbours, emit_map, plain_map, fit=as_it_is)
SCATTER = replace(MAP, match={Anchor.SCATTER}, emit=emit_scatter)
SORT = replace(MAP, match={Anchor.SORT}, emit=emit_sort)
