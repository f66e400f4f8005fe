"""Random tensors, all drawn from one Threefry stream that is the same on every device."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Self, Unpack

from tinygrad.config import settings
from tinygrad.dtype import (
    FLOAT32,
    INT32,
    INT64,
    MANTISSA_BITS,
    UINT64,
    UNSIGNED,
    DType,
    dtypes,
    widened,
)
from tinygrad.engine import rng
from tinygrad.errors import DTypeError, ShapeError
from tinygrad.tensor.arguments import Sizes, integer, new_shape
from tinygrad.tensor.creation import Creation, Options
from tinygrad.uop import build
from tinygrad.uop.node import Shape, UOp, const, scalar
from tinygrad.uop.ops import Op

MAX_FLOAT_RANGE = 1 << 16  # above this, a float32 has too few bits to pick an integer evenly


def _bits(op: str, shape: Shape, width: int, device: str) -> UOp:
    """Unsigned integers of `width` bytes: the stream's words, read in little-endian order."""
    count = math.prod(shape)
    if (needed := -(-count * width // 4)) > rng.MAX_WORDS:
        raise ShapeError(f"{op}: {shape} is too large for one draw. Draw it in parts")
    words = rng.random_words(needed, device)
    if width == 8:
        pairs = build.reshape(words, (count, 2))
        low, high = (build.narrow(pairs, 1, i, 1).cast(UINT64) for i in (0, 1))
        words = low | high.apply(Op.SHL, 32)
    elif width == 2:
        halves = build.reshape(words, (needed, 1)).apply(Op.SHR, build.iota(2, words.dtype) * 16)
        words = build.narrow(build.reshape(halves, (2 * needed,)), 0, 0, count).cast(UNSIGNED[2])
    return build.reshape(words, shape)


def _uniform(op: str, shape: Shape, dtype: DType, device: str) -> UOp:
    """Random bits in the mantissa of 1.0 give [1, 2)."""
    if not dtype.is_float:
        raise DTypeError(f"{op}: expected a float dtype, got {dtype}")
    bits = _bits(op, shape, dtype.itemsize, device)
    mantissa = bits.apply(Op.SHR, dtype.bits - MANTISSA_BITS[dtype])
    return (mantissa | const(1, dtype).bitcast(bits.dtype)).bitcast(dtype) - 1


def _normal(op: str, shape: Shape, device: str) -> UOp:
    """By the Box-Muller transform."""
    both = _uniform(op, (2, *shape), FLOAT32, device)
    turn, size = (build.reshape(build.narrow(both, 0, i, 1), shape) for i in (0, 1))
    return (turn * (2 * math.pi)).apply(Op.COS) * ((1 - size).log() * -2).sqrt()


def _scaled(x: UOp, scale: float, shift: float) -> UOp:
    x = x.cast(widened(x.dtype))
    return x * scalar(scale, x.dtype) + scalar(shift, x.dtype)


def _fan_in(op: str, shape: tuple[Sizes, ...]) -> int:
    return max(1, math.prod(new_shape(op, shape)[1:]))


class Random(Creation):
    @staticmethod
    def manual_seed(seed: int = 0) -> None:
        """Start the random stream again from a 32-bit seed."""
        rng.set_state(integer("manual_seed", seed, "the seed"), 0)

    @classmethod
    def _draw(
        cls,
        op: str,
        shape: tuple[Sizes, ...],
        options: Options,
        formula: Callable[[Shape, DType, str], UOp],
        default: DType | None = None,
    ) -> Self:
        sizes = new_shape(op, shape)
        tensor = cls._make(
            op,
            options,
            default or dtypes.default_float,
            lambda dtype, device: formula(sizes, dtype, device),
        )
        tensor._node.visits = (
            1  # if a tensor still holds the draw when it is first used, it is kept
        )
        return tensor

    @classmethod
    def rand(cls, *shape: Sizes, contiguous: bool = True, **options: Unpack[Options]) -> Self:
        """Uniform in [0, 1)."""
        return cls._draw("rand", shape, options, lambda *place: _uniform("rand", *place))

    @classmethod
    def randn(cls, *shape: Sizes, **options: Unpack[Options]) -> Self:
        """Normal, with mean 0 and deviation 1."""
        return cls._draw(
            "randn", shape, options, lambda sizes, _, device: _normal("randn", sizes, device)
        )

    def rand_like(self, **options: Unpack[Options]) -> Self:
        return self.rand(self.shape, **self._like(options))

    def randn_like(self, **options: Unpack[Options]) -> Self:
        return self.randn(self.shape, **self._like(options))

    @classmethod
    def uniform(
        cls, *shape: Sizes, low: float = 0.0, high: float = 1.0, **options: Unpack[Options]
    ) -> Self:
        return cls._draw(
            "uniform",
            shape,
            options,
            lambda *place: _scaled(_uniform("uniform", *place), high - low, low),
        )

    @classmethod
    def normal(
        cls, *shape: Sizes, mean: float = 0.0, std: float = 1.0, **options: Unpack[Options]
    ) -> Self:
        return cls._draw(
            "normal",
            shape,
            options,
            lambda sizes, _, device: _scaled(_normal("normal", sizes, device), std, mean),
        )

    @classmethod
    def randint(
        cls, *shape: Sizes, low: int = 0, high: int = 10, **options: Unpack[Options]
    ) -> Self:
        """Integers from `low` up to but not including `high`."""
        low, high = integer("randint", low, "low"), integer("randint", high, "high")
        if not INT64.min <= low < high <= INT64.max:
            raise ValueError(f"randint: expected low < high within int64, got {low} and {high}")
        default = INT32 if INT32.min <= low and high - 1 <= INT32.max else INT64

        def formula(sizes: Shape, dtype: DType, device: str) -> UOp:
            if not dtype.min <= low <= high - 1 <= dtype.max:
                raise DTypeError(f"randint: {dtype} cannot hold all of {low} to {high - 1}")
            if high - low > MAX_FLOAT_RANGE:
                offset = _bits("randint", sizes, 8, device).apply(
                    Op.REM, scalar(high - low, UINT64)
                )
            else:
                offset = _uniform("randint", sizes, FLOAT32, device) * scalar(high - low, FLOAT32)
            return offset.cast(default) + scalar(low, default)

        return cls._draw("randint", shape, options, formula, default)

    @classmethod
    def randperm(cls, n: int, **options: Unpack[Options]) -> Self:
        def formula(sizes: Shape, dtype: DType, device: str) -> UOp:
            return build.argsort(_uniform("randperm", sizes, FLOAT32, device), 0, False, sizes[0])

        return cls._draw("randperm", (integer("randperm", n, "n"),), options, formula, INT32)

    @classmethod
    def scaled_uniform(cls, *shape: Sizes, **options: Unpack[Options]) -> Self:
        bound = max(1, math.prod(new_shape("scaled_uniform", shape))) ** -0.5
        return cls.uniform(*shape, low=-bound, high=bound, **options)

    @classmethod
    def glorot_uniform(cls, *shape: Sizes, **options: Unpack[Options]) -> Self:
        fan_out = sum(new_shape("glorot_uniform", shape)[:1])
        bound = math.sqrt(6 / (fan_out + _fan_in("glorot_uniform", shape)))
        return cls.uniform(*shape, low=-bound, high=bound, **options)

    @classmethod
    def kaiming_uniform(cls, *shape: Sizes, a: float = 0.01, **options: Unpack[Options]) -> Self:
        bound = math.sqrt(6 / (1 + a**2) / _fan_in("kaiming_uniform", shape))
        return cls.uniform(*shape, low=-bound, high=bound, **options)

    @classmethod
    def kaiming_normal(cls, *shape: Sizes, a: float = 0.01, **options: Unpack[Options]) -> Self:
        return cls.normal(
            *shape, std=math.sqrt(2 / (1 + a**2) / _fan_in("kaiming_normal", shape)), **options
        )

    def multinomial(self, num_samples: int = 1, replacement: bool = False) -> Self:
        """Draw positions along the last axis, with chances in proportion to its weights."""
        count = integer("multinomial", num_samples, "num_samples")
        if self.ndim not in (1, 2) or count < 1 or self.shape[-1] < (1 if replacement else count):
            raise ShapeError(f"multinomial: cannot draw {count} samples from shape {self.shape}")
        weights, (*rows, size), last = self._value.cast(FLOAT32), self.shape, self.ndim - 1
        if count > 1 and not replacement:  # a race between exponential clocks
            waits = -(1 - _uniform("multinomial", self.shape, FLOAT32, self.device)).log()
            return self._of(
                build.argsort((weights > 0).where(waits / weights, math.inf), last, False, count)
            )
        running = build.reshape(build.scan(weights, Op.ADD, last), (*rows, 1, size))
        shares = running / build.narrow(running, last + 1, size - 1, 1)
        passed = shares <= _uniform("multinomial", (*rows, count, 1), FLOAT32, self.device)
        return self._of(build.reshape(build.total(passed.cast(INT32), [last + 1]), (*rows, count)))

    def dropout(self, p: float = 0.5) -> Self:
        """In training mode, zero each element with chance `p` and scale the rest to make up."""
        if not 0 <= p <= 1:
            raise ValueError(f"dropout: p must be from 0 to 1, not {p}")
        if not settings().TRAINING or p == 0:
            return self
        kept = _uniform("dropout", self.shape, FLOAT32, self.device) >= scalar(p, FLOAT32)
        return self._in_float(
            lambda x: kept.where(x * scalar(1 / (1 - p) if p < 1 else 0, x.dtype), 0)
        )
