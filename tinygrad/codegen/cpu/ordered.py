"""Scans and scatters, which take their inner axis in order: by rows, or in strips down columns.

In a scan, the lanes hold neighbours in one row, or each has a row of its own. In a scatter, stores
that may meet are made by one thread.
"""

from __future__ import annotations

from dataclasses import replace

from tinygrad.codegen import elementwise
from tinygrad.codegen.builder import Value, Values
from tinygrad.codegen.cpu.loops.emit import SiteMaker, for_outputs
from tinygrad.codegen.cpu.loops.plan import (
    LoopPlan,
    fit_loops,
    loop_neighbours,
    plain_loops,
    running_dtype,
    vector_axes,
)
from tinygrad.codegen.cpu.strips import Strip, StripPlan, fit_strips, for_strips, strip_neighbours
from tinygrad.codegen.cpu.tuning import (
    ITEM_COST,
    LINE_ELEMENTS,
    body_cost,
    moving_cost,
    widest_lanes,
)
from tinygrad.codegen.emitter import Emitter, Site
from tinygrad.codegen.family import Family
from tinygrad.codegen.loops import Piece, Position, Span, block_sizes, ceil_div, for_vectors, nest
from tinygrad.codegen.steps import scatter_one
from tinygrad.dtype import widened
from tinygrad.schedule.axes import runs_along_rows
from tinygrad.schedule.spec import TRUE, Anchor, Kernel, extent
from tinygrad.target import CpuTarget
from tinygrad.uop.build import identity
from tinygrad.uop.index import Index, Var

NARROWEST_STRIP = 64  # columns: a few cache lines
WIDEST_STRIP = 2048  # columns, whose running totals stay in the L1 cache


def plan_ordered(kernel: Kernel, target: CpuTarget) -> LoopPlan:
    lanes, cost = widest_lanes(kernel, target), body_cost(kernel)
    if kernel.anchor is Anchor.SCAN:
        lanes = min(lanes, target.vector_bytes // running_dtype(kernel.stores[0].value).itemsize)

    def cycles_per_point(axis: Var) -> float:
        moves = moving_cost(kernel, axis, lanes)
        shuffles = lanes.bit_length() * (axis in kernel.inner)
        return (moves + shuffles + cost / 2) * ceil_div(axis.extent, lanes) / axis.extent

    across = min(reversed(vector_axes(kernel)), key=cycles_per_point, default=None)
    lanes = 1 if across is None else lanes
    order = sorted(kernel.outer, key=lambda axis: axis is across)
    numbers = tuple(map(kernel.axes.index, order))
    points = ITEM_COST // (cost * extent(kernel.inner))
    block = block_sizes(order, points, lanes if across in order else 1)
    return LoopPlan(numbers, block, None if across is None else kernel.axes.index(across), lanes, 1)


def plan_strips(kernel: Kernel, target: CpuTarget) -> StripPlan | None:
    rows = plan_ordered(kernel, target)
    order = [kernel.axes[i] for i in rows.order]
    is_wide = bool(order) and order[-1].extent > rows.lanes and rows.across in (None, *rows.order)
    if is_wide and (kernel.stores[0].index.stride(order[-1]) == 1 or not runs_along_rows(kernel)):
        strips = target.threads * ceil_div(extent(order), target.threads * WIDEST_STRIP)
        width = max(NARROWEST_STRIP, ceil_div(extent(order), strips))
        return StripPlan(rows.order, block_sizes(order, width, LINE_ELEMENTS), rows.lanes)
    return None


def emit_scan_strips(em: Emitter, plan: StripPlan) -> int:
    return for_strips(em, plan, _Scan(em, plan.lanes).down_strip)


def emit_scan(em: Emitter, plan: LoopPlan) -> int:
    scan = _Scan(em, plan.lanes)
    is_along_row = plan.across is not None and plan.across not in plan.order
    return for_outputs(em, plan, scan.along_row if is_along_row else scan.row_per_lane)


class _Scan:
    def __init__(self, em: Emitter, lanes: int) -> None:
        self.em, self.b, self.lanes = em, em.builder, lanes
        (self.store,), (self.axis,) = em.kernel.stores, em.kernel.inner
        self.expr = self.store.value
        self.running = running_dtype(self.expr)
        self.neutral = self.b.const(identity(self.expr.arg, self.expr.dtype), self.running, lanes)

    def read(self, site: Site) -> Value:
        return site.vector(self.expr.src[0]).to(self.running)

    def combine(self, earlier: Value, later: Value) -> Value:
        return elementwise.apply(self.expr.arg, self.running, (earlier, later))

    def write(self, site: Site, total: Value) -> None:
        site.write(self.store.slot, self.store.index, total.to(widened(self.expr.dtype)))

    def advance(self, site: Site, total: Value) -> Value:
        total = self.combine(total, self.read(site))
        self.write(site, total)
        return total

    def row_per_lane(self, makers: list[SiteMaker]) -> None:
        def step(position: Position, totals: Values) -> Values:
            pairs = zip(makers, totals, strict=True)
            return [self.advance(make(position, {}), total) for make, total in pairs]

        nest(self.em, [Span.whole(self.axis)], step, [self.neutral] * len(makers))

    def down_strip(self, strip: Strip) -> None:
        em, b = self.em, self.b
        totals = b.scratch(self.running, strip.span.size + self.lanes)

        def step(site: Site, column: Index) -> None:
            total = b.load(totals, em.index(column), self.lanes)
            b.store(totals, em.index(column), self.advance(site, total))

        strip.walk({}, lambda _, column: b.store(totals, em.index(column), self.neutral))
        nest(em, [Span.whole(self.axis)], lambda position, _: strip.walk(position, step))

    def along_row(self, makers: list[SiteMaker]) -> None:
        """Each vector is scanned by itself, so only one operation waits for the vector before."""
        position, lanes = makers[0]({}, {}).position, self.lanes

        def step(pieces: list[Piece], carried: Values) -> Values:
            (total,) = carried
            for offset, count in pieces:
                site = Site(self.em, position | {self.axis: offset}, self.axis, lanes, count)
                own = self.within_vector(self.read(site))
                self.write(site, self.combine(total, own))
                total = self.combine(total, self.b.shuffle(own, own, [lanes - 1] * lanes))
            return [total]

        for_vectors(self.em, Span.whole(self.axis), lanes, 1, step, [self.neutral])

    def within_vector(self, terms: Value) -> Value:
        """Sklansky's scan: in blocks that double, the upper half takes the lower half's total.

        Unlike a scan by shifts, it never lets rounding make a sum of positive terms fall.
        """
        for level in range(self.lanes.bit_length() - 1):
            half = 1 << level
            sources = [i - i % half - 1 if i & half else self.lanes + i for i in range(self.lanes)]
            terms = self.combine(self.b.shuffle(terms, self.neutral, sources), terms)
        return terms


def emit_scatter(em: Emitter, plan: LoopPlan) -> int:
    (store,), steps = em.kernel.stores, [Span.whole(axis) for axis in em.kernel.inner]

    def row(makers: list[SiteMaker]) -> None:
        def step(position: Position, _: Values) -> None:
            for make in makers:
                scatter_one(make(position, {}), store)

        nest(em, steps, step)

    return for_outputs(em, plan, row)


def emit_scatter_strips(em: Emitter, plan: StripPlan) -> int:
    (store,), steps = em.kernel.stores, [Span.whole(axis) for axis in em.kernel.inner]

    def down(strip: Strip) -> None:
        # An index that a whole line shares, as in an embedding's gradient, is checked just once.
        is_shared = strip.span.axis not in em.kernel.depends[store.valid]
        each = replace(store, valid=TRUE) if is_shared else store

        def line(position: Position, _: Values) -> None:
            valid = Site(em, strip.position | position).value(store.valid if is_shared else TRUE)
            em.builder.branch(
                valid, lambda: strip.walk(position, lambda site, _: scatter_one(site, each))
            )

        nest(em, steps, line)

    return for_strips(em, plan, down)


SCAN = Family(
    {Anchor.SCAN}, LoopPlan, plan_ordered, loop_neighbours, emit_scan, plain_loops, fit=fit_loops
)
SCAN_STRIPS = Family(
    {Anchor.SCAN}, StripPlan, plan_strips, strip_neighbours, emit_scan_strips, fit=fit_strips
)
SCATTER = replace(SCAN, match={Anchor.SCATTER}, emit=emit_scatter)
SCATTER_STRIPS = replace(SCAN_STRIPS, match={Anchor.SCATTER}, emit=emit_scatter_strips)
