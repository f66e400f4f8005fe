"""The ways to build kernels into a program with driver.c, and to run that program."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from tinygrad.runtime import cc, llvm, pool
from tinygrad.runtime.host import cpu_target, usable_cpus
from tinygrad.target import CPU_TARGETS, SCRATCH_BYTES, CpuTarget

THREADS = 3

# Unoptimised code keeps every access of the source, and checks that are calls compile quickly.
_SANITIZE = ("-O0", "-fsanitize=address", "--param=asan-instrumentation-with-call-threshold=0")
_LAYOUT = {
    "THREADS": THREADS,
    "SCRATCH_BYTES": SCRATCH_BYTES,
    "HEADER_WORDS": pool._HEADER_WORDS,
    "LANE_WORDS": pool._LANE_WORDS,
    "SCRATCH": pool._SCRATCH,
}


@dataclass(frozen=True)
class Toolchain:
    language: str
    compiler: str = "gcc"
    flags: tuple[str, ...] = ()
    emulator: tuple[str, ...] = ()

    @property
    def fences_scratch(self) -> bool:
        """Whether each array in scratch memory is a buffer, which threads then cannot share."""
        return not self.emulator

    def target(self, name: str = "native") -> CpuTarget:
        if self.emulator:
            return replace(CPU_TARGETS["neon"][0], threads=THREADS)
        return cpu_target(name, THREADS)

    def build(self, sources: Sequence[str], target: CpuTarget, folder: Path) -> list[str]:
        """The command that runs the program. Source i defines the function `kernel{i}`."""
        names = [f"kernel{i}" for i in range(len(sources))]
        objects = [folder / f"{name}.o" for name in ("pool", *names)]
        objects[0].write_bytes(llvm.compile_object(pool.pool_source(target.triple), target))
        machine = (
            [] if self.emulator else [f"-march={'native' if target.is_native else target.cpu}"]
        )

        def compile_c(source: str, path: Path) -> None:
            self._call(source, *cc._FLAGS, *machine, *self.flags, "-c", "-o", path)

        if self.language == "c":
            with ThreadPoolExecutor(usable_cpus()) as executor:
                list(executor.map(compile_c, sources, objects[1:]))
        else:
            for source, path in zip(sources, objects[1:], strict=True):
                path.write_bytes(llvm.compile_object(source, target))
        table = "".join(f"void {name}(void);\n" for name in names)
        table += f"void *kernels[] = {{{', '.join([*names, '0'])}}};\n"
        defines = [f"-D{name}={value}" for name, value in _LAYOUT.items()]
        driver, program = Path(__file__).with_name("driver.c"), folder / "program"
        self._call(table, *self.flags, *defines, driver, *objects, "-pthread", "-lm", "-o", program)
        return [*self.emulator, str(program)]

    def _call(self, source: str, *arguments: str | os.PathLike[str]) -> None:
        command = [self.compiler, *map(str, arguments), "-x", "c", "-"]
        subprocess.run(command, input=source, text=True, check=True)


_CROSS = "aarch64-linux-gnu-gcc", ("-static",), ("qemu-aarch64", "-cpu", "cortex-a53")
TOOLCHAINS = {
    "CPU": Toolchain("llvm"),
    "C": Toolchain("c", flags=_SANITIZE),
    "CPU-neon": Toolchain("llvm", *_CROSS),
    "C-neon": Toolchain("c", *_CROSS),
}
