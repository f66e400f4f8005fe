"""Attention with its projections, and a transformer's layer, with PyTorch's weight names."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from tinygrad.dtype import BOOL
from tinygrad.errors import DTypeError, ShapeError
from tinygrad.nn import checks
from tinygrad.nn.layers import Linear
from tinygrad.nn.norms import LayerNorm
from tinygrad.tensor import Tensor
from tinygrad.tensor.convert import choice

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": Tensor.relu,
    "gelu": partial(Tensor.gelu, approximate="none"),
}


class MultiheadAttention:
    """Gives the output and the attention weights, which cost nothing unless they are used.

    Inputs are (length, batch, features), or with `batch_first` (batch, length, features), or
    (length, features). As in PyTorch, a bool mask is true where a query may *not* look, and a float
    mask is added to the scores.

    >>> x = Tensor.ones(5, 2, 8)
    >>> [y.shape for y in nn.MultiheadAttention(8, 2)(x, x, x)]
    [(5, 2, 8), (2, 5, 5)]
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
    ) -> None:
        self.embed_dim = size = checks.count(self, "embed_dim", embed_dim, least=1)
        self.num_heads = checks.count(self, "num_heads", num_heads, least=1)
        if size % num_heads:
            raise ShapeError(f"MultiheadAttention: {num_heads} heads do not divide {size} features")
        self.dropout, self.batch_first = checks.number(self, "dropout", dropout, 1), batch_first
        self.kdim = size if kdim is None else checks.count(self, "kdim", kdim)
        self.vdim = size if vdim is None else checks.count(self, "vdim", vdim)
        if self.kdim == self.vdim == size:
            self.in_proj_weight = Tensor.glorot_uniform(3 * size, size)
        else:
            self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (
                Tensor.glorot_uniform(size, n) for n in (size, self.kdim, self.vdim)
            )
        self.in_proj_bias = Tensor.zeros(3 * size) if bias else None
        self.out_proj = Linear(size, size, bias)
        self.out_proj.bias = Tensor.zeros(size) if bias else None

    def __call__(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        q, k, v = self._heads(query, key, value)
        (batch, heads, length, width), keys = q.shape, k.shape[2]
        terms = []
        if key_padding_mask is not None:
            padding = self._term(
                "key_padding_mask", key_padding_mask, (batch, keys)[3 - key.ndim :]
            )
            terms.append(padding.reshape(batch, 1, 1, keys))
        if attn_mask is not None:
            own = self._term("attn_mask", attn_mask, (length, keys), (batch * heads, length, keys))
            terms.append(own.reshape(batch, heads, length, keys) if own.ndim == 3 else own)
        mask, weights = sum(terms[1:], terms[0]) if terms else None, None
        if need_weights:
            scores = q @ k.mT / math.sqrt(width)
            scores = scores if mask is None else scores + mask.cast(scores.dtype)
            if is_causal:
                scores = scores.ones_like(dtype=BOOL).tril().where(scores, -math.inf)
            weights = scores.softmax(-1).dropout(self.dropout)
        if weights is not None and self.dropout and Tensor.training:
            mixed = weights @ v
        else:
            mixed = q.scaled_dot_product_attention(k, v, mask, self.dropout, is_causal)
        y = self.out_proj(mixed.transpose(1, 2).flatten(2))
        weights = weights.mean(1) if weights is not None and average_attn_weights else weights
        if query.ndim == 2:
            return y[0], None if weights is None else weights[0]
        return y if self.batch_first else y.transpose(0, 1), weights

    def _heads(self, *given: Tensor) -> list[Tensor]:
        """The projections, each as (batch, heads, length, width)."""
        for x in given:
            checks.tensor(self, x)
        sizes = self.embed_dim, self.kdim, self.vdim
        is_fit = {x.ndim for x in given} in ({2}, {3}) and tuple(
            x.shape[-1] for x in given
        ) == sizes
        if is_fit:
            q, k, v = (
                x[None] if x.ndim == 2 else x if self.batch_first else x.transpose(0, 1)
                for x in given
            )
        if not (is_fit and len(q) == len(k) and k.shape[:2] == v.shape[:2]):
            raise ShapeError(
                f"MultiheadAttention: expected one batch, a value for each key, and {sizes} "
                f"features, got {' and '.join(str(x.shape) for x in given)}"
            )
        if self.kdim == self.vdim == self.embed_dim:
            weights = list(self.in_proj_weight.chunk(3))
        else:
            weights = [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
        biases = [None] * 3 if self.in_proj_bias is None else self.in_proj_bias.chunk(3)
        split = self.num_heads, self.embed_dim // self.num_heads
        return [
            x.linear(weight.T, bias).unflatten(2, split).transpose(1, 2)
            for x, weight, bias in zip((q, k, v), weights, biases, strict=True)
        ]

    def _term(self, name: str, mask: Tensor, *shapes: tuple[int, ...]) -> Tensor:
        checks.tensor(self, mask)
        if mask.shape not in shapes:
            wanted = " or ".join(map(str, shapes))
            raise ShapeError(f"MultiheadAttention: {name} has shape {mask.shape}, not {wanted}")
        if mask.dtype.is_int:
            raise DTypeError(f"MultiheadAttention: {name} must be bool or float, not {mask.dtype}")
        return mask.where(-math.inf, 0.0) if mask.dtype is BOOL else mask


class TransformerEncoderLayer:
    """Self-attention and then two linear layers, each with a residual connection and a norm.

    `activation` is "relu", "gelu" or a function. Inputs and masks are as in `MultiheadAttention`.

    >>> nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)(Tensor.ones(2, 5, 8)).shape
    (2, 5, 8)
    """

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
    ) -> None:
        self.self_attn = MultiheadAttention(d_model, nhead, dropout, bias, batch_first=batch_first)
        self.linear1 = Linear(d_model, dim_feedforward, bias)
        self.linear2 = Linear(dim_feedforward, d_model, bias)
        self.norm1, self.norm2 = (LayerNorm(d_model, layer_norm_eps) for _ in range(2))
        if not bias:
            self.norm1.bias = self.norm2.bias = None
        if not callable(activation):
            names = tuple(_ACTIVATIONS)
            activation = _ACTIVATIONS[choice(type(self).__name__, activation, "activation", names)]
        self.activation, self.dropout, self.norm_first = activation, dropout, norm_first

    def __call__(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        def attend(x: Tensor) -> Tensor:
            masks = src_key_padding_mask, False, src_mask
            return self.self_attn(x, x, x, *masks, is_causal=is_causal)[0]

        def feed_forward(x: Tensor) -> Tensor:
            return self.linear2(self.activation(self.linear1(x)).dropout(self.dropout))

        x = src
        for block, norm in ((attend, self.norm1), (feed_forward, self.norm2)):
            x = x + block(norm(x) if self.norm_first else x).dropout(self.dropout)
            x = x if self.norm_first else norm(x)
        return x
