"""What one host device runs its programs with, and a way to run several such devices at once."""

from __future__ import annotations

import contextlib
import functools
import os
import queue
import threading
from collections.abc import Callable, Iterator, Sequence

from tinygrad.runtime.memory import new_block
from tinygrad.runtime.pool import Pool

Job = Callable[[], object]


class Workspace:
    """A device's programs run one at a time, so they share its workers and one arena."""

    def __init__(self) -> None:
        self.held: list[Job] | None = None  # launches that wait for the end of `at_once`
        self.resize(0)

    def resize(self, nbytes: int) -> None:
        self.nbytes, (self.arena, self.address) = 0, new_block(0)  # free the old one first
        self.arena, self.address = new_block(nbytes)
        self.nbytes = nbytes

    @functools.cached_property
    def pool(self) -> Pool:
        return Pool()

    @functools.cached_property
    def runner(self) -> _Runner:
        return _Runner()


class _Runner:
    """A thread that stands in for the caller as lane 0 of a device's pool."""

    def __init__(self) -> None:
        self._batches: queue.SimpleQueue[tuple[list[Job], _Latch]] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name="tinygrad device", daemon=True).start()

    def start(self, jobs: list[Job], latch: _Latch) -> None:
        self._batches.put((jobs, latch))

    def _serve(self) -> None:
        while True:
            jobs, latch = self._batches.get()
            try:
                while jobs:
                    jobs.pop(0)()
            except Exception as error:
                latch.error = error
            latch.open()


class _Latch:
    def __init__(self) -> None:
        self.error: BaseException | None = None
        self._is_open, self._lock = False, threading.Lock()
        self._lock.acquire()

    def open(self) -> None:
        self._is_open = True
        self._lock.release()

    def wait(self) -> None:
        """Ctrl-C waits too, since kernels must not outlive their buffers."""
        while not self._is_open:
            try:
                self._lock.acquire()
            except BaseException as error:
                self.error = error


workspaces: dict[str, Workspace] = {}


def workspace_of(device: str) -> Workspace:
    name = "CPU" if device.startswith("DISK:") else device
    return workspaces.get(name) or workspaces.setdefault(name, Workspace())


@contextlib.contextmanager
def at_once(spaces: Sequence[Workspace]) -> Iterator[None]:
    """Holds back the launches on `spaces`, and then runs each device's on a thread of its own.

    Only foreign calls move to other threads, so the engine needs no more than its one lock.
    """
    batches: list[list[Job]] = [[] for _ in spaces]
    try:
        for space, jobs in zip(spaces, batches, strict=True):
            space.held = jobs
        yield
    finally:
        for space in spaces:
            space.held = None
    latches = []
    try:
        for space, jobs in zip(spaces[1:], batches[1:], strict=True):
            if jobs:
                space.runner.start(jobs, latch := _Latch())
                latches.append(latch)
        for job in batches[0]:
            job()
    finally:
        for latch in latches:
            latch.wait()
    for latch in latches:
        if latch.error is not None:
            raise latch.error


def _forget_threads() -> None:
    for space in workspaces.values():
        vars(space).pop("pool", None)
        vars(space).pop("runner", None)


os.register_at_fork(after_in_child=_forget_threads)  # they do not survive a fork
