"""Pooled memory. On the host, a fresh allocation costs a fault for each page that is touched."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np

from tinygrad.runtime import pressure
from tinygrad.runtime.interface import (
    Buffer,
    Bytes,
    Usage,
    allocated,
    copies,
    freed,
    in_use,
    next_version,
)
from tinygrad.support import system

HOST = "CPU, C or NUMPY (the host)"  # they share their memory
ALIGNMENT = 64
MAX_IDLE_BYTES = 128 << 20
MAX_IDLE_SIZES = 512
MAX_SMALL_BYTES = 512
MAX_SMALL_SPARES = 128  # of each size, so all of them hold 16 MiB at the very most

T = TypeVar("T")
Block = tuple[Bytes, int]  # an aligned array and its address


def new_block(nbytes: int) -> Block:
    try:
        raw = np.empty(nbytes + ALIGNMENT, np.uint8)
    except (MemoryError, ValueError, OverflowError):
        raise pressure.out_of_memory(HOST, nbytes) from None
    address = raw.ctypes.data
    skip = -address % ALIGNMENT
    return raw[skip : skip + nbytes], address + skip


def untouched_block(nbytes: int) -> Block:
    """Zeros, which take memory only as they are written."""
    try:
        pages = system.private_pages(nbytes)
    except (OSError, OverflowError):
        raise pressure.out_of_memory(HOST, nbytes) from None
    array = np.frombuffer(pages, np.uint8)
    return array, array.ctypes.data


class Pool(Generic[T]):
    """Idle blocks by size. It is emptied when full, which drops sizes that are no longer used."""

    def __init__(
        self,
        create: Callable[[int], T],
        destroy: Callable[[T], object] = lambda block: None,
        max_idle_bytes: int = MAX_IDLE_BYTES,
    ) -> None:
        self._create, self._destroy, self._max_idle_bytes = create, destroy, max_idle_bytes
        self._idle: dict[int, list[T]] = defaultdict(list)
        self._idle_bytes = 0
        pressure.pools.add(self)

    def take(self, nbytes: int) -> T:
        if blocks := self._idle.get(nbytes):
            self._idle_bytes -= nbytes
            return blocks.pop()
        return pressure.with_room(self._create, nbytes)

    def give(self, nbytes: int, block: T, max_sizes: int = MAX_IDLE_SIZES) -> None:
        if nbytes > self._max_idle_bytes:
            self._destroy(block)
            return
        if self._idle_bytes + nbytes > self._max_idle_bytes or len(self._idle) > max_sizes:
            self.release()
        self._idle[nbytes].append(block)
        self._idle_bytes += nbytes

    def release(self) -> None:
        idle, self._idle, self._idle_bytes = self._idle, defaultdict(list), 0
        for blocks in idle.values():
            for block in blocks:
                self._destroy(block)


# Small blocks come and go on every call, and are not worth a pool's accounting.
_small_blocks: dict[int, deque[Block]] = defaultdict(lambda: deque(maxlen=MAX_SMALL_SPARES))


class HostBuffer(Buffer):
    __slots__ = ("_block", "_spares", "address", "array")
    _pool = Pool(new_block)

    def __init__(self, nbytes: int, block: Block | None = None) -> None:
        self._spares = spares = _small_blocks[nbytes] if nbytes <= MAX_SMALL_BYTES else None
        self._block = block or (spares.pop() if spares else self._pool.take(nbytes))
        self.array, self.address = self._block
        self.nbytes, self.is_shared, self.version = nbytes, False, next_version()
        in_use.nbytes += nbytes
        if allocated:
            allocated.emit(self, nbytes)

    def __del__(self, usage: Usage = in_use, freed: Any = freed) -> None:  # globals may be gone
        if freed:
            freed.emit(self)
        try:
            usage.nbytes -= self.nbytes
        except AttributeError:  # there was no memory for it
            return
        if self._spares is None:
            self._pool.give(self.nbytes, self._block)
        else:
            self._spares.append(self._block)

    @copies("out to Python")
    def read(self) -> Bytes:
        return self.array.copy()

    @copies("in from Python")
    def write(self, data: np.ndarray[Any, Any]) -> None:
        self.version = next_version()
        self.array.view(data.dtype).reshape(data.shape)[...] = data

    @copies("between devices")
    def copy_to(self, target: Buffer) -> None:
        target.write(self.array)

    @copies("within the device")
    def copy(self) -> HostBuffer:
        twin = HostBuffer(self.nbytes)
        twin.write(self.array)
        return twin
