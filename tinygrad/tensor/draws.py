"""Graph nodes that turn the random stream's words into draws from a distribution."""

from __future__ import annotations

import math

from tinygrad.dtype import FLOAT32, MANTISSA_BITS, UINT64, UNSIGNED, DType, index_dtype
from tinygrad.engine import rng
from tinygrad.errors import DTypeError, ShapeError
from tinygrad.uop import build
from tinygrad.uop.node import Shape, UOp, const
from tinygrad.uop.ops import Op
from tinygrad.uop.symbol import bounds


def bits(op: str, shape: Shape, width: int, device: str) -> UOp:
    """Unsigned integers of `width` bytes: the stream's words, read in little-endian order."""
    count = math.prod(shape)
    if (needed := -(-count * width // 4)) > rng.MAX_WORDS:
        raise ShapeError(f"{op}: {shape} is too large for one draw. Draw it in parts")
    words = rng.random_words(needed, device)
    if width == 8:
        pairs = build.reshape(words, (count, 2))
        low, high = (build.narrow(pairs, 1, i, 1).cast(UINT64) for i in (0, 1))
        words = low | high.apply(Op.SHL, 32)
    elif width == 2:
        halves = build.reshape(words, (needed, 1)).apply(Op.SHR, build.iota(2, words.dtype) * 16)
        words = build.narrow(build.reshape(halves, (2 * needed,)), 0, 0, count).cast(UNSIGNED[2])
    return build.reshape(words, shape)


def _require_float(op: str, dtype: DType) -> None:
    if not dtype.is_float:
        raise DTypeError(f"{op}: expected a float dtype, got {dtype}")


def uniform(op: str, shape: Shape, dtype: DType, device: str) -> UOp:
    """Random bits in the mantissa of 1.0 give [1, 2)."""
    _require_float(op, dtype)
    words = bits(op, shape, dtype.itemsize, device)
    mantissa = words.apply(Op.SHR, dtype.bits - MANTISSA_BITS[dtype])
    return (mantissa | const(1, dtype).bitcast(words.dtype)).bitcast(dtype) - 1


def normal(op: str, shape: Shape, dtype: DType, device: str) -> UOp:
    """By the Box-Muller transform, in float32 whatever `dtype` it is meant for."""
    _require_float(op, dtype)
    both = uniform(op, (2, *shape), FLOAT32, device)
    turn, size = (build.reshape(build.narrow(both, 0, i, 1), shape) for i in (0, 1))
    return (turn * (2 * math.pi)).apply(Op.COS) * ((1 - size).log() * -2).sqrt()


def _count_at_most(ordered: UOp, limits: UOp) -> UOp:
    """For each limit, how many elements along the last axis do not exceed it: a binary search.

    The last element is never counted, so the result is always a position.
    """
    last, size = len(ordered.shape) - 1, ordered.shape[-1]
    found = build.on_device(
        build.expand(const(0, index_dtype(2 * size)), limits.shape), limits.device
    )
    for bit in reversed(range((bounds(size)[1] - 1).bit_length())):
        more = found + (1 << bit)
        is_passed = (more < size) & (build.gather(ordered, more - 1, last) <= limits)
        found = is_passed.where(more, found)
    return found.cast(index_dtype(size))


def with_replacement(weights: UOp, chances: UOp) -> UOp:
    last, size = len(weights.shape) - 1, weights.shape[-1]
    # A sum that is computed in blocks may step up or down by a rounding error at a weight of 0.
    running = (weights > 0).where(build.scan(weights, Op.ADD, last), 0)
    running = build.scan(running, Op.MAX, last)
    limits = chances.cast(weights.dtype) * build.narrow(running, last, size - 1, 1)
    if chances.shape[-1] > 1:
        return _count_at_most(running, limits)
    is_passed = build.narrow(running, last, 0, size - 1) <= limits
    return build.total(is_passed.cast(index_dtype(size)), [last])
