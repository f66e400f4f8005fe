"""Layers with weights. The weights have PyTorch's names and shapes, and start unmarked."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tinygrad.errors import DTypeError, ShapeError
from tinygrad.tensor import Tensor


def _weight_and_bias(shape: Sequence[int], bias: bool) -> tuple[Tensor, Tensor | None]:
    bound = max(1, math.prod(shape[1:])) ** -0.5
    weight = Tensor.uniform(shape, low=-bound, high=bound)
    return weight, Tensor.uniform(shape[0], low=-bound, high=bound) if bias else None


class Linear:
    """`x @ weight.T + bias`, over the last axis."""

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self.weight, self.bias = _weight_and_bias((out_features, in_features), bias)

    def __call__(self, x: Tensor) -> Tensor:
        return x.linear(self.weight.transpose(), self.bias)


class Conv2d:
    """A convolution. `padding="same"` keeps the size of the image."""

    _RANK = 2

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] | str = 0,
        dilation: int | Sequence[int] = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        name = type(self).__name__
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ShapeError(
                f"{name}: {groups} groups do not divide {in_channels} and {out_channels} channels"
            )
        kernel = _each(kernel_size, self._RANK)
        if isinstance(padding, str):
            if padding != "same" or set(_each(stride, 1)) != {1}:
                raise ValueError(
                    f'{name}: only "same" at stride 1 is known, not {padding!r} at {stride}'
                )
            totals = [
                d * (k - 1) for k, d in zip(kernel, _each(dilation, len(kernel)), strict=True)
            ]
            padding = tuple(
                n for total in reversed(totals) for n in (total // 2, total - total // 2)
            )
        self.kernel_size, self.stride, self.padding = kernel, stride, padding
        self.dilation, self.groups = dilation, groups
        self.weight, self.bias = _weight_and_bias(
            (out_channels, in_channels // groups, *kernel), bias
        )

    def __call__(self, x: Tensor) -> Tensor:
        return x.conv2d(
            self.weight, self.bias, self.groups, self.stride, self.dilation, self.padding
        )


class Conv1d(Conv2d):
    _RANK = 1


def _each(value: int | Sequence[int], count: int) -> tuple[int, ...]:
    return tuple(value) if isinstance(value, Sequence) else (value,) * count


class Embedding:
    """A table with one row for each integer."""

    def __init__(self, vocab_size: int, embed_size: int) -> None:
        self.weight = Tensor.glorot_uniform(vocab_size, embed_size)

    def __call__(self, idx: Tensor) -> Tensor:
        if not idx.dtype.is_int:
            raise DTypeError(f"Embedding: expected integer indices, got {idx.dtype}")
        return self.weight[idx]
