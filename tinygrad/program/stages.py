"""Run a graph that spans devices or processes: programs of one device each, and transfers."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tinygrad.config import Scope, settings
from tinygrad.program.base import Program
from tinygrad.program.counters import GlobalCounters
from tinygrad.program.levels import Level, levels_of, tidy
from tinygrad.runtime.cpu import HostCompiler, HostRuntime
from tinygrad.runtime.interface import Buffer, Param
from tinygrad.runtime.memory import HostBuffer
from tinygrad.runtime.registry import runtime_for
from tinygrad.runtime.workspace import Workspace, at_once
from tinygrad.uop.graph_key import GraphKey, key_of, pending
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
    spent: set[UOp]  # what no later step uses


class _Draft(NamedTuple):
    graph_key: GraphKey
    members: list[UOp]
    reads: list[UOp]
    writes: list[UOp]


def _drafts(level: Level, donors: Mapping[UOp, UOp]) -> list[_Draft]:
    """To the levels after this one, its results then look like inputs."""
    drafts = []
    for writes in level.stages:
        graph_key, reads = key_of(members := pending(writes), writes, donors)
        drafts.append(_Draft(graph_key, members, reads, writes))
    for node in itertools.chain(level.transfers, *level.stages):
        node.buffer = _COMPUTED
    return drafts


class StagedProgram(Program):
    def __init__(self, graph_key: GraphKey, program_for: Callable[[GraphKey], Program]) -> None:
        nodes, outputs = graph_key.all_nodes()
        self._inputs = [node for node in nodes if node.op is Op.PARAM]
        self._outputs = _with_own_buffers(outputs)
        tidy(toposort([*self._outputs, *self._inputs]))
        levels = levels_of(toposort(self._outputs), self._outputs)
        donors = {self._outputs[j]: self._inputs[i] for j, i in graph_key.donors}
        drafts = [_drafts(level, donors) for level in levels]
        constant_inputs = {self._inputs[i] for i in graph_key.constant_inputs}
        self._steps = _steps(levels, drafts, constant_inputs, program_for)
        self._lent = _needless_copies(levels, set(self._outputs), set(donors.values()))
        self._begun = -1  # the last step that the latest run has launched

        position_of = {node: position for position, node in enumerate(nodes)}
        members = (draft.members for draft in itertools.chain(*drafts))
        self._positions = [[position_of.get(node, -1) for node in own] for own in members]
        stages = [stage for step in self._steps for stage in step.stages]
        in_place = {
            self._outputs.index(writes[j]): reads[i].arg[0]
            for program, reads, writes in stages
            for j, i in program.in_place.items()
        }
        super().__init__(graph_key, in_place)
        self.kernels = [kernel for stage in stages for kernel in stage.program.kernels]

    def positions_for(self, inputs: Sequence[Any]) -> list[list[int]]:
        """Where the nodes of each stage lie in the key."""
        return self._positions

    def untouched(self, inputs: Sequence[Any]) -> set[int]:
        return {
            reads[i].arg[0]
            for number, step in enumerate(self._steps)
            for program, reads, _ in step.stages
            if number >= self._begun
            for i in (program.in_place.values() if number > self._begun else program.untouched(()))
        }

    def allocate(self, inputs: Sequence[Any]) -> list[Buffer]:
        for step in self._steps:
            for stage in step.stages:
                stage.program.reserve()
        return super().allocate(inputs)

    def private(self) -> StagedProgram:
        twin = copy.copy(self)
        twin._steps = [
            step._replace(stages=[s._replace(program=s.program.private()) for s in step.stages])
            for step in self._steps
        ]
        return twin

    def _run(self, inputs: Sequence[Param], outputs: Sequence[Buffer]) -> None:
        self._begun = -1
        values: dict[UOp, Any] = dict(
            zip(self._inputs + self._outputs, [*inputs, *outputs], strict=True)
        )

        def launch(stages: list[_Stage]) -> None:
            for program, reads, writes in stages:
                program.run([values[node] for node in reads], [values[node] for node in writes])

        for number, step in enumerate(self._steps):
            for node in itertools.chain(step.transfers, *(stage.writes for stage in step.stages)):
                if node not in values and node not in self._lent:
                    values[node] = runtime_for(node.device).allocate(node.nbytes)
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
                    source.copy_to(values[node])
                else:
                    _exchange(node.arg, source, values[node])
            for node in step.spent:
                del values[node]


def _steps(
    levels: Sequence[Level],
    drafts: Sequence[list[_Draft]],
    constant_inputs: set[UOp],
    program_for: Callable[[GraphKey], Program],
) -> list[_Step]:
    """From the last to the first, since a stage overwrites only what nothing uses afterwards."""
    steps, needed, may_fail = [], set[UOp](), False
    for level, own in zip(reversed(levels), reversed(drafts), strict=True):
        may_fail |= any(getattr(node.arg, "may_refuse", False) for node in level.transfers)
        sent = {x for node in level.transfers for x in (node, *node.src)}
        stages = []
        for graph_key, _, reads, writes in own:
            free = (pair for pair in graph_key.donors if reads[pair[1]] not in needed)
            graph_key = graph_key._replace(
                donors=tuple((j, i) for j, i in free if reads[i] not in sent and not may_fail),
                constant_inputs=tuple(i for i, node in enumerate(reads) if node in constant_inputs),
            )
            program = Scope(THREADS=_threads_each(level))._run(program_for, graph_key)
            stages.append(_Stage(program, reads, writes))
        used = sent.union(*(stage.reads + stage.writes for stage in stages))
        steps.append(_Step(stages, _concurrent(stages), level.transfers, used - needed))
        needed |= used
    return steps[::-1]


def _needless_copies(levels: Sequence[Level], outputs: set[UOp], donors: set[UOp]) -> set[UOp]:
    """Host devices share their memory, so one can read what nothing will overwrite where it is."""
    return {
        node
        for level in levels
        for node in level.transfers
        if node.op is Op.COPY and _is_host(node) and _is_host(node.src[0])
        if node not in outputs and node.src[0] not in donors
    }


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
    if not getattr(call, "is_local", False):
        GlobalCounters.collectives += 1
        GlobalCounters.collective_bytes += max(source.nbytes, target.nbytes)
