"""What has to keep working while Python exits.

A program may compute in an `atexit` handler, or on a thread that outlives the main one, and may
even import this library there. By then Python refuses new threads and ignores new handlers.
"""

from __future__ import annotations

import atexit
import functools
import os
import sys
import weakref
from collections.abc import Callable, Iterable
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
    """Items are drawn on this thread, which also does the work that no other may take."""
    try:
        from concurrent.futures import ThreadPoolExecutor
    except RuntimeError:
        return list(map(function, items))
    executor = ThreadPoolExecutor(threads)

    def start(item: S) -> Callable[[], T]:
        try:
            return executor.submit(function, item).result
        except RuntimeError:
            return functools.partial(function, item)

    try:
        return [finish() for finish in list(map(start, items))]
    finally:
        executor.shutdown(cancel_futures=True)
