"""Short polynomials for a function on an interval, derived from its Taylor series.

Chebyshev economisation: take away the multiple of a Chebyshev polynomial that cancels the highest
power. That polynomial stays within [-1, 1] on the interval, so the multiple is the error.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from tinygrad.dtype import MANTISSA_BITS
from tinygrad.uop.node import UOp

TAYLOR_TERMS = 32  # the slowest of our series shrinks by 4 a term, so this leaves 2^-64


@functools.cache
def _economised(term: Callable[[int], float], low: float, high: float, error: float) -> list[float]:
    from numpy.polynomial import Polynomial  # slow to import, and needed only to compile

    unit = Polynomial([-(high + low), 2]) / (high - low)
    chebyshev = [unit**0, unit]
    while len(chebyshev) < TAYLOR_TERMS:
        chebyshev.append(2 * unit * chebyshev[-1] - chebyshev[-2])
    series = Polynomial([term(power) for power in range(TAYLOR_TERMS)]).coef
    for basis in reversed(chebyshev):
        multiple = series[-1] / basis.coef[-1]
        error -= abs(multiple)
        if error < 0:
            break
        series = (series - multiple * basis.coef)[:-1]
    return [float(coefficient) for coefficient in series]


def power_series(x: UOp, term: Callable[[int], float], low: float, high: float) -> UOp:
    """The sum of term(k) * x^k, for x from `low` to `high`, to an eighth of the ulp of 1."""
    return polynomial(x, _economised(term, low, high, 2.0 ** -(MANTISSA_BITS[x.dtype] + 3)))


def polynomial(x: UOp, coefficients: Sequence[float]) -> UOp:
    *lower, highest = coefficients
    result = x.like(highest)
    for coefficient in reversed(lower):
        result = result * x + coefficient
    return result
