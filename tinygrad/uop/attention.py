"""The body of the attention composite: a block of queries at a time, so memory stays linear.

    softmax(q @ k.T) @ v   ->   concat(softmax(q[block] @ k.T) @ v for each block)

Each block is a checkpoint, so a gradient computes its scores again and holds no more than the
forward pass does. Blocks differ only in an offset, and so share their kernels.
"""

from __future__ import annotations

import math

from tinygrad.dtype import index_dtype
from tinygrad.errors import CompilerError
from tinygrad.uop import build
from tinygrad.uop.composite import Composite, softmax
from tinygrad.uop.extent import at_most, is_fixed
from tinygrad.uop.node import Shape, UOp
from tinygrad.uop.recompute import checkpoint
from tinygrad.uop.symbol import is_symbolic, largest

BLOCK_SCORES = 1 << 21  # elements: with fewer, the launches and the scheduling start to show
MIN_BLOCK_ROWS = 128  # enough to pay for packing the keys
CAUSAL_LENGTHS = 4  # blocks skip the keys that they cannot see, in this many steps


class Attention(Composite):
    """It takes queries, keys and values first, and a device may have a kernel for it."""


def _block_rows(q: Shape, k: Shape) -> int:
    scores_per_row = math.prod(map(max, q[:-2], k[:-2])) * k[-2]
    return max(MIN_BLOCK_ROWS, BLOCK_SCORES // max(1, scores_per_row))


def is_blocked(q: Shape, k: Shape) -> bool:
    if is_fixed(*q, *k):
        return q[-2] >= 2 * _block_rows(q, k)
    batch = math.prod(a if b == 1 else b for a, b in zip(q[:-2], k[:-2], strict=True))
    scores = batch * q[-2] * k[-2]
    return not (at_most(scores, 2 * BLOCK_SCORES) or at_most(q[-2] + 1, 2 * MIN_BLOCK_ROWS))


@Attention
def attention_of_prefixes(
    q: UOp, k: UOp, v: UOp, queries: UOp, keys: UOp, *bias: UOp, scale: float, causal: bool
) -> UOp:
    """Only the first `queries` and `keys` count. The rest may hold anything."""
    is_key = build.iota(k.shape[-2], keys.dtype) < keys
    k, v = (build.reshape(is_key, (k.shape[-2], 1)).where(x, 0) for x in (k, v))
    mask = is_key.where(sum(bias, q.like(0)), -math.inf)
    return attention.body(q, k, v, mask, scale=scale, causal=causal)


@Attention
def attention(q: UOp, k: UOp, v: UOp, *bias: UOp, scale: float, causal: bool) -> UOp:
    axis, (queries, keys) = len(q.shape) - 2, (q.shape[-2], k.shape[-2])
    most_q, most_k = largest(q.shape), largest(k.shape)
    if not is_blocked(most_q, most_k):
        return build.matmul(attention_weights(q, k, *bias, scale=scale, causal=causal), v)
    if not is_fixed(*q.shape, *k.shape):
        raise CompilerError("the blocks of a long attention are counted as it is compiled")
    if is_symbolic([queries]):
        q, *terms = (_with_rows(x, queries, most_q[-2]) for x in (q, *bias))
        result = attention.body(q, k, v, *terms, scale=scale, causal=causal)
        return build.narrow(result, axis, 0, queries)

    block_count = -(-queries // _block_rows(most_q, most_k))
    rows = -(-queries // block_count)  # as even as can be
    skips = causal and not is_symbolic([keys])
    stretch = -(-most_k[-2] // CAUSAL_LENGTHS) or 1  # the keys that a block sees are a multiple
    blocks = []
    for first in range(0, queries, rows):
        count = min(rows, queries - first)
        seen = min(keys, -(-(first + count) // stretch) * stretch) if skips else keys
        start = build.immediate(first, index_dtype(queries + keys))
        own_q = build.narrow(q, axis, start, count)
        own_k, own_v = (build.narrow(x, axis, 0, seen) for x in (k, v))
        own_bias = [_part(_part(term, -2, start, count), -1, 0, seen) for term in bias]
        weights = attention_weights(
            own_q, own_k, *own_bias, scale=scale, causal=causal, first_query=start
        )
        blocks.append(checkpoint(build.matmul(weights, own_v), [q, k, v, *bias]))
    return build.concat(blocks, axis)


def _with_rows(x: UOp, rows: int, most: int) -> UOp:
    if x.shape[-2:-1] != (rows,):
        return x
    return build.place(x, [(0, 1)] * len(x.shape), (*x.shape[:-2], most, x.shape[-1]))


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
    return softmax(scores, axes=(last,), zero_if_masked=True)
