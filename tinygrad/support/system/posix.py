"""Files, locks and pages on Linux and macOS."""

from __future__ import annotations

import contextlib
import fcntl
import mmap
import os
import stat
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

assert sys.platform != "win32"  # mypy then reads no further for Windows

MAX_SCRATCH_BYTES = 1 << 22

at_fork = os.register_at_fork
replace = os.replace  # whoever has the old file open goes on reading that one


def open_for_reading(path: str | os.PathLike[str], plainly: bool = False) -> int:
    """The file can still be replaced. `plainly` follows no link, and does not wait at a pipe."""
    return os.open(path, os.O_RDONLY | plainly * (os.O_NOFOLLOW | os.O_NONBLOCK))


def read_at(descriptor: int, target: memoryview, offset: int) -> int:
    """Gives the count of bytes read. Threads may share the descriptor."""
    if hasattr(os, "preadv"):
        return os.preadv(descriptor, [target], offset)
    data = os.pread(descriptor, min(len(target), MAX_SCRATCH_BYTES), offset)
    target[: len(data)] = data
    return len(data)


def is_broken_pipe(error: OSError) -> bool:
    return isinstance(error, BrokenPipeError)


def is_own(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid()


def is_trusted(status: os.stat_result) -> bool:
    """Whether no other user but root can have written the file."""
    is_open_to_others = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return status.st_uid in (os.geteuid(), 0) and not is_open_to_others


def user_secret(name: str) -> bytes:
    """To sign files with, on a system where `is_trusted` cannot tell."""
    return b""


def user_temporary_folder(name: str) -> Path:
    """Anyone can take a name in the temporary folder first, so we look at what we got."""
    import tempfile

    path = Path(tempfile.gettempdir(), f"{name}-{os.geteuid()}")
    path.mkdir(mode=0o700, exist_ok=True)
    status = path.lstat()
    if not stat.S_ISDIR(status.st_mode) or not is_own(status) or status.st_mode & 0o077:
        raise PermissionError(f"{path} is open to other users. Set XDG_CACHE_HOME to a folder")
    return path


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Processes and threads take turns in the block. A thread never waits for itself."""
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):  # some network file systems cannot lock a folder
            held.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            if (identity := os.fstat(descriptor)[1:3]) not in _held.folders:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                held.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # a forked child shares it
                _held.folders.add(identity)
                held.callback(_held.folders.discard, identity)
        yield


class _Held(threading.local):
    def __init__(self) -> None:
        self.folders: set[object] = set()


_held = _Held()


def private_pages(nbytes: int) -> mmap.mmap:
    """Zeros in small pages, so that writing a little does not make a lot resident."""
    pages = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE)
    if hasattr(mmap, "MADV_NOHUGEPAGE"):
        with contextlib.suppress(OSError):
            pages.madvise(mmap.MADV_NOHUGEPAGE)
    return pages
