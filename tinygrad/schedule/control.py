"""A loop as launches: the kernels of its body, between steps that move cursors and jump.

    set     h, h', x = carry, spare, xs
    enter   n = 300                              past the loop if n is 0
            kernel(h', h, x, w)
    repeat  n, h, h', x = n - 1, h', h, x + 512  back to the kernel unless n is 0

A *cursor* is an address that changes from step to step. So the body's kernels see plain buffers,
and know nothing of the loop or of its length.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from tinygrad.dtype import INT64, DType
from tinygrad.schedule.axes import normalize
from tinygrad.schedule.spec import (
    FALSE,
    Access,
    Anchor,
    Kernel,
    Provenance,
    Slot,
    Store,
    load,
)
from tinygrad.uop.index import ZERO, Index, Var
from tinygrad.uop.node import UOp


@dataclass(frozen=True)
class Control:
    """Gives all its cursors new values at once. The first decides whether it then jumps."""

    kind: str  # "set", "enter", "repeat", or "end", which does nothing but hold
    is_while: bool  # the first cursor is then no count, and points at a bool
    cursors: tuple[Slot, ...]
    values: tuple[tuple[Slot | None, int], ...]  # each an address, or None for 0, plus bytes
    held: tuple[Slot, ...] = ()  # they must stay in memory until here

    @property
    def slots(self) -> list[Slot]:
        return [*self.held, *(slot for slot, _ in self.values if slot)]

    def on_slots(self, slots: Mapping[Slot, Slot], **unused: object) -> Control:
        values = tuple((slot and slots[slot], offset) for slot, offset in self.values)
        return replace(self, values=values, held=tuple(slots[slot] for slot in self.held))


Step: TypeAlias = Kernel | Control


class Body(NamedTuple):
    """Its outputs are the next carries, and then the rows of the stacks."""

    preparing: list[Kernel]  # these read only what the loop captures, and run once
    steps: list[Step]
    in_place: dict[int, int]


class Rows(NamedTuple):
    """Where each step's part of an array lies, in elements."""

    slot: Slot
    start: int
    stride: int
    size: int


@dataclass(frozen=True, eq=False)
class LoopKernel(Kernel):
    """To the passes around it, a loop is one kernel that nothing can join."""

    steps: tuple[Step, ...] = ()
    reads: tuple[Slot, ...] = ()

    @cached_property
    def loads(self) -> list[Access]:
        return [(slot, ZERO) for slot in self.reads if not slot.by_value]


def flattened(kernels: Iterable[Kernel]) -> list[Step]:
    return [step for x in kernels for step in (x.steps if isinstance(x, LoopKernel) else [x])]


def loop_kernel(
    node: UOp,
    body: Body,
    carries: Sequence[Slot],
    arrays: Sequence[Rows],
    captured: Sequence[Slot],
    stacks: Sequence[Rows],
    lasts: Mapping[int, Slot],
) -> LoopKernel:
    """`carries` hold their first values, and are overwritten. `lasts` are by their numbers."""
    spares = [x if i in body.in_place else Slot(x.dtype, x.size) for i, x in enumerate(carries)]
    before, after = ([_cursor(x.dtype, x.size) for x in carries] for _ in range(2))
    rows, written = ([_cursor(x.slot.dtype, x.size) for x in own] for own in (arrays, stacks))
    count = [_cursor(INT64, 1)] if node.shape else []
    cursors, moving = (*count, *before, *after, *rows, *written), [*arrays, *stacks]

    def control(kind: str, *values: tuple[Slot | None, int]) -> Control:
        return Control(kind, not node.shape, cursors, values)

    starts, strides = [], []
    for cursor, (slot, start, stride, _) in zip(rows + written, moving, strict=True):
        if node.arg.reverse:
            start, stride = start + (node.shape[0] - 1) * stride, -stride
        starts.append((cursor, start * slot.dtype.itemsize))
        strides.append((cursor, stride * slot.dtype.itemsize))
    bases = [*[None] * len(count), *carries, *spares, *(x.slot for x in moving)]
    enter = [*((None, n) for n in node.shape), *((x, 0) for x in before + after), *starts]
    repeat = [*((x, -1) for x in count), *((x, 0) for x in after + before), *strides]

    provenance = Provenance("lower", "loop", nodes=(node,))
    params = [*before, *rows, *captured, *after, *written]
    preparing, inside = (_placed(x, params, provenance) for x in (body.preparing, body.steps))
    held = (*filter(None, bases), *captured, *(s.slot for x in preparing for s in x.stores))
    steps = (
        *preparing,
        control("set", *((base, 0) for base in bases)),
        control("enter", *enter),
        *inside,
        control("repeat", *repeat),
        *(_copy(before[i], slot, provenance) for i, slot in lasts.items()),
        Control("end", False, (), (), held),
    )
    stored = (*carries, *(x.slot for x in stacks), *lasts.values())
    stores = tuple(Store(slot, ZERO, FALSE) for slot in stored)
    reads = (*carries, *(x.slot for x in arrays), *captured)
    return LoopKernel(Anchor.LOOP, (), (), stores, (), True, provenance, steps, reads)


def _cursor(dtype: DType, size: int) -> Slot:
    return Slot(dtype, size, is_cursor=True)


def _placed(steps: Sequence[Any], params: Sequence[Slot], provenance: Provenance) -> list[Any]:
    placed = []
    for step in steps:
        slots = {x: x if x.param is None else params[x.param] for x in step.slots}
        placed.append(step.on_slots(slots, provenance=provenance))
    return placed


def _copy(source: Slot, target: Slot, provenance: Provenance) -> Kernel:
    index = Index.of(axis := Var(target.size))
    store = Store(target, index, load(source, index))
    return normalize(Kernel(Anchor.MAP, (axis,), (), (store,), provenance=provenance))
