"""Loops on a GPU: the host follows the jumps, and launches each run of kernels between two.

It waits for the device only to read the test of a while loop.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tinygrad.runtime.interface import (
    ARENA,
    IMMEDIATE,
    REGISTER,
    Call,
    Executable,
    Jump,
    Param,
    jump_targets,
)


class Cursor(NamedTuple):
    """A place within a buffer, which a kernel can take for a buffer of its own."""

    block: Any
    offset: int


class HostLoops(Executable):
    """The arena and the registers are more parameters of each run."""

    def __init__(self, runtime: Any, calls: Sequence[Call], params: int, arena_bytes: int) -> None:
        self._runtime, self._arena_bytes, self._params = runtime, arena_bytes, params
        jumps = [call for call in calls if isinstance(call.kernel, Jump)]
        self._registers = max(call.kernel.first + len(call.args) for call in jumps)
        self._calls = [call._replace(args=tuple(map(self._placed, call.args))) for call in calls]
        self._targets = jump_targets(calls)
        self._runs: dict[int, tuple[Executable, int]] = {}  # by their first calls, with lengths
        numbers = range(len(calls))
        for is_jump, run in itertools.groupby(numbers, lambda n: type(calls[n].kernel) is Jump):
            if not is_jump and (own := list(run)):
                kernels = self._calls[own[0] : own[-1] + 1]
                linked = runtime.link(kernels, params + 1 + self._registers, 0)
                self._runs[own[0]] = linked, len(own)

    def _placed(self, argument: tuple[int, int]) -> tuple[int, int]:
        place, offset = argument
        if place <= REGISTER:
            return self._params + 1 + REGISTER - place, offset
        return self._params if place == ARENA else place, offset

    def reserve(self) -> None:
        self._runtime.arena(self._arena_bytes)

    def run(self, params: Sequence[Param]) -> None:
        self._follow(params, None)

    def run_timed(self, params: Sequence[Param]) -> list[float]:
        kernels = (n for n, call in enumerate(self._calls) if not isinstance(call.kernel, Jump))
        self._follow(params, totals := dict.fromkeys(kernels, (0, 0.0)))
        self.launches = [count for count, _ in totals.values()]
        return [seconds for _, seconds in totals.values()]

    def _follow(self, params: Sequence[Param], totals: dict[int, tuple[int, float]] | None) -> None:
        values: list[Any] = [
            *params,
            self._runtime.arena(self._arena_bytes),
            *[0] * self._registers,
        ]
        number = 0
        while number < len(self._calls):
            if number not in self._runs:
                number = self._jump(number, values)
                continue
            linked, length = self._runs[number]
            if totals is None:
                linked.run(values)
            else:
                for own, seconds in enumerate(linked.run_timed(values), number):
                    totals[own] = totals[own][0] + 1, totals[own][1] + seconds
            number += length

    def _jump(self, number: int, values: list[Any]) -> int:
        """Gives the number of the next call."""
        jump, _, _, args = self._calls[number]
        new = [_moved(0 if place == IMMEDIATE else values[place], offset) for place, offset in args]
        first = self._params + 1 + jump.first
        values[first : first + len(new)] = new
        if jump.kind == "set":
            return number + 1
        goes_on = new[0]
        if jump.is_while:
            self._runtime.download(goes_on.block, flag := np.empty(1, np.uint8), goes_on.offset)
            goes_on = flag[0]
        return self._targets[number] if bool(goes_on) == (jump.kind == "repeat") else number + 1


def _moved(value: Any, nbytes: int) -> Any:
    return value + nbytes if type(value) is int else Cursor(value.block, value.offset + nbytes)
