"""Elementwise ops of two or three operands, and the promotion of their dtypes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from tinygrad.dtype import BOOL, INT32, UINT64, DType, Number, as_float, dtype_of, promote, widened
from tinygrad.errors import DTypeError, ShapeError
from tinygrad.tensor import arguments
from tinygrad.tensor.base import NUMBERS, Operand
from tinygrad.tensor.movement import Movement
from tinygrad.uop import build
from tinygrad.uop.node import UOp, scalar
from tinygrad.uop.ops import COMPARISONS, Op

Formula = Callable[[UOp, UOp], UOp]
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


def _number(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _wrong_way(a: UOp, b: UOp) -> tuple[UOp, UOp]:
    """The truncated remainder, and whether flooring would have gone the other way."""
    rest = a.apply(Op.REM, b)
    return rest, rest.ne(0) & (rest < 0).ne(b < 0)


def _floor_divide(a: UOp, b: UOp) -> UOp:
    return a / b - _wrong_way(a, b)[1].cast(a.dtype)


def _floor_modulo(a: UOp, b: UOp) -> UOp:
    rest, is_wrong = _wrong_way(a, b)
    return is_wrong.where(rest + b, rest)


def _integer_power(base: UOp, exponent: UOp) -> UOp:
    """By squaring. A negative exponent gives 0, unless the base is 1 or -1."""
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


class Arithmetic(Movement):
    def _binary(
        self,
        name: str,
        formula: Op | Formula,
        other: Operand,
        reverse: bool = False,
        allow: Callable[[DType], DType | None] = lambda dtype: dtype,
    ) -> Self:
        """`allow` gives the dtype to compute in, or None if the op is not defined on this one."""
        a, number = self._value, _number(other)
        if is_number := isinstance(number, int | float):
            met = a.dtype if a.dtype.is_float else _meet(a.dtype, dtype_of(number))
        else:
            b = self._operand(name, other)
            arguments.common_shape(name, a, b)
            met = result_type(a, b)
        if (dtype := allow(met)) is None:
            raise DTypeError(f"{name}: not defined for {met}")
        working = _holding(dtype, number) if is_number and formula not in COMPARISONS else dtype
        a, b = a.cast(working), scalar(number, working) if is_number else b.cast(working)
        a, b = (b, a) if reverse else (a, b)
        result = a.apply(formula, b) if isinstance(formula, Op) else formula(a, b)
        return self._of(result.cast(dtype) if result.dtype is working else result)

    def add(self, x: Operand, reverse: bool = False) -> Self:
        return self._binary("add", Op.ADD, x, reverse)

    def sub(self, x: Operand, reverse: bool = False) -> Self:
        return self._binary("sub", Op.SUB, x, reverse, _not_bool)

    def mul(self, x: Operand, reverse: bool = False) -> Self:
        return self._binary("mul", Op.MUL, x, reverse)

    def div(self, x: Operand, reverse: bool = False) -> Self:
        """True division, whose result is a float."""
        return self._binary("div", Op.DIV, x, reverse, as_float)

    def idiv(self, x: Operand, reverse: bool = False) -> Self:
        """Integer division that truncates. Division by zero gives 0."""
        return self._binary("idiv", Op.DIV, x, reverse, _integers)

    def mod(self, x: Operand, reverse: bool = False) -> Self:
        """The integer remainder, with the sign of the divisor."""
        return self._binary("mod", _floor_modulo, x, reverse, _integers)

    def pow(self, x: Operand, reverse: bool = False) -> Self:
        is_plain = type(x) in (int, float) and not reverse
        if is_plain and x in _SIMPLE_POWERS and (self.dtype.is_float or (type(x) is int and x > 0)):
            formula, node = _SIMPLE_POWERS[x], self._value  # type: ignore[index]
            dtype = _not_bool(node.dtype) or INT32
            return self._of(formula(node.cast(widened(dtype))).cast(dtype))

        def power(a: UOp, b: UOp) -> UOp:
            return a.apply(Op.POW, b) if a.dtype.is_float else _integer_power(a, b)

        return self._binary("pow", power, x, reverse, _not_bool)

    def maximum(self, x: Operand, reverse: bool = False) -> Self:
        return self._binary("maximum", Op.MAX, x, reverse)

    def minimum(self, x: Operand, reverse: bool = False) -> Self:
        return self._binary("minimum", Op.MIN, x, reverse)

    def clamp(self, min_: Operand | None = None, max_: Operand | None = None) -> Self:
        """The gradient passes wherever the value lies within the bounds, ends included."""
        if min_ is None and max_ is None:
            raise ValueError("clamp: give min_, max_ or both")
        result = self
        if min_ is not None:
            result = result._binary(
                "clamp", lambda x, low: ((x < low) | low.ne(low)).where(low, x), min_
            )
        if max_ is not None:
            result = result._binary(
                "clamp", lambda x, high: ((x > high) | high.ne(high)).where(high, x), max_
            )
        return result

    def bitwise_and(self, x: Operand, reverse: bool = False) -> Self:
        return self._binary("bitwise_and", Op.AND, x, reverse, _not_float)

    def bitwise_or(self, x: Operand, reverse: bool = False) -> Self:
        return self._binary("bitwise_or", Op.OR, x, reverse, _not_float)

    def bitwise_xor(self, x: Operand, reverse: bool = False) -> Self:
        return self._binary("bitwise_xor", Op.XOR, x, reverse, _not_float)

    def bitwise_not(self) -> Self:
        return self._binary(
            "bitwise_not",
            Op.XOR,
            -1 if self.dtype.kind == "int" else self.dtype.max,
            allow=_not_float,
        )

    def lshift(self, x: Operand, reverse: bool = False) -> Self:
        return self._binary("lshift", Op.SHL, x, reverse, _integers)

    def rshift(self, x: Operand, reverse: bool = False) -> Self:
        return self._binary("rshift", Op.SHR, x, reverse, _integers)

    def _compare(self, name: str, op: Op, other: Operand, reverse: bool) -> Self:
        """An integer tensor is compared with a number by value, even one that its dtype lacks."""
        value, dtype = _number(other), self.dtype
        if dtype.is_float or not isinstance(value, int | float):
            return self._binary(name, op, other, reverse)
        if not dtype.min <= value <= dtype.max or (value % 1 and op in (Op.EQ, Op.NE)):
            a, b = (value, 0) if reverse else (0, value)
            always = {Op.LT: a < b, Op.LE: a <= b, Op.EQ: False, Op.NE: True}[op]
            return self._of(
                build.on_device(build.expand(scalar(always, BOOL), self.shape), self.device)
            )
        whole = math.ceil(value) if (op is Op.LT) != reverse else math.floor(value)
        return self._binary(name, op, bool(whole) if dtype is BOOL else whole, reverse)

    def eq(self, x: Operand, reverse: bool = False) -> Self:
        return self._compare("eq", Op.EQ, x, reverse)

    def ne(self, x: Operand, reverse: bool = False) -> Self:
        return self._compare("ne", Op.NE, x, reverse)

    def lt(self, x: Operand, reverse: bool = False) -> Self:
        return self._compare("lt", Op.LT, x, reverse)

    def le(self, x: Operand, reverse: bool = False) -> Self:
        return self._compare("le", Op.LE, x, reverse)

    def gt(self, x: Operand, reverse: bool = False) -> Self:
        return self._compare("gt", Op.LT, x, not reverse)

    def ge(self, x: Operand, reverse: bool = False) -> Self:
        return self._compare("ge", Op.LE, x, not reverse)

    def where(self, x: Operand, y: Operand) -> Self:
        """`x` where this tensor is true, else `y`."""
        test, choices = self._value.cast(BOOL), (x, y)
        nodes = [self._operand("where", choice) for choice in choices]
        arguments.common_shape("where", test, *nodes)
        is_x, is_y = (isinstance(choice, NUMBERS) for choice in choices)
        dtype = result_type(*nodes) if is_x == is_y else _meet(nodes[is_x].dtype, nodes[is_y].dtype)
        yes, no = (
            self._operand("where", choice, dtype)
            if isinstance(choice, NUMBERS)
            else node.cast(dtype)
            for choice, node in zip(choices, nodes, strict=True)
        )
        return self._of(test.where(yes, no))

    def masked_fill(self, mask: Operand, value: Operand) -> Self:
        test, fill = (
            self._operand("masked_fill", mask),
            self._operand("masked_fill", value, self.dtype),
        )
        arguments.common_shape("masked_fill", self._node, test, fill)
        return self._of(test.cast(BOOL).where(fill.cast(self.dtype), self._value))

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
        return self._update("add_", self.add(x))

    def sub_(self, x: Operand) -> Self:
        return self._update("sub_", self.sub(x))

    def mul_(self, x: Operand) -> Self:
        return self._update("mul_", self.mul(x))

    def div_(self, x: Operand) -> Self:
        return self._update("div_", self.div(x))

    def _floor_div(self, x: Operand, reverse: bool = False) -> Self:
        return self._binary("floordiv", _floor_divide, x, reverse, _integers)


def _not_bool(dtype: DType) -> DType | None:
    return None if dtype is BOOL else dtype


def _not_float(dtype: DType) -> DType | None:
    return None if dtype.is_float else dtype


def _integers(dtype: DType) -> DType | None:
    return dtype if dtype.is_int else None
