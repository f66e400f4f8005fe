"""One Vulkan queue, whose submissions are numbered by a timeline semaphore.

Every command is followed by a barrier against all later work and the host. Kernels reach memory by
address, which no driver can track, and the kernels of a program mostly depend on each other anyway.
"""

from __future__ import annotations

import ctypes
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tinygrad.runtime.vulkan import structs as s
from tinygrad.runtime.vulkan.api import Api, Vk

_POLL_NANOSECONDS = 100_000_000  # waits are cut into pieces, so that Ctrl-C gets through
_WORK = Vk.PIPELINE_STAGE_COMPUTE_SHADER_BIT | Vk.PIPELINE_STAGE_TRANSFER_BIT
_BARRIER = s.MemoryBarrier(
    srcAccessMask=Vk.ACCESS_MEMORY_WRITE_BIT,
    dstAccessMask=Vk.ACCESS_MEMORY_READ_BIT | Vk.ACCESS_MEMORY_WRITE_BIT | Vk.ACCESS_HOST_READ_BIT,
)


class Queue:
    def __init__(self, api: Api, device: int, family: int) -> None:
        self.api, self.device = api, device
        self._queue = api.create("GetDeviceQueue", device, family, 0)
        self._pool = api.create(
            "CreateCommandPool", device, s.CommandPoolCreateInfo(queueFamilyIndex=family), None
        )
        timeline = s.SemaphoreTypeCreateInfo(semaphoreType=Vk.SEMAPHORE_TYPE_TIMELINE)
        self._semaphore = ctypes.c_uint64(
            api.create("CreateSemaphore", device, s.SemaphoreCreateInfo(pNext=timeline), None)
        )
        self.submitted = 0
        self._retired: deque[tuple[int, Callable[[], object]]] = deque()

    @contextmanager
    def recording(self) -> Iterator[int]:
        """A new command buffer, which `free` has to be given in the end."""
        info = s.CommandBufferAllocateInfo(commandPool=self._pool, commandBufferCount=1)
        commands = self.api.create("AllocateCommandBuffers", self.device, info)
        self.api.BeginCommandBuffer(commands, s.CommandBufferBeginInfo())
        yield commands
        self.api.EndCommandBuffer(commands)

    def barrier(self, commands: int) -> None:
        after = _WORK | Vk.PIPELINE_STAGE_HOST_BIT
        self.api.CmdPipelineBarrier(commands, _WORK, after, 0, 1, _BARRIER, 0, None, 0, None)

    def free(self, commands: int) -> None:
        handle = ctypes.byref(ctypes.c_void_p(commands))
        self.retire(lambda: self.api.FreeCommandBuffers(self.device, self._pool, 1, handle))

    def submit(self, commands: int) -> int:
        """Gives the number of the submission."""
        number = s.TimelineSemaphoreSubmitInfo(
            signalSemaphoreValueCount=1, pSignalSemaphoreValues=ctypes.c_uint64(self.submitted + 1)
        )
        info = s.SubmitInfo(
            pNext=number,
            commandBufferCount=1,
            pCommandBuffers=ctypes.c_void_p(commands),
            signalSemaphoreCount=1,
            pSignalSemaphores=self._semaphore,
        )
        self.api.QueueSubmit(self._queue, 1, info, 0)
        self.submitted += 1
        self.tidy()
        return self.submitted

    @property
    def completed(self) -> int:
        return self.api.create("GetSemaphoreCounterValue", self.device, self._semaphore)

    def wait(self, number: int) -> None:
        info = s.SemaphoreWaitInfo(
            semaphoreCount=1, pSemaphores=self._semaphore, pValues=ctypes.c_uint64(number)
        )
        while self.api.WaitSemaphores(self.device, info, _POLL_NANOSECONDS) == Vk.TIMEOUT:
            pass
        self.tidy()

    def retire(self, destroy: Callable[[], object]) -> None:
        """Call `destroy` once all that has been submitted is done. Safe from a finalizer."""
        self._retired.append((self.submitted, destroy))

    def tidy(self) -> None:
        completed = self.completed if self._retired else 0
        while self._retired and self._retired[0][0] <= completed:
            self._retired.popleft()[1]()
