"""`Device`: the default device, and a handle on each one by name."""

from __future__ import annotations

from tinygrad.config import DEVICES, canonical_device, settings
from tinygrad.errors import DeviceError
from tinygrad.runtime.registry import runtime_for

__all__ = ["Device"]


class _Handle:
    def __init__(self, name: str) -> None:
        self._runtime = runtime_for(name)
        self.device = name

    def synchronize(self) -> None:
        """Wait until all the work that was launched on the device is done."""
        self._runtime.synchronize()

    def __repr__(self) -> str:
        return f"<Device {self.device}: {self._runtime.describe()}>"


class _Devices:
    @property
    def DEFAULT(self) -> str:
        """Where new tensors go: the DEV setting."""
        return settings().DEV

    @DEFAULT.setter
    def DEFAULT(self, name: str) -> None:
        settings().change("DEV", canonical_device(name))

    def canonicalize(self, name: str | None) -> str:
        """The usual spelling of a device's name. Raises if there is no such device."""
        device = settings().DEV if name is None else canonical_device(str(name))
        runtime_for(device)
        return device

    def __getitem__(self, name: str) -> _Handle:
        return _Handle(self.canonicalize(name))

    def available(self) -> list[str]:
        """The devices that start on this machine."""
        working = []
        for name in DEVICES:
            try:
                runtime_for(name)
            except DeviceError:
                continue
            working.append(name)
        return working


Device = _Devices()
