"""When memory runs out, give up all that is only kept for speed, and try once more."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import Protocol, TypeVar
from weakref import WeakSet

T = TypeVar("T")


class Cache(Protocol):
    def release(self) -> None: ...


holders: WeakSet[Cache] = WeakSet()  # of buffers, which go back to a pool
pools: WeakSet[Cache] = WeakSet()


def with_room(create: Callable[[int], T], nbytes: int) -> T:
    try:
        return create(nbytes)
    except MemoryError:
        pass  # the traceback may hold memory too
    for holder in list(holders):
        holder.release()
    gc.collect()
    for pool in list(pools):
        pool.release()
    return create(nbytes)


def out_of_memory(device: str, nbytes: int) -> MemoryError:
    return MemoryError(f"device {device}: out of memory: cannot allocate {nbytes:,} bytes")
