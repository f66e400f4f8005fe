"""The work that each kernel of a program did in one run: its launches, FLOPs and bytes.

They follow the sizes, the scalars and the loop counts of that run.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

from tinygrad.compiler.kernels import KernelInfo
from tinygrad.observe.spec_text import read_spec
from tinygrad.program.base import CompiledProgram
from tinygrad.runtime.interface import IMMEDIATE, Jump, Param

Given: TypeAlias = tuple[tuple[Any, ...], tuple[int, ...]]  # one run's scalars and loop counts


class Work(NamedTuple):
    launches: int
    flops: float = 0  # of them all, as is `bytes`
    bytes: float = 0
    sizes: tuple[tuple[str, int], ...] = ()  # by name: those given at launch, and a loop's steps
    uncounted: str = ""  # why the FLOPs and bytes are not known


class _Place(NamedTuple):
    record: KernelInfo
    args: list[tuple[int, int]]  # those that its work depends on
    repeats: int  # by the scans around it, which its record's FLOPs include


class Calls:
    """The kernels that one program launches. It does not keep the program alive."""

    def __init__(self, program: CompiledProgram) -> None:
        self.runtime, self.sizes = program.runtimes[0], program.sizes
        self.arena_bytes = program.arena_bytes
        self.kernels = [(kernel.key, kernel.record) for kernel in program.kernels]
        self._places = list(_places(program))
        args = {at for place in self._places for at, _ in place.args}
        self._scalars = [at for at in args if at >= 0]

    def given(self, program: CompiledProgram, inputs: Sequence[Param]) -> Given:
        scalars = tuple([inputs[at] for at in self._scalars]) if self._scalars else ()
        return scalars, program.loop_launches

    def work(self, given: Given) -> Iterator[Work]:
        scalars = dict(zip(self._scalars, given[0], strict=True))
        counts = given[1] or [1] * len(self._places)
        for (record, args, repeats), count in zip(self._places, counts, strict=True):
            values = (n if at == IMMEDIATE else scalars[at] for at, n in args)
            portion = read_spec(record.spec, record.plan).portion(*values)
            if portion is None:
                yield Work(count, uncounted="how far its loops run depends on data")
            else:
                flops = record.flops * portion.share * count / (repeats or 1)
                moved = portion.bytes * count
                sizes = portion.sizes + (("steps", count),) * (count != 1)
                yield Work(count, flops / record.rounds, moved / record.rounds, sizes)


_known: WeakKeyDictionary[CompiledProgram, Calls] = WeakKeyDictionary()


def calls_of(program: CompiledProgram) -> Calls:
    return _known.get(program) or _known.setdefault(program, Calls(program))


def _places(program: CompiledProgram) -> Iterator[_Place]:
    kernels, loops = iter(program.kernels), [1]
    for code, _, _, args in program.calls:
        if not isinstance(code, Jump):
            record = next(kernels).record
            given = [args[number] for number in read_spec(record.spec, record.plan).given]
            yield _Place(record, given, loops[-1])
        elif code.kind == "enter":
            loops.append(loops[-1] * (1 if code.is_while else args[0][1]))
        elif code.kind == "repeat":
            loops.pop()
