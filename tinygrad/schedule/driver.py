"""The scheduler's passes, in order."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from tinygrad.schedule.arena import plan_arena, side_by_side
from tinygrad.schedule.attention import fuse_attention
from tinygrad.schedule.channels import keep_channels_whole, transpose_filters
from tinygrad.schedule.control import Body, Step, flattened
from tinygrad.schedule.donate import donate
from tinygrad.schedule.fuse import fuse
from tinygrad.schedule.halves import widen_late
from tinygrad.schedule.loops import body_outputs, trim_loops
from tinygrad.schedule.lower import lower
from tinygrad.schedule.materialize import choose_materialized
from tinygrad.schedule.pack import can_keep_copies, pack_weights
from tinygrad.schedule.packed import fuse_packed_products
from tinygrad.schedule.pairs import multiply_in_pairs
from tinygrad.schedule.parallel import parallelize
from tinygrad.schedule.prepare import set_apart, small_maps_first
from tinygrad.schedule.simplify import simplify
from tinygrad.schedule.spec import Kernel, Slot
from tinygrad.schedule.split import split_long_reductions
from tinygrad.schedule.verify import verify_kernel
from tinygrad.target import Limits
from tinygrad.uop.loop import outputs_by_loop
from tinygrad.uop.node import UOp, toposort
from tinygrad.uop.ops import Op
from tinygrad.uop.rewrite import watcher
from tinygrad.uop.verify import verify_graph

DEFAULT_LIMITS = Limits()


@dataclass(frozen=True)
class Schedule:
    steps: list[Step]
    offsets: dict[Slot, int]  # where each temporary lies in the arena
    arena_bytes: int
    in_place: dict[int, int]  # output -> the input whose buffer it takes over
    preparing: list[Kernel]  # these run first, and again only when a constant input has changed
    kept: dict[Slot, int]  # where each of their results lies, in a block that outlives a run
    kept_bytes: int
    graph: list[UOp]  # as it was lowered
    reasons: dict[UOp, str]  # why each node that got a buffer did, before fusion

    @property
    def kernels(self) -> list[Kernel]:
        return [step for step in self.steps if isinstance(step, Kernel)]


def make_schedule(
    outputs: Sequence[UOp],
    inputs: int,
    donors: Mapping[int, int],
    limits: Limits = DEFAULT_LIMITS,
    constant_inputs: Collection[int] = (),
) -> Schedule:
    """Schedule a graph over `inputs` PARAM nodes. Output j becomes parameter `inputs + j`.

    `donors` names, for some outputs, an input that nothing will read afterwards. The
    `constant_inputs` are expected to be the same at the next run.
    """
    kernels, nodes, reasons = _fused(outputs, inputs, limits)
    preparing, steps, in_place = _ordered(kernels, inputs, donors, limits, constant_inputs)
    kept, kept_bytes = side_by_side(preparing, limits.alignment)
    offsets, arena_bytes = plan_arena(steps, limits.alignment, kept)
    return Schedule(
        steps, offsets, arena_bytes, in_place, preparing, kept, kept_bytes, nodes, reasons
    )


def _ordered(
    kernels: list[Kernel],
    inputs: int,
    donors: Mapping[int, int],
    limits: Limits,
    constant_inputs: Collection[int],
) -> Body:
    preparing: list[Kernel] = []
    if limits.panel_bytes:
        constant_inputs = constant_inputs if can_keep_copies(kernels, constant_inputs) else ()
        preparing, kernels = set_apart(
            transpose_filters(pack_weights(kernels, constant_inputs, limits)), constant_inputs
        )
    kernels = split_long_reductions(kernels, limits)
    kernels, taken = donate(kernels, {inputs + output: donor for output, donor in donors.items()})
    for kernel in preparing + kernels:
        verify_kernel(kernel)
    in_place = {output - inputs: donor for output, donor in taken.items()}
    return Body(preparing, flattened(kernels), in_place)


def _body_of(loop: UOp, results: Sequence[UOp], limits: Limits) -> Body:
    """A small program, which overwrites its carries and for which what it captures is constant."""
    inputs, carries = len(loop.src), loop.arg.carries
    token = watcher.set(None)  # who explains the graph sees a loop as one node
    try:
        kernels, _, _ = _fused(body_outputs(loop, results), inputs, limits)
    finally:
        watcher.reset(token)
    captured = range(carries + loop.arg.arrays, inputs)
    return _ordered(kernels, inputs, {i: i for i in range(carries)}, limits, captured)


def _fused(
    outputs: Sequence[UOp], inputs: int, limits: Limits
) -> tuple[list[Kernel], list[UOp], dict[UOp, str]]:
    """Also gives the graph as it was lowered, and why its nodes got buffers."""
    outputs = fuse_attention(outputs, limits)
    if limits.vector_bytes:
        outputs = fuse_packed_products(outputs)
    outputs = parallelize(trim_loops(simplify(outputs)), limits)
    if limits.vector_bytes:
        outputs = keep_channels_whole(outputs)
    if limits.multiplies_halves:
        outputs = widen_late(outputs)
    if limits.pair_sums:
        outputs = multiply_in_pairs(outputs, limits)
    verify_graph(outputs)
    nodes = toposort(outputs)
    reasons = choose_materialized(nodes, outputs, limits)
    called = dict.fromkeys(node.arg for node in nodes if node.op is Op.CALL)
    bodies = {body: _fused(body.key.graph(), body.key.inputs, limits)[0] for body in called}
    loops = {x: _body_of(x, results, limits) for x, results in outputs_by_loop(nodes).items()}
    kernels = lower(nodes, reasons, outputs, inputs, limits, bodies, loops)
    return fuse(small_maps_first(kernels), limits), nodes, reasons
