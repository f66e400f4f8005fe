"""Reductions over any set of axes, and softmax."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Self

from tinygrad.dtype import BOOL, DType, DTypeLike, as_float, widened
from tinygrad.errors import DTypeError, ShapeError
from tinygrad.tensor.arguments import Axes, either_spelling, many_axes
from tinygrad.tensor.base import Base
from tinygrad.tensor.convert import flag, known_dtype, real
from tinygrad.tensor.scans import accumulated
from tinygrad.uop import build, composite
from tinygrad.uop.moments import Moments, near_zero
from tinygrad.uop.node import UOp, scalar
from tinygrad.uop.ops import Op
from tinygrad.uop.watched import no_nan

Formula = Callable[[UOp, tuple[int, ...]], UOp]


def _count(x: UOp, axes: tuple[int, ...]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _in_float(formula: Formula) -> Formula:
    return lambda x, axes: formula(x.cast(widened(as_float(x.dtype))), axes).cast(as_float(x.dtype))


def _mean(x: UOp, axes: tuple[int, ...]) -> UOp:
    """Integers add up exactly, unless they have 64 bits and so might overflow."""
    if x.dtype.is_float or x.dtype.itemsize == 8:
        return _in_float(build.mean)(x, axes)
    dtype, count = as_float(x.dtype), _count(x, axes)
    total = accumulated("mean", x, count, None, lambda y: build.total(y, axes))
    return (total.cast(widened(dtype)) / count).cast(dtype)


def _variance(x: UOp, axes: tuple[int, ...], correction: float) -> UOp:
    freedom = x.like(_count(x, axes)) - scalar(correction, x.dtype)
    return Moments(x, axes).squares() / freedom.apply(Op.MAX, 0)


def _deviation(variance: UOp) -> UOp:
    """A square root whose gradient at 0 is 0."""
    is_zero = variance.eq(0)
    return is_zero.where(0, is_zero.where(1, variance).sqrt())


def _logsumexp(x: UOp, axes: tuple[int, ...]) -> UOp:
    top = build.reduce(x.detach(), Op.MAX, axes)
    top = top.apply(Op.ABS).eq(math.inf).where(0, top)
    return build.total((x - top).exp(), axes).log() + top


def _combined(combiner: Op, dtype: DType | None = None) -> Formula:
    return lambda x, axes: build.reduce(x.cast(dtype or x.dtype), combiner, axes)


def _position(combiner: Op) -> Formula:
    return lambda x, axes: composite.position_of_best(no_nan(x), combiner, axes)


class Reductions(Base):
    def _reduce(
        self, op: str, axis: Axes, keepdim: bool, formula: Formula, needs_elements: bool = False
    ) -> Self:
        axes = tuple(sorted(many_axes(op, axis, self.shape)))
        if needs_elements and not _count(self._node, axes):
            raise ShapeError(f"{op}: there are no elements along axis {axis} of {self.shape}")
        result = formula(self._value, axes)
        if not flag(op, keepdim, "keepdim"):
            kept = tuple(size for axis, size in enumerate(result.shape) if axis not in axes)
            result = build.reshape(result, kept)
        return self._of(result)

    def _as_float(self, op: str, dtype: DTypeLike | None) -> Self:
        if dtype is None:
            return self
        if not (wanted := known_dtype(op, dtype)).is_float:
            raise DTypeError(f"{op}: expected a float dtype, got {wanted}")
        return self.cast(wanted)

    @either_spelling
    def sum(self, axis: Axes = None, keepdim: bool = False, dtype: DTypeLike | None = None) -> Self:
        """The sum over the axes, by default all. 16-bit floats add up in float32.

        Ints and bools give int64, or int32 if their count proves that it holds any total. uint64
        stays as it is.

        >>> Tensor([[1, 2], [3, 4]]).sum(0).tolist()
        [4, 6]
        """

        def formula(x: UOp, axes: tuple[int, ...]) -> UOp:
            return accumulated("sum", x, _count(x, axes), dtype, lambda y: build.total(y, axes))

        return self._reduce("sum", axis, keepdim, formula)

    @either_spelling
    def prod(
        self, axis: Axes = None, keepdim: bool = False, dtype: DTypeLike | None = None
    ) -> Self:
        """The product over the axes. That of integers has 64 bits.

        >>> Tensor([[1, 2], [3, 4]]).prod(1).tolist()
        [2, 12]
        """

        def formula(x: UOp, axes: tuple[int, ...]) -> UOp:
            return accumulated("prod", x, None, dtype, lambda y: build.reduce(y, Op.MUL, axes))

        return self._reduce("prod", axis, keepdim, formula)

    @either_spelling
    def max(self, axis: Axes = None, keepdim: bool = False) -> Self:
        """The largest value, or NaN if there is one. Equal values share the gradient.

        >>> Tensor([[1, 2], [3, 4]]).max(1, keepdim=True).tolist()
        [[2], [4]]
        """
        return self._reduce("max", axis, keepdim, _combined(Op.MAX), needs_elements=True)

    @either_spelling
    def min(self, axis: Axes = None, keepdim: bool = False) -> Self:
        """The smallest value, or NaN if there is one. Equal values share the gradient.

        >>> Tensor([[1, 2], [3, 4]]).min().item()
        1
        """
        return self._reduce("min", axis, keepdim, _combined(Op.MIN), needs_elements=True)

    @either_spelling
    def any(self, axis: Axes = None, keepdim: bool = False) -> Self:
        """Whether some element is not zero.

        >>> Tensor([[0, 1], [0, 0]]).any(1).tolist()
        [True, False]
        """
        return self._reduce("any", axis, keepdim, _combined(Op.MAX, BOOL))

    @either_spelling
    def all(self, axis: Axes = None, keepdim: bool = False) -> Self:
        """Whether no element is zero.

        >>> Tensor([[0, 1], [1, 1]]).all(1).tolist()
        [False, True]
        """
        return self._reduce("all", axis, keepdim, _combined(Op.MIN, BOOL))

    @either_spelling
    def argmax(self, axis: Axes = None, keepdim: bool = False) -> Self:
        """The first position of the largest element. With no axis, in the flattened tensor.

        >>> Tensor([1, 5, 5]).argmax().item()
        1
        """
        return self._reduce("argmax", axis, keepdim, _position(Op.MAX), needs_elements=True)

    @either_spelling
    def argmin(self, axis: Axes = None, keepdim: bool = False) -> Self:
        """The first position of the smallest element. With no axis, in the flattened tensor.

        >>> Tensor([4, 1, 1]).argmin().item()
        1
        """
        return self._reduce("argmin", axis, keepdim, _position(Op.MIN), needs_elements=True)

    @either_spelling
    def mean(
        self, axis: Axes = None, keepdim: bool = False, dtype: DTypeLike | None = None
    ) -> Self:
        """The average, as a float.

        >>> Tensor([[1, 2], [3, 4]]).mean(1).tolist()
        [1.5, 3.5]
        """
        return self._as_float("mean", dtype)._reduce("mean", axis, keepdim, _mean)

    def _spread(self, op: str, axis: Axes, keepdim: bool, correction: float, root: bool) -> Self:
        def formula(x: UOp, axes: tuple[int, ...]) -> UOp:
            variance = _variance(x, axes, real(op, correction, "correction"))
            return _deviation(variance) if root else variance

        return self._reduce(
            op, axis, keepdim, lambda x, axes: _in_float(formula)(near_zero(x, axes), axes)
        )

    def _centre(self, op: str, axis: Axes, keepdim: bool) -> Self:
        """The mean that `_spread` finds on its way, which is more accurate than a plain one."""
        refined = _in_float(lambda x, axes: Moments(x, axes).mean())
        return self._reduce(op, axis, keepdim, refined if self.dtype.is_float else _mean)

    @either_spelling
    def var(self, axis: Axes = None, keepdim: bool = False, correction: float = 1) -> Self:
        """The sum of squared distances from the mean, over their count minus `correction`.

        >>> Tensor([1.0, 3.0, 5.0]).var().item()
        4.0
        """
        return self._spread("var", axis, keepdim, correction, root=False)

    @either_spelling
    def std(self, axis: Axes = None, keepdim: bool = False, correction: float = 1) -> Self:
        """The square root of `var`.

        >>> Tensor([1.0, 3.0, 5.0]).std().item()
        2.0
        """
        return self._spread("std", axis, keepdim, correction, root=True)

    @either_spelling
    def var_mean(
        self, axis: Axes = None, keepdim: bool = False, correction: float = 1
    ) -> tuple[Self, Self]:
        """Both `var` and `mean`.

        >>> [t.item() for t in Tensor([1.0, 3.0, 5.0]).var_mean()]
        [4.0, 3.0]
        """
        variance = self._spread("var_mean", axis, keepdim, correction, root=False)
        return variance, self._centre("var_mean", axis, keepdim)

    @either_spelling
    def std_mean(
        self, axis: Axes = None, keepdim: bool = False, correction: float = 1
    ) -> tuple[Self, Self]:
        """Both `std` and `mean`.

        >>> [t.item() for t in Tensor([1.0, 3.0, 5.0]).std_mean()]
        [2.0, 3.0]
        """
        deviation = self._spread("std_mean", axis, keepdim, correction, root=True)
        return deviation, self._centre("std_mean", axis, keepdim)

    @either_spelling
    def logsumexp(self, axis: Axes = None, keepdim: bool = False) -> Self:
        """`log(sum(exp(self)))`, without overflow.

        >>> Tensor([[0.0, 0.0], [1000.0, 0.0]]).logsumexp(1).numpy()
        array([   0.6931, 1000.    ], dtype=float32)
        """
        return self._reduce("logsumexp", axis, keepdim, _in_float(_logsumexp))

    def _along(
        self, op: str, axis: Axes, dtype: DTypeLike | None, body: Callable[..., UOp]
    ) -> Self:
        axes = tuple(sorted(many_axes(op, axis, self.shape)))
        return self._as_float(op, dtype)._in_float(lambda x: body(x, axes=axes))

    @either_spelling
    def softmax(self, axis: Axes = -1, dtype: DTypeLike | None = None) -> Self:
        """`exp(self)`, scaled to add up to 1 along the axes.

        >>> Tensor([1.0, 2.0]).softmax().numpy()
        array([0.2689, 0.7311], dtype=float32)
        """
        return self._along("softmax", axis, dtype, composite.softmax)

    @either_spelling
    def softmin(self, axis: Axes = -1, dtype: DTypeLike | None = None) -> Self:
        """The softmax of `-self`.

        >>> Tensor([1.0, 2.0]).softmin().numpy()
        array([0.7311, 0.2689], dtype=float32)
        """
        return self._along("softmin", axis, dtype, lambda x, axes: composite.softmax(-x, axes=axes))

    @either_spelling
    def log_softmax(self, axis: Axes = -1, dtype: DTypeLike | None = None) -> Self:
        """The logarithm of `softmax`, precise where that is tiny.

        >>> Tensor([1.0, 2.0]).log_softmax().numpy()
        array([-1.3133, -0.3133], dtype=float32)
        """
        return self._along("log_softmax", axis, dtype, composite.log_softmax)
