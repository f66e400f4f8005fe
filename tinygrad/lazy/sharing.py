"""Let another library see a tensor's memory, as a NumPy array with the strides of its view."""

from __future__ import annotations

from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from tinygrad.dtype import storage
from tinygrad.lazy.cell import Cell, realize_cells
from tinygrad.lazy.external import MemoryStorage, have_same_bytes, selection_of
from tinygrad.lazy.history import is_held
from tinygrad.lazy.realize import buffer_of, lock
from tinygrad.runtime.external import Array, ExternalArray
from tinygrad.runtime.interface import next_version
from tinygrad.runtime.memory import HostBuffer
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import VIEWS, Op
from tinygrad.uop.symbol import is_symbolic


class _Kept(np.ndarray[Any, Any]):
    """Keeps a buffer out of the pool for as long as any array refers to its memory."""

    keeps: HostBuffer


class LentStorage(MemoryStorage):
    """The borrower may write, so a value that is still needed lends a copy of its buffer."""

    def __init__(self, node: UOp) -> None:
        self._needed = node.buffer if node.src or _is_operand(node) else None
        self._own = node.buffer.copy() if self._needed or node.buffer.is_shared else node.buffer
        array = self._own.array.view(_Kept)
        array.keeps = self._own
        super().__init__(ExternalArray(array))
        self.borrowers: WeakValueDictionary[int, Array] = WeakValueDictionary()

    def attach(self, node: UOp) -> None:
        if self._needed is None or node.buffer is not self._needed:
            self._needed = None
            super().attach(node)

    def release(self, base: Cell) -> bool:
        if self.borrowers:
            return False
        if base._node.buffer is self.memory:
            base._node.buffer, self._own.version = self._own, next_version()
        elif self._needed is None or not have_same_bytes(self._needed, self._own):
            self._needed = None  # it has to wait for a write, which gives it a new node
            return False
        base._move_to_storage(None)
        return True


def _is_operand(node: UOp) -> bool:
    """Whether anything has been built from the node, beside views that nothing has read."""
    stack = [node]
    while stack:
        for link in stack.pop().readers:
            if (reader := link()) is not None:
                is_view = reader.op in VIEWS or reader.op is Op.ALIAS
                if not is_view or reader.buffer is not None or is_held(reader):
                    return True
                stack.append(reader)
    return False


def lend(cell: Cell) -> Array | None:
    """None if the cell is not in the host's memory, or if positive strides cannot describe it."""
    base, chain = cell._root, cell._chain()[::-1]
    if any(is_symbolic(x._node.shape) for x in (base, *chain)):
        return None
    region = selection_of(chain)[0].region(base._node.shape, None)
    if region.starts.ndim or min(region.strides, default=0) < 0:
        return None
    with lock:
        realize_cells([base])
        if base._storage is None and isinstance(buffer_of(base._node), HostBuffer):
            base._move_to_storage(LentStorage(base._node))
        shared = base._storage
        if not (isinstance(shared, MemoryStorage) and isinstance(shared.memory, ExternalArray)):
            return None
        array, _ = region.within(shared.memory.array.view(storage(base._node.dtype)))
        if isinstance(shared, LentStorage):
            shared.borrowers[id(array)] = array
        return array
