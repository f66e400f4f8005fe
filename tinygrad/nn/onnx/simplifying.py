"""Do once, at load, what every trace would repeat: fold constants, drop equal and dead nodes."""

from __future__ import annotations

import contextlib
from collections import ChainMap
from collections.abc import Hashable

import numpy as np

from tinygrad.nn.onnx.graph import Graph, Node
from tinygrad.nn.onnx.ops import RULES
from tinygrad.nn.onnx.ops.table import Host, Value

MAX_FOLDED_ELEMENTS = 1024


def _key(value: object) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    return repr(value) if isinstance(value, float) else value  # 0.0 is not -0.0


class _Simplifier:
    def __init__(self, constants: dict[str, Value]) -> None:
        self._constants, self._same = constants, dict[str, str]()
        self._by_value: dict[Hashable, str] = {}
        for name, value in list(constants.items()):
            if isinstance(value, np.ndarray):
                self._add_constant(name, value)

    def _add_constant(self, name: str, value: Host) -> None:
        self._constants[name], self._same[name] = (
            value,
            self._by_value.setdefault(_key(value), name),
        )

    def run(self, graph: Graph, seen: ChainMap[Hashable, Node]) -> None:
        nodes, same = [], self._same
        for node in graph.nodes:
            node.inputs = [same.get(name, name) for name in node.inputs]
            for subgraph in node.subgraphs:
                self.run(subgraph, seen.new_child())
            attributes = frozenset((name, _key(value)) for name, value in node.attributes.items())
            key = (node.op, *node.inputs, attributes, *map(bool, node.outputs))
            if node.op == "Identity" and node.inputs[0]:
                same.update(zip(node.outputs, node.inputs, strict=False))
            elif key in seen and not RULES[node.op].is_random:
                same.update(zip(node.outputs, seen[key].outputs, strict=True))
            elif not self._fold(node):
                seen[key] = node
                nodes.append(_counted(node, self._constants))
        graph.nodes, graph.outputs = nodes, [same.get(name, name) for name in graph.outputs]

    def _fold(self, node: Node) -> bool:
        rule, values = RULES[node.op], [self._constants.get(name) for name in node.inputs]
        given = (value for name, value in zip(node.inputs, values, strict=True) if name)
        if not rule.fold or rule.grows or not all(isinstance(x, np.ndarray) for x in given):
            return False
        with contextlib.suppress(Exception), np.errstate(all="ignore"):  # a call will report it
            found = rule.fold(*values, **node.attributes)
            results = list(map(np.asarray, found if isinstance(found, tuple) else [found]))
            if all(result.size <= MAX_FOLDED_ELEMENTS for result in results):
                for name, result in zip(node.outputs, results, strict=True):
                    self._add_constant(name, result)
                return True
        return False


def _counted(node: Node, constants: dict[str, Value]) -> Node:
    """A loop that no condition can end is a `for`, which is differentiable."""

    def is_true(name: str) -> bool:
        value = constants.get(name)
        return isinstance(value, np.ndarray) and bool(value.all())

    if node.op != "Loop" or not node.inputs[0]:
        return node
    (count, first, *carries), body = node.inputs, node.attributes["body"]
    goes_on = body.outputs[:1] == body.inputs[1:2] or any(map(is_true, body.outputs[:1]))
    if goes_on and (not first or is_true(first)):
        node.op, node.inputs = "fused.For", [count, *carries]
    return node


def simplify(graph: Graph, constants: dict[str, Value]) -> None:
    _Simplifier(constants).run(graph, ChainMap())
    drop_dead(graph)


def drop_dead(graph: Graph) -> None:
    used, nodes = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if not used.isdisjoint(node.outputs):
            for subgraph in node.subgraphs:
                drop_dead(subgraph)
            used.update(node.reads())
            nodes.append(node)
    graph.nodes = nodes[::-1]
