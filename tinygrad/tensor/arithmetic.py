"""Elementwise arithmetic on two or three operands, and Python's operators for it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

from tinygrad.dtype import BOOL, INT32, DType, Number, as_float, widened
from tinygrad.errors import DTypeError
from tinygrad.tensor import elementwise
from tinygrad.tensor.base import Base, Operand
from tinygrad.tensor.convert import choice
from tinygrad.tensor.elementwise import at_least, at_most, binary, unwrapped, update
from tinygrad.uop import build, division, floats
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import Op


def _not_bool(dtype: DType) -> DType | None:
    return None if dtype is BOOL else dtype


def _power(base: UOp, exponent: UOp) -> UOp:
    """Integers go by squaring. There a negative exponent gives 0, unless the base is 1 or -1."""
    if base.dtype.is_float:
        return base.apply(Op.POW, exponent)
    result, square = build.full_like(base, 1), base
    for bit in range(base.dtype.bits - (base.dtype.kind == "int")):
        result = (exponent & 1 << bit).ne(0).where(result * square, result)
        square = square * square
    return ((exponent < 0) & base.apply(Op.ABS).ne(1)).where(0, result)


_SIMPLE_POWERS: dict[Number, Callable[[UOp], UOp]] = {
    1: UOp.alias,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: UOp.sqrt,
    -0.5: lambda x: 1 / x.sqrt(),
    -1: lambda x: 1 / x,
}


class Arithmetic(Base):
    def add(self, x: Operand, reverse: bool = False) -> Self:
        """`self + x`. As in every binary op, the operands broadcast and `reverse` swaps them.

        >>> Tensor([1, 2]).add(10).tolist()
        [11, 12]
        """
        return binary(self, "add", Op.ADD, x, reverse)

    def sub(self, x: Operand, reverse: bool = False) -> Self:
        """`self - x`.

        >>> Tensor([1, 2]).sub(10, reverse=True).tolist()
        [9, 8]
        """
        return binary(self, "sub", Op.SUB, x, reverse, _not_bool)

    def mul(self, x: Operand, reverse: bool = False) -> Self:
        """`self * x`.

        >>> Tensor([1, 2]).mul(Tensor([[1], [10]])).tolist()
        [[1, 2], [10, 20]]
        """
        return binary(self, "mul", Op.MUL, x, reverse)

    def div(self, x: Operand, reverse: bool = False, rounding_mode: str | None = None) -> Self:
        """`self / x`, as a float. With the mode "trunc" or "floor", integers stay integers.

        >>> Tensor([7, -7]).div(2).tolist(), Tensor([7, -7]).div(2, rounding_mode="floor").tolist()
        ([3.5, -3.5], [3, -4])
        """
        if rounding_mode is None:
            return binary(self, "div", Op.DIV, x, reverse, as_float)
        is_floor = choice("div", rounding_mode, "rounding_mode", ("trunc", "floor")) == "floor"
        quotient = division.floored_quotient if is_floor else division.truncated_quotient
        return binary(self, "div", quotient, x, reverse, _not_bool)

    def _floor_div(self, x: Operand, reverse: bool = False) -> Self:
        return binary(self, "floordiv", division.floored_quotient, x, reverse, _not_bool)

    def idiv(self, x: Operand, reverse: bool = False) -> Self:
        """The quotient, rounded towards zero. An integer divided by zero gives 0.

        >>> Tensor([7, -7]).idiv(2).tolist()
        [3, -3]
        """
        return binary(self, "idiv", division.truncated_quotient, x, reverse, _not_bool)

    def mod(self, x: Operand, reverse: bool = False) -> Self:
        """`self % x`: the remainder with the sign of the divisor.

        >>> Tensor([7.5, -7.5]).mod(2).tolist()
        [1.5, 0.5]
        """
        return binary(self, "mod", division.floored_remainder, x, reverse, _not_bool)

    def fmod(self, x: Operand, reverse: bool = False) -> Self:
        """The remainder with the sign of the dividend. For floats it is exact.

        >>> Tensor([7.5, -7.5]).fmod(2).tolist()
        [1.5, -1.5]
        """
        return binary(self, "fmod", division.truncated_remainder, x, reverse, _not_bool)

    def pow(self, x: Operand, reverse: bool = False) -> Self:
        """`self ** x`.

        >>> Tensor([2, 3]).pow(3).tolist()
        [8, 27]
        """
        number, is_float = unwrapped(x), self.dtype.is_float
        if type(number) in (int, float) and not reverse:
            if not is_float and type(number) is int and number < 0:
                raise DTypeError(f"pow: {self.dtype} cannot have the negative power {number}")
            if number in _SIMPLE_POWERS and (is_float or type(number) is int):
                dtype = _not_bool(self.dtype) or INT32
                result = _SIMPLE_POWERS[number](self._value.cast(widened(dtype)))
                return self._of(result.cast(dtype))
        return binary(self, "pow", _power, x, reverse, _not_bool)

    def square(self) -> Self:
        """`self * self`.

        >>> Tensor([-3, 4]).square().tolist()
        [9, 16]
        """
        return self.pow(2)

    def maximum(self, x: Operand, reverse: bool = False) -> Self:
        """The larger of each pair, or NaN if either is. A tie splits the gradient.

        >>> Tensor([1, 5]).maximum(3).tolist()
        [3, 5]
        """
        return binary(self, "maximum", Op.MAX, x, reverse)

    def minimum(self, x: Operand, reverse: bool = False) -> Self:
        """The smaller of each pair, or NaN if either is. A tie splits the gradient.

        >>> Tensor([1, 5]).minimum(3).tolist()
        [1, 3]
        """
        return binary(self, "minimum", Op.MIN, x, reverse)

    def copysign(self, x: Operand, reverse: bool = False) -> Self:
        """The magnitudes of this tensor with the signs of `x`.

        >>> Tensor([1.0, -2.0]).copysign(Tensor([-0.0, 5.0])).tolist()
        [-1.0, 2.0]
        """

        def formula(a: UOp, b: UOp) -> UOp:
            return floats.with_sign_of(floats.magnitude(a), b)

        return binary(self, "copysign", formula, x, reverse, as_float)

    def logaddexp(self, x: Operand, reverse: bool = False) -> Self:
        """`log(exp(self) + exp(x))`, without overflow.

        >>> Tensor([0.0, 1000.0]).logaddexp(0).tolist()[1]
        1000.0
        """
        return binary(
            self, "logaddexp", lambda a, b: a.apply(Op.LOGADDEXP, b), x, reverse, as_float
        )

    def lerp(self, end: Operand, weight: Operand) -> Self:
        """`self + weight * (end - self)`, exact at the weights 0 and 1.

        >>> Tensor([0.0, 10.0]).lerp(20, 0.25).tolist()
        [5.0, 12.5]
        """
        operands = (self, end, weight)
        nodes, met = elementwise.promoted(self, "lerp", operands)
        dtype = as_float(met)
        a, b, share = (
            elementwise.operand_as(self, "lerp", operand, node, widened(dtype))
            for operand, node in zip(operands, nodes, strict=True)
        )
        is_near_start = floats.magnitude(share) < 0.5
        step = is_near_start.where(share, share - 1) * (b - a)
        return self._of((is_near_start.where(a, b) + step).cast(dtype))

    def clamp(
        self,
        min_: Operand | None = None,
        max_: Operand | None = None,
        *,
        min: Operand | None = None,
        max: Operand | None = None,
    ) -> Self:
        """Limit each element to the bounds, which may also be named `min` and `max`.

        The gradient passes wherever the value lies within the bounds, ends included.

        >>> Tensor([-5, 1, 5]).clamp(0, 3).tolist()
        [0, 1, 3]
        """
        result, sides = self, (("min", at_least, (min_, min)), ("max", at_most, (max_, max)))
        for name, limit, spellings in sides:
            bounds = [bound for bound in spellings if bound is not None]
            if len(bounds) > 1:
                raise TypeError(f"clamp: got both {name}_ and {name}")
            result = binary(result, "clamp", limit, bounds[0]) if bounds else result
        if result is self:
            raise ValueError("clamp: give min_, max_ or both")
        return result

    def clip(self, *args: Any, **kwargs: Any) -> Self:
        """The same as `clamp`.

        >>> Tensor([-5, 1, 5]).clip(0, 3).tolist()
        [0, 1, 3]
        """
        return self.clamp(*args, **kwargs)

    def add_(self, x: Operand) -> Self:
        """`self += x`. Expressions built earlier keep the old value.

        >>> Tensor([1, 2]).add_(10).tolist()
        [11, 12]
        """
        return update(self, "add_", binary(self, "add_", Op.ADD, x))

    def sub_(self, x: Operand) -> Self:
        """`self -= x`.

        >>> Tensor([1, 2]).sub_(10).tolist()
        [-9, -8]
        """
        return update(self, "sub_", binary(self, "sub_", Op.SUB, x, allow=_not_bool))

    def mul_(self, x: Operand) -> Self:
        """`self *= x`.

        >>> Tensor([1, 2]).mul_(10).tolist()
        [10, 20]
        """
        return update(self, "mul_", binary(self, "mul_", Op.MUL, x))

    def div_(self, x: Operand, rounding_mode: str | None = None) -> Self:
        """`self /= x`.

        >>> Tensor([1.0, 2.0]).div_(4).tolist()
        [0.25, 0.5]
        """
        return update(self, "div_", self.div(x, rounding_mode=rounding_mode))

    # Python's operators, each in its plain, reflected and in-place form

    def __add__(self, x: Operand) -> Self:
        return self.add(x)

    def __radd__(self, x: Operand) -> Self:
        return self.add(x, reverse=True)

    def __iadd__(self, x: Operand) -> Self:
        return self.add_(x)

    def __sub__(self, x: Operand) -> Self:
        return self.sub(x)

    def __rsub__(self, x: Operand) -> Self:
        return self.sub(x, reverse=True)

    def __isub__(self, x: Operand) -> Self:
        return self.sub_(x)

    def __mul__(self, x: Operand) -> Self:
        return self.mul(x)

    def __rmul__(self, x: Operand) -> Self:
        return self.mul(x, reverse=True)

    def __imul__(self, x: Operand) -> Self:
        return self.mul_(x)

    def __truediv__(self, x: Operand) -> Self:
        return self.div(x)

    def __rtruediv__(self, x: Operand) -> Self:
        return self.div(x, reverse=True)

    def __itruediv__(self, x: Operand) -> Self:
        return self.div_(x)

    def __floordiv__(self, x: Operand) -> Self:
        return self._floor_div(x)

    def __rfloordiv__(self, x: Operand) -> Self:
        return self._floor_div(x, reverse=True)

    def __ifloordiv__(self, x: Operand) -> Self:
        return update(self, "floordiv_", self._floor_div(x))

    def __mod__(self, x: Operand) -> Self:
        return self.mod(x)

    def __rmod__(self, x: Operand) -> Self:
        return self.mod(x, reverse=True)

    def __imod__(self, x: Operand) -> Self:
        return update(self, "mod_", self.mod(x))

    def __divmod__(self, x: Operand) -> tuple[Self, Self]:
        return self._floor_div(x), self.mod(x)

    def __rdivmod__(self, x: Operand) -> tuple[Self, Self]:
        return self._floor_div(x, reverse=True), self.mod(x, reverse=True)

    def __pow__(self, x: Operand) -> Self:
        return self.pow(x)

    def __rpow__(self, x: Operand) -> Self:
        return self.pow(x, reverse=True)

    def __ipow__(self, x: Operand) -> Self:
        return update(self, "pow_", self.pow(x))
