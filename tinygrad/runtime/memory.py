"""Host memory, pooled: a fresh allocation costs a page fault for every page that is touched."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad.runtime.interface import Buffer, Bytes

ALIGNMENT = 64
MAX_IDLE_BYTES = 128 << 20
MAX_IDLE_SIZES = 512

Block = tuple[Bytes, int]  # an aligned array and its address


def new_block(nbytes: int) -> Block:
    raw = np.empty(nbytes + ALIGNMENT, np.uint8)
    address = raw.ctypes.data
    skip = -address % ALIGNMENT
    return raw[skip : skip + nbytes], address + skip


class _Pool:
    """Idle blocks by size. It is emptied when full, which drops sizes that are no longer used."""

    def __init__(self) -> None:
        self.idle: dict[int, list[Block]] = {}
        self.idle_bytes = 0

    def take(self, nbytes: int) -> Block:
        try:
            block = self.idle[nbytes].pop()
        except (KeyError, IndexError):
            return new_block(nbytes)
        self.idle_bytes -= nbytes
        return block

    def give(self, nbytes: int, block: Block) -> None:
        if nbytes > MAX_IDLE_BYTES:
            return
        if self.idle_bytes + nbytes > MAX_IDLE_BYTES or len(self.idle) > MAX_IDLE_SIZES:
            self.idle, self.idle_bytes = {}, 0
        self.idle.setdefault(nbytes, []).append(block)
        self.idle_bytes += nbytes


class HostBuffer(Buffer):
    __slots__ = ("address", "array")
    _pool = _Pool()

    def __init__(self, nbytes: int) -> None:
        self.array, self.address = self._pool.take(nbytes)
        self.nbytes, self.is_shared = nbytes, False
        Buffer.bytes_in_use += nbytes

    def __del__(self, counter: type[Buffer] = Buffer) -> None:  # globals may be gone at exit
        if hasattr(self, "nbytes"):
            counter.bytes_in_use -= self.nbytes
            self._pool.give(self.nbytes, (self.array, self.address))

    def read(self) -> Bytes:
        return self.array.copy()

    def write(self, data: np.ndarray[Any, Any]) -> None:
        self.array.view(data.dtype).reshape(data.shape)[...] = data

    def copy(self) -> HostBuffer:
        twin = HostBuffer(self.nbytes)
        twin.write(self.array)
        return twin
