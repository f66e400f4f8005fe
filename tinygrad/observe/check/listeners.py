"""Put checks around each program, and take back the lazy writes that a failed one has spoilt.

TinyJit needs no taking back, since it writes only after its program has run.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from weakref import WeakSet

from tinygrad.config import settings
from tinygrad.events import Listeners
from tinygrad.lazy import writes
from tinygrad.lazy.history import is_held
from tinygrad.lazy.realize import Job, planned
from tinygrad.observe.check.program import CheckedProgram
from tinygrad.uop import origins
from tinygrad.uop.graph_key import pending
from tinygrad.uop.node import UOp

_listeners = Listeners()
_written: WeakSet[UOp] = WeakSet()
_listeners.on(writes.written)(_written.add)


@contextmanager
def listening(level: int, owner: object) -> Iterator[None]:
    with _listeners, origins.listeners:
        yield


@_listeners.on(planned)
def _wrap(job: Job) -> None:
    if settings().CHECK:
        checked = CheckedProgram(job.program, job.inputs, job.nodes, job.results, _take_back)
        job.program, job.inputs = checked, checked.inputs


def _take_back(culprit: UOp, failed: Collection[UOp]) -> None:
    """Undo the writes that depend on `culprit`, and a step that is among the `failed` nodes."""
    latest = [node for node in _written if node.buffer is None and node.before and is_held(node)]
    spoilt = {culprit}
    for node in pending(latest):
        if node.buffer is None and not spoilt.isdisjoint(node.src):
            spoilt.add(node)
    spoilt.update(node for node in latest if node.before.is_of_step and node in failed)
    for node in spoilt.intersection(latest):
        if node.owner and (cell := node.owner()) is not None:
            writes.take_back(cell, spoilt.__contains__)
