"""Compiled kernels and schedules on disk, in the user's cache folder.

An entry is one file: a SHA-256 of its key and contents, then the contents. Files are renamed into
place, so a reader never sees half of one, and an entry that fails its checksum is a miss.

Entries are code that we run, and anyone can work out a checksum. So an entry counts only if no
other user can have written it. We ask that of the open file, so it holds in a shared folder too.
On Windows a file does not tell, so there a secret of the user's goes into the checksum.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import marshal
import os
import re
import stat
import sys
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tinygrad.config import settings
from tinygrad.support import system
from tinygrad.support.folders import NAME, cache_folder
from tinygrad.version import __version__

MAX_BYTES = 512 << 20
BLOCK_BYTES = 4096  # a file takes whole blocks of the disk
STALE_SECONDS = 3600  # a partial file this old was left by a process that was killed
_PRUNE_ODDS = 256  # one small write in this many checks the folder's size
_BYTES_PER_CHANCE = 64 << 10  # a large one is likelier to, so some 16 MiB pass between checks
_CHECKSUM_BYTES = 32
_OUR_NAMES = re.compile(r"[0-9a-f]{40}\.(entry|\w+\.partial)")
_warned = False


@functools.cache
def folder() -> Path:
    """Raises OSError if there is none."""
    if chosen := os.environ.get("CACHE_DIR", "").strip():
        return Path(os.path.expanduser(chosen)).absolute()
    return cache_folder() / "compiled"


def _source_stamps(package: str | Path) -> Iterator[tuple[str, int, int]]:
    with contextlib.suppress(OSError), os.scandir(package) as entries:  # it may lie in a zip file
        for entry in entries:
            if entry.name.endswith(".py"):
                yield entry.name, entry.stat().st_size, entry.stat().st_mtime_ns
            elif entry.is_dir() and entry.name != "__pycache__":
                yield from _source_stamps(entry.path)


@functools.cache
def _our_version() -> bytes:
    """Covers the source files too, so that editing the compiler never meets stale entries."""
    stamps = sorted(_source_stamps(Path(__file__).parents[1]))
    return hashlib.sha256(repr((__version__, sys.version_info[:2], stamps)).encode()).digest()


def make_key(*parts: object) -> str:
    return hashlib.sha256(_our_version() + repr(parts).encode()).hexdigest()[:40]


def _checksum(key: str, contents: bytes) -> bytes:
    """The secret comes last, where it cannot be extended. Raises OSError if it cannot be read."""
    return hashlib.sha256(key.encode() + contents + system.user_secret(NAME)).digest()


def _warn_once(message: str) -> None:
    global _warned
    if not _warned:
        _warned = True
        warnings.warn(message, stacklevel=3)


def _open_plainly(path: str, flags: int) -> int:
    return system.open_for_reading(path, plainly=True)


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def get(key: str) -> Any:
    """The value stored under `key`, or None."""
    if not settings().CACHE:
        return None
    try:
        with open(folder() / f"{key}.entry", "rb", buffering=0, opener=_open_plainly) as file:
            status = os.fstat(file.fileno())
            if not (stat.S_ISREG(status.st_mode) and system.is_trusted(status)):
                _warn_once(
                    f"other users can write to files in {folder()}, so those kernels are compiled "
                    "again. Set CACHE_DIR to a folder of your own"
                )
                return None
            data = file.read()
        contents = data[_CHECKSUM_BYTES:]
        is_whole = data[:_CHECKSUM_BYTES] == _checksum(key, contents)
    except OSError:
        return None
    return marshal.loads(contents) if is_whole else None


def put(key: str, value: Any) -> None:
    """Store plain data. A cache that cannot be written costs one warning."""
    if not settings().CACHE:
        return
    contents = marshal.dumps(value)
    try:
        if int(key, 16) % _PRUNE_ODDS <= len(contents) // _BYTES_PER_CHANCE:
            prune(MAX_BYTES - len(contents))
        _write(key, _checksum(key, contents) + contents)
    except OSError as error:
        _warn_once(f"compiled kernels will not be cached: {error}. Set CACHE_DIR, or CACHE=0")


def _write(key: str, data: bytes) -> None:
    folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    partial = folder() / f"{key}.{os.urandom(6).hex()}.partial"
    try:
        with open(partial, "xb", opener=_open_privately) as file:
            file.write(data)
        with contextlib.suppress(FileNotFoundError):  # the cache has been cleared meanwhile
            system.replace(partial, folder() / f"{key}.entry")
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(partial)
        raise


def files() -> list[tuple[float, int, Path]]:
    """When each of our files was written, its room on the disk and its path, the newest first."""
    found = []
    with contextlib.suppress(FileNotFoundError), os.scandir(folder()) as entries:
        for entry in entries:
            with contextlib.suppress(OSError):  # another process may be pruning
                status = entry.stat(follow_symlinks=False)
                is_own_file = stat.S_ISREG(status.st_mode) and system.is_own(status)
                if is_own_file and _OUR_NAMES.fullmatch(entry.name):
                    room = status.st_size + -status.st_size % BLOCK_BYTES
                    found.append((status.st_mtime, room, Path(entry.path)))
    return sorted(found, reverse=True)


def prune(max_bytes: int) -> None:
    """Delete stale partial files, and the oldest entries until the rest fit."""
    for written, room, path in files():
        if path.suffix == ".partial":
            is_kept = time.time() - written < STALE_SECONDS
        else:
            is_kept = (max_bytes := max_bytes - room) >= 0
        if not is_kept:
            path.unlink(missing_ok=True)
