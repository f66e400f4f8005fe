"""The whole compiler, in order: key -> schedule -> plan -> kernel IR -> source -> binary.

Imported only on a miss in every cache, so a warm start never loads the scheduler or a renderer.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import starmap
from typing import Any

from tinygrad.codegen.cpu import driver as cpu
from tinygrad.codegen.gpu import driver as gpu
from tinygrad.codegen.ir import Function
from tinygrad.codegen.render.c import render_c
from tinygrad.codegen.render.gpu_c import render_cuda, render_opencl
from tinygrad.codegen.render.llvm import render_llvm
from tinygrad.codegen.render.spirv import render_spirv
from tinygrad.compiler.call_list import CallList
from tinygrad.compiler.kernels import CompiledKernel, KernelInfo, compile_kernels, find_kernel
from tinygrad.config import settings
from tinygrad.runtime import diskcache
from tinygrad.runtime.interface import ARENA, IMMEDIATE, REGISTER, Compiler, Source
from tinygrad.schedule import Schedule, make_schedule
from tinygrad.schedule.arena import lifetimes
from tinygrad.schedule.cost import bytes_moved, flops
from tinygrad.schedule.printer import format_kernel
from tinygrad.schedule.spec import Kernel, Slot
from tinygrad.support.exiting import collector_paused
from tinygrad.target import CpuTarget
from tinygrad.uop.extent import is_fixed, noting_conditions, stored
from tinygrad.uop.graph_key import GraphKey
from tinygrad.uop.node import UOp
from tinygrad.uop.symbol import Binding


def compile_graph(
    graph_key: GraphKey, compiler: Compiler, target: Any
) -> tuple[CallList, dict[str, CompiledKernel]]:
    # The collector finds little in a schedule, and would take a seventh of the time for 200 layers.
    with noting_conditions() as conditions, collector_paused():
        rounds = bool(settings().ROUND_ACTIVATIONS)
        schedule = schedule_of(graph_key, graph_key.graph(), target, rounds)
        launches = schedule.preparing + schedule.kernels
        texts = list(map(format_kernel, launches))
        lives = lifetimes(schedule.steps, schedule.kept) if graph_key.sizes else {}
        temporaries = tuple((stored(slot.nbytes), *life) for slot, life in lives.items())
    kernels: dict[str, CompiledKernel] = {}
    missing: dict[str, Callable[[], tuple[KernelInfo, Source]]] = {}
    places = {slot: number for number, slot in enumerate(lives)} or schedule.offsets
    specs, is_plain, names = {}, bool(settings().NOOPT), {}
    common, keys = (target, compiler.language, compiler.version(), is_plain), dict[str, str]()
    for kernel, spec in zip(launches, texts, strict=True):
        key = keys.get(spec) or keys.setdefault(
            spec, diskcache.make_key(spec, kernel.sizes, *common)
        )
        specs[key], names[kernel] = kernel, key
        if key not in kernels and key not in missing:
            if found := find_kernel(compiler, key):
                kernels[key] = found
            else:
                missing[key] = partial(generate, kernel, spec, compiler.language, target)
    kernels.update((kernel.key, kernel) for kernel in compile_kernels(compiler, target, missing))
    if settings().BEAM and not is_plain:
        from tinygrad.compiler.beam.driver import tune

        fixed = {key: kernel for key, kernel in specs.items() if not kernel.sizes}
        winners = kernels | tune(compiler, target, fixed, {k: kernels[k] for k in fixed}, generate)
        names = {kernel: winners[key].key for kernel, key in names.items()}
        kernels = {winner.key: winner for winner in winners.values()}
    used = dict.fromkeys(names.values())
    conditions += (text for key in used for text in kernels[key].record.conditions)
    calls = _calls(schedule, names, places, graph_key.inputs + len(graph_key.outputs))
    layout = schedule.arena_bytes, schedule.in_place, len(schedule.preparing), schedule.kept_bytes
    return CallList(calls, *layout, temporaries, tuple(dict.fromkeys(conditions))), kernels


def schedule_of(
    graph_key: GraphKey, graph: list[UOp], target: Any, rounds_activations: bool
) -> Schedule:
    """`graph` is a fresh copy of the key's graph."""
    limits = replace(target.limits, rounds_activations=rounds_activations)
    donors, constant_inputs = dict(graph_key.donors), set(graph_key.constant_inputs)
    return make_schedule(graph, graph_key.inputs, donors, limits, constant_inputs)


def _calls(
    schedule: Schedule, names: dict[Kernel, str], places: dict[Slot, int], kept: int
) -> list[tuple[Any, tuple[tuple[int, Any], ...]]]:
    """`kept` is the parameter that the kept block is."""
    registers: dict[Slot, int] = {}

    def argument(slot: Slot | Binding | None, offset: int = 0) -> tuple[int, Any]:
        if slot is None or isinstance(slot, Binding):
            return IMMEDIATE, slot.name if slot else stored(offset)
        if slot.is_cursor:
            return REGISTER - registers[slot], stored(offset)
        if slot in schedule.kept:
            return kept, schedule.kept[slot]
        if slot.immediate is not None:
            return IMMEDIATE, stored(slot.immediate)
        return (ARENA, places[slot]) if slot.param is None else (slot.param, 0)

    calls: list[tuple[Any, tuple[tuple[int, Any], ...]]] = []
    for step in (*schedule.preparing, *schedule.steps):
        if isinstance(step, Kernel):
            calls.append((names[step], tuple(map(argument, step.arguments))))
        elif step.cursors:
            first, *_ = (registers.setdefault(cursor, len(registers)) for cursor in step.cursors)
            calls.append(((step.kind, step.is_while, first), tuple(starmap(argument, step.values))))
    return calls


def generate(
    kernel: Kernel, spec: str, language: str, target: Any, chosen: Any = None, threads: int = 0
) -> tuple[KernelInfo, Source]:
    """A search passes the plan that it has `chosen`, and on a CPU perhaps a number of threads."""
    with noting_conditions() as conditions:
        function, plan, items, threads, rounds = emit(kernel, target, chosen, threads)
    source = Source(function.name, *render(function, language, target))
    packed = zlib.compress(source.text.encode(), 1)
    numbers = map(stored, (items, threads, rounds, flops(kernel), bytes_moved(kernel)))
    record = KernelInfo(function.name, spec, plan, packed, *numbers)
    return record._replace(conditions=tuple(conditions)), source


def emit(
    kernel: Kernel, target: Any, chosen: Any = None, threads: int = 0
) -> tuple[Function, str, int, int, int]:
    """The kernel IR, its plan in words, and its launch: work items, threads and rounds."""
    driver = cpu if isinstance(target, CpuTarget) else gpu
    choose = driver.plain_plan if settings().NOOPT else driver.default_plan
    plan = chosen or choose(kernel, target)
    outer, inner = (
        "x".join(str(x.extent) if is_fixed(x.extent) else "n" for x in axes)
        for axes in (kernel.outer, kernel.inner)
    )
    name = f"{kernel.anchor.name.lower()}_{outer or 1}" + f"_over_{inner}" * bool(inner)
    if isinstance(target, CpuTarget):
        function, items = cpu.emit(name, kernel, plan, target)
        threads = threads or cpu.useful_threads(kernel, plan, target)
        threads = threads if kernel.sizes else min(items, threads)
        return function, f"{plan}: {items} work items on {threads} threads", items, threads, 1
    function, launch = gpu.emit(name, kernel, plan, target)
    words = f"{plan}: {launch.groups} workgroups of {launch.group_size} threads"
    return function, words, launch.groups, launch.group_size, launch.rounds


def render(function: Function, language: str, target: Any) -> tuple[str, bytes]:
    if language == "spirv":
        return render_spirv(function, target)
    if language == "c":
        return render_c(function, target), b""
    renderer = {"llvm": render_llvm, "opencl": render_opencl, "cuda": render_cuda}[language]
    return renderer(function), b""
