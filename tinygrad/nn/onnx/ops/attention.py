"""Attention and rotary embeddings, on axes (batch, head, place, width)."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np

from tinygrad.dtype import DType, dtypes
from tinygrad.nn.onnx.ops.norms import widened
from tinygrad.nn.onnx.ops.table import RULES, Ints, Value, along, as_tensor, op
from tinygrad.tensor import Tensor


def split_heads(x: Tensor, heads: int) -> Tensor:
    return x if x.ndim == 4 else x.unflatten(2, (heads, -1)).transpose(1, 2)


def join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def bias_of(mask: Tensor, like: Tensor) -> Tensor:
    return mask.where(0, -math.inf).cast(like.dtype) if mask.dtype is dtypes.bool else mask


def visible(places: Tensor, keys: int, before: int = -1, after: int = -1) -> Tensor | None:
    """The keys so near to the queries' `places`, which has a last axis of 1. -1 is no limit."""
    distance = Tensor.arange(keys) - places
    tests = [distance >= -before] * (before >= 0) + [distance <= after] * (after >= 0)
    return None if not tests else tests[0] & tests[-1]


def summed(like: Tensor, *masks: Tensor | None) -> Tensor | None:
    terms = [bias_of(mask, like) for mask in masks if mask is not None]
    return sum(terms[1:], terms[0]) if terms else None


def _with_scale(q: Tensor, scale: float | None) -> Tensor:
    """For `scaled_dot_product_attention`, which divides by the root of the width."""
    factor = 1 if scale is None else scale * math.sqrt(q.shape[-1])
    return q if math.isclose(factor, 1, rel_tol=2e-7) else widened(q) * factor


def _in_steps(
    q: Tensor, k: Tensor, bias: Tensor | None, scale: float | None, softcap: float
) -> list[Tensor]:
    """The scores: plain, capped, with the bias, and as weights."""
    k = k.repeat_interleave(q.shape[1] // k.shape[1], 1)
    plain = widened(q) @ widened(k).mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    capped = (plain / softcap).tanh() * softcap if softcap else plain
    biased = capped if bias is None else capped + bias
    is_blind = (biased == -math.inf).all(-1, keepdim=True)
    return [plain, capped, biased, is_blind.where(0, is_blind.where(0, biased).softmax(-1))]


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    scale: float | None,
    softcap: float = 0.0,
    is_causal: bool = False,
) -> Tensor:
    """Several heads of `q` may share one of `k` and `v`."""
    if softcap:
        places = Tensor.arange(q.shape[2]).unsqueeze(1)
        bias = summed(q, bias, visible(places, k.shape[2], after=0 if is_causal else -1))
        weights = _in_steps(q, k, bias, scale, softcap)[3]
        return (weights @ v.repeat_interleave(q.shape[1] // v.shape[1], 1)).cast(q.dtype)
    shares = q.shape[1] != k.shape[1]
    y = _with_scale(q, scale).scaled_dot_product_attention(k, v, bias, 0, is_causal, shares)
    return y.cast(q.dtype)


@op("Attention", outputs=4)
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    q_num_heads: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: DType | None = None,
    outputs: int,
) -> tuple[Tensor, ...]:
    q = split_heads(query, q_num_heads)
    k, v = (split_heads(x, kv_num_heads) for x in (key, value))
    offset: Any = 0 if lengths is None else along(lengths, 0, 4) - q.shape[2]
    if past_key is not None and past_value is not None:
        k, v, offset = past_key.cat(k, dim=2), past_value.cat(v, dim=2), past_key.shape[2]
    q, keys = q.double() if softmax_precision is dtypes.float64 else q, k.shape[2]
    if mask is not None and mask.shape[-1] != keys:
        mask = bias_of(mask, q).pad((0, keys - mask.shape[-1]), value=-math.inf)
    is_triangle = bool(is_causal) and lengths is None and past_key is None and outputs < 4
    after = -1 if is_triangle else 0 if is_causal else right_window_size
    near = visible(Tensor.arange(q.shape[2]).unsqueeze(1) + offset, keys, left_window_size, after)
    filled = None if lengths is None else Tensor.arange(keys) < along(lengths, 0, 4)
    bias = summed(q, mask, near, filled)
    y = attend(q, k, v, bias, scale, softcap, is_triangle).cast(query.dtype)
    results = (y if query.ndim == 4 else join_heads(y), k, v)
    if outputs < 4:
        return results
    return *results, _in_steps(q, k, bias, scale, softcap)[qk_matmul_output_mode].cast(query.dtype)


@op("fused.Attention")
def recognised_attention(
    q: Tensor,
    transposed: Tensor,
    v: Tensor,
    mask: Tensor | None,
    *factors: Value,
    powers: tuple[Ints, Ints, Ints],
    axis: int,
    hides_nan: bool,
    opset: int,
) -> Any:
    """softmax(q @ transposed + mask, axis) @ v, as `fusing.py` finds it, with no shape known.

    The factors, to their `powers`, scale `q`, `transposed` and their product, the last one first.
    """
    given, rank = iter(factors), q.ndim
    groups = [[(next(given), power) for power in own][::-1] for own in powers]
    fits = rank == transposed.ndim == v.ndim > 1 and axis in (-1, rank - 1) and q.dtype.is_float
    fits &= all(isinstance(x, np.ndarray) and x.size == 1 and x.ndim <= rank for x in factors)
    fits = fits and transposed.shape[-1] != 0
    if fits and mask is not None:
        batch = (a if b == 1 else b for a, b in zip(q.shape[:-2], transposed.shape, strict=False))
        sizes = zip(
            (*batch, q.shape[-2], transposed.shape[-1])[::-1], mask.shape[::-1], strict=False
        )
        fits = 0 < mask.ndim <= rank and all(own in (1, size) for size, own in sizes)
    if fits:
        scale = math.prod(np.float64(x.item()) ** power for own in groups for x, power in own)
        y = _with_scale(q, float(scale)).scaled_dot_product_attention(transposed.mT, v, mask)
        if hides_nan:  # one that came from the weights, and not from the values
            y = (y.isnan() & v.isfinite().all(-2, keepdim=True)).where(0, y)
        elif mask is not None:  # a softmax over nothing is NaN, and ours is 0
            y = (mask == -math.inf).all(-1, keepdim=True).where(math.nan, y)
        return y.cast(q.dtype)

    def scaled(x: Any, group: int) -> Any:
        for factor, power in groups[group]:
            x = RULES["Mul" if power == 1 else "Div"].function(x, as_tensor(factor))
        return x

    scores = scaled(scaled(q, 0) @ scaled(transposed, 1), 2)
    scores = scores if mask is None else scores + mask
    weights = RULES["Softmax"].function(scores, axis=axis, opset=opset)
    return (weights.isnan().where(0, weights) if hides_nan else weights) @ v


def rotated(x: Tensor, cos: Tensor, sin: Tensor, is_interleaved: bool) -> Any:
    """`cos` and `sin` are (batch, place, pair). The width beyond their pairs stays as it is."""
    pairs, cos, sin = cos.shape[-1], cos.unsqueeze(1), sin.unsqueeze(1)
    turned, axis = x[..., : 2 * pairs], -1 if is_interleaved else -2
    a, b = turned.unflatten(-1, (pairs, 2) if is_interleaved else (2, pairs)).unbind(axis)
    y = Tensor.stack(a * cos - b * sin, a * sin + b * cos, dim=axis).flatten(-2).cast(x.dtype)
    return y if 2 * pairs == x.shape[-1] else y.cat(x[..., 2 * pairs :], dim=-1)


@op("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    places: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = split_heads(x, num_heads)
    pairs = (rotary_embedding_dim or heads.shape[-1]) // 2
    cos, sin = ((own if places is None else own[places])[..., :pairs] for own in (cos, sin))
    y = rotated(heads, cos, sin, bool(interleaved))
    return y if x.ndim == 4 else join_heads(y)
