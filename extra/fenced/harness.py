"""Schedule graphs as a device would, run them in driver.c, and compare with device NUMPY.

Inputs, outputs and temporaries each get memory of their own, of exactly their size. It lies on the
heap, where AddressSanitizer watches it; then just before a fence; then just after one. The fences
also catch the masked loads and stores, which the sanitizer does not see.
"""

from __future__ import annotations

import math
import os
import random
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from extra.fenced.toolchains import Toolchain
from extra.fuzz import Array, difference
from extra.fuzz_plans import plans_of
from tinygrad import Context, Tensor, dtypes
from tinygrad.codegen.cpu import driver as cpu
from tinygrad.codegen.cpu.tiles.cost_model import _candidates
from tinygrad.codegen.cpu.tiles.plan import TilePlan
from tinygrad.codegen.family import Plan
from tinygrad.codegen.ir import Function, Space
from tinygrad.compiler.driver import render
from tinygrad.errors import CompilerError
from tinygrad.program.sizes import History, Variant
from tinygrad.schedule import make_schedule
from tinygrad.schedule.spec import Kernel, Slot
from tinygrad.uop.extent import noting_conditions, stored
from tinygrad.uop.graph_key import GraphKey, key_of, pending
from tinygrad.uop.symbol import Binding

PLACEMENTS = 3
TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class Case:
    name: str
    build: Callable[[], Sequence[Tensor]]
    is_exact: bool = True
    constant_inputs: tuple[
        int, ...
    ] = ()  # the inputs that are weights, and so may be packed beforehand
    forces: str = ""  # a flag of TilePlan that the cost model sets only at some sizes
    history: History | None = None  # shared by cases that are one graph at several sizes


class _Launch(NamedTuple):
    kernel: Kernel
    number: int  # of its source
    items: int
    scratch: list[int]  # the bytes of each array that has become a buffer


@dataclass
class _Job:
    case: Case
    wanted: list[Tensor]
    buffers: list[tuple[int, bytes]] = field(default_factory=list)  # size and contents
    calls: list[tuple[int, int, int, list[tuple[int, int]]]] = field(default_factory=list)

    def add_buffer(self, nbytes: int, contents: bytes = b"") -> int:
        self.buffers.append((nbytes, contents))
        return len(self.buffers) - 1

    def encoded(self, number: int) -> bytes:
        table: list[int] = []
        for *launch, args in self.calls:
            table += [*launch, len(args)]
            for place, offset in args:
                table += [len(self.buffers) if place < 0 else place, offset]
        header = _words(number, len(self.buffers), len(self.wanted), len(table))
        buffers = (_words(size, len(data)) + data for size, data in self.buffers)
        return b"".join([header, *buffers, _words(*table)])


def _evaluated(number: Any, sizes: dict[Binding, int]) -> Any:
    """A text is one of the compiler's expressions in the sizes."""
    names = {size.name: value for size, value in sizes.items()}
    return eval(number, names) if isinstance(number, str) else number


def _words(*numbers: int) -> bytes:
    return np.array(numbers, np.uint64).tobytes()


def _decoded(data: bytes, like: Tensor) -> Array:
    if like.dtype is dtypes.bfloat16:
        wide = np.frombuffer(data, np.uint16).astype(np.uint32) << 16
        return wide.view(np.float32).reshape(like.shape)
    return np.frombuffer(data, like.dtype.name).reshape(like.shape)


class Harness:
    """With `walk`, each kernel gets a random plan among those that BEAM can reach."""

    def __init__(
        self, toolchain: Toolchain, target: str = "native", walk: random.Random | None = None
    ) -> None:
        self.toolchain, self.target, self.walk = toolchain, toolchain.target(target), walk
        self.plans: list[tuple[Kernel, Plan]] = []
        self.threads: list[int] = []  # of each launch
        self.linked: list[tuple[str, dict[Binding, int]]] = []  # the cases that a template served
        self._sources: list[str] = []
        self._templates: dict[Variant, tuple[list[_Launch], list[str]]] = {}

    def faults(self, cases: Iterable[Case]) -> list[str]:
        self._sources, self._templates = [], {}
        with Context(DEV="NUMPY"), tempfile.TemporaryDirectory() as folder:
            jobs = [self._job(case) for case in cases]
            command = self.toolchain.build(self._sources, self.target, Path(folder))
            return list(_run(command, jobs))

    def _job(self, case: Case) -> _Job:
        outputs = {t.uop: t for t in case.build() if t.uop.buffer is None and t.uop.device}
        job = _Job(case, list(outputs.values()))
        if not outputs:
            return job
        graph_key, inputs = key_of(pending(list(outputs)), list(outputs), {})
        launches, sizes = self._program(graph_key, case)
        if sizes:
            self.linked.append((case.name, sizes))
        places: dict[Slot | int, int] = {
            len(inputs) + j: job.add_buffer(nbytes)
            for j, (_, nbytes) in enumerate(graph_key.results)
        }

        def value(number: Any) -> Any:
            return _evaluated(stored(number), sizes)

        def argument(slot: Slot | Binding) -> tuple[int, int]:
            if isinstance(slot, Binding):
                return -1, _evaluated(slot.name, sizes)
            if slot.by_value:
                return -1, value(slot.immediate or 0) if slot.param is None else inputs[
                    slot.param
                ].arg
            if (key := slot if slot.param is None else slot.param) not in places:
                buffer: Any = None if slot.param is None else inputs[slot.param].buffer
                contents = b"" if buffer is None else buffer.read().tobytes()
                places[key] = job.add_buffer(len(contents) or value(slot.nbytes), contents)
            return places[key], 0

        for launch in launches:
            if items := value(launch.items):
                args = list(map(argument, launch.kernel.arguments))
                args += [(job.add_buffer(value(nbytes)), 0) for nbytes in launch.scratch]
                self.threads.append(1 if launch.scratch else min(items, self.target.threads))
                job.calls.append((launch.number, items, self.threads[-1], args))
        Tensor.realize(*job.wanted)
        return job

    def _program(self, key: GraphKey, case: Case) -> tuple[list[_Launch], dict[Binding, int]]:
        """Chosen as a device chooses: the first template that serves, with its sizes' values."""
        if case.history:
            samples, numbers = case.history.samples_of(key)
            for variant in case.history.candidates(key, samples, numbers):
                if (values := variant.pattern.match(numbers)) is None:
                    continue
                if variant not in self._templates:
                    self._templates[variant] = self._compile(variant.pattern.key, case)
                launches, conditions = self._templates[variant]
                sizes = dict(zip(variant.pattern.key.sizes, values, strict=True))
                if all(_evaluated(condition, sizes) for condition in conditions):
                    return launches, sizes
        return self._compile(key, case)[0], {}

    def _compile(self, key: GraphKey, case: Case) -> tuple[list[_Launch], list[str]]:
        """Also gives the conditions on its sizes."""
        with noting_conditions() as conditions:
            limits = self.target.limits
            schedule = make_schedule(key.graph(), key.inputs, {}, limits, case.constant_inputs)
            kernels = schedule.preparing + schedule.kernels
            launches = [self._launch(kernel, case.forces) for kernel in kernels]
        return launches, list(conditions)

    def _launch(self, kernel: Kernel, forces: str) -> _Launch:
        (function, items), scratch = self._emit(kernel, forces), list[int]()
        for memory in function.memories:
            if memory.space is Space.SCRATCH and self.toolchain.fences_scratch:
                vars(memory).update(
                    space=Space.ARGUMENT, place=len(kernel.arguments) + len(scratch)
                )
                scratch.append(memory.size * memory.dtype.itemsize)
        function = replace(function, name=f"kernel{len(self._sources)}")
        self._sources.append(render(function, self.toolchain.language, self.target)[0])
        return _Launch(kernel, len(self._sources) - 1, items, scratch)

    def _emit(self, kernel: Kernel, forces: str) -> tuple[Function, int]:
        plan = cpu.default_plan(kernel, self.target)
        if forces and isinstance(plan, TilePlan):
            costed = sorted(_candidates(kernel, self.target), key=itemgetter(0))
            others = [*map(itemgetter(1), costed), *cpu.neighbours(kernel, plan, self.target)]
            plan = next(other for other in others if getattr(other, forces))
        elif self.walk:
            plan = self.walk.choice(plans_of(kernel, self.target, self.walk, 3))
        try:
            function, items = cpu.emit("kernel", kernel, plan, self.target)
        except CompilerError as error:
            if not (self.walk and "bytes of scratch" in str(error)):
                raise
            return self._emit(kernel, forces)
        self.plans.append((kernel, plan))
        return function, items


def _run(command: list[str], jobs: list[_Job]) -> Iterator[str]:
    """After a crash, the program starts again with the next job."""
    while jobs:
        done = subprocess.run(
            command,
            input=b"".join(job.encoded(number) for number, job in enumerate(jobs)),
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
            env=os.environ | {"ASAN_OPTIONS": "detect_leaks=0:symbolize=0"},
            cwd=Path(command[-1]).parent,  # for a core file
            check=False,
        )
        log = done.stderr.decode(errors="replace")
        begun = len(re.findall(r"^schedule \d+$", log, re.MULTILINE))
        if not begun:
            raise RuntimeError(f"{command[0]} did not start: {log}")
        output = memoryview(done.stdout)
        for job in jobs[: begun - bool(done.returncode)]:
            problems = {}
            for number, want in list(enumerate(job.wanted)) * PLACEMENTS:
                size = math.prod(want.shape) * want.dtype.itemsize
                got, output = _decoded(bytes(output[:size]), want), output[size:]
                if problem := difference(got, want.numpy(), job.case.is_exact):
                    problems[number] = f"{job.case.name}, output {number}: {problem}"
            yield from problems.values()
        if done.returncode:
            report = re.search(r"AddressSanitizer: \S+", log)
            reason = report[0] if report else f"signal {-done.returncode}"
            yield f"{jobs[begun - 1].case.name}: {reason if done.returncode != 2 else log[-200:]}"
        jobs = jobs[begun:]
