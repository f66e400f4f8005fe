"""Ops that join, repeat or regroup elements. Each gives a new value, and none a view."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Self

from tinygrad.dtype import INT64, index_dtype, promote
from tinygrad.errors import DTypeError, ShapeError
from tinygrad.tensor import arguments
from tinygrad.tensor.arguments import Sizes, either_spelling, integer, one_axis
from tinygrad.tensor.base import Base, Operand, checked_tensors
from tinygrad.tensor.convert import choice
from tinygrad.tensor.gathering import spread_index
from tinygrad.tensor.rearrange import rearranged
from tinygrad.uop import build
from tinygrad.uop.node import UOp, const
from tinygrad.uop.ops import Op


def tensors_of(op: str, args: Sequence[Any]) -> tuple[Any, list[UOp]]:
    """The first of some tensors, which may come in lists, and all their values in one dtype."""
    tensors = [x for arg in args for x in (arg if isinstance(arg, list | tuple) else [arg])]
    if not tensors:
        raise ShapeError(f"{op}: expected at least one tensor")
    nodes = [tensor._value for tensor in checked_tensors(op, tensors)]
    arguments.same_device(op, *nodes)
    dtype = functools.reduce(promote, (node.dtype for node in nodes))
    return tensors[0], [node.cast(dtype) for node in nodes]


def _with_positional_axis(args: Sequence[Any], dim: int) -> tuple[Sequence[Any], int]:
    """`Tensor.cat([a, b], 1)` passes its axis as PyTorch's function does."""
    has_axis = len(args) == 2 and isinstance(args[0], list | tuple) and isinstance(args[1], int)
    return (args[:1], args[1]) if has_axis and dim == 0 else (args, dim)


class Movement(Base):
    @either_spelling
    def cat(self: Any, *others: Any, dim: int = 0) -> Any:
        """Join along an axis: `a.cat(b)`, or `Tensor.cat([a, b])`. Shape (0,) fits any other.

        >>> Tensor([[1, 2]]).cat(Tensor([[3]]), dim=1).tolist()
        [[1, 2, 3]]
        """
        args, dim = _with_positional_axis((self, *others), dim)
        first, nodes = tensors_of("cat", args)
        parts = [part for part in nodes if part.shape != (0,)] or nodes
        shape = parts[0].shape
        if not shape:
            raise ShapeError("cat: a tensor of shape () has no axis to join along. Use stack")
        axis = one_axis("cat", dim, shape)
        rest = build.replaced(shape, axis, 0)
        for part in parts:
            if len(part.shape) != len(shape) or build.replaced(part.shape, axis, 0) != rest:
                raise ShapeError(f"cat: {shape} and {part.shape} differ outside of axis {dim}")
        return first._of(build.concat(parts, axis))

    @either_spelling
    def stack(self: Any, *others: Any, dim: int = 0) -> Any:
        """Join along a new axis: `a.stack(b)`, or `Tensor.stack([a, b])`.

        >>> Tensor.stack([Tensor([1, 2]), Tensor([3, 4])], dim=1).tolist()
        [[1, 3], [2, 4]]
        """
        args, dim = _with_positional_axis((self, *others), dim)
        first, parts = tensors_of("stack", args)
        axis = one_axis("stack", dim, first.shape, extra=1)
        for part in parts:
            if part.shape != first.shape:
                raise ShapeError(f"stack: the shapes {first.shape} and {part.shape} differ")
        shape = (*first.shape[:axis], 1, *first.shape[axis:])
        return first._of(build.concat([build.reshape(part, shape) for part in parts], axis))

    def repeat(self, *repeats: Sizes) -> Self:
        """Tile the whole tensor so many times along each axis. Extra counts add axes in front.

        >>> Tensor([1, 2]).repeat(2, 2).tolist()
        [[1, 2, 1, 2], [1, 2, 1, 2]]
        """
        counts = arguments.new_shape("repeat", repeats)
        if len(counts) < self.ndim:
            raise ShapeError(f"repeat: {counts} has fewer entries than {self.shape} has axes")
        pairs = list(zip(counts, (1,) * (len(counts) - self.ndim) + self.shape, strict=True))
        shape = arguments.new_shape("repeat", [[count * size for count, size in pairs]])
        spread = build.reshape(self._value, tuple(n for _, size in pairs for n in (1, size)))
        tiled = build.expand(spread, tuple(n for pair in pairs for n in pair))
        return self._of(build.reshape(tiled, shape))

    @either_spelling
    def repeat_interleave(
        self, repeats: int | Operand, dim: int | None = None, output_size: int | None = None
    ) -> Self:
        """Repeat each element in place, along an axis or in the flattened tensor.

        `repeats` is one count, or one for each element. Their sum decides a shape, so it is read
        unless `output_size` gives it, as it must under `TinyJit`.

        >>> Tensor([1, 2]).repeat_interleave(2).tolist()
        [1, 1, 2, 2]
        >>> Tensor([1, 2, 3]).repeat_interleave(Tensor([2, 0, 1])).tolist()
        [1, 1, 3]
        """
        op = "repeat_interleave"
        x = build.reshape(self._value, (self.numel(),)) if dim is None else self._value
        axis = 0 if dim is None else self._axis(op, dim)
        size = x.shape[axis]
        if isinstance(repeats, Base | list | tuple) or getattr(repeats, "shape", None):
            sources = self._repeated_positions(op, self._operand(op, repeats), size, output_size)
            return self._of(build.gather(x, spread_index(sources, x.shape, axis), axis))
        count = integer(op, repeats, "the count")
        if count < 0 or output_size not in (None, size * count):
            wanted = "" if output_size is None else f" to make {output_size}"
            raise ShapeError(f"{op}: cannot repeat {size} elements {count} times{wanted}")
        arguments.new_shape(op, [build.replaced(x.shape, axis, size * count)])
        return self._of(build.each_repeated(x, axis, count))

    def _repeated_positions(self, op: str, counts: UOp, size: int, total: int | None) -> UOp:
        """Each position below `size`, as often as its count says."""
        arguments.same_device(op, self._node, counts)
        if counts.size and not counts.dtype.is_int:
            raise DTypeError(f"{op}: the counts must be integers, not {counts.dtype}")
        if counts.shape not in ((), (1,), (size,)):
            raise ShapeError(f"{op}: counts of shape {counts.shape} do not fit {size} elements")
        counts = build.expand(counts.cast(INT64), (size,))
        if total is None:
            summary = build.concat([build.reduce(counts, f, [0]) for f in (Op.ADD, Op.MIN)], 0)
            total, least = self._of(summary)._read(op).tolist()
            if least < 0:
                raise ShapeError(f"{op}: a count cannot be negative, got {least}")
        # A position of the result lies past as many elements as have ended at or before it.
        one = const(1, index_dtype(size))
        zeros = build.expand(one.like(0), arguments.new_shape(op, [total]))
        ends = build.scan(counts, Op.ADD, 0)
        ended = build.scatter(zeros, ends, build.expand(one, (size,)), 0, Op.ADD)
        return build.scan(ended, Op.ADD, 0)

    @either_spelling
    def unfold(self, dim: int, size: int, step: int) -> Self:
        """Windows of `size` elements along an axis, one every `step`, in a new last axis.

        >>> Tensor.arange(5).unfold(0, 3, 2).tolist()
        [[0, 1, 2], [2, 3, 4]]
        """
        axis = one_axis("unfold", dim, self.shape)
        x = build.reshape(self._value, self.shape or (1,))
        size, step = integer("unfold", size, "the size"), integer("unfold", step, "the step")
        if not 0 <= size <= x.shape[axis] or step < 1:
            raise ShapeError(
                f"unfold: cannot slide a window of size {size} by step {step} "
                f"along axis {dim} of {self.shape}"
            )
        rank, count = len(x.shape), (x.shape[axis] - size) // step + 1
        order = [*range(axis), *range(axis + 1, rank), axis]
        windows = build.window(build.permute(x, order), (count,), (size,), ((step, 1, 0),))
        result = build.permute(windows, [*build.inverse(order), rank])
        return self._of(result if self.shape else build.reshape(result, (size,)))

    def meshgrid(self: Any, *others: Any, indexing: str = "ij") -> tuple[Any, ...]:
        """Each vector, spread along its own axis of a grid. "xy" swaps the first two axes.

        >>> [grid.tolist() for grid in Tensor([1, 2]).meshgrid(Tensor([3, 4]))]
        [[[1, 1], [2, 2]], [[3, 4], [3, 4]]]
        """
        choice("meshgrid", indexing, "indexing", ("ij", "xy"))
        first, lines = tensors_of("meshgrid", (self, *others))
        for line in lines:
            if len(line.shape) > 1:
                raise ShapeError(f"meshgrid: expected vectors, but one has shape {line.shape}")
        axes = list(range(len(lines)))
        if indexing == "xy":
            axes[:2] = reversed(axes[:2])
        shape, ones = tuple(lines[axis].size for axis in axes), (1,) * len(lines)
        return tuple(
            first._of(build.expand(build.reshape(x, build.replaced(ones, axis, x.size)), shape))
            for x, axis in zip(lines, axes, strict=True)
        )

    def rearrange(self, formula: str, /, **sizes: int) -> Self:
        """Split, reorder and merge axes by name, in the notation of einops.

        Parentheses hold the parts of one axis, `1` is an axis of size 1, and `...` stands for the
        axes that have no name. `sizes` gives those that the shape does not decide.

        >>> Tensor.ones(2, 5, 12).rearrange("b t (h d) -> b h t d", h=3).shape
        (2, 3, 5, 4)
        """
        if not isinstance(formula, str):
            raise TypeError(f"rearrange: the formula must be a string, not {formula!r}")
        given = arguments.new_shape("rearrange", [list(sizes.values())])
        return self._of(rearranged(self._value, formula, dict(zip(sizes, given, strict=True))))
