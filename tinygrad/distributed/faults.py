"""End the whole job when one rank fails, or a link between hosts does.

Left alone, a failing rank would wait in MPI_Finalize for the others, and they for it. A rank that
is killed needs nothing from us: the launcher sees that, and ends the rest.
"""

from __future__ import annotations

import atexit
import contextlib
import importlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import TracebackType
from typing import Any, NoReturn

from tinygrad.distributed.heartbeat import Heartbeat
from tinygrad.distributed.link import Link
from tinygrad.distributed.watchdog import Watchdog
from tinygrad.errors import DistributedError

GRACE_SECONDS = 3.0  # for a failed rank's threads and exit handlers
FORWARD_SECONDS = 0.2  # for the launcher to pass on the last output, which an abort would cut off
ABORT_SECONDS = 8.0  # for all of that, the end of Python, and MPI_Abort
_INTERRUPTED = 128 + signal.SIGINT


class _Watch:
    def __init__(self, link: Link, watchdog: Watchdog, heartbeat: Heartbeat | None) -> None:
        self._link, self._has_failed = link, False
        self._watchdog, self._heartbeat = watchdog, heartbeat
        self._show_exception = sys.excepthook

    def _is_rank(self) -> bool:
        """A forked child has the same hooks."""
        return self._link.process == os.getpid()

    def fail(self, cause: str, status: int) -> None:
        """Python still shuts down in order, so open files are flushed. Then mpi4py aborts."""
        if self._has_failed or not self._is_rank():
            return
        self._has_failed = True
        late = f"rank {self._link.rank} is killed: MPI_Abort did not end it in {ABORT_SECONDS:g} s"
        self._watchdog.limit(ABORT_SECONDS, late)
        importlib.import_module("mpi4py.run").set_abort_status(status)
        with contextlib.suppress(OSError, ValueError):
            sys.stderr.write(f"rank {self._link.rank} {cause}, which ends the job\n")
            sys.stdout.flush()
        with contextlib.suppress(RuntimeError):  # no thread can start once shutdown has begun
            # At a mere exit, MPICH's launcher would wait for a host that it cannot reach.
            end = sys.modules["mpi4py.MPI"].COMM_WORLD.Abort if self._heartbeat else os._exit
            timer = threading.Timer(GRACE_SECONDS, end, [status])
            timer.daemon = True
            timer.start()

    def on_exception(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        try:
            self._show_exception(kind, error, trace)
        finally:
            self.fail(f"raised {kind.__name__}", _INTERRUPTED if kind is KeyboardInterrupt else 1)

    def on_loss(self, loss: str) -> None:
        """In the heartbeat's thread. The rank ends even if it is busy, or catches the error."""
        cause = f"{loss} {self._link.position()}"
        self.fail(cause, 1)
        self._link.loss = f"rank {self._link.rank} {cause}"

    def on_exit_code(self, code: object) -> None:
        status = code % 256 if isinstance(code, int) else int(code is not None)
        if status:
            self.fail(f"exited with status {status}", status)

    def at_exit(self) -> None:
        if not self._is_rank() or sys.modules["mpi4py.MPI"].Is_finalized():
            return
        self._leave()

    def on_finalize(self, *_: object) -> None:
        """If the program ends MPI itself, the heartbeat must stop first. It may then work on."""
        if self._heartbeat:
            self._leave()
            if not self._has_failed:
                self._watchdog.dismiss()

    def _leave(self) -> None:
        if self._link.is_midway:
            self.fail("left in the middle of a collective", 1)
        if not self._has_failed:
            try:
                with contextlib.suppress(DistributedError):  # on_loss has reported it
                    self._link.leave()
            except KeyboardInterrupt:
                self.fail("was interrupted", _INTERRUPTED)
        if self._has_failed:
            time.sleep(FORWARD_SECONDS)
        elif heartbeat := self._heartbeat:
            self._heartbeat = None
            late = (
                f"rank {self._link.rank} waited for {heartbeat.seconds:g} s (LINK_SECONDS) in "
                "MPI_Finalize, which ends the job"
            )
            self._watchdog.limit(heartbeat.seconds, late)
            heartbeat.stop()
            self._watchdog.limit(heartbeat.seconds, late, may_exit=True)


class _AfterExitHandlers:
    """Python drops its exit handlers once all have run, also those registered before this one.

    They may be slow, so until then the rank stays in the job, and no limit runs.
    """

    def __init__(self, call: Callable[[], None]) -> None:
        self._call = call
        atexit.register(lambda: self)

    def __del__(self) -> None:
        self._call()


def watch(mpi: Any, link: Link, watchdog: Watchdog, heartbeat: Heartbeat | None) -> None:
    watcher = _Watch(link, watchdog, heartbeat)

    class Exit(SystemExit):
        """Python tells no hook the exit status. But if nothing catches this, it reads `code`."""

        def __getattribute__(self, name: str) -> Any:
            value = super().__getattribute__(name)
            if name == "code" and sys._getframe().f_back is None:  # no Python code is asking
                watcher.on_exit_code(value)
            return value

    def exit(status: object = None, /) -> NoReturn:
        raise Exit() if status is None else Exit(status)

    sys.exit, sys.excepthook = exit, watcher.on_exception
    _AfterExitHandlers(watcher.at_exit)
    if heartbeat:
        # MPI_Finalize begins by deleting the attributes of COMM_SELF.
        mpi.COMM_SELF.Set_attr(mpi.Comm.Create_keyval(delete_fn=watcher.on_finalize), True)
        heartbeat.start(watcher.on_loss)
