"""A family is one way to run kernels. A back end is a list of them, in order of preference.

A plan holds every tuning choice for a kernel as plain values, and never changes what is computed.
It names axes by their position in `kernel.axes`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any, Concatenate, Generic, TypeAlias, TypeVar

from tinygrad.codegen.emitter import Emitter
from tinygrad.schedule.spec import Anchor, Kernel

Plan: TypeAlias = Any  # a frozen dataclass, of some family's `plan_type`
P = TypeVar("P")


@dataclass(frozen=True)
class Family(Generic[P]):
    """`plan`, `neighbours` and `plain` take the target last, and on a GPU so does `emit`."""

    match: Collection[Anchor]
    plan_type: type[P]
    plan: Callable[[Kernel, Any], P | None]  # None leaves the kernel to a later family
    # BEAM's moves, most promising first. Each can be emitted, and rounds no worse than a default.
    neighbours: Callable[[Kernel, P, Any], Iterable[Plan]]
    emit: Callable[Concatenate[Emitter, P, ...], Any]  # gives the work items, or a GPU's Launch
    plain: Callable[[Kernel, Any], P] | None = None  # for NOOPT=1, unless a later family has that
    cycles: Callable[[Kernel, P], float] | None = None  # on a CPU, if unlike those of plain loops


class Families(list[Family[Any]]):
    def default_plan(self, kernel: Kernel, target: Any) -> Plan:
        plans = (family.plan(kernel, target) for family in self if kernel.anchor in family.match)
        return next(filter(None, plans))

    def plain_plan(self, kernel: Kernel, target: Any) -> Plan:
        return next(f.plain(kernel, target) for f in self if f.plain and kernel.anchor in f.match)

    def owner(self, kernel: Kernel, plan: Plan) -> Family[Any]:
        return next(f for f in self if kernel.anchor in f.match and type(plan) is f.plan_type)

    def neighbours(self, kernel: Kernel, plan: Plan, target: Any) -> list[Plan]:
        found = self.owner(kernel, plan).neighbours(kernel, plan, target)
        return [other for other in dict.fromkeys(found) if other != plan]
