"""Whether the product of two triangles is singular, to within the rounding error of finding them.

A pivot that should be 0 holds rounding errors instead, which earlier steps may have magnified. So
where a pivot is small, one step of inverse iteration finds the nearest null vectors x and y, and
y @ lower @ upper @ x is held against the error of that sum.
"""

from __future__ import annotations

from tinygrad.config import no_grad
from tinygrad.dtype import BOOL
from tinygrad.numerics import panels
from tinygrad.numerics.triangular import solve_triangular
from tinygrad.uop import build, floats
from tinygrad.uop.loop import Loop
from tinygrad.uop.matrices import diagonal, grid, transposed
from tinygrad.uop.node import UOp, const
from tinygrad.uop.ops import Op

SMALL = 1 / 8  # of the terms that a pivot is left from
MARGIN = 4  # times the typical error


@no_grad()
def is_singular(lower: UOp, upper: UOp) -> UOp:
    """For each matrix. One that holds a NaN is not, so that the NaN shows."""
    terms = (transposed(lower) * upper).apply(Op.ABS)
    pivots, sums = diagonal(terms), build.total(terms, [1])
    has_zero = build.reduce(diagonal(upper).eq(0), Op.MAX, [2])
    if not upper.size:
        return has_zero
    loop, is_small = Loop(None), build.reduce(pivots < sums * SMALL, Op.MAX, range(3))
    goes_on, found = map(loop.carry, (build.reshape(is_small, ()), has_zero))
    # What depends on no carry would be computed before the loop, and so always.
    lower, upper = (goes_on.where(x, 0) for x in (lower, upper))
    loop.nexts = {goes_on: const(False, BOOL), found: found | _is_lost(lower, upper)}
    return loop.close().lasts[found]


def _is_lost(lower: UOp, upper: UOp) -> UOp:
    def solved(lower: UOp, upper: UOp, b: UOp) -> UOp:
        return solve_triangular(upper, solve_triangular(lower, b, is_upper=False), is_upper=True)

    column = panels.filled_like(upper, (*upper.shape[:2], 1))
    x = solved(lower, upper, column + (grid(column)[0] + 1).cast(upper.dtype).apply(Op.SIN))
    unit = x / build.reduce(x.apply(Op.ABS), Op.MAX, [1])
    dual = unit / build.total(unit * x, [1])  # which makes the sum 1
    y = solved(transposed(upper), transposed(lower), dual)
    left, right = transposed(lower * y), upper * transposed(x)
    variance = build.total(build.total(left * left, [2]) * build.total(right * right, [2]), [1])
    return floats.is_finite(variance) & (variance * (MARGIN * panels.epsilon(x)) ** 2 >= 1)
