"""The body of the attention composite."""

from __future__ import annotations

import math

from tinygrad.dtype import index_dtype
from tinygrad.uop import build
from tinygrad.uop.composite import body, call
from tinygrad.uop.node import UOp


@body
def attention(q: UOp, k: UOp, v: UOp, *bias: UOp, scale: float, causal: bool) -> UOp:
    return build.matmul(attention_weights(q, k, *bias, scale=scale, causal=causal), v)


def attention_weights(q: UOp, k: UOp, *bias: UOp, scale: float, causal: bool) -> UOp:
    last = len(q.shape) - 1
    scores = build.matmul(q, build.permute(k, (*range(last - 1), last, last - 1))) * scale
    for term in bias:
        scores = scores + term
    if causal:
        dtype = index_dtype(max(scores.shape))
        key, query = (build.positions(scores.shape, axis, dtype) for axis in (last, last - 1))
        scores = (key <= query).where(scores, -math.inf)
    return call("softmax", scores, axes=(last,), zero_if_masked=bool(bias))
