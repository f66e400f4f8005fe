"""Activation functions. At a corner, each has the gradient that PyTorch gives it."""

from __future__ import annotations

import math
from typing import Self

from tinygrad.tensor.base import Base
from tinygrad.tensor.convert import choice, real
from tinygrad.tensor.elementwise import binary
from tinygrad.uop import composite, elementary
from tinygrad.uop.node import UOp, scalar
from tinygrad.uop.ops import Op

SOFTPLUS_IS_LINEAR = 40  # from here on, log1p(exp(-x)) is below half an ulp of x in float64


def _cut_below(x: UOp, low: UOp) -> UOp:
    """Unlike `clamp`, it passes no gradient at the bound itself."""
    return (x <= low).where(low, x)


def _cut_above(x: UOp, high: UOp) -> UOp:
    return (x >= high).where(high, x)


def _between(x: UOp, low: float, high: float) -> UOp:
    return _cut_above(_cut_below(x, x.like(low)), x.like(high))


def _exponential_unit(x: UOp, alpha: float, width: float | None = None) -> UOp:
    """The exponential never sees a positive `x`, whose overflow would make the gradient NaN."""
    negative = (x > 0).where(0, x)
    negative = negative if width is None else negative / scalar(width, x.dtype)
    return (x > 0).where(x, elementary.expm1(negative) * scalar(alpha, x.dtype))


class Activations(Base):
    def relu(self) -> Self:
        """`max(x, 0)`.

        >>> Tensor([-1.0, 0.0, 2.0]).relu().numpy()
        array([0., 0., 2.], dtype=float32)
        """
        return self._of(composite.relu(self._value))

    def relu6(self) -> Self:
        """`min(max(x, 0), 6)`.

        >>> Tensor([-1.0, 3.0, 9.0]).relu6().numpy()
        array([0., 3., 6.], dtype=float32)
        """
        return binary(binary(self, "relu6", _cut_below, 0), "relu6", _cut_above, 6)

    def hardtanh(self, min_val: float = -1, max_val: float = 1) -> Self:
        """`min(max(x, min_val), max_val)`.

        >>> Tensor([-3.0, 0.5, 3.0]).hardtanh().numpy()
        array([-1. ,  0.5,  1. ], dtype=float32)
        """
        low, high = real("hardtanh", min_val, "min_val"), real("hardtanh", max_val, "max_val")
        if low > high:
            raise ValueError(f"hardtanh: min_val {low} is above max_val {high}")
        return binary(binary(self, "hardtanh", _cut_below, low), "hardtanh", _cut_above, high)

    def leaky_relu(self, neg_slope: float = 0.01) -> Self:
        """`x` where it is positive, else `neg_slope * x`.

        >>> Tensor([-1.0, 0.0, 2.0]).leaky_relu().numpy()
        array([-0.01,  0.  ,  2.  ], dtype=float32)
        """
        slope = real("leaky_relu", neg_slope, "neg_slope")
        return self._in_float(lambda x: (x > 0).where(x, x * scalar(slope, x.dtype)))

    def leakyrelu(self, neg_slope: float = 0.01) -> Self:
        """The same as `leaky_relu`.

        >>> Tensor([-2.0, 2.0]).leakyrelu(0.5).tolist()
        [-1.0, 2.0]
        """
        return self.leaky_relu(neg_slope)

    def elu(self, alpha: float = 1.0) -> Self:
        """`x` where it is positive, else `alpha * (exp(x) - 1)`.

        >>> Tensor([-1.0, 0.0, 2.0]).elu().numpy()
        array([-0.6321,  0.    ,  2.    ], dtype=float32)
        """
        return self._in_float(lambda x: _exponential_unit(x, real("elu", alpha, "alpha")))

    def celu(self, alpha: float = 1.0) -> Self:
        """`x` where it is positive, else `alpha * (exp(x / alpha) - 1)`.

        >>> Tensor([-1.0, 0.0, 2.0]).celu(2).numpy()
        array([-0.7869,  0.    ,  2.    ], dtype=float32)
        """
        if (width := real("celu", alpha, "alpha")) == 0:
            raise ValueError("celu: alpha cannot be 0")
        return self._in_float(lambda x: _exponential_unit(x, width, width))

    def selu(self, alpha: float = 1.67326, gamma: float = 1.0507) -> Self:
        """`gamma * elu(x, alpha)`.

        >>> Tensor([-1.0, 0.0, 2.0]).selu().numpy()
        array([-1.1113,  0.    ,  2.1014], dtype=float32)
        """
        depth, gain = real("selu", alpha, "alpha"), real("selu", gamma, "gamma")
        return self._in_float(lambda x: _exponential_unit(x, depth) * scalar(gain, x.dtype))

    def sigmoid(self) -> Self:
        """`1 / (1 + exp(-x))`.

        >>> Tensor([-1.0, 0.0, 2.0]).sigmoid().numpy()
        array([0.2689, 0.5   , 0.8808], dtype=float32)
        """
        return self._in_float(composite.sigmoid)

    def logsigmoid(self) -> Self:
        """`log(sigmoid(x))`, precise in both tails.

        >>> Tensor([-200.0, 0.0]).logsigmoid().numpy()
        array([-200.    ,   -0.6931], dtype=float32)
        """
        return self._in_float(lambda x: -elementary.softplus(-x))

    def hardsigmoid(self, alpha: float = 1 / 6, beta: float = 0.5) -> Self:
        """`alpha * x + beta`, limited to between 0 and 1.

        >>> Tensor([-4.0, 0.0, 1.5]).hardsigmoid().numpy()
        array([0.  , 0.5 , 0.75], dtype=float32)
        """
        slope, middle = real("hardsigmoid", alpha, "alpha"), real("hardsigmoid", beta, "beta")
        return self._in_float(
            lambda x: _between(x * scalar(slope, x.dtype) + scalar(middle, x.dtype), 0, 1)
        )

    def silu(self) -> Self:
        """`x * sigmoid(x)`.

        >>> Tensor([-1.0, 0.0, 2.0]).silu().numpy()
        array([-0.2689,  0.    ,  1.7616], dtype=float32)
        """
        return self._in_float(lambda x: x * composite.sigmoid(x))

    def swish(self) -> Self:
        """The same as `silu`.

        >>> Tensor([0.0, 1.0]).swish().numpy()
        array([0.    , 0.7311], dtype=float32)
        """
        return self.silu()

    def hardswish(self) -> Self:
        """`x * relu6(x + 3) / 6`.

        >>> Tensor([-1.0, 0.0, 2.0]).hardswish().numpy()
        array([-0.3333,  0.    ,  1.6667], dtype=float32)
        """
        return self._in_float(lambda x: x * (_between(x + 3, 0, 6) / 6))

    def gelu(self, approximate: str = "tanh") -> Self:
        """`x` times the normal distribution function: approximated by tanh, or exact with "none".

        >>> Tensor([-1.0, 0.0, 2.0]).gelu().numpy()
        array([-0.1588,  0.    ,  1.9546], dtype=float32)
        """
        if choice("gelu", approximate, "approximation", ("tanh", "none")) == "tanh":
            return self._in_float(composite.gelu)
        return self._in_float(lambda x: x * 0.5 * (1 + (x * math.sqrt(0.5)).apply(Op.ERF)))

    def quick_gelu(self) -> Self:
        """`x * sigmoid(1.702 * x)`.

        >>> Tensor([-1.0, 0.0, 2.0]).quick_gelu().numpy()
        array([-0.1542,  0.    ,  1.9357], dtype=float32)
        """
        return self._in_float(lambda x: x * composite.sigmoid(x * 1.702))

    def mish(self) -> Self:
        """`x * tanh(softplus(x))`.

        >>> Tensor([-1.0, 0.0, 2.0]).mish().numpy()
        array([-0.3034,  0.    ,  1.944 ], dtype=float32)
        """
        return self._in_float(lambda x: x * elementary.softplus(x).apply(Op.TANH))

    def softplus(self, beta: float = 1.0) -> Self:
        """`log(1 + exp(beta * x)) / beta`.

        >>> Tensor([-1.0, 0.0, 2.0]).softplus().numpy()
        array([0.3133, 0.6931, 2.1269], dtype=float32)
        """
        if (sharpness := real("softplus", beta, "beta")) == 0:
            raise ValueError("softplus: beta cannot be 0")

        def formula(x: UOp) -> UOp:
            scale = scalar(sharpness, x.dtype)
            scaled = x * scale
            return (scaled > SOFTPLUS_IS_LINEAR).where(x, elementary.softplus(scaled) / scale)

        return self._in_float(formula)

    def softsign(self) -> Self:
        """`x / (1 + abs(x))`.

        >>> Tensor([-1.0, 0.0, 2.0]).softsign().numpy()
        array([-0.5   ,  0.    ,  0.6667], dtype=float32)
        """
        return self._in_float(lambda x: x / (1 + x.apply(Op.ABS)))
