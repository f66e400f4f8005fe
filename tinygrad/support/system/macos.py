"""What macOS says of the machine. The names are those that Apple's <sys/sysctl.h> describes."""

from __future__ import annotations

import ctypes
import os

_FULL_FSYNC = 51  # F_FULLFSYNC


def _sysctl(name: str) -> int:
    """0 if there is no such number. One of 32 bits fills the low half."""
    value, size = ctypes.c_uint64(), ctypes.c_size_t(8)
    ask = ctypes.CDLL(None).sysctlbyname
    failed = ask(name.encode(), ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t())
    return 0 if failed else value.value


def cpu_count() -> int:
    """The performance cores: a kernel would wait for the chunk that an efficiency core holds."""
    return _sysctl("hw.perflevel0.logicalcpu") or os.cpu_count() or 1


def cache_sizes() -> dict[int, int]:
    """A performance core's share. On Apple's chips a cluster of them has one L2."""
    sizes = {
        level: _sysctl(f"hw.perflevel0.{name}") or _sysctl(f"hw.{name}")
        for level, name in ((1, "l1dcachesize"), (2, "l2cachesize"))
    }
    sizes[2] //= _sysctl("hw.perflevel0.cpusperl2") or 1
    return {level: size for level, size in sizes.items() if size}


def flush(descriptor: int) -> None:
    """A plain fsync leaves the data in the drive's cache, but is all that some mounts have."""
    if ctypes.CDLL(None).fcntl(descriptor, _FULL_FSYNC):
        os.fsync(descriptor)


def has_display() -> bool:
    return "SSH_CONNECTION" not in os.environ


def make_writes_stamp(descriptor: int) -> bool:
    return False
