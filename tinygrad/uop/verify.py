"""Check that a graph is well formed: each node's shape and dtype follow from its sources."""

from __future__ import annotations

from collections.abc import Sequence

from tinygrad.dtype import BOOL, UINT32
from tinygrad.errors import CompilerError
from tinygrad.uop.build import replaced
from tinygrad.uop.extent import present
from tinygrad.uop.node import UOp, broadcast, broadcast_shapes, toposort
from tinygrad.uop.ops import COMBINERS, COMPARISONS, ELEMENTWISE, SOURCES, TRANSCENDENTALS, Op

_INTEGER_OPS = frozenset({Op.REM, Op.AND, Op.OR, Op.XOR, Op.SHL, Op.SHR, Op.THREEFRY})
_OF_ANY_TYPE = frozenset({Op.CAST, Op.ARGSORT, Op.TILE, Op.CALL, Op.LOOP, Op.OUTPUT})


def verify_graph(roots: Sequence[UOp]) -> None:
    for node in toposort(roots):
        if not (_dtypes_agree(node) and _shapes_agree(node)):
            raise CompilerError(f"malformed node {node} with sources {node.src}")


def _dtypes_agree(node: UOp) -> bool:
    types = [source.dtype for source in node.src]
    if node.op in SOURCES or node.op in _OF_ANY_TYPE:
        return True
    if node.op is Op.CONTRACT and types == [UINT32, UINT32]:  # perhaps words of two halves
        return node.dtype.itemsize == 4
    if node.op is Op.BITCAST:
        return types[0].itemsize == node.dtype.itemsize
    if node.op in COMPARISONS:
        return types[0] is types[1] and node.dtype is BOOL
    if node.op is Op.WHERE:
        return types == [BOOL, node.dtype, node.dtype]
    if node.op in (_INTEGER_OPS if node.dtype.is_float else TRANSCENDENTALS):
        return False
    if node.op in (Op.GATHER, Op.SCATTER, Op.SCATTER_ONCE) and not types.pop(1).is_int:
        return False
    if node.op is Op.PACKED and types.pop(1) is not UINT32:
        return False
    if node.op is Op.ATTEND and not types.pop(3).is_int:
        return False
    values = {Op.SLICE: 1, Op.PAD: 1, Op.UPDATE: 2}.get(node.op, len(types))
    return all(t is node.dtype for t in types[:values]) and all(t.is_int for t in types[values:])


def _shapes_agree(node: UOp) -> bool:
    shapes = [source.shape for source in node.src]
    if node.op in ELEMENTWISE:
        return node.shape == broadcast(node.src)
    match node.op:
        case Op.RESHAPE:
            return present(node.size) == present(node.src[0].size)
        case Op.EXPAND:
            return node.shape == broadcast_shapes(node.shape, shapes[0])
        case Op.REDUCE | Op.SCAN:
            return node.arg[0] in COMBINERS and len(node.shape) == len(shapes[0])
        case Op.CONCAT | Op.GATHER:
            return len({replaced(shape, node.arg, 0) for shape in (node.shape, *shapes)}) == 1
        case Op.SCATTER | Op.SCATTER_ONCE:
            rest = {replaced(shape, node.arg[0], 0) for shape in shapes}
            return shapes[1] == shapes[2] and len(rest) == 1
        case Op.CONTRACT:
            labels = sum(node.arg, ())
            sizes = set(zip(labels, (*shapes[0], *shapes[1], *node.shape), strict=True))
            return len(sizes) == len(set(labels)) and all(labels.count(x) > 1 for x in labels)
    return min(map(present, node.shape), default=0) >= 0
