"""Work out where the elements of a view lie in its base, at a cost that follows the view's size.

x[1:, ::2].T  of shape (3, 4)   ->   Region(starts=4, block=(2, 2), strides=(2, 4))
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tinygrad.lazy import views
from tinygrad.runtime.external import Array, Region
from tinygrad.uop.index import row_major
from tinygrad.uop.node import Shape


class Picks(NamedTuple):
    """A `views.Pick`, with its index computed. Its values broadcast to `shape`."""

    op: str
    axis: int
    shape: Shape
    values: Array


class _Layout(NamedTuple):
    start: int
    shape: Shape
    strides: tuple[int, ...]

    def locate(self, coordinates: Sequence[Array]) -> Array:
        terms = (at * stride for at, stride in zip(coordinates, self.strides, strict=False))
        return np.asarray(sum(terms, self.start))


def region_of(shape: Shape, steps: Sequence[views.Step], picks: Picks | None = None) -> Region:
    """`shape` is that of the row-major base. Symbols count as their present values."""
    *earlier, last = _layouts(tuple(map(int, shape)), steps)
    shape, outer = last.shape, 0  # the outer axes are those that strides cannot describe
    if picks is not None:
        index = _positions(picks, last.shape[picks.axis])
        shape = tuple(map(int, picks.shape))
        if picks.values.dtype == bool:
            shape = (*shape[: picks.axis], index.size, *shape[picks.axis + 1 :])
        outer = 1 + max(picks.axis, 0, *(a for a, size in enumerate(index.shape) if size != 1))
    if 0 in shape:
        return Region(np.array(0), shape, (0,) * len(shape))
    if earlier:
        outer = len(shape)
    coordinates = list(np.indices(shape[:outer], sparse=True))
    if picks is not None:
        coordinates[picks.axis] = index.reshape(index.shape[:outer])
    starts = last.locate(coordinates)
    for layout in reversed(earlier):
        starts = layout.locate(np.unravel_index(starts, layout.shape))
    return Region(np.broadcast_to(starts, shape[:outer]), shape[outer:], last.strides[outer:])


def _positions(picks: Picks, size: int) -> Array:
    """With an axis for each of the result's."""
    rank, index = len(picks.shape), picks.values
    if index.dtype == bool:
        found = np.flatnonzero(np.broadcast_to(index.reshape(-1), size))
        return found.reshape([len(found) if axis == picks.axis else 1 for axis in range(rank)])
    for extreme in (int(index.min()), int(index.max())) if index.size else ():
        if not -size <= extreme < size:
            raise IndexError(f"{picks.op}: {extreme} is out of range for an axis of size {size}")
    index = index.astype(np.int64).reshape((1,) * (rank - index.ndim) + index.shape)
    return np.where(index < 0, index + size, index)


def _layouts(shape: Shape, steps: Sequence[views.Step]) -> list[_Layout]:
    """Each layout counts in the elements of the one before. Most views need only one."""
    layouts = [_Layout(0, shape, tuple(row_major(shape)))]
    for step in steps:
        start, shape, strides = layouts[-1]
        match step:
            case views.Slice(region, sizes):
                runs = list(zip(region, strides, strict=True))
                start += sum(int(first) * stride for (first, _), stride in runs)
                strides = tuple(int(every) * stride for (_, every), stride in runs)
                shape = tuple(map(int, sizes))
            case views.Permute(order):
                shape, strides = tuple(shape[a] for a in order), tuple(strides[a] for a in order)
            case views.Flip(axes):
                flipped = [axis for axis in axes if shape[axis] > 1]
                start += sum((shape[axis] - 1) * strides[axis] for axis in flipped)
                strides = tuple(-s if axis in flipped else s for axis, s in enumerate(strides))
            case views.Expand(sizes):
                kept = [0 if size == 1 else s for size, s in zip(shape, strides, strict=True)]
                shape, strides = tuple(map(int, sizes)), (0,) * (len(sizes) - len(shape)) + (*kept,)
            case views.Reshape(sizes):
                shape = tuple(map(int, sizes))
                if (found := _reshaped(layouts[-1], shape)) is None:
                    layouts.append(_Layout(0, shape, tuple(row_major(shape))))
                    continue
                strides = found
        layouts[-1] = _Layout(start, shape, strides)
    return layouts


def _reshaped(layout: _Layout, shape: Shape) -> tuple[int, ...] | None:
    """The strides of the same elements under another shape, if there are any."""
    if 0 in shape:
        return (0,) * len(shape)
    axes = [(size, s) for size, s in zip(layout.shape, layout.strides, strict=True) if size > 1]
    strides, left, stride = [], 1, 1  # `left` evenly spaced elements have no new axis yet
    for size in reversed(shape):
        while left % size:
            old_size, old_stride = axes.pop()
            if left == 1:
                stride = old_stride
            elif old_stride != left * stride:
                return None
            left *= old_size
        strides.append(stride)
        left, stride = left // size, stride * size
    return tuple(reversed(strides))
