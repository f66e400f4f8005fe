"""Writes that stand or fall together, such as those of an optimizer's step."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, ParamSpec, TypeVar

if TYPE_CHECKING:
    from tinygrad.lazy.cell import Cell
    from tinygrad.uop.node import UOp

P = ParamSpec("P")
T = TypeVar("T")

# For each write so far: the cell, its old value, and what that value's `lost` was.
journal: ContextVar[list[tuple[Cell, UOp, str | None]] | None] = ContextVar("journal", default=None)


def atomic(function: Callable[P, T]) -> Callable[P, T]:
    """If `function` raises, or is interrupted, the tensors that it wrote keep their old values.

    Only once all the new values have been computed do those stand.
    """

    @functools.wraps(function)
    def whole(*args: P.args, **kwargs: P.kwargs) -> T:
        if journal.get() is not None:
            return function(*args, **kwargs)
        entries: list[tuple[Cell, UOp, str | None]] = []
        try:
            journal.set(entries)
            return function(*args, **kwargs)
        except BaseException:
            if any(cell._node.buffer is None for cell, _, _ in entries):
                for cell, old, lost in reversed(entries):
                    cell._take_back(old, lost)
            raise
        finally:
            journal.set(None)

    return whole
