"""Run a body under `sys.settrace`, and give either its guards or why it cannot be replayed.

A debugger or a coverage tool may hold that hook already. Each event is passed on to it.
"""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Sequence
from types import CodeType, FrameType
from typing import Any

from tinygrad.jit import trees
from tinygrad.jit.guards import calls, purity
from tinygrad.jit.guards.frames import Follower
from tinygrad.jit.guards.purity import Role
from tinygrad.jit.guards.reads import UNKNOWN, Reads
from tinygrad.jit.guards.state import State
from tinygrad.jit.obstacle import Obstacle, users_line
from tinygrad.lazy.cell import Cell
from tinygrad.uop.symbol import Symbol

UNWATCHED = Obstacle("ran while a debugger had the trace hook")
# Python calls these by itself: to clean up, import, copy, print, or make a named tuple.
_AUTOMATIC_MODULES = (
    *("weakref", "_weakrefset", "importlib", "copyreg", "codecs", "encodings", "namedtuple_"),
)
_AUTOMATIC_NAMES = ("__del__", "write", "flush")
_THREADS = "hands work to another thread", "Do that outside the function"

Hook = Callable[[FrameType, Any, Any], Any]


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _announce_opcodes() -> None:
    """Python 3.12 reports instructions only if some frame asked before the hook was set."""
    frame = sys._getframe()
    frame.f_trace_opcodes = True
    frame.f_trace_opcodes = False


def _kind_of(argument: object) -> str:
    """A name for it. Another library's class may be called `Tensor` too."""
    kind = type(argument)
    return f"a {kind.__module__}.{kind.__name__}" if kind.__name__ == "Tensor" else kind.__name__


class Watcher:
    """`on_threads` is called before another thread can see what the body has done.

    With an `obstacle`, from the start or once one is met, nothing else is looked for.
    """

    def __init__(self, on_threads: Callable[[Obstacle], None], obstacle: Obstacle | None) -> None:
        self.obstacle, self._on_threads = obstacle, on_threads
        self.state = State()
        self._reads = Reads(self.state)
        self._followers: dict[FrameType, Follower] = {}
        self._other: Hook | None = None
        self._has_events = False
        self.first_line = ""  # of the first function that was followed
        self._quiet: set[str] = set()  # modules that are neither followed nor to do with threads

    def run(
        self, function: Callable[..., Any], bound: Sequence[Any], args: Any, kwargs: Any
    ) -> Any:
        self.state.frame = sys._getframe()
        self._follow(self._begin, function, bound, args, kwargs)
        outer, hook = getattr(found := sys.gettrace(), "__self__", None), self._on_call
        if not isinstance(outer, Watcher):
            outer = None
        # Within another watcher it takes the place of the tool that events are passed on to.
        self._other = outer._other if outer else found
        self._hook: Hook | None = found if outer else hook
        if sys.version_info[:2] == (3, 12):
            _announce_opcodes()
        try:
            if outer:
                outer._other = hook
            else:
                sys.settrace(hook)
            if sys.version_info >= (3, 12) and self.obstacle is None:
                sys.monitoring.restart_events()  # or a profiler's start hides the instructions
            self._probe()
            return function(*bound, *args, **kwargs)
        finally:
            is_ours = sys.gettrace() is self._hook
            if outer:
                outer._other = self._other
            elif is_ours:
                sys.settrace(self._other)
            if not (is_ours and self._has_events) or self._followers:
                self.obstacle = self.obstacle or UNWATCHED
            self.state.frame = self._hook = None  # so that no cycle keeps the body's tensors alive
            self._followers.clear()

    def _probe(self) -> None:
        """No hook is called for what is typed at a debugger's prompt."""

    def _begin(self, function: Any, bound: Sequence[Any], args: Any, kwargs: Any) -> None:
        state, reads = self.state, self._reads
        for value in trees.described_in((args, kwargs)):
            if issubclass(type(value), Cell) or trees.is_described(value):
                reads.given[id(value)] = value
                state.reach(type(value), type(value).__name__)
            elif not issubclass(type(value), Symbol):
                state.reach(value, _kind_of(value))
        for value in (function, *bound):
            state.reach(value, getattr(value, "__name__", type(value).__name__))
        calls.call(reads, function, [*bound, *args, *kwargs.values()])

    def _follow(self, action: Callable[..., object], *arguments: Any) -> None:
        if self.obstacle is not None:
            return
        try:
            if action(*arguments) is False:
                self.obstacle = UNWATCHED
        except Obstacle as found:
            self._stop(dataclasses.replace(found))
        except (RecursionError, MemoryError):
            self.obstacle = UNWATCHED

    def _stop(self, obstacle: Obstacle) -> None:
        obstacle.line = users_line(self.state.frame)
        self.obstacle = self.obstacle or obstacle
        if obstacle.uses_threads:
            self._on_threads(obstacle)

    def _pass_on(self, hook: Hook, frame: FrameType, event: str, argument: Any) -> Any:
        """The other tool may take the hook back, or give it up."""
        result = hook(frame, event, argument)
        if (present := sys.gettrace()) is not self._hook and self.state.frame is not None:
            self._other = present
            sys.settrace(self._hook)
        return result

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Hook | None:
        other = self._other and self._pass_on(self._other, frame, event, argument)
        module = frame.f_globals.get("__name__")
        if module in self._quiet:
            return other
        self._has_events, module, code = True, str(module), frame.f_code
        if purity.role(module, code.co_name) is not Role.FOLLOWED:
            if purity.role(module, "") is not Role.FOLLOWED and not purity.has_state(module):
                self._quiet.add(module)
            return other
        if module.partition(".")[0] in purity.THREADING and self._is_handing_over(frame):
            self.state.frame = frame
            self._stop(Obstacle(*_THREADS, uses_threads=True))
        if self.obstacle is None and self._is_reached(code) and not self._is_output(frame):
            self.state.frame = frame
            self._follow(self._enter, frame)
        elif self.obstacle is None and self._is_unexpected(frame, module):
            self.state.frame = frame.f_back
            cause = f"runs {code.co_qualname}, which none of its lookups led to"
            self._stop(Obstacle(cause, "Call that by its name, or outside the function"))
        if frame not in self._followers:
            return other
        wants_opcodes = frame.f_trace_opcodes and other is not None
        frame.f_trace = hook = self._frame_hook(other, wants_opcodes)
        frame.f_trace_opcodes = True
        return hook

    def _is_reached(self, code: CodeType) -> bool:
        return self.state.has_function(code) or code in self.state.methods

    def _is_unexpected(self, frame: FrameType, module: str) -> bool:
        """Whether followed code has called a function that nothing guards."""
        if frame.f_back not in self._followers or frame.f_code.co_name in _AUTOMATIC_NAMES:
            return False
        return not module.startswith(_AUTOMATIC_MODULES)

    def _enter(self, frame: FrameType) -> None:
        code = frame.f_code
        if not self.state.has_function(code):  # native code has called it by its name
            self._reads.attribute(UNKNOWN, self.state.methods[code], is_called=True)
        self.state.enter(code)
        self.first_line = self.first_line or users_line(frame)
        if "super" in code.co_names and code.co_argcount:
            variables = frame.f_locals
            self.state.cell("__class__", variables.get("__class__"))
            self._reads.escape(variables.get(code.co_varnames[0]))
        caller = frame.f_back and self._followers.get(frame.f_back)
        self._followers[frame] = Follower(self._reads, frame, caller)

    def _is_output(self, frame: FrameType) -> bool:
        """Whether the frame runs for the sake of printing, logging or an import."""
        above = frame.f_back
        while above and above not in self._followers and above.f_code is not Watcher.run.__code__:
            name = above.f_code.co_name
            if purity.role(str(above.f_globals.get("__name__")), name) is Role.OUTPUT:
                return True
            if name in ("write", "flush") and purity.is_output(above.f_locals.get("self")):
                return True
            if _package(above) == "importlib":
                return True
            above = above.f_back
        return False

    def _is_handing_over(self, frame: FrameType) -> bool:
        caller = frame.f_back
        if frame.f_code.co_name == "RLock":  # as NumPy makes for each random generator
            return False
        if caller is None or _package(caller) in purity.THREADING or self._is_output(frame):
            return False
        return purity.role(str(caller.f_globals.get("__name__")), "") is Role.FOLLOWED

    def _frame_hook(self, other: Hook | None, wants_opcodes: bool) -> Hook:
        def hook(frame: FrameType, event: str, argument: Any) -> Hook | None:
            nonlocal other
            if other is not None and (event != "opcode" or wants_opcodes):
                other = self._pass_on(other, frame, event, argument) or other
            if (follower := self._followers.get(frame)) is None:
                return hook
            self.state.frame = frame
            if event == "opcode":
                self._follow(follower.step)
            elif event == "exception":
                self._follow(follower.unwind)
            elif event == "return":
                self._follow(follower.leave, argument)
                del self._followers[frame]
                self.state.frame = frame.f_back
            return hook

        return hook
