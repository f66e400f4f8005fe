"""Trace a user's tile kernel. Its blocks have Tensor's ops, and its errors name its line."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from typing import Any, NoReturn, cast

from tinygrad.device import Device
from tinygrad.dtype import DType
from tinygrad.errors import DeviceError, DTypeError, ShapeError, TraceError
from tinygrad.jit import trees
from tinygrad.lazy.cell import Cell, tracing
from tinygrad.lazy.realize import lock
from tinygrad.tensor import Tensor
from tinygrad.tiling.blocks import Block
from tinygrad.tiling.builder import ProgramBuilder
from tinygrad.tiling.trace import Trace, current
from tinygrad.uop import build
from tinygrad.uop.node import UOp, const
from tinygrad.uop.symbol import observed

_ERRORS = (TraceError, ShapeError, DTypeError, DeviceError, IndexError)


class TensorTrace(Trace):
    """Inside a loop it is also the `Body` that tensors ask before they change or are read."""

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        super().__init__(str(getattr(function, "__name__", "kernel")))
        self._function, self._args, self._kwargs = function, args, kwargs
        tensors = (x for x in trees.leaves((args, kwargs)) if isinstance(x, Tensor))
        self.device = next((x._device for x in tensors), None) or Device._name(None)
        self._outer, self._builders = tracing.body, list[ProgramBuilder]()

    @staticmethod
    def current() -> TensorTrace:
        return cast(TensorTrace, current())

    def result(self) -> Any:
        outer, token = observed.get(), observed.set(conditions := list[Any]())
        try:
            with lock:  # so that no thread computes a pending value early
                return self.run(self._traced, conditions)
        except _ERRORS as error:
            error.args = (f"{self.name}: at {self._line_of(error)}: {error}",)
            raise
        finally:
            observed.reset(token)
            for builder in self._builders:
                builder.close()
            if outer is not None:
                outer += (x for x in conditions if x.difference.is_padded)

    def _traced(self, conditions: list[Any]) -> Any:
        self._conditions = conditions
        return trees.map_leaves(self._function(*self._args, **self._kwargs), self._as_tensor)

    def _line_of(self, error: BaseException) -> str:
        """The innermost that is not ours, or else where the kernel begins."""
        code = getattr(self._function, "__code__", None)
        found = f"{code.co_filename}:{code.co_firstlineno}" if code else "its start"
        for frame, line in traceback.walk_tb(error.__traceback__):
            if str(frame.f_globals.get("__name__")).partition(".")[0] != "tinygrad":
                found = f"{frame.f_code.co_filename}:{line}"
        return found

    def _as_tensor(self, x: Any) -> Any:
        if not isinstance(x, Block | Tensor) or self.builder:
            return x
        node = x._value
        if any(builder.varies(node) for builder in self._builders):
            raise TraceError("a kernel returns tensors, and not a block from inside of a loop")
        return x if isinstance(x, Tensor) else Tensor._of(self._placed(node))

    def _placed(self, node: UOp) -> UOp:
        return node.alias() if node.device else build.on_device(node, self.device)

    def enter(self) -> ProgramBuilder:
        self._builders.append(super().enter())
        tracing.body = self
        return self._builders[-1]

    def leave(self) -> None:
        super().leave()
        tracing.body = self._outer

    def finish(self, builder: ProgramBuilder) -> None:
        self._check_sizes()
        tensors = [owner for owner, _ in builder.operands.values() if isinstance(owner, Tensor)]
        for written in (x for x in builder.written() if isinstance(x, Tensor)):
            if any(x is not written and x._root is written._root for x in tensors):
                raise TraceError("a loop that writes a tensor cannot also use a view of it")
        super().finish(builder)

    def _check_sizes(self) -> None:
        if self.builder and any(self.builder.is_block_size(x[0]) for x in self._conditions):
            raise TraceError("a plan chooses the size of a block, so Python cannot depend on it")

    def call(self, name: str, x: UOp, *args: Any, **kwargs: Any) -> Any:
        def tensor(own: Any) -> Any:
            return Tensor._of(self._placed(own)) if isinstance(own, UOp) else own

        method = getattr(tensor(x), name)
        found = method(*map(tensor, args), **{key: tensor(own) for key, own in kwargs.items()})
        self._check_sizes()
        return trees.map_leaves(found, lambda own: own._value if isinstance(own, Tensor) else own)

    def node_of(self, value: Any, dtype: DType) -> UOp:
        return Tensor._of(self._placed(const(0, dtype)))._operand("write", value, dtype)

    # As a body

    def before_change(self, cell: Cell) -> None:
        if self.builder and cell._root._node.serial < self.builder.scopes[-1].start:
            self.refuse(
                "writes a tensor with no block in the index, so all its blocks would write the "
                "same element. Index it by the loop's blocks, or carry a block from tile.zeros"
            )

    def refuse(self, deed: str) -> NoReturn:
        raise TraceError(f"a loop over blocks is traced, and does not run for each, but it {deed}")

    def varies(self, node: UOp) -> bool:
        is_own = self.builder is not None and self.builder.varies(node)
        return is_own or (self._outer is not None and self._outer.varies(node))

    def defer(self, index: UOp, check: Callable[[UOp], None], ignored: int | None) -> None:
        if self._outer is None or (self.builder and self.builder.varies(index)):
            self.refuse("indexes by the values in a block")
        self._outer.defer(index, check, ignored)

    def own_key(self, key: tuple[UOp, UOp]) -> NoReturn:
        self.refuse("draws random numbers. Draw a tensor before the loop, and index that")
