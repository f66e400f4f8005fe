"""Emit a reduction down wide columns. Its totals wait in scratch memory, so rows are read in runs.

for strip: for band of rows: for column in strip: total[column] += x[band, column]
"""

from __future__ import annotations

from tinygrad.codegen.builder import Values
from tinygrad.codegen.cpu.plan import StripPlan
from tinygrad.codegen.cpu.strips import Strip, for_strips
from tinygrad.codegen.emitter import Emitter, Site
from tinygrad.codegen.loops import Piece, Span, for_vectors
from tinygrad.codegen.steps import accumulate, starting_totals
from tinygrad.dtype import widened
from tinygrad.uop.index import Index


def emit_columns(em: Emitter, plan: StripPlan) -> int:
    b, kernel, lanes = em.builder, em.kernel, plan.lanes
    reductions, (axis,) = kernel.reductions, kernel.inner
    memories = [b.scratch(widened(r.dtype), plan.block[-1] + lanes) for r in reductions]

    def load(offset: Index) -> Values:
        return [b.load(memory, em.index(offset), lanes) for memory in memories]

    def save(offset: Index, totals: Values) -> None:
        for memory, total in zip(memories, totals, strict=True):
            b.store(memory, em.index(offset), total)

    def finish(site: Site, offset: Index) -> None:
        site.known.update(zip(reductions, load(offset), strict=True))
        site.store(kernel.stores)

    def reduce(strip: Strip) -> None:
        def band(rows: list[Piece], _: Values) -> None:
            def add(site: Site, offset: Index) -> None:
                totals = load(offset)
                for row, _ in rows:
                    totals = accumulate(site.at({axis: row}), reductions, totals)
                save(offset, totals)

            strip.walk({}, add)

        strip.walk({}, lambda _, offset: save(offset, starting_totals(em, reductions, lanes)))
        for_vectors(em, Span.whole(axis), 1, plan.band, band)
        strip.walk({}, finish)

    return for_strips(em, plan, reduce)
