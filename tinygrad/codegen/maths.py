"""exp, log, tanh, erf and pow in kernel IR, so that every device computes the same functions.

Each reduces its argument to a short range and evaluates a polynomial there, without branches.
They serve float32 and float64, scalars and vectors, with or without FMA.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from tinygrad.codegen.bits import absolute, as_bits, flip_sign, floor, negate, sign_bit
from tinygrad.codegen.builder import Value
from tinygrad.dtype import FLOAT32, FLOAT64, MANTISSA_BITS, SIGNED, DType
from tinygrad.uop.floats import BIAS

# ln 2 in two parts. The first has few enough bits that its product with any exponent is exact.
_LN2_HIGH = 0xB172 / 0x10000
_LN2 = {
    FLOAT32: (_LN2_HIGH, math.log(2) - _LN2_HIGH),
    FLOAT64: (0xB17217F7 / 2**32, 0xD1CF79ABC9E3B398 / 2**96),
}
_EXP_RANGE = {FLOAT32: (-103.98, 89.0), FLOAT64: (-745.14, 710.0)}  # beyond lie 0 and inf
# How many terms of each series bring its error under half an ulp.
_EXP_TERMS = {FLOAT32: 7, FLOAT64: 13}
_LOG_TERMS = {FLOAT32: 4, FLOAT64: 10}
_ERF_DEGREES = {FLOAT32: (6, 7), FLOAT64: (12, 18)}
_ERF_FLOOR = {FLOAT32: 1e-7, FLOAT64: 1e-12}  # the least weight of a point in the fit
_ERF_SATURATES = {FLOAT32: 4.0, FLOAT64: 6.0}


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Lowest power first."""
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = x.builder.fma(result, x, coefficient)
    return result


def nearest_multiple(x: Value, per_unit: float) -> tuple[Value, Value]:
    """x * per_unit rounded to a whole number, as a float and as an integer."""
    magic = x.like(1.5 * 2.0 ** MANTISSA_BITS[x.dtype])  # its ulp is 1
    shifted = x.builder.fma(x, per_unit, magic)
    integer = SIGNED[x.dtype.itemsize]
    return shifted - magic, shifted.bitcast(integer) - magic.bitcast(integer)


def _power_of_two(exponent: Value, dtype: DType) -> Value:
    return (exponent + BIAS[dtype] << MANTISSA_BITS[dtype]).bitcast(dtype)


def _exp_parts(x: Value) -> tuple[Value, Value, Value]:
    """(q, n, n as a float) with exp(x) = (1 + q) * 2^n."""
    b = x.builder
    count, exponent = nearest_multiple(x, 1 / math.log(2))
    high, low = _LN2[x.dtype]
    r = b.fma(count, -low, b.fma(count, -high, x))
    series = [1 / math.factorial(k) for k in range(2, _EXP_TERMS[x.dtype] + 1)]
    return b.fma(polynomial(r, series), r * r, r), exponent, count


def exp(x: Value) -> Value:
    lowest, highest = _EXP_RANGE[x.dtype]
    # Masked scores make -inf common, and an underflow on the way to 0 is slow on some CPUs.
    is_zero = x < lowest
    q, exponent, count = _exp_parts(is_zero.select(0, x.min(highest)))
    if x.dtype is FLOAT32 and x.builder.has_native("scale", x.lanes):  # it gives the same bits
        return is_zero.select(0, x.builder.native("scale", FLOAT32, q + 1, count))
    half = exponent >> 1  # scaling twice reaches both subnormals and inf
    scale = _power_of_two(half, x.dtype)
    return is_zero.select(
        0, x.builder.fma(q, scale, scale) * _power_of_two(exponent - half, x.dtype)
    )


def tanh(x: Value) -> Value:
    """t / (t + 2) with t = exp(2|x|) - 1, which keeps its precision near 0."""
    q, exponent, _ = _exp_parts(absolute(x).min(20.0) * 2)
    scale = _power_of_two(exponent, x.dtype)
    t = x.builder.fma(q, scale, scale - 1)
    return flip_sign(t / (t + 2), sign_bit(x))


def _log_parts(x: Value) -> tuple[Value, Value]:
    """(f, e) with x = (1 + f) * 2^e, and 1 + f within a factor of sqrt(2) from 1."""
    dtype, width = x.dtype, MANTISSA_BITS[x.dtype]
    integer = SIGNED[dtype.itemsize]
    is_subnormal = x < 2.0 ** (1 - BIAS[dtype])
    word = is_subnormal.select(x * 2.0**width, x).bitcast(integer)
    exponent = word - x.like(math.sqrt(0.5)).bitcast(integer) >> width
    f = (word - (exponent << width)).bitcast(dtype) - 1
    return f, exponent.to(SIGNED[4]).to(dtype) - is_subnormal.select(x.like(width), 0)


def _atanh_tail(s: Value, terms: int) -> Value:
    """2 atanh(s) / s - 2"""
    return polynomial(s * s, [2 / (2 * k + 3) for k in range(terms)]) * (s * s)


def log(x: Value) -> Value:
    """log(1 + f) = 2 atanh(s), for s = f / (f + 2)."""
    b, (f, e), (high, low) = x.builder, _log_parts(x), _LN2[x.dtype]
    s = f / (f + 2)
    tail = _atanh_tail(s, _LOG_TERMS[x.dtype])
    result = b.fma(e, high, f - b.fma(s, f - tail, e * -low))  # 2s = f - s f
    special = x.eq(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, special)


def logaddexp(a: Value, b: Value) -> Value:
    """max + log(1 + t), for t = exp(-|a - b|). The last term restores what 1 + t rounds away."""
    small = exp(a.eq(b).select(0, negate(absolute(a - b))))  # inf - inf would be NaN
    whole = small + 1
    return a.max(b) + (log(whole) + (small - (whole - 1)) / whole)


def _fit(
    function: Callable[[float], float],
    domain: list[float],
    degree: int,
    weight: Callable[[float], float],
) -> list[float]:
    nodes = np.interp(np.polynomial.chebyshev.chebpts1(400), [-1, 1], domain)
    values, weights = (np.array([f(x) for x in nodes]) for f in (function, weight))
    result = np.polynomial.Polynomial(np.zeros(degree + 1))
    for _ in range(3):  # each round fits the rounding error of the last
        fit = np.polynomial.Chebyshev.fit(nodes, values - result(nodes), degree, domain, w=weights)
        result += fit.convert(kind=np.polynomial.Polynomial)
    return [float(coefficient) for coefficient in result.coef]


@functools.cache
def _erf_fits(dtype: DType) -> tuple[list[float], list[float]]:
    """erf(x) / x - 1 in powers of x^2 up to 1, and beyond that log(erfc(x)) in powers of x - 1."""
    (near_degree, far_degree), end = _ERF_DEGREES[dtype], _ERF_SATURATES[dtype]

    def near(square: float) -> float:  # by its series, which does not cancel
        terms = ((-square) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(1, 24))
        return 2 / math.sqrt(math.pi) * math.fsum(terms) + (2 / math.sqrt(math.pi) - 1)

    return (
        _fit(near, [0, 1], near_degree, lambda _: 1),
        _fit(
            lambda t: math.log(math.erfc(t + 1)),
            [0, end - 1],
            far_degree,
            lambda t: math.erfc(t + 1) + _ERF_FLOOR[dtype],
        ),
    )


def erf(x: Value) -> Value:
    size, (near, far) = absolute(x).min(_ERF_SATURATES[x.dtype]), _erf_fits(x.dtype)
    q, exponent, _ = _exp_parts(polynomial(size.max(1) - 1, far))
    scale = _power_of_two(exponent, x.dtype)
    small = x.builder.fma(polynomial(size * size, near), size, size)
    return flip_sign((size < 1).select(small, 1 - x.builder.fma(q, scale, scale)), sign_bit(x))


def _high_half(x: Value) -> Value:
    """The leading half of the mantissa. The product of two such numbers is exact."""
    return (as_bits(x) & -(1 << MANTISSA_BITS[x.dtype] // 2 + 1)).bitcast(x.dtype)


def _long_log(x: Value) -> tuple[Value, Value]:
    """log(x) as a high half and a rest, some eight bits more precise than one float."""
    (f, e), (high, low) = _log_parts(x), _LN2[x.dtype]
    s, divisor = f / (f + 2), _high_half(f + 2)
    s_high = _high_half(s)
    s_low = (f - s_high * divisor - s_high * (f - (divisor - 2))) / (f + 2)
    small = (
        s_low * 2
        + (s_high + s_low) * _atanh_tail(s_high + s_low, _LOG_TERMS[x.dtype] + 1)
        + e * low
    )
    first = _high_half(e * high + s_high * 2 + small)
    return first, e * high - first + s_high * 2 + small


def power(base: Value, exponent: Value) -> Value:
    """exp(y log|x|), with the product carried in two parts, and the special cases of C's pow."""
    size = absolute(base)
    (log_high, log_low), y_high = _long_log(size), _high_half(exponent)
    first, rest = y_high * log_high, (exponent - y_high) * log_high + exponent * log_low
    total = first + rest
    is_ordinary = (size > 0) & (size < math.inf) & (absolute(total) < 1000)
    # Otherwise the result is 0, inf or NaN, and the sign of the product says which.
    extreme = exponent * ((size - 1) * math.inf)
    result = exp(is_ordinary.select(total, extreme)) * is_ordinary.select(
        1 + (first - total + rest), 1
    )
    is_whole = floor(exponent).eq(exponent)
    is_odd = is_whole & floor(exponent * 0.5).ne(exponent * 0.5)
    is_one = exponent.eq(0) | base.eq(1) | (size.eq(1) & is_whole)
    result = flip_sign(is_one.select(1, result), is_odd.select(sign_bit(base), 0))
    return ((base < 0) & (size < math.inf) & ~is_whole).select(math.nan, result)
