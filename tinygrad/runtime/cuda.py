"""Device CUDA: kernels from NVRTC, launched on one stream through the driver API.

A program's first run launches its kernels one by one. Its second is captured as a graph, and later
ones upload their arguments and launch that graph.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, TypeVar

from tinygrad.errors import DeviceError
from tinygrad.runtime import nvrtc
from tinygrad.runtime.gpu import ArgumentTable, GpuRuntime, require
from tinygrad.runtime.interface import Bytes, Call, Executable, Param, Source
from tinygrad.runtime.memory import Pool
from tinygrad.support.exiting import when_dropped
from tinygrad.target import GpuTarget

P = ParamSpec("P")
T = TypeVar("T")
Owner = TypeVar("Owner", "CudaRuntime", "_Launches")


def _in_context(
    method: Callable[Concatenate[Owner, P], T],
) -> Callable[Concatenate[Owner, P], T]:
    """Make the device's context current for a method, and then put the thread's own back.

    Other libraries, such as PyTorch, take the current context to say which device is theirs.
    """

    @functools.wraps(method)
    def switched(self: Owner, /, *args: P.args, **kwargs: P.kwargs) -> T:
        runtime = self if isinstance(self, CudaRuntime) else self.runtime
        runtime.check_process()
        found = runtime.call("cuCtxGetCurrent")
        if int(found) == int(runtime.context):
            return method(self, *args, **kwargs)
        try:
            runtime.call("cuCtxSetCurrent", runtime.context)
            return method(self, *args, **kwargs)
        finally:
            runtime.call("cuCtxSetCurrent", found)

    return switched


@dataclass(frozen=True)
class _Kernel:
    function: Any


class CudaRuntime(GpuRuntime[int]):
    language = "cuda"
    is_real_gpu = True

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.driver = require(name, "cuda.bindings.driver", "cuda")
        try:
            (status,) = self.driver.cuInit(0)
        except RuntimeError:  # the bindings raise when there is no library to call
            raise DeviceError(f"device {name}: no NVIDIA driver found") from None
        if status:
            raise DeviceError(f"device {name}: the NVIDIA driver does not start: {status.name}")
        index = self.choose(range(self.call("cuDeviceGetCount")), "CUDA", logical=0)
        device = self.call("cuDeviceGet", index)

        def attribute(key: str) -> int:
            which = getattr(self.driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{key}")
            return int(self.call("cuDeviceGetAttribute", which, device))

        model = self.call("cuDeviceGetName", 256, device).split(b"\0")[0].decode(errors="replace")
        major, minor = attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")
        self._architecture = 10 * major + minor
        self.gpu = GpuTarget(
            f"{model} (sm_{self._architecture})",
            attribute("MAX_THREADS_PER_BLOCK"),
            attribute("MAX_SHARED_MEMORY_PER_BLOCK"),
            (attribute("MAX_GRID_DIM_X"), attribute("MAX_GRID_DIM_Y")),
            attribute("WARP_SIZE"),
            units=attribute("MULTIPROCESSOR_COUNT"),
            vector_bytes=16,
            is_pipelined=True,
            has_matrix_cores=self._architecture >= 80,
        )
        self._check_compiler()
        self.context = self.call("cuDevicePrimaryCtxRetain", device)
        self._retired: deque[tuple[str, Any]] = deque()
        self.stream = self._new_stream()
        self._total_bytes: int = self.call("cuDeviceTotalMem", device)
        idle_bytes = self._total_bytes // 4
        self._pool = Pool(self._create, lambda block: self.retire("cuMemFree", block), idle_bytes)

    @_in_context
    def _new_stream(self) -> Any:
        return self.call("cuStreamCreate", int(self.driver.CUstream_flags.CU_STREAM_NON_BLOCKING))

    def _check_compiler(self) -> None:
        """A driver loads machine code from any compiler up to its own major version."""
        if self._architecture not in (known := nvrtc.architectures()):
            raise DeviceError(
                f"device {self.name}: {nvrtc.version()} cannot compile for {self.gpu.name}, only "
                f"for sm_{min(known)} to sm_{max(known)}. Use this card as VULKAN or CL"
            )
        if (major := self.call("cuDriverGetVersion") // 1000) < nvrtc.major_version():
            raise DeviceError(
                f"device {self.name}: the NVIDIA driver is for CUDA {major}, and cannot load code "
                f"from {nvrtc.version()}. Update the driver"
            )

    def call(self, name: str, *args: Any) -> Any:
        """The driver's functions give a status, and then their results."""
        status, *results = getattr(self.driver, name)(*args)
        if status:
            is_memory = status == self.driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY
            raise (MemoryError if is_memory else DeviceError)(
                f"device {self.name}: {name} failed with {status.name}"
            )
        return results[0] if results else None

    def call_with_room(self, name: str, *args: Any) -> Any:
        """For calls that take device memory from outside the pool, which may be holding it all."""
        try:
            return self.call(name, *args)
        except MemoryError:
            self._pool.release()
            self.synchronize()
        return self.call(name, *args)

    def retire(self, function: str, handle: Any) -> None:
        """Have something destroyed once the stream is idle. Safe to call from a finalizer."""
        self._retired.append((function, handle))

    def retire_with(self, owner: object, function: str, handle: Any) -> None:
        when_dropped(owner, self.retire, function, handle)

    def describe(self) -> str:
        return f"{self.gpu.name}, {nvrtc.version()}"

    def version(self) -> str:
        return nvrtc.version()

    @_in_context
    def synchronize(self) -> None:
        self.call("cuStreamSynchronize", self.stream)
        while self._retired:
            self.call(*self._retired.popleft())

    # Memory

    @_in_context
    def _create(self, nbytes: int) -> int:
        if self._retired:
            self.synchronize()
        try:
            return int(self.call("cuMemAlloc", nbytes))
        except MemoryError:
            raise self.out_of_memory(nbytes) from None

    def take(self, nbytes: int) -> int:
        if nbytes > self._total_bytes:  # it may not even fit the driver's size_t
            raise self.out_of_memory(nbytes)
        return self._pool.take(nbytes)

    def give(self, nbytes: int, block: int) -> None:
        self._pool.give(nbytes, block)

    @_in_context
    def upload(self, block: int, data: Bytes) -> None:
        """The driver stages pageable memory before it returns, but reads pinned memory later."""
        self.call("cuMemcpyHtoDAsync", block, data.ctypes.data, data.nbytes, self.stream)
        is_pageable, _ = self.driver.cuMemHostGetFlags(data.ctypes.data)
        if not is_pageable:
            self.synchronize()

    @_in_context
    def download(self, block: int, data: Bytes, start: int = 0) -> None:
        self.call("cuMemcpyDtoHAsync", data.ctypes.data, block + start, data.nbytes, self.stream)
        self.synchronize()

    @_in_context
    def copy(self, source: int, target: int, nbytes: int) -> None:
        self.call("cuMemcpyDtoDAsync", target, source, nbytes, self.stream)

    # Code

    def compile(self, sources: Iterable[Source], target: GpuTarget) -> list[bytes]:
        return [nvrtc.compile_cubin(source.text, self._architecture) for source in sources]

    @_in_context
    def load(self, binary: bytes, name: str) -> _Kernel:
        module = self.call_with_room("cuModuleLoadData", binary)
        try:
            kernel = _Kernel(self.call_with_room("cuModuleGetFunction", module, name.encode()))
        except BaseException:
            self.retire("cuModuleUnload", module)
            raise
        self.retire_with(kernel, "cuModuleUnload", module)
        return kernel

    def link(self, calls: Sequence[Call], params: int, arena_bytes: int) -> Executable:
        return _Launches(self, calls, params, arena_bytes)


class _Launches(Executable):
    def __init__(
        self, runtime: CudaRuntime, calls: Sequence[Call], params: int, arena_bytes: int
    ) -> None:
        self.runtime, self._calls, self._arena_bytes = runtime, calls, arena_bytes
        self._table = ArgumentTable(calls, params)
        self._arguments = runtime.allocate(self._table.nbytes)
        self._arguments.leave_uncounted()
        self._words: list[int] = []  # that the table holds
        self._has_run = False
        self._graph: Any = None

    def reserve(self) -> None:
        self.runtime.arena(self._arena_bytes)

    def _bind(self, params: Sequence[Param]) -> None:
        """The upload is in stream order, so it comes after the last run has read the table."""
        words = self._table.words(params, self.runtime.arena(self._arena_bytes))
        if words != self._words:  # in a steady loop the pool hands out the same buffers again
            self._words = []
            self._arguments.write(self._table.fill(words))
            self._words = words

    def _launch(self, number: int) -> None:
        runtime, call = self.runtime, self._calls[number]
        arguments = (self._arguments.block + self._table.starts[number],), (ctypes.c_void_p,)
        shape = *runtime.gpu.grid(call.items), 1, call.threads, 1, 1
        runtime.call(
            "cuLaunchKernel", call.kernel.function, *shape, 0, runtime.stream, arguments, 0
        )

    def _launch_all(self) -> None:
        for number in range(len(self._calls)):
            self._launch(number)

    def _capture(self) -> Any:
        runtime = self.runtime
        mode = runtime.driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        runtime.call("cuStreamBeginCapture", runtime.stream, mode)
        try:
            self._launch_all()
        except BaseException:
            # The stream has to leave capture, whatever state that is in.
            status, graph = runtime.driver.cuStreamEndCapture(runtime.stream)
            if not status:
                runtime.retire("cuGraphDestroy", graph)
            raise
        graph = runtime.call("cuStreamEndCapture", runtime.stream)
        try:
            executable = runtime.call_with_room("cuGraphInstantiate", graph, 0)
        finally:
            runtime.call("cuGraphDestroy", graph)
        runtime.retire_with(self, "cuGraphExecDestroy", executable)
        return executable

    @_in_context
    def run(self, params: Sequence[Param]) -> None:
        self._bind(params)
        if not self._has_run or len(self._calls) <= 1:
            self._launch_all()
            self._has_run = True
            return
        if self._graph is None:
            self._graph = self._capture()
        self.runtime.call("cuGraphLaunch", self._graph, self.runtime.stream)

    @_in_context
    def run_timed(self, params: Sequence[Param]) -> list[float]:
        runtime, events = self.runtime, []
        self._bind(params)
        try:
            # All are made first, since an idle device counts the host's time between two records.
            for _ in range(len(self._calls) + 1):
                events.append(runtime.call("cuEventCreate", 0))
            runtime.call("cuEventRecord", events[0], runtime.stream)
            for number, event in enumerate(events[1:]):
                self._launch(number)
                runtime.call("cuEventRecord", event, runtime.stream)
            runtime.synchronize()
            return [
                runtime.call("cuEventElapsedTime", *pair) / 1000
                for pair in itertools.pairwise(events)
            ]
        finally:
            for event in events:
                runtime.retire("cuEventDestroy", event)
