"""Take back lazy writes after a failed check, so that tensors hold what they held before.

A write installs its value at once and computes it later. Under CHECK the value that it replaced is
kept until then. TinyJit needs none of this, since it writes only after its program has run.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple
from weakref import WeakKeyDictionary

from tinygrad.config import settings
from tinygrad.lazy.history import is_held
from tinygrad.uop.node import UOp
from tinygrad.uop.structure import pending


class _Before(NamedTuple):
    node: UOp
    lost: str | None
    is_of_step: bool  # the writes of a training step stand or fall together


_writes: WeakKeyDictionary[UOp, _Before] = WeakKeyDictionary()  # by the value that was written


def note_write(old: UOp, new: UOp) -> None:
    if old.buffer is not None:
        confirm([old])  # or a tensor that is only given realized values would keep them all
    _writes[new] = _Before(old, old.lost, settings().stepping)


def confirm(computed: Iterable[UOp]) -> None:
    for node in computed:
        _writes.pop(node, None)


def take_back(culprit: UOp, failed: Collection[UOp]) -> None:
    """Undo the writes that depend on `culprit`, and a step that is among the `failed` nodes."""
    latest = [node for node in _writes if node.buffer is None and is_held(node)]
    spoilt = {culprit}
    for node in pending(latest):
        if node.buffer is None and not spoilt.isdisjoint(node.src):
            spoilt.add(node)
    spoilt.update(node for node in latest if _writes[node].is_of_step and node in failed)
    for node in spoilt.intersection(latest):
        cell = None if node.owner is None else node.owner()
        while node in spoilt and node.buffer is None and (before := _writes.pop(node, None)):
            node = before.node
            node.lost = before.lost
        if cell is not None:
            cell._take_back(node, node.lost)
