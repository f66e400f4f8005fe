"""Say of each op, as an einsum would, along which axes it can be cut into independent pieces.

contract:  ik, kj -> ij      a cut along i or j splits the result; along k, it is partial
scan:      i_ -> i_          the scanned axis has no label, so it must be whole
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple, TypeAlias

from tinygrad.uop import build
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import ELEMENTWISE, Op

Labels: TypeAlias = tuple[int | None, ...]

INDEXED = -1  # the label of the axis that a gather or a scatter indexes


class Signature(NamedTuple):
    operands: tuple[Labels, ...]
    result: Labels
    combiner: Op | None = None  # of the pieces, after a cut along a label that the result lacks


def signature_of(node: UOp) -> Signature:
    rank = len(node.shape)
    if node.op in ELEMENTWISE or node.op in (Op.EXPAND, Op.REREAD, Op.CONTIGUOUS):
        return _aligned(node)
    match node.op:
        case Op.CONTRACT:
            return Signature(node.arg[:2], node.arg[2], Op.ADD)
        case Op.PERMUTE:
            return Signature((tuple(range(rank)),), node.arg)
        case Op.REDUCE:
            return Signature((tuple(range(rank)),), _all_but(rank, node.arg[1]), node.arg[0])
        case Op.FLIP:
            return _aligned(node, node.arg)
        case Op.CONCAT:
            return _aligned(node, [node.arg])
        case Op.SCAN:
            return _aligned(node, node.arg[1:])
        case Op.ARGSORT:
            return _aligned(node, node.arg[:1])
        case Op.SLICE | Op.PAD | Op.UPDATE:
            return _aligned(node, _cut_axes(node))
        case Op.WINDOW | Op.FOLD:
            source = len(node.src[0].shape)
            batch = min(rank, source) - len(node.arg)
            own, result = (_all_but(n, range(batch, n)) for n in (source, rank))
            return Signature((own,), result)
        case Op.GATHER:
            index = tuple(range(rank))
            return Signature((_indexed(rank, node.arg), index), index, Op.OR)
        case Op.SCATTER:
            axis, combiner = node.arg
            base, sent = _indexed(rank, axis), _all_but(rank, [] if combiner else [axis])
            return Signature((base, sent, sent), base, combiner)
        case Op.COMPOSITE:  # attention, whose last two axes stay whole
            return _aligned(node, [rank - 2, rank - 1])
    return _aligned(node, range(rank))


def _all_but(rank: int, axes: Collection[int]) -> Labels:
    return tuple(None if axis in axes else axis for axis in range(rank))


def _indexed(rank: int, axis: int) -> Labels:
    return build.replaced(tuple(range(rank)), axis, INDEXED)


def _aligned(node: UOp, whole: Collection[int] = ()) -> Signature:
    """For operands that line up with the result from the right. A broadcast axis has no label."""
    result = _all_but(len(node.shape), whole)

    def own(x: UOp) -> Labels:
        first = len(result) - len(x.shape)
        sizes = enumerate(x.shape, first)
        return tuple(result[a] if a >= 0 and n == node.shape[a] else None for a, n in sizes)

    return Signature(tuple(map(own, node.src)), result)


def _cut_axes(node: UOp) -> list[int]:
    part = node.src[node.op is Op.UPDATE]
    sizes = zip(node.shape, part.shape, build.region_of(node), strict=True)
    return [a for a, (n, m, (start, _)) in enumerate(sizes) if n != m or start != 0]
