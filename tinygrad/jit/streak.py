"""Calls in a row that replay one capture, with the buffers of a model's weights at hand.

A replay finds the buffer of every captured tensor. After a large model has swept the caches, that
takes a microsecond each. A streak does so once, and again only when some tensor has been written.
"""

from __future__ import annotations

from dataclasses import replace

from tinygrad.jit.guards.guard import Guards
from tinygrad.jit.rebinding import Rebinder
from tinygrad.jit.replay import Capture
from tinygrad.lazy.cell import Cell, changes
from tinygrad.runtime.interface import Buffer
from tinygrad.uop.symbol import Binding


class Streak:
    """The last capture that was checked, with the buffers that it only reads filled in."""

    def __init__(self) -> None:
        self._kind: object = None  # stands for the captures of one kind of call
        self._stamp = -1

    def __reduce__(self) -> tuple[object, ...]:
        return Streak, ()  # a copy starts afresh, as the captures do

    def resume(
        self, kind: object, arguments: list[Cell], bindings: tuple[Binding, ...]
    ) -> tuple[Capture, list[Cell]] | None:
        if changes.latest != self._stamp or kind is not self._kind:
            return None
        if not self._guards.hold(arguments):
            return None
        rebinder, capture = self._rebinder, self._capture
        rebound = capture if rebinder is None else rebinder.rebind(bindings, capture)
        return None if rebound is None else (rebound, arguments + self._captured)

    def begin(
        self,
        kind: object,
        guards: Guards,
        capture: Capture,
        rebinder: Rebinder | None,
        inputs: list[Cell],
        arguments: int,
    ) -> None:
        """After a checked replay on `inputs`, which start with so many arguments."""
        self._stamp = -1
        if capture.effects.grads or capture.sources.reads_gradients:
            return
        launch, written = capture.launch, {i for i, _ in capture.effects.writes}
        self._buffers: list[Buffer] = []  # a pinned one may be a bare address
        params, reads = launch.params.copy(), {}
        for position, i in launch.reads.items():
            buffer = inputs[i]._node.buffer if inputs[i]._base is None else None
            if i < arguments or i in written or buffer is None or buffer.is_external:
                reads[position] = i
            else:
                params[position] = launch.program.pinned(position, buffer)
                self._buffers.append(buffer)
        self._capture = replace(capture, launch=replace(launch, params=params, reads=reads))
        self._guards, self._rebinder, self._captured = guards, rebinder, inputs[arguments:]
        self._kind, self._stamp = kind, changes.latest
