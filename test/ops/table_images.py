"""Resizing and sampling images, and choosing among boxes."""

import numpy as np
import torch
import torch.nn.functional as F
from optable import INTS, Entry, Error, Input, Sample, exactly, floats, strided

IMAGE, VOLUME, MATRIX = floats(2, 2, 5, 6), floats(1, 2, 3, 4, 3), floats(3, 4)
GRID = floats(2, 3, 2, 2, low=-1.6, high=1.6)
PADDINGS = ("zeros", "border", "reflection")


def boxes(count):
    def draw(rng):
        corners = rng.integers(0, 8, (count, 2))
        return np.hstack([corners, corners + rng.integers(2, 8, (count, 2))]).astype(float)

    return Input(draw, has_gradient=False)


def nms(boxes, scores, threshold, size=None):
    def overlap(a, b):
        shared = (torch.minimum(a[2:], b[2:]) - torch.maximum(a[:2], b[:2])).clamp(0).prod()
        return shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared)

    kept = []
    for i in scores.argsort(descending=True, stable=True).tolist():
        if not any(overlap(boxes[i], boxes[j]) > threshold for j in kept):
            kept.append(i)
    return torch.tensor(kept if size is None else (kept + [-1] * size)[:size], dtype=torch.int64)


def resizing(mode, *options):
    return Entry(
        f"interpolate {mode}",
        [
            Sample(IMAGE, (7, 4), mode=mode),
            Sample(strided(2, 2, 5, 6), scale_factor=1.7, mode=mode),
            Sample(IMAGE, scale_factor=(0.5, 2), mode=mode),
            *(
                Sample(IMAGE, size, mode=mode, **{x: True})
                for x in options
                for size in ((2, 9), (1, 3))
            ),
        ],
        oracle=F.interpolate,
        errors=[
            Error(ValueError, IMAGE, mode=mode).saying("either"),
            Error(ValueError, IMAGE, 2, mode, scale_factor=2).saying("either"),
            Error(RuntimeError, IMAGE, mode=mode, scale_factor=0.1),
        ],
    )


def adaptive(name, *more):
    samples = [Sample(IMAGE, (3, 4)), Sample(strided(2, 5, 6), 1), Sample(IMAGE, (None, 9)), *more]
    errors = [Error(RuntimeError, floats(3), 1), Error(RuntimeError, IMAGE, (1, 2, 3))]
    return Entry(name, samples, oracle=getattr(F, name), errors=errors)


ENTRIES = [
    resizing("bilinear", "align_corners", "antialias"),
    resizing("bicubic", "align_corners", "antialias"),
    resizing("area"),
    Entry(
        "interpolate by a factor",
        [Sample(IMAGE, scale_factor=1.7, mode=mode) for mode in ("nearest", "nearest-exact")],
        oracle=F.interpolate,
        errors=[Error(ValueError, IMAGE, 2, "nearest", antialias=True)],
    ),
    adaptive("adaptive_avg_pool2d"),
    adaptive("adaptive_max_pool2d", Sample(IMAGE, (2, 4), return_indices=True)),
    Entry(
        "pixel_shuffle",
        [Sample(floats(2, 8, 2, 3), 2), Sample(strided(9, 1, 2), 3)],
        oracle=F.pixel_shuffle,
        fixed=[8],
        errors=[Error(RuntimeError, IMAGE, 2).saying("multiple of 4")],
        dtypes=INTS,
    ),
    Entry(
        "affine_grid",
        [Sample(floats(2, 2, 3), (2, 1, 3, 4)), Sample(strided(1, 3, 4), (1, 1, 2, 3, 2), True)],
        oracle=F.affine_grid,
        fixed=[2, 3],
        errors=[Error(RuntimeError, MATRIX, (1, 1, 2, 2))],
    ),
    Entry(
        "grid_sample",
        [
            *(
                Sample(IMAGE, GRID, mode, padding, bool((i + j) % 2))
                for i, mode in enumerate(("bilinear", "nearest"))
                for j, padding in enumerate(PADDINGS)
            ),
            Sample(VOLUME, floats(1, 2, 1, 2, 3, low=-1.2, high=1.2)),
        ],
        oracle=F.grid_sample,
        fixed=[2],
        errors=[
            Error(RuntimeError, IMAGE, IMAGE),
            Error(ValueError, IMAGE, GRID, "area"),
            Error(ValueError, IMAGE, GRID, padding_mode="wrap"),
        ],
    ),
    Entry(
        "grid_sample bicubic",
        [Sample(IMAGE, GRID, "bicubic", "reflection")],
        oracle=F.grid_sample,
        fixed=[2],
    ),
    Entry(
        "nms",
        [
            Sample(boxes(12), floats(12), 0.21),
            Sample(boxes(12), floats(12), 0.21, 9),
            Sample(exactly([[0.0, 0, 2, 2]] * 3), exactly([1.0, 1, 1]), 0.5),
            Sample(boxes(0), floats(0), 0.5),
        ],
        oracle=nms,
        fixed=[4],
        errors=[Error(RuntimeError, MATRIX, floats(4), 0.5)],
    ),
]
