"""One run of a jitted body: trace it, watch it, and decide whether that can be replayed."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from operator import attrgetter, is_
from typing import Any, cast

from tinygrad.config import settings
from tinygrad.jit import recapture, results
from tinygrad.jit.calls import describe_call
from tinygrad.jit.capture import CaptureBuilder
from tinygrad.jit.guards.guard import Guards
from tinygrad.jit.guards.watcher import Watcher
from tinygrad.jit.obstacle import Obstacle, users_line
from tinygrad.jit.replay import Capture
from tinygrad.jit.trace import Trace
from tinygrad.lazy.cell import Cell
from tinygrad.lazy.realize import lock
from tinygrad.program.cache import COMPILING_SETTINGS
from tinygrad.program.sizes import History
from tinygrad.uop.symbol import Condition

# The settings that a trace or its program depends on.
MODES = ("TRAINING", "recording", "DEV", "DEFAULT_FLOAT", *COMPILING_SETTINGS, "CHECK")
modes_of = attrgetter(*MODES)

_SKIPPED = Obstacle("has seldom been replayed, and is watched only now and then")


class Attempt:
    """The caller holds the lock. There are `guards` just if there is no `obstacle`."""

    def __init__(
        self,
        function: Callable[..., Any],
        bound: Sequence[object],
        args: Any,
        kwargs: Any,
        is_watched: bool,
        sizes: History,
    ) -> None:
        self._function, self._arguments = function, (args, kwargs)
        self._described, self._cells, bindings = describe_call(args, kwargs)
        self._modes, self._trace, self._has_lock = modes_of(settings()), Trace(), True
        self.guards: Guards | None = None
        self.capture: Capture | None = None
        self.is_complete = True
        trace, conditions = self._trace, list[Condition]()
        watcher = Watcher(self._hand_to_threads, None if is_watched else _SKIPPED)
        self._result = trace.within(conditions, lambda: self._run(watcher, bound))
        self.obstacle = trace.abandoned or watcher.obstacle
        self.names = watcher.state.names()
        if trace.abandoned:
            return
        handed: list[Any] = [None]
        if self.obstacle is None:
            try:
                handed = [trace.within(conditions, lambda: self._make_repeatable(watcher))]
            except Obstacle as obstacle:
                self.obstacle = obstacle
        is_repeatable = self.obstacle is None
        self.builder = CaptureBuilder(trace, handed, bindings, conditions, is_repeatable, sizes)
        self.capture = self.builder.capture

    def _run(self, watcher: Watcher, bound: Sequence[object]) -> Any:
        trace = self._trace
        trace.add_arguments(self._cells)
        try:
            result = watcher.run(self._function, bound, *self._arguments)
        finally:
            if not self._has_lock:
                lock.acquire()
        if trace.refusal is not None:
            raise trace.refusal
        if watcher.obstacle is None:  # here, since a new stand-in may still end the trace
            for cell in results.tensors_in(result, watcher.state):
                cell._traced()
        return result

    def _hand_to_threads(self, obstacle: Obstacle) -> None:
        self._trace.abandon(obstacle)
        if self._has_lock:  # or a thread that reads a tensor would wait for ever
            self._has_lock = False
            lock.release()

    def _make_repeatable(self, watcher: Watcher) -> Any:
        """Gives the pattern of the result, or raises `Obstacle`."""
        state, trace = watcher.state, self._trace
        for tensor in state.tensors:
            if not trace.uses(tensor):
                state.guard_kind(tensor)
        guards = Guards(state.guards(), state.identities | trace.viewed, self._cells)
        if changed := guards.broken():
            raise recapture.obstacle(changed)
        described, cells, _ = describe_call(*self._arguments)
        line = watcher.first_line or users_line(sys._getframe())
        if described != self._described or not all(map(is_, cells, self._cells)):
            cure = "Keep what changes in a tensor, and write to that with assign"
            raise Obstacle("changes a container among its arguments", cure, line, is_change=True)
        if modes_of(settings()) != self._modes:
            cure = "Set it in a `with` block"
            raise Obstacle("leaves a mode or a setting changed", cure, line, is_change=True)
        try:
            pattern = results.Pattern(self._result, self._arguments, state)
        except Obstacle as obstacle:
            obstacle.line = line
            raise
        self.guards, self.is_complete, self._result = guards, pattern.is_complete, None
        return pattern.tree

    def finish(self) -> Any:
        """Do to the real tensors what the body did, and give its result."""
        if self.capture is None:
            return self._result
        made = self.capture.replay(self.builder.inputs, self.builder.stored)
        for view in self.builder.views:  # a stand-in above it has become a view itself
            view._become_view(cast(Cell, view._parent), view._step)
        if self.guards is None:  # its tensors are among those that have just got their values
            return self._result
        return made if self.is_complete else results.complete(made, self._arguments)
