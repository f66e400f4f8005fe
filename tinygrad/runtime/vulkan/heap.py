"""Sub-allocate Vulkan memory: drivers allow only a few thousand allocations, and each is slow."""

from __future__ import annotations

import ctypes
from collections import deque
from dataclasses import dataclass
from functools import partial

import numpy as np

from tinygrad.runtime.interface import Bytes
from tinygrad.runtime.vulkan import structs as s
from tinygrad.runtime.vulkan.adapter import Adapter
from tinygrad.runtime.vulkan.api import Vk
from tinygrad.runtime.vulkan.queue import Queue
from tinygrad.support.free_list import Holes

CHUNK_BYTES = 64 << 20
MAX_EMPTY_CHUNKS = 2
HOST_MEMORY = Vk.MEMORY_PROPERTY_HOST_VISIBLE_BIT | Vk.MEMORY_PROPERTY_HOST_COHERENT_BIT
CACHED_MEMORY = HOST_MEMORY | Vk.MEMORY_PROPERTY_HOST_CACHED_BIT  # the host reads any other slowly
DEVICE_MEMORY = Vk.MEMORY_PROPERTY_DEVICE_LOCAL_BIT
UNIFIED_MEMORY = DEVICE_MEMORY | CACHED_MEMORY
_USAGE = Vk.BUFFER_USAGE_TRANSFER_SRC_BIT | Vk.BUFFER_USAGE_TRANSFER_DST_BIT
_USAGE |= Vk.BUFFER_USAGE_STORAGE_BUFFER_BIT | Vk.BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT


@dataclass(eq=False)
class Chunk:
    """One allocation, with one buffer over all of it."""

    memory: int
    buffer: int
    address: int
    size: int
    mapped: Bytes | None
    holes: Holes
    used: int = 0


@dataclass(frozen=True)
class Block:
    chunk: Chunk
    offset: int
    size: int

    def __int__(self) -> int:
        return self.chunk.address + self.offset

    def mapped(self, nbytes: int) -> Bytes:
        if self.chunk.mapped is None:
            raise ValueError("this block cannot be seen from the host")
        return self.chunk.mapped[self.offset : self.offset + nbytes]


def memory_type(adapter: Adapter, queue: Queue, *choices: int) -> int | None:
    """The first type that our buffers can use, with all the flags of the best possible choice."""
    api, device = queue.api, queue.device
    # The types that a buffer can use follow from its usage, whatever its size.
    probe = api.create("CreateBuffer", device, s.BufferCreateInfo(size=1, usage=_USAGE), None)
    api.GetBufferMemoryRequirements(device, probe, needs := s.MemoryRequirements())
    api.DestroyBuffer(device, probe, None)
    kinds = adapter.memory.memoryTypes[: adapter.memory.memoryTypeCount]
    for flags in choices:
        for number, kind in enumerate(kinds):
            if needs.memoryTypeBits >> number & 1 and kind.propertyFlags & flags == flags:
                return number
    return None


class Heap:
    """Memory of the type that `memory_type` gives. Vulkan promises one for the last choice."""

    def __init__(self, adapter: Adapter, queue: Queue, *choices: int) -> None:
        self._adapter, self._queue = adapter, queue
        self._type = memory_type(adapter, queue, *choices) or 0
        self._is_mapped = bool(choices[-1] & HOST_MEMORY)
        self._chunks: list[Chunk] = []
        self._returned: deque[Block] = deque()

    def take(self, nbytes: int) -> Block:
        self._collect(MAX_EMPTY_CHUNKS)
        for chunk in self._chunks:
            if (offset := chunk.holes.take(nbytes)) is not None:
                break
        else:
            try:
                chunk = self._new_chunk(max(nbytes, CHUNK_BYTES))
            except MemoryError:
                self._collect(0)
                self._queue.wait(self._queue.submitted)
                chunk = self._new_chunk(nbytes)
            self._chunks.append(chunk)
            offset = chunk.holes.take(nbytes) or 0
        chunk.used += nbytes
        return Block(chunk, offset, nbytes)

    def give(self, block: Block) -> None:
        """Safe from a finalizer, which may run in the middle of `take`."""
        self._returned.append(block)

    def _collect(self, keep: int) -> None:
        while self._returned:
            block = self._returned.popleft()
            block.chunk.holes.give(block.offset, block.size)
            block.chunk.used -= block.size
        for chunk in [chunk for chunk in self._chunks if not chunk.used][keep:]:
            self._chunks.remove(chunk)
            self._queue.retire(partial(self._destroy, chunk.buffer, chunk.memory))

    def _destroy(self, buffer: int, memory: int) -> None:
        self._queue.api.DestroyBuffer(self._queue.device, buffer, None)
        self._queue.api.FreeMemory(self._queue.device, memory, None)

    def _new_chunk(self, size: int) -> Chunk:
        api, device, properties = self._queue.api, self._queue.device, self._adapter.memory
        if size > self._adapter.max_allocation:
            raise MemoryError
        buffer, memory = (
            api.create("CreateBuffer", device, s.BufferCreateInfo(size=size, usage=_USAGE), None),
            0,
        )
        try:
            api.GetBufferMemoryRequirements(device, buffer, needs := s.MemoryRequirements())
            kind = self._type
            if needs.size > properties.memoryHeaps[properties.memoryTypes[kind].heapIndex].size:
                raise MemoryError
            by_address = s.MemoryAllocateFlagsInfo(flags=Vk.MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT)
            info = s.MemoryAllocateInfo(
                pNext=by_address, allocationSize=needs.size, memoryTypeIndex=kind
            )
            memory = api.create("AllocateMemory", device, info, None)
            api.BindBufferMemory(device, buffer, memory, 0)
            mapped = None
            if self._is_mapped:
                pointer = api.create("MapMemory", device, memory, 0, size, 0)
                mapped = np.asarray((ctypes.c_uint8 * size).from_address(pointer))
        except MemoryError:
            self._destroy(buffer, memory)
            raise
        address = api.GetBufferDeviceAddress(device, s.BufferDeviceAddressInfo(buffer=buffer))
        return Chunk(memory, buffer, address, size, mapped, Holes(size))
