"""The body of the attention composite: a block of queries at a time, so memory stays linear.

    softmax(q @ k.T) @ v   ->   concat(softmax(q[block] @ k.T) @ v for each block)

Each block is a checkpoint, so a gradient computes its scores again and holds no more than the
forward pass does. Blocks differ only in an offset, and so share their kernels.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tinygrad.dtype import UINT32, index_dtype
from tinygrad.errors import CompilerError
from tinygrad.uop import build
from tinygrad.uop.composite import Composite, softmax
from tinygrad.uop.extent import SPREAD, at_most, is_fixed, present
from tinygrad.uop.node import Shape, UOp, broadcast, const
from tinygrad.uop.ops import Op
from tinygrad.uop.recompute import checkpoint
from tinygrad.uop.symbol import is_symbolic, largest

BLOCK_SCORES = 1 << 21  # elements: with fewer, the launches and the scheduling start to show
MIN_BLOCK_ROWS = 128  # enough to pay for packing the keys
CAUSAL_LENGTHS = 4  # blocks skip the keys that they cannot see, in this many steps


class Attention(Composite):
    """It takes queries, keys and values first, and a device may have a kernel for it.

    Its *terms* follow: any biases, and for dropout two random words for each query and a threshold.
    """


class Masking(NamedTuple):
    is_causal: bool = False
    window: int | None = None  # a query sees only keys that are less far from it
    drops: bool = False

    @property
    def reach(self) -> tuple[int | None, int | None]:
        """How far back and ahead a query sees. None is no limit."""
        near = None if self.window is None else self.window - 1
        return near, 0 if self.is_causal else near

    def is_seen(self, query: Any, key: Any) -> Any:
        """For nodes or blocks of positions. None if all are."""
        back, ahead = self.reach
        if ahead is None:
            return None
        is_early = key - query <= ahead if ahead else key <= query
        return is_early if back is None else is_early & (query - key <= back)

    def split(self, terms: Sequence[UOp]) -> tuple[Sequence[UOp], Sequence[UOp]]:
        """The biases, and what dropout needs."""
        return (terms[:-3], terms[-3:]) if self.drops else (terms, ())


def is_kept(seeds: Sequence[UOp], key: UOp) -> UOp:
    """By dropout. It depends on the positions alone, so any block can compute it again."""
    src = (*seeds[:2], key, key.like(0))
    return UOp(Op.THREEFRY, src, 0, broadcast(src), UINT32) >= seeds[2]


@Composite
def attention_share(plain: UOp, *src: UOp, **options: Any) -> UOp:
    """The gradient of q, k or v in plain ops. A kernel computes it from (q, k, v, g, *terms)."""
    return plain


def _block_rows(q: Shape, k: Shape) -> int:
    scores_per_row = math.prod(map(max, q[:-2], k[:-2])) * k[-2]
    return max(MIN_BLOCK_ROWS, BLOCK_SCORES // max(1, scores_per_row))


def is_blocked(q: Shape, k: Shape) -> bool:
    if is_fixed(*q, *k):
        return q[-2] >= 2 * _block_rows(q, k)
    return not _fits(q[-2] + 1, q, k, 2)


def _fits(rows: int, q: Shape, k: Shape, blocks: int) -> bool:
    """Whether the scores of these rows take no more room than so many blocks."""
    batch = math.prod(a if b == 1 else b for a, b in zip(q[:-2], k[:-2], strict=True))
    is_small = at_most(batch * rows * k[-2], blocks * BLOCK_SCORES)
    return is_small or at_most(rows, blocks * MIN_BLOCK_ROWS)


def _blocks(q: Shape, k: Shape, skips: bool) -> list[tuple[build.Start, int, int]]:
    """For each: its first query, how many it has, and how many keys they may see."""
    queries, keys, now = q[-2], k[-2], [tuple(map(present, largest(x))) for x in (q, k)]
    count = -(-now[0][-2] // _block_rows(*now))
    if not is_fixed(*q, *k):  # a program has this many, for as long as they stay small
        rows = queries // count
        if rows < 1 or not _fits(rows, q, k, SPREAD):
            raise CompilerError(f"attention over {q} and {k} does not fit in {count} blocks")
        return [
            (i * rows, rows if i < count - 1 else queries - i * rows, keys) for i in range(count)
        ]
    rows = -(-queries // count)  # as even as can be
    stretch = -(-now[1][-2] // CAUSAL_LENGTHS) or 1  # the keys that a block sees are a multiple
    found: list[tuple[build.Start, int, int]] = []
    for first in range(0, queries, rows):
        own = min(rows, queries - first)
        seen = min(keys, -(-(first + own) // stretch) * stretch) if skips else keys
        found.append((build.immediate(first, index_dtype(queries + keys)), own, seen))
    return found


@Attention
def attention_of_prefixes(
    q: UOp, k: UOp, v: UOp, queries: UOp, keys: UOp, *bias: UOp, scale: float, masking: Masking
) -> UOp:
    """Only the first `queries` and `keys` count. The rest may hold anything."""
    is_key = build.iota(k.shape[-2], keys.dtype) < keys
    k, v = (build.reshape(is_key, (k.shape[-2], 1)).where(x, 0) for x in (k, v))
    mask = is_key.where(sum(bias, q.like(0)), -math.inf)
    return attention.body(q, k, v, mask, scale=scale, masking=masking)


@Attention
def attention(q: UOp, k: UOp, v: UOp, *terms: UOp, scale: float, masking: Masking) -> UOp:
    axis, (queries, keys) = len(q.shape) - 2, (q.shape[-2], k.shape[-2])
    most_q, most_k = largest(q.shape), largest(k.shape)
    if not is_blocked(most_q, most_k):
        return build.matmul(_weights(q, k, terms, scale, masking), v)
    if is_symbolic([queries]) and is_fixed(queries):
        q, *padded = (_with_rows(x, queries, most_q[-2]) for x in (q, *terms))
        result = attention.body(q, k, v, *padded, scale=scale, masking=masking)
        return build.narrow(result, axis, 0, queries)

    blocks, skips = [], masking.is_causal and not is_symbolic([keys])
    for start, count, seen in _blocks(q.shape, k.shape, skips):
        first = start if isinstance(start, UOp) else const(start, index_dtype(queries + keys))
        own_q = build.narrow(q, axis, start, count)
        own_k, own_v = (build.narrow(x, axis, 0, seen) for x in (k, v))
        own_terms = [_part(_part(term, -2, start, count), -1, 0, seen) for term in terms]
        weights = _weights(own_q, own_k, own_terms, scale, masking, first)
        blocks.append(checkpoint(build.matmul(weights, own_v), [q, k, v, *terms]))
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


def _weights(
    q: UOp, k: UOp, terms: Sequence[UOp], scale: float, masking: Masking, first: UOp | None = None
) -> UOp:
    """`first` is the position of the first query."""
    last, (bias, seeds) = len(q.shape) - 1, masking.split(terms)
    scores = build.matmul(q, build.permute(k, (*range(last - 1), last, last - 1))) * scale
    for term in bias:
        scores = scores + term
    dtype = first.dtype if first else index_dtype(sum(scores.shape[-2:]))
    key, query = (build.positions(scores.shape, axis, dtype) for axis in (last, last - 1))
    if is_seen := masking.is_seen(query + first if first else query, key):
        scores = is_seen.where(scores, -math.inf)
    weights = softmax(scores, axes=(last,), zero_if_masked=True)
    return is_kept(seeds, key.cast(UINT32)).where(weights, 0) if seeds else weights
