"""Tensors whose memory others can reach, and on which no pending work may therefore depend.

A read copies the view that it reads, and a write stores the elements that it writes, both at once.
The node that such a tensor holds (`Cell._unread`) only gives it a place in the history of
gradients. Ops get a snapshot, whose gradient goes to that node.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from tinygrad.config import settings
from tinygrad.dtype import DType, storage
from tinygrad.lazy import history, views
from tinygrad.lazy.cell import Cell, SharedStorage
from tinygrad.lazy.realize import buffer_node, buffer_of, lock, realize
from tinygrad.lazy.regions import Picks, region_of
from tinygrad.runtime.external import Array, External, Region, Unread
from tinygrad.runtime.external import ExternalArray as ExternalArray
from tinygrad.runtime.interface import Buffer, Bytes
from tinygrad.runtime.memory import HostBuffer
from tinygrad.uop import build, composite
from tinygrad.uop.graph_key import pending
from tinygrad.uop.node import Shape, UOp
from tinygrad.uop.ops import Op
from tinygrad.uop.symbol import is_symbolic, largest

MIN_REUSED_BYTES = 1 << 12  # a smaller snapshot is not worth comparing with the one before
COMPARED_BYTES = 1 << 18  # at a time, so that the comparison stays in the cache


class Selection(NamedTuple):
    """Some elements of a base: strided steps, and then perhaps picks along one axis."""

    steps: tuple[views.Step, ...]
    picks: tuple[str, int, Shape] | None  # the fields of `Picks`, but for the index

    def region(self, base: Shape, index: Array | None) -> Region:
        picks = None if self.picks is None or index is None else Picks(*self.picks, index)
        return region_of(base, self.steps, picks)


def selection_of(chain: Sequence[Cell]) -> tuple[Selection, UOp | None]:
    """For the last of some views, each of the one before. Also gives the index of its picks."""
    steps = tuple(view._step for view in chain)
    if not (steps and isinstance(last := steps[-1], views.Pick)):
        return Selection(steps, None), None
    return Selection(steps[:-1], (last.op, last.axis, chain[-1]._node.shape)), compact(last.index)


def compact(node: UOp) -> UOp:
    """The same value before it was broadcast."""
    source = node
    while source.buffer is None and source.op in (Op.ALIAS, Op.EXPAND):
        if source.src[0].device not in (None, node.device):
            break
        source = source.src[0]
    has_place = source.device and source.op is not Op.SCALAR
    return source if has_place else build.on_device(source, node.device)


def shaped(data: Bytes, shape: Shape, room: Shape, dtype: DType) -> Array:
    """A view of bytes that are laid out for the shape `room`."""
    corner = tuple(map(slice, shape))
    array: Array = data.view(storage(dtype)).reshape(room)
    return array[corner] if corner else array


def _computed(node: UOp) -> Array:
    realize([node])
    buffer = buffer_of(node)
    data = buffer.array if isinstance(buffer, HostBuffer) else buffer.read()
    return shaped(data, node.shape, largest(node.shape), node.dtype)


def _standing_for(unread: UOp, buffer: Buffer) -> UOp:
    node = unread.alias()
    node.buffer = buffer
    history.unrepeatable.add(node)
    return node


def split_chain(cell: Cell) -> tuple[list[Cell], list[Cell]]:
    """The views down to the last that leaves elements out, and those that only rearrange it."""
    chain = cell._chain()[::-1]
    count = 0
    for number, (parent, view) in enumerate(zip([cell._root, *chain], chain, strict=False), 1):
        is_slice = isinstance(view._step, views.Slice) and view._node.shape != parent._node.shape
        if is_slice or isinstance(view._step, views.Pick):
            count = number
    return chain[:count], chain[count:]


class _Snapshot(HostBuffer):
    __slots__ = ("__weakref__",)


class MemoryStorage(SharedStorage):
    def __init__(self, memory: External) -> None:
        self.memory, self.is_frozen = memory, memory.is_frozen
        self._snapshots: WeakValueDictionary[object, _Snapshot] = WeakValueDictionary()

    def release(self, base: Cell) -> bool:
        """Make `base` an ordinary tensor again, if nobody else can reach its memory any more."""
        return False

    def attach(self, node: UOp) -> None:
        node.buffer = self.memory
        history.unrepeatable.add(node)

    def read(self, cell: Cell) -> UOp:
        unread, base = cell._unread, cell._root
        narrowing, rest = split_chain(cell)
        copied = (narrowing[-1] if narrowing else base)._node
        with lock:
            if self.release(base):
                return unread
            selection, index = selection_of(narrowing)
            region = selection.region(base._node.shape, None if index is None else _computed(index))
            buffer = self._snapshot(region, copied)
        has_gradient = unread.dtype.is_float and settings().recording
        moves = (isinstance(v._step, views.Permute | views.Flip | views.Expand) for v in rest)
        if not (any(moves) or is_symbolic(copied.shape + unread.shape)):
            if has_gradient:
                return _standing_for(unread, buffer)
            return buffer_node(buffer, unread.shape, unread.dtype, unread.device)
        value = buffer_node(buffer, copied.shape, copied.dtype, copied.device)
        for view in rest:
            value = view._step.read(value)
        if not has_gradient:
            return value
        return composite.overwritten(_standing_for(unread, Unread(unread.nbytes)), value)

    def _snapshot(self, region: Region, like: UOp) -> Buffer:
        """Ops that read the same values share one copy, for as long as any of them needs it."""
        buffer = _Snapshot(like.nbytes)
        buffer.is_shared = True
        self.load(region, shaped(buffer.array, like.shape, largest(like.shape), like.dtype))
        if region.starts.ndim or like.nbytes < MIN_REUSED_BYTES:
            return buffer
        key = int(region.starts), region.block, region.strides
        if (earlier := self._snapshots.get(key)) and have_same_bytes(earlier, buffer):
            return earlier
        self._snapshots[key] = buffer
        return buffer

    def load(self, region: Region, target: Array) -> None:
        if target.size:
            self.memory.gather(region, target)

    def store(self, region: Region, values: Array) -> None:
        if 0 not in region.shape:
            self.memory.scatter(region, np.broadcast_to(values, region.shape))

    def write(self, cell: Cell, part: UOp, whole: UOp) -> None:
        selection, index = selection_of(cell._chain()[::-1])
        with lock:
            picked = None if index is None else _computed(index)
            region = selection.region(cell._root._node.shape, picked)
            self.store(region, _computed(values := compact(part)))
            nodes = pending([whole])
            self.attach(whole)
            history.trim_history([whole], nodes, [values])


def have_same_bytes(first: HostBuffer, second: HostBuffer) -> bool:
    parts = (slice(at, at + COMPARED_BYTES) for at in range(0, first.nbytes, COMPARED_BYTES))
    return first.nbytes == second.nbytes and all(
        np.array_equal(first.array[part], second.array[part]) for part in parts
    )
