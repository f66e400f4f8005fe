"""The call of a kernel's function that this thread is in."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from tinygrad.dtype import DType
from tinygrad.errors import TraceError
from tinygrad.tiling.builder import LOST_CARRY, ProgramBuilder, Scope
from tinygrad.uop import build
from tinygrad.uop.node import UOp, const
from tinygrad.uop.ops import Op


class Trace:
    """One call of a kernel's function. Its blocks have the ops of nodes, and those below."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.builder: ProgramBuilder | None = None  # inside a loop

    def run(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        outer = _local.trace
        try:
            _local.trace = self
            result = function(*args, **kwargs)
            if self.builder:
                raise TraceError("a loop over blocks cannot be left by break or return")
            return result
        finally:
            _local.trace = outer
            self.leave()

    def enter(self) -> ProgramBuilder:
        self.builder = ProgramBuilder(self.name)
        return self.builder

    def leave(self) -> None:
        self.builder = None

    def finish(self, builder: ProgramBuilder) -> None:
        self.leave()
        builder.finish()

    def call(self, name: str, x: UOp, *args: Any, **kwargs: Any) -> Any:
        """A method of a block. Other blocks among the arguments have become nodes."""
        if name in ("sum", "max"):
            kept = build.reduce(x, Op.ADD if name == "sum" else Op.MAX, [len(x.shape) - 1])
            return build.reshape(kept, x.shape[:-1])
        if name in ("maximum", "minimum"):
            return x.apply(Op.MAX if name == "maximum" else Op.MIN, *args)
        return (build.matmul if name == "__matmul__" else getattr(UOp, name))(x, *args)

    def node_of(self, value: Any, dtype: DType) -> UOp:
        """Of a block or a number."""
        node: UOp = value._value if hasattr(value, "_value") else const(value, dtype)
        return node


class _Local(threading.local):
    trace: Trace | None = None


_local = _Local()


def current() -> Trace:
    if _local.trace is None:
        raise TraceError("blocks and their loops exist only inside a @tile.kernel function")
    return _local.trace


def builder_of(scope: Scope) -> ProgramBuilder:
    builder = current().builder
    if builder is None or scope not in builder.scopes:
        raise TraceError(LOST_CARRY)
    return builder


def active_builder() -> ProgramBuilder | None:
    return _local.trace.builder if _local.trace else None
