"""Values in memory that others can reach. A write to it cannot wait, and must spare older work."""

from __future__ import annotations

import math
from pathlib import Path
from weakref import WeakSet

from tinygrad.dtype import DType
from tinygrad.engine.history import is_held
from tinygrad.engine.overwrite import plan_overwrites
from tinygrad.engine.realize import buffer_node, buffer_of, lock, realize
from tinygrad.errors import ShapeError
from tinygrad.runtime.external import ExternalBuffer as ExternalBuffer
from tinygrad.runtime.external import FileBuffer
from tinygrad.runtime.mapped import MappedBuffer
from tinygrad.runtime.mapped import MappedFile as MappedFile
from tinygrad.uop.node import Shape, UOp

_residents: WeakSet[UOp] = WeakSet()  # several tensors may lie over the same memory


def attach(node: UOp, home: ExternalBuffer) -> None:
    with lock:
        node.buffer = home
        _residents.add(node)


def count_elements(op: str, file: object, nbytes: int, dtype: DType) -> int:
    count, rest = divmod(nbytes, dtype.itemsize)
    if rest:
        raise ShapeError(f"{op}: {file} has {nbytes} bytes, which do not make {dtype}")
    return count


def from_file(path: Path, shape: Shape | None, dtype: DType) -> UOp:
    """With no shape, all of the file. With one, its start, and the file is lengthened to fit."""
    buffer = FileBuffer(path, None if shape is None else math.prod(shape) * dtype.itemsize)
    count = count_elements("Tensor", path, buffer.nbytes, dtype)
    return buffer_node(buffer, (count,) if shape is None else shape, dtype, f"DISK:{path}")


def from_mapped(file: MappedFile, offset: int, shape: Shape, dtype: DType) -> UOp:
    """A value like any other, so a write to its tensor does not reach the file."""
    buffer = MappedBuffer(file, offset, math.prod(shape) * dtype.itemsize, dtype.itemsize)
    return buffer_node(buffer, shape, dtype, f"DISK:{file.path}")


def finish_readers(node: UOp) -> None:
    """Compute the tensors that have been built from `node`, before its memory changes."""
    realize(plan_overwrites([], {node: node}).readers)


def write_through(home: ExternalBuffer, old: UOp, new: UOp) -> None:
    """Put `new` in the memory where `old` lies. Values that no tensor holds get a copy."""
    with lock:
        realize([new])
        for node in [x for x in _residents if home.overlaps(x.buffer)]:
            if node is not old and is_held(node):
                finish_readers(node)
            else:
                node.buffer = node.buffer.copy()
                _residents.discard(node)
        home.write(buffer_of(new).read())
        attach(new, home)
