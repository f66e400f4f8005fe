"""A program that keeps what it derives from constant inputs, such as packed weights."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from itertools import count
from operator import attrgetter
from typing import Any
from weakref import WeakSet

from tinygrad.compiler.call_list import CallList
from tinygrad.compiler.kernels import CompiledKernel
from tinygrad.program.base import CompiledProgram, Program
from tinygrad.runtime import pressure
from tinygrad.runtime.interface import (
    Buffer,
    Compiler,
    Param,
    put_to_use,
)
from tinygrad.uop.graph_key import GraphKey

MAX_KEPT_BYTES = 512 << 20  # by all programs together; those that ran longest ago give theirs up
KEPT_USE = "weights that a jitted function keeps packed"

_keepers: WeakSet[PreparedProgram] = WeakSet()
_next_run = count(1).__next__  # of all such programs


class PreparedProgram(Program):
    """The kept block is one more parameter, after the outputs."""

    def __init__(
        self,
        graph_key: GraphKey,
        compiler: Compiler,
        call_list: CallList,
        kernels: Mapping[str, CompiledKernel],
    ) -> None:
        super().__init__(graph_key, call_list.in_place)
        first = call_list._replace(
            calls=call_list.calls[: call_list.preparing], arena_bytes=0, in_place={}
        )
        rest = call_list._replace(calls=call_list.calls[call_list.preparing :])
        self._prepare, self._main = (
            CompiledProgram(graph_key, compiler, part, kernels) for part in (first, rest)
        )
        self.kernels = self._prepare.kernels + self._main.kernels
        read = {place for _, args in first.calls for place, _ in args}
        self._watched = [place for place in range(graph_key.inputs) if place in read]
        self._compiler, self._kept_bytes = compiler, call_list.kept_bytes
        self._kept: Buffer | None = None
        self._versions: list[int] | None = None
        self._last_run = 0

    def pinned(self, position: int, buffer: Buffer) -> Param:
        return buffer if position in self._watched else self._main.pinned(position, buffer)

    def private(self) -> PreparedProgram:
        return copy.copy(self)

    def untouched(self, inputs: Sequence[Any]) -> set[int]:
        return self._main.untouched(inputs)

    def release(self) -> None:
        self._kept = None
        _keepers.discard(self)

    def abandon(self) -> None:
        self._versions = None

    def reserve(self) -> None:
        if self._kept is None:
            _make_room(self._kept_bytes)
            self._kept, self._versions = self._compiler.allocate(self._kept_bytes), None
            put_to_use.emit(self._kept, KEPT_USE)
            _keepers.add(self)
            pressure.holders.add(self)

    def allocate(self, inputs: Sequence[Any]) -> list[Buffer]:
        self.reserve()
        return self._main.allocate(inputs)

    def _run(self, inputs: Sequence[Param], outputs: Sequence[Buffer]) -> None:
        if self._kept is None:  # it was given up to make room for the outputs
            self.reserve()
        blocks: list[Any] = [*outputs, self._kept]
        watched: list[Any] = [inputs[place] for place in self._watched]
        versions = [p if type(p) is int else p.version for p in watched]  # a scalar is its own
        if versions != self._versions:
            self._versions = None  # in case this is interrupted
            self._prepare.run(inputs, blocks)
            self._versions = versions
        self._last_run = _next_run()
        self._main.run(inputs, blocks)


def _make_room(nbytes: int) -> None:
    for program in sorted(_keepers, key=attrgetter("_last_run"), reverse=True):
        nbytes += program._kept_bytes
        if nbytes > MAX_KEPT_BYTES:
            program.release()
