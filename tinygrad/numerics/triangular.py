"""Triangular solves and Cholesky's factorisation, with their derivatives."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tinygrad.config import no_grad
from tinygrad.numerics import panels
from tinygrad.numerics.panels import earlier_panels, earlier_rows, panels_of, repeat, with_rows
from tinygrad.uop import build
from tinygrad.uop.custom import Custom
from tinygrad.uop.matrices import grid, product, transposed
from tinygrad.uop.node import UOp

PANELS = (96, 12)  # rows: many for the bulk of the products, and few for the steps by single rows


def solve_triangular(t: UOp, b: UOp, is_upper: bool, is_unit: bool = False) -> UOp:
    """x with t @ x = b. Only the triangle is read, and if `is_unit` not its diagonal."""
    with no_grad():
        if is_upper:
            x = build.flip(substitute(build.flip(t, [1, 2]), build.flip(b, [1]), is_unit), [1])
        else:
            x = substitute(t, b, is_unit)
    return Custom(partial(_solve_rule, is_upper, is_unit), x.detach(), t, b)


def _solve_rule(is_upper: bool, is_unit: bool, g: UOp, x: UOp, t: UOp, b: UOp) -> list[UOp]:
    of_b, (row, column) = solve_triangular(transposed(t), g, not is_upper, is_unit), grid(t)
    is_read = row + int(is_unit) <= column if is_upper else column + int(is_unit) <= row
    return [is_read.where(-product(of_b, transposed(x)), 0), of_b]


def substitute(t: UOp, b: UOp, is_unit: bool, panel_sizes: Sequence[int] = PANELS) -> UOp:
    """For a lower triangle: by panels of each of these sizes in turn, and at last by rows."""
    count, rows = panels_of(size := t.shape[1], panel_sizes[0] if panel_sizes else 1)
    if panel_sizes and count == 1:
        return substitute(t, b, is_unit, panel_sizes[1:])
    t = panels.padded_square(t, count * rows)

    def step(start: UOp, x: UOp) -> list[UOp]:
        own, rest = (build.narrow(y, 1, start, rows) for y in (t, x))
        corner = build.narrow(own, 2, start, rows)
        if panel_sizes:
            rest = substitute(
                corner, rest - earlier_panels(own, x, start), is_unit, panel_sizes[1:]
            )
        else:
            rest = (rest - earlier_rows(transposed(own), x, start)) / (1 if is_unit else corner)
        return [with_rows(x, start, rest)]

    (x,) = repeat(step, count, build.pad(b, [(0, count * rows - size), (0, 0)]), stride=rows)
    return build.narrow(x, 1, 0, size)


def cholesky(a: UOp) -> UOp:
    """The lower factor, from the lower triangle. It holds a NaN if there is none."""
    count, rows = panels_of(size := a.shape[1], PANELS[0])

    def next_row(j: UOp, u: UOp) -> list[UOp]:
        rest = build.narrow(u, 1, j, 1) - earlier_rows(build.narrow(u, 2, j, 1), u, j)
        scaled = rest / build.narrow(rest, 2, j, 1).sqrt()
        return [with_rows(u, j, (grid(u)[1] >= j).where(scaled, 0))]

    def next_panel(start: UOp, u: UOp) -> list[UOp]:
        above = transposed(build.narrow(u, 2, start, rows))
        rest = build.narrow(u, 1, start, rows) - earlier_panels(above, u, start, is_upper=True)
        (corner,) = repeat(next_row, rows, build.narrow(rest, 2, start, rows))
        own, (row, column) = substitute(transposed(corner), rest, is_unit=False), grid(rest)
        own = build.update(own, [(0, 1), (0, 1), (start, 1)], corner)
        return [with_rows(u, start, (column >= row + start).where(own, 0))]

    with no_grad():
        u = transposed(panels.padded_square(a, count * rows))
        (u,) = (
            repeat(next_row, rows, u) if count == 1 else repeat(next_panel, count, u, stride=rows)
        )
        lower = transposed(build.take(u, [(0, 1)] * 3, (a.shape[0], size, size)))
    return Custom(_cholesky_rule, lower.detach(), a)


def _cholesky_rule(g: UOp, lower: UOp, a: UOp) -> list[UOp]:
    """It is symmetric, as for a matrix that stays so."""
    (row, column), upper = grid(a), transposed(lower)
    mixed = product(upper, (row >= column).where(g, 0))
    share = (row >= column).where(mixed, transposed(mixed)) * 0.5
    for _ in range(2):
        share = transposed(solve_triangular(upper, share, is_upper=True))
    return [share]
