"""Derivatives of the scatters that combine by product, maximum or minimum.

Each place of the result combines one element of the base with the values that are sent to it. So
each rule is that of a reduction, with `collect` for the sum over a group and `spread` for its
broadcast, and costs O(elements).
"""

from __future__ import annotations

from tinygrad.dtype import index_dtype, widened
from tinygrad.uop import build
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import Op


class _Groups:
    """Which values meet in each place of a scatter's result."""

    def __init__(self, scatter: UOp) -> None:
        self.index, self.axis = scatter.src[1], scatter.arg[0]

    def collect(self, base: UOp, values: UOp, combiner: Op = Op.ADD) -> UOp:
        return build.scatter(base, self.index, values, self.axis, combiner)

    def count(self, in_base: UOp, in_values: UOp) -> UOp:
        dtype = index_dtype(self.index.shape[self.axis] + 1)
        return self.collect(in_base.cast(dtype), in_values.cast(dtype))

    def spread(self, per_place: UOp) -> UOp:
        return build.gather(per_place, self.index, self.axis)


def combining_scatter(g: UOp, y: UOp, base: UOp, values: UOp) -> tuple[UOp, None, UOp]:
    """The shares of the base, the index and the values."""
    rule = _product if y.arg[1] is Op.MUL else _extremum
    of_base, of_values = rule(_Groups(y), g, y, base, values)
    return of_base, None, of_values


def _extremum(groups: _Groups, g: UOp, y: UOp, base: UOp, values: UOp) -> tuple[UOp, UOp]:
    """The winners split the gradient. A NaN beats every number."""
    base_wins = base.eq(y) | base.ne(base)
    value_wins = values.eq(groups.spread(y)) | values.ne(values)
    wide = widened(g.dtype)
    share = (g.cast(wide) / groups.count(base_wins, value_wins).cast(wide)).cast(g.dtype)
    return base_wins.where(share, 0), value_wins.where(groups.spread(share), 0)


def _product(groups: _Groups, g: UOp, y: UOp, base: UOp, values: UOp) -> tuple[UOp, UOp]:
    """Each factor gets the product of the others, without dividing by a zero."""
    zeros = groups.count(base.eq(0), values.eq(0))
    rest = groups.collect(base.eq(0).where(1, base), values.eq(0).where(1, values), Op.MUL)
    zeros_sum = groups.collect(base.eq(0).where(base, 0), values.eq(0).where(values, 0))
    per_place = (g * y, g * rest, zeros, zeros_sum)
    return _others(base, *per_place), _others(values, *map(groups.spread, per_place))


def _others(x: UOp, whole: UOp, rest: UOp, zeros: UOp, zeros_sum: UOp) -> UOp:
    # Of two zeros, each has the other as a factor. Written so, it keeps its own derivative.
    other_zeros = zeros.eq(1).where(1, zeros.eq(2).where(zeros_sum - x, 0))
    return x.eq(0).where(rest * other_zeros, whole / x.eq(0).where(1, x))
