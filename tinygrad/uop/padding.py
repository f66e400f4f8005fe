"""Turn a graph with symbolic sizes into one with fixed sizes, which is all the compiler sees.

    sum(x[:n])   ->   sum(where(i < n, x[:16], 0))        for n of at most 16

Each value is laid out for its largest shape. What lies beyond its true shape is junk, perhaps NaN,
so every op that would mix elements masks it first. True sizes come as launch arguments.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Generator, Iterable, Sequence

from tinygrad.dtype import Number, from_bits, index_dtype, promote
from tinygrad.uop import build, composite
from tinygrad.uop.attention import attention, attention_of_prefixes
from tinygrad.uop.node import Shape, UOp, const, deriving, scalar
from tinygrad.uop.ops import Op
from tinygrad.uop.rewrite import evaluate
from tinygrad.uop.symbol import bounds, is_symbolic, largest


def pad_to_bounds(nodes: Sequence[UOp]) -> dict[UOp, UOp]:
    """The counterpart of each node. `nodes` is in program order, and stops at realized ones."""
    fixed: dict[UOp, UOp] = {}

    def step(node: UOp) -> Generator[UOp, UOp, UOp]:
        if node.buffer is not None or node.op is Op.BUFFER:
            return UOp(Op.BUFFER, (), None, largest(node.shape), node.dtype, node.device)
        if node.op is Op.SCALAR:
            return node
        has_symbols = any(is_symbolic(x.shape) for x in (node, *node.src))
        if has_symbols and node.op is Op.COMPOSITE and not _stays_whole(node):
            with deriving.around(node, False):
                body = composite.expand(node)
            return (yield body).alias()
        src = []
        for source in node.src:
            src.append((yield source))
        with deriving.around(node, False):
            result = (_RULES.get(node.op, _same) if has_symbols else _same)(node, *src)
            return result if result not in src else result.alias()

    for node in nodes:
        evaluate(step, node, fixed)
    return fixed


def _stays_whole(node: UOp) -> bool:
    return node.arg[0] is attention and not dict(node.arg[1])["masking"].drops


def _same(node: UOp, *src: UOp) -> UOp:
    return UOp(node.op, src, node.arg, largest(node.shape), node.dtype, node.device)


def _masked(x: UOp, shape: Shape, axes: Iterable[int], fill: UOp | Number) -> UOp:
    """`x`, whose true shape is `shape`, with `fill` in place of the junk along `axes`."""
    for axis in axes:
        if is_symbolic([shape[axis]]):
            position = build.positions(x.shape, axis)
            x = (position < shape[axis]).where(x, fill)
    return x


def _grown(x: UOp, shape: Shape) -> UOp:
    return build.place(x, [(0, 1)] * len(shape), tuple(map(max, x.shape, shape)))


def _cropped(x: UOp, shape: Shape) -> UOp:
    return build.take(x, [(0, 1)] * len(shape), shape)


def _region(
    node: UOp, offsets: Sequence[UOp], whole: Shape, part: Shape
) -> tuple[build.Region, Shape]:
    """The region, and the room that the largest part needs at the last start that it may have."""
    given = iter(offsets)
    region = [(next(given) if isinstance(s, UOp) else s, n) for s, n in build.region_of(node)]
    room = []
    for (start, step), outer, inner in zip(region, largest(whole), part, strict=True):
        least, most = (max(0, end) for end in bounds(inner))
        last_start = outer - 1 - (least - 1) * step if isinstance(start, UOp) else start
        room.append(max(outer, last_start + (most - 1) * step + 1))
    return region, tuple(room)


def _slice(node: UOp, x: UOp, *offsets: UOp) -> UOp:
    region, room = _region(node, offsets, node.src[0].shape, node.shape)
    return build.take(_grown(x, room), region, largest(node.shape))


def _pad(node: UOp, x: UOp, *offsets: UOp) -> UOp:
    shape, fill = node.src[0].shape, from_bits(node.arg[1], node.dtype)
    region, room = _region(node, offsets, node.shape, shape)
    placed = build.place(_masked(x, shape, range(len(shape)), fill), region, room, fill)
    return _cropped(placed, largest(node.shape))


def _update(node: UOp, base: UOp, part: UOp, *offsets: UOp) -> UOp:
    """A part of symbolic size is written with the old elements around it, as a fixed window.

    The window moves back where it would leave the base, so the base can still be written in place.
    """
    shape = node.src[1].shape
    region, room = _region(node, offsets, node.shape, shape)
    if not is_symbolic(shape):
        return build.update(base, region, part)
    if any(step != 1 for _, step in region) or any(map(operator.gt, part.shape, base.shape)):
        return _merged(base, region, room, part, shape)
    window: list[tuple[build.Start, int]] = []
    within: list[tuple[build.Start, int]] = []
    for (start, _), outer, inner, needed in zip(region, base.shape, part.shape, room, strict=True):
        last = outer - inner
        first = start.apply(Op.MIN, last) if isinstance(start, UOp) else min(start, last)
        window.append((first, 1))
        within.append((start - first if needed > outer else 0, 1))
    old = build.contiguous(build.take(base, window, part.shape))
    spare = tuple(
        n + needed - outer for n, needed, outer in zip(part.shape, room, base.shape, strict=True)
    )
    return build.update(base, window, _merged(old, within, spare, part, shape))


def _merged(base: UOp, region: build.Region, room: Shape, part: UOp, shape: Shape) -> UOp:
    grown = _grown(base, room)
    part = _masked(part, shape, range(len(shape)), build.take(grown, region, part.shape))
    return _cropped(build.update(grown, region, part), base.shape)


def _flip(node: UOp, x: UOp) -> UOp:
    """After a flip the junk comes first, and is sliced off."""
    junk = [(n - node.shape[a]) * (a in node.arg) for a, n in enumerate(x.shape)]
    room = tuple(n + bounds(extra)[1] for n, extra in zip(x.shape, junk, strict=True))
    return build.take(_grown(_same(node, x), room), [(extra, 1) for extra in junk], x.shape)


def _concat(node: UOp, *parts: UOp) -> UOp:
    """Each part is written over the junk of the one before."""
    axis, start = node.arg, 0
    if not is_symbolic(part.shape[axis] for part in node.src[:-1]):
        return _cropped(build.concat(parts, axis), largest(node.shape))
    room = build.replaced(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    result = build.expand(const(0, node.dtype), room)
    for part, source in zip(parts, node.src, strict=True):
        result = build.update(result, [(start * (a == axis), 1) for a in range(len(room))], part)
        start += source.shape[axis]
    return _cropped(result, largest(node.shape))


def _layout(shape: Shape) -> list[tuple[int, int]]:
    """The true and the largest size of each run of axes that has no junk between its elements."""
    runs = [(1, 1)]
    for size, most in zip(shape, largest(shape), strict=True):
        if is_symbolic([size]):
            runs.append((1, 1))
        runs[-1] = (runs[-1][0] * size, runs[-1][1] * most)
    return runs


def _reshape(node: UOp, x: UOp) -> UOp:
    """Where the junk would move, each element is fetched from where it truly lies."""
    source, shape = node.src[0].shape, largest(node.shape)
    if _layout(source) == _layout(node.shape):
        return build.reshape(x, shape)
    dtype = index_dtype(max(x.size, math.prod(shape)))
    rest = const(0, dtype)
    for axis, size in enumerate(node.shape):
        rest = rest * size + build.positions(shape, axis, dtype)
    place, stride = const(0, dtype), 1
    for size, most in reversed(_layout(source)):
        place, rest, stride = place + rest.apply(Op.REM, size) * stride, rest / size, stride * most
    index = build.reshape(place, (math.prod(shape),))
    return build.reshape(build.gather(build.reshape(x, (x.size,)), index, 0), shape)


def _reduce(node: UOp, x: UOp) -> UOp:
    combiner, axes = node.arg
    neutral = build.identity(combiner, x.dtype)
    return build.reduce(_masked(x, node.src[0].shape, axes, neutral), combiner, axes)


def _contract(node: UOp, *operands: UOp) -> UOp:
    masked = [
        _masked(x, source.shape, (a for a, n in enumerate(labels) if n not in node.arg[2]), 0)
        for x, source, labels in zip(operands, node.src, node.arg, strict=False)
    ]
    return _same(node, *masked)


def _argsort(node: UOp, x: UOp) -> UOp:
    """The sort is stable, so junk that equals the last value stays behind it."""
    axis, descending = node.arg
    last = x.dtype.min if descending else math.nan if x.dtype.is_float else x.dtype.max
    x = _grown(x, largest(node.shape))
    return _same(node, _masked(x, node.src[0].shape, [axis], last))


def _checked(index: UOp, size: int) -> UOp:
    """Wrap by the true size, and send what is out of range beyond the largest size too."""
    if not is_symbolic([size]):
        return index
    index = index.cast(promote(index.dtype, index_dtype(size)))
    wrapped = (index < 0).where(index + size, index)
    return ((wrapped >= 0) & (wrapped < size)).where(wrapped, bounds(size)[1])


def _gather(node: UOp, data: UOp, index: UOp) -> UOp:
    return _same(node, data, _checked(index, node.src[0].shape[node.arg]))


def _scatter(node: UOp, base: UOp, index: UOp, values: UOp) -> UOp:
    axis = node.arg[0]
    index = _checked(index, node.shape[axis])
    nowhere = min(base.shape[axis], index.dtype.max)
    return _same(node, base, _masked(index, node.src[1].shape, [axis], nowhere), values)


def _windowed(node: UOp, x: UOp) -> UOp:
    """A window reads zeros outside of its source, and a fold must add nothing from there."""
    spatial = len(node.arg) * (2 if node.op is Op.FOLD else 1)
    return _same(node, _masked(x, node.src[0].shape, range(len(x.shape))[-spatial:], 0))


def _attention(node: UOp, q: UOp, k: UOp, v: UOp, *bias: UOp) -> UOp:
    """It stays whole, so that a kernel can skip the queries and keys that are not there."""
    lengths = (x.shape[-2] for x in node.src[:2])
    q, k = (_masked(x, node.src[0].shape, [len(x.shape) - 1], 0) for x in (q, k))
    queries, keys = (scalar(length, index_dtype(length)) for length in lengths)
    src, shape = (q, k, v, queries, keys, *bias), largest(node.shape)
    return attention_of_prefixes(*src, shape=shape, **dict(node.arg[1]))


_RULES: dict[Op, Callable[..., UOp]] = {
    Op.SLICE: _slice,
    Op.PAD: _pad,
    Op.UPDATE: _update,
    Op.FLIP: _flip,
    Op.CONCAT: _concat,
    Op.RESHAPE: _reshape,
    Op.REDUCE: _reduce,
    Op.CONTRACT: _contract,
    Op.ARGSORT: _argsort,
    Op.GATHER: _gather,
    Op.SCATTER: _scatter,
    Op.COMPOSITE: _attention,
    Op.WINDOW: _windowed,
    Op.FOLD: _windowed,
}
