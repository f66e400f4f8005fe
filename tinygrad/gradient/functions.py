"""The derivatives of the elementwise composites, in the form that `rules.py` describes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tinygrad.uop import build, division, elementary, floats, special
from tinygrad.uop.composite import Composite
from tinygrad.uop.node import UOp

SMALLEST_VARIANCE = 1e-12  # PyTorch's, which keeps the slope finite at a chance of 0 or 1


def _flat(g: UOp, y: UOp, *src: UOp) -> Sequence[UOp]:
    return [build.full_like(x, 0) for x in src]


def _one_minus_square(x: UOp) -> UOp:
    """In this form it does not cancel near 1 and -1."""
    return (1 - x) * (1 + x)


def _binary_crossentropy(g: UOp, y: UOp, chance: UOp, target: UOp) -> Sequence[UOp]:
    yes, no = elementary.floored_logs(chance)
    variance = chance * (1 - chance)
    variance = (variance < SMALLEST_VARIANCE).where(SMALLEST_VARIANCE, variance)
    return g * (chance - target) / variance, g * (no - yes)


def _xlogy(g: UOp, y: UOp, a: UOp, b: UOp) -> Sequence[UOp]:
    safe = (a.eq(0) & (b <= 0)).where(1, b)
    return g * safe.log(), g * a / safe


FUNCTION_RULES: dict[Composite, Callable[..., Sequence[UOp]]] = {
    floats.nearest: _flat,
    floats.sign: _flat,
    division.truncated_float_quotient: _flat,
    division.floored_float_quotient: _flat,
    floats.fmod: lambda g, y, a, b: [g, -g * floats.nearest(y.ne(y).where(a, a - y) / b)],
    elementary.expm1: lambda g, y, x: [g * x.exp()],
    elementary.exp2: lambda g, y, x: [g * (y * elementary.LN2)],
    elementary.log1p: lambda g, y, x: [g / (x + 1)],
    elementary.log2: lambda g, y, x: [g / (x * elementary.LN2)],
    elementary.log10: lambda g, y, x: [g / (x * elementary.LN10)],
    elementary.tan: lambda g, y, x: [g * (1 + y * y)],
    elementary.asin: lambda g, y, x: [g / _one_minus_square(x).sqrt()],
    elementary.acos: lambda g, y, x: [-g / _one_minus_square(x).sqrt()],
    elementary.atan: lambda g, y, x: [g / (1 + x * x)],
    elementary.sinh: lambda g, y, x: [g * elementary.cosh(x)],
    elementary.cosh: lambda g, y, x: [g * elementary.sinh(x)],
    elementary.asinh: lambda g, y, x: [g / (1 + x * x).sqrt()],
    elementary.acosh: lambda g, y, x: [g / (0 - _one_minus_square(x)).sqrt()],
    elementary.atanh: lambda g, y, x: [g / _one_minus_square(x)],
    special.lgamma: lambda g, y, x: [g * special.polygamma(x, order=0)],
    special.polygamma: lambda g, y, x: [
        g * special.polygamma(x, order=dict(y.arg[1])["order"] + 1)
    ],
    special.erfinv: lambda g, y, x: [g * (y * y).exp() * (math.sqrt(math.pi) / 2)],
    special.atan2: lambda g, y, a, b: [g * slope for slope in special.atan2_slopes(a, b)],
    special.xlogy: _xlogy,
    elementary.binary_crossentropy: _binary_crossentropy,
}
