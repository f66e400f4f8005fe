"""Reductions and scans, in which a team of threads shares each row.

A team combines its values in a tree: by exchanges within a subgroup where the device has them,
and through shared memory beyond that. Teams past the last row do no work but keep every barrier.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from tinygrad.codegen import elementwise
from tinygrad.codegen.builder import Value, Values
from tinygrad.codegen.emitter import Emitter, Site
from tinygrad.codegen.family import Family
from tinygrad.codegen.gpu.threads import Grid, below
from tinygrad.codegen.gpu.tuning import (
    BUSY_THREADS,
    COALESCED,
    MAX_TURNS,
    ceil_power,
    floor_power,
    largest_group,
    scaled,
)
from tinygrad.codegen.ir import Memory
from tinygrad.codegen.loops import ceil_div, clamped, point_of
from tinygrad.codegen.steps import Pass, accumulate, combine, passes_of, starting_totals
from tinygrad.dtype import INT32, DType, widened
from tinygrad.schedule.axes import runs_along_rows
from tinygrad.schedule.spec import Anchor, Expr, Kernel, Kind, extent
from tinygrad.target import GpuTarget
from tinygrad.uop.build import identity
from tinygrad.uop.extent import at_most
from tinygrad.uop.index import Index

MAX_SERIAL_TERMS = 1024  # in one thread's sum, which bounds its rounding error


@dataclass(frozen=True)
class RowPlan:
    """A workgroup takes `rows` points of the outer axes, and `team` threads share each."""

    rows: int
    team: int
    team_is_adjacent: bool  # else neighbouring threads take neighbouring rows


def _thread_bytes(kernel: Kernel) -> int:
    """A team passes values through shared memory, in one array for each type."""
    types = {widened(e.dtype) for e in kernel.exprs if e.kind in (Kind.REDUCE, Kind.SCAN)}
    return sum(max(4, dtype.itemsize) for dtype in types)


def plan_rows(kernel: Kernel, target: GpuTarget) -> RowPlan:
    fitting = floor_power(target.shared_bytes // max(4, _thread_bytes(kernel)))
    size = min(largest_group(target), fitting)
    rows, length, along_rows = extent(kernel.outer), extent(kernel.inner), runs_along_rows(kernel)
    # Threads share a row to read it together, to fill the device, or to keep each sum short.
    wanted = max(COALESCED * along_rows, BUSY_THREADS // rows, ceil_div(length, MAX_SERIAL_TERMS))
    room = size if along_rows else max(1, size // min(COALESCED, ceil_power(rows)))
    team = min(ceil_power(wanted), room, floor_power(length // 2))
    return RowPlan(min(size // team, max(ceil_power(rows), COALESCED // team)), team, along_rows)


def plain_rows(kernel: Kernel, target: GpuTarget) -> RowPlan:
    plan = plan_rows(kernel, target)
    # A long row is still shared, to bound rounding error and the turns of a thread's loop.
    team = min(plan.team, ceil_power(ceil_div(extent(kernel.inner), MAX_SERIAL_TERMS)))
    rows = min(plan.rows * plan.team // team, ceil_power(extent(kernel.outer)))
    return replace(plan, rows=rows, team=team)


def fit_rows(kernel: Kernel, plan: RowPlan) -> RowPlan | None:
    return plan if at_most(_turns(kernel, plan), MAX_TURNS) else None


def neighbours(kernel: Kernel, plan: RowPlan, target: GpuTarget) -> list[RowPlan]:
    return [other for other in _row_moves(kernel, plan) if _rows_fit(kernel, other, target)]


def _row_moves(kernel: Kernel, plan: RowPlan) -> Iterator[RowPlan]:
    rows, length = ceil_power(extent(kernel.outer)), extent(kernel.inner)
    # No thread's sum grows past the bound on its rounding error.
    smallest = min(plan.team, ceil_power(ceil_div(length, MAX_SERIAL_TERMS)))
    teams = [*scaled(plan.team, length, smallest, 4), smallest]
    for team in dict.fromkeys(teams + scaled(plan.team, length, smallest)):
        if team != plan.team:  # the workgroup keeps its size
            yield replace(plan, team=team, rows=max(1, min(rows, plan.rows * plan.team // team)))
    yield from (replace(plan, rows=count) for count in scaled(plan.rows, rows))
    if plan.team > 1 and plan.rows > 1:
        yield replace(plan, team_is_adjacent=not plan.team_is_adjacent)


def _turns(kernel: Kernel, plan: RowPlan) -> int:
    stretches, levels = ceil_div(extent(kernel.inner), plan.team), plan.team.bit_length()
    if kernel.anchor is Anchor.SCAN:
        return stretches * (levels + 1)
    return (stretches + 1) * kernel.passes + levels * len(kernel.reductions)


def _rows_fit(kernel: Kernel, plan: RowPlan, target: GpuTarget) -> bool:
    threads = plan.rows * plan.team
    fits_memory = threads * _thread_bytes(kernel) <= target.shared_bytes
    return threads <= target.group_size and fits_memory and _turns(kernel, plan) <= MAX_TURNS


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


def emit_reduction(em: Emitter, plan: RowPlan, target: GpuTarget) -> Grid:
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

    return Grid(*_launch(em, plan), group)


def emit_scan(em: Emitter, plan: RowPlan, target: GpuTarget) -> Grid:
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

    return Grid(*_launch(em, plan), group)


REDUCTION = Family(
    set(Anchor), RowPlan, plan_rows, neighbours, emit_reduction, plain_rows, fit=fit_rows
)
SCAN = replace(REDUCTION, match={Anchor.SCAN}, emit=emit_scan)
