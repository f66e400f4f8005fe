"""The default plan for attention."""

from __future__ import annotations

from tinygrad.codegen.cpu.plan import AttentionPlan, DecodingPlan
from tinygrad.codegen.loops import ceil_div
from tinygrad.codegen.steps import attention_parts
from tinygrad.schedule.spec import Kernel
from tinygrad.target import CpuTarget

DECODING_KEYS = 64  # in a block: the last is weighed whole, however few of its keys are seen
MAX_ROWS = 12  # of a register tile: each needs an address register
TILES_PER_BLOCK = 16  # a block's weights stay in L1, and it outlasts rescaling the results


def plan_attention(kernel: Kernel, target: CpuTarget) -> AttentionPlan | DecodingPlan:
    _, dot, value, _ = attention_parts(kernel)
    per_batch = kernel.depends[dot.src[1]] | kernel.depends[value]
    free = [axis for axis in kernel.outer if axis not in per_batch]
    across = max(free, key=lambda axis: axis.extent, default=None)
    lanes = target.vector_bytes // dot.dtype.itemsize
    place = None if across is None else kernel.axes.index(across)
    queries, widths = across.extent if across else 1, (axis.extent for axis in kernel.inner[1:])
    if queries <= lanes // 2 <= min(widths):
        most = target.registers // 2 // queries
        return DecodingPlan(place, lanes, min(most, 4), DECODING_KEYS)
    vectors = min(target.registers // 8, ceil_div(queries, lanes))
    rows = min(MAX_ROWS, (target.registers - 2) // vectors - 1)
    return AttentionPlan(place, lanes, vectors, rows, rows * TILES_PER_BLOCK)
