"""A small process beside a rank, which ends it and its launcher where neither can end itself.

MPI's start, end and abort can block for ever on a dead link, with no Python thread able to run.
Then the launcher and its daemons wait for each other, until TCP gives up.

The rank runs this file as a program, so it imports only the standard library.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

LAUNCHER_SECONDS = 5.0  # for it to end a failed job by itself. Open MPI's takes up to 3
_POLL_SECONDS = 0.1
_LAUNCHERS = ("hydra_pmi_proxy", "mpiexec", "mpirun", "orted", "orterun", "prted", "prterun")
_STDERR = 2
_KILL = getattr(signal, "SIGKILL", signal.SIGTERM)  # Windows has only the second


class Watchdog:
    """The rank's side. Until it is told otherwise, it takes the rank's end for a failure."""

    def __init__(self) -> None:
        watched = [os.getpid(), *_launchers_of(os.getpid())]  # the rank may end before it can look
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, *map(str, watched)],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,  # launchers kill a rank's whole process group
        )
        assert self._process.stdin
        self._pipe = self._process.stdin
        if hasattr(os, "register_at_fork"):  # the pipe must close when the rank ends
            os.register_at_fork(after_in_child=self._pipe.close)

    def limit(self, seconds: float, message: str = "", *, may_exit: bool = False) -> None:
        """After `seconds`, show the message and kill the rank. A later call replaces this one.

        With 0 there is no limit.
        """
        with contextlib.suppress(OSError, ValueError):  # it has ended
            self._pipe.write(json.dumps([seconds, message, may_exit]).encode() + b"\n")

    def dismiss(self) -> None:
        self.limit(0, may_exit=True)
        self._pipe.close()
        self._process.wait()


def _ancestors(process: int) -> Iterator[tuple[int, str]]:
    """It and those above it, with their names. Only Linux tells."""
    with contextlib.suppress(OSError):
        while process > 1:
            name, _, fields = Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")
            yield process, os.fsdecode(name.partition(b"(")[2]).partition(".")[0]
            process = int(fields.split()[1])


def _launchers_of(rank: int) -> list[int]:
    """The daemon that started the rank, and the launcher if it is on this host."""
    if os.environ.get("PMIX_NAMESPACE", "").startswith("prte-"):
        return []  # the daemons of a standing `prte` serve other jobs too
    runs = itertools.groupby(_ancestors(rank), lambda ancestor: ancestor[1] in _LAUNCHERS)
    return next(([process for process, _ in run] for is_launcher, run in runs if is_launcher), [])


def _ends_well(rank: int) -> bool:
    """Keep the limits that the rank sends, until it ends."""
    lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def read() -> None:
        with open(sys.stdin.fileno(), "rb", closefd=False) as pipe:
            for line in pipe:
                lines.put(line)
        lines.put(b"")

    threading.Thread(target=read, daemon=True).start()
    seconds, message, may_exit = 0, "", False
    try:
        while line := lines.get(timeout=min(seconds, threading.TIMEOUT_MAX / 2) or None):
            seconds, message, may_exit = json.loads(line)
    except queue.Empty:
        with contextlib.suppress(OSError):
            os.write(_STDERR, f"{message}\n".encode())
        time.sleep(2 * _POLL_SECONDS)  # for the launcher to pass it on
        _signal(rank, _KILL)
        return False
    return may_exit


def _signal(process: int, number: int) -> bool:
    """Whether the process was still there."""
    try:
        os.kill(process, number)
    except OSError:
        return False
    return True


def _main(rank: int, launchers: list[int]) -> None:
    if _ends_well(rank):
        return
    os.close(_STDERR)  # the launcher waits for the end of the rank's output
    deadline = time.monotonic() + LAUNCHER_SECONDS
    while launchers and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        launchers = [process for process in launchers if _signal(process, 0)]
    for process in launchers:
        _signal(process, _KILL)  # at SIGTERM, Open MPI's launcher waits on, or crashes


if __name__ == "__main__":
    _main(int(sys.argv[1]), [int(word) for word in sys.argv[2:]])
