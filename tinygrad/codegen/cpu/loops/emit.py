"""Emit maps and reductions: each output row takes one pass over the inner axes per stage.

With the lanes along an outer axis, each lane reduces a row of its own. With the lanes along an
inner axis they share one row, and are combined at the end of each pass.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

from tinygrad.codegen.builder import Value, Values
from tinygrad.codegen.cpu.lanes import fold_lanes
from tinygrad.codegen.cpu.loops.plan import (
    LoopPlan,
    fit_loops,
    loop_neighbours,
    plain_loops,
    plan_loops,
    streams,
)
from tinygrad.codegen.cpu.loops.transpose import emit_transposed
from tinygrad.codegen.emitter import Emitter, Site
from tinygrad.codegen.family import Family
from tinygrad.codegen.ir import Locality, Memory
from tinygrad.codegen.loops import Blocks, Piece, Position, Span, for_items, for_vectors, nest
from tinygrad.codegen.steps import Pass, accumulate, passes_of, starting_totals
from tinygrad.dtype import widened
from tinygrad.schedule.spec import Anchor, Expr, Kernel, Kind, extent, walk
from tinygrad.schedule.split import longest_unsplit
from tinygrad.target import CACHE_LINE
from tinygrad.uop.ops import TRANSCENDENTALS
from tinygrad.uop.symbol import bounds

Known = dict[Expr, Value]
# Makes the site of one vector of outputs, given where the inner axes stand and what is known.
SiteMaker = Callable[[Position, Known], Site]
MAX_KEPT = 4  # rows of values that one pass leaves in scratch memory for a later one


def for_outputs(em: Emitter, plan: LoopPlan, body: Callable[[list[SiteMaker]], None]) -> int:
    """Loop over the outer axes as the plan says. Gives the number of work items."""
    kernel = em.kernel
    blocks = Blocks([kernel.axes[i] for i in plan.order], plan.block)

    def scalar(position: Position, inner: Position, known: Known) -> Site:
        return Site(em, position | inner, known=known)

    def rows(spans: list[Span], jam: Sequence[int], positions: list[Position]) -> None:
        if not spans:
            body([partial(scalar, position) for position in positions])
            return

        def group(pieces: list[Piece], _: Values) -> None:
            places = [{spans[0].axis: spans[0].start + offset} for offset, _ in pieces]
            rows(spans[1:], jam[1:], [known | place for known in positions for place in places])

        for_vectors(em, spans[0], 1, jam[0], group)

    def vectors(span: Span, position: Position, _: Values) -> None:
        def site(piece: Piece, inner: Position, known: Known) -> Site:
            here = position | inner | {span.axis: span.start + piece[0]}
            return Site(em, here, span.axis, plan.lanes, piece[1], known)

        for_vectors(
            em, span, plan.lanes, plan.unroll, lambda ps, _: body([partial(site, p) for p in ps])
        )

    def item(spans: list[Span]) -> None:
        if plan.across in plan.order:
            nest(em, spans[:-1], partial(vectors, spans[-1]))
        else:
            rows(spans, plan.jam or [1] * len(spans), [{}])

    return for_items(em, blocks.count, lambda number: item(blocks.spans(number)))


def _share_costly_values(kernel: Kernel, passes: Sequence[Pass]) -> list[Expr]:
    """Let a pass keep what a later one would pay to compute again, such as softmax's exp."""
    costly: set[Expr] = set()
    for expr in kernel.exprs:
        is_slow = expr.kind is Kind.APPLY and expr.arg[0] in TRANSCENDENTALS
        if (is_slow or costly.intersection(expr.src)) and kernel.depends[expr] & set(kernel.inner):
            costly.add(expr)
    first_pass: dict[Expr, Pass] = {}
    kept: dict[Expr, None] = {}

    def is_kept(expr: Expr) -> bool:
        if expr in first_pass and expr in costly and expr.dtype.is_float and len(kept) < MAX_KEPT:
            kept[expr] = None
        return expr in kept

    for current in passes:
        roots = [r.src[0] for r in current.reductions] + [s.value for s in current.stores]
        needed = walk(roots, lambda expr: expr.kind is not Kind.REDUCE and not is_kept(expr))
        current.reuses = [expr for expr in needed if expr in kept]
        first_pass = dict.fromkeys(needed, current) | first_pass
    for expr in kept:
        first_pass[expr].keeps.append(expr)
    return list(kept)


def emit_loops(em: Emitter, plan: LoopPlan) -> int:
    if plan.transposed:
        return emit_transposed(em, plan)
    kernel = em.kernel
    passes = passes_of(kernel)
    row_stores = [store for store in kernel.stores if not kernel.is_per_element(store)]
    is_along_rows = plan.across is not None and plan.across not in plan.order
    longest = bounds(extent(kernel.inner))[1]
    has_room = is_along_rows and len(kernel.inner) == 1 and longest <= longest_unsplit(True)
    costly, length = _share_costly_values(kernel, passes) if has_room else [], longest + plan.lanes
    kept = [
        {expr: em.builder.scratch(widened(expr.dtype), length) for expr in costly}
        for _ in range(math.prod(plan.jam))
    ]

    def row(makers: list[SiteMaker]) -> None:
        known: list[Known] = [{} for _ in makers]
        for current in passes:
            if is_along_rows:
                rows = [make({}, values) for make, values in zip(makers, known, strict=True)]
                for values, found in zip(
                    known, _shared_pass(em, plan, current, rows, kept), strict=True
                ):
                    values.update(found)
            else:
                _separate_pass(em, plan, current, makers, known)
        for make, values in zip(makers, known, strict=True):
            make({}, values).store(row_stores)

    return for_outputs(em, plan, row)


def _separate_pass(
    em: Emitter, plan: LoopPlan, current: Pass, makers: list[SiteMaker], known: list[Known]
) -> None:
    width = len(current.reductions)

    def step(position: Position, totals: Values) -> Values:
        results = []
        for i, make in enumerate(makers):
            site = make(position, known[i])
            results += accumulate(site, current.reductions, totals[i * width : (i + 1) * width])
            site.store(current.stores)
        return results

    start = starting_totals(em, current.reductions, plan.lanes) * len(makers)
    totals = nest(em, [Span.whole(axis) for axis in em.kernel.inner], step, start)
    for i, values in enumerate(known):
        values.update(zip(current.reductions, totals[i * width :], strict=False))


def _shared_pass(
    em: Emitter, plan: LoopPlan, current: Pass, rows: list[Site], kept: list[dict[Expr, Memory]]
) -> list[Known]:
    """The rows go side by side, so that they share loads and hide each other's latency."""
    b, width, across = em.builder, len(current.reductions), em.kernel.axes[plan.across or 0]
    unroll = plan.unroll if current.reductions else 1
    per_row = width * unroll

    def step(position: Position, pieces: list[Piece], totals: Values) -> Values:
        results = list(totals)
        for (i, (offset, count)), (r, row) in product(enumerate(pieces), enumerate(rows)):
            reused = {e: b.load(kept[r][e], em.index(offset), plan.lanes) for e in current.reuses}
            here = row.position | position | {across: offset}
            site = Site(em, here, across, plan.lanes, count, row.known | reused)
            _prefetch(site, plan, current, i)
            for expr in current.keeps:
                b.store(kept[r][expr], em.index(offset), site.vector(expr))
            first = r * per_row + i * width
            own = totals[first : first + width]
            for j, total in enumerate(accumulate(site, current.reductions, own)):
                results[first + j] = total if site.mask is None else site.mask.select(total, own[j])
            site.store(current.stores)
        return results

    def line(position: Position, totals: Values) -> Values:
        return for_vectors(
            em, Span.whole(across), plan.lanes, unroll, partial(step, position), totals
        )

    others = [Span.whole(axis) for axis in em.kernel.inner if axis is not across]
    start = starting_totals(em, current.reductions, plan.lanes) * (unroll * len(rows))
    totals = nest(em, others, line, start)
    return [
        {
            reduction: fold_lanes(reduction.arg, totals[first + j : first + per_row : width])
            for j, reduction in enumerate(current.reductions)
        }
        for first in (r * per_row for r in range(len(rows)))
    ]


def _prefetch(site: Site, plan: LoopPlan, current: Pass, vector: int) -> None:
    """Once for each cache line, in the first pass."""
    kernel = site.emitter.kernel
    if plan.prefetch and any(kernel.stages[total] == 1 for total in current.reductions):
        for load in streams(kernel):
            if vector * plan.lanes * load.dtype.itemsize % CACHE_LINE == 0:
                locality = Locality.ONCE if plan.bypasses else Locality.L1
                site.prefetch(load, plan.prefetch // load.dtype.itemsize, locality)


LOOPS = Family(
    set(Anchor), LoopPlan, plan_loops, loop_neighbours, emit_loops, plain_loops, fit=fit_loops
)
