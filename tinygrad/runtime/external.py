"""Host memory that others can reach too: another library's array, or a mapped file."""

from __future__ import annotations

import mmap
import os
from pathlib import Path
from typing import Any
from weakref import ref

import numpy as np

from tinygrad.runtime.interface import Bytes, UnstableBuffer
from tinygrad.runtime.memory import HostBuffer


class ExternalBuffer(UnstableBuffer):
    """No kernel writes to it, and it holds only the present value of one tensor."""

    __slots__ = ("address", "array", "borrowers", "owner")

    def __init__(self, array: Bytes, owner: HostBuffer | None = None) -> None:
        """`owner` is given if the memory is ours, and is only lent out."""
        self.array, self.address, self.owner = array, array.ctypes.data, owner
        self.nbytes, self.is_shared = array.nbytes, True
        self.borrowers: list[ref[np.ndarray[Any, Any]]] = []

    @property
    def is_reachable(self) -> bool:
        """Whether anyone else can still see the memory."""
        self.borrowers = [link for link in self.borrowers if link() is not None]
        return self.owner is None or bool(self.borrowers)

    def overlaps(self, other: object) -> bool:
        return isinstance(other, ExternalBuffer) and np.may_share_memory(self.array, other.array)

    def check_writable(self) -> None:
        if not self.array.flags.writeable:
            raise RuntimeError("cannot write to a tensor over read-only memory. Call clone() first")

    def read(self) -> Bytes:
        return np.array(self.array)

    def write(self, data: np.ndarray[Any, Any]) -> None:
        self.array.view(data.dtype).reshape(data.shape)[...] = data

    def copy(self) -> HostBuffer:
        twin = HostBuffer(self.nbytes)
        twin.write(self.array)
        return twin


class FileBuffer(ExternalBuffer):
    """The start of a file, mapped read-only. Writes go through the file, and the map sees them."""

    __slots__ = ("identity", "path")

    def __init__(self, path: Path, nbytes: int | None = None) -> None:
        """With `nbytes`, the file is made or lengthened as needed."""
        self.path = path.absolute()
        if nbytes is not None and not (path.exists() and path.stat().st_size >= nbytes):
            with path.open("ab") as growing:
                growing.truncate(nbytes)
        with path.open("rb") as file:
            self.identity = os.fstat(file.fileno())
            size = self.identity.st_size if nbytes is None else nbytes
            mapped = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) if size else b""
        super().__init__(np.frombuffer(mapped, np.uint8))

    def overlaps(self, other: object) -> bool:
        return isinstance(other, FileBuffer) and os.path.samestat(self.identity, other.identity)

    def check_writable(self) -> None:
        with self.path.open("r+b") as file:
            if not os.path.samestat(self.identity, os.fstat(file.fileno())):
                raise RuntimeError(f"cannot write to {self.path}: it has been replaced since")

    def write(self, data: np.ndarray[Any, Any]) -> None:
        with self.path.open("r+b") as file:
            file.write(np.ascontiguousarray(data).reshape(-1).view(np.uint8).data)
