"""Cut a graph into stages. Most have one; a value that the host has to see ends a stage.

    encoder, durations | read their sum | decoder

A stage is traced and replayed as one program, unless it is eager. Work waits for the last stage
that it can, so that little has to be kept in memory between two.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from tinygrad.nn.onnx.graph import Graph, Node
from tinygrad.nn.onnx.ops import RULES


class Step:
    def __init__(self, node: Node, shared: Collection[str], needed: Collection[str]) -> None:
        self.node, self.rule = node, RULES[node.op]
        self.kinds = self.rule.kinds(len(node.inputs))
        self.reads = [name for name in node.reads() if name not in shared]
        self.is_needed = any(name in needed for name in node.outputs)
        self.fold = self.rule.fold if self.is_needed or not self.rule.grows else None
        graphs = ((key, x) for key, x in node.attributes.items() if isinstance(x, Graph))
        self.plans = {key: Plan(graph, shared, needed) for key, graph in graphs}
        self.is_eager = self.rule.is_eager or not all(x.is_traceable for x in self.plans.values())
        self.is_eager &= node.op != "RoiAlign" or node.attributes.get("sampling_ratio", 0) <= 0


class Stage:
    def __init__(self, steps: list[Step], used_later: Collection[str]) -> None:
        self.steps, self.is_eager = steps, steps[0].is_eager
        made = dict.fromkeys(name for step in steps for name in step.node.outputs if name)
        read = dict.fromkeys(name for step in steps for name in step.reads)
        self.inputs = [name for name in read if name not in made]
        self.outputs = [name for name in made if name in used_later]
        self.spent = [name for name in self.inputs if name not in used_later]


class Plan:
    """`shared` are the weights and constants, and `needed` the values that must be on the host."""

    def __init__(self, graph: Graph, shared: Collection[str], needed: Collection[str]) -> None:
        self.inputs, self.outputs, self.declared = graph.inputs, graph.outputs, graph.declared
        self.captured = [name for name in graph.captured() if name not in shared]
        steps = [Step(node, shared, needed) for node in graph.nodes]
        self.is_traceable: bool = not any(step.is_eager for step in steps)
        levels, by_level = _levels(steps), defaultdict[int, list[Step]](list)
        for step in steps:
            by_level[levels[step]].append(step)
        self.stages, used = list[Stage](), set(graph.outputs)
        for level in sorted(by_level, reverse=True):
            self.stages.append(Stage(by_level[level], used))
            used.update(self.stages[-1].inputs)
        self.stages.reverse()

    def __deepcopy__(self, memo: Any) -> Plan:
        return self


def _levels(steps: list[Step]) -> dict[Step, int]:
    """Eager steps have the odd ones."""
    levels, made_in = dict[Step, int](), dict[str, int]()
    for step in steps:
        earliest = max((made_in.get(name, 0) for name in step.reads), default=0)
        levels[step] = earliest + (earliest % 2 != step.is_eager)
        made_in.update(dict.fromkeys(step.node.outputs, levels[step]))
    last, wanted_in = max(levels.values(), default=0) + 1, dict[str, int]()
    for step in reversed(steps):
        asks_for_shape = step.fold is not None and step.kinds[:1] == ["Like"]
        if not (step.is_eager or asks_for_shape):
            latest = min(wanted_in.get(name, last) for name in step.node.outputs)
            levels[step] = latest - latest % 2
        for name in step.reads:
            wanted_in[name] = min(levels[step], wanted_in.get(name, last))
    return levels
