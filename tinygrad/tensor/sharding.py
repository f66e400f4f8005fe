"""Spreading a tensor over several devices. The compiler places the collectives."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Self

from tinygrad.device import Device
from tinygrad.lazy import layouts
from tinygrad.lazy.files import read_now
from tinygrad.lazy.realize import lock, realize
from tinygrad.mesh import Layout, Mesh, Split
from tinygrad.tensor import arguments
from tinygrad.tensor.base import Base
from tinygrad.tensor.devices import Devices


class Sharding(Devices):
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
        self._take_on("shard_", moved)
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
            realize([node := self.realize()._value])
            return layouts.layout_of(node)

    def _in_own_layout(self, new: Self) -> Self:
        """For a new tensor of this one's shape, which has no history."""
        if isinstance(new._device, Mesh) and new._device == self._device:
            new._hold(layouts.laid_out_like(new._value, self._value).detach())
        return new

    def __reduce__(self) -> tuple[Any, ...]:
        kind, (values, device, *rest) = super().__reduce__()
        if not isinstance(device, Mesh):
            return kind, (values, device, *rest)
        layout = self._layout()
        return kind, (values, self.device, *rest), {"split": layout and tuple(layout)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["split"]:
            mesh = Device._mesh(self.device)
            self._move_to(self._of(layouts.sharded(self._value, mesh, Split(*state["split"]))))
