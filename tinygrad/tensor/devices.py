"""Moving a tensor to a device, or spreading it over several. The compiler places collectives."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Self

from tinygrad.config import GPU_DEVICES
from tinygrad.device import Device
from tinygrad.lazy import layouts
from tinygrad.lazy.cell import realize_cells
from tinygrad.lazy.files import read_now
from tinygrad.lazy.realize import lock, realize
from tinygrad.mesh import DeviceLike, Layout, Mesh, Split
from tinygrad.tensor import arguments
from tinygrad.tensor.base import Base, T
from tinygrad.tensor.writing import take_on


def moved_to(tensor: T, device: DeviceLike | None) -> T:
    wanted = Device._name(device)
    moved = tensor if wanted == tensor._device else tensor._placed(tensor._value, wanted)
    if not moved._is_shared and not wanted.startswith("DISK:"):
        read_now(moved._value)
    return moved


def in_own_layout(tensor: T, new: T) -> T:
    """For a new tensor of this one's shape, which has no history."""
    if isinstance(new._device, Mesh) and new._device == tensor._device:
        new._hold(layouts.laid_out_like(new._value, tensor._value).detach())
    return new


class Devices(Base):
    def to(self, device: DeviceLike | None) -> Self:
        """The same value on a device. Gradients flow back across the copy.

        What the value needs from a file is read now, unless the device is that file.

        >>> Tensor([1.0]).to("NUMPY").device
        'NUMPY'
        """
        return moved_to(self, device)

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
            take_on(self, "to_", self.to(wanted))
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

    def shard(self, devices: Iterable[str], axis: int | None = None) -> Self:
        """The same value on several devices: split along `axis`, or else whole on each.

        If the size does not divide evenly, the first devices get one more. Gradients flow back.

        >>> x = Tensor.arange(5).shard(("CPU:0", "CPU:1"), axis=0)
        >>> x.device, (x * 2).sum().item()
        (('CPU', 'CPU:1'), 20)
        """
        if isinstance(devices, str) or not isinstance(devices, Iterable):
            raise TypeError(f"shard: expected devices such as ('CPU:0', 'CPU:1'), got {devices!r}")
        mesh = Device._mesh(tuple(devices))
        layout = None if axis is None else Split(arguments.one_axis("shard", axis, self.shape))
        return self._of(read_now(layouts.sharded(self._value, mesh, layout)))

    def shard_(self, devices: Iterable[str], axis: int | None = None) -> Self:
        """Shard this tensor itself, and its gradient. Later writes keep the layout.

        >>> layer = nn.Linear(4, 6)
        >>> layer.weight.shard_(("CPU:0", "CPU:1"), axis=0).shard_axis
        0
        """
        return self._move_to(self.shard(devices, axis))

    def _move_to(self, moved: Self) -> Self:
        """`moved` is this tensor's value in another place."""
        if self._parent is not None:
            raise ValueError("shard_: a view lies where its base does. Use shard(), or clone() it")
        take_on(self, "shard_", moved)
        if (grad := self._get_grad()) is not None:
            self._set_grad(grad.shard_like(self))
        return self

    def shard_like(self, other: Base) -> Self:
        """The same value on the devices of `other`, split as that is if it has the axis.

        >>> x = Tensor.ones(2, 4).shard(("CPU:0", "CPU:1"), axis=1)
        >>> Tensor.zeros(2, 4).shard_like(x).shard_axis
        1
        """
        if not isinstance(other, Base):
            raise TypeError(f"shard_like: expected a tensor, got {type(other).__name__}")
        if not isinstance(other._device, Mesh):
            return self.to("CPU" if other._device.startswith("DISK:") else other._device)
        return self._of(read_now(layouts.laid_out_like(self._value, other._value)))

    @property
    def shard_axis(self) -> int | None:
        """The axis along which the tensor is split, if any. Asking computes a sharded tensor.

        >>> Tensor.ones(2, 4).shard(("CPU:0", "CPU:1"), axis=0).T.shard_axis
        1
        """
        return layout.axis if (layout := self._layout()) else None

    def _layout(self) -> Layout:
        if not isinstance(self._device, Mesh):
            return None
        self._check_readable("shard_axis")
        with lock:
            realize_cells([self])
            realize([node := self._value])
            return layouts.layout_of(node)

    def __reduce__(self) -> tuple[Any, ...]:
        values, rest = self._read("pickle"), (self.dtype.name, self._requires_grad)
        if not isinstance(self._device, Mesh):
            return type(self), (values, self._home_device, *rest)
        layout = self._layout()
        return type(self), (values, self.device, *rest), {"split": layout and tuple(layout)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["split"]:
            mesh = Device._mesh(self.device)
            self._move_to(self._of(layouts.sharded(self._value, mesh, Split(*state["split"]))))
