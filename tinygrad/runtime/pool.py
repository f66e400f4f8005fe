"""The persistent worker threads, and the one foreign call that runs a whole table of kernels.

The protocol is in pool.ll. Workers are native threads, which never take the GIL.
"""

from __future__ import annotations

import ctypes
import functools
import string
import time
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from tinygrad.errors import DeviceError
from tinygrad.runtime import diskcache, llvm
from tinygrad.runtime.host import MAX_THREADS, cpu_target
from tinygrad.runtime.memory import Block, new_block
from tinygrad.target import SCRATCH_BYTES

# A pause is some 20 ns, so a worker stays awake for about as long as Python takes between launches.
WORKER_SPINS = 16384
CALLER_SPINS = 2048  # then it yields, in case the thread that it waits for shares its core
CHUNKS_PER_THREAD = 16
SLICE_SECONDS = 0.1  # then the caller goes back to Python, between two kernels

Pointer: TypeAlias = Any
pointer = ctypes.c_void_p.from_param  # an address, in the form in which ctypes passes it
# Its start and end, room for a call's arguments, its progress, and the most threads of any call.
Table: TypeAlias = tuple[Pointer, Pointer, Pointer, Pointer, int]

# The layout of pool.ll's types, in 64-bit words.
_HEADER_WORDS, _LANE_WORDS = 32, 48
_SCRATCH = 2

_PAUSES = {
    "x86_64": ("declare void @llvm.x86.sse2.pause()", "call void @llvm.x86.sse2.pause()"),
    "aarch64": ("declare void @llvm.aarch64.isb(i32)", "call void @llvm.aarch64.isb(i32 15)"),
}


_POSIX = {
    "LOCK": "call i32 @pthread_mutex_lock",
    "UNLOCK": "call i32 @pthread_mutex_unlock",
    "SIGNAL": "call i32 @pthread_cond_signal",
    "YIELD": "call i32 @sched_yield",
}
_WINDOWS = {
    "LOCK": "call void @AcquireSRWLockExclusive",
    "UNLOCK": "call void @ReleaseSRWLockExclusive",
    "SIGNAL": "call void @WakeConditionVariable",
    "YIELD": "call i32 @SwitchToThread",
}
# The numbers of an exact clock, and of one that never needs a system call.
_CLOCKS = {
    "linux": (1, 6),  # CLOCK_MONOTONIC and CLOCK_MONOTONIC_COARSE
    "apple": (8, 9),  # CLOCK_UPTIME_RAW and CLOCK_UPTIME_RAW_APPROX
}


def pool_source(triple: str) -> str:
    declare, pause = _PAUSES["x86_64" if triple.startswith("x86_64") else "aarch64"]
    calls, file = (
        (_WINDOWS, "pool_windows.ll") if "windows" in triple else (_POSIX, "pool_posix.ll")
    )
    usual = getattr(time, "CLOCK_MONOTONIC", 0)
    clock, quick_clock = next((v for k, v in _CLOCKS.items() if k in triple), (usual, usual))
    text = "".join(Path(__file__).with_name(name).read_text() for name in ("pool.ll", file))
    return string.Template(text).substitute(
        calls,
        DECLARE_PAUSE=declare,
        PAUSE=pause,
        CLOCK=clock,
        QUICK_CLOCK=quick_clock,
        SLICE_NANOSECONDS=int(SLICE_SECONDS * 1e9),
        WORKER_SPINS=WORKER_SPINS,
        CALLER_SPINS=CALLER_SPINS,
        CHUNKS_PER_THREAD=CHUNKS_PER_THREAD,
    )


@functools.cache
def _code() -> llvm.Loaded:
    target = cpu_target("native", 1)
    source = pool_source(target.triple)
    key = diskcache.make_key(source, target, llvm.version())
    if (binary := diskcache.get(key)) is None:
        diskcache.put(key, binary := llvm.compile_object(source, target))
    return llvm.load_object(binary, "run", "start")


class Pool:
    """Runs one table at a time. Lane 0 belongs to whichever thread calls `run`."""

    def __init__(self) -> None:
        self._code = _code()
        # With no declared arguments, ctypes passes ready pointers on without converting them.
        self._run = ctypes.CFUNCTYPE(None)(self._code.addresses[0])
        self._start = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(self._code.addresses[1])
        memory, self._address = new_block(8 * (_HEADER_WORDS + _LANE_WORDS * MAX_THREADS))
        self._pointer = pointer(self._address)
        self._words = memory.view(np.uint64)
        self._words[:] = 0
        self._scratch: list[Block] = []
        llvm.never_free(self)

    def run(self, table: Table, params: Any, times: Any = None) -> None:
        """Goes on with a table for a slice of time. `times` is an array of doubles."""
        start, end, args, progress, threads = table
        while len(self._scratch) < threads:
            self._add_lane()
        self._run(self._pointer, start, end, params, args, progress, times)

    def _add_lane(self) -> None:
        number = len(self._scratch)
        start = _HEADER_WORDS + _LANE_WORDS * number
        scratch = new_block(SCRATCH_BYTES)
        self._words[start + _SCRATCH : start + _SCRATCH + 3] = scratch[1], self._address, number
        if number and not self._start(self._address + 8 * start):
            raise DeviceError(f"cannot start another worker thread. Set THREADS={number}")
        self._scratch.append(scratch)
