"""Start each device on its first use, and choose one for AUTO."""

from __future__ import annotations

import functools
import importlib
import threading

from tinygrad.config import DEVICES, GPU_DEVICES
from tinygrad.errors import DeviceError
from tinygrad.mesh import Mesh
from tinygrad.runtime.interface import Runtime
from tinygrad.runtime.sharded import MeshRuntime
from tinygrad.support import interrupts, system

_RUNTIMES = {
    "CPU": ("cpu", "LlvmRuntime"),
    "C": ("cc", "CRuntime"),
    "DISK": ("cpu", "LlvmRuntime"),  # the CPU computes on what is read from a file
    "NUMPY": ("cpu", "HostRuntime"),
    "CL": ("opencl", "OpenClRuntime"),
    "VULKAN": ("vulkan.runtime", "VulkanRuntime"),
    "CUDA": ("cuda", "CudaRuntime"),
}
_starting = threading.RLock()  # else two threads would each start a device, with a context apiece
system.at_fork(
    before=_starting.acquire, after_in_parent=_starting.release, after_in_child=_starting.release
)


@functools.cache
def runtime_for(device: str) -> Runtime:
    """`device` is a canonical name. Raises DeviceError if the device cannot start."""
    with _starting:
        return _started(device)


@functools.cache
def _started(device: str) -> Runtime:
    interrupts.keep_from_finalizers()
    if isinstance(device, Mesh):
        return MeshRuntime(device, list(map(runtime_for, device.devices)))
    module, name = _RUNTIMES[device.partition(":")[0]]
    runtime: Runtime = getattr(importlib.import_module(f"{__package__}.{module}"), name)(device)
    return runtime


def try_starting(device: str) -> Runtime | DeviceError:
    try:
        return runtime_for(device)
    except DeviceError as error:
        return error


def available() -> list[str]:
    return [name for name in DEVICES if isinstance(try_starting(name), Runtime)]


@functools.cache
def best_gpu(real_only: bool) -> str | None:
    """Each back end lists real GPUs first, so only its device 0 has to be tried."""
    software = []
    for name in GPU_DEVICES:
        if isinstance(runtime := try_starting(name), Runtime):
            if runtime.is_real_gpu:
                return name
            software.append(name)
    return None if real_only or not software else software[0]
