"""Tell whoever listens what is happening. DEBUG, CHECK and VIZ are listeners.

A module declares the events that it emits. With no listener, one costs a test of an empty list:

    built = Event[[UOp]]()          if built:                 @listeners.on(built)
                                        built.emit(node)      def note(node: UOp) -> None: ...
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, Generic, ParamSpec, TypeVar

P = ParamSpec("P")
F = TypeVar("F")

_NOTHING = nullcontext()


class Event(list[Callable[P, object]], Generic[P]):
    """Something that has happened."""

    def emit(self, *args: P.args, **kwargs: P.kwargs) -> None:
        for listener in self.copy():  # another thread may stop listening
            listener(*args, **kwargs)


class Span(list[Callable[P, Iterator[None]]], Generic[P]):
    """Something that takes a while. A listener is a generator, which yields for that time."""

    def around(self, *args: P.args, **kwargs: P.kwargs) -> AbstractContextManager[object]:
        if not self:
            return _NOTHING
        with ExitStack() as stack:
            for listener in self.copy():
                stack.enter_context(contextmanager(listener)(*args, **kwargs))
            return stack.pop_all()


class Listeners:
    """Those of one tool. They hear all threads, until each `start` has had its `stop`."""

    def __init__(self) -> None:
        self._pairs: list[tuple[list[Any], object]] = []
        self._starts, self._lock = 0, threading.Lock()

    def on(self, event: list[F]) -> Callable[[F], F]:
        def register(listener: F) -> F:
            self._pairs.append((event, listener))
            return listener

        return register

    def start(self) -> None:
        with self._lock:
            self._starts += 1
            for event, listener in self._pairs if self._starts == 1 else ():
                event.append(listener)

    def stop(self, *exception: object) -> None:
        with self._lock:
            self._starts -= 1
            for event, listener in self._pairs if self._starts == 0 else ():
                event.remove(listener)

    __enter__, __exit__ = start, stop
