"""Choose the values that a schedule keeps in memory although nobody has asked for them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from operator import call

from tinygrad.lazy import history
from tinygrad.lazy.overwrite import MAX_UNASKED_BYTES
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import CALL, LOOP, SOURCES, VIEWS

_FREE = VIEWS | SOURCES | {CALL, LOOP}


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
    return set(filter(_can_keep, kept))


def other_results(nodes: Sequence[UOp]) -> list[UOp]:
    """Of the loops that are about to run: those that tensors hold, so that none runs twice."""
    found: list[UOp] = []
    for loop in (node for node in nodes if node.op is LOOP):
        found += (x for x in map(call, loop.readers) if x and history.is_held(x) and _can_keep(x))
    return found


def ahead_of_step(nodes: Sequence[UOp], roots: Sequence[UOp]) -> list[UOp]:
    """Of a training step: the tensors from before its forward pass, such as a model's tables or
    an average of its last weights.

    Computed ahead, they leave every step the same graph. So it is compiled once, and the first step
    of a resumed run rounds as that of an unbroken one does.
    """
    if not any(map(_is_of_step, roots)):
        return []
    # The step's own writes end it too, since the gradients may have been computed already.
    earlier = itertools.takewhile(
        lambda x: (x.leaf or not x.needs_gradient) and not _is_of_step(x), nodes
    )
    return [x for x in earlier if history.is_held(x) and _can_keep(x)]


def _is_of_step(node: UOp) -> bool:
    return bool(node.before and node.before.is_of_step)


def _can_keep(node: UOp) -> bool:
    is_computed = node.buffer is None and node.op not in _FREE
    return is_computed and bool(node.device) and node.nbytes <= MAX_UNASKED_BYTES


def _computed(node: UOp) -> UOp:
    while node.op in VIEWS and node.buffer is None:
        node = node.src[0]
    return node
