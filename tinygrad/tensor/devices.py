"""Moving tensors between devices."""

from __future__ import annotations

from typing import Self

from tinygrad.config import GPU_DEVICES
from tinygrad.device import Device
from tinygrad.lazy.files import read_now
from tinygrad.mesh import DeviceLike
from tinygrad.tensor.reading import Reading


class Devices(Reading):
    def to(self, device: DeviceLike | None) -> Self:
        """The same value on a device. Gradients flow back across the copy.

        What the value needs from a file is read now, unless the device is that file.

        >>> Tensor([1.0]).to("NUMPY").device
        'NUMPY'
        """
        wanted = Device._name(device)
        moved = self if wanted == self._device else self._placed(self._value, wanted)
        if not moved._is_shared and not wanted.startswith("DISK:"):
            read_now(moved._value)
        return moved

    def _to_later(self, device: DeviceLike | None) -> Self:
        """Like `to`, but a new tensor, for which a loaded file is read only when it is needed."""
        return self._placed(self._value.alias(), Device._name(device))

    def to_(self, device: DeviceLike | None) -> Self:
        """Move this tensor itself, and its gradient. A marked tensor stays a leaf.

        >>> x = Tensor([1.0])
        >>> x.to_("NUMPY") is x, x.device
        (True, 'NUMPY')
        """
        wanted = Device._name(device)
        if wanted != self._device:
            self._take_on("to_", self.to(wanted))
            if (grad := self._get_grad()) is not None:
                grad.to_(wanted)
        return self

    def cpu(self) -> Self:
        """The same value on device `CPU`.

        >>> Tensor([1.0], "NUMPY").cpu().device
        'CPU'
        """
        return self.to("CPU")

    def cuda(self) -> Self:
        """The same value on device `CUDA`.

        >>> x = Tensor([1.0])
        >>> (x.cuda() if "CUDA" in Device.available() else x).tolist()
        [1.0]
        """
        return self.to("CUDA")

    def gpu(self) -> Self:
        """This tensor if it is on a GPU device, else a copy on the best one that starts.

        >>> x = Tensor([1.0])
        >>> (x.gpu() if "VULKAN" in Device.available() else x).tolist()
        [1.0]
        """
        return self if self.on_gpu else self.to(Device._best_gpu())

    @property
    def on_gpu(self) -> bool:
        """Whether the device is `CUDA`, `VULKAN` or `CL`.

        >>> Tensor([1.0], "CPU").on_gpu
        False
        """
        names = [self.device] if isinstance(self.device, str) else self.device
        return all(name.partition(":")[0] in GPU_DEVICES for name in names)
