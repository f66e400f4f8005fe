"""sin and cos in kernel IR, right for arguments of any size.

x = n pi/2 + r, with |r| <= pi/4. Ordinary arguments are reduced by subtracting pi/2 in pieces
(Cody and Waite). A vector that holds a large one takes a branch that multiplies by just those bits
of 2/pi that matter (Payne and Hanek).
"""

from __future__ import annotations

import functools
import math

from tinygrad.codegen.bits import absolute, as_bits, flip_sign, sign_bit
from tinygrad.codegen.builder import Value
from tinygrad.codegen.maths import nearest_multiple, polynomial
from tinygrad.dtype import FLOAT32, FLOAT64, INT32, INT64, MANTISSA_BITS, UINT32, UINT64, DType
from tinygrad.uop.floats import BIAS

_PI_BITS = 1400  # covers the largest float64 exponent and the window beyond it
_LEADING_WORDS = 2  # zeros before the bits of 2/pi, for a window that starts above the point
_SERIES_TERMS = {FLOAT32: 5, FLOAT64: 9}
_PIECE_BITS = {FLOAT32: 11, FLOAT64: 30}  # n times a piece of pi/2 must be exact
_WINDOW_WORDS = {FLOAT32: 3, FLOAT64: 6}


@functools.cache
def _pi() -> int:
    """pi * 2^_PI_BITS, by Machin's formula."""

    def arctan_of_inverse(n: int) -> int:
        one = 1 << _PI_BITS + 32
        return sum(
            (-1) ** k * (one // n ** (2 * k + 1) // (2 * k + 1)) for k in range(_PI_BITS // 4)
        )

    return int(16 * arctan_of_inverse(5) - 4 * arctan_of_inverse(239)) >> 32


def _pieces_of_half_pi(dtype: DType) -> list[float]:
    rest, pieces = _pi() >> 1, []
    for _ in range(3):
        cut = rest.bit_length() - _PIECE_BITS[dtype]
        pieces.append(rest >> cut << cut)
        rest -= pieces[-1]
    return [piece / (1 << _PI_BITS) for piece in (*pieces, rest)]


@functools.cache
def _words_of_two_over_pi() -> tuple[int, ...]:
    count = _PI_BITS // 32 - 1
    bits = (1 << _PI_BITS + 1 + 32 * count) // _pi()
    return tuple(bits >> 32 * i & 0xFFFFFFFF for i in reversed(range(count + _LEADING_WORDS)))


def _reduce_large(size: Value) -> tuple[Value, Value]:
    """size = m * 2^e, so size * 2/pi mod 4 needs only the bits of 2/pi from 2^(1 - e) down."""
    b, dtype, width = size.builder, size.dtype, MANTISSA_BITS[size.dtype]
    word = as_bits(size).to(UINT64)
    mantissa = word & (1 << width) - 1 | 1 << width
    first_bit = ((word >> width).to(INT32) + (32 * _LEADING_WORDS - BIAS[dtype] - width - 2)).max(0)
    table, count = b.table(_words_of_two_over_pi(), UINT32), _WINDOW_WORDS[dtype]
    words = [b.gather(table, b.index(i), first_bit >> 5).to(UINT64) for i in range(count + 1)]
    shift = (32 - (first_bit & 31)).to(UINT64)
    window = [(words[i] << 32 | words[i + 1]) >> shift & 0xFFFFFFFF for i in reversed(range(count))]

    product = [word.like(0)] * count  # least significant first, and only the low words
    for place, digit in enumerate([mantissa & 0xFFFFFFFF, mantissa >> 32][: 1 + (width > 31)]):
        carry = word.like(0)
        for i in range(place, count):
            total = digit * window[i - place] + product[i] + carry
            product[i], carry = total & 0xFFFFFFFF, total >> 32
    top = product[-1] << 32 | product[-2]  # two bits of quadrant, then the fraction
    quadrant = top + (1 << 61) >> 62
    fraction = (top - (quadrant << 62)).bitcast(INT64).to(dtype)
    for depth, low in enumerate(product[-3::-1][:2], 1):
        fraction = fraction + low.bitcast(INT64).to(dtype) * 2.0 ** (-32 * depth)
    return fraction * (math.pi / 2 * 2.0**-62), quadrant


def _sine(size: Value, quarter_turns: int) -> Value:
    """sin(size + quarter_turns * pi/2), for size >= 0."""
    b, dtype = size.builder, size.dtype
    count, near_quadrant = nearest_multiple(size, 2 / math.pi)
    near = size
    for piece in _pieces_of_half_pi(dtype):
        near = b.fma(count, -piece, near)
    is_large = size > 2.0 ** (MANTISSA_BITS[dtype] - _PIECE_BITS[dtype])

    def large() -> list[Value]:
        far, quadrant = _reduce_large(size)
        far = size.eq(math.inf).select(math.nan, far)
        return [
            is_large.select(far, near),
            is_large.select(quadrant.to(near_quadrant.dtype), near_quadrant),
        ]

    r, quadrant = b.branch(b.any(is_large), large, lambda: [near, near_quadrant])
    quadrant = as_bits(quadrant + quarter_turns)
    square, terms = r * r, range(1, _SERIES_TERMS[dtype] + 1)
    odd = polynomial(square, [(-1) ** k / math.factorial(2 * k + 1) for k in terms[:-1]])
    even = polynomial(square, [1, *((-1) ** k / math.factorial(2 * k) for k in terms)])
    value = (quadrant & 1).eq(0).select(b.fma(r * square, odd, r), even)
    return flip_sign(value, (quadrant & 2) << dtype.bits - 2)


def sin(x: Value) -> Value:
    return flip_sign(_sine(absolute(x), 0), sign_bit(x))


def cos(x: Value) -> Value:
    return _sine(absolute(x), 1)
