"""Checkpoints: values whose gradient computes the forward pass again, so that none of it is kept.

A checkpoint node has the value of its first operand. Its other operands bound the part of the
graph that is to be computed again.
"""

from __future__ import annotations

from collections.abc import Sequence

from tinygrad.uop.composite import PassThrough, composite_of
from tinygrad.uop.node import UOp, deriving, toposort
from tinygrad.uop.ops import Op


@PassThrough
def recomputed(result: UOp, *inputs: UOp) -> UOp:
    return result


def checkpoint(result: UOp, inputs: Sequence[UOp]) -> UOp:
    src = (result, *dict.fromkeys(inputs))
    return UOp(Op.COMPOSITE, src, (recomputed, ()), result.shape, result.dtype, result.device)


def is_checkpoint(node: UOp) -> bool:
    return composite_of(node) is recomputed


def inside(node: UOp) -> set[UOp]:
    """What a checkpoint computes again. A gradient by one of these has to use the original."""
    edge = set(node.src[1:])
    return set(toposort(node.src[:1], lambda x: x not in edge)) - edge


def computed_again(result: UOp, inputs: Sequence[UOp]) -> tuple[UOp, dict[UOp, UOp]]:
    """A copy of `result` that the scheduler will not merge with it, and the copy of each input."""
    fresh = {x: UOp(Op.REREAD, (x,), None, x.shape, x.dtype) for x in inputs}
    copies = dict(fresh)
    for node in toposort([result], lambda node: node not in fresh):
        if node not in fresh and not copies.keys().isdisjoint(node.src):
            with deriving.around(node, False):
                copy = copies[node] = node.with_sources(copies.get(s, s) for s in node.src)
            copy.stops_gradient, copy.needs_gradient = node.stops_gradient, node.needs_gradient
    return copies.get(result, result), fresh
