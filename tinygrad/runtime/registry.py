"""Start each device on its first use."""

from __future__ import annotations

import functools
import importlib

from tinygrad.runtime.interface import Runtime

_RUNTIMES = {
    "CPU": ("cpu", "LlvmRuntime"),
    "C": ("cpu", "CRuntime"),
    "NUMPY": ("cpu", "HostRuntime"),
}


@functools.cache
def runtime_for(device: str) -> Runtime:
    """`device` is a canonical name. Raises DeviceError if the device cannot start."""
    module, name = _RUNTIMES[device.partition(":")[0]]
    runtime: Runtime = getattr(importlib.import_module(f"{__package__}.{module}"), name)(device)
    return runtime
