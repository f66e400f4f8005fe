"""Ops that add elements at the edges of axes, drop them there, or move them around the edge."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from tinygrad.dtype import BOOL, Number, index_dtype
from tinygrad.errors import ShapeError
from tinygrad.lazy.views import is_plain
from tinygrad.tensor import arguments
from tinygrad.tensor.arguments import Axes, Sizes, one_axis
from tinygrad.tensor.base import NUMBERS, Base
from tinygrad.tensor.convert import choice
from tinygrad.tensor.reshaping import SizesOrKept, sizes_or_kept
from tinygrad.uop import build
from tinygrad.uop.node import Shape, UOp, const, scalar

Pairs = list[tuple[int, int]]
MODES = ("constant", "reflect", "replicate", "circular")


def _pairs(padding: Any, shape: Shape) -> Pairs:
    """(before, after) for each axis, from either form of `padding`."""
    if not isinstance(padding, Sequence):
        raise TypeError(f"pad: expected a sequence of amounts or of pairs, got {padding!r}")
    if any(pair is None or isinstance(pair, Sequence) for pair in padding):
        pairs = [(0, 0) if p is None else arguments.sizes("pad", [p], "an amount") for p in padding]
    else:
        flat = arguments.sizes("pad", [padding], "an amount")
        given = [flat[i : i + 2] for i in reversed(range(0, len(flat), 2))]
        pairs = [(0, 0)] * (len(shape) - len(given)) + given
    if len(pairs) != len(shape) or any(len(pair) != 2 for pair in pairs):
        raise ShapeError(f"pad: {padding} does not fit shape {shape}")
    return [(pair[0], pair[1]) for pair in pairs]


def _crops(pairs: Pairs) -> Pairs:
    return [(min(before, 0), min(after, 0)) for before, after in pairs]


def _extended(x: UOp, axis: int, before: int, after: int, mode: str) -> UOp:
    """`x` with elements of its own on both sides of one axis."""
    size = x.shape[axis]
    fits = {"reflect": max(before, after) < size, "circular": max(before, after) <= size}
    if not fits.get(mode, size > 0):
        raise ShapeError(
            f"pad: axis {axis} of {x.shape} is too short to pad by {(before, after)} in mode {mode}"
        )
    if mode == "circular":
        head, tail = build.narrow(x, axis, size - before, before), build.narrow(x, axis, 0, after)
    elif mode == "reflect":
        head = build.flip(build.narrow(x, axis, 1, before), [axis])
        tail = build.flip(build.narrow(x, axis, size - 1 - after, after), [axis])
    else:
        head, tail = (
            build.expand(build.narrow(x, axis, edge, 1), build.replaced(x.shape, axis, amount))
            for edge, amount in ((0, before), (size - 1, after))
        )
    return build.concat([head, x, tail], axis)


def _rolled(x: UOp, axis: int, shift: int) -> UOp:
    """A slice of `x` laid twice end to end. Its offset is a launch argument."""
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    twice = build.expand(build.reshape(x, (*before, 1, size, *after)), (*before, 2, size, *after))
    start = scalar(-shift % size, index_dtype(2 * size))
    region = [(start if a == axis else 0, 1) for a in range(len(x.shape))]
    return build.take(build.reshape(twice, (*before, 2 * size, *after)), region, x.shape)


class Padding(Base):
    def _padded(self, op: str, pairs: Pairs, value: Number) -> Self:
        x, fill = self._value, self._filler(op, value)
        keep = is_plain(x, tuple(n for pair in pairs for n in pair))
        padded = build.pad(x, pairs, keep=keep)
        if type(value) is int and value == 0:
            return self._of(padded)
        is_inside = build.pad(build.expand(const(True, BOOL), x.shape), pairs, keep=keep)
        return self._of(is_inside.where(padded, fill))

    def pad(self, padding: Sequence[Any], mode: str = "constant", value: Number = 0) -> Self:
        """Add elements around the edges. A negative amount drops them.

        `padding` is a (before, after) pair or None for each axis, or a flat list of amounts that
        starts with the last axis. `mode` is "constant", "reflect", "replicate" or "circular".

        >>> Tensor([1, 2, 3]).pad((1, 2), value=9).tolist()
        [9, 1, 2, 3, 9, 9]
        >>> Tensor([1, 2, 3]).pad([(2, 1)], mode="reflect").tolist()
        [3, 2, 1, 2, 3, 2]
        """
        choice("pad", mode, "mode", MODES)
        pairs = _pairs(padding, self.shape)
        crops_first = mode in ("constant", "circular")
        limits = _crops(pairs) if crops_first else pairs
        if any(size + sum(pair) < 0 for size, pair in zip(self.shape, limits, strict=True)):
            raise ShapeError(f"pad: {padding} drops more elements than shape {self.shape} has")
        arguments.new_shape("pad", [[n + sum(p) for n, p in zip(self.shape, pairs, strict=True)]])
        if mode == "constant":
            return self._padded("pad", pairs, value)
        if not isinstance(value, NUMBERS) or value != 0:
            raise ValueError(f"pad: mode {mode} takes no value, but got {value!r}")
        x = build.pad(self._value, _crops(pairs)) if crops_first else self._value
        for axis, (before, after) in enumerate(pairs):
            if before > 0 or after > 0:
                x = _extended(x, axis, max(before, 0), max(after, 0), mode)
        return self._of(x if crops_first else build.pad(x, _crops(pairs)))

    def pad_to(self, *shape: SizesOrKept, value: Number = 0) -> Self:
        """Pad the end of each axis up to a size. None keeps a size.

        >>> Tensor([[1], [2]]).pad_to(None, 3).tolist()
        [[1, 0, 0], [2, 0, 0]]
        """
        sizes = sizes_or_kept("pad_to", shape, self.shape)
        pairs = [(0, new - old) for old, new in zip(self.shape, sizes, strict=False)]
        if len(sizes) != self.ndim or any(after < 0 for _, after in pairs):
            raise ShapeError(f"pad_to: cannot pad {self.shape} to {sizes}")
        return self._padded("pad_to", pairs, value)

    def shrink_to(self, *shape: SizesOrKept) -> Self:
        """The start of each axis up to a size, as a new value. None keeps a size.

        >>> Tensor([[1, 2, 3], [4, 5, 6]]).shrink_to(None, 2).tolist()
        [[1, 2], [4, 5]]
        """
        sizes = sizes_or_kept("shrink_to", shape, self.shape)
        pairs = zip(self.shape, sizes, strict=False)
        if len(sizes) != self.ndim or not all(0 <= new <= old for old, new in pairs):
            raise ShapeError(f"shrink_to: cannot shrink {self.shape} to {sizes}")
        return self._of(build.take(self._value, [(0, 1)] * self.ndim, sizes))

    def roll(
        self, shifts: Sizes, dims: Axes = None, *, dim: Axes = None, axis: Axes = None
    ) -> Self:
        """Shift along axes, so that what leaves at the end enters at the start.

        With no `dims`, the elements shift as if the tensor were flat.

        >>> Tensor([1, 2, 3, 4]).roll(1).tolist()
        [4, 1, 2, 3]
        """
        given = [axes for axes in (dims, dim, axis) if axes is not None]
        if len(given) > 1:
            raise TypeError("roll: give only one of dims, dim and axis")
        x = self._value if given else build.reshape(self._value, (self.numel(),))
        amounts = arguments.sizes("roll", [shifts], "a shift")
        axes = arguments.unpacked(given or [0])
        if len(amounts) != len(axes):
            raise ShapeError(f"roll: the shifts {amounts} do not pair with the axes {tuple(axes)}")
        for shift, along in zip(amounts, axes, strict=True):
            chosen = one_axis("roll", along, x.shape)
            if x.shape and x.shape[chosen]:
                x = _rolled(x, chosen, shift)
        return self._of(build.reshape(x, self.shape))
