"""Bound the elements of an integer node without computing it.

argsort(x of size 8) + 1   ->   from 1 to 8
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TypeAlias

from tinygrad.dtype import BOOL, from_bits
from tinygrad.uop.node import SymbolScalar, UOp
from tinygrad.uop.ops import Op
from tinygrad.uop.symbol import bounds, largest

Interval: TypeAlias = tuple[int, int]  # both ends included

MAX_VISITED = 64  # nodes, so that the cost does not grow with the graph

# These give each element of their first operand, and no other.
REARRANGING = frozenset(
    {Op.ALIAS, Op.RESHAPE, Op.EXPAND, Op.PERMUTE, Op.FLIP, Op.CONTIGUOUS, Op.COPY, Op.SHARD}
)
_SELECTING = REARRANGING | {Op.SLICE, Op.CAST}
_MONOTONIC: dict[Op, Callable[[int, int], int]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.MIN: min,
    Op.MAX: max,
}


def interval_of(root: UOp, measure: Callable[[UOp], Interval | None]) -> Interval:
    """`measure` is asked about realized nodes. Where nothing is known, the dtype sets the ends."""
    known: dict[UOp, Interval] = {}

    def visit(node: UOp) -> Interval:
        if node not in known:
            known[node] = whole = (int(node.dtype.min), int(node.dtype.max))
            if node.dtype is not BOOL and len(known) <= MAX_VISITED:
                found = _derived(node, visit) if node.buffer is None else measure(node)
                if found and whole[0] <= found[0] <= found[1] <= whole[1]:  # else it may wrap
                    known[node] = found
        return known[node]

    return visit(root)


def _derived(node: UOp, of: Callable[[UOp], Interval]) -> Interval | None:
    op, src = node.op, node.src
    if op in _SELECTING:
        return None if src[0].dtype.is_float else of(src[0])
    if op in _MONOTONIC:
        return _hull(*(_MONOTONIC[op](a, b) for a in of(src[0]) for b in of(src[1])))
    match op:
        case Op.CONST | Op.SCALAR:
            return bounds(node.symbol if isinstance(node, SymbolScalar) else int(node.value))
        case Op.IOTA:
            return 0, largest(node.shape)[0] - 1
        case Op.ARGSORT:
            return 0, largest(src[0].shape)[node.arg[0]] - 1
        case Op.WHERE:
            return _hull(*of(src[1]), *of(src[2]))
        case Op.CONCAT:
            return _hull(*(end for part in src for end in of(part)))
        case Op.PAD:
            return _hull(*of(src[0]), int(from_bits(node.arg[1], node.dtype)))
        case Op.GATHER:
            return _hull(*of(src[0]), 0)
        case Op.REM:
            most = max(1, *map(abs, of(src[1]))) - 1
            return -most if of(src[0])[0] < 0 else 0, most
        case Op.REDUCE | Op.SCAN if node.arg[0] is Op.ADD:
            axes = node.arg[1] if op is Op.REDUCE else [node.arg[1]]
            terms = math.prod(largest(src[0].shape)[axis] for axis in axes)
            return _hull(0, *(terms * end for end in of(src[0])))
        case Op.REDUCE if node.arg[0] in (Op.MIN, Op.MAX) and bounds(src[0].size)[0] > 0:
            return of(src[0])
    return None


def _hull(*ends: int) -> Interval:
    return min(ends), max(ends)
