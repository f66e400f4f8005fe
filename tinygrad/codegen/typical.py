"""Stand a kernel of fixed sizes in for one whose sizes come at launch, so that it can be planned.

    for i < s0, j < 64: x[64 * i + j]   ->   for i < 96, j < 64: x[64 * i + j]

Axes keep their places, and every expression the axes that it depends on. The stand-in is never run.
"""

from __future__ import annotations

from dataclasses import replace
from typing import cast

from tinygrad.schedule.spec import Expr, Kernel, Kind
from tinygrad.uop.extent import is_fixed, typical
from tinygrad.uop.index import Atom, Data, Index, Var


def typical_length(axis: Var) -> int:
    return axis.extent if is_fixed(axis.extent) else max(2, typical(axis.extent))


def typical_kernel(kernel: Kernel) -> Kernel:
    axes = {axis: Var(typical_length(axis)) for axis in kernel.axes + kernel.operand_axes}
    slots = {slot: replace(slot, size=max(1, typical(slot.size))) for slot in kernel.slots}
    new: dict[Expr, Expr] = {}

    def atom(old: Atom) -> Atom:
        if isinstance(old, Var):
            return axes[old]
        if isinstance(old, Data):
            return Data(new[cast(Expr, old.source)], typical(old.low), max(1, typical(old.high)))
        return type(old)(index(old.value), max(2, typical(old.divisor)))

    def index(old: Index) -> Index:
        return Index({atom(x): typical(c) or 2 for x, c in old.terms.items()}, typical(old.const))

    for e in kernel.exprs:
        has_slot = e.kind in (Kind.LOAD, Kind.SCALAR)
        arg = slots[e.arg] if has_slot else typical(e.arg) if e.kind is Kind.WITHIN else e.arg
        place = index(e.index) if e.has_index else None
        new[e] = Expr(e.kind, e.dtype, [new[source] for source in e.src], arg, place)
    stores = tuple(
        replace(s, slot=slots[s.slot], index=index(s.index), value=new[s.value], valid=new[s.valid])
        for s in kernel.stores
    )
    groups = kernel.outer, kernel.inner, kernel.operand_axes
    outer, inner, others = (tuple(axes[axis] for axis in own) for own in groups)
    workspace = tuple(slots[slot] for slot in kernel.workspace)
    return Kernel(kernel.anchor, outer, inner, stores, workspace, operand_axes=others)
