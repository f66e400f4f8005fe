"""Resizing images, sampling them at given places, and choosing among boxes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, Self

from tinygrad.dtype import BOOL, UINT8, index_dtype
from tinygrad.tensor.arguments import Sizes, integer, new_shape, per_axis
from tinygrad.tensor.base import Operand
from tinygrad.tensor.convert import choice, flag, real
from tinygrad.tensor.derived import sampling
from tinygrad.tensor.derived.basic import Basic, beside, in_common_float, places, require
from tinygrad.uop import build, composite, resizing
from tinygrad.uop.loop import Loop
from tinygrad.uop.node import UOp, const, scalar
from tinygrad.uop.ops import Op

_LINEAR = ("linear", "bilinear", "trilinear")
_MODES = (*_LINEAR, "bicubic", "area", "nearest", "nearest-exact")
_RANKS = {"bilinear": 2, "bicubic": 2, "trilinear": 3}


def _survivors(boxes: UOp, threshold: float) -> UOp:
    """Of boxes in falling order of score, with a row for each coordinate."""
    count, place = boxes.shape[1], build.positions((1, boxes.shape[1]), 1)

    def sides(x: UOp) -> list[UOp]:
        return [build.narrow(x, 0, row, 1) for row in range(4)]

    left, top, right, bottom = sides(boxes)
    areas, loop = (right - left) * (bottom - top), Loop(None)
    everything = build.on_device(build.expand(const(True, BOOL), place.shape), boxes.device)
    goes_on, best, is_alive = map(loop.carry, (const(True, BOOL), place.like(0), everything))
    own = sides(build.narrow(boxes, 1, best, 1))
    width = (right.apply(Op.MIN, own[2]) - left.apply(Op.MAX, own[0])).apply(Op.MAX, 0)
    height = (bottom.apply(Op.MIN, own[3]) - top.apply(Op.MAX, own[1])).apply(Op.MAX, 0)
    union = areas + build.narrow(areas, 1, best, 1) - width * height
    is_covered = (place > best) & (width * height / union > scalar(threshold, boxes.dtype))
    is_left = is_alive & is_covered.eq(False)
    following = build.reduce((is_left & (place > best)).where(place, count), Op.MIN, [1])
    following = build.reshape(following, ())
    loop.nexts = {goes_on: following < count, best: following, is_alive: is_left}
    return build.reshape(loop.close().lasts[is_alive], (count,))


class Images(Basic):
    def interpolate(
        self,
        size: Sizes | None = None,
        mode: str = "linear",
        align_corners: bool | None = False,
        *,
        scale_factor: float | Sequence[float] | None = None,
        antialias: bool = False,
    ) -> Self:
        """Resize the last `len(size)` axes. One number is for all after the batch and the channels.

        `mode` is "linear" (also "bilinear" or "trilinear"), "bicubic", "area", "nearest" or
        "nearest-exact". `align_corners` keeps the centres of the outermost elements in place,
        instead of their edges, and `antialias` widens the filter as the image shrinks.

        >>> Tensor([0.0, 4.0]).interpolate((4,)).tolist()
        [0.0, 1.0, 3.0, 4.0]
        """
        op, mode = "interpolate", choice("interpolate", mode, "mode", _MODES)
        corners, smooths = (
            flag(op, align_corners or 0, "align_corners"),
            flag(op, antialias, "antialias"),
        )
        if (corners or smooths) and mode not in (*_LINEAR, "bicubic"):
            raise ValueError(f"{op}: align_corners and antialias have no meaning in mode {mode}")
        if (size is None) == (scale_factor is None):
            raise ValueError(f"{op}: pass either a size or a scale_factor")
        given: Any = scale_factor if size is None else size
        rank = (
            len(given) if isinstance(given, Sequence) else _RANKS.get(mode, max(self.ndim - 2, 1))
        )
        is_fit = 0 < rank <= self.ndim and 0 not in self.shape[-rank:]
        require(op, is_fit, f"{rank} axes to resize, none of them empty", self)
        factors: Sequence[float | None] = [None] * rank
        if size is None:
            own = [
                real(op, x, "a scale_factor")
                for x in (given if isinstance(given, Sequence) else [given] * rank)
            ]
            factors, size = (
                own,
                [math.floor(n * x) for n, x in zip(self.shape[-rank:], own, strict=True)],
            )
        sizes = per_axis(op, size, rank, "size")

        is_nearest = mode.startswith("nearest")
        dtype, (x,) = (self.dtype, [self]) if is_nearest else in_common_float(op, self)
        for axis, new, factor in zip(
            range(self.ndim - rank, self.ndim), sizes, factors, strict=True
        ):
            factor = None if factor is None or corners or new == x.shape[axis] * factor else factor
            if is_nearest and factor is None:
                x = beside(x, resizing.nearest(x._value, axis, new, mode == "nearest-exact"))
            elif mode in _LINEAR and factor is None and not smooths:
                x = beside(x, resizing.linear(x._value, axis, new, corners))
            elif mode == "area":
                x = sampling.averaged(x, axis, new)
            else:
                x = sampling.resampled(x, axis, new, factor, mode, corners, smooths)
        found: Self = x.round().clip(0, 255) if self.dtype is UINT8 and not is_nearest else x
        return found.cast(UINT8 if self.dtype is UINT8 else dtype)

    def _pooled_sizes(self, op: str, output_size: Any) -> tuple[int, ...]:
        require(op, self.ndim >= 2 and 0 not in self.shape[-2:], "an image", self)
        if isinstance(output_size, Sequence) and len(output_size) == 2:
            pairs = zip(output_size, self.shape[-2:], strict=True)
            output_size = [own if size is None else size for size, own in pairs]
        return per_axis(op, output_size, 2, "output_size")

    def adaptive_avg_pool2d(self, output_size: int | Sequence[int | None]) -> Self:
        """The means of so many windows that cover the image evenly. None keeps a size.

        >>> Tensor([[1.0, 2.0, 6.0]]).adaptive_avg_pool2d((1, 2)).tolist()
        [[1.5, 4.0]]
        """
        return self.interpolate(self._pooled_sizes("adaptive_avg_pool2d", output_size), "area")

    def adaptive_max_pool2d(
        self, output_size: int | Sequence[int | None], return_indices: bool = False
    ) -> Any:
        """The same for maxima, and on request where each lies in its flattened image.

        >>> Tensor([[1.0, 2.0, 6.0]]).adaptive_max_pool2d((1, 2)).tolist()
        [[2.0, 6.0]]
        """
        op = "adaptive_max_pool2d"
        sizes, (*batch, height, width) = self._pooled_sizes(op, output_size), self.shape
        rows, columns = (
            sampling.windows(self, *pair)[0] for pair in zip((height, width), sizes, strict=True)
        )
        flat = (rows[:, None, :, None] * width + columns[None, :, None, :]).flatten(2)
        spread = sampling.picked(self.flatten(-2), self.ndim - 2, flat)._value
        axes = (self.ndim,)
        best = composite.first_max(spread, shape=(*batch, *sizes, 1), axes=axes)
        found = self._of(best).squeeze(-1)
        if not flag(op, return_indices, "return_indices"):
            return found
        taps = composite.position_of_best(spread, Op.MAX, axes)
        index = build.gather(build.expand(flat._value, spread.shape), taps, self.ndim)
        return found, self._of(index).squeeze(-1)

    def pixel_shuffle(self, upscale_factor: int) -> Self:
        """Turn each run of `upscale_factor ** 2` channels into one, with so many more pixels.

        >>> Tensor([1, 2, 3, 4]).reshape(4, 1, 1).pixel_shuffle(2).tolist()
        [[[1, 2], [3, 4]]]
        """
        op, r = "pixel_shuffle", integer("pixel_shuffle", upscale_factor, "upscale_factor")
        is_fit = r > 0 and self.ndim >= 3 and self.shape[-3] % (r * r) == 0
        require(op, is_fit, f"a positive factor, and a multiple of {r * r} channels", self)
        *batch, channels, height, width = self.shape
        x: Any = self.reshape(*batch, channels // (r * r), r, r, height, width)
        moved = x.movedim((-4, -3), (-3, -1))
        found: Self = moved.reshape(*batch, channels // (r * r), height * r, width * r).clone()
        return found

    def affine_grid(self, size: Sequence[int], align_corners: bool | None = False) -> Self:
        """The grid at which `grid_sample` gives an image of `size` under these affine maps.

        >>> Tensor([[[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]]).affine_grid((1, 1, 1, 2)).tolist()
        [[[[-0.5, 0.0], [0.5, 0.0]]]]
        """
        op, corners = "affine_grid", flag("affine_grid", align_corners or 0, "align_corners")
        dtype, (theta,) = in_common_float(op, self)
        shape = new_shape(op, [size])
        rank = len(shape) - 2
        is_fit = rank > 0 and theta.shape == (shape[0], rank, rank + 1)
        require(op, is_fit, f"a map of {rank} by {rank + 1} for each image of {shape}", self)
        *slopes, grid = theta.reshape(shape[0], *[1] * rank, rank, rank + 1).unbind(-1)
        for axis, (slope, n) in enumerate(zip(slopes, reversed(shape), strict=False)):
            line = (2 * places(theta, n) + 1 - n).cast(theta.dtype) / max(1, n - corners)
            grid = grid + slope * line.reshape(n, *[1] * (axis + 1))
        found: Self = grid.cast(dtype)
        return found

    def grid_sample(
        self,
        grid: Operand,
        mode: str = "bilinear",
        padding_mode: str = "zeros",
        align_corners: bool | None = False,
    ) -> Self:
        """Read images at the places (x, y) or (x, y, z) in `grid`, which run from -1 to 1.

        `mode` is "bilinear", "bicubic" or "nearest", and `padding_mode` is "zeros", "border" or
        "reflection".

        >>> Tensor([[[[2.0, 4.0]]]]).grid_sample(Tensor([[[[0.0, 0.0], [1.0, 0.0]]]])).tolist()
        [[[[3.0, 2.0]]]]
        """
        op, corners = "grid_sample", flag("grid_sample", align_corners or 0, "align_corners")
        choice(op, mode, "mode", ("bilinear", "bicubic", "nearest"))
        choice(op, padding_mode, "padding_mode", ("zeros", "border", "reflection"))
        dtype, (x, at) = in_common_float(op, self, grid)
        is_fit = at.ndim == x.ndim > 2 and (at.shape[0], at.shape[-1]) == (x.shape[0], x.ndim - 2)
        require(op, is_fit and 0 not in x.shape[2:], "images, and a grid of places in each", x, at)
        (batch, channels, *image), count = x.shape, math.prod(at.shape[1:-1])
        lines = at.reshape(batch, 1, count, len(image)).unbind(-1)[::-1]
        taps = [
            sampling.taps_at(*pair, mode, padding_mode, corners)
            for pair in zip(lines, image, strict=True)
        ]
        flat, total = x.reshape(batch, channels, size := math.prod(image))._value, x.new_zeros(())
        for corner in itertools.product(*taps):
            index, is_inside = (
                beside(x, const(0, index_dtype(size))),
                beside(x, const(True, BOOL)),
            )
            for (place, _), n in zip(corner, image, strict=True):
                index, is_inside = index * n + place, (place >= 0) & (place < n) & is_inside
            index = is_inside.where(index, size).expand(batch, channels, count)  # which reads 0
            read = beside(x, build.gather(flat, index._value, 2))
            total = read * math.prod(weight for _, weight in corner) + total
        found: Self = total.reshape(batch, channels, *at.shape[1:-1]).cast(dtype)
        return found

    def nms(self, scores: Operand, iou_threshold: float, size: int | None = None) -> Self:
        """The boxes (x1, y1, x2, y2) that no better one overlaps by more than the threshold.

        It gives their positions, the best first. With a `size`, they are cut or filled with -1 to
        it, and the op works under `TinyJit`.

        >>> Tensor([[0, 0, 4, 4], [0, 0, 4, 3], [5, 5, 6, 6]]).nms([0.5, 0.9, 0.1], 0.5).tolist()
        [1, 2]
        """
        _, (boxes, own) = in_common_float("nms", self.detach(), scores)
        is_fit = own.ndim == 1 and boxes.shape == (*own.shape, 4)
        require("nms", is_fit, "4 sides and a score for each box", boxes, own)
        threshold, order = real("nms", iou_threshold, "iou_threshold"), own.argsort(descending=True)
        if size is None:
            self._check_readable("nms")
        ordered = boxes[order].T.reshape(4, len(own)).contiguous()
        is_kept = beside(boxes, _survivors(ordered._value, threshold)) if len(own) else order > 0
        found: Self = order.masked_select(is_kept, size, -1)
        return found
