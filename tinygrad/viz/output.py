"""Where a trace goes: check the path early, replace the file whole, and perhaps open a browser."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import secrets
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from tinygrad.errors import SettingError
from tinygrad.support import system
from tinygrad.viz.chrome import to_chrome
from tinygrad.viz.trace import Trace

_opened: set[Path] = set()


def default_path() -> Path:
    name = f"viz-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}.html"
    return Path(tempfile.gettempdir(), name)


def resolve(name: str) -> Path:
    """Absolute, since the program may change its folder, and through links, which are kept."""
    return Path(os.path.realpath(os.path.expanduser(name)))


def check_writable(path: Path) -> None:
    try:
        if path.exists() and not path.is_file():
            raise OSError(errno.EINVAL, "it is not a regular file")
        if path.exists() and not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        _create_beside(path).unlink()
    except OSError as error:
        raise SettingError(f"VIZ: cannot write {path}: {error.strerror}") from None
    _renderer(path)  # a missing package, too, is better reported now than after the run


def _create_beside(path: Path) -> Path:
    """A page holds the user's code, so in the folder that all users share it is private."""
    draft = path.with_name(f".viz-{secrets.token_hex(8)}")
    is_shared = path.parent == Path(tempfile.gettempdir())
    draft.touch(0o600 if is_shared else 0o666, exist_ok=False)
    return draft


def write(trace: Trace, path: Path) -> None:
    text = _renderer(path)(trace)
    draft = _create_beside(path)
    try:
        draft.write_text(text, encoding="utf-8", errors="replace")  # a file name may be no text
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        system.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _renderer(path: Path) -> Callable[[Trace], str]:
    if _is_chrome(path):
        return lambda trace: json.dumps(to_chrome(trace), separators=(",", ":"))
    from tinygrad.viz.page import render

    return render


def _is_chrome(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def show(path: Path) -> None:
    """Once for each path, and only if someone sits at a terminal that has a display."""
    is_watched = all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stderr))
    if is_watched and system.has_display() and not _is_chrome(path) and path not in _opened:
        import webbrowser

        _opened.add(path)
        webbrowser.open(path.as_uri())
