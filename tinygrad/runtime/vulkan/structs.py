"""The Vulkan structures that we use, with the header's names. A test checks them against it.

A field that starts with an underscore stands for a run of fields that we do not need.
"""

from __future__ import annotations

import ctypes
from typing import Any

_TYPES: dict[str, Any] = {
    "u8": ctypes.c_uint8,
    "u32": ctypes.c_uint32,
    "u64": ctypes.c_uint64,  # also every handle that is not dispatchable
    "f32": ctypes.c_float,
    "char": ctypes.c_char,
    "size": ctypes.c_size_t,
    "ptr": ctypes.c_void_p,
    "str": ctypes.c_char_p,
}
STRUCTS: dict[str, type[Struct]] = {}


class Struct(ctypes.Structure):
    """Sets its own `sType`. A pointer field takes any ctypes object, and keeps it alive."""

    structure_type: int | None = None

    def __init__(self, **fields: Any) -> None:
        super().__init__()
        self._targets = fields
        kinds = {field[0]: field[1] for field in self._fields_}
        if self.structure_type is not None:
            self.sType = self.structure_type
        for name, value in fields.items():
            is_pointer = kinds[name] is ctypes.c_void_p and not isinstance(value, int | None)
            setattr(self, name, ctypes.addressof(value) if is_pointer else value)


def _struct(name: str, structure_type: int | None, fields: str) -> Any:
    """Each field is `name:type` or `name:type*count`. The type u32 goes without saying."""
    header = [] if structure_type is None else ["sType", "pNext:ptr"]
    layout = []
    for field in header + fields.split():
        label, _, kind = field.partition(":")
        kind, _, count = (kind or "u32").partition("*")
        element = _TYPES.get(kind) or STRUCTS[kind]
        layout.append((label, element * int(count) if count else element))
    STRUCTS[name] = type(name, (Struct,), {"_fields_": layout, "structure_type": structure_type})
    return STRUCTS[name]


ApplicationInfo = _struct(
    "ApplicationInfo",
    0,
    "pApplicationName:str applicationVersion pEngineName:str engineVersion apiVersion",
)
InstanceCreateInfo = _struct(
    "InstanceCreateInfo",
    1,
    "flags pApplicationInfo:ptr enabledLayerCount ppEnabledLayerNames:ptr "
    "enabledExtensionCount ppEnabledExtensionNames:ptr",
)
ExtensionProperties = _struct("ExtensionProperties", None, "extensionName:char*256 specVersion")
PhysicalDeviceLimits = _struct(
    "PhysicalDeviceLimits",
    None,
    "_a:u64*27 maxComputeSharedMemorySize maxComputeWorkGroupCount:u32*3 "
    "maxComputeWorkGroupInvocations maxComputeWorkGroupSize:u32*3 _b:u32*44 timestampPeriod:f32 "
    "_c:u32*19",
)
PhysicalDeviceProperties = _struct(
    "PhysicalDeviceProperties",
    None,
    "apiVersion driverVersion vendorID deviceID deviceType deviceName:char*256 "
    "pipelineCacheUUID:u8*16 limits:PhysicalDeviceLimits _a:u32*5",
)
PhysicalDeviceProperties2 = _struct(
    "PhysicalDeviceProperties2", 1000059001, "properties:PhysicalDeviceProperties"
)
PhysicalDeviceSubgroupProperties = _struct(
    "PhysicalDeviceSubgroupProperties",
    1000094000,
    "subgroupSize supportedStages supportedOperations quadOperationsInAllStages",
)
PhysicalDeviceSubgroupSizeControlProperties = _struct(
    "PhysicalDeviceSubgroupSizeControlProperties",
    1000225000,
    "minSubgroupSize maxSubgroupSize _a:u32*2",
)
PhysicalDeviceDriverProperties = _struct(
    "PhysicalDeviceDriverProperties", 1000196000, "driverID _a:u8*516"
)
PhysicalDeviceMaintenance3Properties = _struct(
    "PhysicalDeviceMaintenance3Properties", 1000168000, "_a maxMemoryAllocationSize:u64"
)
PhysicalDeviceFloatControlsProperties = _struct(
    "PhysicalDeviceFloatControlsProperties",
    1000197000,
    "_a:u32*3 shaderSignedZeroInfNanPreserveFloat32 shaderSignedZeroInfNanPreserveFloat64 _b "
    "shaderDenormPreserveFloat32 shaderDenormPreserveFloat64 _c:u32*9",
)
PhysicalDeviceFeatures = _struct(
    "PhysicalDeviceFeatures", None, "_a:u32*39 shaderFloat64 shaderInt64 shaderInt16 _b:u32*13"
)
PhysicalDeviceFeatures2 = _struct(
    "PhysicalDeviceFeatures2", 1000059000, "features:PhysicalDeviceFeatures"
)
PhysicalDeviceVulkan11Features = _struct(
    "PhysicalDeviceVulkan11Features", 49, "storageBuffer16BitAccess _a:u32*11"
)
PhysicalDeviceVulkan12Features = _struct(
    "PhysicalDeviceVulkan12Features",
    51,
    "_a:u32*2 storageBuffer8BitAccess _b:u32*5 shaderInt8 _c:u32*28 timelineSemaphore "
    "bufferDeviceAddress _d:u32*8",
)
QueueFamilyProperties = _struct(
    "QueueFamilyProperties", None, "queueFlags queueCount timestampValidBits _a:u32*3"
)
MemoryType = _struct("MemoryType", None, "propertyFlags heapIndex")
MemoryHeap = _struct("MemoryHeap", None, "size:u64 flags")
PhysicalDeviceMemoryProperties = _struct(
    "PhysicalDeviceMemoryProperties",
    None,
    "memoryTypeCount memoryTypes:MemoryType*32 memoryHeapCount memoryHeaps:MemoryHeap*16",
)
DeviceQueueCreateInfo = _struct(
    "DeviceQueueCreateInfo", 2, "flags queueFamilyIndex queueCount pQueuePriorities:ptr"
)
DeviceCreateInfo = _struct(
    "DeviceCreateInfo",
    3,
    "flags queueCreateInfoCount pQueueCreateInfos:ptr enabledLayerCount ppEnabledLayerNames:ptr "
    "enabledExtensionCount ppEnabledExtensionNames:ptr pEnabledFeatures:ptr",
)

BufferCreateInfo = _struct(
    "BufferCreateInfo",
    12,
    "flags size:u64 usage sharingMode queueFamilyIndexCount pQueueFamilyIndices:ptr",
)
MemoryRequirements = _struct("MemoryRequirements", None, "size:u64 alignment:u64 memoryTypeBits")
MemoryAllocateInfo = _struct("MemoryAllocateInfo", 5, "allocationSize:u64 memoryTypeIndex")
MemoryAllocateFlagsInfo = _struct("MemoryAllocateFlagsInfo", 1000060000, "flags deviceMask")
BufferDeviceAddressInfo = _struct("BufferDeviceAddressInfo", 1000244001, "buffer:u64")
BufferCopy = _struct("BufferCopy", None, "srcOffset:u64 dstOffset:u64 size:u64")
MemoryBarrier = _struct("MemoryBarrier", 46, "srcAccessMask dstAccessMask")

ShaderModuleCreateInfo = _struct("ShaderModuleCreateInfo", 16, "flags codeSize:size pCode:str")
PipelineCacheCreateInfo = _struct(
    "PipelineCacheCreateInfo", 17, "flags initialDataSize:size pInitialData:str"
)
PushConstantRange = _struct("PushConstantRange", None, "stageFlags offset size")
PipelineLayoutCreateInfo = _struct(
    "PipelineLayoutCreateInfo",
    30,
    "flags setLayoutCount pSetLayouts:ptr pushConstantRangeCount pPushConstantRanges:ptr",
)
PipelineShaderStageCreateInfo = _struct(
    "PipelineShaderStageCreateInfo", 18, "flags stage module:u64 pName:str pSpecializationInfo:ptr"
)
ComputePipelineCreateInfo = _struct(
    "ComputePipelineCreateInfo",
    29,
    "flags stage:PipelineShaderStageCreateInfo layout:u64 basePipelineHandle:u64 basePipelineIndex",
)

CommandPoolCreateInfo = _struct("CommandPoolCreateInfo", 39, "flags queueFamilyIndex")
CommandBufferAllocateInfo = _struct(
    "CommandBufferAllocateInfo", 40, "commandPool:u64 level commandBufferCount"
)
CommandBufferBeginInfo = _struct("CommandBufferBeginInfo", 42, "flags pInheritanceInfo:ptr")
QueryPoolCreateInfo = _struct(
    "QueryPoolCreateInfo", 11, "flags queryType queryCount pipelineStatistics"
)
SemaphoreCreateInfo = _struct("SemaphoreCreateInfo", 9, "flags")
SemaphoreTypeCreateInfo = _struct(
    "SemaphoreTypeCreateInfo", 1000207002, "semaphoreType initialValue:u64"
)
SemaphoreWaitInfo = _struct(
    "SemaphoreWaitInfo", 1000207004, "flags semaphoreCount pSemaphores:ptr pValues:ptr"
)
TimelineSemaphoreSubmitInfo = _struct(
    "TimelineSemaphoreSubmitInfo",
    1000207003,
    "waitSemaphoreValueCount pWaitSemaphoreValues:ptr "
    "signalSemaphoreValueCount pSignalSemaphoreValues:ptr",
)
SubmitInfo = _struct(
    "SubmitInfo",
    4,
    "waitSemaphoreCount pWaitSemaphores:ptr pWaitDstStageMask:ptr commandBufferCount "
    "pCommandBuffers:ptr signalSemaphoreCount pSignalSemaphores:ptr",
)
