"""Shared memory under TinyJit. Each read and write becomes an exchange, which keeps their order.

So a replay touches what the body would touch, even where two tensors lie over the same memory. If
the body writes no shared memory, its kernels read arrays where they are.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from tinygrad.config import Scope
from tinygrad.dtype import INT64, DType
from tinygrad.jit import trees
from tinygrad.lazy import history
from tinygrad.lazy.cell import Cell, SharedStorage, tracing
from tinygrad.lazy.external import (
    MemoryStorage,
    Selection,
    compact,
    selection_of,
    shaped,
    split_chain,
)
from tinygrad.lazy.realize import buffer_node
from tinygrad.runtime.external import ExternalArray
from tinygrad.runtime.interface import Bytes
from tinygrad.runtime.memory import HostBuffer
from tinygrad.uop import build, composite
from tinygrad.uop.node import Shape, UOp, scalar
from tinygrad.uop.ops import Op
from tinygrad.uop.symbol import Symbol, largest

T = TypeVar("T")

IN_PLACE, SHARED, LOADED = "an array", "shared memory", "a loaded file"

# The inputs of the replay that is running, and the operands that its next access will use.
_replaying: ContextVar[tuple[Sequence[Cell], list[Bytes]]] = ContextVar("replaying")


def kind_of(cell: Cell) -> str | None:
    """What a trace has to know about where a tensor lies."""
    if (shared := (cell if cell._base is None else cell._base)._storage) is None:
        return None
    if shared.is_frozen:
        return LOADED
    return IN_PLACE if isinstance(cell._node.buffer, ExternalArray) else SHARED


class _Hole(int):
    """Stands for a symbol: the position of its value among the numbers that are sent."""

    def __eq__(self, other: object) -> bool:
        return type(other) is _Hole and int(self) == int(other)

    def __hash__(self) -> int:
        return int(self)


class _Operand(NamedTuple):
    shape: Shape
    room: Shape
    dtype: DType


@dataclass(frozen=True)
class _Keep:
    """An exchange has one operand, so those before an access's last are sent ahead."""

    is_local = True

    def __call__(self, sent: Bytes, received: Bytes) -> None:
        _replaying.get()[1].append(sent.copy())


@dataclass(frozen=True)
class _Access:
    """It is sent the values of its symbols, its index and what it writes, where it has them."""

    input: int
    selection: Selection
    index: _Operand | None
    values: _Operand
    is_write: bool
    has_symbols: bool = False
    is_local = True  # it is no collective

    def __call__(self, sent: Bytes, received: Bytes) -> None:
        cells, kept = _replaying.get()
        operands, access = [*kept, sent], self
        kept.clear()
        if self.has_symbols:
            numbers = operands.pop(0).view("int64").tolist()
            access = trees.map_leaves(self, lambda x: numbers[x] if type(x) is _Hole else x)
        cell, (steps, picks) = cells[self.input], access.selection
        base, own = cell._root, selection_of(cell._chain()[::-1])[0].steps
        index = None if access.index is None else shaped(operands[0], *access.index)
        region = Selection(own + steps, picks).region(base._node.shape, index)
        assert isinstance(base._storage, MemoryStorage)
        if self.is_write:
            base._storage.store(region, shaped(sent, *access.values))
        else:
            base._storage.load(region, shaped(received, *access.values))


class _TracedStorage(SharedStorage):
    """The storage of the stand-in for an input."""

    def __init__(self, accesses: Accesses, number: int, proxy: Cell, kind: str) -> None:
        self._accesses, self.is_frozen = accesses, kind == LOADED
        self.number, self.proxy, self.placeholder, self.kind = number, proxy, proxy._node, kind

    def read(self, cell: Cell) -> UOp:
        if tracing.active is None:  # the trace has failed
            return cell._unread
        unread, (narrowing, rest) = cell._unread, split_chain(cell)
        value = self._exchange(narrowing, (narrowing[-1] if narrowing else cell._root)._node, False)
        for view in rest:
            value = view._step.read(value)
        history.unrepeatable.add(node := composite.overwritten(unread, value))
        self._accesses.reads.append(node)
        self._accesses.is_in_place &= self.kind == IN_PLACE
        return node

    def write(self, cell: Cell, part: UOp, whole: UOp) -> None:
        self._exchange(cell._chain()[::-1], compact(part), True)
        self._accesses.is_in_place = False

    @Scope(recording=False)
    def _exchange(self, chain: Sequence[Cell], values: UOp, is_write: bool) -> UOp:
        device, symbols = self.placeholder.device, list[UOp]()

        def described(node: UOp) -> _Operand:
            return _Operand(node.shape, largest(node.shape), node.dtype)

        def without_symbol(leaf: Any) -> Any:
            if not isinstance(leaf, Symbol):
                return leaf
            symbols.append(build.reshape(scalar(leaf, INT64), (1,)))
            return _Hole(len(symbols) - 1)

        selection, index = selection_of(chain)
        picks = None if index is None else described(index)
        access = _Access(self.number, selection, picks, described(values), is_write)
        access = replace(trees.map_leaves(access, without_symbol), has_symbols=bool(symbols))
        operands = [build.on_device(build.concat(symbols, 0), device)] if symbols else []
        operands += [x for x in (index, values if is_write else None) if x is not None]
        *earlier, last = operands or [buffer_node(HostBuffer(0), (0,), INT64, device)]
        nodes = [UOp(Op.EXCHANGE, (x.alias(),), _Keep(), (0,), INT64) for x in earlier]
        shape = (0,) if is_write else values.shape
        nodes.append(UOp(Op.EXCHANGE, (last.alias(),), access, shape, values.dtype, device))
        if is_write or earlier:  # these run even if no result depends on them
            self._accesses.exchanges += nodes
        return nodes[-1]


class Accesses:
    """What one trace does with shared memory."""

    def __init__(self) -> None:
        self._storages: list[_TracedStorage] = []
        self.reads: list[UOp] = []
        self.is_in_place = True  # whether kernels can read it all where it is
        self.exchanges: list[UOp] = []

    def add_input(self, number: int, original: Cell, proxy: Cell) -> None:
        if (kind := kind_of(original)) is not None:
            proxy._storage = shared = _TracedStorage(self, number, proxy, kind)
            self._storages.append(shared)

    def finish(self, exchanges: list[UOp]) -> SharedInputs | None:
        """After the body, when all its gradients have been built. Adds to the trace's exchanges."""
        written = []
        for shared in self._storages:
            if (proxy := shared.proxy)._storage is shared:
                if (node := proxy._node) is not shared.placeholder:
                    written.append(
                        (shared.number, not (node.stops_gradient or node.leaf), node.needs_gradient)
                    )
                proxy._storage, proxy._node = None, shared.placeholder
        for node in self.reads:
            source = node.src[0 if self.is_in_place else 1]
            node.op, node.src, node.arg = Op.ALIAS, (source,), None
        if not self.is_in_place:
            exchanges += self.exchanges
        numbers, self._storages = [shared.number for shared in self._storages], []
        return None if self.is_in_place else SharedInputs(numbers, written)


class SharedInputs(NamedTuple):
    """The inputs of a capture that its exchanges read or write."""

    numbers: list[int]
    written: list[tuple[int, bool, bool]]  # and whether the new value has history, and is marked

    def replay(self, run: Callable[..., T], cells: Sequence[Cell], *arguments: Any) -> T:
        try:
            _replaying.set((cells, []))
            result = run(cells, *arguments)
        finally:
            _replaying.set(((), []))
        for number, has_history, is_marked in self.written:
            base, old = cells[number]._root, cells[number]._root._node
            node = buffer_node(None, old.shape, old.dtype, old.device)
            if base is not cells[number] and (old.src or old.gradient_error) and not old.leaf:
                has_history, is_marked = True, is_marked or old.needs_gradient
            if has_history:
                node.needs_gradient, node.gradient_error = is_marked, history.ACROSS_JIT
            assert isinstance(base._storage, MemoryStorage)
            base._storage.attach(node)
            base._install(node)
        for base in (cells[number]._root for number in self.numbers):
            if isinstance(base._storage, MemoryStorage):
                base._storage.release(base)
        return result
