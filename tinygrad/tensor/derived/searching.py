"""Finding values among others, by sorting and by binary search."""

from __future__ import annotations

from typing import Any, Self

from tinygrad.dtype import BOOL, index_dtype
from tinygrad.errors import DTypeError
from tinygrad.tensor.arguments import common_shape, either_spelling, one_axis
from tinygrad.tensor.base import Operand
from tinygrad.tensor.convert import choice, flag
from tinygrad.tensor.derived.basic import Basic, beside, operand, places, require
from tinygrad.tensor.elementwise import result_type
from tinygrad.uop import build
from tinygrad.uop.node import UOp, const
from tinygrad.uop.symbol import bounds


def _count_before(ordered: UOp, values: UOp, counts_equal: bool) -> UOp:
    """Along the last axis, by halving. NaN is largest."""
    last, size = len(ordered.shape) - 1, ordered.shape[-1]
    found = build.expand(const(0, index_dtype(2 * size)), values.shape)
    for bit in reversed(range(bounds(size)[1].bit_length())):
        more = found + (1 << bit)
        probe = build.gather(ordered, more - 1, last)
        is_before = (probe <= values if counts_equal else probe < values) | values.ne(values)
        found = ((more <= size) & is_before).where(more, found)
    return found.cast(index_dtype(size))


def _searched(op: str, ordered: Any, values: Any, right: bool) -> Any:
    is_fit = ordered.ndim == 1 or (ordered.ndim and ordered.shape[:-1] == values.shape[:-1])
    require(op, is_fit, "a vector to search, or one for each row of the values", ordered, values)
    dtype = result_type(ordered._node, values._node)
    flat = values.reshape(values.numel()) if ordered.ndim == 1 else values
    table, sought = (x.detach().cast(dtype)._value for x in (ordered, flat))
    found = _count_before(table, sought, right)
    return beside(values, found).reshape(values.shape)


class Searching(Basic):
    def searchsorted(
        self,
        values: Operand,
        *,
        right: bool = False,
        side: str | None = None,
        sorter: Operand | None = None,
        out_int32: bool = False,
    ) -> Self:
        """Where each value would go in its rising last axis: before equal ones, unless `right`.

        `sorter` has the positions that would sort it. Positions have 32 bits wherever they fit.

        >>> Tensor([1, 3, 3, 5]).searchsorted(Tensor([3, 6])).tolist()
        [1, 4]
        """
        op, ordered = "searchsorted", self
        if side is not None and choice(op, side, "side", ("left", "right")) == "left" and right:
            raise ValueError(f"{op}: side is 'left', but right is true")
        if sorter is not None:
            ordered = self.gather(-1, operand(self, op, sorter))
        is_right = flag(op, right, "right") or side == "right"
        found: Self = _searched(op, ordered, operand(self, op, values), is_right)
        return found

    def bucketize(
        self, boundaries: Operand, *, right: bool = False, out_int32: bool = False
    ) -> Self:
        """For each element, how many rising `boundaries` lie below it, or with `right` also at it.

        >>> Tensor([0.5, 1.0, 7.0]).bucketize(Tensor([1.0, 5.0])).tolist()
        [0, 0, 2]
        """
        ordered = operand(self, "bucketize", boundaries)
        require("bucketize", ordered.ndim == 1, "a vector of boundaries", ordered)
        found: Self = _searched("bucketize", ordered, self, flag("bucketize", right, "right"))
        return found

    def isin(
        self, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False
    ) -> Self:
        """Whether each element is among `test_elements`.

        >>> Tensor([1, 2, 3]).isin([3, 1]).tolist()
        [True, False, True]
        """
        given = operand(self, "isin", test_elements)
        dtype = result_type(self._node, given._node)
        ordered, x = given.cast(dtype).reshape(given.numel()).sort()[0], self.cast(dtype)
        place = _searched("isin", ordered, x, False).reshape(x.numel())
        nearest = beside(x, build.gather(ordered._value, place._value, 0))
        found: Self = ((place < given.numel()) & (nearest == x.reshape(x.numel()))).reshape(x.shape)
        return ~found if flag("isin", invert, "invert") else found

    @either_spelling
    def unique(
        self,
        sorted: bool = True,
        return_inverse: bool = False,
        return_counts: bool = False,
        dim: int | None = None,
    ) -> Any:
        """The distinct elements in order, or the distinct slices along `dim`.

        On request it also gives each element's place among them, and how often each occurs. Their
        number is read, as by `nonzero`.

        >>> [x.tolist() for x in Tensor([3, 1, 3]).unique(return_counts=True)]
        [[1, 3], [1, 2]]
        """
        op = "unique"
        self._check_readable(op)
        axis = None if dim is None else one_axis(op, dim, self.shape)
        x: Any = self.detach()
        x = x.reshape(x.numel()) if axis is None or not x.ndim else x.movedim(axis, 0)
        rows = x.reshape(len(x), x.numel() // max(1, len(x)))
        order = places(x, len(x))
        for number, column in enumerate(reversed(rows.unbind(1))):  # each sort is stable
            order = order[column[order].argsort()] if number else column.argsort()
        ordered = rows[order].realize(order)
        is_first = (places(x, len(x)) == 0) | (ordered != ordered.roll(1, 0)).any(1)
        starts = is_first.nonzero().reshape(-1 if len(x) else 0)
        found = [ordered[starts].reshape(len(starts), *x.shape[1:]).movedim(0, axis or 0)]
        if flag(op, return_inverse, "return_inverse"):
            inverse = order.scatter(0, order, (is_first.cumsum(0) - 1).cast(order.dtype))
            found.append(inverse.reshape(self.shape) if axis is None else inverse)
        if flag(op, return_counts, "return_counts"):
            found.append(starts.pad((0, 1), value=len(x)).diff())
        return tuple(found) if found[1:] else found[0]

    @either_spelling
    def take_along_dim(self, indices: Operand, dim: int | None = None) -> Self:
        """`gather`, where the other axes broadcast. Without `dim`, both tensors are flattened.

        >>> Tensor([[5, 7], [8, 6]]).take_along_dim(Tensor([[1]]), 1).tolist()
        [[7], [6]]
        """
        op, x, index = "take_along_dim", self, operand(self, "take_along_dim", indices)
        if not index.dtype.is_int:
            raise DTypeError(f"{op}: the indices must be integers, not {index.dtype}")
        if dim is None:
            x, index, dim = x.reshape(x.numel()), index.reshape(index.numel()), 0
        require(op, x.ndim == index.ndim > 0, "as many axes in both", x, index)
        axis = one_axis(op, dim, x.shape)
        shapes = (build.replaced(own.shape, axis, 1) for own in (x, index))
        shape = common_shape(op, *(build.expand(const(False, BOOL), own) for own in shapes))
        x, index = (y.expand(build.replaced(shape, axis, y.shape[axis])) for y in (x, index))
        return x.gather(axis, index)
