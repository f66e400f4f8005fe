"""Comparisons, operations on bits, and choosing by a mask."""

from __future__ import annotations

import math
from typing import Any, Self

from tinygrad.dtype import BOOL, UINT64, UNSIGNED, DType, as_float, widened
from tinygrad.tensor import arguments
from tinygrad.tensor.base import NUMBERS, Base, Operand
from tinygrad.tensor.convert import flag, real
from tinygrad.tensor.elementwise import binary, operand_as, promoted, unwrapped, update
from tinygrad.uop import build, floats
from tinygrad.uop.node import UOp, scalar
from tinygrad.uop.ops import Op
from tinygrad.uop.symbol import is_symbolic


def _not_float(dtype: DType) -> DType | None:
    return None if dtype.is_float else dtype


def _integers(dtype: DType) -> DType | None:
    return dtype if dtype.is_int else None


def _compare_across_signs(op: Op, a: UOp, b: UOp) -> UOp:
    """No dtype holds both a uint64 and a negative number, so the signs are compared first."""
    a_sign, b_sign = ((x >= 0).cast(UINT64) for x in (a, b))
    by_bits = a.cast(UINT64).apply(op, b.cast(UINT64))
    return a_sign.eq(b_sign).where(by_bits, a_sign.apply(op, b_sign))


def _is_comparable(x: Any) -> bool:
    """Anything else, such as None, is simply not equal to a tensor."""
    return isinstance(x, (*NUMBERS, list, tuple)) or hasattr(x, "__array__")


class Logic(Base):
    def bitwise_and(self, x: Operand, reverse: bool = False) -> Self:
        """`self & x`, for integers and bools.

        >>> Tensor([6, 3]).bitwise_and(5).tolist()
        [4, 1]
        """
        return binary(self, "bitwise_and", Op.AND, x, reverse, _not_float)

    def bitwise_or(self, x: Operand, reverse: bool = False) -> Self:
        """`self | x`, for integers and bools.

        >>> Tensor([6, 3]).bitwise_or(8).tolist()
        [14, 11]
        """
        return binary(self, "bitwise_or", Op.OR, x, reverse, _not_float)

    def bitwise_xor(self, x: Operand, reverse: bool = False) -> Self:
        """`self ^ x`, for integers and bools.

        >>> Tensor([6, 3]).bitwise_xor(5).tolist()
        [3, 6]
        """
        return binary(self, "bitwise_xor", Op.XOR, x, reverse, _not_float)

    def xor(self, x: Operand, reverse: bool = False) -> Self:
        """The same as `bitwise_xor`.

        >>> Tensor([6, 3]).xor(5).tolist()
        [3, 6]
        """
        return self.bitwise_xor(x, reverse)

    def bitwise_not(self) -> Self:
        """`~self`, for integers and bools.

        >>> Tensor([True, False]).bitwise_not().tolist()
        [False, True]
        """
        ones = -1 if self.dtype.kind == "int" else self.dtype.max
        return binary(self, "bitwise_not", Op.XOR, ones, allow=_not_float)

    def lshift(self, x: Operand, reverse: bool = False) -> Self:
        """`self << x`. A shift by the dtype's width or more gives 0.

        >>> Tensor([1, 3]).lshift(4).tolist()
        [16, 48]
        """
        return binary(self, "lshift", Op.SHL, x, reverse, _integers)

    def rshift(self, x: Operand, reverse: bool = False) -> Self:
        """`self >> x`. A signed integer keeps its sign.

        >>> Tensor([16, -16]).rshift(2).tolist()
        [4, -4]
        """
        return binary(self, "rshift", Op.SHR, x, reverse, _integers)

    def _compare(self, name: str, op: Op, other: Operand, reverse: bool) -> Self:
        """An integer tensor is compared with a number by value, even one that its dtype lacks."""
        value, dtype = unwrapped(other), self.dtype
        if dtype.is_int and not isinstance(value, NUMBERS):
            node = self._operand(name, other)
            if UINT64 in (dtype, node.dtype) and "int" in (dtype.kind, node.dtype.kind):
                arguments.common_shape(name, self._node, node)
                pair = (node, self._value) if reverse else (self._value, node)
                return self._of(_compare_across_signs(op, *pair))
            other = other if isinstance(other, Base) else self._of(node)
        if dtype.is_float or not (isinstance(value, int | float) or is_symbolic([value])):
            return binary(self, name, op, other, reverse)
        if not dtype.min <= value <= dtype.max or (value % 1 and op in (Op.EQ, Op.NE)):
            a, b = (value, 0) if reverse else (0, value)
            always = {Op.LT: a < b, Op.LE: a <= b, Op.EQ: False, Op.NE: True}[op]
            return self._of(
                build.on_device(build.expand(scalar(always, BOOL), self.shape), self._device)
            )
        whole = math.ceil(value) if (op is Op.LT) != reverse else math.floor(value)
        return binary(self, name, op, bool(whole) if dtype is BOOL else whole, reverse)

    def eq(self, x: Operand, reverse: bool = False) -> Self:
        """`self == x`, element by element.

        >>> Tensor([1, 2, 3]).eq(2).tolist()
        [False, True, False]
        """
        return self._compare("eq", Op.EQ, x, reverse)

    def ne(self, x: Operand, reverse: bool = False) -> Self:
        """`self != x`, element by element.

        >>> Tensor([1, 2, 3]).ne(2).tolist()
        [True, False, True]
        """
        return self._compare("ne", Op.NE, x, reverse)

    def lt(self, x: Operand, reverse: bool = False) -> Self:
        """`self < x`, element by element.

        >>> Tensor([1, 2, 3]).lt(2).tolist()
        [True, False, False]
        """
        return self._compare("lt", Op.LT, x, reverse)

    def le(self, x: Operand, reverse: bool = False) -> Self:
        """`self <= x`, element by element.

        >>> Tensor([1, 2, 3]).le(2).tolist()
        [True, True, False]
        """
        return self._compare("le", Op.LE, x, reverse)

    def gt(self, x: Operand, reverse: bool = False) -> Self:
        """`self > x`, element by element.

        >>> Tensor([1, 2, 3]).gt(2).tolist()
        [False, False, True]
        """
        return self._compare("gt", Op.LT, x, not reverse)

    def ge(self, x: Operand, reverse: bool = False) -> Self:
        """`self >= x`, element by element.

        >>> Tensor([1, 2, 3]).ge(2).tolist()
        [False, True, True]
        """
        return self._compare("ge", Op.LE, x, not reverse)

    def _is_close(self, op: str, other: Operand, rtol: float, atol: float, equal_nan: bool) -> UOp:
        relative, absolute = real(op, rtol, "rtol", least=0), real(op, atol, "atol", least=0)
        nans_match = flag(op, equal_nan, "equal_nan")

        def formula(a: UOp, b: UOp) -> UOp:
            working = widened(as_float(a.dtype))
            # Integers are subtracted before they are rounded, so that large ones stay apart.
            gap = (
                (a < b).where(b - a, a - b) if a.dtype.is_int else a.cast(working) - b.cast(working)
            )
            gap = gap.bitcast(UNSIGNED[gap.dtype.itemsize]) if gap.dtype.is_int else gap
            gap, size = (floats.magnitude(x.cast(working)) for x in (gap, b))
            allowed = size * scalar(relative, working) + scalar(absolute, working)
            is_close = a.eq(b) | ((gap <= allowed) & floats.is_finite(gap))
            return is_close | (a.ne(a) & b.ne(b)) if nans_match else is_close

        return binary(self, op, formula, other)._value

    def isclose(
        self, other: Operand, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
    ) -> Self:
        """Where `abs(self - other) <= atol + rtol * abs(other)`.

        >>> Tensor([1.0, 1.0]).isclose(Tensor([1.000001, 1.1])).tolist()
        [True, False]
        """
        return self._of(self._is_close("isclose", other, rtol, atol, equal_nan))

    def allclose(
        self, other: Operand, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
    ) -> Self:
        """Whether `isclose` holds everywhere, as a bool tensor of shape ().

        >>> bool(Tensor([1.0, 2.0]).allclose(Tensor([1.000001, 2.0])))
        True
        """
        each = self._is_close("allclose", other, rtol, atol, equal_nan)
        return self._of(build.reshape(build.reduce(each, Op.MIN, range(len(each.shape))), ()))

    def where(self, x: Operand, y: Operand) -> Self:
        """`x` where this tensor is true, else `y`.

        >>> Tensor([True, False]).where(1, Tensor([8, 9])).tolist()
        [1, 9]
        """
        (yes, no), dtype = promoted(self, "where", (x, y))
        yes, no = operand_as(self, "where", x, yes, dtype), operand_as(self, "where", y, no, dtype)
        return self._of(self._value.cast(BOOL).where(yes, no))

    def masked_fill(self, mask: Operand, value: Operand) -> Self:
        """`value` where the mask is true, else this tensor's elements.

        >>> Tensor([1, 2, 3]).masked_fill(Tensor([True, False, True]), 0).tolist()
        [0, 2, 0]
        """
        test = self._operand("masked_fill", mask)
        fill = self._operand("masked_fill", value, self.dtype)
        arguments.common_shape("masked_fill", self._node, test, fill)
        return self._of(test.cast(BOOL).where(fill.cast(self.dtype), self._value))

    # Python's operators

    def __and__(self, x: Operand) -> Self:
        return self.bitwise_and(x)

    def __rand__(self, x: Operand) -> Self:
        return self.bitwise_and(x, reverse=True)

    def __iand__(self, x: Operand) -> Self:
        return update(self, "bitwise_and_", self.bitwise_and(x))

    def __or__(self, x: Operand) -> Self:
        return self.bitwise_or(x)

    def __ror__(self, x: Operand) -> Self:
        return self.bitwise_or(x, reverse=True)

    def __ior__(self, x: Operand) -> Self:
        return update(self, "bitwise_or_", self.bitwise_or(x))

    def __xor__(self, x: Operand) -> Self:
        return self.bitwise_xor(x)

    def __rxor__(self, x: Operand) -> Self:
        return self.bitwise_xor(x, reverse=True)

    def __ixor__(self, x: Operand) -> Self:
        return update(self, "bitwise_xor_", self.bitwise_xor(x))

    def __lshift__(self, x: Operand) -> Self:
        return self.lshift(x)

    def __rlshift__(self, x: Operand) -> Self:
        return self.lshift(x, reverse=True)

    def __ilshift__(self, x: Operand) -> Self:
        return update(self, "lshift_", self.lshift(x))

    def __rshift__(self, x: Operand) -> Self:
        return self.rshift(x)

    def __rrshift__(self, x: Operand) -> Self:
        return self.rshift(x, reverse=True)

    def __irshift__(self, x: Operand) -> Self:
        return update(self, "rshift_", self.rshift(x))

    def __lt__(self, x: Operand) -> Self:
        return self.lt(x)

    def __le__(self, x: Operand) -> Self:
        return self.le(x)

    def __gt__(self, x: Operand) -> Self:
        return self.gt(x)

    def __ge__(self, x: Operand) -> Self:
        return self.ge(x)

    def __eq__(self, x: Any) -> Self:  # type: ignore[override]
        return self.eq(x) if _is_comparable(x) else NotImplemented

    def __ne__(self, x: Any) -> Self:  # type: ignore[override]
        return self.ne(x) if _is_comparable(x) else NotImplemented

    def __invert__(self) -> Self:
        return self.bitwise_not()

    def __contains__(self, value: Operand) -> bool:
        equal = self.eq(value)._value
        return bool(self._of(build.reduce(equal, Op.MAX, range(len(equal.shape))))._item("bool"))

    __hash__ = Base.__hash__
