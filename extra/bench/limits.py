"""The machine's float32 FMA peak and read bandwidth, from two loops written directly in LLVM IR.

They bypass our compiler, so that a fault in it cannot lower the bar that it is held to.
"""

import ctypes
import functools
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import binding as llvm

FMA_ITERATIONS = 20_000_000
READ_BYTES = 1 << 30  # far more than any cache holds
READ_CHAINS = 4
REPEATS = 9
CACHES = Path("/sys/devices/system/cpu/cpu0/cache")

_LOOP = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)


@dataclass(frozen=True)
class Limits:
    cpu: str
    flops_per_second: float
    bytes_per_second: float
    cache_bytes: int = 0  # of the largest cache; 0 where the system does not say

    def least_seconds(self, flops: int, traffic: int) -> float:
        return max(flops / self.flops_per_second, traffic / self.bytes_per_second)


def measure(threads: int) -> Limits:
    library, cpu, lanes, chains = _loops()
    fma_loop, sums = _LOOP(library["fma_loop"]), np.empty((threads, 1024), np.float32)
    seconds = _best_time(threads, lambda t: fma_loop(sums[t].ctypes.data, FMA_ITERATIONS), REPEATS)
    flops = threads * FMA_ITERATIONS * chains * lanes * 2
    return Limits(cpu, flops / seconds, bandwidth_probe(threads)(REPEATS), _largest_cache())


def bandwidth_probe(threads: int) -> Callable[[int], float]:
    """A function that gives the bytes a second of the best of so many passes over memory."""
    library, _, lanes, _ = _loops()
    read_loop, stride = _LOOP(library["read_loop"]), 4 * lanes * READ_CHAINS
    # Ones, as untouched zeros would all be read from one shared page.
    data = np.ones((threads, READ_BYTES // 4 // threads // 1024 * 1024), np.float32)
    reads = data[0].nbytes // stride - 1

    def read(thread: int) -> None:
        start = data[thread].ctypes.data
        read_loop(start + -start % 64, reads)  # a load across two cache lines counts twice

    return lambda passes: threads * reads * stride / _best_time(threads, read, passes)


@functools.cache
def _loops() -> tuple[Any, str, int, int]:
    """The compiled loops, the CPU's name, and the lanes and chains of the first loop."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features()
    lanes = 16 if features.get("avx512f") else 8 if features.get("avx") else 4
    # Enough independent sums to hide the latency of an FMA, yet few enough to stay in registers.
    chains = 12 if features.get("sse2") and not features.get("avx512f") else 24

    machine = llvm.Target.from_default_triple().create_target_machine(cpu, features.flatten())
    module = llvm.parse_assembly(_fma_loop(lanes, chains) + _read_loop(lanes))
    jit = llvm.create_lljit_compiler()
    builder = llvm.JITLibraryBuilder().add_object_img(machine.emit_object(module))
    library = builder.export_symbol("fma_loop").export_symbol("read_loop").link(jit, "limits")
    return library, cpu, lanes, chains


def _largest_cache() -> int:
    sizes = [path.read_text().strip() for path in CACHES.glob("index*/size")]
    return max((1024 * int(size.removesuffix("K")) for size in sizes), default=0)


def _best_time(threads: int, work: Callable[[int], object], repeats: int) -> float:
    times = []
    with ThreadPoolExecutor(threads) as pool:  # ctypes drops the GIL during a call
        for _ in range(repeats):
            start = time.perf_counter()
            list(pool.map(work, range(threads)))
            times.append(time.perf_counter() - start)
    return min(times)


def _fma_loop(lanes: int, chains: int) -> str:
    vector = f"<{lanes} x float>"
    intrinsic = f"{vector} @llvm.fmuladd.v{lanes}f32"
    # Each sum goes to 2 and stays there, clear of overflow and subnormal numbers.
    operands = f"{vector} splat (float 0.5), {vector} splat (float 1.0)"
    body = [f"%new{c} = call {intrinsic}({vector} %old{c}, {operands})" for c in range(chains)]
    declaration = f"declare {intrinsic}({vector}, {vector}, {vector})\n"
    return declaration + _loop("fma_loop", vector, chains, body)


def _read_loop(lanes: int) -> str:
    vector = f"<{lanes} x float>"
    body = []
    for c in range(READ_CHAINS):
        body += [
            f"%at{c} = getelementptr [{READ_CHAINS} x {vector}], ptr %data, i64 %i, i64 {c}",
            f"%value{c} = load {vector}, ptr %at{c}, align 4",
            f"%new{c} = fadd {vector} %old{c}, %value{c}",
        ]
    return _loop("read_loop", vector, READ_CHAINS, body)


def _loop(name: str, vector: str, chains: int, body: list[str]) -> str:
    """`void name(data, count)`, whose body makes %new0... from %old0... `count` times."""
    lines = [f"define void @{name}(ptr %data, i64 %count) {{", "entry:", "br label %loop", "loop:"]
    lines.append("%i = phi i64 [0, %entry], [%next, %loop]")
    for c in range(chains):
        lines.append(f"%old{c} = phi {vector} [splat (float {c}.0), %entry], [%new{c}, %loop]")
    lines += [*body, "%next = add i64 %i, 1", "%done = icmp uge i64 %next, %count"]
    lines += ["br i1 %done, label %exit, label %loop", "exit:"]
    lines += [f"store volatile {vector} %new{c}, ptr %data, align 4" for c in range(chains)]
    return "\n".join([*lines, "ret void", "}", ""])
