"""Attention and its gradient as tile kernels, so that only a block of scores exists at a time.

The forward pass has an online softmax (Milakov and Gimelshein, 2018). It leaves each query's
largest score and total weight, from which the gradient computes the weights again (Dao, 2023).
Those two stay apart: under a mask of -1e9, their sum would lose the total.
"""

from __future__ import annotations

import copy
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

    is_in_parts = False  # whether the last axis of the batch runs along the keys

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

    def gradients(self, g: UOp, parts: int) -> list[UOp]:
        """In one pass, each of so many `parts` of the keys adds to a gradient of q of its own.

        With none, two passes take seven products and not five, but all their blocks are parallel.
        """
        result, top, share = self.forward()
        excess = build.reshape(build.total(g * result, [len(g.shape) - 1]), top.shape)
        given, trace = (g, top, share, excess), Trace("attention_gradient")
        if parts <= 1:
            found: list[UOp] = trace.run(self._gradients, given, bool(parts))
            return found
        own, axis = copy.copy(self), len(self.batch)
        own.batch, own.keys, own.is_in_parts = (*self.batch, parts), self.keys // parts, True

        def repeated(x: UOp) -> UOp:
            rest = x.shape[axis:]
            return build.expand(build.reshape(x, (*self.batch, 1, *rest)), own.batch + rest)

        def cut(bias: UOp) -> UOp:
            bias = build.reshape(bias, (*bias.shape[:-1], parts, own.keys))
            return build.permute(bias, (*range(axis), axis + 1, axis, axis + 2))

        own.q = repeated(self.q)
        own.k, own.v = (
            build.reshape(x, (*own.batch, own.keys, x.shape[-1])) for x in (self.k, self.v)
        )
        own.bias = [Block(cut(x._value)) for x in self.bias]
        own.seeds = [Block(repeated(x._value)) for x in self.seeds]
        dq, *others = trace.run(own._gradients, list(map(repeated, given)), True)
        shares = zip((build.total(dq, [axis]), *others), (self.q, self.k, self.v), strict=True)
        return [build.reshape(share, x.shape) for share, x in shares]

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
            for i in self._queries_of(b, j):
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
        is_seen = self.masking.is_seen(i.index[:, None], self._positions(b, j))
        return scores if is_seen is None else is_seen.where(scores, -math.inf)

    def _dropped(self, x: Block, b: Any, i: Axis, j: Axis) -> Block:
        if not self.seeds:
            return x
        seeds = [seed[*b, i]._value for seed in self.seeds]
        kept: Block = Block(is_kept(seeds, self._positions(b, j).cast(UINT32)._value)).where(x, 0)
        return kept

    def _positions(self, b: Any, j: Axis) -> Block:
        """Of the keys."""
        if not self.is_in_parts:
            return j.index
        found: Block = b[-1].index[:, None, None] * self.keys + j.index
        return found

    def _parallel(self, *sizes: int) -> Iterator[Any]:
        for axes in loop([*self.batch, *sizes], True):
            yield axes if isinstance(axes, tuple) else (axes,)

    def _keys_of(self, i: Axis) -> Iterator[Axis]:
        start, stop = _near(i.begin, i.end, *self.masking.reach)
        if self.lengths:
            queries, keys = (Block(length.cast(INT64)) for length in self.lengths)
            stop = keys if stop is None else keys.minimum(stop)
            stop = (i.begin.cast(INT64) < queries).where(stop, 0)
        return _between(start, stop, self.keys)

    def _queries_of(self, b: Any, j: Axis) -> Iterator[Axis]:
        begin, end = j.begin, j.end
        if self.is_in_parts:
            begin, end = b[-1].begin * self.keys + begin, (b[-1].end - 1) * self.keys + end
        return _between(*_near(begin, end, *self.masking.reach[::-1]), self.queries)

    def _filled(self, *shape: Any, value: float = 0) -> Block:
        return filled(shape, const(value, self.dtype))


def _near(begin: Block, end: Block, before: int | None, after: int | None) -> tuple[Any, Any]:
    start = None if before is None else begin.cast(INT64) - before
    return start, None if after is None else end.cast(INT64) + after


def _between(start: Block | None, stop: Block | None, length: int) -> Iterator[Axis]:
    ends = (0 if start is None else start, length if stop is None else stop)
    return loop([length], False, () if start is None and stop is None else ends)


def _finite(top: Block) -> Block:
    found: Block = top.eq(-math.inf).where(0, top)
    return found
