"""Random tensors, all drawn from one Threefry stream that is the same on every device."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Self, Unpack

from tinygrad.config import settings
from tinygrad.dtype import INT32, INT64, MANTISSA_BITS, UINT32, DType, as_float, dtypes, widened
from tinygrad.errors import RangeError, ShapeError
from tinygrad.lazy import rng
from tinygrad.lazy.cell import refuse_in_trace
from tinygrad.tensor import draws
from tinygrad.tensor.arguments import Sizes, integer, new_shape
from tinygrad.tensor.base import Base
from tinygrad.tensor.convert import flag, real
from tinygrad.tensor.creation import Creation, Options, make, options_like
from tinygrad.tensor.devices import in_own_layout
from tinygrad.uop.node import Shape, UOp, scalar
from tinygrad.uop.ops import Op
from tinygrad.uop.watched import no_nan


def _require_whole_numbers(op: str, first: int, last: int, dtype: DType) -> None:
    """A float dtype would round some of them together, or past the last."""
    reach = 2 << MANTISSA_BITS[dtype] if dtype.is_float else math.inf
    if not max(dtype.min, -reach) <= first <= last <= min(dtype.max, reach):
        raise RangeError(f"{op}: {dtype} cannot hold all of {first} to {last}")


def _fan_in(op: str, shape: tuple[Sizes, ...]) -> int:
    return max(1, math.prod(new_shape(op, shape)[1:]))


def _kaiming_variance(op: str, shape: tuple[Sizes, ...], slope: float) -> float:
    return 2 / (1 + real(op, slope, "a") ** 2) / _fan_in(op, shape)


class Random(Base):
    @staticmethod
    def manual_seed(seed: int = 0) -> None:
        """Start the random stream again from a 32-bit seed.

        >>> Tensor.manual_seed(42)
        >>> Tensor.rand(2).numpy()
        array([0.7549, 0.8611], dtype=float32)
        """
        rng.set_state(integer("manual_seed", seed, "the seed"), 0)

    @classmethod
    def get_rng_state(cls) -> Self:
        """The random stream's seed, and the low and high words of its counter, as three uint32.

        >>> Tensor.manual_seed(7)
        >>> Tensor.get_rng_state().tolist()
        [7, 0, 0]
        """
        refuse_in_trace("get_rng_state: a TinyJit function cannot read the state. Do so outside")
        seed, counter = rng.stream.state
        return cls([seed, counter % 2**32, counter >> 32], dtype=UINT32)

    @staticmethod
    def set_rng_state(state: Creation) -> None:
        """Go on from where the random stream was at `get_rng_state`.

        >>> state, first = Tensor.get_rng_state(), Tensor.rand(3)
        >>> Tensor.set_rng_state(state)
        >>> Tensor.rand(3).tolist() == first.tolist()
        True
        """
        if not (isinstance(state, Creation) and state.shape == (3,) and state.dtype is UINT32):
            raise TypeError(f"set_rng_state: expected what get_rng_state gives, not {state!r}")
        seed, low, high = state._read("set_rng_state").tolist()
        rng.set_state(seed, high << 32 | low)

    @classmethod
    def _draw(
        cls,
        op: str,
        shape: tuple[Sizes, ...],
        options: Options,
        formula: Callable[[Shape, DType, str], UOp],
        default: DType | None = None,
    ) -> Self:
        sizes, default = new_shape(op, shape), default or dtypes.default_float
        tensor = make(cls, op, options, default, functools.partial(formula, sizes))
        # If a tensor still holds the draw when it is first used, it is kept.
        tensor._node.visits = 1
        return tensor

    @classmethod
    def rand(cls, *shape: Sizes, contiguous: bool = True, **options: Unpack[Options]) -> Self:
        """Uniform in [0, 1).

        >>> Tensor.rand(3).numpy()
        array([0.5334, 0.6702, 0.7631], dtype=float32)
        """
        return cls._draw("rand", shape, options, lambda *place: draws.unit("rand", *place))

    @classmethod
    def randn(cls, *shape: Sizes, **options: Unpack[Options]) -> Self:
        """Normal, with mean 0 and deviation 1.

        >>> Tensor.randn(2, 3).numpy()
        array([[ 1.9576, -0.1859,  1.6404],
               [-0.7647, -0.8695, -0.4379]], dtype=float32)
        """
        return cls._draw("randn", shape, options, lambda *place: draws.normal("randn", *place))

    def _draw_like(self, op: str, draw: Callable[..., UOp], options: Options) -> Self:
        dtype = options.get("dtype") or as_float(self.dtype)
        like = options_like(self, {**options, "dtype": dtype})
        return in_own_layout(self, self._draw(op, (self.shape,), like, functools.partial(draw, op)))

    def rand_like(self, contiguous: bool = True, **options: Unpack[Options]) -> Self:
        """`rand` with this tensor's shape, and by default its device and its float dtype.

        >>> Tensor.zeros(3).rand_like().numpy()
        array([0.5334, 0.6702, 0.7631], dtype=float32)
        """
        return self._draw_like("rand_like", draws.unit, options)

    def randn_like(self, **options: Unpack[Options]) -> Self:
        """`randn` with this tensor's shape, and by default its device and its float dtype.

        >>> Tensor.zeros(3).randn_like().numpy()
        array([-0.367 ,  1.1843,  0.7324], dtype=float32)
        """
        return self._draw_like("randn_like", draws.normal, options)

    @classmethod
    def _draw_uniform(
        cls, op: str, shape: tuple[Sizes, ...], low: float, high: float, options: Options
    ) -> Self:
        formula = functools.partial(draws.uniform, op, low=low, high=high)
        return cls._draw(op, shape, options, formula)

    @classmethod
    def _draw_normal(
        cls, op: str, shape: tuple[Sizes, ...], mean: float, std: float, options: Options
    ) -> Self:
        def formula(sizes: Shape, dtype: DType, device: str) -> UOp:
            x = draws.normal(op, sizes, dtype, device)
            return x * scalar(std, x.dtype) + scalar(mean, x.dtype)

        return cls._draw(op, shape, options, formula)

    @classmethod
    def uniform(
        cls, *shape: Sizes, low: float = 0.0, high: float = 1.0, **options: Unpack[Options]
    ) -> Self:
        """Uniform from `low` up to but not including `high`.

        >>> Tensor.uniform(3, low=2, high=10).numpy()
        array([6.2674, 7.3612, 8.1046], dtype=float32)
        """
        low = real("uniform", low, "low")
        high = real("uniform", high, "high", least=low)
        return cls._draw_uniform("uniform", shape, low, high, options)

    @classmethod
    def normal(
        cls, *shape: Sizes, mean: float = 0.0, std: float = 1.0, **options: Unpack[Options]
    ) -> Self:
        """Normal, with the given mean and deviation.

        >>> Tensor.normal(3, mean=10, std=2).numpy()
        array([ 9.2659, 12.3686, 11.4649], dtype=float32)
        """
        mean, std = real("normal", mean, "mean"), real("normal", std, "std", least=0)
        return cls._draw_normal("normal", shape, mean, std, options)

    @classmethod
    def randint(
        cls, *shape: Sizes, low: int = 0, high: int = 10, **options: Unpack[Options]
    ) -> Self:
        """Integers from `low` up to but not including `high`.

        >>> Tensor.randint(6, low=5, high=10).tolist()
        [6, 5, 5, 5, 7, 6]
        """
        low, high = integer("randint", low, "low"), integer("randint", high, "high")
        if not INT64.min <= low < high <= INT64.max:
            raise ValueError(f"randint: expected low < high within int64, got {low} and {high}")
        default = INT32 if INT32.min <= low and high - 1 <= INT32.max else INT64

        def formula(sizes: Shape, dtype: DType, device: str) -> UOp:
            _require_whole_numbers("randint", low, high - 1, dtype)
            offset = draws.below("randint", sizes, high - low, device)
            offset = offset.apply(Op.MIN, scalar(high - low - 1, offset.dtype))  # spares a check
            return offset.cast(default) + scalar(low, default)

        return cls._draw("randint", shape, options, formula, default)

    @classmethod
    def randperm(cls, n: int, **options: Unpack[Options]) -> Self:
        """The integers below `n`, in random order.

        >>> Tensor.randperm(6).tolist()
        [1, 2, 3, 5, 0, 4]
        """

        def formula(sizes: Shape, dtype: DType, device: str) -> UOp:
            _require_whole_numbers("randperm", 0, max(0, sizes[0] - 1), dtype)
            return draws.permutation("randperm", sizes[0], device)

        return cls._draw("randperm", (integer("randperm", n, "n"),), options, formula, INT32)

    @classmethod
    def scaled_uniform(cls, *shape: Sizes, **options: Unpack[Options]) -> Self:
        """Uniform within `prod(shape) ** -0.5` of zero.

        >>> Tensor.scaled_uniform(1, 3).numpy()
        array([[0.0386, 0.1965, 0.3038]], dtype=float32)
        """
        bound = max(1, math.prod(new_shape("scaled_uniform", shape))) ** -0.5
        return cls._draw_uniform("scaled_uniform", shape, -bound, bound, options)

    @classmethod
    def glorot_uniform(cls, *shape: Sizes, **options: Unpack[Options]) -> Self:
        """Uniform within `sqrt(6 / (shape[0] + prod(shape[1:])))` of zero.

        >>> Tensor.glorot_uniform(1, 3).numpy()
        array([[0.0819, 0.4168, 0.6444]], dtype=float32)
        """
        fan_out = sum(new_shape("glorot_uniform", shape)[:1])
        bound = math.sqrt(6 / (fan_out + _fan_in("glorot_uniform", shape)))
        return cls._draw_uniform("glorot_uniform", shape, -bound, bound, options)

    @classmethod
    def kaiming_uniform(cls, *shape: Sizes, a: float = 0.01, **options: Unpack[Options]) -> Self:
        """Uniform within `sqrt(6 / (1 + a * a) / prod(shape[1:]))` of zero.

        >>> Tensor.kaiming_uniform(1, 3).numpy()
        array([[0.0945, 0.4812, 0.7441]], dtype=float32)
        """
        bound = math.sqrt(3 * _kaiming_variance("kaiming_uniform", shape, a))
        return cls._draw_uniform("kaiming_uniform", shape, -bound, bound, options)

    @classmethod
    def kaiming_normal(cls, *shape: Sizes, a: float = 0.01, **options: Unpack[Options]) -> Self:
        """Normal, with mean 0 and deviation `sqrt(2 / (1 + a * a) / prod(shape[1:]))`.

        >>> Tensor.kaiming_normal(1, 3).numpy()
        array([[-0.2997,  0.9669,  0.598 ]], dtype=float32)
        """
        std = math.sqrt(_kaiming_variance("kaiming_normal", shape, a))
        return cls._draw_normal("kaiming_normal", shape, 0, std, options)

    def multinomial(self, num_samples: int = 1, replacement: bool = False) -> Self:
        """Draw positions along the last axis, with chances in proportion to its weights.

        A negative or NaN weight counts as 0. Such a position is drawn only when no other is left.

        >>> Tensor([1.0, 0.0, 3.0]).multinomial(6, replacement=True).tolist()
        [2, 0, 0, 0, 2, 2]
        """
        op = "multinomial"
        count = integer(op, num_samples, "num_samples")
        may_repeat = flag(op, replacement, "replacement")
        if self.ndim not in (1, 2) or count < 1 or self.shape[-1] < (1 if may_repeat else count):
            raise ShapeError(f"{op}: cannot draw {count} samples from shape {self.shape}")
        weights = no_nan(self._value).detach().cast(widened(as_float(self.dtype)))
        weights = (weights > 0).where(weights, 0)
        draw = draws.with_replacement if may_repeat or count == 1 else draws.without_replacement
        return self._of(draw(op, weights, count, self._device))

    def dropout(self, p: float = 0.5) -> Self:
        """In training mode, zero each element with chance `p` and scale the rest to make up.

        >>> with Tensor.train():
        ...     Tensor.ones(5).dropout(0.5).tolist()
        [0.0, 0.0, 0.0, 0.0, 2.0]
        """
        p = real("dropout", p, "p", least=0, most=1)
        if not settings().TRAINING or p == 0:
            return self
        return self._in_float(lambda x: draws.dropout(x, p, self._device))
