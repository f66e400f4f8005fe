"""The table of batching rules.

A rule takes the size `n` of the batch, a node `y` and its sources. Those that vary come batched,
with the batch as a new first axis, and the others as they are. It gives `y` for the whole batch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tinygrad.dtype import BOOL, from_bits
from tinygrad.mesh import Split
from tinygrad.uop import build, composite, recompute
from tinygrad.uop.attention import Attention, attention_share
from tinygrad.uop.formal import formal_for_rows
from tinygrad.uop.loop import Loop
from tinygrad.uop.node import Shape, UOp, const
from tinygrad.uop.ops import ELEMENTWISE, Op

Rule = Callable[..., UOp]


def repeated(x: UOp, n: int) -> UOp:
    return build.expand(x, (n, *x.shape))


def _all_batched(n: int, y: UOp, src: Sequence[UOp]) -> list[UOp]:
    """For the first sources of `y`."""
    return [repeated(x, n) if x is old else x for x, old in zip(src, y.src, strict=False)]


def _with_rank(x: UOp, rank: int) -> UOp:
    """A batch, ready to broadcast to elements that have so many axes."""
    return build.reshape(x, (x.shape[0], *[1] * (rank + 1 - len(x.shape)), *x.shape[1:]))


def _like(n: int, y: UOp, src: Sequence[UOp], arg: Any) -> UOp:
    return UOp(y.op, tuple(src), arg, (n, *y.shape), y.dtype, y.device)


def _shifted(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(axis + 1 for axis in axes)


def _broadcasting(n: int, y: UOp, *src: UOp) -> UOp:
    pairs = zip(src, y.src, strict=True)
    return _like(n, y, [x if x is old else _with_rank(x, len(y.shape)) for x, old in pairs], y.arg)


def _same(n: int, y: UOp, x: UOp) -> UOp:
    """For an op that counts its axes from the end, or has none."""
    return _like(n, y, [x], y.arg)


def _shard(n: int, y: UOp, *src: UOp) -> UOp:
    layout = y.arg and Split(y.arg.axis + 1, y.arg.bounds)
    return _like(n, y, _all_batched(n, y, src), layout)


def _moves(y: UOp, offsets: Sequence[UOp]) -> bool:
    """Whether the elements of the batch have regions of their own."""
    return any(x not in y.src for x in offsets)


def _places(n: int, y: UOp, offsets: Sequence[UOp], part: Shape) -> list[UOp]:
    """For each axis, where the part of each element lies along it."""
    given, shape, places = iter(offsets), (n, *part), []
    for axis, (start, step) in enumerate(build.region_of(y), 1):
        place = build.positions(shape, axis) * step
        if isinstance(start, UOp):
            own = next(given)
            first = _with_rank(own, len(part)) if own.shape else own
            places.append(place.cast(own.dtype) + first)
        else:
            places.append(place + start)
    return places


def _slice(n: int, y: UOp, x: UOp, *offsets: UOp) -> UOp:
    if not _moves(y, offsets):
        return _like(n, y, [x, *offsets], ((0, 1), *y.arg))
    (x,) = _all_batched(n, y, [x])
    for axis, place in enumerate(_places(n, y, offsets, y.shape), 1):
        if (shape := build.replaced(x.shape, axis, y.shape[axis - 1])) != x.shape:
            x = build.gather(x, build.expand(place, shape), axis)
    return x.alias()


def _scattered(n: int, y: UOp, part: UOp, offsets: Sequence[UOp], fill: Any) -> UOp:
    for axis, place in enumerate(_places(n, y, offsets, part.shape[1:]), 1):
        if (shape := build.replaced(part.shape, axis, y.shape[axis - 1])) != part.shape:
            base = build.expand(const(fill, part.dtype), shape)
            part = build.scatter(base, build.expand(place, part.shape), part, axis, None)
    return part.alias()


def _pad(n: int, y: UOp, x: UOp, *offsets: UOp) -> UOp:
    if not _moves(y, offsets):
        return _like(n, y, [x, *offsets], (((0, 1), *y.arg[0]), y.arg[1]))
    return _scattered(n, y, _all_batched(n, y, [x])[0], offsets, from_bits(y.arg[1], y.dtype))


def _update(n: int, y: UOp, base: UOp, part: UOp, *offsets: UOp) -> UOp:
    base, part = _all_batched(n, y, [base, part])
    if not _moves(y, offsets):
        return _like(n, y, [base, part, *offsets], ((0, 1), *y.arg))
    is_inside = _scattered(n, y, build.expand(const(True, BOOL), part.shape), offsets, False)
    return is_inside.where(_scattered(n, y, part, offsets, 0), base)


def _gather(n: int, y: UOp, data: UOp, index: UOp) -> UOp:
    """One table for all gets one longer index, so that its gradient is one table too."""
    axis, shape = y.arg, y.shape
    if data is not y.src[0]:
        return _like(n, y, _all_batched(n, y, [data, index]), axis + 1)
    order = (*range(1, axis + 1), 0, *range(axis + 1, len(shape) + 1))
    index = build.permute(index, order)
    flat = build.reshape(index, build.replaced(shape, axis, n * shape[axis]))
    found = build.reshape(build.gather(data, flat, axis), index.shape)
    return build.permute(found, build.inverse(order))


def _contract(n: int, y: UOp, a: UOp, b: UOp) -> UOp:
    label = (max(sum(y.arg, ()), default=0) + 1,)
    a_labels, b_labels, labels = y.arg
    a_labels, b_labels = (
        label * (a is not y.src[0]) + a_labels,
        label * (b is not y.src[1]) + b_labels,
    )
    return build.contract(a, b, a_labels, b_labels, label + labels)


def _attention(n: int, y: UOp, *src: UOp) -> UOp:
    """Queries, keys and values have one rank, and a bias broadcasts."""
    q, *keys = src[:3]
    q = repeated(q, n) if q is y.src[0] else q
    keys = [build.reshape(x, (1, *x.shape)) if x in y.src else x for x in keys]
    bias = [x if x in y.src else _with_rank(x, len(y.shape)) for x in src[3:]]
    return _like(n, y, [q, *keys, *bias], y.arg)


def _tile(n: int, y: UOp, *src: UOp) -> UOp:
    """A loop over the batch, with one launch for each element."""
    loop, pairs = Loop(n), zip(src, y.src, strict=True)
    own = [x if x is old else formal_for_rows(x) for x, old in pairs]
    loop.arrays = {row: x for row, x in zip(own, src, strict=True) if row is not x}
    return loop.close([step := y.with_sources(own)]).stacks[step]


def _composite(n: int, y: UOp, *src: UOp) -> UOp:
    """It stays whole, and so keeps its own gradient."""
    own: composite.Composite = y.arg[0]
    if isinstance(own, Attention):
        return _attention(n, y, *src)
    if own is attention_share:
        return _all_batched(n, y, src[:1])[0].alias()
    if recompute.is_checkpoint(y):
        return recompute.checkpoint(src[0], src[1:])
    if own is composite.overwritten:
        return composite.overwritten(*_all_batched(n, y, src))
    if isinstance(own, composite.Elementwise):
        return _broadcasting(n, y, *src)
    # The others work along some axes of their first operand, which alone can vary.
    shifts: dict[str, Callable[[Any], Any]] = {"axes": _shifted, "axis": lambda axis: axis + 1}
    moved = tuple((name, shifts[name](x) if name in shifts else x) for name, x in y.arg[1])
    return _like(n, y, src, (own, moved))


RULES: dict[Op, Rule] = {
    **dict.fromkeys([*ELEMENTWISE, Op.EXPAND], _broadcasting),
    **dict.fromkeys([Op.RESHAPE, Op.REREAD, Op.CONTIGUOUS, Op.COPY, Op.WINDOW, Op.FOLD], _same),
    Op.SHARD: _shard,
    Op.PERMUTE: lambda n, y, x: _like(n, y, [x], (0, *_shifted(y.arg))),
    Op.FLIP: lambda n, y, x: _like(n, y, [x], _shifted(y.arg)),
    Op.SLICE: _slice,
    Op.PAD: _pad,
    Op.UPDATE: _update,
    Op.CONCAT: lambda n, y, *src: _like(n, y, _all_batched(n, y, src), y.arg + 1),
    Op.GATHER: _gather,
    Op.SCATTER: lambda n, y, *src: _like(n, y, _all_batched(n, y, src), (y.arg[0] + 1, y.arg[1])),
    Op.REDUCE: lambda n, y, x: _like(n, y, [x], (y.arg[0], _shifted(y.arg[1]))),
    Op.SCAN: lambda n, y, x: _like(n, y, [x], (y.arg[0], y.arg[1] + 1)),
    Op.ARGSORT: lambda n, y, x: _like(n, y, [x], (y.arg[0] + 1, y.arg[1])),
    Op.CONTRACT: _contract,
    Op.TILE: _tile,
    Op.COMPOSITE: _composite,
}
