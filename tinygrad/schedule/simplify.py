"""Rewrite a graph into the forms that lowering expects. No rule changes a value.

softmax(x)                    ->  its body
(a[:, :, None] * b).sum(1)    ->  contract(a, b)
fold(contract(g, w))          ->  contract(window(g), flip(w))
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tinygrad.dtype import from_bits
from tinygrad.uop import build, composite
from tinygrad.uop.extent import is_fixed, present, typical
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import SOURCES, Op
from tinygrad.uop.rewrite import Rules, rewrite

# A sum of products pays for a register tile from this many rows, columns and terms.
MIN_TILED = 4

rules = Rules()


def simplify(outputs: Sequence[UOp]) -> list[UOp]:
    return rewrite(outputs, rules)


@rules.on(*(op for op in Op if op not in SOURCES))
def skip_empty(node: UOp, *src: UOp) -> UOp | None:
    """Nothing is computed for an empty tensor, and nothing is read from one."""
    if node.size == 0:
        is_done = node.op is Op.EXPAND and src[0].op is Op.CONST
        return None if is_done else build.full_like(node, 0)
    if all(source.size for source in src):
        return None
    match node.op:
        case Op.REDUCE:
            return build.full_like(node, build.identity(node.arg[0], node.dtype))
        case Op.PAD:
            return build.full_like(node, from_bits(node.arg[1] or 0, node.dtype))
        case Op.CONCAT:
            return build.concat([part for part in src if part.size], node.arg)
        case Op.UPDATE | Op.SCATTER:
            return src[0]
        case Op.CONTRACT | Op.GATHER | Op.WINDOW | Op.FOLD:
            return build.full_like(node, 0)
    return None


@rules.on(Op.COMPOSITE)
def expand_composite(node: UOp, *src: UOp) -> UOp:
    """Gradients are done, so a composite becomes the plain ops of its body."""
    return composite.expand(node)


@rules.on(Op.ALIAS)
def drop_alias(node: UOp, x: UOp) -> UOp:
    """An alias is the same value."""
    return x


@rules.on(Op.SLICE, Op.PAD)
def drop_whole_region(node: UOp, x: UOp, *offsets: UOp) -> UOp | None:
    """A slice of everything, or padding by nothing, is the same value."""
    return x if node.shape == x.shape else None


@rules.on(Op.RESHAPE)
def merge_reshapes(node: UOp, x: UOp) -> UOp | None:
    """Only the last of two reshapes counts."""
    return build.reshape(x.src[0], node.shape) if x.op is Op.RESHAPE else None


@rules.on(Op.PERMUTE)
def merge_permutes(node: UOp, x: UOp) -> UOp | None:
    """Two permutations are one."""
    return build.permute(x.src[0], [x.arg[a] for a in node.arg]) if x.op is Op.PERMUTE else None


@rules.on(Op.ADD)
def adjacent_pads_as_concat(node: UOp, a: UOp, b: UOp) -> UOp | None:
    """The gradient of a split adds up its parts, each padded with zeros to the whole."""
    if not all(x.op is Op.PAD and len(x.src) == 1 and x.shape == node.shape for x in (a, b)):
        return None
    first, second = sorted((a, b), key=lambda x: [present(start) for start, _ in x.arg[0]])
    (region, fill), shape = first.arg, first.src[0].shape
    axes = [axis for axis, size in enumerate(shape) if size != node.shape[axis]]
    if fill or len(axes) != 1 or any(step != 1 for _, step in region):
        return None
    (axis,), other = axes, second.src[0].shape
    following = (*region[:axis], (region[axis][0] + shape[axis], 1), *region[axis + 1 :])
    if second.arg != (following, 0) or build.replaced(other, axis, shape[axis]) != shape:
        return None
    halves = (x.src[0] for x in (first, second))
    parts = [p for x in halves for p in (x.src if (x.op, x.arg) == (Op.CONCAT, axis) else [x])]
    return build.place(build.concat(list(map(_plus_zero, parts)), axis), region, node.shape)


def _plus_zero(x: UOp) -> UOp:
    """Adding the other's padding would have turned -0.0 into 0.0."""
    is_done = x.op is Op.ADD and (x.src[1].op, x.src[1].arg) == (Op.CONST, 0)
    return x + 0 if x.dtype.is_float and not is_done else x


@rules.on(Op.WINDOW)
def pad_before_window(node: UOp, x: UOp) -> UOp | None:
    """A window that reaches outside of its source is a window over a padded source."""
    counts, kernel = build.window_sizes(node.shape, node.arg)
    amounts = []
    for size, count, k, (stride, dilation, before) in zip(
        x.shape[-len(kernel) :], counts, kernel, node.arg, strict=True
    ):
        reach = (count - 1) * stride + (k - 1) * dilation + 1
        missing = reach - before - size
        amounts.append((before, max(0, missing) if is_fixed(missing) else _room(missing, before)))
    if not any(before or after for before, after in amounts):
        return None
    steps = tuple((stride, dilation, 0) for stride, dilation, _ in node.arg)
    return build.window(build.pad(x, amounts), counts, kernel, steps)


def _room(missing: int, before: int) -> int:
    """With a stride, what is missing at the end goes up and down with the size."""
    after = max(0, before, present(missing))
    return after if missing <= after else int(missing)


@rules.on(Op.FOLD)
def fold_as_convolution(node: UOp, x: UOp) -> UOp | None:
    """At stride 1, the input gradient of a convolution is one too, with the kernel flipped."""
    if x.op is not Op.CONTRACT or any(stride != 1 for stride, _, _ in node.arg):
        return None
    places, taps = build.window_sizes(x.arg[2], node.arg)
    operands = list(zip(x.src, x.arg, strict=False))
    for (image, image_labels), (weight, weight_labels) in (operands, operands[::-1]):
        if set(places) & set(weight_labels) or set(taps) & set(image_labels):
            continue
        labels = (*(label for label in image_labels if label not in places), *places)
        image = build.permute(image, [image_labels.index(label) for label in labels])
        kernel = x.shape[-len(taps) :]
        steps = tuple(
            (1, dilation, (k - 1) * dilation - before)
            for k, (_, dilation, before) in zip(kernel, node.arg, strict=True)
        )
        windows = build.window(image, node.shape[-len(taps) :], kernel, steps)
        weight = build.flip(weight, map(weight_labels.index, taps))
        return build.contract(windows, weight, labels + taps, weight_labels, x.arg[2][: -len(taps)])
    return None


@rules.on(Op.FOLD)
def fold_as_sum(node: UOp, x: UOp) -> UOp:
    """Each element adds up the windows that cover it, so no two threads write to one place."""
    taps = [
        (k + stride - 1) // stride if dilation == 1 else k
        for k, (stride, dilation, _) in zip(x.shape[-len(node.arg) :], node.arg, strict=True)
    ]
    spread = UOp(Op.TAPS, (x,), node.arg, (*node.shape, *taps), x.dtype)
    return build.reshape(build.total(spread, range(len(node.shape), len(spread.shape))), node.shape)


@rules.on(Op.CONTRACT)
def thin_contraction_as_sum(node: UOp, a: UOp, b: UOp) -> UOp | None:
    """With one row, column or term no operand is reused, so there is nothing to tile."""
    if min(build.product_sizes(node)) > 1:
        return None
    a_labels, b_labels, labels = node.arg
    sizes = dict(zip(a_labels + b_labels, a.shape + b.shape, strict=True))
    order = [*labels, *(label for label in sizes if label not in labels)]

    def aligned(x: UOp, own: build.Labels) -> UOp:
        x = build.permute(x, [own.index(label) for label in order if label in own])
        return build.reshape(x, tuple(sizes[label] if label in own else 1 for label in order))

    product = aligned(a, a_labels) * aligned(b, b_labels)
    return build.reshape(build.total(product, range(len(labels), len(order))), node.shape)


@rules.on(Op.REDUCE)
def sum_of_products_as_contraction(node: UOp, x: UOp) -> UOp | None:
    """A sum of products that reuses both operands is worth a register tile."""
    combiner, summed = node.arg
    if combiner is not Op.ADD or x.op is not Op.MUL:
        return None
    rank = len(x.shape)
    a, b = (source.src[0] if source.op is Op.EXPAND else source for source in x.src)
    a_labels, b_labels = (
        tuple(axis for axis, size in enumerate(y.shape, rank - len(y.shape)) if size != 1)
        for y in (a, b)
    )
    in_a, in_b = set(a_labels), set(b_labels)
    labels = tuple(axis for axis in range(rank) if node.shape[axis] != 1)
    if not (set(summed) <= in_a & in_b and set(labels) <= in_a | in_b):
        return None
    if (
        min(typical(math.prod(x.shape[i] for i in s)) for s in (in_a - in_b, in_b - in_a, summed))
        < MIN_TILED
    ):
        return None
    a, b = (build.reshape(y, tuple(size for size in y.shape if size != 1)) for y in (a, b))
    return build.reshape(build.contract(a, b, a_labels, b_labels, labels), node.shape)
