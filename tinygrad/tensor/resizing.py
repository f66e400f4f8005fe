"""Resize one axis of an image, by gathering from the places that each new element lies at."""

from __future__ import annotations

from tinygrad.dtype import FLOAT32, FLOAT64, index_dtype
from tinygrad.tensor.movement import each_repeated
from tinygrad.uop import build
from tinygrad.uop.composite import Composite
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import Op

FLOAT32_HALVES = 2**23  # float32 holds each multiple of 0.5 up to here


def _read(x: UOp, axis: int, places: UOp) -> UOp:
    shape = build.replaced(x.shape, axis, places.shape[axis])
    return build.gather(x, build.expand(places.apply(Op.MIN, x.shape[axis] - 1), shape), axis)


def nearest(x: UOp, axis: int, size: int, from_centres: bool) -> UOp:
    """Each element takes the old one under its start, or with `from_centres` under its centre."""
    old, shape = x.shape[axis], build.replaced(x.shape, axis, size)
    if size % old == 0:
        return each_repeated(x, axis, size // old)
    # PyTorch scales in floats, and their rounding decides at the border between two elements.
    real = FLOAT64 if x.dtype is FLOAT64 or max(old, size) > FLOAT32_HALVES else FLOAT32
    places = (build.positions(shape, axis).cast(real) + 0.5 * from_centres) * (old / size)
    return _read(x, axis, places.cast(index_dtype(old)))


def linear(x: UOp, axis: int, size: int, align_corners: bool) -> UOp:
    if size == x.shape[axis]:
        return x
    shape, line = (
        build.replaced(x.shape, axis, size),
        build.iota(size, index_dtype(2 * x.shape[axis] * size)),
    )
    return resize_linearly(x, line, shape=shape, axis=axis, align_corners=align_corners)


@Composite
def resize_linearly(x: UOp, line: UOp, axis: int, align_corners: bool) -> UOp:
    """Places are fractions of integers, so that they are exact along an axis of any length."""
    old, (size,) = x.shape[axis], line.shape
    place = build.reshape(line, build.replaced((1,) * len(x.shape), axis, size))
    if align_corners:
        numerator, denominator = place * (old - 1), max(size - 1, 1)
    else:
        numerator, denominator = (place * (2 * old) + (old - size)).apply(Op.MAX, 0), 2 * size
    below = numerator / denominator
    weight = numerator.apply(Op.REM, denominator).cast(x.dtype) / denominator
    return _read(x, axis, below) * (1 - weight) + _read(x, axis, below + 1) * weight
