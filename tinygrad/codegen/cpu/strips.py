"""Loops that go down an ordered axis a wide strip at a time, so that memory is read in runs.

for column: for r: x[r, column]   ->   for strip: for r: for column in strip: x[r, column]
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tinygrad.codegen.builder import Values
from tinygrad.codegen.cpu.plan import StripPlan
from tinygrad.codegen.emitter import Emitter, Site
from tinygrad.codegen.loops import Blocks, Piece, Position, Span, for_items, for_vectors, nest
from tinygrad.uop.index import Index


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

    for_items(em, blocks.count, item)
    return blocks.count
