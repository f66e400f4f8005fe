"""Compile LLVM IR to an object file and load it into this process, with llvmlite."""

from __future__ import annotations

import ctypes
import functools
import itertools
import sys
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from tinygrad.errors import CompilerError
from tinygrad.support.exiting import collector_paused, map_on_threads, when_dropped
from tinygrad.target import CpuTarget

SWITCH_SECONDS = 5e-5
MAX_COMPILING_THREADS = 4  # about as many as one thread can write sources for
LIBRARIES_PER_JIT = 16  # a new one takes a moment, and one kernel that stays keeps all of it

_library_numbers = itertools.count()


@dataclass(frozen=True)
class Loaded:
    """Machine code in memory. It is unloaded when `owner` is dropped."""

    addresses: tuple[int, ...]
    owner: object


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm


def version() -> str:
    return f"LLVM {'.'.join(map(str, _llvm().llvm_version_info))}"


def _has_jit_link(triple: str) -> bool:
    """Windows' llvmlite has only the older linker. That maps each section apart, perhaps over 2 GiB
    from the next, so code for it has to hold whole addresses."""
    return "windows" not in triple


@functools.lru_cache(maxsize=4 * MAX_COMPILING_THREADS)
def _machine(triple: str, cpu: str, features: str, thread: int) -> Any:
    """LLVM compiles on several threads at once if each has its own machine and context."""
    target = _llvm().Target.from_triple(triple)
    reloc, model = ("pic", "small") if _has_jit_link(triple) else ("static", "large")
    return target.create_target_machine(cpu, features, opt=2, reloc=reloc, codemodel=model)


def _module(source: str, target: CpuTarget) -> tuple[Any, Any]:
    """No IR pass runs: kernels arrive vectorised and hoisted, and passes only cost time."""
    machine = _machine(target.triple, target.cpu, target.features, threading.get_ident())
    module = None
    try:
        # Types and constants live as long as their context, so each module has its own.
        module = _llvm().parse_assembly(source, _llvm().create_context())
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()
    except RuntimeError as error:
        if module is not None:
            module.close()  # the collector could free its context first
        raise CompilerError(f"LLVM refused a generated kernel: {error}") from None
    return machine, module


def compile_object(source: str, target: CpuTarget) -> bytes:
    """This is `machine.emit_object`, without the one lock that llvmlite holds for every call."""
    (machine, module), ffi = _module(source, target), _llvm().ffi
    emit = ffi.lib.LLVMPY_TargetMachineEmitToMemory
    with module, ffi.OutputString() as error:
        if not (buffer := getattr(emit, "_cfn", emit)(machine, module, 1, error)):
            raise CompilerError(f"LLVM could not compile a generated kernel: {error}")
    try:
        start, size = ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer)
        return ctypes.string_at(start, size)
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


def compile_meanwhile(sources: Iterable[str], target: CpuTarget, cpus: int) -> list[bytes]:
    """Compile on other threads while this one produces the sources, and then on this one too."""
    # A compiling thread needs the GIL a dozen times for each kernel, if only for a moment. With
    # Python's own interval, a small CNN's first step takes 1.43 s on two cores instead of 1.29 s.
    interval, threads = sys.getswitchinterval(), min(cpus - 1, MAX_COMPILING_THREADS)
    try:
        sys.setswitchinterval(min(interval, SWITCH_SECONDS))
        with collector_paused():  # a finalizer there could wait for a lock that this thread holds
            return map_on_threads(lambda source: compile_object(source, target), sources, threads)
    finally:
        sys.setswitchinterval(interval)


def compile_assembly(source: str, target: CpuTarget) -> str:
    machine, module = _module(source, target)
    with module:
        return str(machine.emit_assembly(module))


@functools.lru_cache(maxsize=1)
def _jit(generation: int) -> Any:
    """It keeps 8 KiB for each library that it ever had, and lives until the last one is dropped."""
    return _llvm().create_lljit_compiler(use_jit_link=_has_jit_link(_llvm().get_process_triple()))


def never_free(owner: object) -> None:
    """Keep an object alive even through interpreter exit, when worker threads may still use it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))


def load_object(binary: bytes, *symbols: str) -> Loaded:
    builder = _llvm().JITLibraryBuilder().add_object_img(binary).add_current_process()
    for symbol in symbols:
        builder.export_symbol(symbol)
    number = next(_library_numbers)
    library = builder.link(_jit(number // LIBRARIES_PER_JIT), f"library{number}")
    never_free(library)  # llvmlite's own finalizer fails at exit if it was imported during exit
    when_dropped(owner := _Owner(), _unload, library)
    return Loaded(tuple(library[symbol] for symbol in symbols), owner)


class _Owner:
    pass


def _unload(library: Any) -> None:
    library.close()
    ctypes.pythonapi.Py_DecRef(ctypes.py_object(library))
