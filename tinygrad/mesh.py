"""Several devices as one, and how a value lies across them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from tinygrad.errors import DeviceError


class Mesh(str):
    """The device of a sharded value. It is a name like any other, which users see as a tuple."""

    devices: tuple[str, ...]

    def __new__(cls, devices: Iterable[str]) -> Mesh:
        names = tuple(devices)
        if not names:
            raise DeviceError("shard: expected at least one device")
        if len(set(names)) < len(names):
            raise DeviceError(f"shard: a device is repeated in {names}")
        if any(name.startswith("DISK:") for name in names):
            raise DeviceError(f"shard: a file cannot be among the devices {names}")
        mesh = super().__new__(cls, str(names))
        mesh.devices = names
        return mesh

    def __getnewargs__(self) -> tuple[tuple[str, ...]]:  # type: ignore[override]
        return (self.devices,)


class Split(NamedTuple):
    """Device i has the elements from `bounds[i]` up to `bounds[i + 1]` along `axis`."""

    axis: int
    bounds: tuple[int, ...] = ()  # if empty, as even as the size allows

    @property
    def ranges(self) -> list[tuple[int, int]]:
        return list(itertools.pairwise(self.bounds))


Layout: TypeAlias = Split | None  # None: each device has all of it
DeviceLike: TypeAlias = str | tuple[str, ...] | list[str]


def even_bounds(size: int, parts: int) -> tuple[int, ...]:
    """The first parts get what is left over."""
    each, extra = divmod(size, parts)
    return tuple(i * each + min(i, extra) for i in range(parts + 1))


def piece_shapes(shape: tuple[int, ...], layout: Layout, parts: int) -> list[tuple[int, ...]]:
    if layout is None:
        return [shape] * parts
    return [(*shape[: layout.axis], b - a, *shape[layout.axis + 1 :]) for a, b in layout.ranges]
