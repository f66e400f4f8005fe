"""The ops of object detectors."""

from __future__ import annotations

import itertools
from typing import Any, Literal

from tinygrad.dtype import dtypes
from tinygrad.nn.onnx.ops.table import Host, op
from tinygrad.tensor import Tensor


@op("NonMaxSuppression", is_eager=True)
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Host | None = None,
    iou_threshold: Host | None = None,
    score_threshold: Host | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    a, b = boxes.chunk(2, dim=-1)
    corners = (a - b / 2, a + b / 2) if center_point_box else (a.minimum(b), a.maximum(b))
    boxes, rows = Tensor.cat(*corners, dim=-1).realize(), list[list[int]]()
    count, overlap = (0 if value is None else value.item() for value in (most, iou_threshold))
    passes = (
        scores > (-float("inf") if score_threshold is None else score_threshold.item())
    ).numpy()
    for image, label in itertools.product(*map(range, scores.shape[:2])) if count > 0 else ():
        if (found := passes[image, label].nonzero()[0]).size:
            kept = boxes[image][found].nms(scores[image, label][found], overlap).numpy()
            rows += ([image, label, int(box)] for box in found[kept[:count]])
    return Tensor(rows, dtype=dtypes.int64).reshape(len(rows), 3)


def _samples(
    start: Tensor, length: Tensor, bins: int, ratio: int, size: int
) -> tuple[list[tuple[Tensor, Tensor]], Tensor]:
    """Along one axis: both taps of each (box, bin, sample), and the samples in a box's bins."""
    width = (length / bins).reshape(-1, 1, 1)
    counts = width.full_like(ratio) if ratio > 0 else width.ceil().maximum(1)
    samples = Tensor.arange(ratio if ratio > 0 else int(counts.max().item()))
    within = Tensor.arange(bins).unsqueeze(1) + (samples + 0.5) / counts
    place = start.reshape(-1, 1, 1) + within * width
    is_used = (place >= -1) & (place <= size) & (samples < counts)
    place = place.clip(0, size - 1)
    below, above = place.floor(), (place.floor() + 1).minimum(size - 1)
    taps = (below, 1 - (place - below)), (above, place - below)
    return [(at.int().clip(0, size - 1), is_used.where(weight, 0)) for at, weight in taps], counts


@op("RoiAlign", is_eager=True)
def roi_align(
    x: Tensor,
    rois: Tensor,
    images: Tensor,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> Any:
    if not rois.shape[0]:
        return x.new_zeros(0, x.shape[1], output_height, output_width)
    is_shifted = opset >= 16 and coordinate_transformation_mode == "half_pixel"
    starts, ends = (rois.detach() * spatial_scale - 0.5 * is_shifted).chunk(2, dim=1)
    lengths = ends - starts if is_shifted else (ends - starts).maximum(1)
    rows, down = _samples(starts[:, 1], lengths[:, 1], output_height, sampling_ratio, x.shape[2])
    columns, across = _samples(
        starts[:, 0], lengths[:, 0], output_width, sampling_ratio, x.shape[3]
    )
    pixels, image = x.permute(0, 2, 3, 1), images.reshape(-1, 1, 1, 1, 1)
    corners = [
        pixels[image, i[..., None, None], j[:, None, None]]
        * (a[..., None, None] * b[:, None, None]).unsqueeze(-1)
        for (i, a), (j, b) in itertools.product(rows, columns)
    ]
    if mode == "max":
        return Tensor.stack(*corners).max((0, 3, 5)).permute(0, 3, 1, 2).cast(x.dtype)
    total = sum(corners[1:], corners[0]).sum((2, 4)) / (down * across).unsqueeze(-1)
    return total.permute(0, 3, 1, 2).cast(x.dtype)
