"""Find the Vulkan devices, read their limits, and open one."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

from tinygrad.errors import DeviceError
from tinygrad.runtime.vulkan import structs as s
from tinygrad.runtime.vulkan.api import API_VERSION_1_2, API_VERSION_1_3, Api, Vk, load
from tinygrad.target import GpuTarget

ASSUMED_UNITS = 64  # Vulkan does not say how many cores a device has
_BY_PREFERENCE = (
    Vk.PHYSICAL_DEVICE_TYPE_DISCRETE_GPU,
    Vk.PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
    Vk.PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU,
)
# Drivers that are built on another API, as MoltenVK is on Metal, are hidden unless a program asks
# for the first of these extensions. A device that has the second must be opened with it.
_PORTABILITY_ENUMERATION = b"VK_KHR_portability_enumeration"
_PORTABILITY_SUBSET = b"VK_KHR_portability_subset"


def _extensions(api: Api, function: str, *args: Any) -> set[bytes]:
    return {e.extensionName for e in api.enumerate(function, s.ExtensionProperties, *args, None)}


def _enabling(names: set[bytes]) -> dict[str, Any]:
    """The fields that ask for extensions, of an instance or of a device."""
    array = (ctypes.c_char_p * len(names))(*names)
    return {"enabledExtensionCount": len(names), "ppEnabledExtensionNames": array}


class Adapter:
    """A physical device with Vulkan 1.2 or later."""

    def __init__(self, api: Api, handle: int, api_version: int) -> None:
        self.api, self.handle = api, handle
        self._extensions = _extensions(api, "EnumerateDeviceExtensionProperties", handle)
        knows_sizes = (
            api_version >= API_VERSION_1_3 or b"VK_EXT_subgroup_size_control" in self._extensions
        )
        self._sizes = s.PhysicalDeviceSubgroupSizeControlProperties()
        self._subgroups = s.PhysicalDeviceSubgroupProperties(
            pNext=self._sizes if knows_sizes else None
        )
        self._floats = s.PhysicalDeviceFloatControlsProperties(pNext=self._subgroups)
        self._driver = s.PhysicalDeviceDriverProperties(pNext=self._floats)
        allocation = s.PhysicalDeviceMaintenance3Properties(pNext=self._driver)
        api.GetPhysicalDeviceProperties2(
            handle, found := s.PhysicalDeviceProperties2(pNext=allocation)
        )
        self.properties, self.max_allocation = found.properties, allocation.maxMemoryAllocationSize
        self.name: str = self.properties.deviceName.decode(errors="replace")
        self.is_real_gpu = self.properties.deviceType in _BY_PREFERENCE

        self._new = s.PhysicalDeviceVulkan12Features()
        self._older = s.PhysicalDeviceVulkan11Features(pNext=self._new)
        api.GetPhysicalDeviceFeatures2(
            handle, found := s.PhysicalDeviceFeatures2(pNext=self._older)
        )
        self._core = found.features
        self.memory = s.PhysicalDeviceMemoryProperties()
        api.GetPhysicalDeviceMemoryProperties(handle, self.memory)
        families = api.enumerate(
            "GetPhysicalDeviceQueueFamilyProperties", s.QueueFamilyProperties, handle
        )
        computing = [
            i for i, family in enumerate(families) if family.queueFlags & Vk.QUEUE_COMPUTE_BIT
        ]
        self.family = computing[0] if computing else 0
        self.timestamp_bits = families[self.family].timestampValidBits if computing else 0
        self.is_usable = bool(
            computing and self._new.bufferDeviceAddress and self._new.timelineSemaphore
        )

    def target(self) -> GpuTarget:
        limits, core, new, subgroups = (
            self.properties.limits,
            self._core,
            self._new,
            self._subgroups,
        )
        # Subgroups are used only if their size is certain. Some drivers choose it per shader.
        can_shuffle = (
            subgroups.supportedOperations & Vk.SUBGROUP_FEATURE_SHUFFLE_BIT
            and subgroups.supportedStages & Vk.SHADER_STAGE_COMPUTE_BIT
            and self._sizes.minSubgroupSize == self._sizes.maxSubgroupSize == subgroups.subgroupSize
        )
        small = (
            core.shaderInt16,
            new.shaderInt8,
            self._older.storageBuffer16BitAccess,
            new.storageBuffer8BitAccess,
        )
        modes = [(m, w) for m in ("SignedZeroInfNanPreserve", "DenormPreserve") for w in (32, 64)]
        has = {(m, w) for m, w in modes if getattr(self._floats, f"shader{m}Float{w}")}
        return GpuTarget(
            f"{self.name} (Vulkan)",
            min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]),
            limits.maxComputeSharedMemorySize,
            (limits.maxComputeWorkGroupCount[0], limits.maxComputeWorkGroupCount[1]),
            subgroups.subgroupSize if can_shuffle else 1,
            units=ASSUMED_UNITS if self.is_real_gpu else 1,
            is_pipelined=self.is_real_gpu,
            max_turns=None if self.is_real_gpu else 65_000,  # lavapipe's limit
            has_small_ints=all(small),
            has_int64=bool(core.shaderInt64),
            has_float64=bool(core.shaderFloat64 and core.shaderInt64),
            divides_long_indices=self._driver.driverID != Vk.DRIVER_ID_NVIDIA_PROPRIETARY,
            # Some devices cannot set a mode for one width alone.
            float_modes=tuple(
                (m, w)
                for m, w in modes
                if (m, 32) in has and ((m, 64) in has or not core.shaderFloat64)
            ),
        )

    def open(self) -> int:
        """A logical device with one queue, and those of the features that we use which exist."""

        def only(found: Any, *names: str) -> dict[str, int]:
            return {name: getattr(found, name) for name in names}

        wanted = only(
            self._new,
            "storageBuffer8BitAccess",
            "shaderInt8",
            "timelineSemaphore",
            "bufferDeviceAddress",
        )
        new = s.PhysicalDeviceVulkan12Features(**wanted)
        older = s.PhysicalDeviceVulkan11Features(
            pNext=new, **only(self._older, "storageBuffer16BitAccess")
        )
        core = s.PhysicalDeviceFeatures(
            **only(self._core, "shaderFloat64", "shaderInt64", "shaderInt16")
        )
        queue = s.DeviceQueueCreateInfo(
            queueFamilyIndex=self.family, queueCount=1, pQueuePriorities=ctypes.c_float(1)
        )
        info = s.DeviceCreateInfo(
            pNext=older,
            queueCreateInfoCount=1,
            pQueueCreateInfos=queue,
            pEnabledFeatures=core,
            **_enabling(self._extensions & {_PORTABILITY_SUBSET}),
        )
        return self.api.create("CreateDevice", self.handle, info, None)


@functools.cache
def adapters() -> list[Adapter]:
    """Discrete GPUs first, and software drivers last."""
    if (api := load()) is None:
        return []
    application = s.ApplicationInfo(pEngineName=b"tinygrad-forge", apiVersion=API_VERSION_1_3)
    try:
        wanted = _extensions(api, "EnumerateInstanceExtensionProperties") & {
            _PORTABILITY_ENUMERATION
        }
        flags = Vk.INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR if wanted else 0
        info = s.InstanceCreateInfo(flags=flags, pApplicationInfo=application, **_enabling(wanted))
        instance = api.create("CreateInstance", info, None)
        handles = api.enumerate("EnumeratePhysicalDevices", ctypes.c_void_p, instance)
    except DeviceError:
        return []
    found = []
    for handle in handles:
        api.GetPhysicalDeviceProperties(handle, properties := s.PhysicalDeviceProperties())
        if properties.apiVersion >= API_VERSION_1_2:
            found.append(Adapter(api, handle, properties.apiVersion))
    rank = {int(kind): place for place, kind in enumerate(_BY_PREFERENCE)}
    return sorted(
        found, key=lambda a: (not a.is_usable, rank.get(a.properties.deviceType, len(rank)))
    )
