"""What Linux says of the machine, through /proc and /sys."""

from __future__ import annotations

import contextlib
import glob
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

flush = os.fsync


def _read(path: Path, separator: str | None = None) -> list[str]:
    try:
        return os.fsdecode(path.read_bytes()).strip().split(separator)
    except OSError:
        return []


def cpu_quota(root: Path = Path("/")) -> int | None:
    """How many CPUs' worth of time the process's control groups allow, if they set a limit."""
    return min((math.ceil(quota) for quota in _quotas(root)), default=None)


def _quotas(root: Path) -> Iterator[float]:
    for line in _read(root / "proc/self/cgroup", "\n") or ["0::/"]:
        _, controllers, group = [*line.split(":", 2), "", ""][:3]
        if controllers and "cpu" not in controllers.split(","):
            continue
        relative = Path(group.lstrip("/"))
        for level in (relative, *relative.parents):  # a parent's limit binds too
            folder = root / "sys/fs/cgroup" / controllers / level
            version_1 = _read(folder / "cpu.cfs_quota_us") + _read(folder / "cpu.cfs_period_us")
            words = _read(folder / "cpu.max") or version_1
            if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
                yield int(words[0]) / int(words[1])


def cpu_count() -> int:
    """How many threads this process should compute on."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(filter(None, [allowed, cpu_quota()]), default=1)


def cache_sizes() -> dict[int, int]:
    """The bytes of data that one core's caches hold, by level, as far as the system says."""
    sizes = {}
    for folder in map(Path, glob.glob("/sys/devices/system/cpu/cpu0/cache/index*")):
        match [word for name in ("level", "type", "size") for word in _read(folder / name)]:
            case ["1" | "2" as level, "Data" | "Unified", size] if size.removesuffix("K").isdigit():
                sizes[int(level)] = int(size.removesuffix("K")) << 10
    return sizes


def has_display() -> bool:
    return any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


def make_writes_stamp(descriptor: int) -> bool:
    """Try to ensure that the next write to a file, through a map too, sets its time stamps.

    Linux stamps a file when a clean page of it is written, and a flush makes them all clean.
    A file in memory, the only kind that has seals, is never flushed.
    """
    if sys.platform != "linux":
        return False
    import fcntl

    with contextlib.suppress(OSError):
        fcntl.fcntl(descriptor, fcntl.F_GET_SEALS)
        return False
    with contextlib.suppress(OSError):
        os.fdatasync(descriptor)
        return True
    return False
