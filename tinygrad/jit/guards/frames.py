"""Mirror the top of one frame's stack, just before each of its instructions runs.

Python does not show a running frame's stack, but it shows the variables. From those, a lookup can
be worked out without running any of the user's code. So `data[i : i + 32]` is known to read 32
rows, and `self.rate` one attribute. The result of anything else is `UNKNOWN`, and its operands
escape: see `reads.py`.
"""

from __future__ import annotations

import importlib.util
import inspect
from collections.abc import Callable
from types import FrameType
from typing import Any

from tinygrad.jit.guards import calls
from tinygrad.jit.guards.bytecode import decode
from tinygrad.jit.guards.guard import MISSING
from tinygrad.jit.guards.reads import UNKNOWN, Reads, Result
from tinygrad.jit.obstacle import Obstacle

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class Follower:
    def __init__(self, reads: Reads, frame: FrameType, caller: Follower | None) -> None:
        self._reads, self._frame, code = reads, frame, frame.f_code
        self._instructions = decode(code)
        self._stack: list[Any] = []  # what lies beneath these is unknown
        self._last_offset, self._is_unwinding = frame.f_lasti, False
        self._last = self._instructions.get(frame.f_lasti)  # where it starts or resumes
        awaited = caller._stack[-1] if caller and caller._stack else None
        is_awaited = type(awaited) is Result and awaited.code is code
        self._caller = caller if is_awaited and not code.co_flags & _SUSPENDS else None
        if not set(code.co_freevars).isdisjoint(code.co_varnames):  # `f_locals` would mix them up
            self.refuse("a comprehension whose variable hides one of a closure")
        # The call has packed these, which no instruction shows.
        packed = inspect.getargs(code)
        if packed.varargs or packed.varkw:
            variables = frame.f_locals
            rest, named = variables.get(packed.varargs or ""), variables.get(packed.varkw or "")
            reads.escape(*(rest if type(rest) is tuple else ()))
            reads.escape(*(named.values() if type(named) is dict else ()))

    def step(self) -> bool:
        """Says whether no instruction has gone by unseen."""
        offset = self._frame.f_lasti
        instruction, last = self._instructions[offset], self._last
        is_prefixed = instruction is last and self._last_offset < offset
        self._last, self._last_offset = instruction, offset
        if is_prefixed:
            return True
        if not (self._is_unwinding or (last and instruction.offset in last.successors)):
            return False
        self._is_unwinding = False
        if self._stack and type(self._stack[-1]) is Result:
            self._stack[-1] = UNKNOWN
        for action, *arguments in instruction.actions:
            getattr(self, action)(*arguments)
        return True

    def unwind(self) -> None:
        self._is_unwinding = True
        self.forget()

    def leave(self, result: object) -> bool:
        """Says whether no instruction has gone by unseen."""
        has_returned = self._last is not None and self._last.is_last and not self._is_unwinding
        if has_returned and self._caller is not None:
            self._caller._stack[-1] = result
        return has_returned or self._is_unwinding or self._raises()

    def _raises(self) -> bool:
        """A bare `raise`, and the end of a `finally`, are not reported as exceptions."""
        return self._last is not None and self._last.raises

    def _pop(self, count: int) -> list[Any]:
        stack = self._stack
        stack[:0] = [UNKNOWN] * (count - len(stack))
        popped = stack[len(stack) - count :]
        del stack[len(stack) - count :]
        return popped

    # The actions of bytecode.py

    def forget(self) -> None:
        self._reads.escape(*self._pop(len(self._stack)))

    def refuse(self, what: str) -> None:
        raise Obstacle(f"uses {what}, which cannot be followed", "Move that out of the function")

    def drop(self) -> None:
        self._pop(1)

    def unknown(self) -> None:
        self._stack.append(UNKNOWN)

    def constant(self, value: object) -> None:
        self._stack.append(value)

    def copy(self, depth: int) -> None:
        values = self._pop(depth)
        self._stack += [*values, values[0]]

    def swap(self, depth: int) -> None:
        values = self._pop(depth)
        values[0], values[-1] = values[-1], values[0]
        self._stack += values

    def give(self) -> None:
        if self._caller is None:
            self.forget()

    def compute(self, count: int, function: Callable[..., object] | None) -> None:
        self._stack.append(calls.compute(self._reads, function, self._pop(count)))

    def call(self, count: int) -> None:
        callee, *arguments = self._pop(count + 1)
        self._stack.append(calls.call(self._reads, callee, arguments))

    def item(self) -> None:
        self._stack.append(calls.item(self._reads, *self._pop(2)))

    def attribute(self, name: str, is_called: bool) -> None:
        self._stack.append(self._reads.attribute(self._pop(1)[0], name, is_called))

    def set_attribute(self, name: str) -> None:
        with self._reads.state.writing():
            self._reads.attribute(self._pop(1)[0], name)

    def load_local(self, name: str) -> None:
        self._stack.append(self._frame.f_locals.get(name, UNKNOWN))

    def load_cell(self, name: str) -> None:
        value = self._frame.f_locals.get(name, MISSING)
        self._reads.state.cell(name, value)
        self._stack.append(UNKNOWN if value is MISSING else value)

    def set_cell(self, name: str) -> None:
        with self._reads.state.writing():
            self._reads.state.cell(name, self._frame.f_locals.get(name, MISSING))

    def load_global(self, name: str) -> None:
        state = self._reads.state
        value = state.entry(self._frame.f_globals, name, f"global {name}")
        if value is MISSING:
            value = state.entry(self._frame.f_builtins, name, name)
        self._stack.append(UNKNOWN if value is MISSING else value)

    def set_global(self, name: str) -> None:
        with self._reads.state.writing():
            self._reads.state.entry(self._frame.f_globals, name, f"global {name}")

    def import_module(self, name: str) -> None:
        level, members = self._pop(2)
        if type(level) is not int or members is UNKNOWN:
            self.refuse("this kind of import")
        package = self._frame.f_globals.get("__package__")
        whole = importlib.util.resolve_name("." * level + name, package)
        module = self._reads.state.module(whole)
        if module is not MISSING and not members:
            module = self._reads.state.module(whole.partition(".")[0])
        self._stack.append(UNKNOWN if module is MISSING else module)
