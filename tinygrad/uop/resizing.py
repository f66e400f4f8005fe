"""Resize one axis of an image, by gathering from the places that each new element lies at.

Each way is a composite, whose last operand has the other length. So the graph is the same for any
two lengths, and what suits them is chosen only when it is compiled.
"""

from __future__ import annotations

from tinygrad.dtype import FLOAT32, FLOAT64, DType, index_dtype, widened
from tinygrad.uop import build
from tinygrad.uop.composite import Composite
from tinygrad.uop.node import UOp, const
from tinygrad.uop.ops import Op
from tinygrad.uop.symbol import is_symbolic

FLOAT32_HALVES = 2**23  # float32 holds each multiple of 0.5 up to here


def _read(x: UOp, axis: int, places: UOp) -> UOp:
    shape = build.replaced(x.shape, axis, places.shape[axis])
    return build.gather(x, build.expand(places.apply(Op.MIN, x.shape[axis] - 1), shape), axis)


def nearest(x: UOp, axis: int, size: int, from_centres: bool) -> UOp:
    """Each element takes the old one under its start, or with `from_centres` under its centre."""
    old, shape = x.shape[axis], build.replaced(x.shape, axis, size)
    real = FLOAT64 if x.dtype is FLOAT64 or max(old, size) > FLOAT32_HALVES else FLOAT32
    line = build.iota(size, index_dtype(size))
    return resize_to_nearest(x, line, shape=shape, axis=axis, real=real, from_centres=from_centres)


def _nearest_places(
    shape: tuple[int, ...], axis: int, old: int, real: DType, from_centres: bool
) -> UOp:
    """PyTorch scales in floats, and their rounding decides at the border between two elements."""
    size, line = shape[axis], build.positions(shape, axis)
    if not is_symbolic((old, size)):
        return ((line.cast(real) + 0.5 * from_centres) * (old / size)).cast(index_dtype(old))
    scale = const(old, real) / const(size, real)
    rounded = ((line.cast(real) + 0.5 * from_centres) * scale).cast(line.dtype)
    new, own = line.like(size), line.like(old)
    return new.apply(Op.REM, own).eq(0).where(line / (new / own), rounded)


@Composite
def resize_to_nearest(x: UOp, line: UOp, axis: int, real: DType, from_centres: bool) -> UOp:
    old, (size,) = x.shape[axis], line.shape
    if not is_symbolic((old, size)) and size % old == 0:
        return build.each_repeated(x, axis, size // old)
    shape = build.replaced(x.shape, axis, size)
    return _read(x, axis, _nearest_places(shape, axis, old, real, from_centres))


@Composite
def add_to_nearest(g: UOp, line: UOp, axis: int, real: DType, from_centres: bool) -> UOp:
    """The gradient of `resize_to_nearest`."""
    size, (old,), wide = g.shape[axis], line.shape, g.cast(widened(g.dtype))
    shape = build.replaced(g.shape, axis, old)
    if not is_symbolic((old, size)) and size % old == 0:
        runs = build.reshape(wide, (*shape[: axis + 1], size // old, *shape[axis + 1 :]))
        return build.reshape(build.total(runs, [axis + 1]), shape).cast(g.dtype)
    places = _nearest_places(g.shape, axis, old, real, from_centres).apply(Op.MIN, old - 1)
    zeros = build.expand(wide.like(0), shape)
    return build.scatter(zeros, build.expand(places, g.shape), wide, axis, Op.ADD).cast(g.dtype)


def linear(x: UOp, axis: int, size: int, align_corners: bool) -> UOp:
    old, shape = x.shape[axis], build.replaced(x.shape, axis, size)
    if size == old:
        return x
    line = build.iota(size, index_dtype(2 * old * size))
    return resize_linearly(x, line, shape=shape, axis=axis, align_corners=align_corners)


@Composite
def resize_linearly(x: UOp, line: UOp, axis: int, align_corners: bool) -> UOp:
    """Places are fractions of integers, so that they are exact along an axis of any length."""
    old, (size,) = x.shape[axis], line.shape
    place = build.reshape(line, build.replaced((1,) * len(x.shape), axis, size))
    if align_corners:
        numerator, denominator = place * (old - 1), place.like(size - 1).apply(Op.MAX, 1)
    else:
        numerator = (place * (2 * old) + (old - size)).apply(Op.MAX, 0)
        denominator = place.like(2 * size)
    below = numerator / denominator
    weight = numerator.apply(Op.REM, denominator).cast(x.dtype) / denominator.cast(x.dtype)
    return _read(x, axis, below) * (1 - weight) + _read(x, axis, below + 1) * weight
