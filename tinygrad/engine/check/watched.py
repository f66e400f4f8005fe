"""Operands that CHECK looks at, since the op that takes them would hide what is wrong with them.

An index out of range reads 0, and the argmax of a NaN is a position like any other. Only what users
pass is watched, so the library's own formulas stay free to rely on both.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from tinygrad.uop.node import UOp
from tinygrad.uop.ops import Op


class Demand(NamedTuple):
    """What `op` asks of an operand: of floats that none is NaN, and of integers a range."""

    op: str
    size: int = 0  # of the axis that the integers pick from
    are_labels: bool = False  # which, unlike indices, do not count from the end
    ignored: int | None = None


class Watched(UOp):
    """An alias. The demand is not in `arg`, since it changes no value and no program."""

    __slots__ = ("demand",)

    def __init__(self, source: UOp, demand: Demand) -> None:
        super().__init__(Op.ALIAS, (source,), None, source.shape, source.dtype)
        self.demand = demand

    def with_sources(self, src: Iterable[UOp]) -> UOp:
        (source,) = src
        return Watched(source, self.demand)
