"""Elementwise arithmetic on two or three operands, and the promotion of their dtypes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from tinygrad.dtype import (
    BOOL,
    INT32,
    UINT64,
    DType,
    Number,
    as_float,
    dtype_of,
    promote,
    widened,
)
from tinygrad.errors import DTypeError, RangeError, ShapeError
from tinygrad.lazy.cell import Cell
from tinygrad.tensor import arguments
from tinygrad.tensor.base import NUMBERS, Operand
from tinygrad.tensor.convert import choice, flag
from tinygrad.tensor.movement import Movement
from tinygrad.uop import build, division, floats
from tinygrad.uop.node import UOp, scalar
from tinygrad.uop.ops import COMPARISONS, Op
from tinygrad.uop.symbol import Symbol

Formula = Callable[[UOp, UOp], UOp]
_SCALARS: tuple[type[Any], ...] = (int, float, Symbol)
_RANK = {"bool": 0, "int": 1, "uint": 1, "float": 2}


def _meet(strong: DType, weak: DType) -> DType:
    """A number or a tensor of shape () decides the dtype only if it is of a higher kind."""
    return weak if _RANK[weak.kind] > _RANK[strong.kind] else strong


def result_type(a: UOp, b: UOp) -> DType:
    if bool(a.shape) == bool(b.shape):
        return promote(a.dtype, b.dtype)
    return _meet(a.dtype, b.dtype) if a.shape else _meet(b.dtype, a.dtype)


def _holding(dtype: DType, number: Number) -> DType:
    """The dtype to compute in. A number may be beyond `dtype` although the result is not."""
    fits = dtype.min <= number <= dtype.max or dtype is UINT64
    return widened(dtype) if fits or dtype.is_float else promote(dtype, dtype_of(number))


def _holding_both(dtype: DType, a: DType, b: DType, is_comparison: bool) -> DType:
    """The same for two tensors. A count or a total may be beyond the `dtype` that it meets."""
    if dtype.is_float:
        is_rounded = a.is_float and b.is_float and is_comparison  # so that `x == 0.1` can be true
        return dtype if a is b is dtype or is_rounded else widened(dtype)
    return dtype if dtype is UINT64 else promote(a, b)


def unwrapped(value: Any) -> Any:
    """A NumPy scalar acts as the Python number of the same value."""
    return value.item() if isinstance(value, np.generic) else value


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


def _at_least(x: UOp, low: UOp) -> UOp:
    if x.dtype.is_int:  # a form whose range can be seen, which spares a check of an index
        return x.apply(Op.MAX, low)
    return ((x < low) | low.ne(low)).where(low, x)


def _at_most(x: UOp, high: UOp) -> UOp:
    if x.dtype.is_int:
        return x.apply(Op.MIN, high)
    return ((x > high) | high.ne(high)).where(high, x)


def _would_wrap(formula: Op | Formula, number: Number, dtype: DType, is_first: bool) -> bool:
    """Whether `number` is beyond `dtype` and takes the result along, unlike a divisor."""
    if dtype.min <= number <= dtype.max:
        return False
    if formula in (Op.MAX, _at_least, Op.MIN, _at_most):
        return (number > 0) == (formula in (Op.MAX, _at_least))
    if formula in (Op.OR, Op.XOR):
        return abs(number) >= 1 << dtype.bits  # anything less is a pattern of bits
    if formula in (Op.ADD, Op.SUB, Op.MUL):
        return abs(number) > dtype.max  # so that an unsigned `x + -1` is `x - 1`
    return bool(is_first) and formula is not Op.AND


class Arithmetic(Movement):
    def _binary(
        self,
        name: str,
        formula: Op | Formula,
        other: Operand,
        reverse: bool = False,
        allow: Callable[[DType], DType | None] | None = None,
    ) -> Self:
        """`allow` gives the dtype to compute in, or None if the op is not defined on this one."""
        a = self._value
        if type(formula) is Op and isinstance(other, Cell) and reverse is False:
            b, own = other._node, a.dtype
            is_alike = b.dtype is own and b.shape == a.shape and b.device == a.device
            if is_alike and (allow is None or allow(own) is own):  # the usual case, kept short
                gives = BOOL if formula in COMPARISONS else own
                return self._of(UOp(formula, (a, other._value), None, a.shape, gives))
        number = unwrapped(other)
        if is_number := isinstance(number, _SCALARS):
            if isinstance(number, int) and number.bit_length() > (1023 if a.dtype.is_float else 64):
                raise OverflowError(f"{name}: the integer {number} does not fit in 64 bits")
            met = a.dtype if a.dtype.is_float else _meet(a.dtype, dtype_of(number))
        else:
            b = self._operand(name, other)
            arguments.common_shape(name, a, b)
            met = result_type(a, b)
        if (dtype := allow(met) if allow else met) is None:
            raise DTypeError(f"{name}: not defined for {met}")
        if not is_number:
            working = _holding_both(dtype, a.dtype, b.dtype, formula in COMPARISONS)
        else:
            if dtype.is_int and _would_wrap(formula, number, dtype, reverse):
                raise RangeError(f"{name}: {dtype} cannot hold {number}. Cast the tensor first")
            working = dtype if formula in COMPARISONS else _holding(dtype, number)
        working = working if isinstance(formula, Op) else widened(working)
        a, b = a.cast(working), scalar(number, working) if is_number else b.cast(working)
        if reverse is not False and flag(name, reverse, "reverse"):
            a, b = b, a
        result = a.apply(formula, b) if isinstance(formula, Op) else formula(a, b)
        return self._of(result.cast(dtype) if result.dtype is working else result)

    def _operands(self, op: str, operands: Sequence[Operand]) -> tuple[list[UOp], DType]:
        """Nodes that broadcast with this tensor, and the dtype in which they meet."""
        nodes = [self._operand(op, operand) for operand in operands]
        arguments.common_shape(op, self._node, *nodes)
        tiers: list[list[DType]] = [[], [], []]  # tensors, those of shape (), numbers
        for operand, node in zip(operands, nodes, strict=True):
            tiers[2 if isinstance(operand, NUMBERS) else not node.shape].append(node.dtype)
        return nodes, functools.reduce(_meet, [functools.reduce(promote, t) for t in tiers if t])

    def _operand_as(self, op: str, operand: Operand, node: UOp, dtype: DType) -> UOp:
        """A number is rounded only once, straight to `dtype`."""
        return (
            self._operand(op, operand, dtype) if isinstance(operand, NUMBERS) else node.cast(dtype)
        )

    def add(self, x: Operand, reverse: bool = False) -> Self:
        """`self + x`. As in every binary op, the operands broadcast and `reverse` swaps them.

        >>> Tensor([1, 2]).add(10).tolist()
        [11, 12]
        """
        return self._binary("add", Op.ADD, x, reverse)

    def sub(self, x: Operand, reverse: bool = False) -> Self:
        """`self - x`.

        >>> Tensor([1, 2]).sub(10, reverse=True).tolist()
        [9, 8]
        """
        return self._binary("sub", Op.SUB, x, reverse, _not_bool)

    def mul(self, x: Operand, reverse: bool = False) -> Self:
        """`self * x`.

        >>> Tensor([1, 2]).mul(Tensor([[1], [10]])).tolist()
        [[1, 2], [10, 20]]
        """
        return self._binary("mul", Op.MUL, x, reverse)

    def div(self, x: Operand, reverse: bool = False, rounding_mode: str | None = None) -> Self:
        """`self / x`, as a float. With the mode "trunc" or "floor", integers stay integers.

        >>> Tensor([7, -7]).div(2).tolist(), Tensor([7, -7]).div(2, rounding_mode="floor").tolist()
        ([3.5, -3.5], [3, -4])
        """
        if rounding_mode is None:
            return self._binary("div", Op.DIV, x, reverse, as_float)
        is_floor = choice("div", rounding_mode, "rounding_mode", ("trunc", "floor")) == "floor"
        quotient = division.floored_quotient if is_floor else division.truncated_quotient
        return self._binary("div", quotient, x, reverse, _not_bool)

    def _floor_div(self, x: Operand, reverse: bool = False) -> Self:
        return self._binary("floordiv", division.floored_quotient, x, reverse, _not_bool)

    def idiv(self, x: Operand, reverse: bool = False) -> Self:
        """The quotient, rounded towards zero. An integer divided by zero gives 0.

        >>> Tensor([7, -7]).idiv(2).tolist()
        [3, -3]
        """
        return self._binary("idiv", division.truncated_quotient, x, reverse, _not_bool)

    def mod(self, x: Operand, reverse: bool = False) -> Self:
        """`self % x`: the remainder with the sign of the divisor.

        >>> Tensor([7.5, -7.5]).mod(2).tolist()
        [1.5, 0.5]
        """
        return self._binary("mod", division.floored_remainder, x, reverse, _not_bool)

    def fmod(self, x: Operand, reverse: bool = False) -> Self:
        """The remainder with the sign of the dividend. For floats it is exact.

        >>> Tensor([7.5, -7.5]).fmod(2).tolist()
        [1.5, -1.5]
        """
        return self._binary("fmod", division.truncated_remainder, x, reverse, _not_bool)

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
        return self._binary("pow", _power, x, reverse, _not_bool)

    def maximum(self, x: Operand, reverse: bool = False) -> Self:
        """The larger of each pair, or NaN if either is. A tie splits the gradient.

        >>> Tensor([1, 5]).maximum(3).tolist()
        [3, 5]
        """
        return self._binary("maximum", Op.MAX, x, reverse)

    def minimum(self, x: Operand, reverse: bool = False) -> Self:
        """The smaller of each pair, or NaN if either is. A tie splits the gradient.

        >>> Tensor([1, 5]).minimum(3).tolist()
        [1, 3]
        """
        return self._binary("minimum", Op.MIN, x, reverse)

    def copysign(self, x: Operand, reverse: bool = False) -> Self:
        """The magnitudes of this tensor with the signs of `x`.

        >>> Tensor([1.0, -2.0]).copysign(Tensor([-0.0, 5.0])).tolist()
        [-1.0, 2.0]
        """

        def formula(a: UOp, b: UOp) -> UOp:
            return floats.with_sign_of(floats.magnitude(a), b)

        return self._binary("copysign", formula, x, reverse, as_float)

    def logaddexp(self, x: Operand, reverse: bool = False) -> Self:
        """`log(exp(self) + exp(x))`, without overflow.

        >>> Tensor([0.0, 1000.0]).logaddexp(0).tolist()[1]
        1000.0
        """
        return self._binary(
            "logaddexp", lambda a, b: a.apply(Op.LOGADDEXP, b), x, reverse, as_float
        )

    def lerp(self, end: Operand, weight: Operand) -> Self:
        """`self + weight * (end - self)`, exact at the weights 0 and 1.

        >>> Tensor([0.0, 10.0]).lerp(20, 0.25).tolist()
        [5.0, 12.5]
        """
        operands = (self, end, weight)
        nodes, met = self._operands("lerp", operands)
        dtype = as_float(met)
        a, b, share = (
            self._operand_as("lerp", operand, node, widened(dtype))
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
        result = self
        for name, limit, spellings in (
            ("min", _at_least, (min_, min)),
            ("max", _at_most, (max_, max)),
        ):
            bounds = [bound for bound in spellings if bound is not None]
            if len(bounds) > 1:
                raise TypeError(f"clamp: got both {name}_ and {name}")
            result = result._binary("clamp", limit, bounds[0]) if bounds else result
        if result is self:
            raise ValueError("clamp: give min_, max_ or both")
        return result

    def _update(self, name: str, result: Self) -> Self:
        if result.shape != self.shape:
            raise ShapeError(f"{name}: the result's shape {result.shape} is not {self.shape}")
        if _RANK[result.dtype.kind] > _RANK[self.dtype.kind]:
            raise DTypeError(
                f"{name}: a {result.dtype} result cannot be written to a {self.dtype} tensor"
            )
        self._write(result._value.cast(self.dtype))
        return self

    def add_(self, x: Operand) -> Self:
        """`self += x`. Expressions built earlier keep the old value.

        >>> Tensor([1, 2]).add_(10).tolist()
        [11, 12]
        """
        return self._update("add_", self._binary("add_", Op.ADD, x))

    def sub_(self, x: Operand) -> Self:
        """`self -= x`.

        >>> Tensor([1, 2]).sub_(10).tolist()
        [-9, -8]
        """
        return self._update("sub_", self._binary("sub_", Op.SUB, x, allow=_not_bool))

    def mul_(self, x: Operand) -> Self:
        """`self *= x`.

        >>> Tensor([1, 2]).mul_(10).tolist()
        [10, 20]
        """
        return self._update("mul_", self._binary("mul_", Op.MUL, x))

    def div_(self, x: Operand, rounding_mode: str | None = None) -> Self:
        """`self /= x`.

        >>> Tensor([1.0, 2.0]).div_(4).tolist()
        [0.25, 0.5]
        """
        return self._update("div_", self.div(x, rounding_mode=rounding_mode))
