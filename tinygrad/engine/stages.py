"""Run a graph that spans devices, as programs of one device each with copies between them.

A node's level is the most copies on any path to it. A stage is the nodes of one level and device.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from tinygrad.engine.program import Program
from tinygrad.engine.structure import Structure, pending, structure_of
from tinygrad.runtime.interface import Buffer, Param
from tinygrad.runtime.registry import runtime_for
from tinygrad.uop.node import UOp, toposort
from tinygrad.uop.ops import Op

_COMPUTED = object()  # stands in for the buffer of a node that an earlier stage computes


def _stages(nodes: Sequence[UOp], outputs: Sequence[UOp]) -> list[list[UOp]]:
    """In order: each copy alone, and for each stage the nodes that are needed outside of it."""
    level: dict[UOp, int] = {}
    needed = set(outputs)
    for node in nodes:  # copies take the odd levels
        highest = max((level[source] for source in node.src), default=0)
        level[node] = highest + 1 + highest % 2 if node.op is Op.COPY else highest + highest % 2
        needed.update(s for s in node.src if s.device and level[s] != level[node])
    stages: dict[tuple[int, int, str], list[UOp]] = defaultdict(list)
    for node in nodes:
        if node in needed and (node.src or node.op is Op.IOTA):
            stages[level[node], node.serial * (node.op is Op.COPY), node.device or ""].append(node)
    return [stages[key] for key in sorted(stages)]


class StagedProgram(Program):
    def __init__(self, structure: Structure, program_for: Callable[[Structure], Program]) -> None:
        # An alias gives each output a buffer of its own, even if it is an input or a copy.
        self._outputs = [node.alias() for node in structure.graph()]
        nodes = toposort(self._outputs)
        self._inputs = [node for node in nodes if node.op is Op.PARAM]
        for node in self._inputs:
            node.op = Op.SCALAR if node.arg[1] else Op.BUFFER
        self._steps: list[tuple[Program | None, list[UOp], list[UOp]]] = []
        self.positions: list[list[int]] = []  # where each program's nodes lie in `structure`
        position_of = {node: position for position, node in enumerate(nodes)}
        donors = {self._outputs[j]: self._inputs[i] for j, i in structure.donors}
        in_place: dict[int, int] = {}
        for stage in _stages(nodes, self._outputs):
            if stage[0].op is Op.COPY:
                self._steps.append((None, list(stage[0].src), stage))
            else:
                members = pending(stage)
                here = set(members)
                free = {
                    new: old
                    for new, old in donors.items()
                    if new in here and _is_read_only_in(old, here)
                }
                own, reads = structure_of(members, stage, free)
                self._steps.append((program := program_for(own), reads, stage))
                self.positions.append([position_of[node] for node in members])
                in_place |= {
                    self._outputs.index(stage[j]): reads[i].arg[0]
                    for j, i in program.in_place.items()
                }
            for node in stage:
                node.buffer = _COMPUTED
        super().__init__(structure, in_place)
        self.kernels = [k for program, _, _ in self._steps if program for k in program.kernels]

    def run(self, inputs: Sequence[Param], outputs: Sequence[Buffer]) -> None:
        values: dict[UOp, Any] = dict(
            zip(self._inputs + self._outputs, [*inputs, *outputs], strict=True)
        )
        for program, reads, writes in self._steps:
            for node in writes:
                if node not in values:
                    values[node] = runtime_for(node.device).allocate(node.nbytes)
            if program is None:
                values[reads[0]].copy_to(values[writes[0]])
            else:
                program.run([values[node] for node in reads], [values[node] for node in writes])


def _is_read_only_in(node: UOp, stage: set[UOp]) -> bool:
    """Whether this is the only stage that reads the node."""
    return all(reader in stage for link in node.readers if (reader := link()) is not None)
