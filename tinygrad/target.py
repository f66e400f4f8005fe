"""What a processor can do, as plain data. Plans derive every tile and block size from this."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

KIB = 1024
CACHE_LINE = 64
EXTENSIONS = (
    "avx2",
    "f16c",
    "avx512f",
    "avx512bf16",
    "avx512vnni",
)  # that kernels use where they can

# Each thread owns this much working memory, for packed panels and partial sums.
SCRATCH_BYTES = 4096 * KIB


@dataclass(frozen=True)
class Limits:
    """What the scheduler has to keep every kernel within. None means no limit."""

    arguments: int = 128  # buffers and scalars
    alignment: int = 64  # of temporaries in the arena: a cache line, and the widest vector
    row_alignment: int = 1  # in bytes, of the part of an array that a step of a loop works on
    terms: int | None = None  # in one sum of a contraction
    scan_length: int | None = None
    scatter_length: int | None = None  # a longer scatter is made parallel by sorting it
    multiplies_halves: bool = False  # whether a contraction should get 16-bit floats as they are
    unpacks: bool = False  # whether a contraction can compute one operand as it packs it
    head_bytes: int = 0  # of one query or value, if attention is to be a single kernel
    attended: int | None = None  # queries or keys in that kernel
    vector_bytes: int = 0  # on a CPU
    pair_sums: tuple[str, ...] = ()  # the dtypes in which it adds 16-bit products two at a time
    rounds_activations: bool = False  # whether a float32 may become bfloat16 to take part in that
    panel_bytes: int = 0  # the width of a register tile, if weights should be packed for one
    sorts_by_merging: bool = False  # which decides the workspace that a sort gets


@dataclass(frozen=True)
class GpuTarget:
    name: str
    group_size: int  # the most threads in a workgroup
    shared_bytes: int
    max_groups: tuple[int, int]  # along the first two axes of a launch
    subgroup_size: int = 1  # threads that can exchange values without memory
    has_small_ints: bool = True  # 8 and 16 bits, in registers and in buffers
    has_int64: bool = True
    has_float64: bool = True
    float_modes: tuple[tuple[str, int], ...] = ()  # (SPIR-V execution mode, width) to ask for
    max_arguments: int = 128
    alignment: int = 256
    units: int = 16  # workgroups that it takes to keep every core busy
    vector_bytes: int = 0  # the widest aligned access that one thread can make, if over a scalar
    is_pipelined: bool = False  # whether loads run behind arithmetic, as they do on real GPUs
    has_matrix_cores: bool = False
    divides_long_indices: bool = True  # NVIDIA's Vulkan driver gets some beyond 32 bits wrong
    max_turns: int | None = None  # of all of one thread's loops, after which it silently ends them

    @property
    def limits(self) -> Limits:
        """They bound rounding error, and keep each thread's loops far below lavapipe's limit."""
        arguments = min(self.max_arguments - 1, 128)
        return Limits(
            arguments,
            self.alignment,
            row_alignment=max(4, self.vector_bytes),
            terms=8192,
            scan_length=2048,
            scatter_length=256,
            multiplies_halves=self.has_matrix_cores,
            head_bytes=self.shared_bytes // 64,  # its gradient holds 16 keys and 16 values
            attended=self.max_turns and self.max_turns // 32,
            sorts_by_merging=True,
        )

    def grid(self, groups: int) -> tuple[int, int]:
        """A launch of at least `groups` groups, of which the kernel skips those too many."""
        rows = -(-groups // self.max_groups[0])
        return -(-groups // rows), rows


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
    extensions: tuple[str, ...] = ()  # those of EXTENSIONS that it has
    is_native: bool = False  # whether it stands for all that this very machine can do
    allows_winograd: bool = True

    @property
    def limits(self) -> Limits:
        panel_bytes = self.registers // 8 * self.vector_bytes
        needs = {"float32": "avx512bf16", "int32": "avx512vnni"}
        pair_sums = tuple(name for name, need in needs.items() if need in self.extensions)
        return Limits(
            unpacks=True,
            head_bytes=8 * KIB,
            vector_bytes=self.vector_bytes,
            pair_sums=pair_sums,
            panel_bytes=panel_bytes,
        )

    def __str__(self) -> str:
        return (
            f"{self.name} ({self.cpu}), {self.registers} x {8 * self.vector_bytes}-bit registers, "
            f"L1 {self.l1_bytes // KIB} KiB, L2 {self.l2_bytes // KIB} KiB, {self.threads} threads"
        )


_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
_avx = partial(CpuTarget, triple=_X86, features="", has_fma=True, has_masks=True)
_AVX512 = _avx("avx512", cpu="x86-64-v4", vector_bytes=64, registers=32, extensions=EXTENSIONS[:3])
_AVX2 = _avx("avx2", cpu="x86-64-v3", vector_bytes=32, registers=16, extensions=EXTENSIONS[:2])
_SSE2 = CpuTarget("x86-64", _X86, "x86-64", "", 16, 16, has_fma=False, has_masks=False)
_NEON = CpuTarget("neon", _ARM, "generic", "+neon", 16, 32, has_fma=True, has_masks=False)

# Best first. Each comes with the features that a host needs in order to run it.
CPU_TARGETS: dict[str, tuple[CpuTarget, tuple[str, ...]]] = {
    "avx512": (_AVX512, ("avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512cd")),
    "avx2": (_AVX2, ("avx2", "fma", "bmi2", "f16c", "movbe", "lzcnt")),
    "x86-64": (_SSE2, ()),
    "neon": (_NEON, ()),
}
