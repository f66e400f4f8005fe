"""Exact operations on float32 and float64 nodes: signs, exponents, rounding and remainders."""

from __future__ import annotations

import math

from tinygrad.dtype import FLOAT32, FLOAT64, MANTISSA_BITS, SIGNED, DType
from tinygrad.uop.composite import Elementwise
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import Op

BIAS = {FLOAT32: 127, FLOAT64: 1023}
# Of the bits of a gap between two exponents, so many are left once a shift has done the others.
_SQUARINGS = {FLOAT32: 4, FLOAT64: 6}


def magnitude(x: UOp) -> UOp:
    return x.apply(Op.ABS)


def is_finite(x: UOp) -> UOp:
    return magnitude(x) < math.inf


def as_integer(x: UOp) -> UOp:
    return x.bitcast(SIGNED[x.dtype.itemsize])


def with_sign_of(size: UOp, x: UOp) -> UOp:
    """`size`, negated where the sign bit of `x` is set."""
    return (as_integer(x) < 0).where(-size, size)


def power_of_two(exponent: UOp, dtype: DType) -> UOp:
    """For an integer that is as wide as `dtype`, and among its normal exponents."""
    return (exponent + BIAS[dtype]).apply(Op.SHL, MANTISSA_BITS[dtype]).bitcast(dtype)


def floor(x: UOp) -> UOp:
    return x.apply(Op.FLOOR)


def ceil(x: UOp) -> UOp:
    return -floor(-x)


def trunc(x: UOp) -> UOp:
    return with_sign_of(floor(magnitude(x)), x)


@Elementwise
def nearest(x: UOp) -> UOp:
    """The nearest whole number, ties to even: a sum with 2^mantissa has no bits for a fraction."""
    size, limit = magnitude(x), 2.0 ** MANTISSA_BITS[x.dtype]
    return (size < limit).where(with_sign_of(size + limit - limit, x), x)


@Elementwise
def sign(x: UOp) -> UOp:
    return (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)


def _integer_parts(size: UOp) -> tuple[UOp, UOp]:
    """Integers (m, e) with size = m * 2^(e - bias - mantissa bits)."""
    word, width = as_integer(size), MANTISSA_BITS[size.dtype]
    exponent = word.apply(Op.SHR, width).apply(Op.MAX, 1)
    return word - (exponent - 1).apply(Op.SHL, width), exponent


def _product_modulo(a: UOp, b: UOp, modulus: UOp, dtype: DType) -> UOp:
    """An integer smaller in size than `modulus` that is congruent to a * b.

    The product wraps around. But a quotient estimated in floats is off by only a few, so what
    remains is small, and therefore exact. A second quotient takes away those few.
    """
    inverse = 1 / modulus.cast(dtype)
    rest = a * b - (a.cast(dtype) * b.cast(dtype) * inverse).cast(a.dtype) * modulus
    return rest - floor(rest.cast(dtype) * inverse + 0.5).cast(a.dtype) * modulus


@Elementwise
def fmod(a: UOp, b: UOp) -> UOp:
    """The remainder with the sign of `a`, exact however large the quotient is.

    With |a| = m * 2^(e + gap) and |b| = n * 2^e it is (m * 2^gap mod n) * 2^e, and the power
    comes by repeated squaring modulo n.
    """
    dtype, squarings = a.dtype, _SQUARINGS[a.dtype]
    (m, a_exponent), (n, exponent) = _integer_parts(magnitude(a)), _integer_parts(magnitude(b))
    gap, one = a_exponent - exponent, m.like(1)
    power = _product_modulo(one.apply(Op.SHL, gap.apply(Op.SHR, squarings)), one, n, dtype)
    for bit in reversed(range(squarings)):
        doubled = power.apply(Op.SHL, gap.apply(Op.SHR, bit) & 1)
        power = _product_modulo(power, doubled, n, dtype)
    rest = _product_modulo(m, power, n, dtype)
    fraction = (rest < 0).where(rest + n, rest).cast(dtype) * 2.0 ** -MANTISSA_BITS[dtype]
    result = with_sign_of(fraction * power_of_two(exponent - BIAS[dtype], dtype), a)
    is_defined = is_finite(a) & (magnitude(b) > 0)
    return is_defined.where((magnitude(a) < magnitude(b)).where(a, result), math.nan)
