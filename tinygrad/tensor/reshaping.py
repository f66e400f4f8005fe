"""Views: another shape or order, or a part of a tensor. A write through one reaches the base."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, Self, TypeAlias

from tinygrad.errors import ShapeError
from tinygrad.lazy import views
from tinygrad.tensor import arguments
from tinygrad.tensor.arguments import Axes, Sizes, either_spelling, integers, many_axes, one_axis
from tinygrad.tensor.base import Base
from tinygrad.uop import build
from tinygrad.uop.node import Shape

SizesOrKept: TypeAlias = int | Sequence[int | None] | None


def sizes_or_kept(op: str, args: Sequence[Any], own: Shape) -> Shape:
    """The sizes in `args`, where None stands for the size that `own` has in that place."""
    sizes = arguments.unpacked(args)
    if any(size is None for size in sizes[len(own) :]):
        raise ShapeError(f"{op}: a None in {tuple(sizes)} stands for an axis that {own} lacks")
    filled = [own[axis] if size is None else size for axis, size in enumerate(sizes)]
    return arguments.sizes(op, [filled], "each size")


def _resolved(op: str, shape: Shape, size: int, source: object) -> Shape:
    """`shape` with its -1, if it has one, worked out so that it holds `size` elements."""
    known = math.prod(n for n in shape if n != -1)
    result = tuple(size // known if n == -1 and known else n for n in shape)
    differs = bool(math.prod(result) - size)  # by value, which lets a size become symbolic or fixed
    if shape.count(-1) > 1 or any(n < 0 for n in result) or differs:
        raise ShapeError(f"{op}: cannot arrange {source}, which has {size} elements, as {shape}")
    return result


def _listed(op: str, positional: tuple[Any, ...], named: Any) -> tuple[Any, ...]:
    if named is not None and positional:
        raise TypeError(f"{op}: got both {positional} and the keyword's {named}")
    return positional if named is None else (named,)


class Reshaping(Base):
    def _reshaped(self, shape: Shape) -> Self:
        return self._view(views.Reshape(shape))

    def _reshape(self, op: str, shape: Sequence[SizesOrKept]) -> Self:
        sizes = sizes_or_kept(op, shape, self.shape)
        return self._reshaped(_resolved(op, sizes, self.numel(), self.shape))

    def reshape(self, *sizes: SizesOrKept, shape: SizesOrKept = None) -> Self:
        """A view in another shape. One size may be -1, for whatever is left. None keeps a size.

        >>> Tensor.arange(6).reshape(2, -1).tolist()
        [[0, 1, 2], [3, 4, 5]]
        """
        return self._reshape("reshape", _listed("reshape", sizes, shape))

    def view(self, *shape: SizesOrKept) -> Self:
        """The same as `reshape`. It works on every tensor, whatever its layout.

        >>> Tensor.ones(2, 3).T.view(-1).shape
        (6,)
        """
        return self._reshape("view", shape)

    def expand(self, *shape: SizesOrKept) -> Self:
        """A view that repeats axes of size 1, and adds new ones in front. -1 or None keeps a size.

        >>> Tensor([[1], [2]]).expand(-1, 3).tolist()
        [[1, 1, 1], [2, 2, 2]]
        """
        given = [-1 if size is None else size for size in arguments.unpacked(shape)]
        sizes = arguments.sizes("expand", [given], "each size")
        added = len(sizes) - self.ndim
        pairs = list(zip(self.shape, sizes[added:], strict=False))
        if added < 0 or any(old != 1 and new not in (-1, old) for old, new in pairs):
            raise ShapeError(f"expand: cannot expand {self.shape} to {sizes}")
        result = (*sizes[:added], *(old if new == -1 else new for old, new in pairs))
        return self._view(views.Expand(arguments.new_shape("expand", result)))

    def permute(self, *axes: Sizes, order: Sizes | None = None) -> Self:
        """A view whose axis `i` is this tensor's axis `order[i]`.

        >>> Tensor.ones(2, 3, 4).permute(2, 0, 1).shape
        (4, 2, 3)
        """
        return self._permute("permute", _listed("permute", axes, order))

    def _permute(self, op: str, order: Sequence[Sizes]) -> Self:
        axes = many_axes(op, integers(op, order, "an axis"), self.shape)
        if len(axes) != self.ndim:
            raise ShapeError(f"{op}: {axes} does not name each axis of {self.shape} once")
        return self._view(views.Permute(axes))

    def transpose(self, dim0: int = 1, dim1: int = 0, *more: int) -> Self:
        """A view with two axes swapped. With three or more, this is `permute`.

        >>> Tensor.ones(2, 3, 4).transpose(-1, -2).shape
        (2, 4, 3)
        """
        if more:
            return self._permute("transpose", (dim0, dim1, *more))
        a, b = (one_axis("transpose", axis, self.shape) for axis in (dim0, dim1))
        return self._view(views.Permute(tuple({a: b, b: a}.get(i, i) for i in range(self.ndim))))

    def t(self) -> Self:
        """The same as `T`.

        >>> Tensor([[1, 2]]).t().tolist()
        [[1], [2]]
        """
        return self.transpose() if self.ndim > 1 else self._reshaped(self.shape)

    @property
    def T(self) -> Self:
        """A view with the first two axes swapped, if there are that many.

        >>> Tensor([[1, 2], [3, 4]]).T.tolist()
        [[1, 3], [2, 4]]
        """
        return self.t()

    @either_spelling
    def flip(self, axis: Sizes, *more: int) -> Self:
        """A view that runs backwards along the given axes.

        >>> Tensor([[1, 2], [3, 4]]).flip(1).tolist()
        [[2, 1], [4, 3]]
        """
        axes = many_axes("flip", [*arguments.unpacked([axis]), *more], self.shape)
        return self._view(views.Flip(axes))

    @either_spelling
    def squeeze(self, dim: Axes = None) -> Self:
        """A view without the axes of size 1: all of them, or those among `dim`.

        >>> Tensor.ones(1, 3, 1).squeeze().shape, Tensor.ones(1, 3, 1).squeeze(0).shape
        ((3,), (3, 1))
        """
        axes = many_axes("squeeze", dim, self.shape)
        return self._reshaped(tuple(n for a, n in enumerate(self.shape) if a not in axes or n != 1))

    @either_spelling
    def unsqueeze(self, dim: int) -> Self:
        """A view with a new axis of size 1 at `dim`.

        >>> Tensor([1, 2]).unsqueeze(-1).tolist()
        [[1], [2]]
        """
        axis = one_axis("unsqueeze", dim, self.shape, extra=1)
        return self._reshaped((*self.shape[:axis], 1, *self.shape[axis:]))

    @either_spelling
    def expand_dims(self, axis: int) -> Self:
        """The same as `unsqueeze`.

        >>> Tensor([1, 2]).expand_dims(1).shape
        (2, 1)
        """
        return self.unsqueeze(axis)

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> Self:
        """A view with the axes from `start_dim` to `end_dim`, both included, merged into one.

        >>> Tensor.ones(2, 3, 4).flatten(1).shape
        (2, 12)
        """
        first, last = (one_axis("flatten", axis, self.shape) for axis in (start_dim, end_dim))
        if first > last:
            raise ShapeError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
        merged = math.prod(self.shape[first : last + 1])
        return self._reshaped((*self.shape[:first], merged, *self.shape[last + 1 :]))

    @either_spelling
    def unflatten(self, dim: int, sizes: Sequence[int]) -> Self:
        """A view with one axis cut into several. One of their sizes may be -1.

        >>> Tensor.ones(2, 12).unflatten(1, (3, -1)).shape
        (2, 3, 4)
        """
        axis, shape = self._axis("unflatten", dim), self.shape
        given = arguments.sizes("unflatten", [sizes], "each size")
        if not given:
            raise ShapeError(f"unflatten: no sizes were given for axis {dim} of {shape}")
        parts = _resolved("unflatten", given, shape[axis], f"axis {dim} of {shape}")
        return self._reshaped((*shape[:axis], *parts, *shape[axis + 1 :]))

    def _narrowed(self, axis: int, start: int, length: int, at_launch: bool) -> Self:
        region = tuple((start if a == axis else 0, 1) for a in range(self.ndim))
        return self._view(
            views.Slice(
                region, build.replaced(self.shape, axis, length), at_launch, (axis,) * at_launch
            )
        )

    @either_spelling
    def narrow(self, dim: int, start: int, length: int) -> Self:
        """A view of `length` elements along one axis. A negative `start` counts from the end.

        >>> Tensor.arange(5).narrow(0, 1, 3).tolist()
        [1, 2, 3]
        """
        axis = self._axis("narrow", dim)
        start, length = arguments.sizes("narrow", (start, length), "a bound")
        size = self.shape[axis]
        if not -size <= start <= size:
            raise IndexError(f"narrow: {start} is out of range for axis {dim} of {self.shape}")
        first = start + size if start < 0 else start
        if length < 0 or first + length > size:
            raise ShapeError(
                f"narrow: {length} elements from {start} leave axis {dim} of {self.shape}"
            )
        return self._narrowed(axis, first, length, at_launch=True)

    def shrink(self, ranges: Sequence[tuple[int, int] | None]) -> Self:
        """A view of (start, stop) of each axis. None keeps all of it.

        >>> Tensor([[1, 2, 3], [4, 5, 6]]).shrink((None, (1, 3))).tolist()
        [[2, 3], [5, 6]]
        """
        if not isinstance(ranges, Sequence):
            raise TypeError(f"shrink: expected (start, stop) or None for each axis, got {ranges!r}")
        region, shape = [], []
        for pair, size in zip(ranges, self.shape, strict=False):
            bounds = (0, size) if pair is None else arguments.sizes("shrink", [pair], "a bound")
            if len(bounds) == 2 and 0 <= bounds[0] <= bounds[1] <= size:
                region.append((bounds[0], 1))
                shape.append(bounds[1] - bounds[0])
        if not len(ranges) == len(shape) == self.ndim:
            raise ShapeError(
                f"shrink: {ranges} does not give a range within each axis of {self.shape}"
            )
        return self._view(views.Slice(tuple(region), tuple(shape), at_launch=True))

    @either_spelling
    def split(self, sizes: Sizes, dim: int = 0) -> tuple[Self, ...]:
        """Views of the given sizes, or of one size with a shorter last.

        >>> [part.tolist() for part in Tensor.arange(5).split(2)]
        [[0, 1], [2, 3], [4]]
        """
        axis = self._axis("split", dim)
        lengths = list(arguments.sizes("split", [sizes], "each size"))
        total = self.shape[axis]
        if not isinstance(sizes, Sequence) and lengths[0] > 0:
            whole, rest = total // lengths[0], total % lengths[0]
            lengths = lengths * whole + ([rest] if rest or not whole else [])
        if bool(sum(lengths) - total) or any(length < 0 for length in lengths):
            raise ShapeError(f"split: cannot cut axis {dim} of {self.shape} into {sizes}")
        # Many parts are batches or time steps, which should share their kernels.
        at_launch = len(lengths) > build.MAX_COMPILED_OFFSETS
        starts = itertools.accumulate(lengths, initial=0)
        return tuple(
            self._narrowed(axis, start, length, at_launch)
            for start, length in zip(starts, lengths, strict=False)
        )

    @either_spelling
    def chunk(self, chunks: int, dim: int = 0) -> tuple[Self, ...]:
        """At most `chunks` views of equal size, but for a shorter last.

        >>> [part.tolist() for part in Tensor.arange(5).chunk(2)]
        [[0, 1, 2], [3, 4]]
        """
        size = self.shape[self._axis("chunk", dim)]
        (count,) = arguments.per_axis("chunk", chunks, 1, "chunks")
        return self.split((size + count - 1) // count or [0] * count, dim)

    @either_spelling
    def unbind(self, dim: int = 0) -> tuple[Self, ...]:
        """A view of each position along one axis, without that axis.

        >>> [column.tolist() for column in Tensor([[1, 2], [3, 4]]).unbind(1)]
        [[1, 3], [2, 4]]
        """
        axis = self._axis("unbind", dim)
        return tuple(part.squeeze(axis) for part in self.split([1] * self.shape[axis], axis))
