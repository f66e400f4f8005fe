"""What one host device runs its programs with, and a way to run several such devices at once."""

from __future__ import annotations

import contextlib
import functools
import queue
import threading
from collections.abc import Callable, Sequence

from tinygrad.runtime import pressure
from tinygrad.runtime.interface import ARENA_USE, allocated, freed, put_to_use
from tinygrad.runtime.memory import new_block
from tinygrad.runtime.pool import Pool
from tinygrad.support import system

Job = Callable[[], object]


class Workspace:
    """A device's programs run one at a time, so they share its workers and one arena."""

    def __init__(self) -> None:
        self.held: list[Job] | None = None  # launches that wait for the end of `at_once`
        self.is_shared_out = False  # whether `at_once` has begun to run them
        self.is_cancelled = False  # a launch then ends after its present slice of time
        self.resize(0)
        pressure.holders.add(self)

    def release(self) -> None:
        if not self.is_shared_out:
            self.resize(0)

    def resize(self, nbytes: int) -> None:
        freed.emit(self)
        self.nbytes, (self.arena, self.address) = 0, new_block(0)  # free the old one first
        self.arena, self.address = pressure.with_room(new_block, nbytes)
        self.nbytes = nbytes
        allocated.emit(self, nbytes)
        put_to_use.emit(self, ARENA_USE)

    @functools.cached_property
    def pool(self) -> Pool:
        return Pool()

    @functools.cached_property
    def runner(self) -> _Runner:
        return _Runner()


class _Runner:
    """A thread that stands in for the caller as lane 0 of a device's pool."""

    def __init__(self) -> None:
        self.batches: queue.SimpleQueue[_Batch] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name="tinygrad device", daemon=True).start()

    def _serve(self) -> None:
        while True:
            self.batches.get().run()


class _Batch:
    """One device's launches. It uses bare locks, whose methods Ctrl-C cannot cut in half."""

    def __init__(self, space: Workspace) -> None:
        self.space, self.jobs = space, list[Job]()
        self.error: Exception | None = None
        self.running, self.unfinished = threading.Lock(), threading.Lock()
        self.unfinished.acquire()

    def run(self) -> None:
        with self.running:
            try:
                while self.jobs and not self.space.is_cancelled:
                    self.jobs.pop(0)()
            except Exception as error:
                self.error = error
        self.unfinished.release()

    def cancel(self) -> None:
        """Waits for the running kernel, whatever is pressed, since it must not outlive its data."""
        while True:
            with contextlib.suppress(KeyboardInterrupt), self.running:
                self.jobs.clear()
                return


workspaces: dict[str, Workspace] = {}


def workspace_of(device: str) -> Workspace:
    name = "CPU" if device.startswith("DISK:") else device
    return workspaces.get(name) or workspaces.setdefault(name, Workspace())


def at_once(spaces: Sequence[Workspace], launch: Job) -> None:
    """Holds back what `launch` starts on `spaces`, and runs each device's on a thread of its own.

    Only foreign calls move to other threads, so the engine needs no more than its one lock.
    """
    own, *others = batches = list(map(_Batch, spaces))
    try:
        for batch in batches:
            batch.space.held = batch.jobs
        launch()
        for space in spaces:
            space.held, space.is_shared_out = None, True
        for batch in others:
            batch.space.runner.batches.put(batch)
        own.run()
        for batch in batches:
            batch.unfinished.acquire()
            if batch.error is not None:
                raise batch.error
    except BaseException:
        for space in spaces:
            space.is_cancelled = True
        for batch in batches:
            batch.cancel()
        raise
    finally:
        for space in spaces:
            space.held, space.is_shared_out, space.is_cancelled = None, False, False


def _forget_threads() -> None:
    for space in workspaces.values():
        vars(space).pop("pool", None)
        vars(space).pop("runner", None)


system.at_fork(after_in_child=_forget_threads)  # they do not survive a fork
