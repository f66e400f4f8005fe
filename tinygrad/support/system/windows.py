"""Files, locks, pages and the machine on Windows, through kernel32."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import functools
import io
import mmap
import msvcrt
import os
import struct
import sys
import threading
import time
from collections.abc import Callable, Iterator
from ctypes import wintypes
from pathlib import Path

assert sys.platform == "win32"  # mypy then reads no further for other systems

# Virus scanners and indexers hold a new file open for a moment.
BUSY_SECONDS, RETRY_SECONDS = 2.0, 0.02
_GENERIC_READ, _SHARE_ALL, _OPEN_EXISTING, _WAIT_TIMEOUT = 0x80000000, 7, 3, 0x102
_INVALID_HANDLE = wintypes.HANDLE(-1).value
# SYSTEM_LOGICAL_PROCESSOR_INFORMATION: the kind of entry, and a cache's level, size and type.
_PROCESSOR_ENTRY, _RELATION_CACHE, _INSTRUCTION_CACHE = struct.Struct("8xI4xB3xII4x"), 2, 1

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
for _function in (_kernel32.CreateFileW, _kernel32.CreateMutexW, _kernel32.GetCurrentProcess):
    _function.restype = wintypes.HANDLE
_seeking = threading.RLock()

flush = os.fsync


def at_fork(**handlers: Callable[[], object]) -> None:
    """There is no fork."""


def open_for_reading(path: str | os.PathLike[str], plainly: bool = False) -> int:
    """Python's own `open` would keep the file from being renamed or deleted."""
    if "\0" in (name := os.fspath(path)):
        raise ValueError("embedded null character")
    access = wintypes.DWORD(_GENERIC_READ)
    handle = _kernel32.CreateFileW(name, access, _SHARE_ALL, None, _OPEN_EXISTING, 0, None)
    if handle == _INVALID_HANDLE:
        error = ctypes.WinError(ctypes.get_last_error())
        error.filename = name
        raise error
    return msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT)


def read_at(descriptor: int, target: memoryview, offset: int) -> int:
    with _seeking, io.FileIO(descriptor, closefd=False) as file:
        file.seek(offset)
        return file.readinto(target)


def replace(source: str | os.PathLike[str], target: str | os.PathLike[str]) -> None:
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            return _replace(Path(source), Path(target))
        except PermissionError as error:
            if time.monotonic() > deadline:
                reason = "it is read-only, or is open in a program that does not share it"
                raise PermissionError(error.errno, reason, os.fspath(target)) from error
        time.sleep(RETRY_SECONDS)


def _replace(source: Path, target: Path) -> None:
    """An open file cannot be replaced, but one from `open_for_reading` can be moved and deleted."""
    try:
        return os.replace(source, target)
    except PermissionError:
        if not (target.is_file() and os.access(target, os.W_OK)):
            raise
    aside = target.with_name(f"{target.name}.{os.urandom(4).hex()}.old")
    try:
        with contextlib.suppress(FileNotFoundError):  # another process is replacing it too
            target.rename(aside)
        os.replace(source, target)
    finally:
        with contextlib.suppress(OSError):
            aside.unlink() if target.exists() else aside.rename(target)


def is_broken_pipe(error: OSError) -> bool:
    return error.errno == errno.EPIPE or (error.errno == errno.EINVAL and not error.filename)


def is_own(status: os.stat_result) -> bool:
    """A file's status shows neither its owner nor its access list."""
    return True


is_trusted = is_own


@functools.cache
def user_secret(name: str) -> bytes:
    """Random bytes in the user's own application data, which Windows keeps from other users."""
    import platformdirs

    path = platformdirs.user_data_path(name, appauthor=False, ensure_exists=True) / "key"
    if not path.exists():
        draft = path.with_name(f"key.{os.urandom(4).hex()}")
        draft.write_bytes(os.urandom(32))
        with contextlib.suppress(FileExistsError):  # another process was first
            draft.rename(path)
        draft.unlink(missing_ok=True)
    with open(open_for_reading(path), "rb") as file:
        return file.read()


def user_temporary_folder(name: str) -> Path:
    """Each user has a temporary folder of their own."""
    import tempfile

    (path := Path(tempfile.gettempdir(), name)).mkdir(mode=0o700, exist_ok=True)
    return path


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """A folder cannot be locked, so a mutex is named after it. A killed owner gives that up."""
    status = folder.stat()
    name = f"Global\\tinygrad-forge-{status.st_dev}-{status.st_ino}"
    with contextlib.ExitStack() as held:
        if mutex := wintypes.HANDLE(_kernel32.CreateMutexW(None, False, name)):
            held.callback(_kernel32.CloseHandle, mutex)
            while _kernel32.WaitForSingleObject(mutex, 100) == _WAIT_TIMEOUT:
                pass  # Ctrl-C acts between two waits
            held.callback(_kernel32.ReleaseMutex, mutex)
        yield


def private_pages(nbytes: int) -> mmap.mmap:
    return mmap.mmap(-1, nbytes)


def cpu_count() -> int:
    """The mask is empty for a process that spans several groups of 64 CPUs."""
    own, everyone = ctypes.c_size_t(), ctypes.c_size_t()
    process = wintypes.HANDLE(_kernel32.GetCurrentProcess())
    _kernel32.GetProcessAffinityMask(process, ctypes.byref(own), ctypes.byref(everyone))
    return own.value.bit_count() or os.cpu_count() or 1


def cache_sizes() -> dict[int, int]:
    length = wintypes.DWORD()
    _kernel32.GetLogicalProcessorInformation(None, ctypes.byref(length))
    entries = ctypes.create_string_buffer(length.value)
    _kernel32.GetLogicalProcessorInformation(entries, ctypes.byref(length))
    sizes: dict[int, int] = {}
    for relation, level, size, kind in _PROCESSOR_ENTRY.iter_unpack(entries.raw):
        if relation == _RELATION_CACHE and kind != _INSTRUCTION_CACHE and size:
            sizes.setdefault(level, size)
    return sizes


def has_display() -> bool:
    return "SSH_CONNECTION" not in os.environ


def make_writes_stamp(descriptor: int) -> bool:
    """A file is stamped only when its writer closes it, and a write through a map may never be."""
    return False
