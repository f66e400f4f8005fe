"""Loops that go down an ordered axis a wide strip at a time, so that memory is read in runs.

for column: for r: x[r, column]   ->   for strip: for r: for column in strip: x[r, column]

A reduction takes a band of rows in each crossing, and its totals wait in scratch memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from tinygrad.codegen.builder import Values
from tinygrad.codegen.cpu.loops.plan import MAX_STRIP, plan_loops, streams
from tinygrad.codegen.cpu.tuning import (
    LINE_ELEMENTS,
    MAX_SEARCHED_UNROLL,
    body_cost,
    lane_widths,
    scaled,
)
from tinygrad.codegen.emitter import Emitter, Site
from tinygrad.codegen.family import Family
from tinygrad.codegen.loops import (
    Blocks,
    Piece,
    Position,
    Span,
    block_sizes,
    fitted_block,
    for_items,
    for_vectors,
    nest,
    round_up,
)
from tinygrad.codegen.steps import accumulate, passes_of, starting_totals
from tinygrad.dtype import BOOL, widened
from tinygrad.schedule.spec import Anchor, Kernel, extent
from tinygrad.target import CpuTarget
from tinygrad.uop.extent import is_fixed
from tinygrad.uop.index import Index

WIDEST_BAND = 4096  # totals, which stay in L1
BAND = 8  # rows that are read side by side
BANDED_BODY = 96  # instructions. A longer body outweighs loading and saving its totals


@dataclass(frozen=True)
class StripPlan:
    """A kernel that crosses a block of its last outer axis at each inner step."""

    order: tuple[int, ...]  # as in a LoopPlan
    block: tuple[int, ...]
    lanes: int
    band: int = 1  # the steps that a reduction takes in one crossing


def strip_neighbours(kernel: Kernel, plan: StripPlan, target: CpuTarget) -> Iterator[StripPlan]:
    """A strip that cuts its axis is a whole number of cache lines, and so of vectors."""
    outer = [kernel.axes[i] for i in plan.order]
    for points in scaled(math.prod(plan.block), extent(outer)):
        yield replace(plan, block=block_sizes(outer, points, LINE_ELEMENTS))
    if kernel.anchor is Anchor.REDUCE:
        yield from (replace(plan, band=n) for n in scaled(plan.band, MAX_SEARCHED_UNROLL))
    if plan.lanes > 1:
        yield from (replace(plan, lanes=n) for n in lane_widths(kernel, plan.lanes, target))


def fit_strips(kernel: Kernel, plan: StripPlan) -> StripPlan:
    """A strip's totals lie in scratch memory, so its width is fixed."""
    (*axes, last), (*block, width) = [kernel.axes[i] for i in plan.order], plan.block
    width = width if is_fixed(last.extent) else round_up(width, LINE_ELEMENTS)
    return replace(plan, block=(*fitted_block(axes, block, [1] * len(axes)), width))


@dataclass(frozen=True)
class Strip:
    em: Emitter
    position: Position  # of the other outer axes
    span: Span
    lanes: int

    def walk(self, inner: Position, body: Callable[[Site, Index], None]) -> None:
        """Across one line of the strip. `body` gets each vector's site, and its offset."""
        axis = self.span.axis

        def step(pieces: list[Piece], _: Values) -> None:
            ((offset, count),) = pieces
            here = self.position | inner | {axis: self.span.start + offset}
            body(Site(self.em, here, axis if self.lanes > 1 else None, self.lanes, count), offset)

        for_vectors(self.em, self.span, self.lanes, 1, step)


def for_strips(em: Emitter, plan: StripPlan, body: Callable[[Strip], None]) -> int:
    """Gives the number of work items."""
    blocks = Blocks([em.kernel.axes[i] for i in plan.order], plan.block)

    def item(number: Index) -> None:
        *others, span = blocks.spans(number)
        nest(em, others, lambda position, _: body(Strip(em, position, span, plan.lanes)))

    return for_items(em, blocks.count, item)


def plan_columns(kernel: Kernel, target: CpuTarget) -> StripPlan | None:
    """For a large reduction down columns that are too many for the registers."""
    if not streams(kernel) or (loops := plan_loops(kernel, target)).across not in loops.order:
        return None
    order = [kernel.axes[i] for i in loops.order]
    has_bools = any(r.dtype is BOOL for r in kernel.reductions)
    if kernel.passes > 1 or has_bools or order[-1].extent <= loops.lanes * loops.unroll:
        return None
    band = max(1, min(BAND, BANDED_BODY // body_cost(kernel)))
    points = min(WIDEST_BAND // len(kernel.reductions), extent(order) // target.threads)
    width = min(order[-1].extent, max(points, loops.lanes * MAX_STRIP))
    return StripPlan(loops.order, block_sizes(order, width, loops.lanes), loops.lanes, band)


def emit_columns(em: Emitter, plan: StripPlan) -> int:
    b, kernel, lanes = em.builder, em.kernel, plan.lanes
    reductions, (*others, axis), (only_pass,) = kernel.reductions, kernel.inner, passes_of(kernel)
    memories = [b.scratch(widened(r.dtype), plan.block[-1] + lanes) for r in reductions]

    def load(offset: Index) -> Values:
        return [b.load(memory, em.index(offset), lanes) for memory in memories]

    def save(offset: Index, totals: Values) -> None:
        for memory, total in zip(memories, totals, strict=True):
            b.store(memory, em.index(offset), total)

    def finish(site: Site, offset: Index) -> None:
        site.known.update(zip(reductions, load(offset), strict=True))
        site.store([store for store in kernel.stores if store not in only_pass.stores])

    def reduce(strip: Strip) -> None:
        def band(inner: Position, rows: list[Piece], _: Values) -> None:
            def add(site: Site, offset: Index) -> None:
                totals = load(offset)
                for row, _ in rows:
                    totals = accumulate(here := site.at({axis: row}), reductions, totals)
                    here.store(only_pass.stores)
                save(offset, totals)

            strip.walk(inner, add)

        def bands(inner: Position, _: Values) -> None:
            for_vectors(em, Span.whole(axis), 1, plan.band, partial(band, inner))

        strip.walk({}, lambda _, offset: save(offset, starting_totals(em, reductions, lanes)))
        nest(em, list(map(Span.whole, others)), bands)
        strip.walk({}, finish)

    return for_strips(em, plan, reduce)


COLUMNS = Family(
    {Anchor.REDUCE}, StripPlan, plan_columns, strip_neighbours, emit_columns, fit=fit_strips
)
