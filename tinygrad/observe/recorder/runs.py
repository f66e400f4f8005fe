"""Each run, trace and compile goes to the open logs.

They hear of everything, from every thread, except from one that has set `Context(VIZ=0)`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from time import perf_counter
from typing import Any
from weakref import WeakKeyDictionary

from tinygrad.compiler.kernels import CompiledKernel
from tinygrad.config import settings
from tinygrad.jit.replay import BoundProgram, Capture
from tinygrad.jit.tinyjit import replaying, retraced, traced
from tinygrad.lazy import realize
from tinygrad.observe.check.program import CheckedProgram
from tinygrad.observe.profiling import marked
from tinygrad.observe.recorder import buffers
from tinygrad.observe.recorder.log import Log, Timed
from tinygrad.observe.recorder.script import edited_script
from tinygrad.observe.recorder.sites import Origins, Site, Sites, unpadded_origins
from tinygrad.observe.recorder.state import is_paused, listeners, logs, note, now
from tinygrad.observe.work import calls_of
from tinygrad.program.base import CompiledProgram, Program, launched, running
from tinygrad.program.cache import building, recompiling
from tinygrad.program.sharded import ShardedProgram
from tinygrad.program.stages import StagedProgram
from tinygrad.program.variables import VariableProgram
from tinygrad.runtime.interface import Buffer, Compiler
from tinygrad.support import system
from tinygrad.uop import origins
from tinygrad.uop.graph_key import GraphKey, origins_in

MAX_CAPTURES = 4096


class _Caller:
    """What is known about who runs the next program. `realize.lock` guards it."""

    def __init__(self) -> None:
        self.sites = Sites()
        self.reason = ""  # why the next graph is compiled again
        self.retracing: dict[int, str] = {}  # why a function, by its id, is traced again
        self.realizing: tuple[GraphKey | None, Origins] = None, ()  # the latest graph
        self.unpadded: WeakKeyDictionary[Program, Origins] = WeakKeyDictionary()
        self.stages: Iterator[tuple[Origins, str | None]] | None = None
        self.timed: list[Timed] = []
        # By the id of a launch's `reads`, which is held here, and which rebound copies share.
        self.captures: dict[int, tuple[object, Site | None]] = {}


def attach(log: Log) -> None:
    global _caller
    with realize.lock:
        if not logs:
            _caller = _Caller()
            origins.read_sources()
            origins.listeners.start()
            listeners.start()
        log.edited_script = edited_script()
        buffers.take_stock(log.memory)
        logs.append(log)


def detach(log: Log) -> None:
    global _caller
    with realize.lock:
        if log in logs:
            logs.remove(log)
            if not logs:
                listeners.stop()
                origins.listeners.stop()
                _caller = _Caller()
        log.settle()


def _detach_all() -> None:
    for log in logs.copy():
        detach(log)


_caller = _Caller()
system.at_fork(after_in_child=_detach_all)


@listeners.on(realize.planned)
def _note_origins(job: realize.Job) -> None:
    if isinstance(program := job.program, VariableProgram):
        known = _caller.unpadded[program] = unpadded_origins(program.scheduled_key, job.nodes)
        _caller.realizing = program.scheduled_key, known
    else:
        _caller.realizing = program.graph_key, origins_in(job.nodes, job.outputs)


@listeners.on(replaying)
def _note_replay(function: object, capture: Capture | None) -> Iterator[None]:
    outer = now.launch, now.jit, origins.given.to_buffers
    now.launch, now.jit = None if capture is None else capture.launch, _name(function)
    origins.given.to_buffers = origins.here()
    try:
        yield
    finally:
        now.launch, now.jit, origins.given.to_buffers = outer


def _who_runs(program: Program) -> tuple[Origins, str | None]:
    """The origins of the program's nodes, and the name of the jitted function if it is one."""
    if _caller.stages is not None:
        return next(_caller.stages, ((), None))
    launch, jit = _launch_of(program), None
    if launch is not None:
        known, jit = _origins_of(launch), now.jit
    else:
        graph_key, known = _caller.realizing
        known = known if graph_key == program.graph_key else ()
    # For a capture from before the recording, or a probe of CHECK, the calling line stands in.
    return known or (origins.here(),) * len(program.graph_key.nodes), jit


def _launch_of(program: Program) -> BoundProgram | None:
    """A replay runs others too, for its inputs. Under CHECK, its own program is a wrapper."""
    if (launch := now.launch) is None:
        return None
    own, key = launch.program, program.graph_key
    return launch if key is own.graph_key or key is own.scheduled_key else None


def _origins_of(launch: BoundProgram) -> Origins:
    return launch.origins or _caller.unpadded.get(launch.program, ())


def _name(jit: object) -> str:
    return getattr(jit, "__qualname__", "a jitted function").rpartition("<locals>.")[2]


def _site_of_replay(launch: BoundProgram, program: Program) -> Site | None:
    captures = _caller.captures
    if (found := captures.get(id(launch.reads))) is None:
        if len(captures) > MAX_CAPTURES:
            captures.clear()
        site = _caller.sites.find(program, *_who_runs(program))
        if site is not None:
            site.is_from_earlier = not _origins_of(launch)
        found = captures[id(launch.reads)] = launch.reads, site
    return found[1]


@listeners.on(launched)
def _note_times(program: CompiledProgram, inputs: Any, seconds: list[float]) -> None:
    if now.is_busy:  # or else the thread is paused
        calls = calls_of(program)
        _caller.timed.append((calls, calls.given(program, inputs), perf_counter(), seconds))


@listeners.on(running)
def _note_run(program: Program, inputs: Any, outputs: Sequence[Buffer]) -> Iterator[None]:
    if isinstance(program, StagedProgram | ShardedProgram):
        yield from _note_stages(program, inputs)
        return
    if now.is_busy or is_paused() or isinstance(program, CheckedProgram):
        yield
        return
    if launch := _launch_of(program):
        kind, site = "replay", _site_of_replay(launch, program)
    else:
        known, jit = _who_runs(program)
        kind, site = "replay" if jit else "run", _caller.sites.find(program, known, jit)
    if site is not None:
        buffers.label_outputs(site, outputs)
    now.is_busy, _caller.timed, start = True, [], perf_counter()
    try:
        yield
    finally:
        now.is_busy = False
        note((kind, program.runtimes[0].name, start, perf_counter(), site, _caller.timed))


def _note_stages(program: StagedProgram | ShardedProgram, inputs: Any) -> Iterator[None]:
    """Each stage is a run of its own, on its own device."""
    known, jit = _who_runs(program)
    by_position = dict(enumerate(known))
    stages = program.positions_for(inputs)
    _caller.stages = ((tuple(map(by_position.get, stage)), jit) for stage in stages)
    try:
        yield
    finally:
        _caller.stages = None


@listeners.on(retraced)
def _note_retrace(function: object, reason: str) -> None:
    _caller.retracing[id(function)] = f", since {reason}"


@listeners.on(traced)
def _note_trace(function: object, start: float, capture: Capture | None) -> None:
    runtimes = capture.launch.program.runtimes if capture else []
    device = runtimes[0].name if runtimes else settings().DEV
    label = _name(function) + _caller.retracing.pop(id(function), "")
    if not is_paused():
        note(("trace", device, start, perf_counter(), label, ()))


@listeners.on(marked)
def _note_mark(name: str) -> None:
    note(("mark", settings().DEV, time := perf_counter(), time, name, ()))


@listeners.on(recompiling)
def _note_recompile(graph_key: GraphKey, reason: str) -> None:
    _caller.reason = f", since {reason}"


@listeners.on(building)
def _note_compile(
    graph_key: GraphKey, runtime: Compiler, kernels: dict[str, CompiledKernel], is_cached: bool
) -> Iterator[None]:
    was_busy, now.is_busy = now.is_busy, True  # what a search copies is not the user's doing
    start = perf_counter()
    try:
        yield
    finally:
        now.is_busy, count = was_busy, f"{len(kernels)} kernel" + "s" * (len(kernels) != 1)
        source = "the cache gave" if is_cached else f"{len(graph_key.nodes)} nodes to"
        label, _caller.reason = f"{source} {count}{_caller.reason}", ""
        if not is_paused():
            note(("compile", runtime.name, start, perf_counter(), label, ()))
