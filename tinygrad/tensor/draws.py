"""Graph nodes that turn the random stream's words into draws from a distribution.

A draw takes a fixed number of words from the stream, and they decide its leading bits. Where those
are too few to give each outcome its chance, the rest come from the same places under other keys.
"""

from __future__ import annotations

import math

from tinygrad.dtype import (
    FLOAT32,
    FLOAT64,
    INT64,
    MANTISSA_BITS,
    UINT32,
    UINT64,
    UNSIGNED,
    DType,
    index_dtype,
    largest_finite,
    rounded_down,
    widened,
)
from tinygrad.errors import DTypeError, RangeError, ShapeError
from tinygrad.lazy import rng
from tinygrad.uop import build, elementary
from tinygrad.uop.node import Shape, UOp, const, scalar
from tinygrad.uop.ops import Op
from tinygrad.uop.symbol import bounds

MAX_SCALED_RANGE = 1 << 16  # an integer from a wider range takes two words of the stream
MIN_COARSE_CHANCE = 2**-12  # from here up, 32 bits give a chance to within a millionth of itself
NORMAL_ENDS = 2**-10  # this near to 0 or 1, a step of 2^-23 shows in a normal draw
TOTAL_WEIGHT = 2.0**61  # in fixed point. It leaves int64 room for the error of a float sum


class _Bits:
    """Takes `width` bytes of the stream for each element of `shape`."""

    def __init__(self, op: str, shape: Shape, device: str, width: int = 4) -> None:
        self._shape, self._device, self._width = shape, device, width
        self._needed = -(-math.prod(shape) * width // 4)
        if self._needed > rng.MAX_WORDS:
            raise ShapeError(f"{op}: {shape} is too large for one draw. Draw it in parts")
        self._key = rng.take(self._needed)

    def words(self, layer: int = 0) -> UOp:
        """Unsigned integers, read in little-endian order. Layer 0 is the stream itself."""
        count, needed = math.prod(self._shape), self._needed
        words = rng.random_words(self._key, layer, needed, self._device)
        if self._width == 8:
            pairs = build.reshape(words, (count, 2))
            words = _joined(*(build.narrow(pairs, 1, i, 1) for i in (1, 0)))
        elif self._width == 2:
            halves = build.reshape(words, (needed, 1)).apply(Op.SHR, build.iota(2, UINT32) * 16)
            words = build.narrow(build.reshape(halves, (2 * needed,)), 0, 0, count)
        return build.reshape(words.cast(UNSIGNED[self._width]), self._shape)

    def doubled(self) -> UOp:
        """Integers of twice the width, whose high halves are the stream's."""
        return _joined(self.words(), self.words(1))


def _joined(high: UOp, low: UOp) -> UOp:
    wide = UNSIGNED[2 * high.dtype.itemsize]
    return high.cast(wide).apply(Op.SHL, high.dtype.bits) | low.cast(wide)


def _high_product(a: UOp, b: UOp) -> UOp:
    """a * b // 2^64, for uint64."""
    (a1, a0), (b1, b0) = ((x.apply(Op.SHR, 32), x & UINT32.max) for x in (a, b))
    middle = a1 * b0 + (a0 * b0).apply(Op.SHR, 32)
    carry = ((middle & UINT32.max) + a0 * b1).apply(Op.SHR, 32)
    return a1 * b1 + middle.apply(Op.SHR, 32) + carry


def _fraction(words: UOp, dtype: DType) -> UOp:
    """In [0, 1), since random bits in the mantissa of 1.0 give [1, 2)."""
    mantissa = words.apply(Op.SHR, dtype.bits - MANTISSA_BITS[dtype])
    return (mantissa | const(1, dtype).bitcast(words.dtype)).bitcast(dtype) - 1


def _exponential(words: UOp, dtype: DType) -> UOp:
    """-log(1 - words / 2^64), precise at both ends, and never 0 or infinite."""
    from_0, from_1 = ((x.cast(dtype) + 0.5) * 2.0**-64 for x in (words, UINT64.max - words))
    return -(from_0 < 0.5).where(elementary.log1p(-from_0), from_1.log())


def _require_float(op: str, dtype: DType) -> None:
    if not dtype.is_float:
        raise DTypeError(f"{op}: expected a float dtype, got {dtype}")


def unit(op: str, shape: Shape, dtype: DType, device: str) -> UOp:
    """Uniform in [0, 1)."""
    _require_float(op, dtype)
    if dtype.is_half:
        return uniform(op, shape, dtype, device, 0, 1)
    return _fraction(_Bits(op, shape, device, dtype.itemsize).words(), dtype)


def uniform(op: str, shape: Shape, dtype: DType, device: str, low: float, high: float) -> UOp:
    """Uniform in [low, high), and still so once it is rounded to the nearest `dtype`."""
    _require_float(op, dtype)
    wide, low, high = widened(dtype), float(low), float(high)
    if max(-low, high) > largest_finite(dtype) or high - low > largest_finite(wide):
        raise RangeError(f"{op}: {dtype} cannot hold the range from {low} to {high}")
    least, most = -rounded_down(-low, dtype), rounded_down(math.nextafter(high, -math.inf), dtype)
    if low == high:
        least = most = low
    elif least > most:
        raise RangeError(f"{op}: {dtype} has no value from {low} up to {high}")
    bits = _Bits(op, shape, device, dtype.itemsize)
    share = _fraction(bits.doubled() if dtype.is_half else bits.words(), wide)
    value = share * scalar(high - low, wide) + scalar(low, wide)
    return value.apply(Op.MAX, scalar(least + 0.0, wide)).apply(Op.MIN, scalar(most, wide))


def normal(op: str, shape: Shape, dtype: DType, device: str) -> UOp:
    """By the Box-Muller transform, in float32 or float64."""
    _require_float(op, dtype)
    bits = _Bits(op, (2, *shape), device)
    both = bits.doubled() if dtype is FLOAT64 else bits.words()
    turn, size = (build.reshape(build.narrow(both, 0, i, 1), shape) for i in (0, 1))
    depth = _exponential(size, dtype) if dtype is FLOAT64 else _quick_exponential(size, turn)
    return (_fraction(turn, depth.dtype) * (2 * math.pi)).apply(Op.COS) * (depth * 2).sqrt()


def _quick_exponential(words: UOp, others: UOp) -> UOp:
    """-log(1 - fraction) in float32. Its ends use the 9 bits that each of two fractions spares.

    With 23 bits, one normal draw in 8 million would be 0, and none would pass 5.65. Now it is 7.6.
    """
    spare = (words & 511).apply(Op.SHL, 9) | (others & 511)
    coarse, fine = _fraction(words, FLOAT32), (spare.cast(FLOAT32) + 0.5) * 2.0**-41
    rest, small = 1 - coarse, coarse + fine
    depth = -(rest <= NORMAL_ENDS).where(rest - fine, rest).log()
    return (coarse < NORMAL_ENDS).where(small * (1 + small * (0.5 + small * (1 / 3))), depth)


def below(op: str, shape: Shape, count: int, device: str) -> UOp:
    """Integers from 0 up to `count`, as uint64. Their chances differ by under 2^-32 of each."""
    size = scalar(count, UINT64)
    if count <= MAX_SCALED_RANGE:
        return _high_product(_Bits(op, shape, device).doubled(), size)
    bits = _Bits(op, shape, device, 8)
    words = bits.words()
    remainder = words.apply(Op.REM, size)
    if count <= 2**32:
        return remainder
    # The last run of `count` words is cut short. A word in it gives way to a fraction of 128 bits.
    high, low = bits.words(1), bits.words(2)
    carries = high * size + _high_product(low, size) < high * size
    scaled = _high_product(high, size) + carries.cast(UINT64)
    return (words - remainder <= 0 - size).where(remainder, scaled)


def dropout(x: UOp, chance: float, device: str) -> UOp:
    """Each element becomes 0 with that chance, and the rest are scaled to make up."""
    bits = _Bits("dropout", x.shape, device)
    words = bits.words() if min(chance, 1 - chance) >= MIN_COARSE_CHANCE else bits.doubled()
    dtype = words.dtype
    kept = words >= scalar(min(round(float(chance) * 2**dtype.bits), dtype.max), dtype)
    return kept.where(x * scalar(1 / (1 - chance) if chance < 1 else 0, x.dtype), 0)


def dropout_seeds(shape: Shape, chance: float, device: str) -> list[UOp]:
    """A key of two words for each row, and the least word that keeps an element."""
    bits = _Bits("dropout", shape, device)
    least = scalar(min(round(float(chance) * 2**32), UINT32.max), UINT32)
    return [bits.words(), bits.words(1), least]


def permutation(op: str, size: int, device: str) -> UOp:
    """The order of keys of 64 bits. Shorter ones would tie, and ties stay in rising order."""
    return build.argsort(_Bits(op, (size,), device).doubled(), 0, False, size)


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


def with_replacement(op: str, weights: UOp, count: int, device: str) -> UOp:
    """The running sum is in fixed point, since a float one would swallow the later weights."""
    last, size = len(weights.shape) - 1, weights.shape[-1]
    shares = weights / build.reduce(weights, Op.MAX, [last])
    whole = (shares * (TOTAL_WEIGHT / build.total(shares, [last]))).cast(INT64)
    running = build.scan(whole, Op.ADD, last)
    total = build.narrow(running, last, size - 1, 1).cast(UINT64)
    chances = _Bits(op, (*weights.shape[:-1], count), device).doubled()
    limits = _high_product(chances, total).cast(INT64)
    if count > 1:
        return _count_at_most(running, limits)
    is_passed = build.narrow(running, last, 0, size - 1) <= limits
    return build.total(is_passed.cast(index_dtype(size)), [last])


def without_replacement(op: str, weights: UOp, count: int, device: str) -> UOp:
    """A race between exponential clocks, in logarithms so that no tiny weight ties with 0."""
    bits = _Bits(op, weights.shape, device)
    waits = _exponential(bits.doubled(), FLOAT32).log().cast(weights.dtype)
    times = (waits - weights.log()).cast(FLOAT32).bitcast(UINT32)
    in_order = (times >= 2**31).where(UINT32.max - times, times | 2**31)
    keys = _joined(in_order, bits.words(2))  # which settles ties at random
    return build.argsort(keys, len(weights.shape) - 1, False, count)
