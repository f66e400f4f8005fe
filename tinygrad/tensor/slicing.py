"""Views of a part of a tensor. A write through one reaches the base."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Self

from tinygrad.errors import ShapeError
from tinygrad.lazy import views
from tinygrad.tensor import arguments
from tinygrad.tensor.arguments import Sizes, either_spelling
from tinygrad.tensor.reshaping import Reshaping
from tinygrad.uop import build


class Slicing(Reshaping):
    def _narrowed(self, axis: int, start: int, length: int, at_launch: bool) -> Self:
        region = tuple((start if a == axis else 0, 1) for a in range(self.ndim))
        return self._view(views.Slice(region, build.replaced(self.shape, axis, length), at_launch))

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
        axis, lengths = (
            self._axis("split", dim),
            list(arguments.sizes("split", [sizes], "each size")),
        )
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
