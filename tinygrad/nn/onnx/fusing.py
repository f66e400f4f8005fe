"""Recognise what an exporter has taken apart, so that it gets our fused kernel.

    (x - mean(x)) / sqrt(mean((x - mean(x)) ** 2) + eps)   ->   layernorm(x)
    x * (erf(x / sqrt(2)) + 1) * 0.5                       ->   gelu(x)
    softmax(q @ k / 8 + mask) @ v                          ->   attention(q, k, v, mask)

A node is replaced by one with the same output. Those that it no longer needs are left dead.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from tinygrad.dtype import dtypes
from tinygrad.nn.onnx.graph import Graph, Node
from tinygrad.nn.onnx.ops.table import Value

# A variable's name, a constant, a list of alternatives, or an op and the patterns of its inputs.
Pattern: TypeAlias = "str | float | list[Pattern] | tuple[Any, ...]"
Found: TypeAlias = dict[str, Any]


def _square(x: Pattern) -> Pattern:
    return [("Pow", x, 2.0), ("Mul", x, x)]


def _over_root(top: Pattern, square: Pattern) -> Pattern:
    root = ("Sqrt", ("Add", ("ReduceMean", square), "eps"))
    return [("Div", top, root), ("Mul", top, [("Reciprocal", root), ("Div", 1.0, root)])]


def _gelu(bend: Pattern) -> Pattern:
    gate = ("Add", bend, 1.0)
    halves = [("Mul", "x", gate), 0.5], [("Mul", "x", 0.5), gate], ["x", ("Mul", gate, 0.5)]
    return [("Mul", *factors) for factors in halves]


_CENTRED = ("Sub", "x", ("ReduceMean", "x"))
_CUBE: Pattern = [("Pow", "x", 3.0), ("Mul", _square("x"), "x")]
_LAYER_NORM = _over_root(_CENTRED, _square(_CENTRED))
_RMS_NORM = _over_root("x", _square("x"))
_SHIFTED = ("Sub", "x", ("ReduceMax", "x"))
_TOTAL = ("ReduceSum", ("Exp", _SHIFTED))
_SOFTMAXES: dict[str, Pattern] = {
    "Softmax": ("Div", ("Exp", _SHIFTED), _TOTAL),
    "LogSoftmax": ("Sub", _SHIFTED, ("Log", _TOTAL)),
}
_GELUS = {
    "none": _gelu(("Erf", [("Div", "x", math.sqrt(2)), ("Mul", "x", math.sqrt(0.5))])),
    "tanh": _gelu(
        ("Tanh", ("Mul", ("Add", "x", ("Mul", _CUBE, 0.044715)), math.sqrt(2 / math.pi)))
    ),
}


class _Fuser:
    def __init__(
        self, graph: Graph, constants: Mapping[str, Value], known: Collection[str]
    ) -> None:
        self._constants, self._known = constants, known
        self._makers = {node.outputs[0]: node for node in graph.nodes if node.outputs}
        self._uses = Counter([*graph.outputs, *(x for node in graph.nodes for x in node.reads())])

    def _array(self, name: str) -> Any:
        return value if isinstance(value := self._constants.get(name), np.ndarray) else None

    def _number(self, name: str) -> float | None:
        """Of shape () or (1,), so that it widens no operand that has an axis."""
        value = self._array(name)
        return float(value.item()) if value is not None and value.shape in ((), (1,)) else None

    def _axes(self, mean: Node) -> tuple[int, ...] | None:
        axes = self._array(mean.inputs[1]) if len(mean.inputs) > 1 else None
        if axes is None or not mean.attributes.get("keepdims", 1):
            return None
        return tuple(axes.reshape(-1).tolist())

    def _matches(self, pattern: Pattern, name: str, found: Found) -> Iterator[Found]:
        if isinstance(pattern, str):
            yield from [found | {pattern: name}] * (found.get(pattern, name) == name)
        elif isinstance(pattern, list):
            yield from (own for choice in pattern for own in self._matches(choice, name, found))
        elif not isinstance(pattern, tuple):
            yield from [found] * math.isclose(self._number(name) or 0, pattern, rel_tol=2e-7)
        elif (node := self._makers.get(name)) is None or node.op != pattern[0]:
            return
        elif node.op.startswith("Reduce"):
            if (axes := self._axes(node)) and found.get("axes", axes) == axes:
                yield from self._matches(pattern[1], node.inputs[0], found | {"axes": axes})
        elif len(pattern) == 2:
            yield from self._matches(pattern[1], node.inputs[0], found)
        else:
            for a, b in (node.inputs, node.inputs[::-1])[: 1 + (node.op in ("Add", "Mul"))]:
                for own in self._matches(pattern[1], a, found):
                    yield from self._matches(pattern[2], b, own)

    def fused(self, node: Node) -> tuple[str, list[str], dict[str, Any]] | None:
        if node.op == "MatMul":
            return self._attention(node)
        is_float_cast = node.op == "Cast" and node.attributes["to"] is dtypes.float32
        if is_float_cast and (product := self._sole(node.inputs[0], "MatMulInteger")):
            return "fused.MatMulAsFloat", product.inputs, {}
        if node.op not in ("Mul", "Div", "Sub"):
            return None
        for name, pattern in _SOFTMAXES.items():
            for found in self._matches(pattern, node.outputs[0], {}):
                if len(found["axes"]) == 1:
                    return name, [found["x"]], {"axis": found["axes"][0], "opset": 13}
        for is_centred, pattern in ((True, _LAYER_NORM), (False, _RMS_NORM)):
            for found in self._matches(pattern, node.outputs[0], {}):
                if (eps := self._number(found["eps"])) is not None:
                    options = {"axes": found["axes"], "epsilon": eps, "is_centred": is_centred}
                    return "fused.Normalize", [found["x"]], options
        for kind, pattern in _GELUS.items():
            for found in self._matches(pattern, node.outputs[0], {}):
                return "Gelu", [found["x"]], {"approximate": kind}
        return None

    def _sole(self, name: str, *ops: str, uses: int = 1) -> Node | None:
        """The node that makes a value which nothing else reads."""
        node = self._makers.get(name)
        return node if node and node.op in ops and self._uses[name] == uses else None

    def _unscaled(self, name: str, factors: list[tuple[str, int]]) -> str:
        """What is left when the factors that the host knows are taken off."""
        while node := self._sole(name, "Mul", "Div"):
            rest, factor = node.inputs[
                :: -1 if node.op == "Mul" and node.inputs[0] in self._known else 1
            ]
            if factor not in self._known:
                break
            factors.append((factor, 1 if node.op == "Mul" else -1))
            name = rest
        return name

    def _attention(self, last: Node) -> tuple[str, list[str], dict[str, Any]] | None:
        weights, values = last.inputs
        if hiding := self._sole(weights, "Where"):
            found = next(self._matches(("IsNaN", "x"), hiding.inputs[0], {}), {})
            if found.get("x") != hiding.inputs[2] or self._number(hiding.inputs[1]) != 0:
                return None
            weights = hiding.inputs[2]
        if not (softmax := self._sole(weights, "Softmax", uses=2 if hiding else 1)):
            return None
        adding = self._sole(softmax.inputs[0], "Add")
        for scores, mask in (
            (adding.inputs, adding.inputs[::-1]) if adding else [(*softmax.inputs, "")]
        ):
            outer = list[tuple[str, int]]()
            if product := self._sole(self._unscaled(scores, outer), "MatMul"):
                groups = [[], [], outer]
                q, k = map(self._unscaled, product.inputs, groups)
                opset = softmax.attributes["opset"]
                options = {
                    "powers": tuple(tuple(power for _, power in group) for group in groups),
                    "axis": softmax.attributes.get("axis", -1 if opset >= 13 else 1),
                    "hides_nan": bool(hiding),
                    "opset": opset,
                }
                factors = [name for group in groups for name, _ in group]
                return "fused.Attention", [q, k, values, mask, *factors], options
        return None


def fuse(graph: Graph, constants: Mapping[str, Value], known: Collection[str]) -> None:
    """`known` are the values that the host can know."""
    fuser = _Fuser(graph, constants, known)
    for place, node in enumerate(graph.nodes):
        for subgraph in node.subgraphs:
            fuse(subgraph, constants, known)
        if node.outputs[0] not in known and (found := fuser.fused(node)):
            graph.nodes[place] = Node(found[0], found[1], node.outputs, found[2], node.name)
