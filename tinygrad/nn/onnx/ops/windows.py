"""Convolution and pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from tinygrad.errors import ShapeError
from tinygrad.nn.onnx.ops.table import Host, Ints, along, ints, op
from tinygrad.tensor import Tensor

AutoPad: TypeAlias = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Pairs: TypeAlias = list[tuple[int, int]]


def _halves(total: int, auto_pad: AutoPad) -> tuple[int, int]:
    small = total // 2
    return (small, total - small) if auto_pad == "SAME_UPPER" else (total - small, small)


class Sliding:
    """The attributes that all these ops share, with their defaults filled in."""

    def __init__(self, kernel: Sequence[int], strides: Ints, dilations: Ints, pads: Ints) -> None:
        rank = len(kernel)
        self.kernel = tuple(kernel)
        self.strides, self.dilations = strides or (1,) * rank, dilations or (1,) * rank
        self.spans = [(k - 1) * d + 1 for k, d in zip(kernel, self.dilations, strict=True)]
        self.pairs = list(zip(pads[:rank], pads[rank:], strict=True)) or [(0, 0)] * rank

    def options(self, image: Sequence[int], auto_pad: AutoPad) -> dict[str, Any]:
        """As `Tensor` takes them."""
        pairs = self.pairs
        if auto_pad.startswith("SAME"):
            rows = zip(image, self.strides, self.spans, strict=True)
            totals = ((size - 1) // stride * stride + span - size for size, stride, span in rows)
            pairs = [_halves(max(0, total), auto_pad) for total in totals]
        padding = [amount for pair in reversed(pairs) for amount in pair]
        return {"stride": self.strides, "dilation": self.dilations, "padding": padding}


def kernel_of(w: Tensor, declared: Ints) -> Sequence[int]:
    if declared and declared != w.shape[2:]:
        raise ShapeError(f"the kernel_shape {declared} does not fit a weight of shape {w.shape}")
    return w.shape[2:]


@op("Conv")
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    sliding = Sliding(kernel_of(w, kernel_shape), strides, dilations, pads)
    return x.conv2d(w, bias, group, **sliding.options(x.shape[2:], auto_pad))


@op("ConvTranspose")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    own, rank = Sliding(kernel_of(w, kernel_shape), strides, dilations, pads), w.ndim - 2
    extras, pairs = output_padding or (0,) * rank, own.pairs
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[-rank:] or [
            n * s for n, s in zip(x.shape[2:], own.strides, strict=True)
        ]
        rows = zip(x.shape[2:], own.strides, own.spans, extras, wanted, strict=True)
        totals = [(n - 1) * stride + span + extra - size for n, stride, span, extra, size in rows]
        pairs = [_halves(total, auto_pad) if total >= 0 else (0, total) for total in totals]
    pairs = [(before, after - extra) for (before, after), extra in zip(pairs, extras, strict=True)]
    trimmed = [max(0, amount) for pair in reversed(pairs) for amount in pair]
    y = x.conv_transpose2d(w, None, group, own.strides, own.dilations, trimmed)
    if added := [(0, max(0, -after)) for _, after in pairs] * any(a < 0 for _, a in pairs):
        y = y.pad([None, None, *added])
    return y if bias is None else y + along(bias, 1, y.ndim)


@op("MaxPool", outputs=2)
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
    outputs: int,
) -> Any:
    image = x.shape[2:]
    options = Sliding(kernel_shape, strides, dilations, pads).options(image, auto_pad)
    found = x.max_pool2d(
        kernel_shape, ceil_mode=bool(ceil_mode), return_indices=outputs > 1, **options
    )
    if outputs == 1:
        return found
    y, places = found
    if storage_order:
        by_columns = Tensor.arange(math.prod(image)).reshape(image[::-1])
        places = by_columns.permute(*reversed(range(len(image)))).flatten()[places]
    planes = Tensor.arange(math.prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * len(image))
    return y, planes.long() * math.prod(image) + places


@op("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    options = Sliding(kernel_shape, strides, dilations, pads).options(x.shape[2:], auto_pad)
    if ceil_mode and count_include_pad and max(dilations, default=1) > 1:
        raise NotImplementedError(  # ONNX's own cases and ONNX Runtime divide by different counts
            "AveragePool cannot have ceil_mode, count_include_pad and dilations together"
        )
    counts_all = bool(count_include_pad) or not any(options["padding"])
    return x.avg_pool2d(
        kernel_shape, ceil_mode=bool(ceil_mode), count_include_pad=counts_all, **options
    )


@op("LpPool")
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    own = Sliding(kernel_shape, strides, dilations, pads)
    options = own.options(x.shape[2:], auto_pad)
    counts = x.avg_pool2d(kernel_shape, ceil_mode=bool(ceil_mode), **options).shape[2:]
    options["padding"][1::2] = [
        n + s for n, s in zip(options["padding"][1::2], own.strides[::-1], strict=True)
    ]
    means = (x.abs() ** p).avg_pool2d(kernel_shape, **options).shrink_to(None, None, *counts)
    return (means * math.prod(kernel_shape)) ** (1 / p)


@op("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(tuple(range(2, x.ndim)), keepdim=True)


@op("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.max(tuple(range(2, x.ndim)), keepdim=True)


@op("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return x.flatten(2).norm(p, 2).reshape(*x.shape[:2], *[1] * (x.ndim - 2))


@op("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Host | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    own = Sliding(kernel_shape, strides, (), pads)
    rows = zip(x.shape[2:], own.strides, own.spans, own.pairs, strict=True)
    image = [(count - 1) * stride + span - sum(pair) for count, stride, span, pair in rows]
    shape = (*x.shape[:2], *image) if output_shape is None else tuple(ints(output_shape))
    zeros = Tensor.zeros(math.prod(shape), dtype=x.dtype)
    return zeros.scatter(0, indices.flatten(), x.flatten()).reshape(shape)


@op("Col2Im")
def columns_to_image(
    x: Tensor,
    image_shape: Host,
    block_shape: Host,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    own = Sliding(ints(block_shape), strides, dilations, pads)
    padded = [size + sum(pair) for size, pair in zip(ints(image_shape), own.pairs, strict=True)]
    grid, rank = np.arange(math.prod(padded)).reshape(padded), len(padded)
    steps = tuple(slice(None, None, step) for step in (*own.strides, *own.dilations))
    places = np.lib.stride_tricks.sliding_window_view(grid, own.spans)[steps]
    index = np.moveaxis(places, range(rank), range(rank, 2 * rank)).reshape(-1)
    columns = x.reshape(x.shape[0], -1, index.size)
    image = Tensor.zeros(*columns.shape[:2], grid.size, dtype=x.dtype).index_add(2, index, columns)
    return image.unflatten(2, padded).pad([None, None, *((-a, -b) for a, b in own.pairs)])
