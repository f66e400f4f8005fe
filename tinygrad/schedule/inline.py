"""The scalar expression for one element of a node, down to the buffers that it reads."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import reduce

from tinygrad.schedule import views
from tinygrad.schedule.spec import TRUE, Expr, Kind, Slot, apply, constant, load, within
from tinygrad.schedule.views import Point
from tinygrad.uop import build
from tinygrad.uop.index import Data, Index, dot
from tinygrad.uop.node import Shape, UOp
from tinygrad.uop.ops import ELEMENTWISE, VIEWS, Op
from tinygrad.uop.rewrite import evaluate

Element = tuple[UOp, Point]


@dataclass(frozen=True)
class Layout:
    """Where a node's elements lie."""

    slot: Slot
    strides: Sequence[int]

    def index(self, point: Point) -> Index:
        return dot(point, self.strides)


class Inliner:
    """`layouts` holds the nodes that are in memory so far; all others are computed in place."""

    def __init__(self, layouts: dict[UOp, Layout]) -> None:
        self.layouts = layouts
        self.has_reread = False
        self._known: dict[Element, Expr] = {}

    def element(self, node: UOp, point: Point) -> Expr:
        return evaluate(self._step, (node, point), self._known)

    def inlined(self) -> list[UOp]:
        """The nodes that have been computed in place so far."""
        return [node for node, _ in self._known if node not in self.layouts]

    def region(self, node: UOp, whole: Shape, part: Shape) -> views.Region:
        """The region of `node`, with offsets that come at launch bounded by the two shapes."""
        return self.bounded(build.region_of(node), whole, part)

    def bounded(self, given: build.Region, whole: Shape, part: Shape) -> views.Region:
        region = []
        for (start, step), outer, inner in zip(given, whole, part, strict=True):
            if isinstance(start, UOp):
                room = outer - (inner - 1) * step - 1
                region.append((Index.of(Data(self.element(start, ()), 0, room)), step))
            else:
                region.append((Index(const=start), step))
        return region

    def _step(self, element: Element) -> Generator[Element, Expr, Expr]:
        node, point = element
        if (layout := self.layouts.get(node)) is not None:
            if layout.slot.by_value:
                return Expr(Kind.SCALAR, node.dtype, arg=layout.slot)
            return load(layout.slot, layout.index(point))
        if node.op is Op.CONST:
            return Expr(Kind.CONST, node.dtype, arg=node.arg)
        if node.op is Op.IMMEDIATE:
            slot = Slot(node.dtype, 1, by_value=True, immediate=node.arg)
            return Expr(Kind.SCALAR, node.dtype, arg=slot)
        if node.op is Op.SIZE:
            return constant(node.arg, node.dtype)
        if node.op is Op.IOTA:
            return Expr(Kind.POSITION, node.dtype, index=point[0])
        if node.op in ELEMENTWISE:
            src = []
            for source in node.src:
                src.append((yield source, views.broadcast_point(point, source.shape)))
            return Expr(Kind.APPLY, node.dtype, src, (node.op, node.arg))
        source = node.src[0]
        if node.op in VIEWS:
            self.has_reread |= node.op is Op.REREAD
            region: views.Region = ()
            if node.op is Op.SLICE:
                region = self.region(node, source.shape, node.shape)
            elif node.op is Op.PAD:
                region = self.region(node, node.shape, source.shape)
            inside, bounds = views.source_point(node, point, region)
            valid = reduce(lambda a, b: apply(Op.AND, a, b), (within(*b) for b in bounds), TRUE)
            fill = Expr(Kind.CONST, node.dtype, arg=node.arg[1] if node.op is Op.PAD else 0)
            return apply(Op.WHERE, valid, (yield source, inside), fill)
        if node.op is Op.GATHER:
            place, valid = checked_index((yield node.src[1], point), source.shape[node.arg])
            value = yield source, moved(point, node.arg, place)
            return apply(Op.WHERE, valid, value, constant(0, node.dtype))
        return (yield source, point)  # CONTIGUOUS


def moved(point: Point, axis: int, index: Index) -> Point:
    return (*point[:axis], index, *point[axis + 1 :])


def checked_index(index: Expr, size: int) -> tuple[Index, Expr]:
    """A place within `size` whatever `index` holds, and whether it is the place that was meant."""
    zero, limit = constant(0, index.dtype), constant(size, index.dtype)
    wrapped = apply(Op.WHERE, apply(Op.LT, index, zero), apply(Op.ADD, index, limit), index)
    valid = apply(Op.AND, apply(Op.LE, zero, wrapped), apply(Op.LT, wrapped, limit))
    return Index.of(Data(apply(Op.WHERE, valid, wrapped, zero), 0, size - 1)), valid
