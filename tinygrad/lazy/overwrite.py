"""Decide when a tensor's new value may be written over its old one.

A write only installs a new value, so anything built earlier still reads the old buffer. Follow
the old value's readers forward to the values that the program can still reach. Those that are
pending, such as a lazy loss, are computed along with the write. The buffer is free if none of them
needs it afterwards for a gradient.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from tinygrad.lazy.history import OVERWRITTEN, is_held
from tinygrad.uop.node import UOp, by_age, toposort

MAX_UNASKED_BYTES = 256 << 20  # a larger value is never computed before it is asked for


@dataclass(frozen=True)
class Overwrites:
    donors: dict[UOp, UOp]  # new value -> the old one, whose buffer it may take
    readers: list[UOp]  # pending values that have to be computed in the same schedule
    ended: list[UOp]  # values whose history ran through a marked leaf that has been written


def plan_overwrites(roots: Collection[UOp], replaced: Mapping[UOp, UOp]) -> Overwrites:
    reached = set(replaced.values())
    ends: list[UOp] = []
    stack = list(reached)
    while stack:
        for link in stack.pop().readers:
            reader = link()
            if reader is not None and reader.src and reader not in reached:
                reached.add(reader)
                is_end = reader.buffer or reader in roots or (reader.owner and is_held(reader))
                (ends if is_end else stack).append(reader)

    stale: set[UOp] = set()
    for node in sorted(reached, key=by_age):
        if node.gradient_error is OVERWRITTEN or (
            not node.stops_gradient and not stale.isdisjoint(node.src)
        ):
            stale.add(node)
    readers, ended, keeping = [], [], []
    for node in sorted(ends, key=by_age):
        if node.buffer is None and node not in roots:
            if node.nbytes > MAX_UNASKED_BYTES:
                keeping.append(node)
                continue
            readers.append(node)
        if node in stale:
            ended.append(node)
        elif not (node.stops_gradient or node.leaf):
            keeping.append(node)
    behind = (source for node in keeping for source in node.src)
    needed = set(toposort(behind, lambda node: node in reached and node.buffer is None))
    donors = {
        new: old for new, old in replaced.items() if old not in needed and not old.buffer.is_shared
    }
    return Overwrites(donors, readers, ended)
