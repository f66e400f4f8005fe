"""Compute pending values early, where they keep much memory alive that the program has dropped.

    total = total + model(batch).sum()     `total` holds every batch until it is computed

Each pending value that a tensor takes is noted. When memory or the graph has grown by a step, a
sweep adds up what only those values keep alive. Past a budget, it computes the ones that free twice
what they take. A value with a marked history is left alone, since its gradient needs the inputs.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from operator import attrgetter, call
from weakref import ref

from tinygrad.lazy.history import is_held
from tinygrad.lazy.realize import lock, realize
from tinygrad.runtime.interface import in_use
from tinygrad.support import system
from tinygrad.uop.graph_key import pending
from tinygrad.uop.node import UOp, by_age, next_serial, toposort
from tinygrad.uop.ops import BUFFER

MAX_BYTES = 64 << 20
NODE_BYTES = 512  # about what Python takes for a node, with its tuples and links
MIN_NOTED = 1024  # so many values come between two looks for those that have gone

_nbytes = attrgetter("nbytes")


class _Backlog:
    def __init__(self) -> None:
        self.noted: list[ref[UOp]] = []
        self.max_noted = MIN_NOTED
        self._wait(0)

    def _wait(self, nodes: int) -> None:
        """The step grows with the `nodes` that a sweep has walked, so all take linear time."""
        step = max(MAX_BYTES // 2, nodes * NODE_BYTES)
        self.floor, self.ceiling = in_use.nbytes - step, in_use.nbytes + step
        self._last_serial = next_serial() + step // NODE_BYTES

    def note(self, node: UOp) -> None:
        """A tensor has taken the pending `node`."""
        self.noted.append(ref(node))
        if len(self.noted) > self.max_noted or not self.floor <= in_use.nbytes <= self.ceiling:
            self._look(node)

    def _look(self, newest: UOp) -> None:
        # Not in the middle of the engine's own work, and building a graph never waits.
        if lock._is_owned() or not lock.acquire(blocking=False):  # type: ignore[attr-defined]
            return
        try:
            links, self.noted = self.noted, []
            alive = dict.fromkeys(filter(None, map(call, links)))
            values = [node for node in alive if _is_open(node)]
            self.noted += map(ref, values)
            self.max_noted = 2 * len(values) + MIN_NOTED
            if in_use.nbytes > self.ceiling or newest.serial > self._last_serial:
                self._wait(0)  # in case computing fails
                self._wait(_sweep(values, newest))
            elif in_use.nbytes < self.floor:
                self._wait(len(values))
        finally:
            lock.release()


backlog = _Backlog()
system.at_fork(after_in_child=lambda: backlog.noted.clear())  # they may be on a GPU


def _has_history(node: UOp) -> bool:
    return node.needs_gradient and not node.leaf


def _is_open(node: UOp) -> bool:
    return bool(node.src) and (node.buffer is None or _has_history(node)) and is_held(node)


def _sweep(values: Sequence[UOp], newest: UOp) -> int:
    """Gives the number of nodes that stay. `newest` is left to fuse with what will read it."""
    free = [node for node in values if not _has_history(node) and node is not newest]
    nodes = pending(free)
    if (room := _dropped_bytes(nodes)) <= MAX_BYTES:
        return len(nodes)
    chosen = set()
    for node in sorted(free, key=_nbytes):
        if (room := room - 2 * node.nbytes) >= 0:
            chosen.add(node)
    others = (node for node in values if node not in chosen)
    kept = set(toposort(others, lambda node: node not in chosen))
    batches, gain = [], 0
    for group in _groups(pending(list(chosen))):
        roots = sorted(chosen.intersection(group), key=by_age)
        freed = _dropped_bytes(node for node in group if node not in kept)
        if roots and freed >= 2 * sum(map(_nbytes, roots)) and not any(map(_is_lost, group)):
            batches.append(roots)
            gain += freed
    if gain <= MAX_BYTES // 2:
        return len(nodes) + len(kept)
    for roots in batches:
        realize(roots)
    return len(kept) + sum(node.buffer is None for node in free)


def _is_lost(node: UOp) -> bool:
    return node.op is BUFFER and node.buffer is None


def _dropped_bytes(nodes: Iterable[UOp]) -> int:
    dropped = [node for node in nodes if not is_held(node)]
    buffers = {node.buffer for node in dropped if node.buffer and not node.buffer.is_external}
    return len(dropped) * NODE_BYTES + sum(map(_nbytes, buffers))


def _groups(nodes: Collection[UOp]) -> list[list[UOp]]:
    """Sets that share no work and no dropped input. Alike ones run as one cached program."""
    leader = {node: node for node in nodes}

    def find(node: UOp) -> UOp:
        while leader[node] is not node:
            leader[node] = leader[leader[node]]
            node = leader[node]
        return node

    for node in nodes:
        for source in node.src if node.buffer is None else ():
            if source.buffer is None or not is_held(source):
                leader[find(source)] = find(node)
    groups: dict[UOp, list[UOp]] = {}
    for node in nodes:
        groups.setdefault(find(node), []).append(node)
    return list(groups.values())
