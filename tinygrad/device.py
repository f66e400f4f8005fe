"""`Device`: the default device, and a handle on each one by name."""

from __future__ import annotations

from tinygrad.config import canonical_device, settings
from tinygrad.engine.realize import lock
from tinygrad.errors import DeviceError
from tinygrad.runtime import registry

__all__ = ["Device"]


class _Handle:
    """What `Device[name]` gives.

    >>> Device["llvm"].device
    'CPU'
    """

    def __init__(self, name: str) -> None:
        self._runtime = registry.runtime_for(name)
        self.device = name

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

    def canonicalize(self, name: str | None) -> str:
        """The usual spelling of a device's name. Raises if the device cannot start.

        >>> Device.canonicalize("llvm:0"), Device.canonicalize("cpu:1")
        ('CPU', 'CPU:1')
        """
        device = _resolved(settings().DEV if name is None else canonical_device(str(name)))
        registry.runtime_for(device)
        return device

    def __getitem__(self, name: str) -> _Handle:
        return _Handle(self.canonicalize(name))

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
