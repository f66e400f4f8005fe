"""Triangular solves and Cholesky's factorisation, with their derivatives."""

from __future__ import annotations

from functools import partial

from tinygrad.config import no_grad
from tinygrad.numerics import panels
from tinygrad.numerics.panels import earlier_panels, earlier_rows, panels_of, repeat, with_rows
from tinygrad.uop import build
from tinygrad.uop.custom import Custom
from tinygrad.uop.matrices import diagonal, grid, product, transposed
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import Op


def solve_triangular(t: UOp, b: UOp, is_upper: bool, is_unit: bool = False) -> UOp:
    """x with t @ x = b. Only the triangle is read, and if `is_unit` not its diagonal."""
    with no_grad():
        if is_upper:
            x = build.flip(_forward(build.flip(t, [1, 2]), build.flip(b, [1]), is_unit), [1])
        else:
            x = _forward(t, b, is_unit)
    return Custom(partial(_solve_rule, is_upper, is_unit), x.detach(), t, b)


def _solve_rule(is_upper: bool, is_unit: bool, g: UOp, x: UOp, t: UOp, b: UOp) -> list[UOp]:
    of_b, (row, column) = solve_triangular(transposed(t), g, not is_upper, is_unit), grid(t)
    is_read = row + int(is_unit) <= column if is_upper else column + int(is_unit) <= row
    return [is_read.where(-product(of_b, transposed(x)), 0), of_b]


def substitute(t: UOp, b: UOp, is_unit: bool) -> UOp:
    """For a lower triangle, one row at a time."""

    def step(j: UOp, x: UOp) -> list[UOp]:
        own = build.narrow(t, 1, j, 1)
        rest = build.narrow(x, 1, j, 1) - earlier_rows(transposed(own), x, j)
        return [with_rows(x, j, rest if is_unit else rest / build.narrow(own, 2, j, 1))]

    return repeat(step, t.shape[1], b)[0]


def _forward(t: UOp, b: UOp, is_unit: bool) -> UOp:
    count, rows = panels_of(size := t.shape[1])
    if count == 1:
        return substitute(t, b, is_unit)
    t = panels.padded_square(t, count * rows)

    def step(start: UOp, x: UOp) -> list[UOp]:
        own = build.narrow(t, 1, start, rows)
        rest = build.narrow(x, 1, start, rows) - earlier_panels(own, x, start)
        return [with_rows(x, start, substitute(build.narrow(own, 2, start, rows), rest, is_unit))]

    (x,) = repeat(step, count, build.pad(b, [(0, count * rows - size), (0, 0)]), stride=rows)
    return build.narrow(x, 1, 0, size)


def cholesky(a: UOp) -> UOp:
    """The lower factor, from the lower triangle. It holds a NaN if there is none."""
    count, rows = panels_of(size := a.shape[1])

    def factor(start: build.Start, panel: UOp) -> UOp:
        def step(j: UOp, u: UOp) -> list[UOp]:
            place = j + start
            rest = build.narrow(u, 1, j, 1) - earlier_rows(build.narrow(u, 2, place, 1), u, j)
            scaled = rest / build.narrow(rest, 2, place, 1).sqrt()
            return [with_rows(u, j, (grid(u)[1] >= place).where(scaled, 0))]

        return repeat(step, rows, panel)[0]

    def next_panel(start: UOp, u: UOp) -> list[UOp]:
        above = transposed(build.narrow(u, 2, start, rows))
        rest = build.narrow(u, 1, start, rows) - earlier_panels(above, u, start, is_upper=True)
        return [with_rows(u, start, factor(start, rest))]

    with no_grad():
        u = transposed(panels.padded_square(a, count * rows))
        u = factor(0, u) if count == 1 else repeat(next_panel, count, u, stride=rows)[0]
        lower = transposed(build.take(u, [(0, 1)] * 3, (a.shape[0], size, size)))
    return Custom(_cholesky_rule, lower.detach(), a)


def is_definite(a: UOp, lower: UOp) -> UOp:
    """For each matrix: whether every pivot is positive by more than its rounding error."""
    is_clear = (root := diagonal(lower)) * root > diagonal(a) * panels.epsilon(a)
    return build.reduce(is_clear, Op.MIN, [2])


def _cholesky_rule(g: UOp, lower: UOp, a: UOp) -> list[UOp]:
    """It is symmetric, as for a matrix that stays so."""
    (row, column), upper = grid(a), transposed(lower)
    mixed = product(upper, (row >= column).where(g, 0))
    share = (row >= column).where(mixed, transposed(mixed)) * 0.5
    for _ in range(2):
        share = transposed(solve_triangular(upper, share, is_upper=True))
    return [share]
