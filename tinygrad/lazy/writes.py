"""The log of writes, by which those that cannot be computed are taken back.

A write installs its value at once and computes it later. Until then the new node may remember the
value that it replaced, in `before`. It does so within `atomic`, in a training step and under CHECK.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple, ParamSpec, Protocol, TypeVar

from tinygrad.config import settings
from tinygrad.events import Event
from tinygrad.uop.node import UOp

P = ParamSpec("P")
T = TypeVar("T")


class Holder(Protocol):
    _node: UOp

    def _hold(self, node: UOp) -> None: ...


class Before(NamedTuple):
    node: UOp
    gradient_error: str | None
    is_of_step: bool  # the writes of a training step stand or fall together

    def restore(self, cell: Holder) -> None:
        self.node.owner = None  # so that the very node is held
        self.node.gradient_error = self.gradient_error
        cell._hold(self.node)


written = Event[[UOp]]()  # with the new value
_open: ContextVar[list[tuple[Holder, Before]] | None] = ContextVar("atomic", default=None)


def log(cell: Holder, value: UOp) -> None:
    """Just before `cell` takes `value`."""
    old, entries, is_of_step = cell._node, _open.get(), settings().stepping
    if old.buffer is not None:
        old.before = None  # or a tensor that is only given realized values would keep them all
    if entries is not None or is_of_step or written:
        before = Before(old, old.gradient_error, is_of_step)
        if entries is not None:
            entries.append((cell, before))
        if is_of_step or written:
            value.before = before
            written.emit(value)


def take_back(cell: Holder, is_spoilt: Callable[[UOp], bool]) -> None:
    """Undo the latest pending writes, for as long as their values are spoilt."""
    while (node := cell._node).buffer is None and node.before and is_spoilt(node):
        node.before.restore(cell)


def atomic(function: Callable[P, T]) -> Callable[P, T]:
    """If `function` raises, or is interrupted, the tensors that it wrote keep their old values.

    Only once all the new values have been computed do those stand.
    """

    @functools.wraps(function)
    def whole(*args: P.args, **kwargs: P.kwargs) -> T:
        if _open.get() is not None:
            return function(*args, **kwargs)
        entries: list[tuple[Holder, Before]] = []
        try:
            _open.set(entries)
            return function(*args, **kwargs)
        except BaseException:
            if any(cell._node.buffer is None for cell, _ in entries):
                for cell, before in reversed(entries):
                    before.restore(cell)
            raise
        finally:
            _open.set(None)

    return whole
