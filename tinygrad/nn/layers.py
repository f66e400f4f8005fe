"""Layers with weights. The weights have PyTorch's names and shapes, and start unmarked."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tinygrad.errors import DTypeError, ShapeError
from tinygrad.nn import checks
from tinygrad.tensor import Tensor


def initial(shape: Sequence[int], weight_shape: Sequence[int]) -> Tensor:
    """Uniform within `fan_in ** -0.5`, where the fan is that of the layer's weight."""
    bound = max(1, math.prod(weight_shape[1:])) ** -0.5
    return Tensor.uniform(shape, low=-bound, high=bound)


class Linear:
    """`x @ weight.T + bias`, over the last axis.

    >>> layer = nn.Linear(3, 5)
    >>> layer.weight.shape, layer(Tensor.ones(2, 3)).shape
    ((5, 3), (2, 5))
    """

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self.in_features = checks.count(self, "in_features", in_features)
        self.out_features = checks.count(self, "out_features", out_features)
        shape = (out_features, in_features)
        self.weight = initial(shape, shape)
        self.bias = initial(shape[:1], shape) if bias else None

    def __call__(self, x: Tensor) -> Tensor:
        checks.tensor(self, x)
        return x.linear(self.weight.transpose(), self.bias)


class Embedding:
    """A table with one row for each integer. It starts Glorot-uniform.

    The row `padding_idx` starts at zero, and looking it up gives it no gradient.

    >>> nn.Embedding(10, 4)(Tensor([[1, 2, 9]])).shape
    (1, 3, 4)
    """

    def __init__(self, vocab_size: int, embed_size: int, padding_idx: int | None = None) -> None:
        self.vocab_size = checks.count(self, "vocab_size", vocab_size)
        self.embed_size = checks.count(self, "embed_size", embed_size)
        self.weight = Tensor.glorot_uniform(vocab_size, embed_size)
        self.padding_idx = padding_idx
        if padding_idx is not None:
            row = checks.count(self, "padding_idx", padding_idx, least=-self.vocab_size)
            if row >= self.vocab_size:
                raise ShapeError(f"Embedding: padding_idx must be below {vocab_size}, not {row}")
            self.padding_idx = row % self.vocab_size
            is_padding = Tensor.arange(self.vocab_size).unsqueeze(1) == self.padding_idx
            self.weight = is_padding.where(0, self.weight).contiguous()

    def __call__(self, idx: Tensor) -> Tensor:
        checks.tensor(self, idx)
        if not idx.dtype.is_int:
            raise DTypeError(f"Embedding: expected integer indices, got {idx.dtype}")
        rows = self.weight._indexed("Embedding", idx)
        if self.padding_idx is None:
            return rows
        wide = idx if idx.dtype.itemsize >= 4 else idx.int()
        is_padding = wide == self.padding_idx
        if wide.dtype.min < 0:
            is_padding = is_padding | (wide == self.padding_idx - self.vocab_size)
        return is_padding.unsqueeze(-1).where(rows.detach(), rows)
