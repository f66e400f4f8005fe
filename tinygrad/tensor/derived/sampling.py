"""The taps of a filter along one axis of an image: where each reads, and with what weight."""

from __future__ import annotations

import math
from typing import Any

from tinygrad.dtype import FLOAT32, FLOAT64, index_dtype
from tinygrad.tensor.derived.basic import beside, places
from tinygrad.uop import build

SHARP, SMOOTH = -0.75, -0.5  # the slope of Keys's cubic at 1: PyTorch's, and for antialias Pillow's


def picked(x: Any, axis: int, index: Any) -> Any:
    """The axes of `index` take the place of `axis`. What is out of range reads 0."""
    shape = build.replaced(x.shape, axis, index.numel())
    line = index.reshape(index.numel(), *[1] * (x.ndim - axis - 1)).expand(shape)
    found = beside(x, build.gather(x._value, line._value, axis))
    return found.reshape(*x.shape[:axis], *index.shape, *x.shape[axis + 1 :])


def _filtered(x: Any, axis: int, index: Any, weights: Any) -> Any:
    """Both have a row for each new element. A tap of no weight is not read, in case it is NaN."""
    spread = picked(x, axis, (weights != 0).where(index, x.shape[axis]))
    return (spread * weights.reshape(*weights.shape, *[1] * (x.ndim - axis - 1))).sum(axis + 1)


def windows(x: Any, old: int, new: int) -> tuple[Any, Any]:
    """Those of adaptive pooling, where a short one repeats its last place, and their lengths."""
    old, own = int(old), places(x, new, index_dtype(int(old) * (new + 1) + new)).unsqueeze(1)
    start, stop = own * old // new, ((own + 1) * old + new - 1) // new
    most = old // new if old % new == 0 else min(old, old // new + 2)
    return (start + places(x, most)).minimum(stop - 1), stop - start


def averaged(x: Any, axis: int, new: int) -> Any:
    if (old := x.shape[axis]) % new == 0:
        return x.unflatten(axis, (new, old // new)).mean(axis + 1)
    index, lengths = windows(x, old, new)
    is_own = places(x, index.shape[1]) < lengths
    return _filtered(x, axis, index, is_own.cast(x.dtype) / lengths)


def _cubic(distance: Any, slope: float, is_near: Any) -> Any:
    near = ((slope + 2) * distance - (slope + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * slope
    return (near if is_near else far) if isinstance(is_near, bool) else is_near.where(near, far)


def resampled(
    x: Any, axis: int, new: int, factor: float | None, mode: str, corners: bool, smooths: bool
) -> Any:
    """A `factor` takes the place of the ratio of the two sizes."""
    old, real = int(x.shape[axis]), FLOAT64 if x.dtype is FLOAT64 else FLOAT32
    scale = (old - 1) / max(1, new - 1) * (new > 1) if corners else 1 / (factor or new / old)
    line, whole = places(x, new).cast(real).unsqueeze(1), index_dtype(2 * old)
    if mode.startswith("nearest"):
        nearest = ((line + 0.5 * (mode != "nearest")) * scale).cast(whole).minimum(old - 1)
        return picked(x, axis, nearest.squeeze(1))
    centre = line * scale if corners and not smooths else (line + 0.5) * scale - 0.5
    reach, stretch = 2 if mode == "bicubic" else 1, max(scale, 1) if smooths else 1
    first = (centre - reach * stretch).floor().cast(whole) + 1
    index = first + places(x, math.ceil(2 * reach * stretch))
    distance = (index - centre).abs() / stretch
    weights = (
        1 - distance if reach == 1 else _cubic(distance, SMOOTH if smooths else SHARP, distance < 1)
    )
    weights = (distance < reach).where(weights, 0)
    if smooths:
        weights = ((index >= 0) & (index < old)).where(weights, 0)
        weights = weights / weights.sum(1, keepdim=True)
    return _filtered(x, axis, index.clip(0, old - 1), weights)


def _padded(place: Any, size: int, padding: str, corners: bool) -> Any:
    """At the edges nothing depends on the place, as in PyTorch."""
    if padding == "reflection" and size > corners:
        low, span = (0, size - 1) if corners else (-0.5, size)
        folded = (place - low).abs().fmod(2 * span)
        place = (folded > span).where(2 * span - folded, folded) + low
    if padding == "zeros":
        return place
    return (place <= 0).where(0, (place >= size - 1).where(size - 1, place))


def taps_at(grid: Any, size: int, mode: str, padding: str, corners: bool) -> list[tuple[Any, Any]]:
    """For places from -1 to 1."""
    size = int(size)
    place = (grid + 1) / 2 * (size - 1) if corners else ((grid + 1) * size - 1) / 2
    place = place if mode == "bicubic" else _padded(place, size, padding, corners)

    def whole(x: Any) -> Any:
        return x.detach().clip(-1, size).cast(index_dtype(size + 1))

    if mode == "nearest":
        return [(whole(place.round()), 1)]
    below = place.floor().detach()
    t = place - below
    if mode == "bilinear":
        return [(whole(below), 1 - t), (whole(below + 1), t)]
    return [
        (whole(_padded(below + n, size, padding, corners)), _cubic(distance, SHARP, n in (0, 1)))
        for n, distance in enumerate((t + 1, t, 1 - t, 2 - t), -1)
    ]
