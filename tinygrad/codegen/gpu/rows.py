"""Emit reductions and scans, in which a team of threads shares each row.

A team combines its values in a tree: by exchanges within a subgroup where the device has them,
and through shared memory beyond that. Teams past the last row do no work but keep every barrier.
"""

from __future__ import annotations

from functools import partial

from tinygrad.codegen import elementwise
from tinygrad.codegen.builder import Values
from tinygrad.codegen.emitter import Emitter, Site
from tinygrad.codegen.gpu.plan import RowPlan
from tinygrad.codegen.gpu.threads import Launch, below
from tinygrad.codegen.ir import Memory, Value
from tinygrad.codegen.loops import ceil_div, clamped, point_of
from tinygrad.codegen.steps import Pass, accumulate, combine, passes_of, starting_totals
from tinygrad.dtype import INT32, DType, widened
from tinygrad.schedule.spec import Expr, extent
from tinygrad.target import GpuTarget
from tinygrad.uop.build import identity
from tinygrad.uop.index import Index


class _Team:
    def __init__(
        self, em: Emitter, plan: RowPlan, target: GpuTarget, group: Index, thread: Index
    ) -> None:
        self.em, self.b, self.plan, self.thread = em, em.builder, plan, thread
        if plan.team_is_adjacent:
            row, self.member, self.spacing = thread // plan.team, thread % plan.team, 1
        else:
            row, self.member, self.spacing = thread % plan.rows, thread // plan.rows, plan.rows
        row, rows = group * plan.rows + row, extent(em.kernel.outer)
        self.has_row = below(em, row, rows)
        self.position = point_of(clamped(em, row, rows), em.kernel.outer)
        is_whole = plan.rows * plan.team % target.subgroup_size == 0
        self._subgroup = target.subgroup_size if is_whole and plan.team_is_adjacent else 1
        self._shared: dict[DType, Memory] = {}

    def through_memory(self, value: Value, source: Value) -> Value:
        """The value that member `source` of the team has."""
        b, own = self.b, self.em.index(self.thread)
        stored = value.to(INT32) if value.dtype.itemsize < 4 else value
        if stored.dtype not in self._shared:
            self._shared[stored.dtype] = b.shared(stored.dtype, self.plan.rows * self.plan.team)
        b.store(self._shared[stored.dtype], own, stored)
        b.barrier()
        result = b.load(
            self._shared[stored.dtype], own + (source - self.em.index(self.member)) * self.spacing
        )
        b.barrier()
        return result.to(value.dtype)

    def total(self, reduction: Expr, value: Value) -> Value:
        """Every member ends with the same bits, since both of a pair combine in the same order."""
        member, levels = self.em.index(self.member), self.plan.team.bit_length() - 1
        near = min(levels, self._subgroup.bit_length() - 1) * (value.dtype.itemsize == 4)

        def paired(own: Value, other: Value, distance: Value) -> Value:
            is_low = (member & distance).eq(0)
            return combine(reduction, is_low.select(own, other), is_low.select(other, own))

        def far(level: Value, carried: Values) -> Values:
            distance = self.b.index(1) << level
            return [
                paired(carried[0], self.through_memory(carried[0], member ^ distance), distance)
            ]

        for level in range(near):
            value = paired(value, self.b.exchange(value, 1 << level), self.b.index(1 << level))
        return self.b.loop(near, levels, far, [value])[0]


def _launch(em: Emitter, plan: RowPlan) -> tuple[int, int]:
    return ceil_div(extent(em.kernel.outer), plan.rows), plan.rows * plan.team


def emit_reduction(em: Emitter, plan: RowPlan, target: GpuTarget) -> Launch:
    b, kernel, length = em.builder, em.kernel, extent(em.kernel.inner)

    def group(number: Index, thread: Index) -> None:
        team = _Team(em, plan, target, number, thread)
        known: dict[Expr, Value] = {}
        member = em.index(team.member)
        turns = (
            length // plan.team
            if length % plan.team == 0
            else (length + plan.team - 1 - member) / plan.team
        )

        def step(current: Pass, turn: Value, totals: Values) -> Values:
            site = Site(
                em,
                team.position | point_of(em.bind(turn * plan.team + member, length), kernel.inner),
                known=known,
            )
            results = accumulate(site, current.reductions, totals)
            site.store(current.stores)
            return results

        for current in passes_of(kernel):
            start = starting_totals(em, current.reductions, 1)
            walk = partial(b.loop, 0, turns, partial(step, current), start)
            totals = b.branch(team.has_row, walk, partial(list, start))
            known |= {r: team.total(r, t) for r, t in zip(current.reductions, totals, strict=True)}
        stores = [store for store in kernel.stores if not kernel.is_per_element(store)]
        b.branch(
            team.has_row & member.eq(0), lambda: Site(em, team.position, known=known).store(stores)
        )

    return Launch(*_launch(em, plan), group)


def emit_scan(em: Emitter, plan: RowPlan, target: GpuTarget) -> Launch:
    """The team scans one stretch of the row at a time, by doubling, and carries the total on."""
    b, (store,), (axis,) = em.builder, em.kernel.stores, em.kernel.inner
    combiner, dtype = store.value.arg, widened(store.value.dtype)
    stretches = ceil_div(axis.extent, plan.team)

    def group(number: Index, thread: Index) -> None:
        team = _Team(em, plan, target, number, thread)
        member = em.index(team.member)

        def double(level: Value, carried: Values) -> Values:
            source = member - (b.index(1) << level)
            both = elementwise.apply(
                combiner, dtype, (team.through_memory(carried[0], source.max(0)), carried[0])
            )
            return [(source >= 0).select(both, carried[0])]

        def stretch(turn: Value, carried: Values) -> Values:
            place = em.bind(turn, stretches) * plan.team + team.member
            site = Site(em, team.position | {axis: clamped(em, place, axis.extent)})
            (local,) = b.loop(
                0, plan.team.bit_length() - 1, double, [site.value(store.value.src[0])]
            )
            total = elementwise.apply(combiner, dtype, (carried[0], local))
            is_wanted = team.has_row & below(em, place, axis.extent)
            b.branch(is_wanted, lambda: site.write(store.slot, store.index, total))
            return [total if plan.team == 1 else team.through_memory(total, b.index(plan.team - 1))]

        b.loop(0, stretches, stretch, [b.const(identity(combiner, dtype), dtype)])

    return Launch(*_launch(em, plan), group)
