"""Drivers that are unlike lavapipe, which is made to look like them."""

import ctypes
import json
from pathlib import Path

import pytest
from checkers import missing, run_python

from tinygrad import Tensor
from tinygrad.errors import DeviceError
from tinygrad.runtime.registry import runtime_for
from tinygrad.runtime.vulkan import heap
from tinygrad.runtime.vulkan import runtime as module
from tinygrad.runtime.vulkan import structs as s
from tinygrad.runtime.vulkan.adapter import Adapter
from tinygrad.runtime.vulkan.api import Vk

LOCAL, HOST, CACHED = heap.DEVICE_MEMORY, heap.HOST_MEMORY, heap.CACHED_MEMORY


def test_a_portability_driver_is_found(vulkan, tmp_path):
    found = sorted(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"))
    if not found:
        missing("lavapipe was not found. On Debian, install mesa-vulkan-drivers")
    manifest = json.loads(found[-1].read_text())
    manifest["file_format_version"], manifest["ICD"]["is_portability_driver"] = "1.0.1", True
    (path := tmp_path / "portable.json").write_text(json.dumps(manifest))
    program = "from tinygrad import Tensor; print((Tensor([1, 2], 'VULKAN') + 1).tolist())"
    done = run_python(program, VK_ICD_FILENAMES=str(path), VK_DRIVER_FILES=str(path))
    assert done.stdout == "[2, 3]\n"


@pytest.mark.parametrize("needed", [[], [b"VK_KHR_portability_subset"]])
def test_a_device_is_opened_with_the_portability_subset_if_it_has_it(vulkan, monkeypatch, needed):
    real = runtime_for(vulkan).adapter
    listed = [s.ExtensionProperties(extensionName=name) for name in [b"VK_other", *needed]]

    def enumerate_with(name, *args, enumerate=real.api.enumerate):
        return listed if "Extension" in name else enumerate(name, *args)

    def names_in(function, handle, info, allocator):
        names = ctypes.cast(info.ppEnabledExtensionNames, ctypes.POINTER(ctypes.c_char_p))
        return names[: info.enabledExtensionCount]

    monkeypatch.setattr(real.api, "enumerate", enumerate_with)
    monkeypatch.setattr(real.api, "create", names_in)
    assert Adapter(real.api, real.handle, real.properties.apiVersion).open() == needed


@pytest.mark.parametrize(
    ("kinds", "allowed", "for_tensors", "for_staging"),
    [
        pytest.param([LOCAL, LOCAL | HOST, LOCAL | CACHED], 0b111, 2, 2, id="unified"),
        pytest.param([LOCAL, LOCAL | HOST, LOCAL | CACHED], 0b011, 0, 1, id="not for buffers"),
        pytest.param([0, LOCAL, HOST, CACHED, LOCAL | HOST], 0b11111, 1, 3, id="discrete"),
    ],
)
def test_the_host_reads_cached_memory_where_there_is_any(
    vulkan, monkeypatch, kinds, allowed, for_tensors, for_staging
):
    adapter = runtime_for(vulkan).adapter
    api, memory, asked = adapter.api, s.PhysicalDeviceMemoryProperties(), []
    memory.memoryTypeCount, memory.memoryHeaps[0].size = len(kinds), 1 << 30
    for kind, flags in zip(memory.memoryTypes, kinds, strict=False):
        kind.propertyFlags = flags

    def requirements(device, buffer, needs, real=api.GetBufferMemoryRequirements):
        real(device, buffer, needs)
        needs.memoryTypeBits = allowed

    def allocate(device, info, *rest):
        asked.append(info.memoryTypeIndex)
        raise DeviceError("noted")

    monkeypatch.setattr(adapter, "memory", memory)
    monkeypatch.setattr(api, "GetBufferMemoryRequirements", requirements)
    monkeypatch.setattr(api, "AllocateMemory", allocate)
    monkeypatch.setattr(module, "at_very_end", lambda finish: None)
    runtime = module.VulkanRuntime(vulkan)
    for take in (runtime.take, runtime.host_block):
        with pytest.raises(DeviceError, match="noted"):
            take(256)
    assert asked == [for_tensors, for_staging]


def test_nvidias_driver_is_not_given_indices_beyond_32_bits(vulkan, monkeypatch):
    runtime = runtime_for(vulkan)
    monkeypatch.setattr(runtime.adapter._driver, "driverID", Vk.DRIVER_ID_NVIDIA_PROPRIETARY)
    monkeypatch.setattr(runtime, "gpu", runtime.adapter.target())
    x = Tensor.arange(1 << 17, device=vulkan).realize()
    with pytest.raises(DeviceError, match="too large for this device"):
        (x[:, None] == x).realize()
    assert (x[:3] + 1).tolist() == [1, 2, 3]
