"""Apply an op to sharded operands: choose a cut, move what does not fit, and build the pieces."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tinygrad.dtype import index_dtype, promote
from tinygrad.mesh import Layout, Mesh, Split, even_bounds, piece_shapes
from tinygrad.schedule.partition.labels import INDEXED, Labels, Signature, signature_of
from tinygrad.schedule.partition.values import Sharded, nothing
from tinygrad.uop import build
from tinygrad.uop.node import Shape, UOp
from tinygrad.uop.ops import Op

Cut = tuple[int | None, tuple[int, ...]]  # a label, and the bounds along it
_NO_CUT: Cut = (None, ())


def apply(node: UOp, mesh: Mesh, operands: Sequence[Sharded]) -> Sharded:
    """The cut is one that an operand has already: of those, the one that sends the least."""
    signature = signature_of(node)
    cuts = [
        (labels[x.layout.axis], x.layout.bounds)
        for x, labels in zip(operands, signature.operands, strict=True)
        if x.layout and labels[x.layout.axis] is not None
    ]
    cut = min(cuts, key=lambda cut: _bytes_sent(node, signature, operands, cut), default=_NO_CUT)
    fitted = [
        x.laid_out(_layout(labels, cut), mesh)
        for x, labels in zip(operands, signature.operands, strict=True)
    ]
    layout = _layout(signature.result, cut)
    combiner = signature.combiner if cuts and not layout else None
    pieces = []
    for i, shape in enumerate(piece_shapes(node.shape, layout, len(mesh.devices))):
        src = [x.pieces[i] for x in fitted]
        if cut[0] == INDEXED:
            src[1] = _own_index(
                src[1], node.src[0].shape, signature.operands[0], *cut[1][i : i + 2]
            )
        elif combiner and node.op is Op.SCATTER and i:  # the base counts once
            src[0] = build.full_like(src[0], build.identity(combiner, node.dtype))
        pieces.append(piece_of(node, src, shape, mesh.devices[i]))
    return Sharded(mesh, node.shape, pieces, layout, combiner)


def piece_of(node: UOp, src: Sequence[UOp], shape: Shape, device: str) -> UOp:
    if 0 in shape:
        return nothing(shape, node, device)
    if node.op is Op.REDUCE:  # an axis may have shrunk to 1
        return build.on_device(build.reduce(src[0], *node.arg), device)
    return UOp(node.op, tuple(src), node.arg, shape, node.dtype, device)


def _layout(labels: Labels, cut: Cut) -> Layout:
    label, bounds = cut
    return Split(labels.index(label), bounds) if label is not None and label in labels else None


def _bytes_sent(node: UOp, signature: Signature, operands: Sequence[Sharded], cut: Cut) -> float:
    """By each device, roughly."""
    total = 0.0 if cut[0] in signature.result else 2.0 * node.nbytes
    for x, labels in zip(operands, signature.operands, strict=True):
        wanted = _layout(labels, cut)
        if x.layout and x.layout != wanted and (x.mesh, None) not in x.others:
            total += x.nbytes / (len(x.pieces) if wanted else 1)
    return total


def _own_index(index: UOp, shape: Shape, labels: Labels, start: int, stop: int) -> UOp:
    """An index into one device's rows. The others' rows are out of range, so they are skipped."""
    size = shape[labels.index(INDEXED)]
    index = index.cast(promote(index.dtype, index_dtype(size)))
    index = (index < 0).where(index + size, index)
    return ((index >= start) & (index < stop)).where(index - start, stop - start)


def reshape(node: UOp, x: Sharded) -> Sharded:
    """A split survives if its axis starts where an axis of the new shape does."""
    parts, layout = len(x.pieces), None
    if x.layout:
        axis = x.layout.axis
        before, old = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
        shape = node.shape
        starts = (a for a, n in enumerate(shape) if n > 1 and math.prod(shape[:a]) == before)
        if (new_axis := next(starts, None)) is not None:
            new = math.prod(node.shape[new_axis + 1 :])
            cuts = [bound * old for bound in x.layout.bounds]
            if any(cut % new for cut in cuts):
                unit = math.lcm(old, new)
                cuts = [n * unit for n in even_bounds(cuts[-1] // unit, parts)]
            x = x.laid_out(Split(axis, tuple(cut // old for cut in cuts)))
            layout = Split(new_axis, tuple(cut // new for cut in cuts))
    x = x if layout else x.laid_out(None)
    shapes = piece_shapes(node.shape, layout, parts)
    return Sharded(x.mesh, node.shape, list(map(build.reshape, x.pieces, shapes)), layout)


def slice_in_place(node: UOp, x: Sharded, offsets: Sequence[Sharded]) -> Sharded | None:
    """With a fixed start on the split axis, each device keeps what it has of the slice."""
    if x.layout is None or (start := node.arg[x.layout.axis][0]) is None:
        return None
    axis, step = x.layout.axis, node.arg[x.layout.axis][1]
    if node.shape[axis] == 1:
        return None
    bounds = [min(max(0, -((start - b) // step)), node.shape[axis]) for b in x.layout.bounds]
    layout, pieces = Split(axis, tuple(bounds)), []
    for i, shape in enumerate(piece_shapes(node.shape, layout, len(x.pieces))):
        given = (offset.laid_out(None).pieces[i] for offset in offsets)
        region = [(next(given) if first is None else first, n) for first, n in node.arg]
        region[axis] = (start + bounds[i] * step - x.layout.bounds[i], step)
        is_empty = 0 in shape
        device = x.mesh.devices[i]
        pieces.append(
            nothing(shape, node, device) if is_empty else build.take(x.pieces[i], region, shape)
        )
    return Sharded(x.mesh, node.shape, pieces, layout)


def slice_as_gather(node: UOp, axis: int) -> UOp:
    """Which device has the rows is known only at launch, so each offers those that it has."""
    region, x = list(build.region_of(node)), node.src[0]
    (start, step), region[axis] = region[axis], (0, 1)
    rows = build.take(x, region, build.replaced(node.shape, axis, x.shape[axis]))
    return build.gather(rows, _positions(node.shape, axis, start, step, x.shape[axis]), axis)


def update_as_scatter(node: UOp, axis: int) -> UOp:
    """Each device is offered the new rows, and takes those that are its own."""
    region, (base, part) = list(build.region_of(node)), node.src[:2]
    (start, step), region[axis] = region[axis], (0, 1)
    shape = build.replaced(base.shape, axis, part.shape[axis])
    index = _positions(shape, axis, start, step, base.shape[axis])
    rows = build.update(build.gather(base, index, axis), region, part)
    return build.scatter(base, index, rows, axis, None)


def _positions(shape: Shape, axis: int, start: build.Start, step: int, size: int) -> UOp:
    dtype = index_dtype(size)
    first = start.cast(dtype) if isinstance(start, UOp) else start
    return build.expand(build.positions(shape, axis, dtype) * step + first, shape)
