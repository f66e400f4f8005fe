"""Several devices as one, and how a value lies across them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias


class Mesh(str):
    """The device of a sharded value. It is a name like any other, which users see as a tuple."""

    devices: tuple[str, ...]

    def __new__(cls, devices: Iterable[str]) -> Mesh:
        names = tuple(devices)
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


def fitted(layout: Layout, shape: tuple[int, ...], parts: int) -> Layout:
    """Bounds that do not suit the shape give way to even ones. An axis of size 1 is not split."""
    if layout is None or layout.axis >= len(shape) or shape[layout.axis] == 1 or 0 in shape:
        return None
    is_suitable = len(layout.bounds) == parts + 1 and layout.bounds[-1] == shape[layout.axis]
    return layout if is_suitable else Split(layout.axis, even_bounds(shape[layout.axis], parts))


def piece_shapes(shape: tuple[int, ...], layout: Layout, parts: int) -> list[tuple[int, ...]]:
    if layout is None:
        return [shape] * parts
    return [(*shape[: layout.axis], b - a, *shape[layout.axis + 1 :]) for a, b in layout.ranges]
