"""Emit scatters. Stores that may meet are made by one thread, in the order of the inner axis."""

from __future__ import annotations

from dataclasses import replace

from tinygrad.codegen.builder import Values
from tinygrad.codegen.cpu.plan import LoopPlan, StripPlan
from tinygrad.codegen.cpu.rows import SiteMaker, for_outputs
from tinygrad.codegen.cpu.strips import Strip, for_strips
from tinygrad.codegen.emitter import Emitter, Site
from tinygrad.codegen.loops import Position, Span, nest
from tinygrad.codegen.steps import scatter_one
from tinygrad.schedule.spec import TRUE


def emit_scatter(em: Emitter, plan: LoopPlan | StripPlan) -> int:
    (store,), steps = em.kernel.stores, [Span.whole(axis) for axis in em.kernel.inner]

    def row(makers: list[SiteMaker]) -> None:
        def step(position: Position, _: Values) -> None:
            for make in makers:
                scatter_one(make(position, {}), store)

        nest(em, steps, step)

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

    return for_strips(em, plan, down) if isinstance(plan, StripPlan) else for_outputs(em, plan, row)
