"""A family is one way to run kernels. `cpu/driver.py` and `gpu/driver.py` each list theirs.

A plan holds every tuning choice for a kernel as plain values, and never changes what is computed.
It names axes by their position in `kernel.axes`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any, Concatenate, Generic, TypeAlias, TypeVar

from tinygrad.codegen.emitter import Emitter
from tinygrad.codegen.typical import typical_kernel
from tinygrad.errors import CompilerError
from tinygrad.schedule.spec import Anchor, Kernel

Plan: TypeAlias = Any  # a frozen dataclass, of some family's `plan_type`
P = TypeVar("P")


@dataclass(frozen=True)
class Family(Generic[P]):
    """`plan`, `neighbours` and `plain` take the target last, and on a GPU so does `emit`."""

    match: Collection[Anchor]
    plan_type: type[P]  # no other family with one of its anchors may have this type
    plan: Callable[[Kernel, Any], P | None]  # None leaves the kernel to a later family
    # BEAM's moves, most promising first. Each can be emitted, and rounds no worse than a default.
    neighbours: Callable[[Kernel, P, Any], Iterable[Plan]]
    emit: Callable[Concatenate[Emitter, P, ...], Any]  # gives the work items, or a GPU's Grid
    plain: Callable[[Kernel, Any], P] | None = None  # for NOOPT=1, unless a later family has that
    cycles: Callable[[Kernel, P], float] | None = None  # on a CPU, if unlike those of plain loops
    # Sizes that come at launch are planned for at typical values. This makes that plan suit all
    # of them, or leaves the kernel to a later family.
    fit: Callable[[Kernel, P], P | None] = lambda kernel, plan: None


def as_it_is(kernel: Kernel, plan: P) -> P:
    """The `fit` of a family whose plans suit any size."""
    return plan


class Families(list[Family[Any]]):
    def default_plan(self, kernel: Kernel, target: Any) -> Plan:
        return self._first(kernel, target, [(family, family.plan) for family in self])

    def plain_plan(self, kernel: Kernel, target: Any) -> Plan:
        return self._first(kernel, target, [(f, f.plain) for f in self if f.plain])

    def _first(self, kernel: Kernel, target: Any, planners: list[tuple[Family[Any], Any]]) -> Plan:
        model = typical_kernel(kernel) if kernel.sizes else kernel
        for family, planner in planners:
            plan = planner(model, target) if kernel.anchor in family.match else None
            if plan := family.fit(kernel, plan) if plan and kernel.sizes else plan:
                return plan
        raise CompilerError(f"no family can run this {kernel.anchor.name.lower()} kernel")

    def owner(self, kernel: Kernel, plan: Plan) -> Family[Any]:
        return next(f for f in self if kernel.anchor in f.match and type(plan) is f.plan_type)

    def neighbours(self, kernel: Kernel, plan: Plan, target: Any) -> list[Plan]:
        found = self.owner(kernel, plan).neighbours(kernel, plan, target)
        return [other for other in dict.fromkeys(found) if other != plan]
