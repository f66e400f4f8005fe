"""Find the program for a graph structure: in memory, then on disk, else by compiling."""

from __future__ import annotations

import functools
from operator import attrgetter

from tinygrad.compiler.kernels import CompiledKernel, find_kernel
from tinygrad.compiler.recipe import Recipe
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
from tinygrad.uop.ops import TRANSFERS
from tinygrad.uop.structure import Structure

MAX_PROGRAMS = 512
COMPILING_SETTINGS = ("THREADS", "CPU_TARGET", "NOOPT", "ROUND_ACTIVATIONS")  # beside BEAM's

_compiling = attrgetter(*COMPILING_SETTINGS)

found = Event[[Program]]()
# The kernels are in the dict by the end, and True says that they come from the disk cache.
building = Span[[Structure, Compiler, dict[str, CompiledKernel], bool]]()


def program_for(structure: Structure) -> Program:
    current = settings()
    search = current.BEAM and (current.BEAM, current.BEAM_SECONDS)
    program = _program_for(structure, _compiling(current), search)
    if found:
        found.emit(program)
    return program


@functools.lru_cache(maxsize=MAX_PROGRAMS)
@Scope(recording=False)
def _program_for(structure: Structure, *modes: object) -> Program:
    if any(isinstance(device, Mesh) for device in structure.devices):
        return ShardedProgram(structure, program_for)
    if len(structure.devices) != 1 or any(node[0] in TRANSFERS for node in structure.nodes):
        return StagedProgram(structure, program_for)
    runtime = runtime_for(*structure.devices)
    if not isinstance(runtime, Compiler):
        return InterpretedProgram(structure)
    target = runtime.target()
    key = diskcache.make_key(structure, target, runtime.version(), modes)
    kernels: dict[str, CompiledKernel] = {}
    if (stored := diskcache.get(key)) is not None:
        recipe = Recipe(*stored)
        wanted = dict.fromkeys(name for name, _ in recipe.calls)
        with building.around(structure, runtime, kernels, True):
            kernels.update(
                (name, kernel) for name in wanted if (kernel := find_kernel(runtime, name))
            )
        if len(kernels) == len(wanted):
            return _link(structure, runtime, recipe, kernels)

    from tinygrad.compiler.driver import compile_structure

    with building.around(structure, runtime, kernels := {}, False):
        recipe, compiled = compile_structure(structure, runtime, target)
        kernels.update(compiled)
    diskcache.put(key, tuple(recipe))
    return _link(structure, runtime, recipe, kernels)


def _link(
    structure: Structure, compiler: Compiler, recipe: Recipe, kernels: dict[str, CompiledKernel]
) -> Program:
    kind = PreparedProgram if recipe.preparing else CompiledProgram
    return kind(structure, compiler, recipe, kernels)
