"""Tile kernels on a GPU. A workgroup takes one parallel block, with the locals in shared memory.

Its threads share out each statement, and then wait for each other. In a product each thread has a
small tile of sums, and the factors are first copied to shared memory if there is room.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import product

from tinygrad.codegen import steps
from tinygrad.codegen.builder import Value, Values
from tinygrad.codegen.emitter import Emitter
from tinygrad.codegen.family import Family
from tinygrad.codegen.gpu.threads import Grid
from tinygrad.codegen.gpu.tuning import COALESCED, floor_power, largest_group
from tinygrad.codegen.ir import Memory
from tinygrad.codegen.loops import ceil_div
from tinygrad.codegen.tiling.flatten import flatten
from tinygrad.codegen.tiling.frame import Frame, held_as
from tinygrad.codegen.tiling.sizing import (
    Sizes,
    for_any_size,
    multiplied_dims,
    resized,
    resizings,
    shrunk,
)
from tinygrad.codegen.tiling.statements import (
    Access,
    Local,
    Statement,
    Step,
    elements,
    locals_in,
    statements_in,
    with_copies,
)
from tinygrad.dtype import BOOL, DType
from tinygrad.errors import DeviceError
from tinygrad.schedule.spec import Anchor, Expr, Kernel
from tinygrad.schedule.tiles import TileParts
from tinygrad.target import GpuTarget
from tinygrad.tiling.ir import MAX_BLOCK
from tinygrad.uop.extent import at_most, present
from tinygrad.uop.index import Index, row_major

PRODUCT_BLOCK = 64
MIN_STAGED = 16  # smaller blocks would cost more than reading the factors where they are
SUMS = 4  # a thread's tile has at most so many rows, and as many columns
UNROLL = 4  # terms in a turn of a product's loop

Point = Mapping[int, Value]


@dataclass(frozen=True)
class GroupPlan(Sizes):
    threads: int
    stages: bool  # whether factors go through shared memory
    room: int  # in bytes, for the locals


def _body(parts: TileParts, plan: GroupPlan) -> list[Step]:
    def wanted(x: Statement, access: Access) -> int | None:
        is_factor = any(factor.arg is access for factor in x.factors)
        return access.axes[-1] if plan.stages and is_factor and type(access.array) is int else None

    return with_copies(parts.program, plan.steps(parts), wanted)


def _shape(local: Local, plan: GroupPlan) -> list[int]:
    """Rows are an odd number of elements apart, so that a column lies in all the banks."""
    shape = [plan.sizes[dim] for dim in local.dims]
    return [*shape[:-1], shape[-1] | 1] if len(shape) > 1 else shape


def _nbytes(parts: TileParts, plan: GroupPlan) -> int:
    own = locals_in(_body(parts, plan))
    return sum(math.prod(_shape(x, plan)) * held_as(x.dtype).itemsize for x in own)


def plan_groups(kernel: Kernel, target: GpuTarget) -> GroupPlan:
    parts, threads = TileParts(kernel), largest_group(target)
    statements = [x for x, _ in statements_in(flatten(parts.program))]
    partial_types = {held_as(total.dtype) for x in statements if (total := x.reduction)}
    each = sum(dtype.itemsize for dtype in partial_types)  # for a thread's part of a reduction
    threads = min(threads, floor_power(target.shared_bytes // 4 // max(1, each)))
    room = target.shared_bytes - threads * each
    sizes = tuple(1 if dim in parts.looped else max(1, n) for dim, n in enumerate(parts.lengths))
    plan, multiplied = GroupPlan(sizes, False, threads, False, room), multiplied_dims(parts)
    has_product = any(x.factors for x in statements)
    for dim in sorted(multiplied if has_product else parts.looped, reverse=True):
        taken = max((elements(x.dims, plan.sizes) for x in statements if dim in x.dims), default=1)
        size = PRODUCT_BLOCK if has_product else max(1, MAX_BLOCK // taken)
        plan = resized(plan, dim, min(size, parts.lengths[dim]))
    needs = partial(_nbytes, parts)
    least = [min(n, MIN_STAGED) if dim in multiplied else n for dim, n in enumerate(plan.sizes)]
    stages = needs(replace(plan, sizes=tuple(least), stages=True)) <= room
    return shrunk(parts, replace(plan, stages=stages), needs, room)


def fit(kernel: Kernel, plan: GroupPlan) -> GroupPlan:
    parts = TileParts(kernel)
    return for_any_size(parts, plan, partial(_nbytes, parts), plan.room)


def neighbours(kernel: Kernel, plan: GroupPlan, target: GpuTarget) -> Iterator[GroupPlan]:
    parts, fewer = TileParts(kernel), max(min(COALESCED, plan.threads), plan.threads // 2)
    moves = (
        *resizings(parts, plan),
        replace(plan, stages=not plan.stages),
        replace(plan, threads=fewer),
    )
    fitting = (own for own in moves if _nbytes(parts, own) <= own.room)
    return (own for own in fitting if _turns(parts, own) <= (target.max_turns or math.inf))


def _shares(x: Statement, plan: GroupPlan) -> tuple[list[int], int]:
    """How many elements a thread takes along each kept axis, and how many threads share a sum."""
    sizes = [plan.sizes[dim] for dim in x.dims]
    tile, count = [1] * len(x.kept), math.prod(sizes[: len(x.kept)])
    if x.factors:
        a, b = (set(factor.arg.axes) for factor in x.factors)
        for axis in [max(b - a), max(a - b)] * (SUMS.bit_length() - 1):
            if count >= 2 * plan.threads * math.prod(tile) and 2 * tile[axis] <= sizes[axis]:
                tile[axis] *= 2
    spare = plan.threads // count if x.reduction and not x.factors else 1
    return tile, floor_power(min(spare, math.isqrt(8 * math.prod(sizes[len(x.kept) :]))))


def _turns(parts: TileParts, plan: GroupPlan) -> int:
    """Of all of one thread's loops together."""
    total, shared = 0, parts.program.shared_dims
    for x, around in statements_in(_body(parts, plan)):
        (tile, team), sizes = _shares(x, plan), [plan.sizes[dim] for dim in x.dims]
        passes = ceil_div(math.prod(map(ceil_div, sizes, tile)) * team, plan.threads)
        terms = math.prod(sizes[len(tile) :])
        inner = terms // UNROLL + UNROLL if x.factors else ceil_div(terms, team) + team
        steps = (ceil_div(parts.lengths[d], plan.sizes[d]) for d in around if d not in shared)
        total += math.prod(steps) * (2 + passes * (1 + (inner + 2) * bool(x.reduction)))
    return total


def emit(em: Emitter, plan: GroupPlan, target: GpuTarget) -> Grid:
    kernel = _Kernel(em, plan)
    if target.max_turns and not at_most(turns := _turns(kernel.parts, plan), target.max_turns):
        raise DeviceError(
            f"{kernel.parts.program.name}: its loops take {present(turns):,} turns, and "
            f"{target.name} ends them after {target.max_turns:,}. Make more of them parallel"
        )
    return Grid(kernel.items, plan.threads, kernel.group)


class _Kernel(Frame):
    def __init__(self, em: Emitter, plan: GroupPlan) -> None:
        super().__init__(em, plan.sizes)
        self.plan, self.body = plan, _body(self.parts, plan)
        self.partials: dict[DType, Memory] = {}
        for local in locals_in(self.body):
            shape = _shape(local, plan)
            memory = self.b.shared(held_as(local.dtype), math.prod(shape))
            self.memory[local] = memory, row_major(shape)

    def group(self, number: Index, thread: Index) -> None:
        self.thread = self.em.index(thread)
        self.run(self.body, self.statement, lambda item: item(number))

    def statement(self, x: Statement) -> None:
        b, threads, (tile, team) = self.b, self.plan.threads, _shares(x, self.plan)
        grid = [ceil_div(self.sizes[dim], n) for dim, n in zip(x.dims, tile, strict=False)]
        ends = [self.count[dim] for dim in x.dims]

        def turn(number: Value, _: Values) -> None:
            number = (number * threads + self.thread) / team
            first = [number / n % size for n, size in zip(row_major(grid), grid, strict=True)]
            is_used = self._within([number, *first], [b.index(math.prod(grid)), *ends])
            if team > 1:
                self._reduce_in_teams(x, dict(enumerate(first)), is_used, team)
                return
            places = [
                [p + i * n for i in range(k)] for p, n, k in zip(first, grid, tile, strict=True)
            ]
            b.branch(is_used, lambda: self._compute(x, places, ends))

        b.loop(0, ceil_div(math.prod(grid) * team, threads), turn)
        b.barrier()

    def _within(self, places: Sequence[Value], ends: Sequence[Value]) -> Value:
        tests = [place < end for place, end in zip(places, ends, strict=False)]
        return reduce(Value.__and__, tests, self.b.const(True, BOOL))

    def _compute(self, x: Statement, places: list[list[Value]], ends: Sequence[Value]) -> None:
        """Past the end of its block, a thread's tile repeats the last row and stores nothing."""
        clamped = (
            [own[0], *(p.min(end - 1) for p in own[1:])]
            for own, end in zip(places, ends, strict=False)
        )
        points, total = [dict(enumerate(point)) for point in product(*clamped)], x.reduction
        sums = (
            self._multiply(x, points) if x.factors else total and self._reduce(x, total, points[0])
        )
        for i, (point, own) in enumerate(zip(points, product(*places), strict=True)):

            def store(i: int = i, point: Point = point) -> None:
                known = {total: sums[i]} if total and sums else {}
                self.write(x, point, self.value(x, x.value, point, known=known))

            self.b.branch(self._within(own if i else (), ends), store)

    def _multiply(self, x: Statement, points: Sequence[Point]) -> Values:
        b, depth = self.b, len(x.kept)

        def add(k: Value, sums: Values) -> Values:
            known: dict[object, Value] = {}

            def factor(expr: Expr, point: Point) -> Value:
                if (key := (expr, *map(point.get, expr.arg.axes))) not in known:
                    known[key] = self.value(x, expr, {**point, depth: k})
                return known[key]

            a, c = x.factors
            return [b.fma(factor(a, p), factor(c, p), s) for p, s in zip(points, sums, strict=True)]

        def add_several(turn: Value, sums: Values) -> Values:
            return reduce(lambda own, i: add(turn * UNROLL + i, own), range(UNROLL), sums)

        count, zeros = self.count[x.dims[depth]], [b.const(0, x.factors[0].dtype)] * len(points)
        sums = b.loop(0, count / UNROLL, add_several, zeros)
        if self.is_multiple(x.dims[depth], UNROLL):
            return sums
        return b.loop(count / UNROLL * UNROLL, count, add, sums)

    def _reduce(self, x: Statement, total: Expr, point: Point, team: int = 1) -> Values:
        """This thread's share of the terms."""
        axes, member = range(len(x.kept), len(x.dims)), self.thread % team
        counts = [self.count[x.dims[axis]] for axis in axes]

        def add(turn: Value, carried: Values) -> Values:
            rest, here = turn * team + member, dict(point)
            for axis, count in zip(axes[:0:-1], counts[:0:-1], strict=True):
                here[axis], rest = rest % count.max(1), rest / count.max(1)
            term = self.value(x, total.src[0], here | {axes[0]: rest})
            return [steps.combine(total, carried[0], term)]

        turns = (reduce(Value.__mul__, counts) + (team - 1) - member) / team
        return self.b.loop(0, turns, add, steps.starting_totals(self.em, [total], 1))

    def _reduce_in_teams(self, x: Statement, point: Point, is_used: Value, team: int) -> None:
        b, total = self.b, x.reduction or x.value
        if (dtype := held_as(total.dtype)) not in self.partials:
            self.partials[dtype] = b.shared(dtype, self.plan.threads)
        memory, start = self.partials[dtype], steps.starting_totals(self.em, [total], 1)
        (own,) = b.branch(is_used, lambda: self._reduce(x, total, point, team), lambda: start)
        b.store(memory, self.thread, own.to(dtype))
        b.barrier()

        def add(member: Value, carried: Values) -> Values:
            other = b.load(memory, self.thread + member).to(own.dtype)
            return [steps.combine(total, carried[0], other)]

        def finish() -> None:
            known = {total: b.loop(1, team, add, [own])[0]}
            self.write(x, point, self.value(x, x.value, point, known=known))

        b.branch(is_used & (self.thread % team).eq(0), finish)


GROUPS = Family({Anchor.TILE}, GroupPlan, plan_groups, neighbours, emit, plan_groups, fit=fit)
