"""The devices that run on the host: CPU and NUMPY, and what device C shares with them."""

from __future__ import annotations

import bisect
import ctypes
import itertools
import struct
import threading
from array import array
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from time import monotonic
from typing import Any

import numpy as np

from tinygrad.config import settings
from tinygrad.runtime import llvm, pressure
from tinygrad.runtime.host import cpu_target, usable_cpus
from tinygrad.runtime.interface import (
    ARENA,
    IMMEDIATE,
    REGISTER,
    Call,
    Compiler,
    Executable,
    Jump,
    Param,
    Runtime,
    Source,
    jump_targets,
    put_to_use,
)
from tinygrad.runtime.memory import HostBuffer, untouched_block
from tinygrad.runtime.pool import pointer
from tinygrad.runtime.workspace import Workspace, workspace_of
from tinygrad.support import interrupts
from tinygrad.target import CpuTarget

# A larger arena is given back after the run, as ordinary temporaries would be.
MAX_KEPT_ARENA_BYTES = 1 << 30
MIN_OVERLAPPED = 3  # kernels: fewer do not repay a thread to compile them on
_JUMP_CODES = {"set": 0, "enter": 2, "repeat": 4}  # see pool.ll


class HostRuntime(Runtime):
    """Device NUMPY as it stands, and the base of the two that compile."""

    allocate = HostBuffer

    def allocate_zeros(self, nbytes: int) -> HostBuffer:
        buffer = HostBuffer(nbytes, pressure.with_room(untouched_block, nbytes))
        put_to_use.emit(buffer, "zeros, which take memory as they are written")
        return buffer

    def describe(self) -> str:
        return f"the reference interpreter, on NumPy {np.__version__}"

    def synchronize(self) -> None:
        """A launch on the host returns when its work is done."""


class CallTable(Executable):
    """Calls in the form that the pool's native loop reads."""

    def __init__(
        self, space: Workspace, calls: Sequence[Call], params: int, arena_bytes: int
    ) -> None:
        self._space = space
        self._calls, self._arena_bytes = calls, arena_bytes  # the calls keep their code loaded
        special = {ARENA: params, IMMEDIATE: params + 1}
        words, self._starts, widest, threads = array("Q"), list[int](), 0, 1
        for kernel, items, most, args in calls:
            self._starts.append(len(words))
            row = [
                0 if type(kernel) is Jump else kernel.addresses[0],
                items,
                min(most, items),
                len(args),
            ]
            for place, offset in args:
                row += special.get(place, place), offset
            words.fromlist(row)
            widest, threads = max(widest, len(args)), max(threads, row[2])
        self._length, self._timed = len(words), self._starts
        self._words = words + array("Q", bytes(8 * widest + 8))  # then room for a call's arguments
        start = self._words.buffer_info()[0]
        self._progress = ctypes.c_int64()  # the words of the table that have been run
        end = pointer(start + 8 * self._length)
        self._table = pointer(start), end, end, ctypes.byref(self._progress), threads
        self._pack = struct.Struct(f"{params + 2}Q").pack

    def reserve(self) -> None:
        if self._space.nbytes < self._arena_bytes:
            self._space.resize(self._arena_bytes)

    def run_timed(self, params: Sequence[Param]) -> list[float]:
        self.run(params, times := (ctypes.c_double * self._length)())
        return [times[start] for start in self._timed]

    def run(self, params: Sequence[Param], times: Any = None) -> None:
        space, self._progress.value = self._space, 0
        if space.held is not None and times is None:
            space.held.append(partial(self.run, params))
            return
        if space.nbytes < self._arena_bytes:
            self.reserve()
        pool = space.pool
        words = []
        for p in params:  # a comprehension is one more call
            words.append(p if type(p) is int else p.address)  # type: ignore[union-attr]
        bound, start = self._pack(*words, space.address, 0), monotonic()
        pool.run(self._table, bound, times)
        while self._progress.value < self._length and not space.is_cancelled:
            if monotonic() - start > interrupts.GRACE_SECONDS:
                interrupts.deliver()  # one that came during that long kernel has waited enough
            start = monotonic()
            pool.run(self._table, bound, times)
        if space.nbytes > MAX_KEPT_ARENA_BYTES:
            space.resize(0)

    def calls_begun(self) -> int:
        return bisect.bisect_left(self._starts, self._progress.value)


class LoopTable(CallTable):
    """Some calls are jumps. Their registers are more parameters, which the native loop writes."""

    def __init__(
        self, space: Workspace, calls: Sequence[Call], params: int, arena_bytes: int
    ) -> None:
        jumps = {n: call for n, call in enumerate(calls) if isinstance(call.kernel, Jump)}
        registers = max(call.kernel.first + len(call.args) for call in jumps.values())
        starts = list(itertools.accumulate((4 + 2 * len(call.args) for call in calls), initial=0))
        targets, rows = jump_targets(calls), []
        for call in calls:
            args = tuple(
                (params + 2 + REGISTER - place if place <= REGISTER else place, offset % 2**64)
                for place, offset in call.args
            )
            rows.append(call._replace(args=args))
        super().__init__(space, rows, params, arena_bytes)
        for number, (jump, *_) in jumps.items():
            code = jump.is_while | _JUMP_CODES[jump.kind]
            header = code, params + 2 + jump.first, starts[targets.get(number, 0)]
            self._words[starts[number] : starts[number] + 3] = array("Q", header)
        self._loops = [(start, end) for start, end in targets.items() if start < end]
        self._timed = [start for number, start in enumerate(self._starts) if number not in jumps]
        self._pack = ctypes.c_uint64 * (params + 2 + registers)

    def run_timed(self, params: Sequence[Param]) -> list[float]:
        self.run(params, times := (ctypes.c_double * self._length)())
        self.launches = [int(times[start + 1]) for start in self._timed]
        return [times[start] for start in self._timed]

    def calls_begun(self) -> int:
        """A jump back says nothing of how far the loop has come before."""
        begun = super().calls_begun()
        return max([begun, *(end for start, end in self._loops if start < begun <= end)])


class HostCompiler(HostRuntime, Compiler):
    @cached_property
    def workspace(self) -> Workspace:
        return workspace_of(self.name)

    def target(self) -> CpuTarget:
        now = settings()
        return cpu_target(now.CPU_TARGET, now.THREADS, bool(now.WINO))

    def link(self, calls: Sequence[Call], params: int, arena_bytes: int) -> CallTable:
        return CallTable(self.workspace, calls, params, arena_bytes)

    def link_loops(self, calls: Sequence[Call], params: int, arena_bytes: int) -> CallTable:
        return LoopTable(self.workspace, calls, params, arena_bytes)


class LlvmRuntime(HostCompiler):
    language = "llvm"

    def describe(self) -> str:
        return f"{self.target()}, {llvm.version()}"

    def version(self) -> str:
        return llvm.version()

    def compile(self, sources: Iterable[Source], target: CpuTarget) -> list[bytes]:
        texts = (source.text for source in sources)
        first = list(itertools.islice(texts, MIN_OVERLAPPED))
        if (
            len(first) < MIN_OVERLAPPED
            or usable_cpus() < 2
            or not threading.main_thread().is_alive()
        ):
            return [llvm.compile_object(text, target) for text in (*first, *texts)]
        return llvm.compile_meanwhile(itertools.chain(first, texts), target, usable_cpus())

    def load(self, binary: bytes, name: str) -> llvm.Loaded:
        return llvm.load_object(binary, name)
