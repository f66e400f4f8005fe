"""The multi-head attention that BERT, ViT and Whisper share. Language models use attention.py."""

from __future__ import annotations

from tinygrad import Tensor, nn
from tinygrad.models.config import Config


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
        return self._split(self.k_proj(x)), self._split(self.v_proj(x))

    def attend(
        self,
        x: Tensor,
        keys: Tensor,
        values: Tensor,
        mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        queries = self._split(self.q_proj(x))
        mixed = queries.scaled_dot_product_attention(keys, values, mask, self.dropout, is_causal)
        return self.out_proj(mixed.transpose(1, 2).flatten(2))

    def _split(self, x: Tensor) -> Tensor:
        return x.unflatten(2, (self.heads, -1)).transpose(1, 2)
