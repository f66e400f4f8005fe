"""The derivatives of scans and of products. None divides, so all orders are right at zeros."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tinygrad.dtype import widened
from tinygrad.uop import build, composite
from tinygrad.uop.node import UOp, const
from tinygrad.uop.ops import Op


def _padded(x: UOp, axis: int, before: int, after: int, fill: float) -> UOp:
    later_axes = len(x.shape) - axis - 1
    return build.pad(x, [(before, after), *[(0, 0)] * later_axes], fill)


def _products_before(x: UOp, axis: int) -> UOp:
    return _padded(build.scan(x, Op.MUL, axis), axis, 1, -1, 1)


def products_of_others(x: UOp, axes: Sequence[int]) -> UOp:
    """For each element, the product of all the others along `axes`."""
    result = x.like(1)
    for axis in axes:
        after = build.flip(_products_before(build.flip(x, [axis]), axis), [axis])
        result = result * _products_before(x, axis) * after
        x = build.reduce(x, Op.MUL, [axis])
    return result


def _times(a: UOp, b: UOp) -> UOp:
    """A product in which 0 wins over inf and NaN: what lies behind a zero does not matter."""
    product = a * b
    return (product.ne(product) & (a.eq(0) | b.eq(0))).where(0, product)


def _carried_back(g: UOp, factors: UOp, axis: int) -> UOp:
    """s[i] = g[i] + factors[i] * s[i + 1], for one factor fewer than elements.

    Each round doubles the distance from which an element has gathered its terms.
    """
    distance = 1
    while distance < g.shape[axis]:
        g = g + _padded(_times(factors, _padded(g, axis, -distance, 0, 0)), axis, 0, distance, 0)
        if 2 * distance < g.shape[axis]:
            earlier = _padded(factors, axis, 0, -distance, 0)
            factors = _times(earlier, _padded(factors, axis, -distance, 0, 0))
        distance *= 2
    return g


def _running_product(g: UOp, y: UOp, x: UOp, axis: int) -> UOp:
    before = _padded(y, axis, 1, -1, 1)
    after = _carried_back(g, _padded(x, axis, -1, 0, 0), axis)
    return _times(before, after)


def _running_logsumexp(g: UOp, y: UOp, x: UOp, axis: int) -> UOp:
    """Every exponent is at most 0, so nothing overflows."""
    total = y.eq(-math.inf).where(0, y)
    kept = (_padded(y, axis, 0, -1, 0) - _padded(total, axis, -1, 0, 0)).exp()
    return _times((x - total).exp(), _carried_back(g, kept, axis))


def scan_rule(g: UOp, y: UOp, x: UOp) -> Sequence[UOp]:
    combiner, axis = y.arg
    if combiner is Op.ADD or x.shape[axis] == 0:
        return [build.flip(build.scan(build.flip(g, [axis]), Op.ADD, axis), [axis])]
    if combiner is Op.MUL:
        return [_running_product(g, y, x, axis)]
    if combiner is Op.LOGADDEXP:
        return [_running_logsumexp(g, y, x, axis)]
    wide = widened(g.dtype)
    zeros, winners = build.expand(const(0, wide), x.shape), composite.latest_best(x, y, axis)
    return [build.scatter(zeros, winners, g.cast(wide), axis, Op.ADD).cast(g.dtype)]
