"""Pooling over the trailing axes of an image, as many as the kernel has. An int means two."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self

from tinygrad.dtype import index_dtype
from tinygrad.errors import DTypeError, ShapeError
from tinygrad.lazy.indices import check_range
from tinygrad.tensor import arguments
from tinygrad.tensor.arguments import Sizes, per_axis
from tinygrad.tensor.base import Base, Operand
from tinygrad.tensor.convert import flag
from tinygrad.tensor.windows import Slide, Windows, slides_of
from tinygrad.uop import build, composite
from tinygrad.uop.node import Shape, UOp
from tinygrad.uop.ops import Op


def _taps(spread: UOp, windows: Windows) -> tuple[int, ...]:
    """The axes that run through one window."""
    return tuple(range(len(spread.shape) - len(windows.counts), len(spread.shape)))


def _per_window(spread: UOp, combiner: Op, windows: Windows) -> UOp:
    taps = _taps(spread, windows)
    return build.reshape(build.reduce(spread, combiner, taps), spread.shape[: taps[0]])


def _places_of_best(spread: UOp, best: UOp, image: Shape, windows: Windows) -> UOp:
    """Where in the flattened image each window has its first maximum, or its first NaN."""
    dtype = index_dtype(math.prod(image))
    places = build.reshape(build.iota(math.prod(image), dtype), image)
    candidates = windows.over_padded(places, dtype.max, dtype.max)
    is_best = spread.eq(best) | spread.ne(spread)
    return _per_window(is_best.where(candidates, dtype.max), Op.MIN, windows)


class Pooling(Base):
    def _slides(
        self, op: str, kernel_size: Sizes, stride: Sizes | None, dilation: Sizes, padding: Sizes
    ) -> list[Slide]:
        rank = len(kernel_size) if isinstance(kernel_size, Sequence) else 2
        kernel = per_axis(op, kernel_size, rank, "kernel_size")
        stride = kernel if stride is None else stride
        return slides_of(op, self.shape, kernel, stride, dilation, padding)

    def max_pool2d(
        self,
        kernel_size: Sizes = (2, 2),
        stride: Sizes | None = None,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """The largest element of each window. The stride is the kernel's size unless given.

        With `return_indices`, also where each lies in its flattened image, for `max_unpool2d`.

        >>> Tensor([[1, 5, 2, 0], [3, 4, 8, 6]]).max_pool2d().tolist()
        [[5, 8]]
        """
        slides = self._slides("max_pool2d", kernel_size, stride, dilation, padding)
        windows, rank = Windows.of("max_pool2d", self.shape, slides, ceil_mode), len(slides)
        spread = windows.over_padded(self._value, self.dtype.min, self.dtype.min)
        shape, taps = spread.shape[:-rank], _taps(spread, windows)
        best = composite.first_max(spread, shape=shape + (1,) * rank, axes=taps)
        result = self._of(build.reshape(best, shape))
        if not flag("max_pool2d", return_indices, "return_indices"):
            return result
        return result, self._of(_places_of_best(spread, best, self.shape[-rank:], windows))

    def max_unpool2d(
        self,
        indices: Operand,
        kernel_size: Sizes = (2, 2),
        stride: Sizes | None = None,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        output_size: Sequence[int] | None = None,
    ) -> Self:
        """Put each maximum back where `max_pool2d` found it, with zeros elsewhere.

        `output_size` is the size of the image, or a whole shape that ends in it. Give it if the
        windows did not cover the image exactly.

        >>> best, places = Tensor([[1, 5, 2, 0], [3, 4, 8, 6]]).max_pool2d(return_indices=True)
        >>> best.max_unpool2d(places).tolist()
        [[0, 5, 0, 0], [0, 0, 8, 0]]
        """
        op = "max_unpool2d"
        places = self._operand(op, indices)
        slides = self._slides(op, kernel_size, stride, dilation, padding)
        arguments.same_device(op, self._node, places)
        if not places.dtype.is_int:
            raise DTypeError(f"{op}: the indices must be integers, not {places.dtype}")
        if places.shape != self.shape:
            raise ShapeError(f"{op}: indices of shape {places.shape} do not fit {self.shape}")
        lead, counts = self.shape[: -len(slides)], self.shape[-len(slides) :]
        covered = list(map(Slide.extent, slides, counts))
        given = arguments.new_shape(op, [covered if output_size is None else output_size])
        image = given[-len(slides) :]
        if len(given) not in (len(slides), self.ndim):
            raise ShapeError(f"{op}: the output_size {given} does not fit {self.shape}")
        for slide, size, exact in zip(slides, image, covered, strict=True):
            if abs(size - exact) >= slide.stride:
                raise ShapeError(f"{op}: pooling an image of size {image} does not give {counts}")
        flat = (*lead, math.prod(counts))
        zeros = build.expand(self._node.like(0), (*lead, math.prod(image)))
        check_range(op, places, math.prod(image))
        index, values = build.reshape(places, flat), build.reshape(self._value, flat)
        result = build.scatter(zeros, index, values, len(lead), None)
        return self._of(build.reshape(result, lead + image))

    def avg_pool2d(
        self,
        kernel_size: Sizes = (2, 2),
        stride: Sizes | None = None,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> Self:
        """The mean of each window. The stride is the kernel's size unless given.

        >>> Tensor([[1, 5, 2, 0], [3, 5, 8, 6]]).avg_pool2d().tolist()
        [[3.5, 4.0]]
        """
        slides = self._slides("avg_pool2d", kernel_size, stride, dilation, padding)
        windows = Windows.of("avg_pool2d", self.shape, slides, ceil_mode)

        def average(x: UOp) -> UOp:
            sums = _per_window(windows.over(x), Op.ADD, windows)
            if count_include_pad and not ceil_mode:
                return sums / math.prod(windows.kernel)
            ones = build.expand(x.like(1), x.shape[-len(slides) :])
            counted = windows.over_padded(ones, bool(count_include_pad), 0)
            return sums / _per_window(counted, Op.ADD, windows)

        return self._in_float(average)
