"""Trace the body of a loop or of vmap, and refuse whatever one trace cannot stand for.

TinyJit's watcher finds changes to Python state. Random draws get a key for each step or element,
and an index that cannot be proved to be in range is checked after the transform.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn, cast

from tinygrad.dtype import UINT32
from tinygrad.errors import TraceError
from tinygrad.jit import recapture, trees
from tinygrad.jit.guards.guard import Guards
from tinygrad.jit.guards.watcher import Watcher
from tinygrad.jit.obstacle import Obstacle, users_line
from tinygrad.lazy.cell import Cell, tracing
from tinygrad.lazy.realize import lock
from tinygrad.uop.formal import formal, retire
from tinygrad.uop.node import UOp, next_serial, toposort
from tinygrad.uop.ops import Op


def is_tracing() -> bool:
    """Whether this is the body of TinyJit, of a loop or of vmap, where no value can be read."""
    return tracing.is_on


class Check(NamedTuple):
    operand: UOp
    check: Callable[[UOp], None]  # takes the values of many steps or elements
    ignored: int | None  # a label that is allowed too


class Body:
    """`unit` is "step" or "element". Tensors that are older than `begin()` are outside of it."""

    def __init__(self, name: str, unit: str, is_watched: bool = True) -> None:
        self.name, self._unit, self._is_watched = name, unit, is_watched
        self._outer = cast(Body | None, tracing.body)
        self._oldest: int = self._outer._oldest if self._outer else next_serial()
        self.number = formal((), UINT32, None)  # of the step or element
        self.formals, self.checks = [self.number], list[Check]()
        self._start = 0

    def begin(self) -> None:
        self._start = next_serial()

    @contextmanager
    def transforming(self) -> Iterator[Body]:
        with lock:  # so that no thread computes a pending value early
            try:
                yield self
            finally:
                retire(self.formals)

    def run(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        watcher = Watcher(self._refuse_for, None) if self._is_watched else None
        try:  # no `with`, whose exit Ctrl-C could skip
            tracing.body = self
            result = watcher.run(function, (), args, kwargs) if watcher else function(*args)
        finally:
            tracing.body = self._outer
        if watcher and watcher.obstacle and watcher.obstacle.cure:
            self._refuse_for(watcher.obstacle)
        if watcher and (changed := Guards(watcher.state.guards(), (), ()).broken()):
            self._refuse_for(recapture.obstacle(changed))
        return result

    def run_keeping(
        self, outside: Any, function: Callable[..., Any], args: Any, kwargs: Any
    ) -> Any:
        """The containers in `outside` are among the arguments, and must stay as they are."""
        before, result = trees.describe(outside, id), self.run(function, *args, **kwargs)
        if trees.describe(outside, id) != before:
            code = getattr(function, "__code__", None)
            line = code and f"{code.co_filename}:{code.co_firstlineno}"
            self.refuse("changes a container among its arguments", line or "")
        return result

    def _refuse_for(self, obstacle: Obstacle) -> NoReturn:
        self.refuse(obstacle.cause, obstacle.line)

    def refuse(self, deed: str, line: str = "") -> NoReturn:
        kept = "Return what changes" if self._unit == "element" else "Keep changes in the carry"
        raise TraceError(
            f"{self.name}: at {line or users_line(sys._getframe())} the body {deed}. It is traced "
            f"once, and does not run for each {self._unit}. {kept}, choose between values with "
            "`where`, and do the rest outside"
        )

    def before_change(self, cell: Cell) -> None:
        """What stands for an outside tensor under TinyJit may be young, but has no buffer."""
        root = cell._root
        is_stand_in = root._node.op is Op.BUFFER and root._node.buffer is None
        if root._node.serial < self._start or is_stand_in or root._storage is not None:
            self.refuse("writes to a tensor from outside")

    def varies(self, node: UOp) -> bool:
        behind = toposort([node], lambda x: x.serial > self._oldest and x.buffer is None)
        return any(x.op is Op.FORMAL for x in behind)

    def defer(self, index: UOp, check: Callable[[UOp], None], ignored: int | None) -> None:
        self.checks.append(Check(index, check, ignored))

    def own_key(self, key: tuple[UOp, UOp]) -> tuple[UOp, UOp]:
        key = self._outer.own_key(key) if self._outer else key
        src = (*key, self.number, self.number.like(0))
        return UOp(Op.THREEFRY, src, 0, (), UINT32), UOp(Op.THREEFRY, src, 1, (), UINT32)
