"""What a processor can do, as plain data. Plans derive every tile and block size from this."""

from __future__ import annotations

from dataclasses import dataclass

KIB = 1024

# Each thread owns this much working memory, for packed panels and partial sums.
SCRATCH_BYTES = 4096 * KIB


@dataclass(frozen=True)
class CpuTarget:
    name: str
    triple: str
    cpu: str  # LLVM's name for the model
    features: str  # in LLVM's notation: "+avx2,-sse4a"
    vector_bytes: int
    registers: int
    has_fma: bool
    has_masks: bool  # whether a masked load of 32-bit lanes is a single instruction
    l1_bytes: int = 32 * KIB
    l2_bytes: int = 512 * KIB
    threads: int = 1
    is_native: bool = False  # whether it stands for all that this very machine can do

    def __str__(self) -> str:
        return (
            f"{self.name} ({self.cpu}), {self.registers} x {8 * self.vector_bytes}-bit registers, "
            f"L1 {self.l1_bytes // KIB} KiB, L2 {self.l2_bytes // KIB} KiB, {self.threads} threads"
        )


_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"

# Best first. Each comes with the features that a host needs in order to run it.
CPU_TARGETS: dict[str, tuple[CpuTarget, tuple[str, ...]]] = {
    "avx512": (
        CpuTarget("avx512", _X86, "x86-64-v4", "", 64, 32, has_fma=True, has_masks=True),
        ("avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512cd"),
    ),
    "avx2": (
        CpuTarget("avx2", _X86, "x86-64-v3", "", 32, 16, has_fma=True, has_masks=True),
        ("avx2", "fma", "bmi2", "f16c", "movbe", "lzcnt"),
    ),
    "x86-64": (CpuTarget("x86-64", _X86, "x86-64", "", 16, 16, has_fma=False, has_masks=False), ()),
    "neon": (
        CpuTarget("neon", _ARM, "generic", "+neon", 16, 32, has_fma=True, has_masks=False),
        (),
    ),
}
