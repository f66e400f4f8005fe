"""The named blocks that users mark with `function`, and which of them a graph was built in."""

from __future__ import annotations

import bisect
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from tinygrad.events import Event
from tinygrad.uop.node import UOp, by_age, next_serial

MAX_BLOCKS = 4096

_blocks: deque[tuple[str, int, int]] = deque(maxlen=MAX_BLOCKS)  # name, and a range of serials
running: ContextVar[tuple[str, ...]] = ContextVar("blocks", default=())  # outermost first
computing = Event[[list[str]]]()  # the blocks that the next program was built in


@contextmanager
def named(name: str) -> Iterator[None]:
    start, token = next_serial(), running.set((*running.get(), name))
    try:
        yield
    finally:
        running.reset(token)
    _blocks.append((name, start, next_serial()))


def names_in(nodes: Sequence[UOp]) -> list[str]:
    """`nodes` is in program order, and so is the result."""
    if not _blocks:
        return []
    computed = [node for node in nodes if node.buffer is None and node.src]
    found = [
        (start, name)
        for name, start, end in _blocks
        if bisect.bisect(computed, start, key=by_age) < bisect.bisect(computed, end, key=by_age)
    ]
    return list(dict.fromkeys(name for _, name in sorted(found)))
