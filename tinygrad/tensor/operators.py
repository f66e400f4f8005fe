"""Python's operators, each in its plain, reflected and in-place form."""

from __future__ import annotations

from typing import Any, Self

from tinygrad.tensor.base import NUMBERS, Base, Operand
from tinygrad.tensor.logic import Logic


def _is_comparable(x: Any) -> bool:
    """Anything else, such as None, is simply not equal to a tensor."""
    return isinstance(x, (*NUMBERS, list, tuple)) or hasattr(x, "__array__")


class Operators(Logic):
    __pandas_priority__ = 5000  # above a DataFrame's, so that `series + tensor` is ours to compute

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
        return self._update("floordiv_", self._floor_div(x))

    def __mod__(self, x: Operand) -> Self:
        return self.mod(x)

    def __rmod__(self, x: Operand) -> Self:
        return self.mod(x, reverse=True)

    def __imod__(self, x: Operand) -> Self:
        return self._update("mod_", self.mod(x))

    def __divmod__(self, x: Operand) -> tuple[Self, Self]:
        return self._floor_div(x), self.mod(x)

    def __rdivmod__(self, x: Operand) -> tuple[Self, Self]:
        return self._floor_div(x, reverse=True), self.mod(x, reverse=True)

    def __pow__(self, x: Operand) -> Self:
        return self.pow(x)

    def __rpow__(self, x: Operand) -> Self:
        return self.pow(x, reverse=True)

    def __ipow__(self, x: Operand) -> Self:
        return self._update("pow_", self.pow(x))

    def __and__(self, x: Operand) -> Self:
        return self.bitwise_and(x)

    def __rand__(self, x: Operand) -> Self:
        return self.bitwise_and(x, reverse=True)

    def __iand__(self, x: Operand) -> Self:
        return self._update("bitwise_and_", self.bitwise_and(x))

    def __or__(self, x: Operand) -> Self:
        return self.bitwise_or(x)

    def __ror__(self, x: Operand) -> Self:
        return self.bitwise_or(x, reverse=True)

    def __ior__(self, x: Operand) -> Self:
        return self._update("bitwise_or_", self.bitwise_or(x))

    def __xor__(self, x: Operand) -> Self:
        return self.bitwise_xor(x)

    def __rxor__(self, x: Operand) -> Self:
        return self.bitwise_xor(x, reverse=True)

    def __ixor__(self, x: Operand) -> Self:
        return self._update("bitwise_xor_", self.bitwise_xor(x))

    def __lshift__(self, x: Operand) -> Self:
        return self.lshift(x)

    def __rlshift__(self, x: Operand) -> Self:
        return self.lshift(x, reverse=True)

    def __ilshift__(self, x: Operand) -> Self:
        return self._update("lshift_", self.lshift(x))

    def __rshift__(self, x: Operand) -> Self:
        return self.rshift(x)

    def __rrshift__(self, x: Operand) -> Self:
        return self.rshift(x, reverse=True)

    def __irshift__(self, x: Operand) -> Self:
        return self._update("rshift_", self.rshift(x))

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

    __hash__ = Base.__hash__
