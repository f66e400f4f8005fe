"""The elementary functions that are not primitives, for float32 and float64 nodes.

Each formula keeps its precision for small and large arguments, by choosing among ranges with
`where`. That would spoil its gradient, so each is a composite with a rule of its own.
"""

from __future__ import annotations

import math

from tinygrad.dtype import FLOAT32, MANTISSA_BITS, SIGNED
from tinygrad.uop.composite import Elementwise
from tinygrad.uop.floats import (
    BIAS,
    as_integer,
    is_finite,
    magnitude,
    nearest,
    power_of_two,
    with_sign_of,
)
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import Op
from tinygrad.uop.series import power_series

LN2, LN10 = math.log(2), math.log(10)
# log10(2) in two parts. The first has few enough bits that its product with any exponent is exact.
_LOG10_2_HIGH = 1233 / 4096
_LOG10_2_LOW = 4.605038981195214e-06


# Exponentials and logarithms


def _expm1_term(k: int) -> float:
    return 1 / math.factorial(k + 2)


@Elementwise
def expm1(x: UOp) -> UOp:
    near = x + x * x * power_series(x, _expm1_term, -1, 1)
    return x.eq(0).where(x, (magnitude(x) < 1).where(near, x.exp() - 1))


@Elementwise
def exp2(x: UOp) -> UOp:
    """Exact at whole numbers. Scaling twice reaches both the subnormals and inf."""
    limit = 2 * (BIAS[x.dtype] - 1)
    x = x.apply(Op.MIN, limit).apply(Op.MAX, -limit)
    whole = nearest(x)
    exponent = whole.cast(SIGNED[x.dtype.itemsize])
    half = exponent.apply(Op.SHR, 1)
    scaled = ((x - whole) * LN2).exp() * power_of_two(half, x.dtype)
    return scaled * power_of_two(exponent - half, x.dtype)


@Elementwise
def log1p(x: UOp) -> UOp:
    """The second term restores what 1 + x rounds away."""
    whole = x + 1
    lost = (is_finite(x) & (whole > 0)).where((x - (whole - 1)) / whole, 0)
    return whole.eq(1).where(x, whole.log() + lost)


def _log_parts(x: UOp) -> tuple[UOp, UOp]:
    """(log(m), e) with x = m * 2^e, and m within a factor of sqrt(2) from 1."""
    width = MANTISSA_BITS[x.dtype]
    is_subnormal = x < 2.0 ** (1 - BIAS[x.dtype])
    word = as_integer(is_subnormal.where(x * 2.0**width, x))
    exponent = (word - as_integer(x.like(math.sqrt(0.5)))).apply(Op.SHR, width)
    mantissa = (word - exponent.apply(Op.SHL, width)).bitcast(x.dtype)
    logarithm = (is_finite(x) & (x > 0)).where(mantissa, x).log()
    return logarithm, exponent.cast(x.dtype) - is_subnormal.where(x.like(width), 0)


@Elementwise
def log2(x: UOp) -> UOp:
    """Exact at powers of two."""
    logarithm, exponent = _log_parts(x)
    return exponent + logarithm * (1 / LN2)


@Elementwise
def log10(x: UOp) -> UOp:
    logarithm, exponent = _log_parts(x)
    return exponent * _LOG10_2_HIGH + (exponent * _LOG10_2_LOW + logarithm * math.log10(math.e))


def softplus(x: UOp) -> UOp:
    return x.apply(Op.LOGADDEXP, 0)


# Circular functions


@Elementwise
def tan(x: UOp) -> UOp:
    return x.apply(Op.SIN) / x.apply(Op.COS)


def _asin_term(k: int) -> float:
    return math.comb(2 * k + 2, k + 1) / (4 << 2 * k) / (2 * k + 3)


def _atan_term(k: int) -> float:
    return (1 if k % 2 else -1) / (2 * k + 3)


def _right_angles_plus(count: UOp, angle: UOp) -> UOp:
    """count * pi / 2 + angle, with pi in two parts. `count` is 0 or a power of two."""
    high = count.like(math.pi / 2)
    # cos(x) is pi / 2 - x, to far more than the precision of x, for an x that close.
    low = math.pi / 2 - high.value if count.dtype is FLOAT32 else math.cos(high.value)
    return count * high + (count * low + angle)


def _reduced_asin(size: UOp) -> tuple[UOp, UOp]:
    """Whether `size` is above 1/2. If so acos(size) = 2 asin(sqrt((1 - size) / 2)), else asin."""
    is_far = size > 0.5
    square = is_far.where((1 - size) * 0.5, size * size)
    root = is_far.where(square.sqrt(), size)
    angle = root + root * (square * power_series(square, _asin_term, 0, 0.25))
    return is_far, is_far.where(angle * 2, angle)


@Elementwise
def asin(x: UOp) -> UOp:
    is_far, angle = _reduced_asin(magnitude(x))
    return with_sign_of(is_far.where(_right_angles_plus(x.like(1), -angle), angle), x)


@Elementwise
def acos(x: UOp) -> UOp:
    is_far, angle = _reduced_asin(magnitude(x))
    count = is_far.where((x < 0).where(x.like(2), 0), 1)
    return _right_angles_plus(count, with_sign_of(is_far.where(angle, -angle), x))


@Elementwise
def atan(x: UOp) -> UOp:
    """Turning back by an eighth or a quarter of a circle leaves a tangent of at most 1/2."""
    size = magnitude(x)
    is_near, is_far = size < 0.5, size > 2
    rise = is_near.where(size, is_far.where(-1, size - 1))
    slope = rise / is_near.where(1, is_far.where(size, size + 1))
    square = slope * slope
    angle = slope + slope * (square * power_series(square, _atan_term, 0, 0.25))
    count = is_near.where(0, is_far.where(x.like(1), 0.5))
    return with_sign_of(_right_angles_plus(count, angle), x)


# Hyperbolic functions


def _sinh_term(k: int) -> float:
    return 1 / math.factorial(2 * k + 3)


def _half_exp_plus(size: UOp, sign: int) -> UOp:
    """(exp(size) + sign * exp(-size)) / 2, which is still finite where exp(size) just is not."""
    is_large = size > (BIAS[size.dtype] - 1) * LN2
    power = is_large.where(size * 0.5, size).exp()
    return is_large.where(power * 0.5 * power, power * 0.5 + sign * 0.5 / power)


@Elementwise
def sinh(x: UOp) -> UOp:
    size, square = magnitude(x), x * x
    near = size + size * (square * power_series(square, _sinh_term, 0, 1))
    return with_sign_of((size < 1).where(near, _half_exp_plus(size, -1)), x)


@Elementwise
def cosh(x: UOp) -> UOp:
    return _half_exp_plus(magnitude(x), 1)


def _log1p_or_log_of_twice(excess: UOp, size: UOp) -> UOp:
    """log1p(excess), where `excess` tends to 2 * size but is computed from its square."""
    is_large = size > 2.0 ** MANTISSA_BITS[size.dtype]
    return log1p(is_large.where(size, excess)) + is_large.where(size.like(LN2), 0)


@Elementwise
def asinh(x: UOp) -> UOp:
    size, square = magnitude(x), x * x
    return with_sign_of(_log1p_or_log_of_twice(size + square / (1 + (1 + square).sqrt()), size), x)


@Elementwise
def acosh(x: UOp) -> UOp:
    above = x - 1
    excess = above + (above * 2 + above * above).sqrt()
    return (x < 1).where(math.nan, _log1p_or_log_of_twice(excess, x))


@Elementwise
def atanh(x: UOp) -> UOp:
    size = magnitude(x)
    return with_sign_of(log1p(size * 2 / (1 - size)) * 0.5, x)


# Losses

LOG_FLOOR = -100  # PyTorch's, which keeps the loss of a sure and wrong answer finite


def floored_logs(chance: UOp) -> tuple[UOp, UOp]:
    """The logarithms of a chance and of its complement."""
    return chance.log().apply(Op.MAX, LOG_FLOOR), log1p(-chance).apply(Op.MAX, LOG_FLOOR)


@Elementwise
def binary_crossentropy(chance: UOp, target: UOp) -> UOp:
    yes, no = floored_logs(chance)
    return (target - 1) * no - target * yes
