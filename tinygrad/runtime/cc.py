"""Device C: compile a shared library with the system's compiler, and load it into this process."""

from __future__ import annotations

import _ctypes
import contextlib
import ctypes
import functools
import itertools
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from tinygrad.errors import CompilerError, DeviceError
from tinygrad.runtime.cpu import HostCompiler
from tinygrad.runtime.host import usable_cpus
from tinygrad.runtime.interface import Source
from tinygrad.runtime.llvm import Loaded
from tinygrad.support import system
from tinygrad.support.exiting import map_on_threads, when_dropped
from tinygrad.target import CpuTarget

# Integers wrap, and floats are computed exactly as written.
_FLAGS = ("-O2", "-fwrapv", "-ffp-contract=off", "-fno-math-errno", "-w")
_library_numbers = itertools.count()


def find_compiler() -> tuple[str, ...]:
    chosen = os.environ.get("CC", "").strip()
    return _find_compiler(chosen, os.environ.get("PATH"))


@functools.cache
def _find_compiler(chosen: str, path: str | None) -> tuple[str, ...]:
    try:
        commands = [[chosen], shlex.split(chosen)] if chosen else [["cc"], ["gcc"], ["clang"]]
    except ValueError:
        commands = [[chosen]]
    for program, *options in commands:
        if found := shutil.which(os.path.expanduser(program), path=path):
            return (found, *options)
    problem = f"CC={chosen} was not found" if chosen else "no C compiler was found"
    raise DeviceError(f"device C: {problem}. Install gcc or clang, set CC to one, or use DEV=CPU")


@functools.cache
def version(compiler: tuple[str, ...]) -> str:
    program = Path(compiler[0]).resolve()
    return f"{' '.join((program.name, *compiler[1:]))} of {int(program.stat().st_mtime)}"


@contextlib.contextmanager
def _scratch_folder() -> Iterator[Path]:
    """A `TemporaryDirectory` would be deleted at exit, under a thread that is still compiling."""
    folder = None
    try:
        yield Path(folder := tempfile.mkdtemp())
    except OSError as error:
        raise DeviceError(
            f"device C: {error}. Set TMPDIR to a folder that has room and lets programs run, "
            "or use DEV=CPU"
        ) from None
    finally:
        if folder:
            shutil.rmtree(folder, ignore_errors=True)


def compile_library(source: str, target: CpuTarget) -> bytes:
    return _compile(source, target, "-shared")


def compile_assembly(source: str, target: CpuTarget) -> str:
    return _compile(source, target, "-S").decode(errors="replace")


def _compile(source: str, target: CpuTarget, product: str) -> bytes:
    if target.name == "neon":
        machine = []
    else:
        machine = [f"-march={'native' if target.is_native else target.cpu}"]
        # The source is vectorised already, and GCC 12's own vectoriser can crash on it.
        machine += ["-fno-tree-vectorize"]
        machine += ["-mprefer-vector-width=512"] * (target.vector_bytes == 64)
    with _scratch_folder() as folder:
        output = folder / "kernel.so"
        command = [
            *find_compiler(),
            *_FLAGS,
            *machine,
            product,
            "-fPIC",
            "-o",
            str(output),
            "-x",
            "c",
            "-",
        ]
        done = subprocess.run(
            command, input=source, capture_output=True, text=True, errors="replace", check=False
        )
        if done.returncode or not output.exists():
            lines = done.stderr.strip().splitlines() or [
                f"exit status {done.returncode}, no output"
            ]
            reason = next((line for line in lines if "error" in line), lines[0])
            raise CompilerError(
                f"device C: {command[0]} failed ({reason}). Set CC to gcc or clang, or use DEV=CPU"
            )
        return output.read_bytes()


def load_library(binary: bytes, symbol: str) -> Loaded:
    with _scratch_folder() as folder:
        # The loader knows libraries by name, so no name may be used twice.
        path = folder / f"kernel{next(_library_numbers)}.so"
        path.write_bytes(binary)
        library = ctypes.CDLL(str(path))
    when_dropped(library, vars(_ctypes)["dlclose"], library._handle)
    return Loaded((ctypes.cast(library[symbol], ctypes.c_void_p).value or 0,), library)


class CRuntime(HostCompiler):
    language = "c"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        if system.WINDOWS:
            raise DeviceError("device C: it does not run on Windows. Use DEV=CPU")
        find_compiler()

    def describe(self) -> str:
        return f"{self.target()}, {' '.join(find_compiler())}"

    def version(self) -> str:
        return version(find_compiler())

    def compile(self, sources: Iterable[Source], target: CpuTarget) -> list[bytes]:
        texts = (source.text for source in sources)
        return map_on_threads(lambda text: compile_library(text, target), texts, usable_cpus())

    def load(self, binary: bytes, name: str) -> Loaded:
        return load_library(binary, name)
