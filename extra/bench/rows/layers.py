"""Kernels of a transformer other than its products: attention, softmax, a norm and a look-up."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from extra.bench.rows.base import Array
from extra.bench.rows.kernel import Function, KernelRow, Shape, spell

EPSILON = 1e-5


def _numpy_softmax(x: Array) -> Array:
    result: Array = x - x.max(-1, keepdims=True)
    np.exp(result, out=result)
    result /= result.sum(-1, keepdims=True)
    return result


def jax_causal_attention(query: Any, key: Any, value: Any) -> Any:
    import jax

    length, width = query.shape[-2:]
    scores = (query / math.sqrt(width)) @ key.swapaxes(-1, -2)
    return (
        jax.nn.softmax(jax.numpy.where(jax.numpy.tri(length, dtype=bool), scores, -np.inf)) @ value
    )


def jax_layernorm(x: Any, weight: Any, bias: Any) -> Any:
    import jax

    centred = x - x.mean(-1, keepdims=True)
    variance = (centred * centred).mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt(variance + EPSILON) * weight + bias


@dataclass(frozen=True)
class CausalAttention(KernelRow):
    batch: int
    heads: int
    length: int
    width: int

    @property
    def name(self) -> str:
        return f"attention causal {spell(self.shapes()[0])}"

    def shapes(self) -> list[Shape]:
        return [(self.batch, self.heads, self.length, self.width)] * 3

    def function(self, library: str) -> Function:
        if library == "numpy":
            mask = np.triu(np.full((self.length, self.length), -np.inf, np.float32), 1)
            scale = 1 / math.sqrt(self.width)
            return lambda q, k, v: _numpy_softmax((q * scale) @ k.swapaxes(-1, -2) + mask) @ v
        if library == "torch":
            from torch.nn.functional import scaled_dot_product_attention

            return lambda q, k, v: scaled_dot_product_attention(q, k, v, is_causal=True)
        if library == "jax":
            return jax_causal_attention
        return lambda q, k, v: q.scaled_dot_product_attention(k, v, is_causal=True)

    def flops_and_bytes(self) -> tuple[int, int]:
        """Two products, over only the half of the scores that the mask keeps."""
        size = math.prod(self.shapes()[0])
        return 2 * size * (self.length + 1), 4 * 4 * size


@dataclass(frozen=True)
class Softmax(KernelRow):
    rows: int
    columns: int

    @property
    def name(self) -> str:
        return f"softmax {self.rows}x{self.columns}"

    def shapes(self) -> list[Shape]:
        return [(self.rows, self.columns)]

    def function(self, library: str) -> Function:
        if library == "jax":
            import jax

            return lambda x: jax.nn.softmax(x)
        return _numpy_softmax if library == "numpy" else lambda x: x.softmax(-1)

    def flops_and_bytes(self) -> tuple[int, int]:
        return 0, 2 * 4 * self.rows * self.columns


def _numpy_norm_gelu(x: Array, weight: Array, bias: Array) -> Array:
    y = x - x.mean(-1, keepdims=True)
    y /= np.sqrt((y * y).mean(-1, keepdims=True) + EPSILON)
    y *= weight
    y += bias
    result: Array = 0.5 * y * (1 + np.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y * y * y)))
    return result


@dataclass(frozen=True)
class LayerNormGelu(KernelRow):
    """With a weight and a bias, and the tanh form of GELU."""

    rows: int
    columns: int

    @property
    def name(self) -> str:
        return f"layernorm + gelu {self.rows}x{self.columns}"

    def shapes(self) -> list[Shape]:
        return [(self.rows, self.columns), (self.columns,), (self.columns,)]

    def function(self, library: str) -> Function:
        if library == "numpy":
            return _numpy_norm_gelu
        if library == "torch":
            from torch.nn.functional import gelu, layer_norm

            return lambda x, w, b: gelu(layer_norm(x, w.shape, w, b, EPSILON), approximate="tanh")
        if library == "jax":
            import jax

            return lambda x, w, b: jax.nn.gelu(jax_layernorm(x, w, b))
        return lambda x, w, b: (x.layernorm(eps=EPSILON) * w + b).gelu()

    def flops_and_bytes(self) -> tuple[int, int]:
        return 0, 2 * 4 * (self.rows + 1) * self.columns


@dataclass(frozen=True)
class Embedding(KernelRow):
    tokens: int
    vocabulary: int
    width: int

    tolerance = 0

    @property
    def name(self) -> str:
        return f"embedding {self.tokens} of {self.vocabulary}x{self.width}"

    def shapes(self) -> list[Shape]:
        return [(self.vocabulary, self.width), (self.tokens,)]

    def make_inputs(self) -> list[Array]:
        rng, (table, tokens) = np.random.default_rng(0), self.shapes()
        return [
            rng.random(table, np.float32),
            rng.integers(self.vocabulary, size=tokens, dtype=np.int32),
        ]

    def function(self, library: str) -> Function:
        if library == "numpy":
            return lambda table, tokens: table.take(tokens, axis=0)
        if library == "torch":
            from torch.nn.functional import embedding

            return lambda table, tokens: embedding(tokens, table)
        return lambda table, tokens: table[tokens]

    def flops_and_bytes(self) -> tuple[int, int]:
        return 0, 4 * self.tokens * (2 * self.width + 1)
