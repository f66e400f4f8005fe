"""A program computes the outputs of one graph structure. They are cached in memory and on disk."""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from tinygrad.config import Scope, settings
from tinygrad.engine import debug
from tinygrad.engine.counters import GlobalCounters
from tinygrad.engine.kernels import CompiledKernel, find_kernel
from tinygrad.engine.recipe import Recipe
from tinygrad.engine.structure import Structure
from tinygrad.runtime import diskcache
from tinygrad.runtime.interface import Buffer, Call, Compiler, Param, Runtime
from tinygrad.runtime.registry import runtime_for

MAX_PROGRAMS = 512


class Program(ABC):
    def __init__(self, structure: Structure, runtime: Runtime, in_place: Mapping[int, int]) -> None:
        self.runtime, self.in_place = runtime, in_place
        outputs = (structure.nodes[position] for position in structure.outputs)
        self._sizes = [math.prod(shape) * dtype.itemsize for _, _, shape, dtype, *_ in outputs]

    def allocate(self, inputs: Sequence[Any]) -> list[Buffer]:
        """The outputs' buffers. Apart from `run`, so that running out of memory harms nothing."""
        in_place, allocate = self.in_place, self.runtime.allocate
        return [
            inputs[in_place[j]] if j in in_place else allocate(n) for j, n in enumerate(self._sizes)
        ]

    @abstractmethod
    def run(self, inputs: Sequence[Param], outputs: Sequence[Buffer]) -> None: ...


class CompiledProgram(Program):
    def __init__(
        self,
        structure: Structure,
        compiler: Compiler,
        recipe: Recipe,
        kernels: Mapping[str, CompiledKernel],
    ) -> None:
        super().__init__(structure, compiler, recipe.in_place)
        self.kernels = [kernels[key] for key, _ in recipe.calls]
        calls = [
            Call(kernel.code, kernel.record.items, kernel.record.threads, args)
            for kernel, (_, args) in zip(self.kernels, recipe.calls, strict=True)
        ]
        self._executable = compiler.link(
            calls, structure.inputs + len(structure.outputs), recipe.arena_bytes
        )
        self._flops = sum(kernel.record.flops for kernel in self.kernels)
        self._bytes_moved = sum(kernel.record.bytes_moved for kernel in self.kernels)

    def run(self, inputs: Sequence[Param], outputs: Sequence[Buffer]) -> None:
        if settings().DEBUG >= 2:
            times = self._executable.run_timed([*inputs, *outputs])
            debug.show_kernels(self.runtime.name, self.kernels, times, GlobalCounters.kernel_count)
            GlobalCounters.time_sum_s += sum(times)
        else:
            self._executable.run([*inputs, *outputs])
        GlobalCounters.kernel_count += len(self.kernels)
        GlobalCounters.global_ops += self._flops
        GlobalCounters.global_mem += self._bytes_moved


class InterpretedProgram(Program):
    def __init__(self, structure: Structure, runtime: Runtime) -> None:
        super().__init__(structure, runtime, {})
        self._graph = structure.graph()

    def run(self, inputs: Sequence[Param], outputs: Sequence[Buffer]) -> None:
        from tinygrad.engine.interpreter import interpret

        for buffer, array in zip(outputs, interpret(self._graph, inputs), strict=True):
            buffer.write(array)


def program_for(structure: Structure) -> Program:
    current = settings()
    if current.DEBUG:
        debug.show_device(runtime_for(structure.device))
    return _program_for(structure, current.CPU_TARGET, current.THREADS)


@functools.lru_cache(maxsize=MAX_PROGRAMS)
@Scope(recording=False)
def _program_for(structure: Structure, *settings_that_matter: object) -> Program:
    runtime = runtime_for(structure.device)
    if not isinstance(runtime, Compiler):
        return InterpretedProgram(structure, runtime)
    target = runtime.target()
    key = diskcache.make_key(structure, target, runtime.version())
    if (stored := diskcache.get(key)) is not None:
        recipe = Recipe(*stored)
        wanted = dict.fromkeys(name for name, _ in recipe.calls)
        kernels = {name: kernel for name in wanted if (kernel := find_kernel(runtime, name))}
        if len(kernels) == len(wanted):
            return CompiledProgram(structure, runtime, recipe, kernels)

    from tinygrad.engine.compile import compile_structure

    recipe, kernels = compile_structure(structure, runtime, target)
    diskcache.put(key, tuple(recipe))
    return CompiledProgram(structure, runtime, recipe, kernels)
