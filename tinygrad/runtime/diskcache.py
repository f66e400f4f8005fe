"""Compiled kernels and schedules on disk, in the user's cache folder.

An entry is one file: a SHA-256 of its key and contents, then the contents. Files are renamed into
place, so a reader never sees half of one, and an entry that fails its checksum is a miss.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import marshal
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tinygrad.config import settings
from tinygrad.version import __version__

MAX_BYTES = 512 << 20
_PRUNE_ODDS = 256  # one write in this many checks the folder's size
_CHECKSUM_BYTES = 32
_warned = False


@functools.cache
def folder() -> Path:
    if chosen := os.environ.get("CACHE_DIR"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("tinygrad-forge", appauthor=False) / "compiled"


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
    return hashlib.sha256(key.encode() + contents).digest()


def get(key: str) -> Any:
    """The value stored under `key`, or None."""
    if not settings().CACHE:
        return None
    try:
        data = (folder() / f"{key}.entry").read_bytes()
    except (OSError, RuntimeError):
        return None
    contents = data[_CHECKSUM_BYTES:]
    return marshal.loads(contents) if data[:_CHECKSUM_BYTES] == _checksum(key, contents) else None


def put(key: str, value: Any) -> None:
    """Store plain data. A cache that cannot be written costs one warning."""
    global _warned
    if not settings().CACHE:
        return
    import tempfile  # a warm start writes nothing

    contents, temporary = marshal.dumps(value), None
    try:
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        handle, temporary = tempfile.mkstemp(suffix=".partial", dir=folder())
        with os.fdopen(handle, "wb") as file:
            file.write(_checksum(key, contents) + contents)
        Path(temporary).replace(folder() / f"{key}.entry")
        if int(key, 16) % _PRUNE_ODDS == 0:
            prune(MAX_BYTES)
    except (OSError, RuntimeError) as error:
        if temporary:
            with contextlib.suppress(OSError):
                Path(temporary).unlink()
        if not _warned:
            _warned = True
            warnings.warn(f"compiled kernels will not be cached: {error}", stacklevel=2)


def prune(max_bytes: int) -> None:
    """Delete the oldest entries until the rest fit."""
    entries = []
    for path in folder().glob("*.entry"):
        with contextlib.suppress(OSError):  # another process may be pruning too
            stat = path.stat()
            entries.append((stat.st_mtime_ns, stat.st_size, path))
    for _, size, path in sorted(entries, reverse=True):
        max_bytes -= size
        if max_bytes < 0:
            path.unlink(missing_ok=True)
