"""Convolution, pooling and normalisation, in any number of spatial axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from tinygrad.dtype import DTypeLike
from tinygrad.errors import ShapeError
from tinygrad.tensor import arguments
from tinygrad.tensor.arguments import Axes, Sizes, either_spelling, many_axes, per_axis
from tinygrad.tensor.base import Operand
from tinygrad.tensor.products import Products, multiplied
from tinygrad.uop import build, composite
from tinygrad.uop.node import Shape, UOp


@dataclass(frozen=True)
class _Windows:
    """How a kernel slides over the trailing axes of an image."""

    kernel: Shape
    counts: Shape
    steps: build.Steps
    padding: list[tuple[int, int]]

    @staticmethod
    def of(
        op: str,
        shape: Shape,
        kernel: Shape,
        stride: Sizes,
        dilation: Sizes,
        padding: Sizes,
        ceil_mode: bool = False,
    ) -> _Windows:
        rank = len(kernel)
        if not 0 < rank <= len(shape):
            raise ShapeError(f"{op}: a kernel of size {kernel} does not fit shape {shape}")
        strides, dilations = (
            per_axis(op, stride, rank, "stride"),
            per_axis(op, dilation, rank, "dilation"),
        )
        amounts = arguments.integers(op, [padding], "padding") * (
            1 if isinstance(padding, Sequence) else rank
        )
        if len(amounts) not in (rank, 2 * rank):
            raise ShapeError(
                f"{op}: padding must be an int, or {rank} or {2 * rank} ints, not {padding}"
            )
        two_each = list(zip(amounts[-2::-2], amounts[::-2], strict=False))
        pairs = [(n, n) for n in amounts] if len(amounts) == rank else two_each
        counts = []
        for size, k, s, d, (before, after) in zip(
            shape[-rank:], kernel, strides, dilations, pairs, strict=True
        ):
            room = size + before + after - d * (k - 1) - 1
            count = (room + (s - 1) * ceil_mode) // s + 1
            # An extra window must still start inside the image or its leading padding.
            counts.append(count - (ceil_mode and (count - 1) * s >= size + before))
        if min(*counts, *kernel) < 1:
            raise ShapeError(
                f"{op}: a kernel of size {kernel} does not fit shape {shape} with padding {padding}"
            )
        steps = tuple(
            (s, d, before) for s, d, (before, _) in zip(strides, dilations, pairs, strict=True)
        )
        return _Windows(kernel, tuple(counts), steps, pairs)

    def over(self, x: UOp) -> UOp:
        """The windows, which read zeros outside of `x`."""
        return build.window(x, self.counts, self.kernel, self.steps)

    def over_padded(self, x: UOp, fill: float, beyond: float) -> UOp:
        """The windows, which read `fill` in the padding and `beyond` past its end."""
        x = build.pad(x, self.padding, fill)
        sizes = zip(x.shape[-len(self.kernel) :], self.counts, self.kernel, self.steps, strict=True)
        extra = [
            (0, max(0, (n - 1) * s + (k - 1) * d + 1 - size)) for size, n, k, (s, d, _) in sizes
        ]
        steps = tuple((stride, dilation, 0) for stride, dilation, _ in self.steps)
        return build.window(build.pad(x, extra, beyond), self.counts, self.kernel, steps)


class Networks(Products):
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

        Padding is an int, one per axis, or two per axis with the last axis first.
        """
        x, w = self._value, self._operand("conv2d", weight)
        arguments.same_device("conv2d", x, w)
        (groups,), rank = per_axis("conv2d", groups, 1, "groups"), len(w.shape) - 2
        problem = f"conv2d: cannot convolve {x.shape} with a weight of shape {w.shape}"
        if rank < 1 or len(x.shape) - rank not in (1, 2):
            raise ShapeError(
                f"{problem}: expected (batch, channels, *image) and (out, channels, *kernel)"
            )
        *batch, channels = x.shape[:-rank]
        if channels != w.shape[1] * groups or w.shape[0] % groups:
            raise ShapeError(
                f"{problem}: {channels} channels do not make {groups} group(s) of {w.shape[1]}, "
                f"for {w.shape[0]} outputs"
            )
        windows = _Windows.of("conv2d", x.shape, w.shape[2:], stride, dilation, padding)

        def convolve(x: UOp, w: UOp) -> UOp:
            n, g, c, o = range(4)
            places, taps = range(4, 4 + rank), range(4 + rank, 4 + 2 * rank)
            image = windows.over(
                build.reshape(x, (math.prod(batch), groups, w.shape[1], *x.shape[-rank:]))
            )
            filters = build.reshape(w, (groups, w.shape[0] // groups, *w.shape[1:]))
            result = build.contract(
                image, filters, (n, g, c, *places, *taps), (g, o, c, *taps), (n, g, o, *places)
            )
            return build.reshape(result, (*batch, w.shape[0], *windows.counts))

        result = self._of(multiplied(x, w, math.prod(w.shape[1:]), dtype, convolve))
        if bias is None:
            return result
        offsets = self._operand("conv2d", bias)
        if offsets.shape != w.shape[:1]:
            raise ShapeError(
                f"conv2d: a bias of shape {offsets.shape} does not fit {w.shape[0]} outputs"
            )
        arguments.same_device("conv2d", x, offsets)
        return result.add(self._of(build.reshape(offsets, (w.shape[0], *[1] * rank))))

    def _pooling(
        self,
        op: str,
        kernel_size: Sizes,
        stride: Sizes | None,
        dilation: Sizes,
        padding: Sizes,
        ceil_mode: bool,
    ) -> tuple[_Windows, tuple[int, ...], Shape]:
        """The windows, the axes of their taps, and the shape of the result."""
        rank = len(kernel_size) if isinstance(kernel_size, Sequence) else 2
        kernel = per_axis(op, kernel_size, rank, "kernel_size")
        windows = _Windows.of(
            op,
            self.shape,
            kernel,
            kernel if stride is None else stride,
            dilation,
            padding,
            ceil_mode,
        )
        return (
            windows,
            tuple(range(self.ndim, self.ndim + rank)),
            self.shape[:-rank] + windows.counts,
        )

    def max_pool2d(
        self,
        kernel_size: Sizes = (2, 2),
        stride: Sizes | None = None,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        ceil_mode: bool = False,
    ) -> Self:
        """The largest element of each window. The stride is the kernel's size unless given."""
        windows, taps, shape = self._pooling(
            "max_pool2d", kernel_size, stride, dilation, padding, ceil_mode
        )
        spread = windows.over_padded(self._value, self.dtype.min, self.dtype.min)
        return self._of(
            build.reshape(
                composite.call("first_max", spread, shape=shape + (1,) * len(taps), axes=taps),
                shape,
            )
        )

    def avg_pool2d(
        self,
        kernel_size: Sizes = (2, 2),
        stride: Sizes | None = None,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> Self:
        """The mean of each window. The stride is the kernel's size unless given."""
        windows, taps, shape = self._pooling(
            "avg_pool2d", kernel_size, stride, dilation, padding, ceil_mode
        )

        def average(x: UOp) -> UOp:
            sums = build.reshape(build.total(windows.over(x), taps), shape)
            if count_include_pad and not ceil_mode:
                return sums / math.prod(windows.kernel)
            ones = build.expand(x.like(1), x.shape[-len(taps) :])
            counts = build.total(
                windows.over_padded(ones, count_include_pad, 0), range(len(taps), 2 * len(taps))
            )
            return sums / build.reshape(counts, windows.counts)

        return self._in_float(average)

    @either_spelling
    def layernorm(self, axis: Axes = -1, eps: float = 1e-5) -> Self:
        """Shift and scale to mean 0 and variance 1 along `axis`."""
        axes = tuple(sorted(many_axes("layernorm", axis, self.shape)))
        return self._in_float(lambda x: composite.call("normalize", x, axes=axes, eps=float(eps)))

    @either_spelling
    def batchnorm(
        self,
        weight: Operand | None,
        bias: Operand | None,
        mean: Operand,
        invstd: Operand,
        axis: Sizes = 1,
    ) -> Self:
        """(self - mean) * invstd * weight + bias, where each of those runs along `axis`."""
        axes = many_axes("batchnorm", axis, self.shape)
        shape = tuple(size if a in axes else 1 for a, size in enumerate(self.shape))

        def along(operand: Operand) -> Any:
            node = self._operand("batchnorm", operand)
            if node.size != math.prod(shape):
                raise ShapeError(
                    f"batchnorm: shape {node.shape} does not fit axis {axis} of {self.shape}"
                )
            return self._of(build.reshape(node, shape))

        result: Self = (self - along(mean)) * (
            along(invstd) if weight is None else along(invstd) * along(weight)
        )
        return result if bias is None else result + along(bias)

    def sequential(self, layers: Iterable[Callable[[Any], Any]]) -> Any:
        """Pass this tensor through each layer in turn."""
        return functools.reduce(lambda x, layer: layer(x), layers, self)
