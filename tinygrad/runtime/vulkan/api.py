"""The Vulkan functions and constants that we use. A test checks them against the header."""

from __future__ import annotations

import ctypes
import enum
import functools
from collections.abc import Callable
from typing import Any

from tinygrad.errors import DeviceError

API_VERSION_1_2, API_VERSION_1_3 = (1 << 22 | minor << 12 for minor in (2, 3))


class Vk(enum.IntEnum):
    TIMEOUT = 2
    ERROR_OUT_OF_HOST_MEMORY = -1
    ERROR_OUT_OF_DEVICE_MEMORY = -2
    ERROR_DEVICE_LOST = -4
    INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR = 0x1
    DRIVER_ID_NVIDIA_PROPRIETARY = 4
    PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU = 1
    PHYSICAL_DEVICE_TYPE_DISCRETE_GPU = 2
    PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU = 3
    QUEUE_COMPUTE_BIT = 0x2
    SHADER_STAGE_COMPUTE_BIT = 0x20
    SUBGROUP_FEATURE_SHUFFLE_BIT = 0x10
    MEMORY_PROPERTY_DEVICE_LOCAL_BIT = 0x1
    MEMORY_PROPERTY_HOST_VISIBLE_BIT = 0x2
    MEMORY_PROPERTY_HOST_COHERENT_BIT = 0x4
    MEMORY_PROPERTY_HOST_CACHED_BIT = 0x8
    MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT = 0x2
    BUFFER_USAGE_TRANSFER_SRC_BIT = 0x1
    BUFFER_USAGE_TRANSFER_DST_BIT = 0x2
    BUFFER_USAGE_STORAGE_BUFFER_BIT = 0x20
    BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT = 0x20000
    PIPELINE_BIND_POINT_COMPUTE = 1
    PIPELINE_STAGE_COMPUTE_SHADER_BIT = 0x800
    PIPELINE_STAGE_TRANSFER_BIT = 0x1000
    PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT = 0x2000
    PIPELINE_STAGE_HOST_BIT = 0x4000
    ACCESS_HOST_READ_BIT = 0x2000
    ACCESS_MEMORY_READ_BIT = 0x8000
    ACCESS_MEMORY_WRITE_BIT = 0x10000
    SEMAPHORE_TYPE_TIMELINE = 1
    QUERY_TYPE_TIMESTAMP = 2
    QUERY_RESULT_64_BIT = 0x1
    QUERY_RESULT_WAIT_BIT = 0x2


# The result, then the parameters: p is a pointer or a dispatchable handle, q has 64 bits, i has 32,
# z is a size_t, r is a VkResult and v is void.
SIGNATURES = {
    "EnumerateInstanceExtensionProperties": "r ppp",
    "CreateInstance": "r ppp",
    "EnumeratePhysicalDevices": "r ppp",
    "EnumerateDeviceExtensionProperties": "r pppp",
    "GetPhysicalDeviceProperties": "v pp",
    "GetPhysicalDeviceProperties2": "v pp",
    "GetPhysicalDeviceFeatures2": "v pp",
    "GetPhysicalDeviceMemoryProperties": "v pp",
    "GetPhysicalDeviceQueueFamilyProperties": "v ppp",
    "CreateDevice": "r pppp",
    "GetDeviceQueue": "v piip",
    "CreateBuffer": "r pppp",
    "DestroyBuffer": "v pqp",
    "GetBufferMemoryRequirements": "v pqp",
    "AllocateMemory": "r pppp",
    "FreeMemory": "v pqp",
    "BindBufferMemory": "r pqqq",
    "MapMemory": "r pqqqip",
    "GetBufferDeviceAddress": "q pp",
    "CreateShaderModule": "r pppp",
    "DestroyShaderModule": "v pqp",
    "CreatePipelineLayout": "r pppp",
    "CreatePipelineCache": "r pppp",
    "GetPipelineCacheData": "r pqpp",
    "CreateComputePipelines": "r pqippp",
    "DestroyPipeline": "v pqp",
    "CreateCommandPool": "r pppp",
    "AllocateCommandBuffers": "r ppp",
    "FreeCommandBuffers": "v pqip",
    "BeginCommandBuffer": "r pp",
    "EndCommandBuffer": "r p",
    "CmdBindPipeline": "v piq",
    "CmdPushConstants": "v pqiiip",
    "CmdDispatch": "v piii",
    "CmdCopyBuffer": "v pqqip",
    "CmdPipelineBarrier": "v piiiipipip",
    "CmdResetQueryPool": "v pqii",
    "CmdWriteTimestamp": "v piqi",
    "CreateQueryPool": "r pppp",
    "DestroyQueryPool": "v pqp",
    "GetQueryPoolResults": "r pqiizpqi",
    "CreateSemaphore": "r pppp",
    "GetSemaphoreCounterValue": "r pqp",
    "WaitSemaphores": "r ppq",
    "QueueSubmit": "r pipq",
}
_TYPES: dict[str, Any] = {"p": ctypes.c_void_p, "q": ctypes.c_uint64, "i": ctypes.c_uint32}
_TYPES |= {"z": ctypes.c_size_t, "r": ctypes.c_int32}
_LIBRARIES = ("libvulkan.so.1", "libvulkan.1.dylib", "vulkan-1.dll")
NO_DRIVER = "no Vulkan 1.2 driver found. Install your GPU's, or on Debian mesa-vulkan-drivers"


def _checked(name: str, function: Any) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        result = function(
            *(ctypes.byref(a) if isinstance(a, ctypes.Structure) else a for a in args)
        )
        if function.restype is ctypes.c_int32 and result < 0:
            if result in (Vk.ERROR_OUT_OF_HOST_MEMORY, Vk.ERROR_OUT_OF_DEVICE_MEMORY):
                raise MemoryError(f"device VULKAN: out of memory in vk{name}")
            reason = "the device was lost" if result == Vk.ERROR_DEVICE_LOST else f"error {result}"
            raise DeviceError(f"device VULKAN: vk{name} failed: {reason}")
        return result

    return call


class Api:
    """`api.CmdDispatch(...)` calls vkCmdDispatch. Structures go by reference, and errors raise."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library

    def __getattr__(self, name: str) -> Callable[..., Any]:
        result, parameters = SIGNATURES[name].split()
        function = self._library[f"vk{name}"]
        function.restype, function.argtypes = _TYPES.get(result), [_TYPES[p] for p in parameters]
        setattr(self, name, call := _checked(name, function))
        return call

    def create(self, name: str, *args: Any) -> int:
        """For a function whose last parameter receives a handle or a number."""
        result = ctypes.c_uint64()
        getattr(self, name)(*args, ctypes.byref(result))
        return result.value

    def enumerate(self, name: str, kind: Any, *args: Any) -> list[Any]:
        """For a function that is called once for a count, and again for that many items."""
        count = ctypes.c_uint32()
        getattr(self, name)(*args, ctypes.byref(count), None)
        items = (kind * count.value)()
        getattr(self, name)(*args, ctypes.byref(count), items)
        return list(items[: count.value])


@functools.cache
def load() -> Api | None:
    for name in _LIBRARIES:
        try:
            library = ctypes.CDLL(name)
        except OSError:
            continue
        if hasattr(library, "vkWaitSemaphores"):
            return Api(library)
    return None
