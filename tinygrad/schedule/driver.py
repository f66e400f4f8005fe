"""The scheduler's passes, in order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tinygrad.schedule.arena import plan_arena
from tinygrad.schedule.attention import keep_attention_whole
from tinygrad.schedule.donate import donate
from tinygrad.schedule.fuse import fuse
from tinygrad.schedule.halves import widen_late
from tinygrad.schedule.lower import lower
from tinygrad.schedule.materialize import choose_materialized
from tinygrad.schedule.parallel import parallelize
from tinygrad.schedule.simplify import simplify
from tinygrad.schedule.spec import Kernel, Slot
from tinygrad.schedule.split import split_long_reductions
from tinygrad.schedule.verify import verify_kernel
from tinygrad.target import Limits
from tinygrad.uop.node import UOp, toposort
from tinygrad.uop.verify import verify_graph

DEFAULT_LIMITS = Limits()


@dataclass(frozen=True)
class Schedule:
    kernels: list[Kernel]
    offsets: dict[Slot, int]  # where each temporary lies in the arena
    arena_bytes: int
    in_place: dict[int, int]  # output -> the input whose buffer it takes over


def make_schedule(
    outputs: Sequence[UOp], inputs: int, donors: Mapping[int, int], limits: Limits = DEFAULT_LIMITS
) -> Schedule:
    """Schedule a graph over `inputs` PARAM nodes. Output j becomes parameter `inputs + j`.

    `donors` names, for some outputs, an input that nothing will read afterwards.
    """
    if limits.attends:
        outputs = keep_attention_whole(outputs)
    outputs = parallelize(simplify(outputs), limits)
    if limits.multiplies_halves:
        outputs = widen_late(outputs)
    verify_graph(outputs)
    nodes = toposort(outputs)
    kernels = lower(nodes, choose_materialized(nodes, outputs, limits), outputs, inputs, limits)
    kernels = split_long_reductions(fuse(kernels, limits), limits)
    kernels, taken = donate(kernels, {inputs + output: donor for output, donor in donors.items()})
    for kernel in kernels:
        verify_kernel(kernel)
    offsets, arena_bytes = plan_arena(kernels, limits.alignment)
    return Schedule(
        kernels, offsets, arena_bytes, {p - inputs: donor for p, donor in taken.items()}
    )
