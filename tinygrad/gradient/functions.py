"""The derivatives of the elementwise composites, in the form that `rules.py` describes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tinygrad.uop import build, elementary, floats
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


FUNCTION_RULES: dict[str, Callable[..., Sequence[UOp]]] = {
    "nearest": _flat,
    "sign": _flat,
    "truncated_float_quotient": _flat,
    "floored_float_quotient": _flat,
    "fmod": lambda g, y, a, b: [g, -g * floats.nearest(y.ne(y).where(a, a - y) / b)],
    "expm1": lambda g, y, x: [g * x.exp()],
    "exp2": lambda g, y, x: [g * (y * elementary.LN2)],
    "log1p": lambda g, y, x: [g / (x + 1)],
    "log2": lambda g, y, x: [g / (x * elementary.LN2)],
    "log10": lambda g, y, x: [g / (x * elementary.LN10)],
    "tan": lambda g, y, x: [g * (1 + y * y)],
    "asin": lambda g, y, x: [g / _one_minus_square(x).sqrt()],
    "acos": lambda g, y, x: [-g / _one_minus_square(x).sqrt()],
    "atan": lambda g, y, x: [g / (1 + x * x)],
    "sinh": lambda g, y, x: [g * elementary.cosh(x)],
    "cosh": lambda g, y, x: [g * elementary.sinh(x)],
    "asinh": lambda g, y, x: [g / (1 + x * x).sqrt()],
    "acosh": lambda g, y, x: [g / (0 - _one_minus_square(x)).sqrt()],
    "atanh": lambda g, y, x: [g / _one_minus_square(x)],
    "binary_crossentropy": _binary_crossentropy,
}
