"""Writes that stand or fall together, such as those of an optimizer's step."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# How to take back each write so far.
journal: ContextVar[list[Callable[[], None]] | None] = ContextVar("journal", default=None)


def atomic(function: Callable[P, T]) -> Callable[P, T]:
    """If `function` raises, or is interrupted, the tensors that it wrote keep their old values."""

    @functools.wraps(function)
    def whole(*args: P.args, **kwargs: P.kwargs) -> T:
        if journal.get() is not None:
            return function(*args, **kwargs)
        entries: list[Callable[[], None]] = []
        try:
            journal.set(entries)
            return function(*args, **kwargs)
        except BaseException:
            while entries:
                entries.pop()()
            raise
        finally:
            journal.set(None)

    return whole
