"""Calling conventions, stack probes, symbol names and what each system says of its CPU."""

import ctypes
import re
from dataclasses import replace

import numpy as np
import pytest

from tinygrad import Context, Tensor, TinyJit
from tinygrad.runtime import llvm
from tinygrad.runtime.host import cpu_target
from tinygrad.runtime.pool import pool_source
from tinygrad.support import system
from tinygrad.support.system import macos
from tinygrad.target import CPU_TARGETS

WINDOWS = replace(CPU_TARGETS["avx2"][0], triple="x86_64-pc-windows-elf")
APPLE = replace(CPU_TARGETS["neon"][0], triple="arm64-apple-darwin24.0.0", cpu="apple-m1")
LARGE_FRAME = """
define i64 @deep(i64 %value) nounwind {
  %frame = alloca [32768 x i64]
  store volatile i64 %value, ptr %frame
  %same = load volatile i64, ptr %frame
  ret i64 %same
}
"""


def test_a_frame_of_many_pages_links_and_runs():
    code = llvm.load_object(llvm.compile_object(LARGE_FRAME, cpu_target("native", 1)), "deep")
    assert ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(code.addresses[0])(7) == 7


def test_code_for_windows_probes_its_stack_and_takes_arguments_as_windows_passes_them():
    assembly = llvm.compile_assembly(LARGE_FRAME, WINDOWS)
    assert "__chkstk" in assembly and "%rcx" in assembly and "%rdi" not in assembly


def test_code_for_windows_reaches_its_constants_and_the_system_at_any_distance():
    assembly = llvm.compile_assembly(pool_source(WINDOWS.triple), WINDOWS)
    assert "movabsq\t$CreateThread" in assembly and "(%rip)" not in assembly


def test_code_for_macos_has_its_symbol_names_and_leaves_the_reserved_register():
    assembly = llvm.compile_assembly(pool_source(APPLE.triple), APPLE)
    assert "_run:" in assembly and "_pthread_create" in assembly
    assert not re.search(r"\b[wx]18\b", assembly)


def test_the_system_tells_its_cpus_and_caches():
    assert system.cpu_count() >= 1
    assert all(size % 1024 == 0 and size >= 8192 for size in system.cache_sizes().values())


@pytest.mark.parametrize(
    ("numbers", "cpus", "caches"),
    [
        (
            {"perflevel0.logicalcpu": 4, "perflevel0.l1dcachesize": 128 << 10}
            | {"perflevel0.l2cachesize": 12 << 20, "perflevel0.cpusperl2": 4}
            | {"l1dcachesize": 64 << 10, "l2cachesize": 4 << 20},
            4,
            {1: 128 << 10, 2: 3 << 20},
        ),
        ({"l1dcachesize": 32 << 10, "l2cachesize": 256 << 10}, 8, {1: 32 << 10, 2: 256 << 10}),
        ({}, 8, {}),
    ],
    ids=["two kinds of core", "one kind", "silent"],
)
def test_a_mac_is_described_by_its_performance_cores(monkeypatch, numbers, cpus, caches):
    monkeypatch.setattr(macos, "_sysctl", lambda name: numbers.get(name.removeprefix("hw."), 0))
    monkeypatch.setattr(macos.os, "cpu_count", lambda: 8)
    assert (macos.cpu_count(), macos.cache_sizes()) == (cpus, caches)


def test_the_pool_s_clock_times_kernels(capsys):
    step, x = TinyJit(lambda x: (x @ x).relu()), Tensor(np.ones((128, 128), np.float32))
    with Context(DEV="CPU", DEBUG=2):
        assert step(x.to("CPU")).sum().item() == 128**3
    printed = capsys.readouterr()
    rates = re.findall(r"([\d.]+) GFLOP/s", printed.out + printed.err)
    assert any(0 < float(rate) < 1e5 for rate in rates)
