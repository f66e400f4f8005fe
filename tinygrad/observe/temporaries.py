"""What a program keeps in the arena when that is fullest, and which node each part is."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tinygrad.dtype import DType
from tinygrad.observe.explain import stored_nodes, watch
from tinygrad.schedule import Schedule
from tinygrad.schedule.arena import lifetimes
from tinygrad.schedule.control import Control
from tinygrad.schedule.spec import Kernel, Slot
from tinygrad.uop.graph_key import GraphKey
from tinygrad.uop.loop import outputs_by_loop
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import Op
from tinygrad.uop.symbol import Binding, value_of


class Temporary(NamedTuple):
    nbytes: int
    dtype: DType
    shape: list[int]
    role: str  # in words, unless it is the plain value of a node
    position: int | None  # in the key, of the node that it is from


def fullest(
    graph_key: GraphKey, target: Any, rounds_activations: bool, sizes: Sequence[int]
) -> list[Temporary]:
    """`sizes` are the values of those that the key takes at launch."""
    schedule, seen = watch(graph_key, target, rounds_activations)
    swaps = {x: Binding(*x[:3], n) for x, n in zip(graph_key.sizes, sizes, strict=True)}
    lives, changes = lifetimes(schedule.steps, schedule.kept), [0] * (len(schedule.steps) + 1)
    for slot, (first, last) in lives.items():
        changes[first] += value_of(slot.nbytes, swaps)
        changes[last + 1] -= value_of(slot.nbytes, swaps)
    used = list(itertools.accumulate(changes))
    moment, found = used.index(max(used)), []
    contents = {slot: rest for slot, *rest in reversed(list(_contents(schedule)))}
    for slot, (first, last) in lives.items():
        if first <= moment <= last:
            node, shape, role = contents.get(slot, (None, (slot.size,), "scratch space"))
            shape = [value_of(size, swaps) for size in shape]
            nbytes = value_of(slot.nbytes, swaps)
            found.append(Temporary(nbytes, slot.dtype, shape, role, seen.origins.get(node)))
    return found


_ROLES = {"split": "partial sums", "pack": "a packed copy"}


def _contents(schedule: Schedule) -> Iterator[tuple[Slot, Any, Any, Any]]:
    """Slots with their nodes, shapes and roles. The first mention of each is the most telling."""
    yield from _of_loops(schedule)
    for kernel in schedule.kernels:
        for node, slot in stored_nodes(kernel):
            if node.op is Op.LOOP:
                yield slot, node, (slot.size,), "within a loop"
            elif node.op is not Op.CALL and (node.size, node.dtype) == (slot.size, slot.dtype):
                yield slot, node, node.shape, ""
    for kernel in schedule.kernels:
        source = kernel
        while source.provenance.sources:
            source = source.provenance.sources[0]
        node, role = source.provenance.nodes[-1], _ROLES.get(kernel.provenance.step)
        for slot in (*(store.slot for store in kernel.stores), *kernel.workspace):
            yield slot, node, (slot.size,), role or f"for {node.op.name.lower()}"


def _of_loops(schedule: Schedule) -> Iterator[tuple[Slot, UOp, Any, str]]:
    """A loop's first step sets its cursors, and the last of those are for what it stacks."""
    results, depth = outputs_by_loop(schedule.graph), 0
    for place, step in enumerate(schedule.steps):
        if not isinstance(step, Control):
            continue
        if step.kind == "set" and not depth:
            inside = next(x for x in schedule.steps[place:] if isinstance(x, Kernel))
            loop = inside.provenance.nodes[-1]
            stacks = sorted(
                (x for x in results.get(loop, ()) if x.arg.is_stack), key=lambda x: x.arg
            )
            for slot, stack in itertools.zip_longest(step.slots[::-1], stacks[::-1]):
                if stack is not None:
                    yield slot, stack, stack.shape, "each step of a loop"
        depth += (step.kind == "enter") - (step.kind == "repeat")
