"""Tensors on disk. One that is a file is shared memory. One that was loaded from a file is not.

A loaded file cannot change unnoticed, so reads from it can wait: an op gets a buffer that is filled
when a kernel needs it. That keeps loading a model to one tensor at a time.
"""

from __future__ import annotations

import math
import os
from pathlib import Path
from weakref import WeakKeyDictionary, WeakSet

from tinygrad.dtype import DType, storage
from tinygrad.errors import DeviceError, ShapeError
from tinygrad.lazy import history
from tinygrad.lazy.cell import Cell, tracing
from tinygrad.lazy.external import MemoryStorage, selection_of
from tinygrad.lazy.realize import buffer_node, lock, realize
from tinygrad.lazy.regions import region_of
from tinygrad.runtime.external import Region
from tinygrad.runtime.files import Deferred, File, FileBytes, lengthen
from tinygrad.runtime.files import FrozenFile as FrozenFile
from tinygrad.runtime.interface import Buffer
from tinygrad.uop.node import Shape, UOp, toposort
from tinygrad.uop.ops import Op
from tinygrad.uop.symbol import is_symbolic

_loaded: WeakKeyDictionary[LoadedStorage, FrozenFile] = WeakKeyDictionary()
_waiting: WeakSet[Deferred] = WeakSet()  # the reads that ops have been given
_independent: WeakSet[UOp] = WeakSet()  # pending nodes that are known to wait for no file


class LoadedStorage(MemoryStorage):
    def attach(self, node: UOp) -> None:
        """A write takes the tensor out of its file, and this is then its old value."""
        node.buffer = Deferred(self.memory, region_of(node.shape, ()), storage(node.dtype))

    def read(self, cell: Cell) -> UOp:
        """A tensor that a jitted body has loaded is a constant of its program."""
        return super().read(cell) if tracing.active is None else cell._unread

    def _snapshot(self, region: Region, like: UOp) -> Buffer:
        if is_symbolic(like.shape):
            return super()._snapshot(region, like)
        _waiting.add(buffer := Deferred(self.memory, region, storage(like.dtype)))
        return buffer


def count_elements(op: str, file: object, nbytes: int, dtype: DType) -> int:
    count, rest = divmod(nbytes, dtype.itemsize)
    if rest:
        raise ShapeError(f"{op}: {file} has {nbytes} bytes, which do not make {dtype}")
    return count


def open_shared(path: Path, shape: Shape | None, dtype: DType) -> tuple[UOp, MemoryStorage]:
    """With no shape, all of the file. With one, its start, and the file is lengthened to fit."""
    path = Path(os.path.expanduser(path))
    if shape is not None:
        lengthen(path, math.prod(shape) * dtype.itemsize)
    file = File(path)
    if shape is None:
        shape = (count_elements("Tensor", path, file.size, dtype),)
    node = buffer_node(None, shape, dtype, f"DISK:{path}")
    return node, MemoryStorage(FileBytes(file, 0, node.nbytes))


def open_loaded(
    file: FrozenFile, offset: int, shape: Shape, dtype: DType
) -> tuple[UOp, MemoryStorage]:
    node = buffer_node(None, shape, dtype, f"DISK:{file.path}")
    _loaded[shared := LoadedStorage(FileBytes(file, offset, node.nbytes))] = file
    return node, shared


def refuse_loaded(path: str) -> None:
    """`Tensor.zeros(3, device=weight.device)` must not overwrite the file that `weight` is from."""
    if any(file.is_at(Path(os.path.expanduser(path))) for file in set(_loaded.values())):
        raise DeviceError(
            f"a new tensor on DISK:{path} would overwrite a file that holds loaded tensors. "
            "Move those to a device with to() first"
        )


def place_in_file(cell: Cell) -> tuple[FrozenFile, int] | None:
    """The file and the offset of a tensor of bytes that is one run in a file."""
    base = cell._traced()._root
    if not (
        isinstance(shared := base._storage, MemoryStorage) and isinstance(shared.memory, FileBytes)
    ):
        return None
    region = selection_of(cell._chain()[::-1])[0].region(base._node.shape, None)
    if region.starts.ndim or region.run != cell._node.size:
        return None
    file, offset = shared.memory.file.frozen(), shared.memory.offset + int(region.starts)
    return (file, offset) if offset + region.run <= file.size else None


def read_now(node: UOp) -> UOp:
    """Make `node` independent of what happens to any file later."""
    if tracing.active is not None or not (_waiting or _is_near_disk(node)):
        return node
    with lock:
        source = node
        while source.buffer is None and source.op in (Op.ALIAS, Op.COPY):
            source = source.src[0]
        if source is not node and isinstance(source.buffer, Deferred):
            realize([node])  # straight into its own buffer
            history.unrepeatable.add(node)
            return node
        behind = toposort([node], lambda x: x.buffer is None and x not in _independent)
        for each in behind:
            if isinstance(each.buffer, Deferred):
                each.buffer = each.buffer.copy()
        _independent.update(behind)
    return node


def _is_near_disk(node: UOp) -> bool:
    while node.op in (Op.ALIAS, Op.CAST, Op.COPY) and node.buffer is None:
        node = node.src[0]
    return str(node.device).startswith("DISK:")
