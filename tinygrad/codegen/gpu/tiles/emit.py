"""Emit a contraction in which each thread multiplies a register tile with plain FMAs.

A thread's rows and columns come in short runs, interleaved with those of its neighbours. So it
reads shared memory a vector at a time, meets no bank twice, and stores coalesce.
"""

from __future__ import annotations

from tinygrad.codegen.builder import Value, Values
from tinygrad.codegen.emitter import Emitter
from tinygrad.codegen.family import Family
from tinygrad.codegen.gpu.threads import Grid
from tinygrad.codegen.gpu.tiles.blocks import Blocks, Factor, factors_of
from tinygrad.codegen.gpu.tiles.plan import TilePlan, fit_tiles, plan_tiles, tile_neighbours
from tinygrad.codegen.loops import point_of
from tinygrad.schedule.spec import Anchor, extent
from tinygrad.target import GpuTarget
from tinygrad.uop.index import Index


def emit_tiles(em: Emitter, plan: TilePlan, target: GpuTarget) -> Grid:
    b, (down, across) = em.builder, plan.threads
    axes = plan.product.row_axes, plan.product.column_axes
    rows, columns = factors = [
        Factor(em, target, expr, axes[i], (plan.threads[i] * plan.registers[i], plan.depth))
        for i, expr in enumerate(factors_of(em, plan.product))
    ]
    runs = [
        min(factor.widest, count) for factor, count in zip(factors, plan.registers, strict=True)
    ]
    blocks = Blocks(em, target, rows, columns, down * across)

    def group(number: Index, thread: Index) -> None:
        here, own = point_of(number, blocks.grid), (thread // across, thread % across)

        def offset(side: int, register: Index) -> Index:
            run = runs[side]
            return (register // run * plan.threads[side] + own[side]) * run + register % run

        def read(side: int, copy: Index, term: Index) -> list[Value]:
            factor, run = factors[side], runs[side]
            starts = (offset(side, Index(const=i)) for i in range(0, plan.registers[side], run))
            vectors = [
                b.load(factor.memory, factor.address(copy, term, start), run) for start in starts
            ]
            return [b.extract(vector, i) for vector in vectors for i in range(run)]

        def multiply(copy: Index, sums: Values) -> Values:
            def step(counter: Value, sums: Values) -> Values:
                term, old = em.bind(counter, plan.depth), iter(sums)
                left, right = read(0, copy, term), read(1, copy, term)
                return [b.fma(x, y, next(old)) for x in left for y in right]

            return b.loop(0, plan.depth, step, sums, unroll=target.is_pipelined)

        def place(run: Index) -> tuple[Index, Index]:
            register, per_row = run * runs[1], plan.registers[1]
            return offset(0, register // per_row), offset(1, register % per_row)

        zeros = [b.const(0, em.kernel.reductions[0].dtype)] * (
            plan.registers[0] * plan.registers[1]
        )
        blocks.finish(here, blocks.accumulate(here, thread, multiply, zeros), runs[1], place)

    return Grid(extent(blocks.grid), blocks.group_size, group)


TILES = Family({Anchor.CONTRACT}, TilePlan, plan_tiles, tile_neighbours, emit_tiles, fit=fit_tiles)
