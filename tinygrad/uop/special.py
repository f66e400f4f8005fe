"""The gamma function's logarithm and its derivatives, and other special functions."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from tinygrad.dtype import FLOAT32
from tinygrad.uop import elementary
from tinygrad.uop.composite import Elementwise
from tinygrad.uop.floats import as_integer, is_finite, magnitude, nearest, with_sign_of
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import Op
from tinygrad.uop.series import polynomial, power_series

EULER = 0.5772156649015329
BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B2, B4, ..
FAR = 8  # from about here the asymptotic series are as precise as float64


def _asymptotic(x: UOp, coefficients: Sequence[float]) -> UOp:
    """An asymptotic series, of which float32 needs only the start."""
    return polynomial(x, coefficients[: 3 if x.dtype is FLOAT32 else None])


def _tail(order: int) -> list[float]:
    """Of the sum of (x + n)^-(order + 1): the coefficients of x^-(order + 2k), from k = 1."""
    terms = enumerate(BERNOULLI, 1)
    return [b * math.factorial(2 * k + order - 1) / math.factorial(2 * k) for k, b in terms]


def _lgamma_term(k: int) -> float:
    """Of lgamma(2 + t) / t."""
    if not k:
        return 1 - EULER
    far = 20.0
    rest = sum(c * far ** -(k + 2 * j) for j, c in enumerate(_tail(k), 1)) / math.factorial(k)
    zeta = sum(n ** -(k + 1.0) for n in range(2, int(far))) + far**-k * (1 / k + 0.5 / far) + rest
    return -((-1.0) ** k) * zeta / (k + 1)


def _half_turns(x: UOp) -> UOp:
    """pi * x, less the whole multiples of pi."""
    return (x - nearest(x)) * math.pi


@Elementwise
def lgamma(x: UOp) -> UOp:
    """Steps of 1 lead to the series around 2, which keeps its precision at both zeros."""
    size = magnitude(x)
    whole = nearest(size)
    t = size - whole
    steps = functools.reduce(UOp.__mul__, ((whole > n).where(t + n, 1) for n in range(2, FAR)))
    below = whole.eq(0).where(size.log(), 0) + (whole < 2).where(elementary.log1p(t), 0)
    near = t * power_series(t, _lgamma_term, -0.5, 0.5) + steps.log() - below
    series = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(BERNOULLI, 1)]
    rest = _asymptotic(1 / (size * size), series) / size + (math.log(2 * math.pi) - 1) / 2
    positive = (whole <= FAR).where(near, (size - 0.5) * (size.log() - 1) + rest)
    sine = magnitude(_half_turns(x).apply(Op.SIN)) / math.pi
    found = (x < 0).where(-(sine.log() + size.log()) - positive, positive)
    return size.eq(math.inf).where(size, found)


@Elementwise
def polygamma(x: UOp, order: int) -> UOp:
    """The derivative of `lgamma` of that order plus 1. It is reflected for negative x."""
    size, sign = (x < 0).where(1 - x, x), (-1) ** order

    def power(base: UOp, exponent: int) -> UOp:
        return functools.reduce(UOp.__mul__, [base] * exponent, base.like(1))

    far = 1 / (size + FAR)
    near = sum((power(1 / (size + n), order + 1) for n in range(FAR)[::-1]), x.like(0))
    rest = power(far, order + 1) * (
        math.factorial(order) / 2 + far * _asymptotic(far * far, _tail(order))
    )
    first = power(far, order) * math.factorial(order - 1) if order else -(size + FAR).log()
    positive = -sign * (first + rest + near * math.factorial(order))
    cotangent = 1 / elementary.tan(_half_turns(x))
    pole = sum((c * power(cotangent, n) for n, c in enumerate(_cotangent(order)) if c), x.like(0))
    reflected = sign * positive - pole * math.pi ** (order + 1)
    reflected = reflected if order else nearest(x).eq(x).where(math.nan, reflected)
    return (x < 0).where(reflected, x.eq(0).where(-sign * power(1 / x, order + 1), positive))


def _cotangent(order: int) -> list[int]:
    """That derivative of the cotangent, as a polynomial in it."""
    found = [0, 1]
    for _ in range(order):
        slope = [n * c for n, c in enumerate(found)][1:]
        found = [-(a + b) for a, b in zip([*slope, 0, 0], [0, 0, *slope], strict=True)]
    return found


@functools.cache
def _erfinv_fit(reach: float, degree: int) -> list[float]:
    """Chebyshev's coefficients of erfinv(x) / x, over w = sqrt(-log(1 - x^2)) up to `reach`."""
    from numpy.polynomial import Chebyshev  # slow to import, and needed only to compile

    def ratio(w: float) -> float:
        x, y = math.sqrt(-math.expm1(-w * w)), w * 0.9
        for _ in range(60):
            miss = math.erf(y) - x if x < 0.5 else math.exp(-w * w) / (1 + x) - math.erfc(y)
            y -= miss * math.exp(y * y) * math.sqrt(math.pi) / 2
        return y / x

    return list(map(float, Chebyshev.interpolate(np.vectorize(ratio), degree, [0, reach]).coef))


@Elementwise
def erfinv(x: UOp) -> UOp:
    reach, degree = (4.0, 22) if x.dtype is FLOAT32 else (6.1, 58)
    w = (-(elementary.log1p(x) + elementary.log1p(-x))).apply(Op.MAX, 0).sqrt()
    twice, (first, *others) = w * (4 / reach) - 2, _erfinv_fit(reach, degree)
    a = b = x.like(0)
    for coefficient in reversed(others):  # Clenshaw's recurrence
        a, b = twice * a + (coefficient - b), a
    return magnitude(x).eq(1).where(x * math.inf, x * (twice * 0.5 * a + (first - b)))


@Elementwise
def atan2(y: UOp, x: UOp) -> UOp:
    rise, run = magnitude(y), magnitude(x)
    slope = rise.eq(run).where(rise.eq(0).where(0, x.like(1)), rise / run)
    angle = elementary.atan(slope)
    return with_sign_of((as_integer(x) < 0).where(math.pi - angle, angle), y)


@Elementwise
def xlogy(x: UOp, y: UOp) -> UOp:
    return (x.eq(0) & y.eq(y)).where(0, x * y.log())


def atan2_slopes(y: UOp, x: UOp) -> tuple[UOp, UOp]:
    """0 at the origin. The scale keeps the squares finite."""
    scale = magnitude(y).apply(Op.MAX, magnitude(x)).detach()
    is_origin = scale.eq(0)
    scale = (is_finite(scale) & (scale > 0)).where(scale, 1)
    y, x = y / scale, x / scale
    square = is_origin.where(1, x * x + y * y)
    return x / square / scale, -y / square / scale
