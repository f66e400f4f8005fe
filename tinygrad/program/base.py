"""A program computes the outputs of one graph's key."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from tinygrad.compiler.call_list import CallList
from tinygrad.compiler.kernels import CompiledKernel
from tinygrad.config import settings
from tinygrad.events import Event, Span
from tinygrad.program.counters import GlobalCounters
from tinygrad.runtime.interface import IMMEDIATE, Buffer, Call, Compiler, Jump, Param, next_version
from tinygrad.runtime.memory import HostBuffer
from tinygrad.runtime.registry import runtime_for
from tinygrad.uop.graph_key import GraphKey


class Program(ABC):
    def __init__(self, graph_key: GraphKey, in_place: Mapping[int, int]) -> None:
        self.graph_key, self.settings = graph_key, settings()  # what it was made from
        self.scheduled_key, self.is_linked = graph_key, False
        self.sizes: Sequence[int] = ()  # the values of those that `scheduled_key` takes at launch
        self.in_place = in_place  # output -> the input whose buffer it takes over
        self.kernels: list[CompiledKernel] = []  # one per launch, or per place in a loop
        self._must_reserve = False
        self.runtimes = [runtime_for(device) for device in sorted(graph_key.devices)]
        self._results = [
            (runtime_for(device).allocate, nbytes, in_place.get(j))
            for j, (device, nbytes) in enumerate(graph_key.results)
        ]

    def note_template(self, graph_key: GraphKey, sizes: Sequence[int]) -> None:
        """It has been linked from the template with this key."""
        self.scheduled_key, self.sizes, self.is_linked = graph_key, sizes, True

    def allocate(self, inputs: Sequence[Any]) -> list[Buffer]:
        """The outputs' buffers. Apart from `run`, so that running out of memory harms nothing."""
        if self._must_reserve:
            self.reserve()
        outputs = []
        for allocate, nbytes, donor in self._results:
            outputs.append(allocate(nbytes) if donor is None else inputs[donor])
        return outputs

    def reserve(self) -> None:  # noqa: B027
        """The part of `allocate` that is left for a caller who brings the outputs."""

    def abandon(self) -> None:  # noqa: B027
        """The launches of the last run were held back, and may never happen."""

    def pinned(self, position: int, buffer: Buffer) -> Param:
        """An input that is only read, in the form that is quickest to pass again and again."""
        return buffer

    def untouched(self, inputs: Sequence[Any]) -> set[int]:
        """After a run that failed: those inputs in `in_place` that are surely as they were."""
        return set()

    def specialized(self, inputs: Sequence[Any]) -> Program:
        """The program whose kernels would run for these inputs."""
        return self

    def private(self) -> Program:
        """The program for one user: what it keeps between runs is not shared with others."""
        return self

    def run(self, inputs: Sequence[Param], outputs: Sequence[Buffer]) -> None:
        with running.around(self, inputs, outputs):
            self._run(inputs, outputs)

    @abstractmethod
    def _run(self, inputs: Sequence[Param], outputs: Sequence[Buffer]) -> None: ...


running = Span[[Program, Sequence[Param], Sequence[Buffer]]]()  # it may run others in turn
# A compiled program, its inputs, and each kernel's seconds: listening has them timed.
launched = Event[[Any, Sequence[Param], list[float]]]()


class CompiledProgram(Program):
    loop_launches: tuple[int, ...] = ()  # if it has loops: of each kernel, in the last timed run

    def __init__(
        self,
        graph_key: GraphKey,
        compiler: Compiler,
        call_list: CallList,
        kernels: Mapping[str, CompiledKernel],
    ) -> None:
        super().__init__(graph_key, call_list.in_place)
        calls, flops, moved, launches = [], 0, 0, 0
        repeats = [1]  # within each loop that is open. A while loop counts as one step
        for key, args in call_list.calls:
            if type(key) is not str:
                calls.append(Call(jump := Jump(*key), 0, 0, args))
                if jump.kind == "enter":
                    repeats.append(repeats[-1] * (1 if jump.is_while else args[0][1]))
                elif jump.kind == "repeat":
                    repeats.pop()
                continue
            record, times = (kernel := kernels[key]).record, repeats[-1]
            if times != 1:
                costs = record.flops * times, record.bytes_moved * times
                record = (kernel := kernel.with_counts(record.items, record.threads, *costs)).record
            for turn in range(record.rounds):
                extra = ((IMMEDIATE, turn),) * (record.rounds > 1)
                calls.append(Call(kernel.code, record.items, record.threads, args + extra))
                self.kernels.append(kernel)
                flops, moved = flops + record.flops, moved + record.bytes_moved
                launches += times
        params = graph_key.inputs + len(graph_key.outputs) + bool(call_list.preparing)
        self.calls, self.arena_bytes = calls, call_list.arena_bytes
        link = compiler.link if len(calls) == len(self.kernels) else compiler.link_loops
        self._executable = link(calls, params, call_list.arena_bytes)
        self._must_reserve = call_list.arena_bytes > 0
        self._flops, self._bytes_moved, self._launches = flops, moved, launches

    def pinned(self, position: int, buffer: Buffer) -> Param:
        return buffer.address if isinstance(buffer, HostBuffer) else buffer

    def untouched(self, inputs: Sequence[Any]) -> set[int]:
        begun = self.calls[: self._executable.calls_begun()]
        used = {place - self.graph_key.inputs for call in begun for place, _ in call.args}
        return {i for j, i in self.in_place.items() if j not in used}

    def reserve(self) -> None:
        self._executable.reserve()

    def run(self, inputs: Sequence[Param], outputs: Sequence[Buffer]) -> None:
        if running or launched:
            Program.run(self, inputs, outputs)
        else:
            self._executable.run([*inputs, *outputs])
        for j in self.in_place:
            outputs[j].version = next_version()
        GlobalCounters.kernel_count += self._launches
        GlobalCounters.global_ops += self._flops
        GlobalCounters.global_mem += self._bytes_moved

    def _run(self, inputs: Sequence[Param], outputs: Sequence[Buffer]) -> None:
        if launched:
            seconds = self._executable.run_timed([*inputs, *outputs])
            self.loop_launches = tuple(self._executable.launches)
            launched.emit(self, inputs, seconds)
        else:
            self._executable.run([*inputs, *outputs])


class InterpretedProgram(Program):
    def __init__(self, graph_key: GraphKey) -> None:
        super().__init__(graph_key, {})
        self._graph = graph_key.graph()

    def _run(self, inputs: Sequence[Param], outputs: Sequence[Buffer]) -> None:
        from tinygrad.program.interpreter import interpret

        for buffer, array in zip(outputs, interpret(self._graph, inputs), strict=True):
            buffer.write(array)
