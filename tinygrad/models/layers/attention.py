"""The layer of attention that BERT, ViT and Whisper share."""

from __future__ import annotations

from tinygrad import Tensor, nn
from tinygrad.models.config import Config


def split_heads(x: Tensor, width: int) -> Tensor:
    """(batch, length, heads * width) -> (batch, heads, length, width)"""
    batch, length, total = x.shape
    return x.reshape(batch, length, total // width, width).transpose(1, 2)


def head_count(config: Config, name: str, width: int, default: int) -> int:
    """The option `name`, which must split `width` evenly."""
    heads = config.count(name, default)
    if width % heads:
        config.refuse(name, f"it must divide the width, {width}")
    return heads


class Attention:
    """Keys and values are projected in a step of their own, so that a decoder can keep them."""

    def __init__(
        self, width: int, heads: int, dropout: float = 0, bias: bool = True, key_bias: bool = True
    ) -> None:
        self.heads, self.dropout = heads, dropout
        self.q_proj = nn.Linear(width, width, bias)
        self.k_proj = nn.Linear(width, width, bias and key_bias)
        self.v_proj = nn.Linear(width, width, bias)
        self.out_proj = nn.Linear(width, width)

    def __call__(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.attend(x, *self.keys_and_values(x), mask)

    def keys_and_values(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each is (batch, heads, length, width of a head)."""
        width = x.shape[2] // self.heads
        return split_heads(self.k_proj(x), width), split_heads(self.v_proj(x), width)

    def attend(
        self,
        x: Tensor,
        keys: Tensor,
        values: Tensor,
        mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        queries = split_heads(self.q_proj(x), keys.shape[3])
        mixed = queries.scaled_dot_product_attention(keys, values, mask, self.dropout, is_causal)
        return self.out_proj(mixed.transpose(1, 2).flatten(2))
