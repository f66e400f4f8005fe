"""LU with partial pivoting, and the solves and determinants that follow from it.

It is Crout's order. Rows stay where they are until the end, and a mask says which have not been a
pivot yet. Gradients do not pass through the steps: each result has a rule of its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from tinygrad.config import no_grad
from tinygrad.dtype import BOOL, index_dtype
from tinygrad.numerics import panels
from tinygrad.numerics.panels import earlier_panels, earlier_rows, filled_like, repeat, with_rows
from tinygrad.numerics.singularity import is_singular
from tinygrad.numerics.triangular import solve_triangular, substitute
from tinygrad.uop import build, composite, floats
from tinygrad.uop.custom import Custom
from tinygrad.uop.matrices import diagonal, grid, product, transposed, upper
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import Op


class Factors(NamedTuple):
    lu: UOp  # both triangles, but for the lower one's diagonal of ones
    order: UOp  # a column: the row of the matrix that each of theirs is

    @property
    def is_singular(self) -> UOp:
        row, column = grid(self.lu)
        lower = (row > column).where(self.lu, row.eq(column).cast(self.lu.dtype))
        return is_singular(lower, upper(self.lu))

    @property
    def sign(self) -> UOp:
        """Of the order."""
        row, column = grid(self.lu)
        is_inverted = (row < column) & (self.order > transposed(self.order))
        count = build.total(is_inverted.cast(self.order.dtype), [1, 2])
        return (count & 1).eq(0).where(self.lu.like(1), -1)


def _columns_at(x: UOp, order: UOp) -> UOp:
    return panels.picked(x, transposed(order), 2)


def _panel(columns: UOp, is_free: UOp, order: UOp) -> Sequence[UOp]:
    """The columns of L as rows, their block of U, which rows are still free, and the pivots."""
    batch, count, _ = columns.shape

    def step(j: UOp, lt: UOp, u: UOp, is_free: UOp, order: UOp) -> list[UOp]:
        rest = build.narrow(lt, 1, j, 1) - earlier_rows(build.narrow(u, 2, j, 1), lt, j)
        best = composite.position_of_best(is_free.where(rest.apply(Op.ABS), -1), Op.MAX, (2,))
        pivot, crossed = (_columns_at(x, best) for x in (rest, lt))
        of_u = grid(u)[1].eq(j).where(pivot, transposed(crossed) - earlier_rows(crossed, u, j))
        of_l = (is_free & pivot.ne(0)).where(rest / pivot, 0)
        is_free &= grid(lt)[1].ne(best)
        return [with_rows(lt, j, of_l), with_rows(u, j, of_u), is_free, with_rows(order, j, best)]

    return repeat(step, count, columns, filled_like(columns, (batch, count, count)), is_free, order)


@no_grad()
def factor(matrix: UOp) -> Factors:
    count, rows = panels.panels_of(size := matrix.shape[1])
    a = panels.padded_square(matrix, count * rows)
    batch, padded, _ = a.shape
    is_free = filled_like(a, (batch, 1, padded), 1).cast(BOOL)
    order = filled_like(a, (batch, padded, 1)).cast(index_dtype(padded))

    def step(start: UOp, lt: UOp, u: UOp, is_free: UOp, order: UOp) -> list[UOp]:
        above = transposed(build.narrow(u, 2, start, rows))
        rest = build.narrow(lt, 1, start, rows) - earlier_panels(above, lt, start)
        own, corner, is_free, pivots = _panel(rest, is_free, build.narrow(order, 1, start, rows))
        left = transposed(_columns_at(lt := with_rows(lt, start, own), pivots))
        rest = panels.picked(a, pivots, 1) - earlier_panels(left, u, start, is_upper=True)
        of_u = substitute(build.narrow(left, 2, start, rows), rest, is_unit=True)
        of_u = build.update(of_u, [(0, 1), (0, 1), (start, 1)], corner)
        return [lt, with_rows(u, start, of_u), is_free, with_rows(order, start, pivots)]

    if count == 1:
        lt, u, _, order = _panel(transposed(a), is_free, order)
    else:
        state = transposed(a), filled_like(a, a.shape), is_free, order
        lt, u, _, order = repeat(step, count, *state, stride=rows)
    row, column = grid(a)
    lu = (row > column).where(transposed(_columns_at(lt, order)), u)
    return Factors(build.take(lu, [(0, 1)] * 3, matrix.shape), build.narrow(order, 1, 0, size))


def solve(a: UOp, b: UOp, factors: Factors, is_transposed: bool = False) -> UOp:
    """x with a @ x = b, or a.T @ x = b."""
    lu, order = factors
    with no_grad():
        if is_transposed:
            x = solve_triangular(transposed(lu), b, is_upper=False)
            x = solve_triangular(transposed(lu), x, is_upper=True, is_unit=True)
            x = panels.picked(x, build.argsort(order, 1, False, order.shape[1]), 1)
        else:
            x = solve_triangular(lu, panels.picked(b, order, 1), is_upper=False, is_unit=True)
            x = solve_triangular(lu, x, is_upper=True)
    return Custom(partial(_solve_rule, is_transposed), x.detach(), a, b, lu, order)


def _solve_rule(is_transposed: bool, g: UOp, x: UOp, a: UOp, b: UOp, *factors: UOp) -> list[UOp]:
    of_b = solve(a, g, Factors(*factors), not is_transposed)
    of_a = -product(of_b, transposed(x))
    return [transposed(of_a) if is_transposed else of_a, of_b]


def inverse(a: UOp, factors: Factors) -> UOp:
    return solve(a, panels.identity(a, *a.shape[1:]), factors)


def _product_of_pivots(factors: Factors) -> UOp:
    return factors.sign * build.reduce(diagonal(factors.lu), Op.MUL, [2])


def determinant(a: UOp, factors: Factors) -> UOp:
    return Custom(_determinant_rule, _product_of_pivots(factors).detach(), a, *factors)


def _determinant_rule(g: UOp, y: UOp, a: UOp, lu: UOp, order: UOp) -> list[UOp]:
    """A pivot of 0 becomes a tiny one, which then cancels between the two factors."""
    (row, column), top = grid(lu), build.reduce(lu.apply(Op.ABS), Op.MAX, [1, 2])
    tiny = top.eq(0).where(1, top) * panels.epsilon(lu) ** 2
    nearby = Factors((row.eq(column) & lu.eq(0)).where(tiny, lu).detach(), order)
    return [g * determinant(a, nearby) * transposed(inverse(a, nearby))]


def log_determinant(a: UOp, factors: Factors) -> tuple[UOp, UOp]:
    """Its sign, and the logarithm of its size."""
    pivots = diagonal(factors.lu)
    sign = factors.sign * build.reduce(floats.sign(pivots), Op.MUL, [2])
    size = build.total(pivots.apply(Op.ABS).log(), [2])
    return sign.detach(), Custom(_log_determinant_rule, size.detach(), a, *factors)


def _log_determinant_rule(g: UOp, y: UOp, a: UOp, *factors: UOp) -> list[UOp]:
    return [g * transposed(inverse(a, Factors(*factors)))]
