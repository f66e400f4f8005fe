"""A body is traced once, on *formals*: nodes that stand for each step's or element's value.

What depends on a formal *varies*. It is never computed as it is: a transform rewrites it first.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from operator import call

from tinygrad.dtype import DType
from tinygrad.uop.node import Shape, UOp, by_age, toposort
from tinygrad.uop.ops import Op


def formal(shape: Shape, dtype: DType, device: str | None) -> UOp:
    return UOp(Op.FORMAL, (), None, shape, dtype, device)


def formal_like(x: UOp) -> UOp:
    return formal(x.shape, x.dtype, x.device)


def formal_for_rows(array: UOp) -> UOp:
    return formal(array.shape[1:], array.dtype, array.device)


def dependents(roots: Iterable[UOp], sources: Collection[UOp]) -> list[UOp]:
    """The `sources` that `roots` read, and all nodes between the two, in program order."""
    if not sources:
        return []
    oldest, found = min(map(by_age, sources)), dict[UOp, None]()
    for node in toposort(roots, lambda node: node.serial > oldest and node not in sources):
        if node in sources or not found.keys().isdisjoint(node.src):
            found[node] = None
    return list(found)


def stopped_like(new: UOp, old: UOp) -> UOp:
    """`new` has just been built to take the place of `old`, and stops gradients if that does."""
    if old.stops_gradient:
        new.stops_gradient, new.needs_gradient = True, False
    return new


def substituted(roots: Sequence[UOp], values: Mapping[UOp, UOp]) -> list[UOp]:
    new = dict(values)
    for node in dependents(roots, values):
        if node not in new:
            new[node] = stopped_like(node.with_sources(new.get(x, x) for x in node.src), node)
    return [new.get(root, root) for root in roots]


def retire(formals: Iterable[UOp]) -> None:
    """After a transform. A tensor that has left the body then reads nothing, and has no value."""
    stack = list(formals)
    while stack:
        for reader in filter(None, map(call, stack.pop().readers)):
            if reader.src:
                reader.op, reader.src, reader.arg = Op.FORMAL, (), None
                stack.append(reader)
