"""Single instructions that some CPUs have. Each caller has a way without them, in plain IR."""

from __future__ import annotations

from typing import NamedTuple


class Native(NamedTuple):
    """On x86. The result is also the first operand of the two that accumulate."""

    feature: str  # as LLVM calls it
    lanes: tuple[int, ...]
    mnemonic: str


NATIVES = {
    "scale": Native("avx512f", (16,), "vscalefps"),  # x * 2^n, for a whole float n
    "from_half": Native("f16c", (8, 16), "vcvtph2ps"),
    "look_up_bytes": Native("avx2", (8, 16), "vpshufb"),  # in a table for each 16 of them
    "add_bfloat16_pairs": Native("avx512bf16", (16,), "vdpbf16ps"),
    "add_int16_pairs": Native("avx512vnni", (16,), "vpdpwssd"),
}
