"""Resizing and sampling images. The taps of a resize depend only on sizes, so NumPy finds them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from tinygrad.nn.onnx.ops.table import Host, Ints, axis_of, ints, op
from tinygrad.tensor import Tensor

Transform: TypeAlias = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
Rounding: TypeAlias = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]

_ROUNDINGS: dict[str, Any] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _places(
    how: Transform, old: int, new: int, scale: float, region: Sequence[float], real: Any
) -> Any:
    """Where each new element lies among the old ones, computed in the type `real`."""
    line, scale = np.arange(new, dtype=real), real(scale)
    exact = old * scale
    match how:
        case "asymmetric":
            return line / scale
        case "tf_half_pixel_for_nn":
            return (line + 0.5) / scale
        case "align_corners":
            return line * (old - 1) / (new - 1) if new > 1 else line
        case "tf_crop_and_resize":
            share = line / (new - 1) if new > 1 else line + 0.5
            return (region[0] + share * (region[1] - region[0])) * (old - 1)
        case "pytorch_half_pixel" if new == 1:
            return line
        case "half_pixel_symmetric":
            return old / 2 * (1 - new / exact) + (line + 0.5) / scale - 0.5
    return (line + 0.5) / scale - 0.5


def _taps(places: Host, slope: float | None, stretch: float) -> tuple[Host, Host]:
    """The positions and weights of a linear filter, or with a `slope` of Keys's cubic one."""
    reach = (1 if slope is None else 2) * stretch
    index = np.floor(places - reach)[:, None] + 1 + np.arange(math.ceil(2 * reach))
    d = np.abs(index - places[:, None]) / stretch
    if slope is None:
        return index, np.maximum(1 - d, 0)
    near, far = ((slope + 2) * d - (slope + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * slope
    return index, np.where(d < 1, near, np.where(d < 2, far, 0))


def _picked(x: Tensor, axis: int, index: Host) -> Tensor:
    old, index = x.shape[axis], np.clip(index, 0, x.shape[axis] - 1).astype(np.int64)
    times = index.size // old
    if np.array_equal(index, np.arange(old).repeat(times)):
        return x.repeat_interleave(times, axis)
    return x.index_select(axis, index.reshape(-1)).unflatten(axis, index.shape)


def _new_sizes(old: list[int], sizes: Host, policy: str) -> tuple[list[int], list[float]]:
    scales = [new / own for new, own in zip(ints(sizes), old, strict=True)]
    if policy == "stretch":
        return ints(sizes), scales
    scale = min(scales) if policy == "not_larger" else max(scales)
    return [math.floor(scale * own + 0.5) for own in old], [scale] * len(old)


@op("Resize")
def resize(
    x: Tensor,
    roi: Host | None = None,
    scales: Host | None = None,
    sizes: Host | None = None,
    *,
    antialias: int = 0,
    axes: Ints = (),
    coordinate_transformation_mode: Transform = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
    opset: int,
) -> Tensor:
    how, dtype = coordinate_transformation_mode, x.dtype
    if opset < 11:
        scales, how, nearest_mode = roi, "asymmetric", "floor"
    chosen = [axis_of(axis, x.ndim) for axis in axes or range(x.ndim)]
    old = [int(x.shape[axis]) for axis in chosen]
    crops = how == "tf_crop_and_resize" and roi is not None
    regions = roi.reshape(2, -1).T.tolist() if crops and roi is not None else [(0, 1)] * len(old)
    if sizes is not None and sizes.size:
        new, factors = _new_sizes(old, sizes, keep_aspect_ratio_policy)
    elif scales is not None and scales.size:
        new, factors = ints((np.array(old, scales.dtype) * scales).astype(int)), scales.tolist()
    else:
        raise ValueError("it needs either scales or sizes")
    if new == old and not crops:  # as in ONNX Runtime and PyTorch, whatever the scales
        return x
    outside: Any = None
    for axis, count, scale, region in zip(chosen, new, factors, regions, strict=True):
        size, trailing = x.shape[axis], [1] * (x.ndim - axis - 1)
        # Widened, a scale of 0.2 is a little more, and 1 / scale would be rounded down to 4.
        places = _places(
            how, size, count, scale, region, np.float32 if mode == "nearest" else np.float64
        )
        if np.array_equal(places, np.arange(size)):
            continue
        if crops:
            own = Tensor((places < 0) | (places > size - 1)).reshape(-1, *trailing)
            outside = own if outside is None else outside | own
        if mode == "nearest":
            x = _picked(x, axis, _ROUNDINGS[nearest_mode](places))
            continue
        slope = cubic_coeff_a if mode == "cubic" else None
        index, weights = _taps(places, slope, max(1, 1 / scale) if antialias else 1)
        weights = weights * ((index >= 0) & (index < size)) if exclude_outside else weights
        weights = weights / weights.sum(1, keepdims=True)
        table = Tensor(weights, dtype="float64" if dtype.itemsize == 8 else "float32")
        x = (_picked(x, axis, index) * table.reshape(*index.shape, *trailing)).sum(axis + 1)
    x = x.round().clip(dtype.min, dtype.max) if dtype.is_int and x.dtype.is_float else x
    return (x if outside is None else outside.where(extrapolation_value, x)).cast(dtype)


@op("Upsample")
def upsample(x: Tensor, scales: Host, *, mode: Literal["nearest", "linear"] = "nearest") -> Tensor:
    return resize(x, scales, mode=mode, opset=10)


@op("GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: Literal["linear", "bilinear", "nearest", "cubic", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Tensor:
    own = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    return x.grid_sample(grid, own, padding_mode, bool(align_corners)).cast(x.dtype)


@op("AffineGrid")
def affine_grid(theta: Tensor, size: Host, *, align_corners: int = 0) -> Tensor:
    return theta.affine_grid(ints(size), bool(align_corners))
