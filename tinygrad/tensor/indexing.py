"""`x[...]` to read and to write, and gather.

Ints, slices, None and `...` make a view. Index tensors then pick from that view: their axes are
moved to the front and flattened into one, so any number of them is a single gather or scatter.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tinygrad.dtype import BOOL, INT64, index_dtype, promote
from tinygrad.engine import views
from tinygrad.errors import DTypeError, ShapeError
from tinygrad.tensor import arguments
from tinygrad.tensor.arguments import either_spelling
from tinygrad.tensor.base import NUMBERS, Base, Operand
from tinygrad.tensor.reductions import Reductions
from tinygrad.uop import build
from tinygrad.uop.index import row_major
from tinygrad.uop.node import Shape, UOp, const
from tinygrad.uop.ops import Op


@dataclass(frozen=True, eq=False)
class _Listed:
    """Indices that are known on the host, and so can be checked at once."""

    array: np.ndarray[Any, Any]

    def checked(self, axis: int, shape: Shape) -> np.ndarray[Any, Any]:
        wrong = self.array[(self.array < -shape[axis]) | (self.array >= shape[axis])]
        if wrong.size:
            raise IndexError(f"index: {wrong[0]} is out of range for axis {axis} of {shape}")
        return self.array.astype(index_dtype(shape[axis]).name)


@dataclass(frozen=True)
class _Picks:
    """Index tensors over some axes of a view, as one index into those axes flattened."""

    order: tuple[int, ...]  # the view's axes, the indexed ones first
    table: Shape  # the view in that order, with the indexed axes flattened
    index: UOp  # shaped like the table, but as long as there are picks
    picked: Shape  # the shape of the index tensors, then the other axes
    placing: tuple[int, ...]  # from `picked` to the order in which the result has its axes

    @staticmethod
    def of(shape: Shape, indices: dict[int, UOp]) -> _Picks:
        axes, spread = list(indices), arguments.common_shape("index", *indices.values())
        others = [axis for axis in range(len(shape)) if axis not in indices]
        sizes, rest = [shape[axis] for axis in axes], [shape[axis] for axis in others]
        flat = indices[axes[0]] if len(axes) == 1 else _flat_index(list(indices.values()), sizes)
        count = math.prod(spread)
        index = build.expand(build.reshape(flat, (count, *[1] * len(rest))), (count, *rest))
        # As in NumPy, the picks take the place of the indexed axes if those lie side by side.
        before = axes[0] if axes[-1] - axes[0] < len(axes) else 0
        rank = len(spread)
        placing = (
            *range(rank, rank + before),
            *range(rank),
            *range(rank + before, rank + len(rest)),
        )
        return _Picks((*axes, *others), (math.prod(sizes), *rest), index, (*spread, *rest), placing)

    def read(self, view: UOp) -> UOp:
        table = build.reshape(build.permute(view, self.order), self.table)
        return build.permute(
            build.reshape(build.gather(table, self.index, 0), self.picked), self.placing
        )

    @property
    def shape(self) -> Shape:
        return tuple(self.picked[axis] for axis in self.placing)

    def write(self, view: UOp, value: UOp) -> UOp:
        moved = build.permute(view, self.order)
        values = build.reshape(build.permute(value, build.inverse(self.placing)), self.index.shape)
        table = build.scatter(build.reshape(moved, self.table), self.index, values, 0, None)
        return build.permute(build.reshape(table, moved.shape), build.inverse(self.order))


def _flat_index(indices: list[UOp], sizes: list[int]) -> UOp:
    """One index that is out of range if any of `indices` is."""
    dtype = index_dtype(math.prod(sizes))
    flat, valid = const(0, dtype), const(True, BOOL)
    for index, size, stride in zip(indices, sizes, row_major(sizes), strict=True):
        index = index.cast(promote(index.dtype, dtype))
        index = (index < 0).where(index + size, index)
        flat, valid = flat + index.cast(dtype) * stride, valid & (index >= 0) & (index < size)
    return valid.where(flat, math.prod(sizes))


class Indexing(Reductions):
    def _index_item(self, item: Any) -> Any:
        """An int, a slice, None, `...`, a list of ints or a node."""
        if item is None or item is ... or isinstance(item, slice):
            return item
        if isinstance(item, list | tuple | np.ndarray | range):
            array = np.asarray(item)
            if array.dtype.kind in "iu" or not array.size:
                return _Listed(array.astype(np.int64))
            item = type(self)(array, self.device)
        if isinstance(item, Base):
            if item.dtype.is_float:
                raise IndexError(f"index: expected integers or a mask, got a {item.dtype} tensor")
            arguments.same_device("index", self._node, item._node)
            return item._value
        if isinstance(item, bool) or not hasattr(item, "__index__"):
            raise IndexError(
                f"index: expected an int, slice, None, ..., list or tensor, got {item!r}"
            )
        return operator.index(item)

    def _positions_of(self, mask: UOp) -> list[UOp]:
        """Where a mask is true, per axis. The count decides a shape, so it is read."""
        flat = build.reshape(mask, (mask.size,))
        dtype = index_dtype(mask.size)
        count = self._of(build.total(flat.cast(dtype), [0]))._item("index with a mask")
        rank = flat.where(build.scan(flat.cast(dtype), Op.ADD, 0) - 1, count)
        found = build.scatter(
            build.expand(const(0, dtype), (count,)), rank, build.iota(mask.size, dtype), 0, None
        )
        return [
            (found / stride).apply(Op.REM, size)
            for stride, size in zip(row_major(mask.shape), mask.shape, strict=True)
        ]

    def _select(self, key: Any) -> tuple[Self, dict[int, UOp]]:
        """The view that the basic items of `key` make, and the index tensors for its axes."""
        items = [self._index_item(item) for item in (key if isinstance(key, tuple) else (key,))]
        widths = [
            len(x.shape) if isinstance(x, UOp) and x.dtype is BOOL else x not in (None, ...)
            for x in items
        ]
        if sum(widths) > self.ndim or items.count(...) > 1:
            raise IndexError(
                f"index: too many indices, or more than one ..., for shape {self.shape}"
            )
        at = items.index(...) if ... in items else len(items)
        items[at : at + 1] = [slice(None)] * (self.ndim - sum(widths))

        ranges: list[range] = []
        shape: list[int] = []
        indices: dict[int, UOp] = {}
        for item in items:
            if item is None:
                shape.append(1)
                continue
            axis = len(ranges)
            if isinstance(item, _Listed):
                item = type(self)(item.checked(axis, self.shape), self.device)._value
            if isinstance(item, UOp):
                is_mask = item.dtype is BOOL
                if is_mask and (
                    not item.shape or item.shape != self.shape[axis : axis + len(item.shape)]
                ):
                    raise IndexError(
                        f"index: the mask {item.shape} does not fit axis {axis} of {self.shape}"
                    )
                for index in self._positions_of(item) if is_mask else [item]:
                    indices[len(shape)] = index
                    shape.append(self.shape[len(ranges)])
                    ranges.append(range(shape[-1]))
            elif isinstance(item, slice):
                ranges.append(self._slice_range(item, axis))
                shape.append(len(ranges[-1]))
            elif -self.shape[axis] <= item < self.shape[axis]:
                ranges.append(range(item % self.shape[axis], item % self.shape[axis] + 1))
            else:
                raise IndexError(f"index: {item} is out of range for axis {axis} of {self.shape}")

        region = tuple(
            (min(r[0], r[-1]) if r else 0, abs(r.step) if len(r) > 1 else 1) for r in ranges
        )
        view = self._view(views.Slice(region, tuple(map(len, ranges)), at_launch=True))
        if backwards := tuple(axis for axis, r in enumerate(ranges) if r.step < 0):
            view = view._child(views.Flip(backwards))
        return (
            view if tuple(shape) == view.shape else view._child(views.Reshape(tuple(shape)))
        ), indices

    def _slice_range(self, item: slice, axis: int) -> range:
        try:
            return range(self.shape[axis])[item]
        except (TypeError, ValueError) as error:
            raise type(error)(f"index: {item} is not a valid slice: {error}") from None

    def __getitem__(self, key: Any) -> Self:
        view, indices = self._select(key)
        return self._of(_Picks.of(view.shape, indices).read(view._value)) if indices else view

    def __setitem__(self, key: Any, value: Operand) -> None:
        is_mask = isinstance(key, Base) and key.dtype is BOOL and key.shape == self.shape
        if is_mask and isinstance(value, NUMBERS):  # this needs no count, so it works under TinyJit
            self._write(self.masked_fill(key, value)._value)
            return
        view, indices = self._select(key)
        if indices:
            picks = _Picks.of(view.shape, indices)
            view._write(picks.write(view._value, self._fitted("setitem", value, picks.shape)))
        elif not (isinstance(value, Base) and value._is_same_view(view)):  # as after `x[i] += 1`
            view._write(self._fitted("setitem", value, view.shape))

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self)))

    @either_spelling
    def gather(self, dim: int, index: Base) -> Self:
        """result[i][j] = self[index[i][j]][j] along axis 0, and likewise along the others."""
        axis, picks = self._axis("gather", dim), self._operand("gather", index)
        arguments.same_device("gather", self._node, picks)
        if not picks.dtype.is_int:
            raise DTypeError(f"gather: the index must hold integers, not {picks.dtype}")
        shape = build.replaced(picks.shape, axis, self.shape[axis])
        if len(picks.shape) != self.ndim or any(map(operator.gt, shape, self.shape)):
            raise ShapeError(
                f"gather: the index {picks.shape} does not fit {self.shape} along axis {dim}"
            )
        return self._of(
            build.gather(build.take(self._value, [(0, 1)] * self.ndim, shape), picks, axis)
        )

    def one_hot(self, num_classes: int = -1) -> Self:
        """A new last axis that is 1 at each element's value. -1 reads the largest to count."""
        if not self.dtype.is_int:
            raise DTypeError(f"one_hot: expected integers, got {self.dtype}")
        count = self.max()._item("one_hot") + 1 if num_classes == -1 else num_classes
        (count,) = arguments.new_shape("one_hot", [count])
        labels = build.reshape(self._value, (*self.shape, 1)).cast(INT64)
        return self._of(labels.eq(build.iota(count, INT64)).cast(index_dtype(count)))
