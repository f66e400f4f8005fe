"""`x[...]` to read and to write, and picking the elements at which a mask is true.

Ints, slices, None and `...` make a view. Index tensors then pick from that view: their axes are
flattened into one, so any number of them is a single gather or scatter. A mask is the index tensor
of its true positions.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from tinygrad.dtype import BOOL, Number, index_dtype
from tinygrad.errors import DTypeError, ShapeError
from tinygrad.lazy import views
from tinygrad.lazy.cell import realize_cells, tracing
from tinygrad.lazy.indices import check_range
from tinygrad.tensor import arguments
from tinygrad.tensor.base import Base, Operand
from tinygrad.tensor.gathering import listed_index
from tinygrad.tensor.writing import fitted
from tinygrad.tiling import blocks
from tinygrad.uop import build
from tinygrad.uop.index import row_major
from tinygrad.uop.node import Shape, UOp, broadcast, const
from tinygrad.uop.ops import Op


@dataclass(frozen=True)
class _Mask:
    node: UOp
    count: int | None  # of its true elements, if the mask came from the host


Item: TypeAlias = "int | slice | np.ndarray[Any, Any] | UOp | _Mask | None"
Span: TypeAlias = tuple[int, int, int]  # the lowest position, the length and the step
_NO_NUMBERS = (Base, slice, type(None), type(...))  # a list with one of these indexes as a tuple


def _bound(value: Any, size: int, low: int, high: int) -> int:
    """One end of a slice, counted from the start and kept within [low, high]."""
    position = arguments.size("index", value, "a slice's bound")
    if position < 0:
        position = position + size
    return low if position < low else high if position > high else position


def _span(item: slice, size: int) -> Span:
    step = 1 if item.step is None else arguments.integer("index", item.step, "a slice's step")
    if step == 0:
        raise ValueError(f"index: the step of {item} cannot be zero")
    # Backwards, the stop lies one below the lowest position and the start is the highest.
    low, high = (0, size) if step > 0 else (-1, size - 1)
    lower, upper = (item.start, item.stop) if step > 0 else (item.stop, item.start)
    first = low if lower is None else _bound(lower, size, low, high)
    last = high if upper is None else _bound(upper, size, low, high)
    length = (last - first + abs(step) - 1) // abs(step)
    if length < 0 or length == 0:  # a symbolic length stays so, even if its value is 0
        return 0, 0, 1
    lowest = first if step > 0 else last + (length - 1) * step
    return lowest, length, 1 if length == 1 else step


def _flat_index(indices: list[UOp], sizes: list[int]) -> UOp:
    dtype = index_dtype(math.prod(sizes))
    flat = const(0, dtype)
    for index, size, stride in zip(indices, sizes, row_major(sizes), strict=True):
        index = index.cast(dtype)
        flat = flat + (index < 0).where(index + size, index) * stride
    return flat


class _Picks:
    """Index tensors over some axes of a view, as one index into those axes flattened."""

    def __init__(self, shape: Shape, indices: dict[int, UOp]) -> None:
        try:
            spread = broadcast(tuple(indices.values()))
        except ShapeError:
            shapes = " with ".join(str(index.shape) for index in indices.values())
            raise IndexError(f"index: cannot broadcast the indices {shapes}") from None
        others = [axis for axis in range(len(shape)) if axis not in indices]
        # The picks take the place of the indexed axes if those lie side by side, and else come
        # first. As in PyTorch, an index of shape () is an int, and has no say in that.
        deciding = [axis for axis, index in indices.items() if index.shape] or list(indices)
        places = {sum(other < axis for other in others) for axis in deciding}
        self.axis = places.pop() if len(places) == 1 else 0
        self.order = (*others[: self.axis], *indices, *others[self.axis :])

        before = [shape[axis] for axis in others[: self.axis]]
        after = [shape[axis] for axis in others[self.axis :]]
        sizes, nodes, count = [shape[a] for a in indices], list(indices.values()), math.prod(spread)
        flat = nodes[0] if len(nodes) == 1 else _flat_index(nodes, sizes)
        line = build.reshape(flat, (*[1] * len(before), count, *[1] * len(after)))
        self.index = build.expand(line, (*before, count, *after))
        self.table = (*before, math.prod(sizes), *after)
        self.shape = (*before, *spread, *after)

    def of_shared(self, view: Base) -> Base:
        """A view of the picks, in the shape of the index."""
        table = view._child(views.Permute(self.order))._child(views.Reshape(self.table))
        return table._child(views.Pick("index", self.index, self.axis))

    def read(self, view: UOp) -> UOp:
        table = build.reshape(build.permute(view, self.order), self.table)
        return build.reshape(build.gather(table, self.index, self.axis), self.shape)

    def write(self, view: UOp, value: UOp) -> UOp:
        moved = build.permute(view, self.order)
        table, values = build.reshape(moved, self.table), build.reshape(value, self.index.shape)
        written = build.scatter(table, self.index, values, self.axis, None)
        return build.permute(build.reshape(written, moved.shape), build.inverse(self.order))


def _true_positions(tensor: Base, op: str, mask: UOp, count: int | None) -> UOp:
    """The first `count` flat positions of true elements, and `mask.size` for those missing.

    A running count of the mask gives each its place in the result, so the cost is linear. How many
    there are decides a shape. So that number is read, unless the caller gives it.
    """
    dtype, flat = index_dtype(mask.size), build.reshape(mask, (mask.size,))
    if count is None:
        # Computed once, since two kernels could round their way to two different masks.
        realize_cells([computed := tensor._of(flat)])
        flat = computed._value
        count = tensor._of(build.total(flat.cast(dtype), [0]))._item(op)
    shape = arguments.new_shape(op, [[count]])
    rank = flat.where(build.scan(flat.cast(dtype), Op.ADD, 0) - 1, dtype.max)
    missing = build.expand(const(mask.size, dtype), shape)
    return build.scatter(missing, rank, build.iota(mask.size, dtype), 0, None)


class Indexing(Base):
    def _key_item(self, item: Any) -> Item:
        if item is None or type(item) in (int, slice):
            return item  # type: ignore[no-any-return]
        if isinstance(item, Base):
            if item.dtype.is_float:
                raise IndexError(f"index: expected integers or a mask, got a {item.dtype} tensor")
            node = self._beside("index", item._value)
            return _Mask(node, None) if item.dtype is BOOL else node
        if isinstance(item, bool | list | tuple | range) or hasattr(item, "__array__"):
            try:
                array = np.asarray(item)
            except ValueError:
                raise IndexError(f"index: the lists in {item!r:.60} are ragged") from None
            if array.dtype.kind == "b":
                return _Mask(self._operand("index", array), int(np.count_nonzero(array)))
            if array.dtype.kind in "iu" or not array.size:
                return array if array.ndim else int(array)
        elif hasattr(item, "__index__"):
            return arguments.size("index", item, "an index")
        raise IndexError(
            f"index: expected ints, slices, None, ..., integer arrays or masks, got {item!r:.60}"
        )

    def _key_items(self, key: Any) -> list[Item]:
        """The items of a key, with whole slices for `...` and for the axes that it leaves out."""
        is_listed = isinstance(key, list) and any(isinstance(x, _NO_NUMBERS) for x in key)
        given = key if is_listed or isinstance(key, tuple) else (key,)
        ellipses = [place for place, item in enumerate(given) if item is ...]
        items = [self._key_item(item) for item in given if item is not ...]
        used = sum(len(x.node.shape) if isinstance(x, _Mask) else x is not None for x in items)
        if len(ellipses) > 1:
            raise IndexError("index: a key can hold only one ...")
        if used > self.ndim:
            raise IndexError(f"index: {used} indices are too many for shape {self.shape}")
        place = ellipses[0] if ellipses else len(items)
        items[place:place] = [slice(None)] * (self.ndim - used)
        return items

    def _select(self, op: str, key: Any) -> tuple[Self, dict[int, UOp | _Mask]]:
        """The view that the basic items of `key` make, and what picks from each of its axes."""
        own = self.shape
        spans: list[Span] = []
        shape: list[int] = []
        bounded: list[int] = []
        pickers: dict[int, UOp | _Mask] = {}
        for item in self._key_items(key):
            axis = len(spans)
            if item is None:
                shape.append(1)
            elif isinstance(item, slice):
                spans.append(_span(item, own[axis]))
                shape.append(spans[-1][1])
                if not (item.start is None and item.stop is None):
                    bounded.append(axis)
            elif isinstance(item, _Mask):
                covered = item.node.shape
                if covered != own[axis : axis + len(covered)]:
                    raise IndexError(f"index: the mask {covered} does not fit axis {axis} of {own}")
                pickers[len(shape)] = item
                spans += [(0, size, 1) for size in covered]
                shape.append(math.prod(covered))
            elif isinstance(item, UOp | np.ndarray):
                if isinstance(item, UOp):
                    check_range(op, item, own[axis])
                else:
                    item = listed_index(self, op, item, axis)
                pickers[len(shape)] = item
                spans.append((0, own[axis], 1))
                shape.append(own[axis])
            elif -own[axis] <= item < own[axis]:
                spans.append((item + own[axis] if item < 0 else item, 1, 1))
            else:
                raise IndexError(f"index: {item} is out of range for axis {axis} of {own}")

        region = tuple((lowest, abs(step)) for lowest, _, step in spans)
        view = self._view(
            views.Slice(region, tuple(span[1] for span in spans), True, tuple(bounded))
        )
        if backwards := tuple(axis for axis, (_, _, step) in enumerate(spans) if step < 0):
            view = view._child(views.Flip(backwards))
        if tuple(shape) != view.shape:
            view = view._child(views.Reshape(tuple(shape)))
        return view, pickers

    def _picks(self, pickers: dict[int, UOp | _Mask]) -> _Picks:
        indices = {
            axis: _true_positions(self, "index", x.node, x.count) if isinstance(x, _Mask) else x
            for axis, x in pickers.items()
        }
        return _Picks(self.shape, indices)

    def __getitem__(self, key: Any) -> Self:
        if tracing.body is not None and blocks.has_axis(key):
            return blocks.read(self, self._value, key)  # type: ignore[return-value]
        return self._indexed("index", key)

    def _indexed(self, op: str, key: Any) -> Self:
        view, pickers = self._select(op, key)
        if pickers and view._is_shared:
            picks = view._picks(pickers)
            return self._of(build.reshape(picks.of_shared(view)._value, picks.shape))
        return self._of(view._picks(pickers).read(view._value)) if pickers else view

    def __setitem__(self, key: Any, value: Any) -> None:
        if tracing.body is not None and blocks.is_write(key, value):
            blocks.write(self, self._value, key, value)
            return
        view, pickers = self._select("setitem", key)
        if not pickers:
            if not (isinstance(value, Base) and value._is_same_view(view)):  # as after `x[i] += 1`
                view._write(fitted(self, "setitem", value, view.shape))
            return
        source = self._of(self._operand("setitem", value, self.dtype))
        (axis, first), *others = pickers.items()
        from_end = view.ndim - axis
        is_same_for_all = source.ndim < from_end or source.shape[-from_end] == 1
        if isinstance(first, _Mask) and not others and is_same_for_all:
            # This needs no count of the mask, so it works under TinyJit.
            fill = fitted(self, "setitem", source, build.replaced(view.shape, axis, 1))
            test = build.reshape(first.node, (first.node.size, *[1] * (from_end - 1)))
            if view._is_shared:
                view._child(views.Pick("setitem", test, axis))._write(fill)
            else:
                view._write(test.where(fill, view._value))
        elif view._is_shared:
            picks = view._picks(pickers)
            values = build.reshape(fitted(self, "setitem", source, picks.shape), picks.index.shape)
            picks.of_shared(view)._write(values)
        else:
            picks = view._picks(pickers)
            view._write(picks.write(view._value, fitted(self, "setitem", source, picks.shape)))

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self)))

    def masked_select(self, mask: Operand, size: int | None = None, fill_value: Number = 0) -> Self:
        """The elements at which `mask` is true, as a vector. The two broadcast.

        With a `size`, the result is cut or filled to it, and the op works under `TinyJit`.

        >>> x = Tensor([1, 5, 2, 7])
        >>> x.masked_select(x > 2).tolist(), x.masked_select(x > 2, size=3, fill_value=-1).tolist()
        ([5, 7], [5, 7, -1])
        """
        op = "masked_select"
        test, fill = self._operand(op, mask), self._filler(op, fill_value)
        if test.dtype is not BOOL:
            raise DTypeError(f"{op}: the mask must be bool, not {test.dtype}")
        shape = arguments.common_shape(op, self._node, test)
        x = build.expand(self._value, shape)
        test = build.on_device(build.expand(test, shape), self._device)
        found = _true_positions(self, op, test, size)
        picked = build.gather(build.reshape(x, (x.size,)), found, 0)
        return self._of(picked if size is None else (found < x.size).where(picked, fill))

    def nonzero(self, size: int | None = None, fill_value: int = 0) -> Self:
        """The coordinates of the elements that are not zero, one row for each.

        With a `size`, the rows are cut or filled to it, and the op works under `TinyJit`.

        >>> Tensor([[0, 3], [4, 0]]).nonzero().tolist()
        [[0, 1], [1, 0]]
        """
        fill_value = arguments.integer("nonzero", fill_value, "fill_value")
        found = _true_positions(self, "nonzero", self._value.cast(BOOL), size)
        flat = build.reshape(found, (found.size, 1))
        columns = [
            (flat / stride).apply(Op.REM, length)
            for stride, length in zip(row_major(self.shape), self.shape, strict=True)
        ]
        rows = build.concat(columns, 1) if columns else build.narrow(flat, 1, 0, 0)
        if size is not None:
            fill = self._operand("nonzero", fill_value, rows.dtype)
            rows = (flat < self.numel()).where(rows, fill)
        return self._of(rows)
