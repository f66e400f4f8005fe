"""Ops along axes: reductions, softmax, running sums and sorting."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Self

from tinygrad.dtype import BOOL, DTypeLike, as_float, sum_dtype, to_dtype, widened
from tinygrad.errors import ShapeError
from tinygrad.tensor.arguments import Axes, either_spelling, integer, many_axes, one_axis
from tinygrad.tensor.functions import Functions
from tinygrad.uop import build, composite
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import Op

Formula = Callable[[UOp, tuple[int, ...]], UOp]


def _count(x: UOp, axes: tuple[int, ...]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def accumulated(x: UOp, count: int, dtype: DTypeLike | None, formula: Callable[[UOp], UOp]) -> UOp:
    """`formula` in the type in which `count` elements add up, then in the type of the result."""
    if dtype is not None:
        wanted = to_dtype(dtype)
        return formula(x.cast(wanted).cast(widened(wanted))).cast(wanted)
    result = formula(x.cast(sum_dtype(x.dtype, count)))
    return result.cast(x.dtype) if x.dtype.is_float else result


def _in_float(formula: Formula) -> Formula:
    return lambda x, axes: formula(x.cast(widened(as_float(x.dtype))), axes).cast(as_float(x.dtype))


def _variance(x: UOp, axes: tuple[int, ...], correction: float) -> UOp:
    centred = x - build.mean(x, axes)
    return build.total(centred * centred, axes) / max(0, _count(x, axes) - correction)


def _deviation(variance: UOp) -> UOp:
    """A square root whose gradient at 0 is 0."""
    is_zero = variance.eq(0)
    return is_zero.where(0, is_zero.where(1, variance).sqrt())


def _logsumexp(x: UOp, axes: tuple[int, ...]) -> UOp:
    top = build.reduce(x.detach(), Op.MAX, axes)
    top = top.apply(Op.ABS).eq(math.inf).where(0, top)
    return build.total((x - top).exp(), axes).log() + top


class Reductions(Functions):
    def _reduce(
        self, op: str, axis: Axes, keepdim: bool, formula: Formula, needs_elements: bool = False
    ) -> Self:
        axes = tuple(sorted(many_axes(op, axis, self.shape)))
        if needs_elements and not _count(self._node, axes):
            raise ShapeError(f"{op}: there are no elements along axis {axis} of {self.shape}")
        result = formula(self._value, axes)
        shape = (
            result.shape
            if keepdim
            else tuple(n for a, n in enumerate(result.shape) if a not in axes)
        )
        return self._of(build.reshape(result, shape))

    @either_spelling
    def sum(self, axis: Axes = None, keepdim: bool = False, dtype: DTypeLike | None = None) -> Self:
        return self._reduce(
            "sum",
            axis,
            keepdim,
            lambda x, axes: accumulated(x, _count(x, axes), dtype, lambda y: build.total(y, axes)),
        )

    @either_spelling
    def prod(
        self, axis: Axes = None, keepdim: bool = False, dtype: DTypeLike | None = None
    ) -> Self:
        return self._reduce(
            "prod",
            axis,
            keepdim,
            lambda x, axes: accumulated(x, 1, dtype, lambda y: build.reduce(y, Op.MUL, axes)),
        )

    @either_spelling
    def max(self, axis: Axes = None, keepdim: bool = False) -> Self:
        return self._reduce(
            "max", axis, keepdim, lambda x, axes: build.reduce(x, Op.MAX, axes), True
        )

    @either_spelling
    def min(self, axis: Axes = None, keepdim: bool = False) -> Self:
        return self._reduce(
            "min", axis, keepdim, lambda x, axes: build.reduce(x, Op.MIN, axes), True
        )

    @either_spelling
    def any(self, axis: Axes = None, keepdim: bool = False) -> Self:
        return self._reduce(
            "any", axis, keepdim, lambda x, axes: build.reduce(x.cast(BOOL), Op.MAX, axes)
        )

    @either_spelling
    def all(self, axis: Axes = None, keepdim: bool = False) -> Self:
        return self._reduce(
            "all", axis, keepdim, lambda x, axes: build.reduce(x.cast(BOOL), Op.MIN, axes)
        )

    @either_spelling
    def argmax(self, axis: Axes = None, keepdim: bool = False) -> Self:
        """The first position of the largest element. With no axis, in the flattened tensor."""
        return self._reduce(
            "argmax",
            axis,
            keepdim,
            lambda x, axes: composite.position_of_best(x, Op.MAX, axes),
            True,
        )

    @either_spelling
    def argmin(self, axis: Axes = None, keepdim: bool = False) -> Self:
        return self._reduce(
            "argmin",
            axis,
            keepdim,
            lambda x, axes: composite.position_of_best(x, Op.MIN, axes),
            True,
        )

    @either_spelling
    def mean(self, axis: Axes = None, keepdim: bool = False) -> Self:
        return self._reduce("mean", axis, keepdim, _in_float(build.mean))

    @either_spelling
    def var(self, axis: Axes = None, keepdim: bool = False, correction: float = 1) -> Self:
        return self._reduce(
            "var", axis, keepdim, _in_float(lambda x, axes: _variance(x, axes, correction))
        )

    @either_spelling
    def std(self, axis: Axes = None, keepdim: bool = False, correction: float = 1) -> Self:
        return self._reduce(
            "std",
            axis,
            keepdim,
            _in_float(lambda x, axes: _deviation(_variance(x, axes, correction))),
        )

    @either_spelling
    def logsumexp(self, axis: Axes = None, keepdim: bool = False) -> Self:
        return self._reduce("logsumexp", axis, keepdim, _in_float(_logsumexp))

    def _along(self, op: str, axis: Axes, dtype: DTypeLike | None) -> Self:
        axes = tuple(sorted(many_axes(op, axis, self.shape)))
        return self.cast(dtype or self.dtype)._in_float(lambda x: composite.call(op, x, axes=axes))

    @either_spelling
    def softmax(self, axis: Axes = -1, dtype: DTypeLike | None = None) -> Self:
        return self._along("softmax", axis, dtype)

    @either_spelling
    def log_softmax(self, axis: Axes = -1, dtype: DTypeLike | None = None) -> Self:
        return self._along("log_softmax", axis, dtype)

    def _with_an_axis(self, op: str, axis: int) -> tuple[UOp, int]:
        return build.reshape(self._value, self.shape or (1,)), one_axis(op, axis, self.shape)

    @either_spelling
    def cumsum(self, axis: int = 0, dtype: DTypeLike | None = None) -> Self:
        x, axis = self._with_an_axis("cumsum", axis)
        result = accumulated(x, x.shape[axis], dtype, lambda y: build.scan(y, Op.ADD, axis))
        return self._of(build.reshape(result, self.shape))

    def _sorted(
        self, op: str, dim: int, descending: bool, count: int | None = None
    ) -> tuple[Self, Self]:
        x, axis = self._with_an_axis(op, dim)
        count = x.shape[axis] if count is None else integer(op, count, "k")
        if not 0 <= count <= x.shape[axis]:
            raise ShapeError(f"{op}: cannot take {count} elements along axis {dim} of {self.shape}")
        order = build.argsort(x, axis, bool(descending), count)
        shape = order.shape if self.shape else ()
        return self._of(build.reshape(build.gather(x, order, axis), shape)), self._of(
            build.reshape(order, shape)
        )

    @either_spelling
    def sort(self, dim: int = -1, descending: bool = False) -> tuple[Self, Self]:
        """The values in order, and where they came from. It is stable, and NaN is largest."""
        return self._sorted("sort", dim, descending)

    @either_spelling
    def argsort(self, dim: int = -1, descending: bool = False) -> Self:
        return self._sorted("argsort", dim, descending)[1]

    @either_spelling
    def topk(
        self, k: int, dim: int = -1, largest: bool = True, sorted_: bool = True
    ) -> tuple[Self, Self]:
        """The `k` largest values and where they came from, always in order."""
        return self._sorted("topk", dim, largest, k)
