"""Cut a graph that spans devices into levels: stages that run at once, and then transfers.

    a @ b on CPU | c @ d on CPU:1   ->   copy, copy   ->   sum on CPU | sum on CPU:1

A node runs as late as it can. So an optimizer's update stays in one piece after the last
transfer, where it can overwrite its inputs. Exchanges keep their program order.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tinygrad.uop.composite import PassThrough, composite_of
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import SOURCES, TRANSFERS, VIEWS, Op

_FREE = VIEWS | SOURCES | {Op.ALIAS}
_SHRINKING = {Op.CONTRACT, Op.REDUCE, Op.COMPOSITE}


class Level(NamedTuple):
    stages: list[list[UOp]]  # for each device, the nodes that have to be in memory afterwards
    transfers: list[UOp]


def tidy(nodes: Sequence[UOp]) -> None:
    """Leave transfers as the only nodes that read from another device. It changes `nodes`."""
    for node in nodes:
        if node.op is Op.PARAM:
            node.op, node.device = (Op.SCALAR, None) if node.arg[1] else (Op.BUFFER, node.device)
        elif isinstance(composite_of(node), PassThrough):
            node.op, node.src, node.arg = Op.ALIAS, node.src[:1], None
        if node.op in (Op.ALIAS, Op.COPY):
            node.op = Op.ALIAS if node.src[0].device in (None, node.device) else Op.COPY
        if node.op in TRANSFERS:
            node.src = (_same_bytes(node.src[0]),)


def _same_bytes(node: UOp) -> UOp:
    while node.op in (Op.ALIAS, Op.RESHAPE) and node.src[0].device == node.device:
        node = node.src[0]
    return node


def _is_free(node: UOp) -> bool:
    """Whether each stage that reads the node had better compute it again."""
    is_widening = node.op is Op.CAST and node.dtype.itemsize > node.src[0].dtype.itemsize
    return node.op in _FREE or is_widening or node.device is None


def _depths(nodes: Sequence[UOp], least: Mapping[UOp, int]) -> dict[UOp, int]:
    """How many levels follow each node's own."""
    depth, floor = {node: least.get(node, 0) for node in nodes}, 0
    for node in reversed(nodes):
        if node.op in TRANSFERS:
            depth[node] += 1
        if node.op is Op.EXCHANGE:
            depth[node] = floor = max(depth[node], floor)
        for source in node.src:
            depth[source] = max(depth[source], depth[node])
    return depth | {node: depth[node.src[0]] for node in nodes if node.op is Op.OUTPUT}


def _hoisted(nodes: Sequence[UOp], depth: Mapping[UOp, int]) -> dict[UOp, int]:
    """A sum that frees memory, such as a weight's gradient, runs once its operands are there."""
    computed: set[UOp] = set()  # more than a view of an input
    ready: dict[UOp, int] = {}  # the depth of the last level that a node has to wait for
    fresh: set[UOp] = set()  # those in `ready` that are not only work done again on purpose
    for node in nodes:
        if not _is_free(node) or not computed.isdisjoint(node.src):
            computed.add(node)
        earlier = {x for x in node.src if x in computed and depth[x] > depth[node]}
        waits = [depth[x] - (x.op in TRANSFERS) for x in earlier]
        waits += [ready[x] for x in node.src if x in ready and x not in earlier]
        if waits:
            ready[node] = min(waits)
            if node.op is not Op.REREAD and (earlier or not fresh.isdisjoint(node.src)):
                fresh.add(node)
    return {
        node: ready[node]
        for node in fresh
        if node.op in _SHRINKING and 2 * node.nbytes <= sum(x.nbytes for x in node.src)
    }


def _stored(nodes: Sequence[UOp], outputs: Sequence[UOp], depth: Mapping[UOp, int]) -> set[UOp]:
    """What is sent, or read by a later stage."""
    stored = set(outputs)
    readers: dict[UOp, set[int]] = defaultdict(set)  # the depths of the stages that read a node
    for node in reversed(nodes):
        if node.op in TRANSFERS:
            stored.add(node.src[0])
        elif not _is_free(node) and readers[node] - {depth[node]}:
            stored.add(node)
        own = {depth[node]} if node in stored or not _is_free(node) else readers[node]
        for source in node.src:
            readers[source] |= own
    return stored


def levels_of(nodes: Sequence[UOp], outputs: Sequence[UOp]) -> list[Level]:
    """`nodes` is tidy, and in program order."""
    depth = _depths(nodes, {})
    # What runs before a check may overwrite nothing, so checks alone are no reason to hoist.
    if not all(getattr(x.arg, "may_refuse", False) for x in nodes if x.op in TRANSFERS):
        depth = _depths(nodes, _hoisted(nodes, depth))
    stored = _stored(nodes, outputs, depth)
    stages: dict[int, dict[str | None, list[UOp]]] = defaultdict(lambda: defaultdict(list))
    transfers: dict[int, list[UOp]] = defaultdict(list)
    for node in nodes:
        if node.op in TRANSFERS:
            transfers[depth[node]].append(node)
        elif node in stored and node.op is not Op.BUFFER:
            stages[depth[node]][node.device].append(node)
    order = sorted({*stages, *transfers}, reverse=True)
    return [Level(list(stages[d].values()), transfers[d]) for d in order]
