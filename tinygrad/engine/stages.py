"""Run a graph that spans devices or processes: programs of one device each, and transfers."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tinygrad.config import Scope, settings
from tinygrad.engine.counters import GlobalCounters
from tinygrad.engine.levels import Level, levels_of, tidy
from tinygrad.engine.program import Program
from tinygrad.engine.structure import Structure, pending, structure_of
from tinygrad.runtime.cpu import HostCompiler, HostRuntime
from tinygrad.runtime.interface import Buffer, Param
from tinygrad.runtime.memory import HostBuffer
from tinygrad.runtime.registry import runtime_for
from tinygrad.runtime.workspace import Workspace, at_once
from tinygrad.uop.node import UOp, toposort
from tinygrad.uop.ops import Op

# Flops and bytes, of some 50 us: less does not repay waking a thread.
MIN_CONCURRENT_WORK = 1 << 21

_COMPUTED = object()  # stands in for the buffer of a node that an earlier level computes


class _Stage(NamedTuple):
    program: Program
    reads: list[UOp]
    writes: list[UOp]


class _Step(NamedTuple):
    stages: list[_Stage]
    spaces: list[Workspace]  # of the stages that are to run at once
    transfers: list[UOp]
    spent: list[UOp]  # what no later step reads


class StagedProgram(Program):
    def __init__(self, structure: Structure, program_for: Callable[[Structure], Program]) -> None:
        nodes, outputs = structure.all_nodes()
        position_of = {node: position for position, node in enumerate(nodes)}
        self._inputs = [node for node in nodes if node.op is Op.PARAM]
        self._outputs = _with_own_buffers(outputs)
        tidy(toposort([*self._outputs, *self._inputs]))
        levels = levels_of(toposort(self._outputs), self._outputs)
        donors = {self._outputs[j]: self._inputs[i] for j, i in structure.donors}
        steady = {self._inputs[i] for i in structure.steady}

        self._positions: list[list[int]] = []  # where each program's nodes lie in `structure`
        drafts: list[list[tuple[Structure, list[UOp]]]] = []
        last_use: dict[UOp, float] = {}  # a level's number; its transfers come half a level later
        for number, level in enumerate(levels):
            drafts.append([])
            for stage in level.stages:
                members = pending(stage)
                drafts[-1].append(draft := structure_of(members, stage, donors))
                self._positions.append([position_of.get(node, -1) for node in members])
                last_use |= dict.fromkeys([*draft[1], *stage], number)
            for node in level.transfers:
                last_use[node] = last_use[node.src[0]] = number + 0.5
            for node in (*level.transfers, *(node for stage in level.stages for node in stage)):
                node.buffer = _COMPUTED

        self._steps: list[_Step] = []
        in_place: dict[int, int] = {}
        for number, level in enumerate(levels):
            stages = []
            for writes, (own, reads) in zip(level.stages, drafts[number], strict=True):
                own = own._replace(
                    donors=tuple((j, i) for j, i in own.donors if last_use[reads[i]] == number),
                    steady=tuple(i for i, node in enumerate(reads) if node in steady),
                )
                with Scope(THREADS=_threads_each(level)):
                    stages.append(_Stage(program_for(own), reads, writes))
                for j, i in stages[-1].program.in_place.items():
                    in_place[self._outputs.index(writes[j])] = reads[i].arg[0]
            self._steps.append(_Step(stages, _concurrent(stages), level.transfers, []))
        for node, when in last_use.items():
            self._steps[int(when)].spent.append(node)

        # Host devices share their memory, so a copy that nothing will write to is left out.
        fixed = {*self._outputs, *donors.values()}
        copies = (node for level in levels for node in level.transfers if node.op is Op.COPY)
        self._lent = {
            node
            for node in copies
            if all(_is_host(x) for x in (node, *node.src))
            and not (node in fixed or node.src[0] in donors.values())
        }
        super().__init__(structure, in_place)
        self._begun = 0  # the step that the latest run has reached
        self.kernels = [k for step in self._steps for s in step.stages for k in s.program.kernels]

    def positions_for(self, inputs: Sequence[Any]) -> list[list[int]]:
        return self._positions

    def untouched(self, inputs: Sequence[Any]) -> set[int]:
        return {
            reads[i].arg[0]
            for ahead, step in enumerate(self._steps[self._begun :])
            for program, reads, _ in step.stages
            for i in (program.in_place.values() if ahead else program.untouched(()))
        }

    def private(self) -> StagedProgram:
        twin = copy.copy(self)
        twin._steps = [
            step._replace(stages=[s._replace(program=s.program.private()) for s in step.stages])
            for step in self._steps
        ]
        return twin

    def run(self, inputs: Sequence[Param], outputs: Sequence[Buffer]) -> None:
        values: dict[UOp, Any] = dict(
            zip(self._inputs + self._outputs, [*inputs, *outputs], strict=True)
        )

        def buffer_for(node: UOp) -> Buffer:
            if node not in values:
                values[node] = runtime_for(node.device).allocate(node.nbytes)
            return values[node]  # type: ignore[no-any-return]

        def launch(stages: list[_Stage]) -> None:
            for program, reads, writes in stages:
                program.reserve()
                program.run([values[node] for node in reads], list(map(buffer_for, writes)))

        for number, step in enumerate(self._steps):
            self._begun = number
            try:
                if step.spaces:
                    at_once(step.spaces, partial(launch, step.stages))
                else:
                    launch(step.stages)
            except BaseException:
                for stage in step.stages:
                    stage.program.abandon()
                raise
            for node in step.transfers:
                source = values[node.src[0]]
                if node in self._lent:
                    values[node] = source
                elif node.op is Op.COPY:
                    source.copy_to(buffer_for(node))
                else:
                    _exchange(node.arg, source, buffer_for(node))
            for node in step.spent:
                del values[node]


def _with_own_buffers(outputs: Sequence[UOp]) -> list[UOp]:
    seen: dict[UOp, None] = {}
    for node in outputs:
        while node.op is Op.ALIAS and node.src[0].device == node.device:
            node = node.src[0]
        seen[node.alias() if node in seen or node.op is Op.PARAM else node] = None
    return list(seen)


def _is_host(node: UOp) -> bool:
    return isinstance(runtime_for(node.device), HostRuntime)


def _threads_each(level: Level) -> int:
    """Host devices that run at once share the threads out."""
    runtimes = (runtime_for(stage[0].device) for stage in level.stages)
    hosts = [runtime for runtime in runtimes if isinstance(runtime, HostCompiler)]
    if len(hosts) < 2:
        return int(settings().THREADS)
    return max(1, hosts[0].target().threads // len(hosts))


def _concurrent(stages: Sequence[_Stage]) -> list[Workspace]:
    """A GPU needs no thread, since a launch on it does not wait."""
    spaces = {
        runtime.workspace: None
        for program, _, _ in stages
        if isinstance(runtime := program.runtimes[0], HostCompiler)
        and sum(k.record.flops + k.record.bytes_moved for k in program.kernels)
        >= MIN_CONCURRENT_WORK
    }
    return list(spaces) if len(spaces) > 1 else []


def _exchange(call: Callable[..., None], source: Buffer, target: Buffer) -> None:
    sent = source.array if isinstance(source, HostBuffer) else source.read()
    if isinstance(target, HostBuffer):
        call(sent, target.array)
    else:
        call(sent, received := np.empty(target.nbytes, np.uint8))
        target.write(received)
    GlobalCounters.collectives += 1
    GlobalCounters.collective_bytes += max(source.nbytes, target.nbytes)
