"""Means and variances that are exact on constant data, and accurate however large the mean is.

A float sum is off by a few units in its last place. Beside a large mean that may be more than the
spread, so `x - mean(x)` would be mostly error. This is the corrected two-pass algorithm (Chan,
Golub and LeVeque, 1983): the pass that sums the squares also sums the gaps to a rough mean, and so
measures its error. The reductions of each pass share one kernel.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tinygrad.dtype import SIGNED
from tinygrad.uop import build
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import Op


def _within_range(rough: UOp, x: UOp, axes: Sequence[int]) -> UOp:
    """A rough mean, moved between the extremes of `x`. That of equal values is then exact.

    Floats of one sign are ordered as their bits are, which are quicker to compare. Where the signs
    differ, the spread is no smaller than the mean, and the rough one will do.
    """
    words = x.bitcast(SIGNED[x.dtype.itemsize])
    low, high = (build.reduce(words, combiner, axes) for combiner in (Op.MIN, Op.MAX))
    moved = rough.bitcast(words.dtype).apply(Op.MAX, low).apply(Op.MIN, high).bitcast(x.dtype)
    return (low.apply(Op.XOR, high) < 0).where(rough, moved)


class Moments:
    """Of float32 or float64 values along `axes`. Each formula holds for any fixed pivot."""

    def __init__(self, x: UOp, axes: Sequence[int]) -> None:
        self._axes, self.count = axes, math.prod(x.shape[axis] for axis in axes)
        self._rough = build.mean(x, axes)
        self._pivot = _within_range(self._rough, x, axes).detach()
        self._gaps = x - self._pivot
        self._excess = build.total(self._gaps, axes)
        self._offset = self._excess / self.count

    def mean(self) -> UOp:
        is_finite = self._offset.apply(Op.ABS) < math.inf
        return is_finite.where(self._pivot + self._offset, self._rough)

    def centred(self) -> UOp:
        """The values less their mean, which is not rounded first."""
        return self._gaps - self._offset

    def squares(self) -> UOp:
        """The sum of the squares of `centred`."""
        total = build.total(self._gaps * self._gaps, self._axes)
        corrected = total.eq(math.inf).where(total, total - self._excess * self._offset)
        return (corrected < 0).where(0, corrected)

    def inverse_deviation(self, eps: UOp) -> UOp:
        return 1 / (self.squares() / self.count + eps).sqrt()


def near_zero(x: UOp, axes: Sequence[int]) -> UOp:
    """Large integers less what they have in common, so that a float keeps their differences."""
    if not x.dtype.is_int or x.dtype.itemsize < 4:
        return x
    low, high = (build.reduce(x, combiner, axes) for combiner in (Op.MIN, Op.MAX))
    return x - low.apply(Op.MAX, 0).apply(Op.MIN, high)
