"""What the GPU runtimes have in common.

Each has one queue, whose work runs in order. So memory can be handed out again as soon as its last
use has been launched, and the host waits only when it reads.
"""

from __future__ import annotations

import importlib
import itertools
import os
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np

from tinygrad.errors import DeviceError
from tinygrad.runtime import pressure
from tinygrad.runtime.gpu_loops import HostLoops
from tinygrad.runtime.interface import (
    ARENA,
    ARENA_USE,
    IMMEDIATE,
    Buffer,
    Bytes,
    Call,
    Compiler,
    Param,
    Usage,
    allocated,
    copies,
    freed,
    in_use,
    next_version,
    put_to_use,
)
from tinygrad.support import system
from tinygrad.target import GpuTarget

T = TypeVar("T")
D = TypeVar("D")
GRANULE = 256  # sizes are rounded up to this, which also pads small elements to whole words
LOGICAL_DEVICES = 8  # so that a program for several devices runs where there is only one

_started_in: dict[type, int] = {}  # the process in which each driver was loaded


def require(name: str, module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise DeviceError(
            f"device {name}: cannot import {module} ({error}). "
            f'In the project\'s folder, run: pip install ".[{extra}]"'
        ) from None


class GpuRuntime(Compiler, Generic[T]):
    """T is whatever names a block of the device's memory."""

    gpu: GpuTarget

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._arena: GpuBuffer[T] | None = None
        pressure.holders.add(self)
        self.is_own_process = _started_in.setdefault(type(self), os.getpid()) == os.getpid()
        self.check_process()
        system.at_fork(after_in_child=partial(setattr, self, "is_own_process", False))

    def choose(self, devices: Sequence[D], what: str, logical: int = LOGICAL_DEVICES) -> D:
        """Indices below `logical` go round the devices again, each with a queue of its own."""
        index = int(self.name.partition(":")[2] or 0)
        if not devices or index >= max(len(devices), logical):
            raise DeviceError(
                f"device {self.name}: no such index: there are {len(devices)} {what} device(s)"
            )
        self.is_twin = index >= len(devices)
        return devices[index % len(devices)]

    def check_process(self) -> None:
        if not self.is_own_process:
            raise DeviceError(
                f"device {self.name}: cannot be used after a fork. Start processes with spawn"
            )

    def target(self) -> GpuTarget:
        return self.gpu

    def allocate(self, nbytes: int) -> GpuBuffer[T]:
        self.check_process()
        return GpuBuffer(self, nbytes)

    def arena(self, nbytes: int) -> GpuBuffer[T]:
        """Programs run one after another, so all their temporaries share one block."""
        self.check_process()
        if self._arena is None or self._arena.nbytes < nbytes:
            self._arena = None
            self._arena = self.allocate(nbytes)
            self._arena.leave_uncounted()
            put_to_use.emit(self._arena, ARENA_USE)
        return self._arena

    def link_loops(self, calls: Sequence[Call], params: int, arena_bytes: int) -> HostLoops:
        return HostLoops(self, calls, params, arena_bytes)

    def out_of_memory(self, nbytes: int) -> MemoryError:
        return pressure.out_of_memory(self.name, nbytes)

    def release(self) -> None:
        self._arena = None

    @abstractmethod
    def take(self, nbytes: int) -> T: ...

    @abstractmethod
    def give(self, nbytes: int, block: T) -> None:
        """Called from finalizers, at any moment, so it must not wait or launch."""

    @abstractmethod
    def upload(self, block: T, data: Bytes) -> None:
        """The caller may change `data` as soon as this returns."""

    @abstractmethod
    def download(self, block: T, data: Bytes, start: int = 0) -> None: ...

    @abstractmethod
    def copy(self, source: T, target: T, nbytes: int) -> None: ...


class GpuBuffer(Buffer, Generic[T]):
    __slots__ = ("_counted", "_size", "block", "runtime")

    offset = 0  # within its block, as a loop's `Cursor` has one

    def __init__(self, runtime: GpuRuntime[T], nbytes: int) -> None:
        self._size = max(1, -(-nbytes // GRANULE)) * GRANULE
        self.runtime, self.block = runtime, runtime.take(self._size)
        self.nbytes, self.is_shared, self._counted = nbytes, False, nbytes
        self.version = next_version()
        in_use.nbytes += nbytes
        allocated.emit(self, nbytes)

    def leave_uncounted(self) -> None:
        in_use.nbytes -= self._counted
        self._counted = 0

    def __del__(self, usage: Usage = in_use, freed: Any = freed) -> None:  # globals may be gone
        freed.emit(self)
        if hasattr(self, "nbytes"):
            usage.nbytes -= self._counted
            self.runtime.give(self._size, self.block)

    @copies("out to Python")
    def read(self) -> Bytes:
        self.runtime.check_process()
        data = np.empty(self.nbytes, np.uint8)
        if self.nbytes:
            self.runtime.download(self.block, data)
        return data

    @copies("in from Python")
    def write(self, data: np.ndarray[Any, Any]) -> None:
        self.version = next_version()
        if self.nbytes:
            self.runtime.upload(self.block, np.ascontiguousarray(data).reshape(-1).view(np.uint8))

    @copies("within the device")
    def copy(self) -> GpuBuffer[T]:
        twin = self.runtime.allocate(self.nbytes)
        if self.nbytes:
            self.runtime.copy(self.block, twin.block, self.nbytes)
        return twin


class ArgumentTable:
    """The arguments of a list of calls, 64 bits each, for kernels that read them from memory.

    Recorded commands then hold only places in the table, and never have to change.
    """

    def __init__(self, calls: Sequence[Call], params: int) -> None:
        pairs = [pair for call in calls for pair in call.args]
        special = {ARENA: params, IMMEDIATE: params + 1}
        self._places = np.array([special.get(place, place) for place, _ in pairs], np.intp)
        self._offsets = np.array([offset for _, offset in pairs], np.uint64)
        self.starts = list(itertools.accumulate((8 * len(call.args) for call in calls), initial=0))
        self.nbytes = self.starts.pop()

    @staticmethod
    def words(params: Sequence[Param], arena: Buffer) -> list[int]:
        """The bits of each scalar, and the address of each buffer."""
        return [p if type(p) is int else int(p.block) + p.offset for p in (*params, arena, 0)]  # type: ignore[union-attr]

    def fill(self, words: list[int]) -> Bytes:
        return (np.array(words, np.uint64)[self._places] + self._offsets).view(np.uint8)
