"""Rewrite long scans and scatters, which run in order, into steps that a GPU can run in parallel.

    cumsum(x)      ->  cumsum within chunks  +  cumsum of the chunks' totals
    scatter(i, v)  ->  sort by i, combine each run of equal i, store each run's last element

Neither uses atomics, so a result does not depend on the order in which threads happen to run.
"""

from __future__ import annotations

from collections.abc import Sequence

from tinygrad.dtype import index_dtype, promote
from tinygrad.target import Limits
from tinygrad.uop import build
from tinygrad.uop.node import UOp, toposort
from tinygrad.uop.ops import Op
from tinygrad.uop.rewrite import Rules, rewrite
from tinygrad.uop.symbol import bounds

RADIX = 8  # elements that one step of the segmented scan combines; lowering unrolls that many


def parallelize(outputs: Sequence[UOp], limits: Limits) -> list[UOp]:
    chunk, longest = limits.scan_length, limits.scatter_length
    if not (chunk and longest and any(n.op in (Op.SCAN, Op.SCATTER) for n in toposort(outputs))):
        return list(outputs)
    rules = Rules()

    @rules.on(Op.SCAN)
    def scan_in_chunks(node: UOp, x: UOp) -> UOp | None:
        combiner, axis = node.arg
        if x.shape[axis] <= chunk:
            return None
        return _from_last(_chunked_scan(_to_last(x, axis), combiner, chunk), axis)

    @rules.on(Op.SCATTER)
    def scatter_by_sorting(node: UOp, base: UOp, index: UOp, values: UOp) -> UOp | None:
        axis, combiner = node.arg
        if index.shape[axis] <= longest:
            return None
        # An index that is the same along other axes, as an embedding's is, is sorted only once.
        keys = index.src[0] if index.op is Op.EXPAND else index
        if len(keys.shape) != len(index.shape) or keys.shape[axis] != index.shape[axis]:
            keys = index
        places, totals = _runs(
            _to_last(keys, axis), _to_last(values, axis), base.shape[axis], combiner
        )
        src = (base, build.expand(_from_last(places, axis), index.shape), _from_last(totals, axis))
        return UOp(Op.SCATTER_ONCE, src, node.arg, base.shape, base.dtype)

    return rewrite(outputs, rules)


def _order(rank: int, axis: int) -> list[int]:
    return [*range(axis), *range(axis + 1, rank), axis]


def _to_last(x: UOp, axis: int) -> UOp:
    return build.permute(x, _order(len(x.shape), axis))


def _from_last(x: UOp, axis: int) -> UOp:
    return build.permute(x, build.inverse(_order(len(x.shape), axis)))


def _chunked_scan(x: UOp, combiner: Op, chunk: int) -> UOp:
    (*lead, length), neutral = x.shape, build.identity(combiner, x.dtype)
    count, last = (length + chunk - 1) // chunk, len(lead)
    chunks = build.reshape(
        build.pad(x, [(0, count * chunk - length)], neutral), (*lead, count, chunk)
    )
    local = build.scan(chunks, combiner, last + 1)
    totals = build.scan(build.narrow(local, last + 1, chunk - 1, 1), combiner, last)
    result = build.pad(totals, [(1, -1), (0, 0)], neutral).apply(combiner, local)
    return build.narrow(build.reshape(result, (*lead, count * chunk)), last, 0, length)


def _runs(index: UOp, values: UOp, size: int, combiner: Op | None) -> tuple[UOp, UOp]:
    """In sorted order: the place of each run's last element, else `size`; and running totals."""
    last, length = len(index.shape) - 1, index.shape[-1]
    index = index.cast(promote(index.dtype, index_dtype(size)))
    wrapped = (index < 0).where(index + size, index)
    keys = ((wrapped >= 0) & (wrapped < size)).where(wrapped, size).cast(index_dtype(size))
    order = build.argsort(keys, last, False, length)
    keys = _kept(build.gather(keys, order, last))
    values = build.gather(values, build.expand(order, values.shape), last)

    distance, longest = 1, bounds(length)[1]
    while combiner is not None and distance < longest:
        taps = min(RADIX, -(-longest // distance))
        earlier_keys, earlier = (
            build.window(
                build.pad(x, [((taps - 1) * distance, 0)], fill),
                (length,),
                (taps,),
                ((1, distance, 0),),
            )
            for x, fill in ((keys, -1), (_kept(values), 0))
        )
        is_same_run = earlier_keys.eq(build.reshape(keys, (*keys.shape, 1)))
        terms = is_same_run.where(earlier, build.identity(combiner, values.dtype))
        values = build.reshape(build.reduce(terms, combiner, [last + 1]), values.shape)
        distance *= RADIX
    return keys.ne(build.pad(keys, [(-1, 1)], -1)).where(keys, size), values


def _kept(x: UOp) -> UOp:
    return x if x.op is Op.RESHAPE else build.contiguous(x)
