"""Convolution and its transpose, in any number of spatial axes.

The first is a contraction over the windows of an image. The second contracts into windows, and
then adds each back to its place.
"""

from __future__ import annotations

import math
from typing import Any, Self

from tinygrad.dtype import DTypeLike
from tinygrad.errors import ShapeError
from tinygrad.tensor import arguments
from tinygrad.tensor.arguments import Sizes, either_spelling, per_axis
from tinygrad.tensor.base import Base, Operand
from tinygrad.tensor.elementwise import binary
from tinygrad.tensor.products import multiplied
from tinygrad.tensor.windows import Windows, slides_of
from tinygrad.uop import build
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import Op


def _labels(rank: int) -> tuple[build.Labels, build.Labels, build.Labels]:
    """Of the windows, the filters and the features, each with its channels cut into groups."""
    batch, group, channel, feature = range(4)
    places, taps = range(4, 4 + rank), range(4 + rank, 4 + 2 * rank)
    return (
        (batch, group, channel, *places, *taps),
        (group, feature, channel, *taps),
        (batch, group, feature, *places),
    )


def _grouped(x: UOp, w: UOp, groups: int) -> tuple[UOp, UOp]:
    """The image with one batch axis, and both with an axis for the groups."""
    rank = len(w.shape) - 2
    *batch, channels = x.shape[:-rank]
    image = build.reshape(x, (math.prod(batch), groups, channels // groups, *x.shape[-rank:]))
    return image, build.reshape(w, (groups, w.shape[0] // groups, *w.shape[1:]))


class Convolution(Base):
    def _filters(self, op: str, weight: Operand, groups: int, is_transposed: bool) -> UOp:
        w = self._operand(op, weight)
        arguments.same_device(op, self._node, w)
        rank = len(w.shape) - 2
        problem = f"{op}: cannot convolve {self.shape} with a weight of shape {w.shape}"
        if rank < 1 or self.ndim - rank not in (1, 2):
            layout = "channels, out" if is_transposed else "out, channels"
            raise ShapeError(
                f"{problem}: expected (batch, channels, *image) and ({layout}, *kernel)"
            )
        if arguments.integer(op, groups, "groups") < 1 or w.shape[0] % groups:
            raise ShapeError(f"{problem}: its first axis does not make {groups} groups")
        channels = self.shape[-rank - 1]
        wanted = w.shape[0] if is_transposed else w.shape[1] * groups
        if channels != wanted:
            raise ShapeError(
                f"{problem}: in {groups} group(s) it takes {wanted} channels, not {channels}"
            )
        return w

    def _biased(self, op: str, bias: Operand | None, rank: int) -> Self:
        if bias is None:
            return self
        offsets, outputs = self._operand(op, bias), self.shape[-rank - 1]
        if offsets.shape != (outputs,):
            raise ShapeError(
                f"{op}: a bias of shape {offsets.shape} does not fit {outputs} outputs"
            )
        arguments.same_device(op, self._node, offsets)
        return binary(self, "add", Op.ADD, self._of(build.reshape(offsets, (outputs, *[1] * rank))))

    @either_spelling
    def conv2d(
        self,
        weight: Operand,
        bias: Operand | None = None,
        groups: int = 1,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        dtype: DTypeLike | None = None,
    ) -> Self:
        """Convolve (batch, channels, *image) with a weight (out, channels / groups, *kernel).

        The image may have any number of axes, and the batch may be left out. Padding is an int,
        one per axis, or two per axis with the last axis first.

        >>> Tensor([[[1, 2, 3, 4]]]).conv2d(Tensor([[[1, 10]]])).tolist()
        [[[21, 32, 43]]]
        """
        op = "conv2d"
        w = self._filters(op, weight, groups, is_transposed=False)
        rank = len(w.shape) - 2
        slides = slides_of(op, self.shape, w.shape[2:], stride, dilation, padding)
        windows = Windows.of(op, self.shape, slides)

        def convolve(x: UOp, w: UOp) -> UOp:
            image, filters = _grouped(x, w, groups)
            features = build.contract(windows.over(image), filters, *_labels(rank))
            return build.reshape(features, (*x.shape[: -rank - 1], w.shape[0], *windows.counts))

        result = multiplied((self._value, w), math.prod(w.shape[1:]), dtype, convolve)
        return self._of(result)._biased(op, bias, rank)

    def image_conv2d(self, *args: Any, **kwargs: Any) -> Self:
        """The same as `conv2d`.

        >>> Tensor.ones(1, 1, 2, 3).image_conv2d(Tensor.ones(1, 1, 2, 2)).tolist()
        [[[[4.0, 4.0]]]]
        """
        return self.conv2d(*args, **kwargs)

    @either_spelling
    def conv_transpose2d(
        self,
        weight: Operand,
        bias: Operand | None = None,
        groups: int = 1,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        dtype: DTypeLike | None = None,
    ) -> Self:
        """The transpose of `conv2d`, for a weight of shape (channels, out / groups, *kernel).

        `padding` trims the result, and `output_padding` lengthens the end of each of its axes.

        >>> Tensor([[[1, 2]]]).conv_transpose2d(Tensor([[[1, 10]]]), stride=2).tolist()
        [[[1, 10, 2, 20]]]
        """
        op = "conv_transpose2d"
        w = self._filters(op, weight, groups, is_transposed=True)
        rank = len(w.shape) - 2
        slides = slides_of(op, self.shape, w.shape[2:], stride, dilation, padding)
        extras = per_axis(op, output_padding, rank, "output_padding", least=0)
        windows, sizes = Windows(slides, self.shape[-rank:]), []
        for slide, count, extra in zip(slides, windows.counts, extras, strict=True):
            if extra >= max(slide.stride, slide.dilation):
                raise ShapeError(
                    f"{op}: output_padding {extras} must be less than the stride or the dilation"
                )
            sizes.append(slide.extent(count) + extra)
        if any(size < 1 for size in (*windows.counts, *sizes)):
            raise ShapeError(f"{op}: shape {self.shape} would give an image of size {tuple(sizes)}")

        def spread(x: UOp, w: UOp) -> UOp:
            features, filters = _grouped(x, w, groups)
            parts = build.contract(features, filters, *reversed(_labels(rank)))
            image = build.fold(parts, windows.steps, (*parts.shape[:3], *sizes))
            return build.reshape(image, (*x.shape[: -rank - 1], groups * w.shape[1], *sizes))

        terms = w.shape[0] // groups * math.prod(windows.kernel)
        return self._of(multiplied((self._value, w), terms, dtype, spread))._biased(op, bias, rank)
