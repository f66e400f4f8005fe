"""The Vulkan runtime: memory, transfers, pipelines, and programs as recorded command buffers."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tinygrad.errors import DeviceError
from tinygrad.runtime import diskcache, pressure
from tinygrad.runtime.gpu import GRANULE, ArgumentTable, GpuRuntime
from tinygrad.runtime.interface import Bytes, Call, Executable, Param, Source
from tinygrad.runtime.vulkan import structs as s
from tinygrad.runtime.vulkan.adapter import adapters
from tinygrad.runtime.vulkan.api import NO_DRIVER, Vk
from tinygrad.runtime.vulkan.heap import (
    CACHED_MEMORY,
    DEVICE_MEMORY,
    HOST_MEMORY,
    UNIFIED_MEMORY,
    Block,
    Heap,
    memory_type,
)
from tinygrad.runtime.vulkan.queue import Queue
from tinygrad.support.exiting import at_very_end, when_dropped
from tinygrad.target import GpuTarget

STAGING_BYTES = 16 << 20  # a larger transfer goes in pieces
MAX_IN_FLIGHT = 8  # submissions that the host may run ahead by
MAX_FRAMES = 3  # and runs of one program
MAX_PIPELINE_CACHE_BYTES = 64 << 20


@dataclass(frozen=True)
class _Pipeline:
    handle: int


class VulkanRuntime(GpuRuntime[Block]):
    language = "spirv"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        if not adapters():
            raise DeviceError(f"device {name}: {NO_DRIVER}")
        self.adapter = adapter = self.choose(adapters(), "Vulkan")
        if not adapter.is_usable:
            raise DeviceError(
                f"device {name}: {adapter.name} lacks buffer device addresses. Update its driver"
            )
        self.api, self.device = adapter.api, adapter.open()
        self.gpu, self.is_real_gpu = adapter.target(), adapter.is_real_gpu
        self.queue = Queue(self.api, self.device, adapter.family)
        self.host_heap = Heap(adapter, self.queue, CACHED_MEMORY, HOST_MEMORY)
        self.is_unified = self._has_unified_memory()
        self._heap = Heap(adapter, self.queue, UNIFIED_MEMORY if self.is_unified else DEVICE_MEMORY)

        pushed = s.PushConstantRange(stageFlags=Vk.SHADER_STAGE_COMPUTE_BIT, size=8)
        layout = s.PipelineLayoutCreateInfo(pushConstantRangeCount=1, pPushConstantRanges=pushed)
        self.layout = self.api.create("CreatePipelineLayout", self.device, layout, None)
        self._cache_key = diskcache.make_key("pipelines", self.gpu.name, self.version())
        self._saved: bytes = diskcache.get(self._cache_key) or b""
        cache = s.PipelineCacheCreateInfo(
            initialDataSize=len(self._saved), pInitialData=self._saved or None
        )
        self._cache = self.api.create("CreatePipelineCache", self.device, cache, None)
        at_very_end(self._finish_at_exit)

    def _has_unified_memory(self) -> bool:
        """Whether the host can reach the device's memory at its usual speed, with no staging."""
        return memory_type(self.adapter, self.queue, UNIFIED_MEMORY) is not None

    def describe(self) -> str:
        kind = "" if self.is_real_gpu else ", not a real GPU"
        version = self.adapter.properties.apiVersion
        return f"{self.adapter.name}{kind}, Vulkan {version >> 22}.{version >> 12 & 1023}"

    def version(self) -> str:
        properties = self.adapter.properties
        return f"{properties.driverVersion} {bytes(properties.pipelineCacheUUID).hex()}"

    def synchronize(self) -> None:
        self.check_process()
        self.queue.wait(self.queue.submitted)

    def _finish_at_exit(self) -> None:
        """Also saves the pipeline cache. One that has outgrown its limit starts again."""
        if not self.is_own_process:
            return
        self.synchronize()
        size = ctypes.c_size_t()
        self.api.GetPipelineCacheData(self.device, self._cache, ctypes.byref(size), None)
        if size.value != len(self._saved):
            data = ctypes.create_string_buffer(size.value)
            self.api.GetPipelineCacheData(self.device, self._cache, ctypes.byref(size), data)
            diskcache.put(
                self._cache_key, data.raw[: size.value] * (size.value <= MAX_PIPELINE_CACHE_BYTES)
            )

    def submit(self, commands: int) -> int:
        if self.queue.submitted >= MAX_IN_FLIGHT:
            self.queue.wait(self.queue.submitted - MAX_IN_FLIGHT)
        return self.queue.submit(commands)

    # Memory

    def take(self, nbytes: int) -> Block:
        try:
            return pressure.with_room(self._heap.take, nbytes)
        except MemoryError:
            raise self.out_of_memory(nbytes) from None

    def give(self, nbytes: int, block: Block) -> None:
        self._heap.give(block)

    def host_block(self, nbytes: int) -> Block:
        return self.host_heap.take(-(-nbytes // GRANULE) * GRANULE)

    def copy(
        self, source: Block, target: Block, nbytes: int, skip: tuple[int, int] = (0, 0)
    ) -> None:
        region = s.BufferCopy(
            srcOffset=source.offset + skip[0], dstOffset=target.offset + skip[1], size=nbytes
        )
        with self.queue.recording() as commands:
            self.api.CmdCopyBuffer(commands, source.chunk.buffer, target.chunk.buffer, 1, region)
            self.queue.barrier(commands)
        self.submit(commands)
        self.queue.free(commands)

    def upload(self, block: Block, data: Bytes) -> None:
        # While the queue is busy, work on it may still be using what this memory last held.
        if self.is_unified and self.queue.completed == self.queue.submitted:
            block.mapped(data.nbytes)[:] = data
            return
        for start in range(0, data.nbytes, STAGING_BYTES):
            piece = data[start : start + STAGING_BYTES]
            staging = self.host_block(piece.nbytes)
            staging.mapped(piece.nbytes)[:] = piece
            self.copy(staging, block, piece.nbytes, (0, start))
            self.queue.retire(partial(self.host_heap.give, staging))

    def download(self, block: Block, data: Bytes, start: int = 0) -> None:
        if self.is_unified:
            self.synchronize()
            data[:] = block.mapped(start + data.nbytes)[start:]
            return
        staging = self.host_block(min(data.nbytes, STAGING_BYTES))
        try:
            for done in range(0, data.nbytes, STAGING_BYTES):
                piece = data[done : done + STAGING_BYTES]
                self.copy(block, staging, piece.nbytes, (start + done, 0))
                self.synchronize()
                piece[:] = staging.mapped(piece.nbytes)
        finally:
            self.queue.retire(partial(self.host_heap.give, staging))

    # Code

    def compile(self, sources: Iterable[Source], target: GpuTarget) -> list[bytes]:
        return [source.words for source in sources]

    def load(self, binary: bytes, name: str) -> _Pipeline:
        api, device = self.api, self.device
        module = api.create(
            "CreateShaderModule",
            device,
            s.ShaderModuleCreateInfo(codeSize=len(binary), pCode=binary),
            None,
        )
        stage = s.PipelineShaderStageCreateInfo(
            stage=Vk.SHADER_STAGE_COMPUTE_BIT, module=module, pName=name.encode()
        )
        try:
            info = s.ComputePipelineCreateInfo(stage=stage, layout=self.layout)
            pipeline = _Pipeline(
                api.create("CreateComputePipelines", device, self._cache, 1, info, None)
            )
        finally:
            api.DestroyShaderModule(device, module, None)
        destroy = partial(api.DestroyPipeline, device, pipeline.handle, None)
        when_dropped(pipeline, self.queue.retire, destroy)
        return pipeline

    def link(self, calls: Sequence[Call], params: int, arena_bytes: int) -> Executable:
        return _Recorded(self, calls, params, arena_bytes)


class _Frame:
    """A command buffer for a program, and the table of arguments that it reads."""

    def __init__(
        self, runtime: VulkanRuntime, calls: Sequence[Call], table: ArgumentTable, queries: int = 0
    ) -> None:
        api, queue, last_stage = runtime.api, runtime.queue, Vk.PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT
        self.arguments, self.submission = runtime.host_block(table.nbytes), 0
        self.words: list[int] = []  # that the table holds
        with queue.recording() as commands:
            if queries:
                api.CmdResetQueryPool(commands, queries, 0, len(calls) + 1)
                api.CmdWriteTimestamp(commands, last_stage, queries, 0)
            for number, (call, start) in enumerate(zip(calls, table.starts, strict=True), 1):
                address = ctypes.byref(ctypes.c_uint64(int(self.arguments) + start))
                api.CmdBindPipeline(commands, Vk.PIPELINE_BIND_POINT_COMPUTE, call.kernel.handle)
                api.CmdPushConstants(
                    commands, runtime.layout, Vk.SHADER_STAGE_COMPUTE_BIT, 0, 8, address
                )
                api.CmdDispatch(commands, *runtime.gpu.grid(call.items), 1)
                queue.barrier(commands)
                if queries:
                    api.CmdWriteTimestamp(commands, last_stage, queries, number)
        self.commands = commands
        when_dropped(self, queue.free, commands)
        when_dropped(self, queue.retire, partial(runtime.host_heap.give, self.arguments))


class _Recorded(Executable):
    """Commands are recorded once. A run fills in a table that is not in use, and submits."""

    def __init__(
        self, runtime: VulkanRuntime, calls: Sequence[Call], params: int, arena_bytes: int
    ) -> None:
        self._runtime, self._calls, self._arena_bytes = runtime, calls, arena_bytes
        self._table = ArgumentTable(calls, params)
        self._frames: list[_Frame] = []  # the least recently submitted first

    def reserve(self) -> None:
        self._runtime.arena(self._arena_bytes)

    def _submit(self, frame: _Frame, params: Sequence[Param]) -> None:
        words = self._table.words(params, self._runtime.arena(self._arena_bytes))
        if words != frame.words:
            frame.arguments.mapped(self._table.nbytes)[:], frame.words = (
                self._table.fill(words),
                words,
            )
        frame.submission = self._runtime.submit(frame.commands)

    def run(self, params: Sequence[Param]) -> None:
        if not self._calls:
            return
        queue, frames = self._runtime.queue, self._frames
        if not frames or (len(frames) < MAX_FRAMES and frames[0].submission > queue.completed):
            frames.insert(0, _Frame(self._runtime, self._calls, self._table))
        queue.wait(frames[0].submission)
        self._submit(frames[0], params)
        frames.append(frames.pop(0))

    def run_timed(self, params: Sequence[Param]) -> list[float]:
        runtime, count = self._runtime, len(self._calls) + 1
        api, adapter = runtime.api, runtime.adapter
        if not (self._calls and adapter.timestamp_bits):
            self.run(params)
            return [0.0] * len(self._calls)
        info = s.QueryPoolCreateInfo(queryType=Vk.QUERY_TYPE_TIMESTAMP, queryCount=count)
        queries, ticks = (
            api.create("CreateQueryPool", runtime.device, info, None),
            np.zeros(count, np.uint64),
        )
        try:
            self._submit(_Frame(runtime, self._calls, self._table, queries), params)
            runtime.synchronize()
            flags = Vk.QUERY_RESULT_64_BIT | Vk.QUERY_RESULT_WAIT_BIT
            api.GetQueryPoolResults(
                runtime.device, queries, 0, count, ticks.nbytes, ticks.ctypes.data, 8, flags
            )
        finally:
            runtime.queue.retire(partial(api.DestroyQueryPool, runtime.device, queries, None))
        spans = np.diff(ticks) & np.uint64((1 << adapter.timestamp_bits) - 1)
        return [float(span) * adapter.properties.limits.timestampPeriod * 1e-9 for span in spans]
