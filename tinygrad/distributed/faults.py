"""End the whole job when one rank fails.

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
from types import TracebackType
from typing import Any, NoReturn

from tinygrad.distributed.link import Link

GRACE_SECONDS = 3.0  # for a failed rank's threads and exit handlers
FORWARD_SECONDS = 0.2  # for the launcher to pass on the last output, which an abort would cut off
_INTERRUPTED = 128 + signal.SIGINT


class _Watch:
    def __init__(self, link: Link) -> None:
        self._link, self._has_failed = link, False
        self._show_exception = sys.excepthook

    def _is_rank(self) -> bool:
        """A forked child has the same hooks."""
        return self._link.process == os.getpid()

    def fail(self, cause: str, status: int) -> None:
        """Python still shuts down in order, so open files are flushed. Then mpi4py aborts."""
        if self._has_failed or not self._is_rank():
            return
        self._has_failed = True
        importlib.import_module("mpi4py.run").set_abort_status(status)
        with contextlib.suppress(OSError, ValueError):
            sys.stderr.write(f"rank {self._link.rank} {cause}, which ends the job\n")
            sys.stdout.flush()
        with contextlib.suppress(RuntimeError):  # no thread can start once shutdown has begun
            timer = threading.Timer(GRACE_SECONDS, os._exit, [status])
            timer.daemon = True
            timer.start()

    def on_exception(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        try:
            self._show_exception(kind, error, trace)
        finally:
            self.fail(f"raised {kind.__name__}", _INTERRUPTED if kind is KeyboardInterrupt else 1)

    def on_exit_code(self, code: object) -> None:
        status = code % 256 if isinstance(code, int) else int(code is not None)
        if status:
            self.fail(f"exited with status {status}", status)

    def at_exit(self) -> None:
        if not self._is_rank() or sys.modules["mpi4py.MPI"].Is_finalized():
            return
        if self._link.is_midway:
            self.fail("left in the middle of a collective", 1)
        if not self._has_failed:
            try:
                self._link.leave()
            except KeyboardInterrupt:
                self.fail("was interrupted", _INTERRUPTED)
        if self._has_failed:
            time.sleep(FORWARD_SECONDS)


def watch(link: Link) -> None:
    watcher = _Watch(link)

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
    atexit.register(watcher.at_exit)
