"""What has to keep working while Python exits.

A program may compute in an `atexit` handler, or on a thread that outlives the main one, and may
even import this library there. By then Python refuses new threads and ignores new handlers.
"""

from __future__ import annotations

import atexit
import contextlib
import gc
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

S = TypeVar("S")
T = TypeVar("T")

_last_steps: list[Callable[[], object]] = []


def at_very_end(step: Callable[[], object]) -> None:
    """Steps run in the order given, after every `atexit` handler and before modules are freed."""
    _last_steps.append(step)


class _Ending:
    """`atexit` drops its handlers' arguments once all have run, even those that came too late."""

    def __init__(self) -> None:
        self._process = os.getpid()

    def __del__(self) -> None:
        if os.getpid() == self._process:  # multiprocessing drops them as a child starts
            for step in _last_steps:
                step()


atexit.register(id, _Ending())


def when_dropped(owner: object, release: Callable[..., object], *args: Any) -> None:
    """Like `weakref.finalize`, but never at exit, when a handler may still use what it frees."""
    is_finalizing = sys.is_finalizing  # globals may be gone by then
    weakref.finalize(owner, lambda: is_finalizing() or release(*args)).atexit = False


def map_on_threads(function: Callable[[S], T], items: Iterable[S], threads: int) -> list[T]:
    """Items are drawn on this thread, which then takes the work that the others have not begun."""
    try:
        from concurrent.futures import Future, ThreadPoolExecutor
    except RuntimeError:
        return list(map(function, items))
    executor = ThreadPoolExecutor(threads)

    def start(item: S) -> tuple[S, Future[T]]:
        try:
            return item, executor.submit(function, item)
        except RuntimeError:
            return item, Future()

    try:
        jobs = list(map(start, items))
        own = {job: function(item) for item, job in reversed(jobs) if job.cancel()}
        return [own[job] if job in own else job.result() for _, job in jobs]
    finally:
        executor.shutdown(cancel_futures=True)


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    collects = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if collects:
            gc.enable()
