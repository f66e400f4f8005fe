"""`Variable`: an integer that may change from call to call without anything being compiled."""

from __future__ import annotations

import operator
from abc import ABCMeta
from typing import TYPE_CHECKING, Any

from tinygrad.uop import node
from tinygrad.uop.symbol import Binding, Symbol, pin

__all__ = ["UOp", "Variable"]

if TYPE_CHECKING:
    UOp = node.UOp
else:

    class UOp(metaclass=ABCMeta):  # noqa: B024
        """What `Tensor.uop` and `Variable.bind` give. Its members are internal.

        >>> isinstance(Tensor([1]).uop, UOp), isinstance(Variable("n", 1, 8).bind(3), UOp)
        (True, True)
        """

    UOp.register(node.UOp)
    UOp.register(Symbol)


class Variable:
    """A named integer from `min` to `max`, both included.

    Once bound it serves as a size, an offset or a number, and every value runs the same kernels.

    >>> n = Variable("n", 1, 8)
    >>> [Tensor.arange(8)[: n.bind(i)].sum().item() for i in (3, 5)]
    [3, 10]
    """

    def __init__(self, name: str, min: int, max: int) -> None:
        if not isinstance(name, str):
            raise TypeError(f"Variable: the name must be a string, not {name!r}")
        self.name, self.min, self.max = name, _whole("min", min), _whole("max", max)
        if not -(2**63) <= self.min <= self.max < 2**63:
            raise ValueError(f"Variable: expected min <= max within int64, got {min} and {max}")

    def bind(self, value: int) -> Any:
        """This variable with a value. The result does arithmetic and compares as an int does.

        >>> length = Variable("n", 1, 8).bind(3) + 1
        >>> length, int(length)
        (n[=3] + 1, 4)
        """
        number = _whole("the value", value)
        if not self.min <= number <= self.max:
            raise ValueError(f"bind: {number} is out of range for {self}")
        if not Symbol.in_use:  # each write to a class makes Python forget its lookups in it
            Symbol.in_use = True
        symbol = Symbol({(Binding(self.name, self.min, self.max, number),): 1})
        pin(symbol)  # in a jitted body this value is fixed, even if an argument happens to equal it
        return symbol

    def __index__(self) -> int:
        raise ValueError(f"{self} has no value. Call bind(value) first")

    def __repr__(self) -> str:
        return f"Variable({self.name!r}, {self.min}, {self.max})"


def _whole(what: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"Variable: {what} must be an int, not {value!r}") from None
