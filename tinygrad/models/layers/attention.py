"""Attention: causal with a KV cache for language models, and a layer for BERT, ViT and Whisper."""

from __future__ import annotations

from tinygrad import Tensor, nn
from tinygrad.mesh import DeviceLike
from tinygrad.models.config import Config


def split_heads(x: Tensor, width: int) -> Tensor:
    """(batch, length, heads * width) -> (batch, heads, length, width)"""
    batch, length, total = x.shape
    return x.reshape(batch, length, total // width, width).transpose(1, 2)


class Cache:
    """One layer's keys and values. Positions that were never written are never read."""

    def __init__(self, heads: int, positions: int, width: int, device: DeviceLike) -> None:
        shape = (1, heads, positions, width)
        self.keys, self.values = (Tensor.empty(shape, dtype="float32", device=device) for _ in "kv")
        for part in (self.keys, self.values):
            (part if isinstance(device, str) else part.shard_(device, axis=1)).realize()

    def extend(self, key: Tensor, value: Tensor, at: int) -> tuple[Tensor, Tensor]:
        """Write from position `at`, in place, and give everything up to the last one written."""
        end = at + key.shape[2]
        self.keys[:, :, at:end] = key
        self.values[:, :, at:end] = value
        return self.keys[:, :, :end], self.values[:, :, :end]


def attend(
    query: Tensor, key: Tensor, value: Tensor, cache: Cache | None, at: int, dropout: float
) -> Tensor:
    """Each query looks at the keys up to its own position, which starts from the symbol `at`.

    The inputs are split into heads, and the result has them joined again.
    """
    batch, heads, length, width = query.shape
    mask = None
    if cache is not None:
        key, value = cache.extend(key, value, at)
        if length > 1:
            mask = Tensor.ones(length, at + length, dtype="bool", device=query.device).tril(at)
    mixed = query.scaled_dot_product_attention(
        key, value, mask, dropout, is_causal=cache is None, enable_gqa=True
    )
    return mixed.transpose(1, 2).reshape(batch, length, heads * width)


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
