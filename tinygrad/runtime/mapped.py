"""A file that weights are loaded from, and a buffer for each tensor in it."""

from __future__ import annotations

import mmap
import os
from pathlib import Path
from typing import Any

import numpy as np

from tinygrad.exiting import when_dropped
from tinygrad.runtime.interface import Buffer, Bytes, UnstableBuffer, next_version
from tinygrad.runtime.memory import HostBuffer

MAX_READ_BYTES = 1 << 30  # macOS refuses to read 2 GiB at once
MAX_COPIED_BYTES = 1 << 24


def _read_at(number: int, target: memoryview, offset: int) -> int:
    if hasattr(os, "preadv"):
        return os.preadv(number, [target[:MAX_READ_BYTES]], offset)
    data = os.pread(number, min(len(target), MAX_COPIED_BYTES), offset)
    target[: len(data)] = data
    return len(data)


class MappedFile:
    """Stays open, so its tensors keep their values when another file takes its name."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._file = self.path.open("rb", buffering=0)
        when_dropped(self, self._file.close)
        self.size = os.fstat(self._file.fileno()).st_size
        number = self._file.fileno()
        self._map = mmap.mmap(number, 0, access=mmap.ACCESS_READ) if self.size else None
        self._address = int(np.frombuffer(self._map or b"", np.uint8).ctypes.data)

    def read(self, offset: int, count: int) -> bytes:
        """Fewer bytes where the file ends."""
        target = np.empty(max(0, min(count, self.size - offset)), np.uint8)
        self.read_into(offset, target)
        return target.tobytes()

    def read_into(self, offset: int, target: Bytes) -> None:
        """Not through the map, whose pages would then count as this process's memory too."""
        done = 0
        while done < len(target):
            if not (count := _read_at(self._file.fileno(), target[done:].data, offset + done)):
                raise self._cut_short()
            done += count

    def address_for_kernel(self) -> int:
        """The pages that earlier kernels touched are let go, so a file is never resident whole."""
        if os.fstat(self._file.fileno()).st_size < self.size:
            raise self._cut_short()  # touching the map beyond the end would kill the process
        if self._map is not None and hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)
        return self._address

    def _cut_short(self) -> OSError:
        return OSError(f"{self.path} has been cut short since it was opened")


class MappedBuffer(UnstableBuffer):
    __slots__ = ("_aligned", "_alignment", "file", "offset")

    def __init__(self, file: MappedFile, offset: int, nbytes: int, alignment: int) -> None:
        if not 0 <= offset <= offset + nbytes <= file.size:
            raise ValueError(f"{nbytes} bytes at {offset} do not lie within {file.path}")
        self.file, self.offset, self.nbytes, self.is_shared = file, offset, nbytes, True
        self._alignment = alignment
        self._aligned: HostBuffer | None = None

    @property
    def address(self) -> int:
        if self.offset % self._alignment:  # a kernel needs aligned elements; a copy does not
            self._aligned = self._aligned or self.copy()
            return self._aligned.address
        return self.file.address_for_kernel() + self.offset

    def read(self) -> Bytes:
        self.file.read_into(self.offset, array := np.empty(self.nbytes, np.uint8))
        return array

    def copy_to(self, target: Buffer) -> None:
        if isinstance(target, HostBuffer):
            target.version = next_version()
            self.file.read_into(self.offset, target.array)
        else:
            super().copy_to(target)

    def write(self, data: np.ndarray[Any, Any]) -> None:
        raise RuntimeError(f"{self.file.path} is open only for reading")

    def copy(self) -> HostBuffer:
        self.copy_to(twin := HostBuffer(self.nbytes))
        return twin
