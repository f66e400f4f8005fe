"""Trim each loop to what its outputs need, and move the views of what it captures into its body.

    l = loop(h, sum, xs, w.T);  return last(l, h)    ->    l = loop(h, xs, w), whose body transposes

A gradient's loop goes first, so the stacks that only its dead parts read are dropped as well.
"""

from __future__ import annotations

from collections.abc import Sequence

from tinygrad.uop.loop import Loop, opened, outputs_by_loop
from tinygrad.uop.node import UOp, toposort
from tinygrad.uop.ops import VIEWS, Op
from tinygrad.uop.rewrite import watcher

_FREE = (VIEWS - {Op.PAD, Op.REREAD}) | {Op.ALIAS, Op.CONST, Op.IMMEDIATE, Op.SIZE, Op.IOTA}


def trim_loops(outputs: Sequence[UOp]) -> list[UOp]:
    nodes = toposort(outputs)
    if not (results := outputs_by_loop(nodes)):
        return list(outputs)
    live = set(outputs)
    for node in reversed(nodes):
        if node in live and node.op is Op.LOOP:
            results[node] = [result for result in results[node] if result in live]
            live.update(_needed_operands(node, results[node]))
        elif node in live:
            live.update(node.src)

    new: dict[UOp, UOp] = {}
    for node in nodes:
        if node in live and node not in new:
            new[node] = node.with_sources(new.get(source, source) for source in node.src)
            if node.op is Op.LOOP:
                new |= _trimmed(new[node], results[node])
                new[node] = new[results[node][0]].src[0]
    if watching := watcher.get():
        for node, copy in new.items():
            watching.copied(node, copy)
    return [new[node] for node in outputs]


def body_outputs(node: UOp, results: Sequence[UOp]) -> list[UOp]:
    """In a new graph of the body: the next carries, and then what the results stack."""
    nodes, nexts = node.arg.body.all_nodes()
    return [*nexts, *(nodes[at] for at, is_stack in sorted(x.arg for x in results) if is_stack)]


def _live_part(node: UOp, results: Sequence[UOp]) -> tuple[Loop, list[UOp], list[UOp]]:
    """Also gives the body's nodes, and those that are stacked."""
    loop, values = opened(node)
    roots = [values[result.arg.position] for result in results]
    needed = loop.behind(roots if node.shape else [values[0], *roots])
    loop.firsts = {x: first for x, first in loop.firsts.items() if x in needed}
    loop.nexts = {x: loop.nexts[x] for x in loop.firsts}
    return loop, values, [x for x, y in zip(roots, results, strict=True) if y.arg.is_stack]


def _needed_operands(node: UOp, results: Sequence[UOp]) -> list[UOp]:
    loop, values, stacked = _live_part(node, results)
    operands = dict(zip(values, node.src, strict=False))
    read = toposort([*loop.firsts, *loop.nexts.values(), *stacked], lambda x: x not in operands)
    return [operands[x] for x in read if x in operands]


def _trimmed(node: UOp, results: Sequence[UOp]) -> dict[UOp, UOp]:
    loop, values, stacked = _live_part(node, results)
    closed = loop.close(stacked, absorbed=_FREE)
    return {y: closed.of(values[y.arg.position], y.arg.is_stack) for y in results}
