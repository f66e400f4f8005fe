"""The discrete Fourier transform, as products with small matrices (Cooley and Tukey, 1965).

    x[r * m + j]  ->  transform along r,  turn by the twiddles,  transform along j

A length with a large prime factor becomes a convolution of a power of two (Bluestein, 1970).
Signals have shape (batch, parts, length), where `parts` is 1 for real ones and else 2. Every step
is linear and in plain ops, so it needs no rule for its gradient.
"""

from __future__ import annotations

import math

from tinygrad.dtype import INT32, DType, index_dtype
from tinygrad.uop import build
from tinygrad.uop.node import Shape, UOp
from tinygrad.uop.ops import Op

MAX_RADIX = 32  # a larger matrix costs more than another pass over the signal
MAX_PRIME = 256  # and from here more than the three transforms of a convolution


def _turns(steps: UOp, period: int, dtype: DType) -> tuple[UOp, UOp]:
    """The cosine and sine of -2 pi steps / period. Whole quarters are dropped in integers."""
    steps = steps.apply(Op.REM, period)
    quarter = (steps * 8 + period) / (2 * period)
    angle = (steps * 4 - quarter * period).cast(dtype) * (math.pi / 2 / period)
    cos, sin, is_odd = angle.apply(Op.COS), angle.apply(Op.SIN), (quarter & 1).ne(0)
    cos, sin = is_odd.where(-sin, cos), is_odd.where(cos, sin)
    is_opposite = (quarter & 2).ne(0)
    return is_opposite.where(-cos, cos), is_opposite.where(sin, -sin)


def _table(rows: int, columns: int, period: int, dtype: DType) -> tuple[UOp, UOp]:
    """The turns by row * column steps."""
    wide = index_dtype(max(rows * columns, 9 * period))
    row, column = (build.positions((rows, columns), axis, wide) for axis in (0, 1))
    return _turns(row * column, period, dtype)


def _matrix(parts: int, size: int, outputs: int, dtype: DType) -> UOp:
    """By the part and the place of an input, and those of an output."""
    shape: Shape = parts, size, 2, outputs
    cos, sin = (build.reshape(x, (size, 1, outputs)) for x in _table(size, outputs, size, dtype))
    given, made = (build.positions(shape, axis, INT32) for axis in (0, 2))
    return given.eq(made).where(cos, given.eq(0).where(sin, -sin))


def _times(x: UOp, real: UOp, imaginary: UOp) -> UOp:
    """A complex product, where axis 1 of `x` has its parts."""
    is_real = build.positions(x.shape, 1, INT32).eq(0)
    if x.shape[1] == 1:
        return x * build.positions((1, 2, *x.shape[2:]), 1, INT32).eq(0).where(real, imaginary)
    return x * real + build.flip(x, [1]) * is_real.where(-imaginary, imaginary)


def conjugate(x: UOp) -> UOp:
    return build.positions(x.shape, 1, INT32).eq(0).where(x, -x)


def _radix(size: int) -> int:
    """A factor to split off, such that few and even passes are left. 1 if there is none."""
    passes = max(2, math.ceil(math.log(size, MAX_RADIX) - 1e-9))
    factors = [n for n in range(2, min(size, MAX_PRIME + 1)) if size % n == 0]
    return min(factors, key=lambda n: abs(math.log(n) - math.log(size) / passes + 0.1), default=1)


def _is_smooth(size: int) -> bool:
    for factor in range(2, MAX_PRIME + 1):
        while size % factor == 0:
            size //= factor
    return size == 1


def transform(x: UOp, outputs: int) -> UOp:
    """The first so many frequencies."""
    return _by_factors(x, outputs) if _is_smooth(x.shape[2]) else _by_convolution(x, outputs)


def _by_factors(x: UOp, outputs: int) -> UOp:
    """Each pass puts its digit of the frequency before those of earlier passes."""
    batch, parts, size = x.shape
    x, done = build.reshape(x, (batch, parts, 1, size)), 1
    while size > MAX_RADIX and (radix := _radix(size)) > 1:
        rest, matrix = size // radix, _matrix(x.shape[1], radix, radix, x.dtype)
        x = build.reshape(x, (*x.shape[:3], radix, rest))
        x = build.contract(x, matrix, (0, 1, 2, 3, 4), (1, 3, 5, 6), (0, 5, 6, 2, 4))
        turns = (build.reshape(t, (radix, 1, rest)) for t in _table(radix, rest, size, x.dtype))
        x = build.reshape(_times(x, *turns), (batch, 2, radix * done, rest))
        size, done = rest, done * radix
    wanted = -(-outputs // done)
    matrix = _matrix(x.shape[1], size, wanted, x.dtype)
    x = build.contract(x, matrix, (0, 1, 2, 3), (1, 3, 4, 5), (0, 4, 5, 2))
    return build.narrow(build.reshape(x, (batch, 2, wanted * done)), 2, 0, outputs)


def _by_convolution(x: UOp, outputs: int) -> UOp:
    size = x.shape[2]
    length = 1 << (size + outputs - 2).bit_length()

    def chirp(places: UOp) -> tuple[UOp, UOp]:
        return _turns(places * places, 2 * size, x.dtype)

    def places(count: int) -> UOp:
        return build.iota(count, index_dtype(length * length))

    lags = (places(length) < outputs).where(places(length), length - places(length))
    kernel = _times(build.expand(x.like(1 / length), (1, 1, length)), *chirp(lags))
    kernel = _by_factors(conjugate(kernel), length)
    signal = _by_factors(build.pad(_times(x, *chirp(places(size))), [(0, length - size)]), length)
    mixed = _times(signal, build.narrow(kernel, 1, 0, 1), build.narrow(kernel, 1, 1, 1))
    return _times(conjugate(_by_factors(conjugate(mixed), outputs)), *chirp(places(outputs)))
