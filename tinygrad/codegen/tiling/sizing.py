"""Choose block sizes that fit a device's working memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

from tinygrad.codegen.loops import ceil_div
from tinygrad.codegen.tiling.flatten import flatten
from tinygrad.codegen.tiling.statements import Step, statements_in
from tinygrad.errors import ShapeError
from tinygrad.schedule.tiles import TileParts
from tinygrad.tiling.ir import MAX_BLOCK
from tinygrad.uop.extent import at_most, present
from tinygrad.uop.symbol import bounds


@dataclass(frozen=True)
class Sizes:
    sizes: tuple[int, ...]  # of each loop's blocks, and the room for each dim that is taken whole
    is_frugal: bool  # see `flatten`

    def steps(self, parts: TileParts) -> list[Step]:
        idle = frozenset(dim for dim, size in enumerate(self.sizes) if size == 1)
        return flatten(parts.program, self.is_frugal, idle)


P = TypeVar("P", bound=Sizes)


def multiplied_dims(parts: TileParts) -> set[int]:
    """The loops along the rows, columns and terms of matrix products."""
    found: set[int] = set()
    for statement, _ in statements_in(flatten(parts.program)):
        if statement.factors:
            a, b = (set(x.arg.axes) for x in statement.factors)
            found |= {statement.dims[max(axes)] for axes in (a - b, b - a, a & b)}
    return found & parts.looped


def resized(plan: P, dim: int, size: int) -> P:
    return replace(plan, sizes=(*plan.sizes[:dim], size, *plan.sizes[dim + 1 :]))


def shrunk(parts: TileParts, plan: P, needs: Callable[[P], int], room: int) -> P:
    """With the longest blocks halved, until the bytes that it `needs` fit the room."""
    for is_frugal in dict.fromkeys((plan.is_frugal, True)):
        own = replace(plan, is_frugal=is_frugal)
        while (needed := needs(own)) > room and (halves := _halves(parts, own)):
            own = min(halves, key=needs)
        if needed <= room:
            return own
    raise ShapeError(
        f"{parts.program.name}: its blocks need {needed:,} bytes, and this device has room for "
        f"{room:,}. Go along a long axis with tile.sequential, and not whole with `:`"
    )


def _halves(parts: TileParts, plan: P) -> list[P]:
    dims = (dim for dim in sorted(parts.looped) if plan.sizes[dim] > 1)
    return [resized(plan, dim, ceil_div(plan.sizes[dim], 2)) for dim in dims]


def for_any_size(parts: TileParts, plan: P, needs: Callable[[P], int], room: int) -> P:
    """A whole dim gets room for its longest, or if that is too much, for its present length."""
    for longest in (lambda n: bounds(n)[1], present):
        own = plan
        for dim, length in enumerate(parts.lengths):
            own = own if dim in parts.looped else resized(own, dim, max(1, longest(length)))
        if needs(own) <= room:
            break
    for dim, length in enumerate(parts.lengths):
        at_most(length, length if dim in parts.looped else own.sizes[dim])  # a condition
    return shrunk(parts, own, needs, room)


def resizings(parts: TileParts, plan: P) -> Iterator[P]:
    for dim in sorted(parts.looped, reverse=True):
        size, most = plan.sizes[dim], min(MAX_BLOCK, parts.lengths[dim])
        yield from (resized(plan, dim, n) for n in (min(2 * size, most), ceil_div(size, 2)))
