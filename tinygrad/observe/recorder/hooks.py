"""Swap watching versions of the engine's functions in while anything records, and out again.

So the engine has no test for recording, and a run that does not record pays nothing. Each hook
takes the plain function and gives its stand-in. All open logs hear of everything, from every
thread, except from one that has set `Context(VIZ=0)`.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from time import perf_counter
from typing import Any
from weakref import WeakKeyDictionary

from tinygrad.compiler import driver as compiler
from tinygrad.config import settings
from tinygrad.jit.replay import Capture, Launch
from tinygrad.jit.tinyjit import TinyJit
from tinygrad.lazy import realize
from tinygrad.observe.recorder import buffers
from tinygrad.observe.recorder.log import Calls, Log, Timed
from tinygrad.observe.recorder.sites import Origins, Site, Sites
from tinygrad.observe.recorder.state import Function, hook, is_paused, logs, note, now, swaps
from tinygrad.program import cache as programs
from tinygrad.program.base import CompiledProgram, InterpretedProgram, Program
from tinygrad.program.prepared import PreparedProgram
from tinygrad.program.sharded import ShardedProgram
from tinygrad.program.stages import StagedProgram
from tinygrad.runtime.interface import Executable, Param
from tinygrad.uop import origins
from tinygrad.uop.structure import Structure, origins_in

MAX_CAPTURES = 4096

_plain: list[tuple[Any, str, Function]] = []


class _Caller:
    """What is known about who runs the next program. The engine's lock guards it."""

    def __init__(self) -> None:
        self.sites = Sites()
        self.realizing: tuple[Structure | None, Origins] = None, ()  # the latest graph
        self.stages: Iterator[tuple[Origins, str | None]] | None = None
        self.timed: list[Timed] = []
        # By the id of a launch's `reads`, which is held here, and which rebound copies share.
        self.captures: dict[int, tuple[object, Site | None]] = {}
        self.stopwatches: WeakKeyDictionary[Program, _Stopwatch] = WeakKeyDictionary()


def attach(log: Log) -> None:
    global _caller
    with realize.lock:
        if not logs:
            _caller = _Caller()
            origins.start()
            for owner, name, make in swaps:
                _plain.append((owner, name, plain := vars(owner)[name]))
                setattr(owner, name, make(plain))
        buffers.take_stock(log.memory)
        logs.append(log)


def detach(log: Log) -> None:
    global _caller
    with realize.lock:
        if log in logs:
            logs.remove(log)
            if not logs:
                while _plain:
                    setattr(*_plain.pop())
                origins.stop()
                _caller = _Caller()
        log.settle()


def _detach_all() -> None:
    for log in logs.copy():
        detach(log)


_caller = _Caller()
os.register_at_fork(after_in_child=_detach_all)


@hook(realize, "structure_of")
def _noting_origins(plain: Function) -> Function:
    def structure_of(nodes: Any, outputs: Any, donors: Any) -> Any:
        structure, inputs = plain(nodes, outputs, donors)
        _caller.realizing = structure, origins_in(nodes, outputs)
        return structure, inputs

    return structure_of


@hook(Capture, "replay")
def _sharing_origin(plain: Function) -> Function:
    def replay(*args: Any) -> Any:
        try:
            origins.replaying.origin = origins.here()
            return plain(*args)
        finally:
            origins.replaying.origin = None

    return replay


@hook(Launch, "run")
def _noting_launch(plain: Function) -> Function:
    def run(launch: Launch, *args: Any) -> Any:
        outer, now.launch = now.launch, launch
        try:
            return plain(launch, *args)
        finally:
            now.launch = outer

    return run


def _who_runs(program: Program) -> tuple[Origins, str | None]:
    """The origins of the program's nodes, and the name of the jitted function if it is one."""
    if _caller.stages is not None:
        return next(_caller.stages, ((), None))
    launch, jit = _launch_of(program), None
    if launch is not None:
        frame: Any = sys._getframe()
        while frame and frame.f_code is not TinyJit.__call__.__code__:
            frame = frame.f_back
        known, jit = launch.origins, _name(frame and frame.f_locals["self"])
    else:
        structure, known = _caller.realizing
        known = known if structure == program.structure else ()
    # For a capture from before the recording, or a probe of CHECK, the calling line stands in.
    return known or (origins.here(),) * len(program.structure.nodes), jit


def _launch_of(program: Program) -> Launch | None:
    """A replay runs others too, for its inputs. Under CHECK, its own program is a wrapper."""
    launch = now.launch
    return launch if launch and launch.program.structure is program.structure else None


def _name(jit: object) -> str:
    return getattr(jit, "__qualname__", "a jitted function").rpartition("<locals>.")[2]


def _site_of_replay(launch: Launch, program: Program) -> Site | None:
    captures = _caller.captures
    if (found := captures.get(id(launch.reads))) is None:
        if len(captures) > MAX_CAPTURES:
            captures.clear()
        site = _caller.sites.find(program, *_who_runs(program))
        if site is not None:
            site.is_from_earlier = not launch.origins
        found = captures[id(launch.reads)] = launch.reads, site
    return found[1]


class _Stopwatch(Executable):
    """Stands in for a program's executable, and times each of its kernels."""

    def __init__(self, program: CompiledProgram) -> None:
        self.plain: Executable = program._executable
        self._calls = Calls(program)

    def reserve(self) -> None:
        self.plain.reserve()

    def run_timed(self, params: Sequence[Param]) -> list[float]:
        seconds = self.plain.run_timed(params)
        _caller.timed.append((self._calls, perf_counter(), seconds))
        return seconds

    run = run_timed  # type: ignore[assignment]


@hook(CompiledProgram, "run")
def _timing_kernels(plain: Function) -> Function:
    def run(program: CompiledProgram, inputs: Any, outputs: Any) -> None:
        if not now.is_busy:  # the thread is paused
            return plain(program, inputs, outputs)  # type: ignore[no-any-return]
        if (stopwatch := _caller.stopwatches.get(program)) is None:
            stopwatch = _caller.stopwatches[program] = _Stopwatch(program)
        program._executable = stopwatch
        try:
            plain(program, inputs, outputs)
        finally:
            program._executable = stopwatch.plain

    return run


@hook(CompiledProgram, "run")
@hook(PreparedProgram, "run")
@hook(InterpretedProgram, "run")
def _noting_run(plain: Function) -> Function:
    def run(program: Program, inputs: Any, outputs: Any) -> Any:
        if now.is_busy or is_paused():
            return plain(program, inputs, outputs)
        if launch := _launch_of(program):
            kind, site = "replay", _site_of_replay(launch, program)
        else:
            known, jit = _who_runs(program)
            kind, site = "replay" if jit else "run", _caller.sites.find(program, known, jit)
        if site is not None:
            buffers.label_outputs(site, outputs)
        now.is_busy, _caller.timed, start = True, [], perf_counter()
        try:
            return plain(program, inputs, outputs)
        finally:
            now.is_busy = False
            note((kind, program.runtimes[0].name, start, perf_counter(), site, _caller.timed))

    return run


@hook(ShardedProgram, "run")
@hook(StagedProgram, "run")
def _noting_stages(plain: Function) -> Function:
    """Each stage is a run of its own, on its own device."""

    def run(program: StagedProgram | ShardedProgram, inputs: Any, outputs: Any) -> None:
        known, jit = _who_runs(program)
        by_position = dict(enumerate(known))
        stages = program.positions_for(inputs)
        _caller.stages = ((tuple(map(by_position.get, stage)), jit) for stage in stages)
        try:
            plain(program, inputs, outputs)
        finally:
            _caller.stages = None

    return run


@hook(TinyJit, "_trace")
def _noting_trace(plain: Function) -> Function:
    def trace(jit: TinyJit[..., Any], *args: Any, **kwargs: Any) -> Any:
        device, start = settings().DEV, perf_counter()
        try:
            attempt = plain(jit, *args, **kwargs)
            runtimes = attempt.capture and attempt.capture.launch.program.runtimes
            device = runtimes[0].name if runtimes else device
            return attempt
        finally:
            if not is_paused():
                note(("trace", device, start, perf_counter(), _name(jit), ()))

    return trace


@hook(compiler, "compile_structure")
def _noting_compile(plain: Function) -> Function:
    def compile_structure(structure: Structure, runtime: Any, *args: Any) -> Any:
        label, start = f"{len(structure.nodes)} nodes", perf_counter()
        was_busy, now.is_busy = now.is_busy, True  # what a search copies is not the user's doing
        try:
            recipe, kernels = plain(structure, runtime, *args)
            label += f" to {len(kernels)} kernel" + "s" * (len(kernels) != 1)
            return recipe, kernels
        finally:
            now.is_busy = was_busy
            if not is_paused():
                note(("compile", runtime.name, start, perf_counter(), label, ()))

    return compile_structure


@hook(programs, "find_kernel")
def _noting_load(plain: Function) -> Function:
    """A program from the disk cache is not compiled, but loading its kernels takes time too."""

    def find_kernel(runtime: Any, key: str) -> Any:
        start = perf_counter()
        if (kernel := plain(runtime, key)) and not is_paused():
            label = f"load {kernel.record.name} from the cache"
            note(("compile", runtime.name, start, perf_counter(), label, ()))
        return kernel

    return find_kernel
