"""`Device`: the default device, and a handle on each one by name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import overload

from tinygrad.config import canonical_device, settings
from tinygrad.errors import DeviceError
from tinygrad.lazy.realize import lock
from tinygrad.mesh import DeviceLike, Mesh
from tinygrad.runtime import registry

__all__ = ["Device"]


class _Handle:
    """What `Device[name]` gives.

    >>> Device["llvm"].device
    'CPU'
    """

    def __init__(self, name: str) -> None:
        self._runtime = registry.runtime_for(name)
        self.device = name.devices if isinstance(name, Mesh) else name

    def synchronize(self) -> None:
        """Wait until all the work that was launched on the device is done.

        >>> Device["CPU"].synchronize()
        """
        with lock:
            self._runtime.synchronize()

    def __repr__(self) -> str:
        return f"<Device {self.device}: {self._runtime.describe()}>"


def _resolved(name: str) -> str:
    return (registry.best_gpu(real_only=True) or "CPU") if name == "AUTO" else name


class _Devices:
    """The default device, those that are available, and a handle on each as `Device[name]`.

    `Device[name].synchronize()` waits until the work that was launched there is done.

    >>> Device["CPU"]
    <Device CPU: ...>
    """

    @property
    def DEFAULT(self) -> str:
        """Where new tensors go: the DEV setting. AUTO is a real GPU if there is one, else CPU.

        Setting it changes DEV for the process.

        >>> with Context(DEV="NUMPY"):
        ...     print(Device.DEFAULT)
        NUMPY
        """
        return _resolved(settings().DEV)

    @DEFAULT.setter
    def DEFAULT(self, name: str) -> None:
        settings().change("DEV", canonical_device(name))

    @overload
    def canonicalize(self, name: str | None) -> str: ...
    @overload
    def canonicalize(self, name: tuple[str, ...] | list[str]) -> tuple[str, ...]: ...
    def canonicalize(self, name: DeviceLike | None) -> str | tuple[str, ...]:
        """The usual spelling of a device's name, or of several. Raises if one cannot start.

        >>> Device.canonicalize("llvm:0"), Device.canonicalize("cpu:1")
        ('CPU', 'CPU:1')
        """
        device = self._name(name)
        return device.devices if isinstance(device, Mesh) else device

    def _name(self, name: DeviceLike | None) -> str:
        """As the engine knows it: several devices are one mesh."""
        if isinstance(name, tuple | list):
            return self._mesh(name)
        if isinstance(name, Mesh):
            return name
        device = _resolved(settings().DEV if name is None else canonical_device(str(name)))
        registry.runtime_for(device)
        return device

    def _mesh(self, given: Sequence[str]) -> Mesh:
        if not (given and all(isinstance(name, str) for name in given)):
            raise DeviceError(f"expected the names of devices, at least one, got {given!r}")
        names = tuple(map(self._name, given))
        if len(set(names)) < len(names):
            raise DeviceError(f"a device is repeated in {names}")
        if any(name.startswith("DISK:") for name in names):
            raise DeviceError(f"a file cannot be among the devices {names}")
        return Mesh(names)

    def __getitem__(self, name: DeviceLike) -> _Handle:
        return _Handle(self._name(name))

    def available(self) -> list[str]:
        """The devices that start on this machine.

        >>> "CPU" in Device.available()
        True
        """
        return registry.available()

    def _best_gpu(self) -> str:
        if (name := registry.best_gpu(real_only=False)) is None:
            raise DeviceError(
                "gpu: no GPU device starts here. `python -m tinygrad devices` says why"
            )
        return name


Device = _Devices()
