"""Begin and end recordings: of the whole process for `VIZ=...`, of a block for `Context`."""

from __future__ import annotations

import atexit
import contextlib
import contextvars
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from weakref import WeakKeyDictionary

from tinygrad.config import Scope, settings
from tinygrad.lazy.realize import lock
from tinygrad.observe.recorder import runs
from tinygrad.observe.recorder.log import Log
from tinygrad.viz import output
from tinygrad.viz.assemble import assemble

_open: list[Session] = []
_default_paths: WeakKeyDictionary[object, Path] = WeakKeyDictionary()


class Session:
    def __init__(self, path: Path) -> None:
        output.check_writable(path)
        self.path, self._process, self._log = path, os.getpid(), Log()
        runs.attach(self._log)
        _open.append(self)

    def finish(self, error: BaseException | None) -> None:
        """Writes the page. A failure is printed, since it must not hide how the program ended."""
        until = perf_counter()
        self.abandon()
        if os.getpid() != self._process:
            return
        if getattr(sys.stderr, "isatty", bool)():
            print("VIZ: explaining the kernels. Ctrl-C cuts that short", file=sys.stderr)
        try:
            # A context of its own leaves the user's settings, and any trace in progress, behind.
            contextvars.Context().run(self._write, until, _ending(error), settings().DEV)
        except Exception as failure:
            print(f"VIZ: could not write {self.path}: {failure!r}", file=sys.stderr)
            return
        print(f"VIZ: wrote {self.path}", file=sys.stderr)
        with contextlib.suppress(Exception):  # the path is printed, which is all that is needed
            output.show(self.path)

    def abandon(self) -> None:
        runs.detach(self._log)
        _open.remove(self)

    def _write(self, until: float, ended: str, device: str) -> None:
        with lock, Scope(VIZ=0, DEBUG=0, CHECK=0, BEAM=0, NOOPT=0, DEV=device, recording=False):
            trace = assemble(self._log, until, ended)
        try:
            output.write(trace, self.path)
        except KeyboardInterrupt:  # too late to cut the explaining short. A second one stops this
            output.write(trace, self.path)


def _ending(error: BaseException | None) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    is_clean_exit = isinstance(error, SystemExit) and not error.code
    if error is None or is_clean_exit or isinstance(error, GeneratorExit):
        return "normally"
    message = ""
    with contextlib.suppress(Exception):
        message = str(error).partition("\n")[0][:500]
    return type(error).__name__ + f": {message}" * bool(message)


@contextlib.contextmanager
def listening(value: int | str, owner: object) -> Iterator[None]:
    """A block joins an open recording, unless it names another file.

    Without a name, each `owner` has one file. So a decorated function does not leave one per call.
    """
    if isinstance(value, str):
        path = output.resolve(value)
        joins = any(session.path == path for session in _open)
    else:
        path, joins = _default_paths.setdefault(owner, output.default_path()), bool(_open)
    if joins:
        yield
        return
    session, ending = Session(path), None
    try:
        yield
    except BaseException as error:
        ending = error
        raise
    finally:
        session.finish(ending)


def record_process(value: int | str) -> None:
    session = Session(output.resolve(value) if isinstance(value, str) else output.default_path())
    atexit.register(_finish_process, session)


def _finish_process(session: Session) -> None:
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():  # it only inherited the setting
        session.abandon()
    else:  # Python keeps an uncaught exception there; at a prompt, it did not end the session
        session.finish(None if hasattr(sys, "ps1") else getattr(sys, "last_value", None))
