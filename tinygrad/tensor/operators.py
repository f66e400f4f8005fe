"""Python's operators, each in its plain, reflected and in-place form."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from tinygrad.tensor.arithmetic import Arithmetic
from tinygrad.tensor.base import NUMBERS, Base, Operand

_COMPARABLE = (Base, *NUMBERS, np.ndarray, list, tuple)


class Operators(Arithmetic):
    def __add__(self, x: Operand) -> Self:
        return self.add(x)

    def __radd__(self, x: Operand) -> Self:
        return self.add(x, reverse=True)

    def __iadd__(self, x: Operand) -> Self:
        return self._update("add_", self.add(x))

    def __sub__(self, x: Operand) -> Self:
        return self.sub(x)

    def __rsub__(self, x: Operand) -> Self:
        return self.sub(x, reverse=True)

    def __isub__(self, x: Operand) -> Self:
        return self._update("sub_", self.sub(x))

    def __mul__(self, x: Operand) -> Self:
        return self.mul(x)

    def __rmul__(self, x: Operand) -> Self:
        return self.mul(x, reverse=True)

    def __imul__(self, x: Operand) -> Self:
        return self._update("mul_", self.mul(x))

    def __truediv__(self, x: Operand) -> Self:
        return self.div(x)

    def __rtruediv__(self, x: Operand) -> Self:
        return self.div(x, reverse=True)

    def __itruediv__(self, x: Operand) -> Self:
        return self._update("div_", self.div(x))

    def __floordiv__(self, x: Operand) -> Self:
        return self._floor_div(x)

    def __rfloordiv__(self, x: Operand) -> Self:
        return self._floor_div(x, reverse=True)

    def __ifloordiv__(self, x: Operand) -> Self:
        return self._update("floor_div_", self._floor_div(x))

    def __mod__(self, x: Operand) -> Self:
        return self.mod(x)

    def __rmod__(self, x: Operand) -> Self:
        return self.mod(x, reverse=True)

    def __imod__(self, x: Operand) -> Self:
        return self._update("mod_", self.mod(x))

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
        return self.eq(x) if isinstance(x, _COMPARABLE) else NotImplemented

    def __ne__(self, x: Any) -> Self:  # type: ignore[override]
        return self.ne(x) if isinstance(x, _COMPARABLE) else NotImplemented

    def __invert__(self) -> Self:
        return self.bitwise_not()

    __hash__ = Base.__hash__
