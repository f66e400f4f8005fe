"""Layers with weights. The weights have PyTorch's names and shapes, and start unmarked."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tinygrad.dtype import promote, widened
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


class LSTMCell:
    """One step of an LSTM: from an input and the pair `(h, c)`, zeros if absent, to the next pair.

    The weights stack the input, forget, cell and output gates, in that order.

    >>> cell = nn.LSTMCell(3, 5)
    >>> h, c = cell(Tensor.ones(2, 3))
    >>> cell(Tensor.ones(2, 3), (h, c))[0].shape
    (2, 5)
    """

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        self.input_size = checks.count(self, "input_size", input_size)
        self.hidden_size = checks.count(self, "hidden_size", hidden_size, least=1)
        from_input, from_hidden = (4 * hidden_size, input_size), (4 * hidden_size, hidden_size)
        self.weight_ih = initial(from_input, from_input)
        self.weight_hh = initial(from_hidden, from_hidden)
        self.bias_ih = initial(from_input[:1], from_input) if bias else None
        self.bias_hh = initial(from_hidden[:1], from_hidden) if bias else None

    def __call__(self, x: Tensor, hc: Sequence[Tensor] | None = None) -> tuple[Tensor, Tensor]:
        checks.tensor(self, x)
        if x.shape[-1:] != (self.input_size,):
            raise ShapeError(f"LSTMCell: shape {x.shape} does not end in {self.input_size}")
        shape = (*x.shape[:-1], self.hidden_size)
        if hc is None:
            hc = [Tensor.zeros(shape, device=x.device, dtype=self.weight_hh.dtype)] * 2
        if (found := [state.shape for state in hc]) != [shape, shape]:
            raise ShapeError(f"LSTMCell: expected h and c of shape {shape}, got {found}")
        h, c = hc
        gates = x.linear(self.weight_ih.transpose(), self.bias_ih)
        gates = gates + h.linear(self.weight_hh.transpose(), self.bias_hh)
        dtype = promote(gates.dtype, c.dtype)
        admit, keep, candidate, show = gates.cast(widened(dtype)).chunk(4, dim=-1)
        c = keep.sigmoid() * c + admit.sigmoid() * candidate.tanh()
        return (show.sigmoid() * c.tanh()).cast(dtype), c.cast(dtype)
