"""Operands that CHECK looks at, since the op that takes them would hide a NaN.

The argmax of a NaN is a position like any other. Only what users pass is watched.
"""

from __future__ import annotations

from collections.abc import Iterable

from tinygrad.config import settings
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import Op


class Watched(UOp):
    """An alias, told apart by its type, since it changes no value and no program."""

    __slots__ = ()

    def __init__(self, source: UOp) -> None:
        super().__init__(Op.ALIAS, (source,), None, source.shape, source.dtype)

    def with_sources(self, src: Iterable[UOp]) -> UOp:
        return Watched(*src)


def no_nan(x: UOp) -> UOp:
    return Watched(x) if settings().CHECK and x.dtype.is_float else x
