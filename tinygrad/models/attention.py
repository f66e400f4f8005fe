"""Causal self-attention, over a whole sequence or through a cache of keys and values."""

from __future__ import annotations

from tinygrad import Tensor
from tinygrad.mesh import DeviceLike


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
