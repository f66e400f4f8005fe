"""Find out what this machine's CPU can do, and how much of it this process may use."""

from __future__ import annotations

import functools
from dataclasses import replace

from tinygrad.errors import DeviceError
from tinygrad.support import system
from tinygrad.target import CPU_TARGETS, EXTENSIONS, KIB, CpuTarget

MAX_THREADS = 256
MAX_CACHE_BYTES = 2048 * KIB  # so that the panels that plans size by it fit a thread's scratch


@functools.cache
def usable_cpus() -> int:
    return min(system.cpu_count(), MAX_THREADS)


def _cache_sizes() -> dict[str, int]:
    """Where the system does not say, the target's defaults hold."""
    sizes = system.cache_sizes()
    return {f"l{n}_bytes": min(sizes[n], MAX_CACHE_BYTES) for n in (1, 2) if n in sizes}


@functools.cache
def _host() -> tuple[str, str, dict[str, bool]]:
    import llvmlite.binding as llvm

    try:
        features = dict(llvm.get_host_cpu_features())
    except RuntimeError:
        features = {}
    # Windows' calling convention and stack probes, in the format that LLVM's JIT links best.
    triple = llvm.get_process_triple().replace("windows-msvc", "windows-elf")
    return triple, llvm.get_host_cpu_name(), features


def runnable_targets() -> list[str]:
    """The names of the targets whose code this machine can execute, best first."""
    triple, _, features = _host()
    machine = triple.split("-")[0].replace("arm64", "aarch64")
    if system.WINDOWS and machine != "x86_64":
        return []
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
