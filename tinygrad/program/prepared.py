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

_keepers: WeakSet[Kept] = WeakSet()
_next_run = count(1).__next__  # of all such programs


class Kept:
    """A block of what has been prepared, and the versions of the inputs that it came from."""

    def __init__(self, compiler: Compiler, nbytes: int) -> None:
        self.compiler, self.nbytes, self.last_run = compiler, nbytes, 0
        self.buffer: Buffer | None = None
        self.versions: list[int] | None = None

    def release(self) -> None:
        self.buffer = None
        _keepers.discard(self)

    def reserve(self) -> Buffer:
        if (buffer := self.buffer) is None:
            _make_room(self.nbytes)
            self.buffer = buffer = self.compiler.allocate(self.nbytes)
            self.versions = None
            put_to_use.emit(buffer, KEPT_USE)
            _keepers.add(self)
            pressure.holders.add(self)
        return buffer


def linked(
    graph_key: GraphKey,
    compiler: Compiler,
    call_list: CallList,
    kernels: Mapping[str, CompiledKernel],
    kept: Kept | None = None,
) -> Program:
    if not call_list.preparing:
        return CompiledProgram(graph_key, compiler, call_list, kernels)
    kept = kept or Kept(compiler, call_list.kept_bytes)
    return PreparedProgram(graph_key, call_list, kernels, kept)


class PreparedProgram(Program):
    """The kept block is one more parameter, after the outputs."""

    def __init__(
        self,
        graph_key: GraphKey,
        call_list: CallList,
        kernels: Mapping[str, CompiledKernel],
        kept: Kept,
    ) -> None:
        super().__init__(graph_key, call_list.in_place)
        first = call_list._replace(
            calls=call_list.calls[: call_list.preparing], arena_bytes=0, in_place={}
        )
        rest = call_list._replace(calls=call_list.calls[call_list.preparing :])
        self._prepare, self._main = (
            CompiledProgram(graph_key, kept.compiler, part, kernels) for part in (first, rest)
        )
        self.kernels = self._prepare.kernels + self._main.kernels
        read = {place for _, args in first.calls for place, _ in args}
        self._watched = [place for place in range(graph_key.inputs) if place in read]
        self._kept = kept

    def note_template(self, graph_key: GraphKey, sizes: Sequence[int]) -> None:
        super().note_template(graph_key, sizes)
        for program in (self._prepare, self._main):
            program.note_template(graph_key, sizes)

    def pinned(self, position: int, buffer: Buffer) -> Param:
        return buffer if position in self._watched else self._main.pinned(position, buffer)

    def private(self) -> PreparedProgram:
        """One user's programs from a template share one block, which is that user's own."""
        twin = copy.copy(self)
        twin._kept = self._kept if self.is_linked else Kept(self._kept.compiler, self._kept.nbytes)
        return twin

    def untouched(self, inputs: Sequence[Any]) -> set[int]:
        return self._main.untouched(inputs)

    def abandon(self) -> None:
        self._kept.versions = None

    def reserve(self) -> None:
        self._kept.reserve()

    def allocate(self, inputs: Sequence[Any]) -> list[Buffer]:
        self._kept.reserve()
        return self._main.allocate(inputs)

    def _run(self, inputs: Sequence[Param], outputs: Sequence[Buffer]) -> None:
        kept = self._kept
        blocks = [*outputs, kept.buffer or kept.reserve()]  # it may have made room for the outputs
        watched: list[Any] = [inputs[place] for place in self._watched]
        versions = [p if type(p) is int else p.version for p in watched]  # a scalar is its own
        if versions != kept.versions:
            kept.versions = None  # in case this is interrupted
            self._prepare.run(inputs, blocks)
            kept.versions = versions
        kept.last_run = _next_run()
        self._main.run(inputs, blocks)


def _make_room(nbytes: int) -> None:
    for kept in sorted(_keepers, key=attrgetter("last_run"), reverse=True):
        nbytes += kept.nbytes
        if nbytes > MAX_KEPT_BYTES:
            kept.release()
