"""Find out what this machine's CPU can do, and how much of it this process may use."""

from __future__ import annotations

import functools
import glob
import math
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tinygrad.errors import DeviceError
from tinygrad.target import CPU_TARGETS, EXTENSIONS, KIB, CpuTarget

MAX_THREADS = 256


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


@functools.cache
def usable_cpus() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(allowed or 1, cpu_quota() or MAX_THREADS)


def _cache_sizes() -> dict[str, int]:
    """Where the system does not say, the target's defaults hold."""
    sizes = {}
    for folder in map(Path, glob.glob("/sys/devices/system/cpu/cpu0/cache/index*")):
        match [word for name in ("level", "type", "size") for word in _read(folder / name)]:
            case ["1" | "2" as level, "Data" | "Unified", size] if size.removesuffix("K").isdigit():
                sizes[f"l{level}_bytes"] = min(int(size.removesuffix("K")), 2048) * KIB
    return sizes


@functools.cache
def _host() -> tuple[str, str, dict[str, bool]]:
    import llvmlite.binding as llvm

    try:
        features = dict(llvm.get_host_cpu_features())
    except RuntimeError:
        features = {}
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), features


def runnable_targets() -> list[str]:
    """The names of the targets whose code this machine can execute, best first."""
    triple, _, features = _host()
    machine = triple.split("-")[0].replace("arm64", "aarch64")
    return [
        name
        for name, (target, needs) in CPU_TARGETS.items()
        if target.triple.startswith(machine) and all(features.get(need) for need in needs)
    ]


@functools.cache
def cpu_target(name: str, threads: int, allows_winograd: bool = True) -> CpuTarget:
    """The target called `name`, or for "native" the best one, tuned to this very CPU."""
    (triple, cpu, features), choices = _host(), runnable_targets()
    if not choices:
        raise DeviceError(f"no code generator for {triple}. Use DEV=NUMPY")
    if name not in ("native", *choices):
        raise DeviceError(
            f"CPU_TARGET={name}: this CPU cannot run it. Choose from: {', '.join(choices)}"
        )
    target = CPU_TARGETS[choices[0] if name == "native" else name][0]
    if name == "native":
        flags = ",".join(
            f"{'+' if is_on else '-'}{flag}" for flag, is_on in sorted(features.items())
        )
        found = tuple(filter(features.get, EXTENSIONS))
        extensions = found if target.name == "avx512" else target.extensions
        target = replace(target, cpu=cpu, features=flags, extensions=extensions, is_native=True)
    target = replace(target, allows_winograd=allows_winograd)
    threads = min(threads, MAX_THREADS) or usable_cpus()
    return replace(target, triple=triple, threads=threads, **_cache_sizes())  # type: ignore[arg-type]
