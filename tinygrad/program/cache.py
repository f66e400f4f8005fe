"""Find the program for a graph structure: in memory, then on disk, else by compiling."""

from __future__ import annotations

import functools
from operator import attrgetter

from tinygrad.compiler.call_list import CallList
from tinygrad.compiler.kernels import CompiledKernel, find_kernel
from tinygrad.config import Scope, settings
from tinygrad.events import Event, Span
from tinygrad.mesh import Mesh
from tinygrad.program.base import CompiledProgram, InterpretedProgram, Program
from tinygrad.program.prepared import PreparedProgram
from tinygrad.program.sharded import ShardedProgram
from tinygrad.program.stages import StagedProgram
from tinygrad.runtime import diskcache
from tinygrad.runtime.interface import Compiler
from tinygrad.runtime.registry import runtime_for
from tinygrad.uop.call import without_calls
from tinygrad.uop.graph_key import GraphKey
from tinygrad.uop.ops import TRANSFERS

MAX_PROGRAMS = 512
COMPILING_SETTINGS = ("THREADS", "CPU_TARGET", "NOOPT", "ROUND_ACTIVATIONS")  # beside BEAM's

_compiling = attrgetter(*COMPILING_SETTINGS)

found = Event[[Program]]()
# The kernels are in the dict by the end, and True says that they come from the disk cache.
building = Span[[GraphKey, Compiler, dict[str, CompiledKernel], bool]]()


def program_for(graph_key: GraphKey) -> Program:
    current = settings()
    search = current.BEAM and (current.BEAM, current.BEAM_SECONDS)
    program = _program_for(graph_key, _compiling(current), search)
    if found:
        found.emit(program)
    return program


@functools.lru_cache(maxsize=MAX_PROGRAMS)
@Scope(recording=False)
def _program_for(graph_key: GraphKey, *modes: object) -> Program:
    graph_key = without_calls(graph_key)
    if any(isinstance(device, Mesh) for device in graph_key.devices):
        return ShardedProgram(graph_key, program_for)
    if len(graph_key.devices) != 1 or any(node[0] in TRANSFERS for node in graph_key.nodes):
        return StagedProgram(graph_key, program_for)
    runtime = runtime_for(*graph_key.devices)
    if not isinstance(runtime, Compiler):
        return InterpretedProgram(graph_key)
    target = runtime.target()
    key = diskcache.make_key(graph_key, target, runtime.version(), modes)
    kernels: dict[str, CompiledKernel] = {}
    if (stored := diskcache.get(key)) is not None:
        call_list = CallList(*stored)
        wanted = dict.fromkeys(name for name, _ in call_list.calls)
        with building.around(graph_key, runtime, kernels, True):
            kernels.update(
                (name, kernel) for name in wanted if (kernel := find_kernel(runtime, name))
            )
        if len(kernels) == len(wanted):
            return _link(graph_key, runtime, call_list, kernels)

    from tinygrad.compiler.driver import compile_graph

    with building.around(graph_key, runtime, kernels := {}, False):
        call_list, compiled = compile_graph(graph_key, runtime, target)
        kernels.update(compiled)
    diskcache.put(key, tuple(call_list))
    return _link(graph_key, runtime, call_list, kernels)


def _link(
    graph_key: GraphKey, compiler: Compiler, call_list: CallList, kernels: dict[str, CompiledKernel]
) -> Program:
    kind = PreparedProgram if call_list.preparing else CompiledProgram
    return kind(graph_key, compiler, call_list, kernels)
