"""Give each materialized node a buffer, and the kernels that fill it. Nothing is fused yet.

(x * 2).sum(1)   ->   for i, r: out[i] = reduce_add(x[8 * i + r] * 2)
"""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce

from tinygrad.schedule import layout, views
from tinygrad.schedule.axes import normalize
from tinygrad.schedule.control import Body, Rows, loop_kernel
from tinygrad.schedule.depthwise import is_depthwise
from tinygrad.schedule.inline import Inliner, Layout, checked_index, moved
from tinygrad.schedule.sorting import sort_workspace
from tinygrad.schedule.spec import (
    TRUE,
    Anchor,
    Expr,
    Kernel,
    Kind,
    Provenance,
    Slot,
    Store,
    apply,
    constant,
    extent,
    walk,
    within,
)
from tinygrad.schedule.stencil import image_of
from tinygrad.schedule.views import Point
from tinygrad.target import Limits
from tinygrad.tiling.ir import Program
from tinygrad.uop import build
from tinygrad.uop.call import Subgraph
from tinygrad.uop.extent import is_fixed
from tinygrad.uop.index import Index, Var, dot, row_major, unravel
from tinygrad.uop.node import Shape, UOp
from tinygrad.uop.ops import Op
from tinygrad.uop.packed import PANEL

# A reduction this short, such as a 3x3 pool, is written out and fuses as a map does.
MAX_UNROLLED_TERMS = 9
MAX_UNROLLED_SIZE = 256  # expressions

_WRITES = (Op.UPDATE, Op.SCATTER, Op.SCATTER_ONCE)


def lower(
    nodes: Sequence[UOp],
    materialized: Collection[UOp],
    outputs: Sequence[UOp],
    inputs: int,
    limits: Limits,
    bodies: Mapping[Subgraph, Sequence[Kernel]] = {},
    loops: Mapping[UOp, Body] = {},
) -> list[Kernel]:
    """`bodies` has the kernels of each subgraph that is called, and `loops` each loop's body."""
    lowering = _Lowering(nodes, materialized, outputs, inputs, limits)
    for node in nodes:
        if node.op is Op.PARAM:
            position, by_value = node.arg
            slot = Slot(node.dtype, node.size, position, by_value)
            lowering.layouts[node] = Layout(slot, row_major(node.shape))
        elif node.op is Op.CALL:
            lowering.call(node, bodies[node.arg])
        elif node.op is Op.LOOP:
            lowering.loop(node, loops[node])
        elif node.op is Op.TILE:
            lowering.tile(node)
        elif node in materialized and node.size and node.op is not Op.OUTPUT:
            lowering.compute(node)
    for position, node in enumerate(outputs, inputs):
        own = lowering.layouts.get(node)
        if node.size and (own is None or own.slot.param != position):
            lowering.node = node
            lowering.copy(
                node, Layout(Slot(node.dtype, node.size, position), row_major(node.shape))
            )
    return lowering.kernels


def _axes_for(shape: Shape) -> tuple[tuple[Var, ...], Point]:
    axes = tuple(Var(size) for size in shape)
    return axes, tuple(map(Index.of, axes))


def _divides(unit: int, size: int) -> bool:
    """Whether that is so for all of the sizes that may come at launch."""
    return is_fixed(rest := size % unit) and rest == 0


def _without(axes: Sequence[Var], axis: int) -> list[Var]:
    return [*axes[:axis], *axes[axis + 1 :]]


class _Lowering:
    def __init__(
        self,
        nodes: Sequence[UOp],
        materialized: Collection[UOp],
        outputs: Sequence[UOp],
        inputs: int,
        limits: Limits,
    ) -> None:
        self.limits = limits
        self.channels = dict(filter(None, map(image_of, nodes))) if limits.panel_bytes else {}
        self.flattened = layout.flattened_for_products(nodes) if limits.panel_bytes else set()
        self.layouts: dict[UOp, Layout] = {}
        self.kernels: list[Kernel] = []
        self.params = {node: position for position, node in enumerate(outputs, inputs)}
        # A write whose only reader is the next write, or an output in another shape, shares its
        # buffer with that one.
        uses = Counter([*outputs, *(source for node in nodes for source in node.src)])
        self.continued: dict[UOp, UOp] = {}
        self.results: dict[UOp, list[UOp]] = defaultdict(list)  # of each call or loop
        self.tiled = {(*node.arg, node.src): node for node in nodes if node.op is Op.TILE}
        self.dense: dict[UOp, Slot] = {}
        for node in reversed(nodes):
            if node.op is Op.OUTPUT:
                self.results[node.src[0]].append(node)
            if node.op in _WRITES or (node.op is Op.RESHAPE and node in self.params):
                base = node.src[0]
                if base.op is Op.RESHAPE and uses[base] == 1 and base not in materialized:
                    base = base.src[0]
                if base.op in _WRITES and uses[base] == 1:
                    self.continued[node] = base
                    if node in self.params:
                        self.params[base] = self.params[node]

    def compute(self, node: UOp) -> None:
        self.node, self.inliner = node, Inliner(self.layouts)
        lower_as = {
            Op.REDUCE: self._reduce,
            Op.CONTRACT: self._contract,
            Op.CONCAT: self._concat,
            Op.UPDATE: self._update,
            Op.SCATTER: self._scatter,
            Op.SCATTER_ONCE: self._scatter,
            Op.SCAN: self._scan,
            Op.ARGSORT: self._sort,
            Op.ATTEND: self._attend,
            Op.PACKED: self._packed,
        }.get(node.op, self._map)
        self.layouts[node] = lower_as(node)

    def call(self, node: UOp, body: Sequence[Kernel]) -> None:
        """The body's kernels on other buffers. Pinned, they cost no search for a neighbour."""
        given = dict(enumerate(map(self._in_rows, node.src)))
        for result in self.results[node]:
            slot = Slot(result.dtype, result.size, self.params.get(result), is_rewritten=True)
            self.layouts[result] = Layout(slot, row_major(result.shape))
            given[len(node.src) + result.arg] = slot
        own = dict.fromkeys(slot for kernel in body for slot in kernel.slots)
        slots = {x: given[x.param] if x.param in given else replace(x, param=None) for x in own}
        provenance = Provenance("lower", "call", nodes=(node,))
        self.kernels += (x.on_slots(slots, is_pinned=True, provenance=provenance) for x in body)

    def loop(self, node: UOp, body: Body) -> None:
        carries, arrays = node.arg.carries, node.arg.carries + node.arg.arrays
        given = (
            list(map(self._dense_copy, node.src[:carries])),
            list(map(self._rows_of, node.src[carries:arrays])),
            list(map(self._in_rows, node.src[arrays:])),
        )
        stacks, lasts = [], {}
        for result in sorted(self.results[node], key=lambda result: result.arg):
            if result.arg.is_stack:
                self.layouts[result] = place = self._aligned_rows(result, self.params.get(result))
                stacks.append(Rows(place.slot, 0, place.strides[0], math.prod(result.shape[1:])))
            else:
                slot = Slot(result.dtype, result.size, self.params.get(result))
                self.layouts[result] = Layout(slot, row_major(result.shape))
                lasts[result.arg.position] = slot
        self.kernels.append(loop_kernel(node, body, *given, stacks, lasts))

    def tile(self, node: UOp) -> None:
        """One kernel gives all the outputs, also those that nothing reads."""
        if node in self.layouts:
            return
        program: Program = node.arg[0]
        operands, count = node.src[: len(program.ranks)], len(program.shared_dims)
        axes, points = zip(*(_axes_for(x.shape) for x in operands), strict=True)
        inliner = Inliner(self.layouts)
        values = [
            constant(0, x.dtype) if number in program.outputs else inliner.element(x, point)
            for number, (x, point) in enumerate(zip(operands, points, strict=True))
        ]
        stores = []
        for number, is_read in program.outputs.items():
            old, new = operands[number], self.tiled.get((program, number, node.src))
            param = self.params.get(new) if new else None
            slot = Slot(old.dtype, old.size or 1, param, is_rewritten=is_read)
            # It lies as an input of its shape does, so that heads are joined again without a copy.
            orders = (
                layout.order_of_reads(value, own)
                for x, value, own in zip(operands, values, axes, strict=True)
                if x.shape == old.shape and value.kind is Kind.LOAD and slot.param is None
            )
            place = Layout(slot, layout.strides_for(old.shape, next(orders, range(len(old.shape)))))
            if is_read and old.size:
                self.node = new or node
                self.copy(old, place)
            self.layouts |= {new: place} if new else {}
            value = Expr(Kind.TILE, old.dtype, values, (program, number))
            stores.append(Store(slot, place.index(points[number]), value))
        dims = tuple(Var(length.shape[0]) for length in node.src[len(operands) :])
        provenance = Provenance("lower", "tile", nodes=(*inliner.inlined(), node))
        parts = Anchor.TILE, dims[:count], dims[count:], tuple(stores), (), False, provenance
        self.kernels.append(Kernel(*parts, operand_axes=sum(axes, ())))

    def _aligned_rows(self, node: UOp, param: int | None = None) -> Layout:
        length, *shape = node.shape
        size, unit = math.prod(shape), max(1, self.limits.row_alignment // node.dtype.itemsize)
        stride = size if _divides(unit, size) else (size + unit - 1) // unit * unit
        slot = Slot(node.dtype, length * stride, param if stride is size else None)
        return Layout(slot, [stride, *row_major(shape)])

    def _rows_of(self, node: UOp) -> Rows:
        """Where they lie already, if each is dense and aligned, and else in a copy."""
        (step, *_), point = _axes_for(node.shape)
        size, dense = math.prod(node.shape[1:]), dot(point[1:], row_major(node.shape[1:]))
        if node.size and (value := Inliner(self.layouts).element(node, point)).kind is Kind.LOAD:
            rest, unit = (
                value.index - dense,
                max(1, self.limits.row_alignment // node.dtype.itemsize),
            )
            start, stride = rest.const, rest.terms.get(step, 0)
            if set(rest.terms) <= {step} and all(_divides(unit, n) for n in (start, stride)):
                return Rows(value.arg, start, stride, size)
        place = self._aligned_rows(node)
        if node.size:
            self.node = node
            self.copy(node, place)
        return Rows(place.slot, 0, place.strides[0], size)

    def _in_rows(self, node: UOp) -> Slot:
        """Its own slot if that is row-major or a scalar's, and else that of a copy."""
        place = self.layouts.get(node)
        if place is not None and list(place.strides) == row_major(node.shape):
            return place.slot
        if node not in self.dense:
            self.dense[node] = self._dense_copy(node)
        return self.dense[node]

    def _dense_copy(self, node: UOp) -> Slot:
        self.node, slot = node, Slot(node.dtype, node.size)
        if node.size:
            self.copy(node, Layout(slot, row_major(node.shape)))
        return slot

    def copy(self, node: UOp, place: Layout, region: views.Region | None = None) -> None:
        axes, point = _axes_for(node.shape)
        index = place.index(point if region is None else views.slice_point(point, region))
        self.inliner = Inliner(self.layouts)
        value = self.inliner.element(node, point)
        self._emit(Anchor.MAP, axes, (), Store(place.slot, index, value))

    def _emit(
        self, anchor: Anchor, outer: Sequence[Var], inner: Sequence[Var], store: Store, *work: Slot
    ) -> None:
        is_pinned, others = self.inliner.has_reread, set(self.inliner.inlined()) - {self.node}
        provenance = Provenance("lower", anchor.name.lower(), nodes=(*others, self.node))
        kernel = Kernel(anchor, tuple(outer), tuple(inner), (store,), work, is_pinned, provenance)
        self.kernels.append(normalize(kernel))

    def _place(self, node: UOp, order: Sequence[int] | None = None) -> Layout:
        slot = Slot(node.dtype, node.size, self.params.get(node))
        if node in self.channels and slot.param is None:
            order = sorted(range(len(node.shape)), key=lambda axis: axis == self.channels[node])
        elif order is None or slot.param is not None or node in self.flattened:
            order = range(len(node.shape))
        return Layout(slot, layout.strides_for(node.shape, order))

    def _finish(
        self, node: UOp, anchor: Anchor, axes: Sequence[Var], inner: Sequence[Var], value: Expr
    ) -> Layout:
        """Store `value` at each point of `axes`, which are the node's own."""
        is_tiled = anchor is Anchor.CONTRACT
        order = (
            layout.order_of_contraction(node) if is_tiled else layout.order_of_reads(value, axes)
        )
        place = self._place(node, order)
        store = Store(place.slot, place.index(tuple(map(Index.of, axes))), value)
        self._emit(anchor, [axis for axis in axes if axis not in inner], inner, store)
        return place

    def _map(self, node: UOp) -> Layout:
        if node in self.continued:
            return self._copy_of_base(node)
        if node.op is Op.PAD and node.arg[1] is None:
            self.copy(node.src[0], place := self._place(node))
            return place
        axes, point = _axes_for(node.shape)
        value = self.inliner.element(node, point)
        is_static_pad = node.op is Op.PAD and len(node.src) == 1
        if self.limits.panel_bytes and is_static_pad and node not in self.params:
            place = self._place(node, layout.order_of_reads(value, axes))
            if layout.has_whole_rows(node, place.strides):
                return self._pad_around(node, place)
        return self._finish(node, Anchor.MAP, axes, (), value)

    def _pad_around(self, node: UOp, place: Layout) -> Layout:
        """The inside is a plain copy, which can join its producer. The border is a kernel too."""
        (source,), (axes, point) = node.src, _axes_for(node.shape)
        region = self.inliner.region(node, node.shape, source.shape)
        self.copy(source, place, region)
        inside = (within(*bound) for bound in views.source_point(node, point, region)[1])
        is_border = apply(Op.NE, reduce(partial(apply, Op.AND), inside), TRUE)
        fill = Expr(Kind.CONST, node.dtype, arg=node.arg[1])
        self._emit(Anchor.MAP, axes, (), Store(place.slot, place.index(point), fill, is_border))
        return place

    def _reduce(self, node: UOp) -> Layout:
        (combiner, reduced), (source,) = node.arg, node.src
        axes, point = _axes_for(node.shape)
        inner = [Var(source.shape[axis]) for axis in reduced]

        def term(places: Sequence[Index]) -> Expr:
            at = dict(zip(reduced, places, strict=True))
            return self.inliner.element(source, tuple(at.get(a, i) for a, i in enumerate(point)))

        body, count = term([Index.of(axis) for axis in inner]), extent(inner)
        is_short = is_fixed(count) and count <= MAX_UNROLLED_TERMS
        if is_short and self.limits.panel_bytes:
            sizes = [node.shape[a] for a in layout.order_of_reads(body, axes) if node.shape[a] != 1]
            is_short = not (sizes and is_depthwise(node, sizes[-1]))
        if is_short and count * len(walk([body])) <= MAX_UNROLLED_SIZE:
            places = itertools.product(*(range(axis.extent) for axis in inner))
            terms = (term([Index(const=i) for i in place]) for place in places)
            value = reduce(lambda a, b: apply(combiner, a, b), terms)
            return self._finish(node, Anchor.MAP, axes, (), value)
        value = Expr(Kind.REDUCE, node.dtype, [body], combiner)
        return self._finish(node, Anchor.REDUCE, axes, inner, value)

    def _contract(self, node: UOp) -> Layout:
        axes: dict[int, Var] = {}
        factors = []
        for operand, labels in zip(node.src, node.arg, strict=False):
            own = [axes.setdefault(x, Var(n)) for x, n in zip(labels, operand.shape, strict=True)]
            factors.append(self.inliner.element(operand, tuple(map(Index.of, own))))
        op = Op.MUL if factors[0].dtype is node.dtype else Op.MUL_PAIRS
        product = Expr(Kind.APPLY, node.dtype, factors, (op, None))
        value = Expr(Kind.REDUCE, node.dtype, [product], Op.ADD)
        outer = [axes.pop(label) for label in node.arg[2]]
        return self._finish(node, Anchor.CONTRACT, outer, list(axes.values()), value)

    def _attend(self, node: UOp) -> Layout:
        q, k, v, visible, *bias = node.src
        (*outer, column), (*batch, i, e) = _axes_for(node.shape)
        (key, depth), (j, d) = _axes_for(k.shape[-2:])

        def at(x: UOp, row: Index, last: Index) -> Expr:
            return self.inliner.element(x, views.broadcast_point((*batch, row, last), x.shape))

        product = Expr(Kind.DOT, node.dtype, [at(q, i, d), at(k, j, d)])
        score = apply(Op.MUL, product, constant(node.arg, node.dtype))
        for term in bias:
            score = apply(Op.ADD, score, at(term, i, j))
        value = Expr(Kind.ATTEND, node.dtype, [score, at(v, j, e), at(visible, i, j)])
        # Heads that were cut out of a projection are joined again without a copy.
        order = (
            layout.order_of_reads(at(q, i, d), outer) if q.shape[:-1] == node.shape[:-1] else None
        )
        place = self._place(node, order and [*order, len(outer)])
        store = Store(place.slot, place.index((*batch, i, e)), value)
        self._emit(Anchor.ATTEND, outer, (key, depth, column), store)
        return place

    def _packed(self, node: UOp) -> Layout:
        x, words, *factors = node.src
        outer, (row, panel, lane) = _axes_for((x.shape[0], words.shape[0], PANEL))
        inner, (block, code, word, group) = _axes_for(
            (*x.shape[1:], words.shape[2], factors[0].shape[2])
        )
        points = [(row, block, code), *((panel, block, own, lane) for own in (word, group, group))]
        value = Expr(
            Kind.PACKED, node.dtype, [*map(self.inliner.element, node.src, points)], node.arg
        )
        place, point = self._place(node), (*unravel(row, node.shape[:-1]), panel * PANEL + lane)
        self._emit(Anchor.PACKED, outer, inner, Store(place.slot, place.index(point), value))
        return place

    def _concat(self, node: UOp) -> Layout:
        axes, point = _axes_for(node.src[0].shape)
        order = layout.order_of_reads(self.inliner.element(node.src[0], point), axes)
        place = self._place(node, order if axes[node.arg].extent != 1 else None)
        starts = build.starts_of([part.shape[node.arg] for part in node.src])
        for part, start in zip(node.src, starts, strict=True):
            region = [(start if a == node.arg else 0, 1) for a in range(len(node.shape))]
            self.copy(part, place, self.inliner.bounded(region, node.shape, part.shape))
        return place

    def _copy_of_base(self, node: UOp) -> Layout:
        if node in self.continued:
            return Layout(self.layouts[self.continued[node]].slot, row_major(node.shape))
        slot = Slot(node.dtype, node.size, self.params.get(node), is_rewritten=True)
        place = Layout(slot, row_major(node.shape))
        self.copy(node.src[0], place)
        return place

    def _update(self, node: UOp) -> Layout:
        place, part = self._copy_of_base(node), node.src[1]
        self.copy(part, place, self.inliner.region(node, node.shape, part.shape))
        return place

    def _scatter(self, node: UOp) -> Layout:
        place, (axis, combiner) = self._copy_of_base(node), node.arg
        axes, point = _axes_for(node.src[1].shape)
        index, value = (self.inliner.element(source, point) for source in node.src[1:])
        target, valid = checked_index(index, node.shape[axis])
        store = Store(place.slot, place.index(moved(point, axis, target)), value, valid, combiner)
        inner = [axes[axis]] * (node.op is Op.SCATTER)
        self._emit(Anchor.SCATTER, [x for x in axes if x not in inner], inner, store)
        return place

    def _scan(self, node: UOp) -> Layout:
        combiner, axis = node.arg
        axes, point = _axes_for(node.shape)
        value = Expr(Kind.SCAN, node.dtype, [self.inliner.element(node.src[0], point)], combiner)
        return self._finish(node, Anchor.SCAN, axes, [axes[axis]], value)

    def _sort(self, node: UOp) -> Layout:
        (axis, descending), (source,) = node.arg, node.src
        axes, point = _axes_for(source.shape)
        place = self._place(node)
        value = Expr(Kind.SORT, node.dtype, [self.inliner.element(source, point)], descending)
        kept = within(point[axis], node.shape[axis]) if node.shape != source.shape else TRUE
        size = source.shape[axis]
        work = sort_workspace(source.dtype, source.size // size, size, self.limits)
        store = Store(place.slot, place.index(point), value, kept)
        self._emit(Anchor.SORT, _without(axes, axis), [axes[axis]], store, *work)
        return place
