"""Ops that follow the order along one axis: running totals, and sorting."""

from __future__ import annotations

from collections.abc import Callable
from typing import Self

from tinygrad.dtype import DTypeLike, as_float, sum_dtype, widened
from tinygrad.errors import ShapeError
from tinygrad.tensor.arguments import either_spelling, integer, one_axis
from tinygrad.tensor.base import Base
from tinygrad.tensor.convert import flag, known_dtype
from tinygrad.uop import build, composite
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import Op
from tinygrad.uop.symbol import bounds

MAX_TERMS = 2**63


def accumulated(
    op: str, x: UOp, count: int | None, dtype: DTypeLike | None, formula: Callable[[UOp], UOp]
) -> UOp:
    """`formula` in the type in which `count` elements add up, then in the type of the result.

    A product has no `count`: it gets the widest type.
    """
    if dtype is not None:
        wanted = known_dtype(op, dtype)
        return formula(x.cast(wanted).cast(widened(wanted))).cast(wanted)
    most = MAX_TERMS if count is None else bounds(count)[1]
    result = formula(x.cast(sum_dtype(x.dtype, most)))
    return result.cast(x.dtype) if x.dtype.is_float else result


class Scans(Base):
    def _in_own_shape(self, x: UOp) -> Self:
        return self._of(build.reshape(x, self.shape))

    def _with_an_axis(self, op: str, axis: int) -> tuple[UOp, int]:
        return build.reshape(self._value, self.shape or (1,)), one_axis(op, axis, self.shape)

    @either_spelling
    def cumsum(self, axis: int = 0, dtype: DTypeLike | None = None) -> Self:
        """The running sum along an axis, in the dtype that `sum` would have.

        >>> Tensor([1, 2, 3]).cumsum().tolist()
        [1, 3, 6]
        """
        x, axis = self._with_an_axis("cumsum", axis)
        result = accumulated(
            "cumsum", x, x.shape[axis], dtype, lambda y: build.scan(y, Op.ADD, axis)
        )
        return self._in_own_shape(result)

    @either_spelling
    def cumprod(self, axis: int = 0, dtype: DTypeLike | None = None) -> Self:
        """The running product along an axis. That of integers has 64 bits.

        >>> Tensor([2, 3, 4]).cumprod().tolist()
        [2, 6, 24]
        """
        x, axis = self._with_an_axis("cumprod", axis)
        result = accumulated("cumprod", x, None, dtype, lambda y: build.scan(y, Op.MUL, axis))
        return self._in_own_shape(result)

    @either_spelling
    def logcumsumexp(self, axis: int = 0) -> Self:
        """`log(cumsum(exp(self)))`, without overflow.

        >>> Tensor([0.0, 0.0, 1.0]).logcumsumexp().numpy()
        array([0.    , 0.6931, 1.5514], dtype=float32)
        """
        x, axis = self._with_an_axis("logcumsumexp", axis)
        dtype = as_float(x.dtype)
        result = build.scan(x.cast(widened(dtype)), Op.LOGADDEXP, axis).cast(dtype)
        return self._in_own_shape(result)

    def _running_best(self, op: str, combiner: Op, axis: int) -> tuple[Self, Self]:
        x, axis = self._with_an_axis(op, axis)
        best = build.scan(x, combiner, axis)
        return self._in_own_shape(best), self._in_own_shape(composite.latest_best(x, best, axis))

    @either_spelling
    def cummax(self, axis: int = 0) -> tuple[Self, Self]:
        """The running maximum, and where each value came from: the last of equal ones.

        >>> [t.tolist() for t in Tensor([1, 3, 2, 3]).cummax()]
        [[1, 3, 3, 3], [0, 1, 1, 3]]
        """
        return self._running_best("cummax", Op.MAX, axis)

    @either_spelling
    def cummin(self, axis: int = 0) -> tuple[Self, Self]:
        """The running minimum, and where each value came from: the last of equal ones.

        >>> [t.tolist() for t in Tensor([2, 3, 1, 4]).cummin()]
        [[2, 2, 1, 1], [0, 0, 2, 2]]
        """
        return self._running_best("cummin", Op.MIN, axis)

    def _sorted(
        self, op: str, dim: int, descending: bool, count: int | None = None
    ) -> tuple[Self, Self]:
        x, axis = self._with_an_axis(op, dim)
        count = x.shape[axis] if count is None else count
        if not 0 <= count <= x.shape[axis]:
            raise ShapeError(f"{op}: cannot take {count} elements along axis {dim} of {self.shape}")
        order = build.argsort(x, axis, descending, count)
        shape = order.shape if self.shape else ()
        values = build.gather(x, order, axis)
        return self._of(build.reshape(values, shape)), self._of(build.reshape(order, shape))

    @either_spelling
    def sort(self, dim: int = -1, descending: bool = False) -> tuple[Self, Self]:
        """The values in order, and where they came from. It is stable, and NaN is largest.

        >>> [t.tolist() for t in Tensor([30, 10, 20]).sort()]
        [[10, 20, 30], [1, 2, 0]]
        """
        return self._sorted("sort", dim, flag("sort", descending, "descending"))

    @either_spelling
    def argsort(self, dim: int = -1, descending: bool = False) -> Self:
        """The positions that put the values in order.

        >>> Tensor([30, 10, 20]).argsort(descending=True).tolist()
        [0, 2, 1]
        """
        return self._sorted("argsort", dim, flag("argsort", descending, "descending"))[1]

    @either_spelling
    def topk(
        self, k: int, dim: int = -1, largest: bool = True, sorted_: bool = True
    ) -> tuple[Self, Self]:
        """The `k` largest values and where they came from, always in order.

        >>> [t.tolist() for t in Tensor([30, 10, 20]).topk(2)]
        [[30, 20], [0, 2]]
        """
        flag("topk", sorted_, "sorted_")
        return self._sorted("topk", dim, flag("topk", largest, "largest"), integer("topk", k, "k"))
