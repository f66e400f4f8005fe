"""Choose the values that a schedule keeps in memory although nobody has asked for them."""

from __future__ import annotations

from collections.abc import Sequence

from tinygrad.lazy import history
from tinygrad.lazy.overwrite import MAX_UNASKED_BYTES
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import CALL, SOURCES, VIEWS

_FREE = VIEWS | SOURCES | {CALL}


def worth_keeping(nodes: Sequence[UOp]) -> set[UOp]:
    """Pending nodes that earlier schedules computed and threw away, and that are needed again.

    One that a tensor holds is kept at its second use. Any other is kept at its third, where newer
    work reads it. So reading from the end of a growing chain costs linear time, not quadratic.
    """
    kept = set()
    for node in nodes:
        if node.visits > 0 and node.op not in _FREE and history.is_held(node):
            kept.add(node)
        elif node.visits < 2:
            kept.update(_computed(s) for s in node.src if s.visits >= 2 and s.buffer is None)
    return {
        node
        for node in kept
        if node.buffer is None
        and node.op not in _FREE
        and node.device
        and node.nbytes <= MAX_UNASKED_BYTES
    }


def _computed(node: UOp) -> UOp:
    while node.op in VIEWS and node.buffer is None:
        node = node.src[0]
    return node
