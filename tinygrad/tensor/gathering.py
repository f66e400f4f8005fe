"""Ops that read and write through a tensor of indices, at a cost linear in what they touch.

A negative index counts from the end. One that is out of range raises `IndexError`.
"""

from __future__ import annotations

import operator
from typing import Any, Self

import numpy as np

from tinygrad.config import settings
from tinygrad.dtype import BOOL, index_dtype, promote, sum_dtype, widened
from tinygrad.errors import DTypeError, ShapeError
from tinygrad.lazy import views
from tinygrad.lazy.indices import check_range
from tinygrad.tensor import arguments
from tinygrad.tensor.arguments import either_spelling, one_axis
from tinygrad.tensor.base import NUMBERS, Base, Operand
from tinygrad.tensor.convert import choice
from tinygrad.tensor.elementwise import binary
from tinygrad.uop import build
from tinygrad.uop.node import Shape, UOp, const
from tinygrad.uop.ops import Op

_SCATTER_COMBINERS = {None: None, "add": Op.ADD, "multiply": Op.MUL}
_REDUCTIONS = {"sum": Op.ADD, "prod": Op.MUL, "mean": Op.ADD, "amax": Op.MAX, "amin": Op.MIN}


def _with_an_axis(x: UOp) -> UOp:
    return build.reshape(x, x.shape or (1,))


def _corner(x: UOp, shape: Shape) -> UOp:
    return build.take(x, [(0, 1)] * len(shape), shape)


def spread_index(index: UOp, shape: Shape, axis: int) -> UOp:
    """A list of positions along `axis`, repeated along the other axes of `shape`."""
    line = build.reshape(index, build.replaced((1,) * len(shape), axis, index.size))
    return build.expand(line, build.replaced(shape, axis, index.size))


def _reach(op: str, index: UOp, shape: Shape, axis: int) -> Shape:
    """The corner of `shape` that an index for each element can reach."""
    reach = build.replaced(index.shape, axis, shape[axis])
    if len(index.shape) != len(shape) or any(map(operator.gt, reach, shape)):
        raise ShapeError(f"{op}: the index {index.shape} does not fit {shape} along axis {axis}")
    return reach


def _combined(base: UOp, index: UOp, values: UOp, axis: int, combiner: Op | None) -> UOp:
    """A scatter in which halves accumulate in float32."""
    if base.dtype is BOOL and combiner in (Op.ADD, Op.MUL):
        combiner = Op.MAX if combiner is Op.ADD else Op.MIN
    wide = widened(base.dtype) if combiner in (Op.ADD, Op.MUL) else base.dtype
    return build.scatter(base.cast(wide), index, values.cast(wide), axis, combiner).cast(base.dtype)


def _reduced(base: UOp, index: UOp, values: UOp, axis: int, name: str, include_self: bool) -> UOp:
    combiner, most = _REDUCTIONS[name], index.shape[axis] + 1
    one = const(1, index_dtype(most))
    zeros, ones = build.expand(one.like(0), base.shape), build.expand(one, index.shape)
    count = build.scatter(zeros, index, ones, axis, Op.ADD)
    if not include_self:
        base = count.eq(0).where(base, build.identity(combiner, base.dtype))
    if name != "mean":
        return _combined(base, index, values, axis, combiner)
    wide = sum_dtype(base.dtype, most)
    total = build.scatter(base.cast(wide), index, values.cast(wide), axis, Op.ADD)
    terms = (count + 1 if include_self else count.apply(Op.MAX, 1)).cast(wide)
    mean = total / terms
    if not wide.is_float:  # the division truncated, and PyTorch's floors
        mean = mean - (total < mean * terms).cast(wide)
    return mean.cast(base.dtype)


def listed_index(tensor: Base, op: str, array: np.ndarray[Any, Any], axis: int) -> UOp:
    """Indices that are known on the host, and so can be checked at once."""
    size = tensor.shape[axis] if tensor.shape else 1
    for extreme in (int(array.min()), int(array.max())) if array.size else ():
        if not -size <= extreme < size:
            raise IndexError(f"{op}: {extreme} is out of range for axis {axis} of {tensor.shape}")
    return tensor._operand(op, array.astype(index_dtype(size).name))


class Gathering(Base):
    def _index_operand(self, op: str, index: Operand, axis: int) -> UOp:
        node = self._beside(op, self._operand(op, index))
        if node.size and not node.dtype.is_int:
            raise DTypeError(f"{op}: the index must hold integers, not {node.dtype}")
        if not isinstance(index, Base):
            return listed_index(self, op, np.asarray(index), axis)
        check_range(op, node, self.shape[axis] if self.shape else 1)
        return node

    def _positions_operand(self, op: str, index: Operand, axis: int) -> UOp:
        if len(shape := self._operand(op, index).shape) > 1:
            raise IndexError(f"{op}: the index must be a vector, but its shape is {shape}")
        return self._index_operand(op, index, axis)

    def _picked(self, op: str, table: UOp, index: UOp, axis: int) -> UOp:
        """A gather from `table`, a corner of `_unread`. Shared memory gives only the picks."""
        if not self._is_shared:
            return build.gather(table, index, axis)
        view = self._child(views.Reshape(self.shape or (1,)))
        view = view._child(views.Slice(((0, 1),) * len(table.shape), table.shape, at_launch=False))
        return view._child(views.Pick(op, index, axis))._value

    def _with_source(self, op: str, source: Operand) -> tuple[UOp, UOp]:
        """This tensor and what is to be written to it, in one dtype."""
        is_number = isinstance(source, NUMBERS)
        values = self._filler(op, source) if is_number else self._operand(op, source)  # type: ignore[arg-type]
        arguments.same_device(op, self._node, values)
        dtype = promote(self.dtype, values.dtype)
        return _with_an_axis(self._value).cast(dtype), values.cast(dtype)

    @either_spelling
    def gather(self, dim: int, index: Operand) -> Self:
        """`result[i][j] = self[index[i][j]][j]` along axis 0, and likewise along the others.

        >>> Tensor([[1, 2], [3, 4]]).gather(1, Tensor([[1], [0]])).tolist()
        [[2], [3]]
        """
        axis, x = one_axis("gather", dim, self.shape), _with_an_axis(self._unread)
        given = self._index_operand("gather", index, axis)
        picks = _with_an_axis(given)
        table = _corner(x, _reach("gather", picks, x.shape, axis))
        return self._of(build.reshape(self._picked("gather", table, picks, axis), given.shape))

    @either_spelling
    def index_select(self, dim: int, index: Operand) -> Self:
        """The slices along one axis that a vector of indices names.

        >>> Tensor([[1, 2], [3, 4]]).index_select(0, Tensor([1, 1, 0])).tolist()
        [[3, 4], [3, 4], [1, 2]]
        """
        axis, x = one_axis("index_select", dim, self.shape), _with_an_axis(self._unread)
        if not self.shape and (count := self._operand("index_select", index).size) != 1:
            raise ShapeError(f"index_select: shape () takes one index, not {count}")
        picks = self._positions_operand("index_select", index, axis)
        result = self._picked("index_select", x, spread_index(picks, x.shape, axis), axis)
        return self._of(result if self.shape else build.reshape(result, ()))

    @either_spelling
    def index_add(self, dim: int, index: Operand, source: Operand, alpha: float = 1) -> Self:
        """Add `alpha` times each slice of `source` to the slice that its index names.

        >>> Tensor([0, 0, 0]).index_add(0, Tensor([2, 0, 2]), Tensor([1, 2, 3])).tolist()
        [2, 0, 4]
        """
        op = "index_add"
        axis, (base, values) = one_axis(op, dim, self.shape), self._with_source(op, source)
        picks = spread_index(self._positions_operand(op, index, axis), base.shape, axis)
        if (values.shape or (1,)) != picks.shape:
            raise ShapeError(
                f"{op}: along axis {dim} of {self.shape}, the index needs a source of shape "
                f"{picks.shape}, not {values.shape}"
            )
        terms = self._of(_with_an_axis(values))
        if not (type(alpha) is int and alpha == 1):
            terms = binary(terms, op, Op.MUL, alpha)
        result = _combined(base.cast(terms.dtype), picks, terms._value, axis, Op.ADD)
        return self._of(build.reshape(result, self.shape))

    def _scatter(
        self,
        op: str,
        dim: int,
        index: Operand,
        src: Operand,
        how: Op | str | None,
        own: bool = True,
    ) -> Self:
        """`how` is a combiner or the name of a reduction, and `own` is `include_self`."""
        axis, (base, values) = one_axis(op, dim, self.shape), self._with_source(op, src)
        picks = _with_an_axis(self._index_operand(op, index, axis))
        if picks.shape == (0,) and len(base.shape) > 1:
            return self._of(base)
        corner = _corner(base, _reach(op, picks, base.shape, axis))
        if not values.shape:
            values = build.expand(values, picks.shape)
        if len(values.shape) != len(base.shape) or any(map(operator.gt, picks.shape, values.shape)):
            raise ShapeError(f"{op}: the index {picks.shape} does not fit src {values.shape}")
        values = _corner(values, picks.shape)
        if isinstance(how, str):
            corner = _reduced(corner, picks, values, axis, how, own)
        else:
            corner = _combined(corner, picks, values, axis, how)
        result = build.update(base, [(0, 1)] * len(base.shape), corner)
        return self._of(build.reshape(result, self.shape))

    @either_spelling
    def scatter(self, dim: int, index: Operand, src: Operand, reduce: str | None = None) -> Self:
        """A copy with `result[index[i][j]][j] = src[i][j]` along axis 0, and likewise on others.

        `src` may be one number. The last write to a place wins, unless `reduce` is "add" or
        "multiply".

        >>> Tensor([0, 0, 0]).scatter(0, Tensor([2, 0]), Tensor([5, 6])).tolist()
        [6, 0, 5]
        """
        if reduce not in list(_SCATTER_COMBINERS):
            raise ValueError(f"scatter: unknown reduce {reduce!r}. Choose from: add, multiply")
        return self._scatter("scatter", dim, index, src, _SCATTER_COMBINERS[reduce])

    @either_spelling
    def scatter_add(self, dim: int, index: Operand, src: Operand) -> Self:
        """Like `scatter`, but each value is added to its place.

        >>> Tensor([10, 10]).scatter_add(0, Tensor([1, 1, 0]), Tensor([1, 2, 4])).tolist()
        [14, 13]
        """
        return self._scatter("scatter_add", dim, index, src, Op.ADD)

    @either_spelling
    def scatter_reduce(
        self, dim: int, index: Operand, src: Operand, reduce: str, include_self: bool = True
    ) -> Self:
        """Like `scatter`, but each place gets the "sum", "prod", "mean", "amax" or "amin" of all.

        Without `include_self`, the old value of a place that is written takes no part. A mean of
        integers is floored.

        >>> Tensor([3, 3]).scatter_reduce(0, Tensor([0, 0, 1]), Tensor([1, 5, 2]), "amax").tolist()
        [5, 3]
        """
        choice("scatter_reduce", reduce, "reduce", list(_REDUCTIONS))
        return self._scatter("scatter_reduce", dim, index, src, reduce, bool(include_self))

    def one_hot(self, num_classes: int = -1) -> Self:
        """A new last axis that is 1 at each element's value. -1 reads the largest to count.

        >>> Tensor([2, 0]).one_hot(3).tolist()
        [[0, 0, 1], [1, 0, 0]]
        """
        if not self.dtype.is_int:
            raise DTypeError(f"one_hot: expected integers, got {self.dtype}")
        if num_classes == -1:
            if not self.numel():
                raise ShapeError(f"one_hot: shape {self.shape} is empty, so give num_classes")
            largest = build.reduce(self._value, Op.MAX, range(self.ndim))
            num_classes = self._of(largest)._item("one_hot") + 1
        (count,) = arguments.new_shape("one_hot", [[num_classes]])
        dtype = promote(self.dtype, index_dtype(count))
        labels = self._value
        if settings().CHECK:
            check_range("one_hot", labels, count, are_labels=True)
        labels = build.reshape(labels, (*self.shape, 1)).cast(dtype)
        return self._of(labels.eq(build.iota(count, dtype)).cast(index_dtype(count)))
