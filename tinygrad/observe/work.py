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

Given: TypeAlias = tuple[Any, ...]  # all about one run that its work depends on


class Work(NamedTuple):
    launches: int
    flops: float = 0  # of them all, as is `bytes`
    bytes: float = 0
    sizes: tuple[
        tuple[str, int], ...
    ] = ()  # by name: those that came at launch, and a loop's steps
    uncounted: str = ""  # why the FLOPs and bytes are not known


class _Place(NamedTuple):
    record: KernelInfo
    args: list[tuple[int, int]]  # those that its work depends on
    repeats: int  # by the scans around it
    is_in_while: bool


class Calls:
    """The kernels that one program launches. It does not keep the program alive."""

    def __init__(self, program: CompiledProgram) -> None:
        self.runtime, self.sizes = program.runtimes[0], program.sizes
        self.arena_bytes = program.arena_bytes
        self.kernels = [(kernel.key, kernel.record) for kernel in program.kernels]
        self._places = list(_places(program))
        args = {at for place in self._places for at, _ in place.args}
        self._scalars = [at for at in args if at >= 0]

    def given(self, inputs: Sequence[Param]) -> Given:
        return tuple([inputs[at] for at in self._scalars]) if self._scalars else ()

    def work(self, given: Given) -> Iterator[Work]:
        scalars = dict(zip(self._scalars, given, strict=True))
        for record, args, repeats, is_in_while in self._places:
            values = (n if at == IMMEDIATE else scalars[at] for at, n in args)
            portion = read_spec(record.spec, record.plan).portion(*values)
            if is_in_while:
                yield Work(repeats, uncounted="the steps of a while_loop are not counted")
            elif portion is None:
                yield Work(repeats, uncounted="how far its loops run depends on data")
            else:
                flops, moved = record.flops * portion.share, portion.bytes * repeats
                sizes = portion.sizes + (("steps", repeats),) * (repeats != 1)
                yield Work(repeats, flops / record.rounds, moved / record.rounds, sizes)


_known: WeakKeyDictionary[CompiledProgram, Calls] = WeakKeyDictionary()


def calls_of(program: CompiledProgram) -> Calls:
    return _known.get(program) or _known.setdefault(program, Calls(program))


def _places(program: CompiledProgram) -> Iterator[_Place]:
    kernels, loops = iter(program.kernels), [(1, False)]
    for code, _, _, args in program.calls:
        repeats, is_in_while = loops[-1]
        if not isinstance(code, Jump):
            record = next(kernels).record
            given = [args[number] for number in read_spec(record.spec, record.plan).given]
            yield _Place(record, given, repeats, is_in_while)
        elif code.kind == "enter":
            loops.append((repeats, True) if code.is_while else (repeats * args[0][1], is_in_while))
        elif code.kind == "repeat":
            loops.pop()
