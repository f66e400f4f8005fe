"""Emit a contraction of 16-bit floats on tensor cores, with sums in float32.

The 32 threads of a warp multiply a 16x16 fragment of A by a 16x8 fragment of B in one instruction.
Products of 16-bit floats are exact in float32, so only the order and rounding of the sums differ
from plain FMAs. float32 operands never come here: the cores would round them to 10 bits.
"""

from __future__ import annotations

import itertools

from tinygrad.codegen.builder import Value, Values
from tinygrad.codegen.emitter import Emitter
from tinygrad.codegen.family import Family, as_it_is
from tinygrad.codegen.gpu.threads import Grid
from tinygrad.codegen.gpu.tiles.blocks import Blocks, Factor, factors_of
from tinygrad.codegen.gpu.tiles.plan import WARP, MatrixPlan, matrix_neighbours, plan_matrix
from tinygrad.codegen.loops import point_of
from tinygrad.dtype import FLOAT32
from tinygrad.schedule.spec import Anchor, extent
from tinygrad.target import GpuTarget
from tinygrad.uop.index import Index, unravel


def emit_matrix(em: Emitter, plan: MatrixPlan, target: GpuTarget) -> Grid:
    b, axes = em.builder, (plan.product.row_axes, plan.product.column_axes)
    rows, columns = factors = [
        Factor(
            em,
            target,
            cast.src[0],
            axes[i],
            (plan.warps[i] * plan.tile[i], plan.depth),
            keeps_order=True,
        )
        for i, cast in enumerate(factors_of(em, plan.product))
    ]
    blocks = Blocks(em, target, rows, columns, plan.warps[0] * plan.warps[1] * WARP)
    down, across = plan.tile[0] // 16, plan.tile[1] // 8

    def group(number: Index, thread: Index) -> None:
        here, lane = point_of(number, blocks.grid), thread % WARP
        corner = [
            warp * size
            for warp, size in zip(unravel(thread // WARP, plan.warps), plan.tile, strict=True)
        ]

        def squares(side: int, copy: Index, term: int) -> list[list[Value]]:
            """Each 16x16 square is four 8x8 quarters. Eight lanes point at the rows of each."""
            factor, line, found = factors[side], lane % 8, []
            for first in range(0, plan.tile[side], 16):
                offset, k = corner[side] + first + lane // 8 % 2 * 8, lane // 16 * 8 + term
                at = (k, offset + line) if factor.has_terms_innermost else (k + line, offset)
                square = b.load_matrices(
                    factor.memory, factor.address(copy, *at), not factor.has_terms_innermost
                )
                found.append([b.extract(square, i) for i in range(4)])
            return found

        def multiply(copy: Index, sums: Values) -> Values:
            for term in range(0, plan.depth, 16):
                left = squares(0, copy, term)
                right = [square[half::2] for square in squares(1, copy, term) for half in (0, 1)]
                new = []
                for i, (x, y) in enumerate(itertools.product(left, right)):
                    four = b.multiply_matrices(rows.expr.dtype, *x, *y, *sums[4 * i : 4 * i + 4])
                    new += [b.extract(four, j) for j in range(4)]
                sums = new
            return sums

        def place(pair: Index) -> tuple[Index, Index]:
            """Of a 16x8 result, a lane holds two neighbours in a row, and the two 8 rows below."""
            i, j, half = unravel(pair, (down, across, 2))
            return corner[0] + i * 16 + half * 8 + lane // 4, corner[1] + j * 8 + lane % 4 * 2

        zeros = [b.const(0, FLOAT32)] * (4 * down * across)
        blocks.finish(here, blocks.accumulate(here, thread, multiply, zeros), 2, place)

    return Grid(extent(blocks.grid), blocks.group_size, group)


MATRIX = Family(
    {Anchor.CONTRACT}, MatrixPlan, plan_matrix, matrix_neighbours, emit_matrix, fit=as_it_is
)
