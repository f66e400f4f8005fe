"""From a file to a plan: the passes in order, and which of the tensors are weights."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tinygrad.errors import FileFormatError, UnsupportedOnnxError
from tinygrad.nn.onnx.converting import Converted
from tinygrad.nn.onnx.fusing import fuse
from tinygrad.nn.onnx.graph import Graph, Node
from tinygrad.nn.onnx.hosting import add_reads, needed_on_host
from tinygrad.nn.onnx.ops.table import Value, as_tensor, dtype_of, op
from tinygrad.nn.onnx.planning import Plan, Stage
from tinygrad.nn.onnx.running import Run, frozen, thawed
from tinygrad.nn.onnx.simplifying import drop_dead, simplify
from tinygrad.tensor import Tensor

_LAYERS = ("Conv", "Gemm", "MatMul", "PRelu", "Normalization")  # as parts of the ops' names


@op("fused.Output")
def output(value: Value) -> Value:
    """Never a view, so that writing to it changes no input and no weight."""
    if isinstance(value, list):
        return list(map(output, value))
    return value if value is None else as_tensor(value).clone()


def converted(path: Path) -> Converted:
    try:
        return Converted(path)
    except FileFormatError as error:
        raise FileFormatError(f"OnnxRunner: cannot read {path}: {error}") from None


def listed(problems: Mapping[str, int]) -> list[str]:
    return [text + f" ({count} times)" * (count > 1) for text, count in sorted(problems.items())]


class Model:
    """All that a runner holds beside its weights. It never changes."""

    _not_in_state_dict = True

    def __init__(self, path: Path, found: Converted) -> None:
        if found.problems:
            lines = "".join(f"\n  {line}" for line in listed(found.problems))
            raise UnsupportedOnnxError(f"OnnxRunner: {path} uses what is not supported:{lines}")
        graph, constants = found.graph, found.constants
        self.inputs, self.outputs = found.inputs, found.outputs
        results = [f"{number}#" for number in range(len(self.outputs))]
        pairs = zip(found.results.values(), results, strict=True)
        graph.nodes += [Node("fused.Output", [name], [result]) for name, result in pairs]
        graph.outputs = results
        drop_dead(graph)
        add_reads(graph, _on_host(constants))
        self.first_weights = _take_weights(graph, constants, found.initializers)
        simplify(graph, constants)
        fuse(graph, constants, add_reads(graph, _on_host(constants)))
        drop_dead(graph)
        used = set(graph.captured())
        self.constants = {name: value for name, value in constants.items() if name in used}
        self.plan = Plan(graph, {*self.constants, *self.first_weights}, needed_on_host(graph))

    def __deepcopy__(self, memo: Any) -> Model:
        return self

    def stages(self) -> Iterator[Stage]:
        """Those that can be replayed."""
        plans = [self.plan]
        for plan in plans:  # it grows on the way
            yield from (stage for stage in plan.stages if not stage.is_eager)
            eager = (step for stage in plan.stages if stage.is_eager for step in stage.steps)
            plans += (own for step in eager for own in step.plans.values())

    def run(
        self, inputs: list[Value], weights: Mapping[str, Tensor], replays: Any = None
    ) -> list[Value]:
        given = dict(zip(self.plan.inputs, inputs, strict=True))
        return Run(self.constants, weights, replays).plan(self.plan, given)

    def trace(self, stage: Stage, weights: Mapping[str, Tensor], inputs: Any) -> list[Any]:
        return list(
            map(frozen, Run(self.constants, weights).stage(stage, list(map(thawed, inputs))))
        )


def _on_host(constants: Mapping[str, Value]) -> list[str]:
    return [name for name, value in constants.items() if isinstance(value, np.ndarray)]


def _take_weights(
    graph: Graph, constants: dict[str, Value], initializers: Collection[str]
) -> dict[str, Tensor]:
    """Exporters keep plain numbers among the initializers too, such as an epsilon or a shape."""
    of_layers, untrained, products = set[str](), set[str](), set[str]()
    for node in graph.all_nodes():
        is_layer = any(part in node.op for part in _LAYERS)
        products.update(node.outputs if node.op == "MatMul" else ())
        if is_layer or (node.op == "Add" and not products.isdisjoint(node.inputs)):
            of_layers.update(node.inputs)
        if node.op == "BatchNormalization":
            untrained.update(node.inputs[3:])
        elif any(part in node.op for part in ("uantize", "QLinear", "QGemm", "RotaryEmbedding")):
            untrained.update(node.inputs[1:])
    weights, needed, used = {}, needed_on_host(graph), set(graph.captured())
    for name in initializers:
        value = constants[name]
        is_float, is_large = dtype_of(value).is_float, isinstance(value, Tensor)
        is_weight = is_large or (is_float and value.ndim and (value.size > 1 or name in of_layers))
        if is_weight and name in used and name not in needed:
            weights[name] = value if is_large else Tensor(value)
            weights[name].requires_grad_(None if is_float and name not in untrained else False)
            del constants[name]
    return weights
