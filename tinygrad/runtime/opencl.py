"""Device CL: OpenCL C, through pyopencl."""

from __future__ import annotations

import contextlib
import functools
import os
import struct
import warnings
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

from tinygrad.errors import CompilerError, DeviceError
from tinygrad.runtime.gpu import GpuRuntime, require
from tinygrad.runtime.interface import ARENA, IMMEDIATE, Bytes, Call, Executable, Param, Source
from tinygrad.runtime.memory import Pool
from tinygrad.support.exiting import at_very_end
from tinygrad.support.folders import stand_in_folder, usual_folder
from tinygrad.target import GpuTarget

MAX_IN_FLIGHT = 64  # programs and uploads that the host may run ahead by
MAX_BATCH = 32  # kernels built together: a build has a fixed cost, and a load takes all of them
_pack_scalar = struct.Struct("<Q").pack


def _spare_the_home() -> None:
    """PoCL and PyOpenCL keep caches of their own, and fail if they cannot write to the home."""
    if (usual := usual_folder()) is None or not os.access(usual.parent, os.W_OK):
        os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
        with contextlib.suppress(OSError):
            os.environ.setdefault("POCL_CACHE_DIR", str(stand_in_folder() / "pocl"))


def _devices(name: str, cl: Any) -> list[Any]:
    """Real GPUs first."""
    devices = []
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        platforms = []
    for platform in platforms:
        try:
            devices += [device for device in platform.get_devices() if device.compiler_available]
        except cl.Error:
            continue
    if not devices:
        raise DeviceError(
            f"device {name}: no OpenCL driver found. "
            "Install your GPU's, or on Debian pocl-opencl-icd for the CPU"
        )
    return sorted(devices, key=lambda device: not _is_real_gpu(device, cl))


def _is_real_gpu(device: Any, cl: Any) -> bool:
    """Simulators claim to be every kind of device at once."""
    is_gpu = device.type & cl.device_type.GPU and not device.type & cl.device_type.CPU
    return bool(is_gpu) and "llvmpipe" not in device.name.lower()


class OpenClRuntime(GpuRuntime[Any]):
    language = "opencl"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        _spare_the_home()
        self.cl = cl = require(name, "pyopencl", "opencl")
        self._device = device = self.choose(_devices(name, cl), "OpenCL")
        try:
            self._context = cl.Context([device])
            profiling = cl.command_queue_properties.PROFILING_ENABLE
            self.queue = cl.CommandQueue(self._context, properties=profiling)
        except cl.Error as error:
            raise DeviceError(f"device {name}: cannot start {device.name}: {error}") from None
        self.is_real_gpu = _is_real_gpu(device, cl)
        has_int64 = device.profile == "FULL_PROFILE" or "cles_khr_int64" in device.extensions
        self.gpu = GpuTarget(
            f"{device.name.strip()} (OpenCL)",
            min(device.max_work_group_size, device.max_work_item_sizes[0]),
            device.local_mem_size,
            ((2**31 - 1) // device.max_work_group_size, 65535),
            has_int64=has_int64,
            has_float64=has_int64 and "cl_khr_fp64" in device.extensions,
            max_arguments=device.max_parameter_size // 16,
            units=device.max_compute_units,
            vector_bytes=16 if self.is_real_gpu and has_int64 else 0,
            is_pipelined=self.is_real_gpu,
        )
        self._pool = Pool(self._create, self._destroy, device.global_mem_size // 8)
        self._allocated = 0
        self._in_flight: deque[Any] = deque()
        self._program = functools.lru_cache(maxsize=MAX_BATCH)(self._from_binary)
        at_very_end(self._finish_at_exit)

    def describe(self) -> str:
        kind = "" if self.is_real_gpu else ", not a real GPU"
        device = self._device
        return f"{device.name.strip()}{kind}, {device.platform.name} {device.driver_version}"

    def version(self) -> str:
        return (
            f"{self._device.platform.version} {self._device.version} {self._device.driver_version}"
        )

    def synchronize(self) -> None:
        self.check_process()
        self.queue.finish()
        self._in_flight.clear()

    def _finish_at_exit(self) -> None:
        if self.is_own_process:
            self.synchronize()

    def launched(self, event: Any) -> None:
        self.queue.flush()
        self._in_flight.append(event)
        complete = self.cl.command_execution_status.COMPLETE
        while len(self._in_flight) > MAX_IN_FLIGHT or (
            self._in_flight and self._in_flight[0].command_execution_status == complete
        ):
            self._in_flight.popleft().wait()

    # Memory

    def _create(self, nbytes: int) -> Any:
        """Drivers allocate on first use, too late for a clean error, so we keep count ourselves."""
        if nbytes > min(
            self._device.max_mem_alloc_size, self._device.global_mem_size - self._allocated
        ):
            raise self.out_of_memory(nbytes)
        try:
            block = self.cl.Buffer(self._context, self.cl.mem_flags.READ_WRITE, nbytes)
        except self.cl.Error:
            raise self.out_of_memory(nbytes) from None
        self._allocated += nbytes
        return block

    def _destroy(self, block: Any) -> None:
        self._allocated -= block.size  # the driver frees it once the queue is done with it

    def take(self, nbytes: int) -> Any:
        return self._pool.take(nbytes)

    def give(self, nbytes: int, block: Any) -> None:
        self._pool.give(nbytes, block)

    def upload(self, block: Any, data: Bytes) -> None:
        if self._in_flight:
            self.launched(self.cl.enqueue_copy(self.queue, block, data.copy(), is_blocking=False))
        else:
            self.cl.enqueue_copy(self.queue, block, data)

    def download(self, block: Any, data: Bytes, start: int = 0) -> None:
        self.cl.enqueue_copy(self.queue, data, block, src_offset=start)
        self._in_flight.clear()

    def copy(self, source: Any, target: Any, nbytes: int) -> None:
        self.launched(self.cl.enqueue_copy(self.queue, target, source, byte_count=nbytes))

    # Code

    def _build(self, program: Any) -> Any:
        is_exact = (
            self._device.single_fp_config & self.cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        )
        options = ["-w", *["-cl-fp32-correctly-rounded-divide-sqrt"] * bool(is_exact)]
        try:
            with warnings.catch_warnings():  # some drivers always leave something in the log
                warnings.simplefilter("ignore", self.cl.CompilerWarning)
                return program.build(options, cache_dir=False)
        except self.cl.Error as error:
            raise CompilerError(
                f"device {self.name}: the driver cannot build a kernel: {error}"
            ) from None

    def compile(self, sources: Iterable[Source], target: GpuTarget) -> list[bytes]:
        sources = list(sources)
        batches: list[dict[str, int]] = []  # a name may stand only once in a batch
        for number, source in enumerate(sources):
            batch = next((b for b in batches if source.name not in b and len(b) < MAX_BATCH), None)
            if batch is None:
                batches.append(batch := {})
            batch[source.name] = number
        binaries: dict[int, bytes] = {}
        for batch in batches:
            text = "\n".join(sources[number].text for number in batch.values())
            (binary,) = self._build(self.cl.Program(self._context, text)).binaries
            binaries |= dict.fromkeys(batch.values(), bytes(binary))
        return [binaries[number] for number in range(len(sources))]

    def _from_binary(self, binary: bytes) -> Any:
        return self._build(self.cl.Program(self._context, [self._device], [binary]))

    def load(self, binary: bytes, name: str) -> Any:
        try:
            return self.cl.Kernel(self._program(binary), name)
        except self.cl.Error as error:
            raise CompilerError(
                f"device {self.name}: the driver cannot load the kernel {name}: {error}"
            ) from None

    def link(self, calls: Sequence[Call], params: int, arena_bytes: int) -> Executable:
        return _Launches(self, calls, arena_bytes)


class _Launches(Executable):
    def __init__(self, runtime: OpenClRuntime, calls: Sequence[Call], arena_bytes: int) -> None:
        self._runtime, self._calls, self._arena_bytes = runtime, calls, arena_bytes

    def reserve(self) -> None:
        self._runtime.arena(self._arena_bytes)

    def _enqueue(self, params: Sequence[Param]) -> list[Any]:
        runtime, cl, events = self._runtime, self._runtime.cl, []
        arena = runtime.arena(self._arena_bytes)
        try:
            for call in self._calls:
                values = []
                for place, offset in call.args:
                    value: Any = (
                        arena if place == ARENA else offset if place == IMMEDIATE else params[place]
                    )
                    if not isinstance(value, int):
                        values += [value.block, _pack_scalar(value.offset + offset)]
                    else:
                        values.append(_pack_scalar(value))
                for position, argument in enumerate(values):
                    call.kernel.set_arg(position, argument)
                across, down = runtime.gpu.grid(call.items)
                shape = (across * call.threads, down), (call.threads, 1)
                events.append(cl.enqueue_nd_range_kernel(runtime.queue, call.kernel, *shape))
        except cl.MemoryError:
            raise runtime.out_of_memory(self._arena_bytes) from None
        if events:
            runtime.launched(events[-1])
        return events

    def run(self, params: Sequence[Param]) -> None:
        self._enqueue(params)

    def run_timed(self, params: Sequence[Param]) -> list[float]:
        events = self._enqueue(params)
        self._runtime.synchronize()
        return [(event.profile.end - event.profile.start) * 1e-9 for event in events]
