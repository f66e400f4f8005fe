"""Ops that rearrange elements. Most give views, through which a write reaches the base."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, Self

from tinygrad.dtype import Number, index_dtype, promote
from tinygrad.engine import views
from tinygrad.errors import ShapeError
from tinygrad.tensor import arguments
from tinygrad.tensor.arguments import Axes, Sizes, either_spelling, integers, many_axes, one_axis
from tinygrad.tensor.autograd import Autograd
from tinygrad.tensor.base import NUMBERS, Base
from tinygrad.uop import build
from tinygrad.uop.node import Shape, UOp


def _resolved(op: str, shape: Shape, size: int, source: object) -> Shape:
    """`shape` with its -1, if it has one, worked out so that it holds `size` elements."""
    known = math.prod(n for n in shape if n != -1)
    result = tuple(size // known if n == -1 and known else n for n in shape)
    if shape.count(-1) > 1 or min(result, default=0) < 0 or math.prod(result) != size:
        raise ShapeError(f"{op}: cannot arrange {source}, which has {size} elements, as {shape}")
    return result


def _parts(op: str, first: Any, others: Sequence[Any]) -> list[UOp]:
    tensors = [*arguments.unpacked([first]), *arguments.unpacked(others)]
    if not tensors or not all(isinstance(tensor, Base) for tensor in tensors):
        raise TypeError(f"{op}: expected one or more tensors, got {tensors}")
    nodes = [tensor._value for tensor in tensors]
    arguments.same_device(op, *nodes)
    dtype = functools.reduce(promote, (node.dtype for node in nodes))
    return [node.cast(dtype) for node in nodes]


class Movement(Autograd):
    def _reshaped(self, shape: Shape) -> Self:
        return self._view(views.Reshape(shape))

    def reshape(self, *shape: Sizes) -> Self:
        """One size may be -1, for whatever is left."""
        sizes = integers("reshape", shape, "each size")
        return self._reshaped(_resolved("reshape", sizes, self.numel(), self.shape))

    view = reshape

    def expand(self, *shape: Sizes) -> Self:
        """Repeat axes of size 1, and add new ones in front, without a copy. -1 keeps a size."""
        sizes = integers("expand", shape, "each size")
        own = (1,) * (len(sizes) - self.ndim) + self.shape
        result = tuple(old if new == -1 else new for old, new in zip(own, sizes, strict=False))
        if len(sizes) < self.ndim or any(a not in (1, b) for a, b in zip(own, result, strict=True)):
            raise ShapeError(f"expand: cannot expand {self.shape} to {sizes}")
        return self._view(views.Expand(arguments.new_shape("expand", result)))

    def permute(self, *order: Sizes) -> Self:
        axes = many_axes("permute", integers("permute", order, "an axis"), self.shape)
        if len(axes) != self.ndim:
            raise ShapeError(f"permute: {axes} does not name each axis of {self.shape} once")
        return self._view(views.Permute(axes))

    def transpose(self, dim0: int = 1, dim1: int = 0, *more: int) -> Self:
        """Swap two axes. With three or more, this is `permute`."""
        if more:
            return self.permute(dim0, dim1, *more)
        a, b = (one_axis("transpose", axis, self.shape) for axis in (dim0, dim1))
        return self._view(views.Permute(tuple({a: b, b: a}.get(i, i) for i in range(self.ndim))))

    def t(self) -> Self:
        return self.transpose() if self.ndim > 1 else self._reshaped(self.shape)

    @property
    def T(self) -> Self:
        """The first two axes swapped."""
        return self.t()

    @either_spelling
    def flip(self, axis: Sizes, *more: int) -> Self:
        return self._view(
            views.Flip(many_axes("flip", [*arguments.unpacked([axis]), *more], self.shape))
        )

    @either_spelling
    def squeeze(self, dim: Axes = None) -> Self:
        axes = many_axes("squeeze", dim, self.shape)
        return self._reshaped(tuple(n for a, n in enumerate(self.shape) if n != 1 or a not in axes))

    @either_spelling
    def unsqueeze(self, dim: int) -> Self:
        axis = one_axis("unsqueeze", dim, self.shape, extra=1)
        return self._reshaped((*self.shape[:axis], 1, *self.shape[axis:]))

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> Self:
        first, last = (one_axis("flatten", axis, self.shape) for axis in (start_dim, end_dim))
        if first > last:
            raise ShapeError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
        shape = self.shape
        return self._reshaped(
            (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :])
        )

    def _axis(self, op: str, axis: int) -> int:
        """For the ops that a scalar has no axis for."""
        if not self.shape:
            raise IndexError(f"{op}: a tensor of shape () has no axis {axis}")
        return one_axis(op, axis, self.shape)

    @either_spelling
    def unflatten(self, dim: int, sizes: Sequence[int]) -> Self:
        axis, shape = self._axis("unflatten", dim), self.shape
        parts = _resolved(
            "unflatten",
            integers("unflatten", [sizes], "each size"),
            shape[axis],
            f"axis {dim} of {shape}",
        )
        return self._reshaped((*shape[:axis], *parts, *shape[axis + 1 :]))

    def _narrowed(self, axis: int, start: int, length: int, at_launch: bool) -> Self:
        region = tuple((start * (a == axis), 1) for a in range(self.ndim))
        return self._view(views.Slice(region, build.replaced(self.shape, axis, length), at_launch))

    @either_spelling
    def narrow(self, dim: int, start: int, length: int) -> Self:
        axis, (start, length) = (
            self._axis("narrow", dim),
            integers("narrow", (start, length), "a bound"),
        )
        first = start + self.shape[axis] * (start < 0)
        if first < 0 or length < 0 or first + length > self.shape[axis]:
            raise IndexError(
                f"narrow: {length} elements from {start} leave axis {dim} of {self.shape}"
            )
        return self._narrowed(axis, first, length, at_launch=True)

    def shrink(self, ranges: Sequence[tuple[int, int] | None]) -> Self:
        """Keep (start, stop) of each axis. None keeps all of it."""
        bounds = [
            (0, n) if r is None else integers("shrink", [r], "a bound")
            for r, n in zip(ranges, self.shape, strict=False)
        ]
        fits = len(ranges) == self.ndim and all(len(pair) == 2 for pair in bounds)
        if not (
            fits and all(0 <= a <= b <= n for (a, b), n in zip(bounds, self.shape, strict=True))
        ):
            raise ShapeError(
                f"shrink: {ranges} does not give a range within each axis of {self.shape}"
            )
        return self._view(
            views.Slice(tuple((a, 1) for a, _ in bounds), tuple(b - a for a, b in bounds), True)
        )

    @either_spelling
    def split(self, sizes: Sizes, dim: int = 0) -> tuple[Self, ...]:
        """Views of the given sizes, or of one size with a shorter last."""
        axis, lengths = self._axis("split", dim), list(integers("split", [sizes], "each size"))
        total = self.shape[axis]
        if not isinstance(sizes, Sequence) and lengths[0] > 0:
            lengths = [min(lengths[0], total - start) for start in range(0, total or 1, lengths[0])]
        if sum(lengths) != total or min(lengths, default=0) < 0:
            raise ShapeError(f"split: cannot cut axis {dim} of {self.shape} into {sizes}")
        # A few parts are a layer's structure. Many are batches, which should share their kernels.
        at_launch = len(lengths) > 8
        starts = itertools.accumulate(lengths, initial=0)
        return tuple(
            self._narrowed(axis, a, n, at_launch) for a, n in zip(starts, lengths, strict=False)
        )

    @either_spelling
    def chunk(self, chunks: int, dim: int = 0) -> tuple[Self, ...]:
        """At most `chunks` views of equal size, but for a shorter last."""
        size, (count,) = (
            self.shape[self._axis("chunk", dim)],
            arguments.per_axis("chunk", chunks, 1, "chunks"),
        )
        parts: tuple[Self, ...] = self.split(-(-size // count) or [0] * count, dim)
        return parts

    @either_spelling
    def unbind(self, dim: int = 0) -> tuple[Self, ...]:
        axis = self._axis("unbind", dim)
        return tuple(part.squeeze(axis) for part in self.split([1] * self.shape[axis], axis))

    def pad(self, padding: Sequence[Any], mode: str = "constant", value: Number = 0) -> Self:
        """Takes a (before, after) pair or None per axis, or a flat list, last axis first."""
        if mode != "constant":
            raise ValueError(f"pad: unknown mode {mode!r}. Choose from: constant")
        if not isinstance(value, NUMBERS):
            raise TypeError(f"pad: the value must be a number, not {value!r}")
        if any(pair is None or isinstance(pair, Sequence) for pair in padding):
            pairs = [
                integers("pad", [(0, 0) if pair is None else pair], "an amount") for pair in padding
            ]
        else:
            flat = integers("pad", [padding], "an amount")
            given = [flat[i : i + 2] for i in reversed(range(0, len(flat), 2))]
            pairs = [(0, 0)] * (self.ndim - len(given)) + given
        if len(pairs) != self.ndim or any(
            len(p) != 2 or n + min(p[0], 0) + min(p[1], 0) < 0
            for p, n in zip(pairs, self.shape, strict=True)
        ):
            raise ShapeError(f"pad: {padding} does not fit shape {self.shape}")
        return self._of(build.pad(self._value, [(p[0], p[1]) for p in pairs], value))

    @either_spelling
    def cat(self: Any, *others: Any, dim: int = 0) -> Any:
        """Join along an axis: `a.cat(b)`, or `Tensor.cat([a, b])`."""
        parts, first = _parts("cat", self, others), arguments.unpacked([self])[0]
        axis = first._axis("cat", dim)
        for part in parts:
            if len(part.shape) != first.ndim or build.replaced(
                part.shape, axis, 0
            ) != build.replaced(first.shape, axis, 0):
                raise ShapeError(
                    f"cat: {first.shape} and {part.shape} differ outside of axis {dim}"
                )
        return first._of(build.concat(parts, axis))

    @either_spelling
    def stack(self: Any, *others: Any, dim: int = 0) -> Any:
        """Join along a new axis: `a.stack(b)`, or `Tensor.stack([a, b])`."""
        parts, first = _parts("stack", self, others), arguments.unpacked([self])[0]
        axis = one_axis("stack", dim, first.shape, extra=1)
        for part in parts:
            if part.shape != first.shape:
                raise ShapeError(f"stack: the shapes {first.shape} and {part.shape} differ")
        shape = (*first.shape[:axis], 1, *first.shape[axis:])
        return first._of(build.concat([build.reshape(part, shape) for part in parts], axis))

    def repeat(self, *repeats: Sizes) -> Self:
        """Tile the whole tensor so many times along each axis."""
        counts = arguments.new_shape("repeat", repeats)
        if len(counts) < self.ndim:
            raise ShapeError(f"repeat: {counts} has fewer entries than {self.shape} has axes")
        pairs = list(zip(counts, (1,) * (len(counts) - self.ndim) + self.shape, strict=True))
        spread = build.reshape(self._value, tuple(n for _, size in pairs for n in (1, size)))
        tiled = build.expand(spread, tuple(n for pair in pairs for n in pair))
        return self._of(build.reshape(tiled, tuple(count * size for count, size in pairs)))

    def _triangle(self, op: str, diagonal: int) -> Self:
        if self.ndim < 2:
            raise ShapeError(f"{op}: expected at least 2 axes, but the shape is {self.shape}")
        dtype, reach = index_dtype(2 * sum(self.shape[-2:])), sum(self.shape[-2:])
        row, column = (
            build.positions(self.shape, axis, dtype) for axis in (self.ndim - 2, self.ndim - 1)
        )
        edge = row + max(-reach, min(reach, arguments.integer(op, diagonal, "diagonal")))
        return self._of((column >= edge if op == "triu" else column <= edge).where(self._value, 0))

    def triu(self, diagonal: int = 0) -> Self:
        """Zero what lies below a diagonal of the last two axes."""
        return self._triangle("triu", diagonal)

    def tril(self, diagonal: int = 0) -> Self:
        """Zero what lies above a diagonal of the last two axes."""
        return self._triangle("tril", diagonal)
