"""Attention and its gradient as tile kernels, so that only a block of scores exists at a time.

The forward pass has an online softmax (Milakov and Gimelshein, 2018). It leaves each query's
largest score and total weight, from which the gradient computes the weights again (Dao, 2023).
Those two stay apart: under a mask of -1e9, their sum would lose the total.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from tinygrad.dtype import INT64, UINT32
from tinygrad.tiling.blocks import Axis, Block, filled
from tinygrad.tiling.loops import loop
from tinygrad.tiling.trace import Trace
from tinygrad.uop import build
from tinygrad.uop.attention import Masking, is_kept
from tinygrad.uop.node import UOp, const


class FusedAttention:
    """`terms` are those of the attention composite. `lengths` count the real queries and keys."""

    def __init__(
        self,
        shape: Sequence[int],
        qkv: Sequence[UOp],
        terms: Sequence[UOp],
        lengths: Sequence[UOp],
        scale: float,
        masking: Masking,
    ) -> None:
        self.batch, self.dtype = tuple(shape[:-2]), qkv[0].dtype
        self.q, self.k, self.v = (build.expand(x, self.batch + x.shape[-2:]) for x in qkv)
        self.queries, self.keys = self.q.shape[-2], self.k.shape[-2]
        self.scale, self.masking, self.lengths = scale, masking, lengths
        (bias, seeds), rows = masking.split(terms), (*self.batch, self.queries)
        self.bias = [Block(build.expand(x, (*rows, self.keys))) for x in bias]
        self.seeds = [Block(build.expand(x, (*rows, 1))) for x in seeds]

    def forward(self) -> tuple[UOp, UOp, UOp]:
        """The result, and for each query its largest score and one over its total weight."""
        found: tuple[UOp, UOp, UOp] = Trace("attention").run(self._forward)
        return found

    def gradients(self, g: UOp, is_one_pass: bool) -> list[UOp]:
        """One pass takes five products and not seven, but only the batch is parallel."""
        result, top, share = self.forward()
        excess = build.reshape(build.total(g * result, [len(g.shape) - 1]), top.shape)
        given = g, top, share, excess
        found: list[UOp] = Trace("attention_gradient").run(self._gradients, given, is_one_pass)
        return found

    def _forward(self) -> tuple[UOp, UOp, UOp]:
        q, k, v = map(Block, (self.q, self.k, self.v))
        out = self._filled(*self.batch, self.queries, v.shape[-1])
        tops, shares = (self._filled(*self.batch, self.queries) for _ in range(2))
        for *b, i in self._parallel(self.queries):
            own, top = q[*b, i], self._filled(*b, i, value=-math.inf)
            total, result = self._filled(*b, i), self._filled(*b, i, v.shape[-1])
            for j in self._keys_of(i):
                scores = self._scores(own, k[*b, j], b, i, j)
                new_top = top.maximum(scores.max())
                shift = _finite(new_top)
                weights, fading = (scores - shift[..., None]).exp(), (top - shift).exp()
                total.assign(total * fading + weights.sum())
                added = self._dropped(weights, b, i, j) @ v[*b, j]
                result.assign(result * fading[..., None] + added)
                top.assign(new_top)
            share = total.eq(0).where(0, 1 / total)  # a query that sees no key gives zeros
            out[*b, i], tops[*b, i], shares[*b, i] = result * share[..., None], _finite(top), share
        return out._value, tops._value, shares._value

    def _gradients(self, given: Sequence[UOp], is_one_pass: bool) -> list[UOp]:
        q, k, v, g, top, share, excess = map(Block, (self.q, self.k, self.v, *given))
        dq, dk, dv = (self._filled(*x.shape) for x in (q, k, v))

        def weights_and_slopes(b: Any, i: Axis, j: Axis) -> tuple[Block, Block]:
            scores = self._scores(q[*b, i], k[*b, j], b, i, j)
            weights = (scores - top[*b, i, None]).exp() * share[*b, i, None]
            pulls = self._dropped(g[*b, i] @ v[*b, j].mT, b, i, j)
            slopes = weights * (pulls - excess[*b, i, None]) * self.scale
            return self._dropped(weights, b, i, j), slopes

        def for_keys(b: Any, j: Axis) -> None:
            of_keys, of_values = (self._filled(*b, j, x.shape[-1]) for x in (k, v))
            for i in self._queries_of(j):
                weights, slopes = weights_and_slopes(b, i, j)
                of_values += weights.mT @ g[*b, i]
                of_keys += slopes.mT @ q[*b, i]
                if is_one_pass:
                    dq[*b, i] += slopes @ k[*b, j]
            dk[*b, j], dv[*b, j] = of_keys, of_values

        if is_one_pass:
            for b in self._parallel():
                for j in loop([self.keys], False):
                    for_keys(b, j)
        else:
            for *b, j in self._parallel(self.keys):
                for_keys(b, j)
            for *b, i in self._parallel(self.queries):
                of_queries = self._filled(*b, i, q.shape[-1])
                for j in self._keys_of(i):
                    of_queries += weights_and_slopes(b, i, j)[1] @ k[*b, j]
                dq[*b, i] = of_queries
        return [dq._value, dk._value, dv._value]

    def _scores(self, q: Block, k: Block, b: Any, i: Axis, j: Axis) -> Block:
        scores: Block = q @ k.mT * self.scale
        for term in self.bias:
            scores = scores + term[*b, i, j]
        is_seen = self.masking.is_seen(i.index[:, None], j.index[None, :])
        return scores if is_seen is None else is_seen.where(scores, -math.inf)

    def _dropped(self, x: Block, b: Any, i: Axis, j: Axis) -> Block:
        if not self.seeds:
            return x
        seeds = [seed[*b, i]._value for seed in self.seeds]
        kept: Block = Block(is_kept(seeds, j.index.cast(UINT32)._value)).where(x, 0)
        return kept

    def _parallel(self, *sizes: int) -> Iterator[Any]:
        for axes in loop([*self.batch, *sizes], True):
            yield axes if isinstance(axes, tuple) else (axes,)

    def _keys_of(self, i: Axis) -> Iterator[Axis]:
        start, stop = self._near(i, *self.masking.reach)
        if self.lengths:
            queries, keys = (Block(length.cast(INT64)) for length in self.lengths)
            stop = keys if stop is None else keys.minimum(stop)
            stop = (i.begin.cast(INT64) < queries).where(stop, 0)
        return _between(start, stop, self.keys)

    def _queries_of(self, j: Axis) -> Iterator[Axis]:
        return _between(*self._near(j, *self.masking.reach[::-1]), self.queries)

    def _near(self, own: Axis, before: int | None, after: int | None) -> tuple[Any, Any]:
        start = None if before is None else own.begin.cast(INT64) - before
        return start, None if after is None else own.end.cast(INT64) + after

    def _filled(self, *shape: Any, value: float = 0) -> Block:
        return filled(shape, const(value, self.dtype))


def _between(start: Block | None, stop: Block | None, length: int) -> Iterator[Axis]:
    ends = (0 if start is None else start, length if stop is None else stop)
    return loop([length], False, () if start is None and stop is None else ends)


def _finite(top: Block) -> Block:
    found: Block = top.eq(-math.inf).where(0, top)
    return found
