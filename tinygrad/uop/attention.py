"""The body of the attention composite: a block of queries at a time, so memory stays linear.

    softmax(q @ k.T) @ v   ->   concat(softmax(q[block] @ k.T) @ v for each block)

Each block is a checkpoint, so a gradient computes its scores again and holds no more than the
forward pass does. Blocks differ only in an offset, and so share their kernels.
"""

from __future__ import annotations

import math

from tinygrad.dtype import index_dtype
from tinygrad.uop import build
from tinygrad.uop.composite import body, call
from tinygrad.uop.node import UOp
from tinygrad.uop.recompute import checkpoint

BLOCK_SCORES = 1 << 21  # elements: with fewer, the launches and the scheduling start to show
MIN_BLOCK_ROWS = 128  # enough to pay for packing the keys
CAUSAL_LENGTHS = 4  # blocks skip the keys that they cannot see, in this many steps


@body
def attention(q: UOp, k: UOp, v: UOp, *bias: UOp, scale: float, causal: bool) -> UOp:
    axis, (queries, keys) = len(q.shape) - 2, (q.shape[-2], k.shape[-2])
    batch = math.prod(map(max, q.shape[:-2], k.shape[:-2]))
    rows = max(MIN_BLOCK_ROWS, BLOCK_SCORES // max(1, batch * keys))
    if queries < 2 * rows:
        return build.matmul(attention_weights(q, k, *bias, scale=scale, causal=causal), v)

    rows = -(-queries // -(-queries // rows))
    stretch = -(-keys // CAUSAL_LENGTHS) or 1
    blocks = []
    for first in range(0, queries, rows):
        count = min(rows, queries - first)
        seen = min(keys, -(-(first + count) // stretch) * stretch) if causal else keys
        start = build.immediate(first, index_dtype(max(queries, keys)))
        own_q = build.narrow(q, axis, start, count)
        own_k, own_v = (build.narrow(x, axis, 0, seen) for x in (k, v))
        own_bias = [_part(_part(term, -2, start, count), -1, 0, seen) for term in bias]
        weights = attention_weights(
            own_q, own_k, *own_bias, scale=scale, causal=causal, first_query=start
        )
        blocks.append(checkpoint(build.matmul(weights, own_v), [q, k, v, *bias]))
    return build.concat(blocks, axis)


def _part(bias: UOp, axis: int, start: build.Start, size: int) -> UOp:
    """An axis that is broadcast stays as it is."""
    if len(bias.shape) < -axis or bias.shape[axis] == 1:
        return bias
    return build.narrow(bias, len(bias.shape) + axis, start, size)


def attention_weights(
    q: UOp, k: UOp, *bias: UOp, scale: float, causal: bool, first_query: UOp | None = None
) -> UOp:
    last = len(q.shape) - 1
    scores = build.matmul(q, build.permute(k, (*range(last - 1), last, last - 1))) * scale
    for term in bias:
        scores = scores + term
    if causal:
        dtype = first_query.dtype if first_query else index_dtype(sum(scores.shape[-2:]))
        key, query = (build.positions(scores.shape, axis, dtype) for axis in (last, last - 1))
        scores = (key <= (query + first_query if first_query else query)).where(scores, -math.inf)
    return call("softmax", scores, axes=(last,), zero_if_masked=bool(bias))
