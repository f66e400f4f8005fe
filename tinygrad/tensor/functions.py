"""Elementwise functions of one tensor, activations among them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Self

from tinygrad.dtype import BOOL, DTypeLike, as_float, to_dtype, widened
from tinygrad.errors import DTypeError
from tinygrad.tensor.operators import Operators
from tinygrad.uop import composite
from tinygrad.uop.node import UOp, scalar
from tinygrad.uop.ops import Op


class Functions(Operators):
    def _in_float(self, formula: Op | Callable[[UOp], UOp]) -> Self:
        """Ints and bools become the default float. 16-bit floats are computed in float32."""
        dtype = as_float(self.dtype)
        x = self._value.cast(widened(dtype))
        return self._of((x.apply(formula) if isinstance(formula, Op) else formula(x)).cast(dtype))

    def neg(self) -> Self:
        if self.dtype is BOOL:
            raise DTypeError("neg: not defined for bool. Use ~ to invert a mask")
        return self._of(-self._value)

    def abs(self) -> Self:
        return self._of(self._value.apply(Op.ABS))

    def __neg__(self) -> Self:
        return self.neg()

    def __pos__(self) -> Self:
        return self.clone()

    def __abs__(self) -> Self:
        return self.abs()

    def square(self) -> Self:
        return self._of(self._value * self._value)

    def floor(self) -> Self:
        return self._in_float(Op.FLOOR) if self.dtype.is_float else self.clone()

    def ceil(self) -> Self:
        return (
            self._in_float(lambda x: -(-x).apply(Op.FLOOR)) if self.dtype.is_float else self.clone()
        )

    def isnan(self) -> Self:
        return self._of(self._value.ne(self._value))

    def logical_not(self) -> Self:
        return self._of(self._value.eq(0))

    def bitcast(self, dtype: DTypeLike) -> Self:
        """The same bits, read as another dtype of the same size."""
        wanted = to_dtype(dtype)
        if wanted.itemsize != self.dtype.itemsize or (wanted is BOOL) != (self.dtype is BOOL):
            raise DTypeError(f"bitcast: cannot read {self.dtype} as {wanted}")
        return self._of(self._value.bitcast(wanted))

    def sqrt(self) -> Self:
        return self._in_float(Op.SQRT)

    def rsqrt(self) -> Self:
        return self._in_float(lambda x: 1 / x.sqrt())

    def reciprocal(self) -> Self:
        return self._in_float(lambda x: 1 / x)

    def exp(self) -> Self:
        return self._in_float(Op.EXP)

    def log(self) -> Self:
        return self._in_float(Op.LOG)

    def sin(self) -> Self:
        return self._in_float(Op.SIN)

    def cos(self) -> Self:
        return self._in_float(Op.COS)

    def tanh(self) -> Self:
        return self._in_float(Op.TANH)

    def erf(self) -> Self:
        return self._in_float(Op.ERF)

    def relu(self) -> Self:
        return self._of(composite.call("relu", self._value))

    def leaky_relu(self, neg_slope: float = 0.01) -> Self:
        return self._in_float(lambda x: (x > 0).where(x, x * scalar(neg_slope, x.dtype)))

    def sigmoid(self) -> Self:
        return self._in_float(lambda x: composite.call("sigmoid", x))

    def silu(self) -> Self:
        return self._in_float(lambda x: x * composite.call("sigmoid", x))

    def gelu(self, approximate: str = "tanh") -> Self:
        """The tanh approximation, or with `approximate="none"` the exact form."""
        if approximate == "tanh":
            return self._in_float(lambda x: composite.call("gelu", x))
        if approximate != "none":
            raise ValueError(
                f"gelu: unknown approximation {approximate!r}. Choose from: tanh, none"
            )
        return self._in_float(lambda x: x * 0.5 * (1 + (x * math.sqrt(0.5)).apply(Op.ERF)))
