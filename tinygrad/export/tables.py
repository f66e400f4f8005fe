"""A program's calls as a table that `tg_run` in `runtime.c` reads, which has its format."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tinygrad.export.compiling import Part
from tinygrad.export.expressions import literal, of_extent
from tinygrad.export.layout import Arena
from tinygrad.runtime.host import MAX_THREADS
from tinygrad.runtime.interface import ARENA, IMMEDIATE, REGISTER, Call, Jump, jump_targets

_JUMPS = {"set": "TG_SET", "enter": "TG_ENTER", "repeat": "TG_REPEAT"}


def _uncapped(threads: Any, cap: int) -> Any:
    """A kernel that could use all the threads that it was planned for may use more."""
    if isinstance(threads, str):
        return threads.replace(f"min({cap}, ", f"min({MAX_THREADS}, ")
    return MAX_THREADS if threads == cap else threads


class Table:
    """Its parameters are the inputs and outputs, then `kept`, `arena`, a zero, and what it adds."""

    def __init__(self, part: Part, arena: Arena, kernels: Mapping[str, int], threads: int) -> None:
        self.kept = part.key.inputs + len(part.outputs)
        self.arena, self.zero, self._offsets = self.kept + 1, self.kept + 2, arena.offsets
        self._added: dict[str | int, int] = {}  # the texts of extents, and registers
        calls = [Call(k if type(k) is str else Jump(*k), 0, 0, a) for k, a in part.calls.calls]
        for jump, _, _, args in calls:
            for number in range(len(args)) if isinstance(jump, Jump) else ():
                self._slot(jump.first + number)
        self.starts, targets = [0], jump_targets(calls)
        for call in calls:
            self.starts.append(self.starts[-1] + 2 + 3 * (2 + len(call.args)))
        self.rows, self.widest = [], max((2 + len(call.args) for call in calls), default=2)
        for number, (kernel, _, _, args) in enumerate(calls):
            if isinstance(kernel, Jump):
                code = _JUMPS[kernel.kind] + " - TG_WHILE" * kernel.is_while
                counts = self._slot(kernel.first), self.starts[targets.get(number, 0)]
            else:
                record, code = part.kernels[kernel], str(kernels[kernel])
                counts = record.items, _uncapped(record.threads, threads)
            values = [(IMMEDIATE, count) for count in counts] + list(args)
            self.rows.append(", ".join([code, str(len(values)), *map(self._value, values)]))

    def _slot(self, name: str | int) -> int:
        return self._added.setdefault(name, self.zero + 1 + len(self._added))

    def _value(self, argument: tuple[int, Any]) -> str:
        place, offset = argument
        if place == ARENA:
            place, offset = self.arena, self._offsets[offset] if self._offsets else offset
        elif place < 0:
            place = self.zero if place == IMMEDIATE else self._slot(REGISTER - place)
        second, offset = (self._slot(offset), 0) if isinstance(offset, str) else (self.zero, offset)
        return f"{place},{second},{literal(offset)}"

    @property
    def parameters(self) -> int:
        return self.zero + 1 + len(self._added)

    def extents(self) -> list[str]:
        """The statements that work them out."""
        texts = ((slot, text) for text, slot in self._added.items() if isinstance(text, str))
        return [f"p[{slot}] = {of_extent(text)};" for slot, text in texts]
