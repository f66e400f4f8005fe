"""Find what the host can compute, and what it has to: shape arithmetic, and the values behind it.

Reshape(x, Concat(Gather(Shape(x), 0), -1))    is folded while the graph is traced
Range(0, ReduceMax(lengths), 1)                needs a `Read`, at which the graph is cut
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from tinygrad.nn.onnx.graph import Graph, Node
from tinygrad.nn.onnx.ops import RULES
from tinygrad.nn.onnx.ops.table import Host, op
from tinygrad.tensor import Tensor

READ = "fused.Read"


@op(READ, is_eager=True)
def read(x: Tensor) -> Host:
    return x.numpy().astype(x.dtype.name, copy=False)


def typed_inputs(node: Node) -> Iterator[tuple[int, str, str]]:
    """The place, name and type of each input whose value counts."""
    kinds = RULES[node.op].kinds(len(node.inputs))
    for place, (name, kind) in enumerate(zip(node.inputs, kinds, strict=True)):
        if name and kind != "Like":
            yield place, name, kind


def add_reads(graph: Graph, constants: Iterable[str]) -> set[str]:
    """Gives the names of the values that the host can know."""
    _add_reads(graph, known := set(constants), {})
    return known


def _add_reads(graph: Graph, known: set[str], copies: dict[str, str]) -> None:
    """`copies` has, for each value that has been read, the name of that on the host."""
    nodes = []
    for node in graph.nodes:
        inputs = list(typed_inputs(node))
        for _, name, kind in inputs:
            if kind == "Host" and name not in known and name not in copies:
                copies[name] = f"{name}#{len(known)}#"
                known.add(copies[name])
                nodes.append(Node(READ, [name], [copies[name]], name=node.name or node.op))
        folds = RULES[node.op].fold and all(x in known or x in copies for _, x, _ in inputs)
        for place, name, kind in inputs:
            if name in copies and (folds or kind == "Host"):
                node.inputs[place] = copies[name]
        for subgraph in node.subgraphs:
            _add_reads(subgraph, known, dict(copies))
        if folds or node.op == READ:
            known.update(node.outputs)
        elif node.op == "If":
            results = zip(node.outputs, *(own.outputs for own in node.subgraphs), strict=False)
            known.update(name for name, *sides in results if known.issuperset(sides))
        nodes.append(node)
    graph.nodes = nodes


def needed_on_host(graph: Graph) -> set[str]:
    """After `add_reads`."""
    _add_needed(graph, needed := set[str]())
    return needed


def _add_needed(graph: Graph, needed: set[str]) -> None:
    for node in reversed(graph.nodes):
        for subgraph in node.subgraphs:
            if node.op == "If":
                pairs = zip(node.outputs, subgraph.outputs, strict=False)
                needed.update([inner for outer, inner in pairs if outer in needed])
            _add_needed(subgraph, needed)
        folds = RULES[node.op].fold and not needed.isdisjoint(node.outputs)
        needed.update(name for _, name, kind in typed_inputs(node) if folds or kind == "Host")
