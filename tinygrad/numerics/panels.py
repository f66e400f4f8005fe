"""What blocked factorisations share: a loop over panels of rows, and within each one over rows.

Every step has the same shapes, so it is compiled once. A panel first takes in all earlier ones by
one product, which is the bulk of the work, and which skips the rows that are still to come.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tinygrad.dtype import MANTISSA_BITS, index_dtype
from tinygrad.tiling.blocks import Block, filled
from tinygrad.tiling.loops import loop
from tinygrad.tiling.trace import Trace
from tinygrad.uop import build
from tinygrad.uop.formal import formal_for_rows
from tinygrad.uop.loop import Loop
from tinygrad.uop.matrices import grid
from tinygrad.uop.node import Shape, UOp

MAX_PANEL = 32  # rows. More make the products faster, and the steps within a panel slower


def epsilon(x: UOp) -> float:
    return math.ldexp(1, -MANTISSA_BITS[x.dtype])


def panels_of(size: int, most: int = MAX_PANEL) -> tuple[int, int]:
    """How many, and the rows of each."""
    count = max(1, -(-size // most))
    return count, -(-size // count)


def repeat(
    step: Callable[..., Sequence[UOp]], count: int, *state: UOp, stride: int = 1
) -> Sequence[UOp]:
    """`state = step(stride * number, *state)`, `count` times over."""
    if not (count and state[0].size):
        return state
    own, numbers = Loop(count), build.iota(count, index_dtype(count * stride + 1)) * stride
    own.arrays[number := formal_for_rows(numbers)] = numbers
    carries = list(map(own.carry, state))
    own.nexts = dict(zip(carries, step(number, *carries), strict=True))
    return list(map(own.close().lasts.__getitem__, carries))


def with_rows(x: UOp, start: build.Start, rows: UOp) -> UOp:
    """The rows are computed first, so that `x` can be written in place."""
    return build.update(x, [(0, 1), (start, 1), (0, 1)], build.contiguous(rows))


def picked(x: UOp, index: UOp, axis: int) -> UOp:
    """Whole rows or columns, by an index that lies along that axis. Out of range, they are 0."""
    shape = build.replaced(x.shape, axis, index.shape[axis])
    return build.gather(x, build.expand(index, shape), axis)


def filled_like(x: UOp, shape: Shape, value: float = 0) -> UOp:
    return build.on_device(build.expand(x.like(value), shape), x.device)


def identity(like: UOp, rows: int, columns: int) -> UOp:
    row, column = grid(zeros := filled_like(like, (like.shape[0], rows, columns)))
    return row.eq(column.cast(row.dtype)).where(1, zeros)


def padded_square(a: UOp, size: int) -> UOp:
    """With ones along the rest of the diagonal."""
    if not (spare := size - a.shape[1]):
        return a
    row, column = grid(padded := build.pad(a, [(0, spare)] * 2))
    return (row.eq(column) & (row >= a.shape[1])).where(1, padded)


def earlier_rows(weights: UOp, x: UOp, number: UOp) -> UOp:
    """The sum of the rows before this one, each times its weight in a column."""
    return build.total((grid(x)[0] < number).where(weights * x, 0), [1])


def earlier_panels(a: UOp, b: UOp, start: UOp, is_upper: bool = False) -> UOp:
    """a[:, :start] @ b[:start]. With `is_upper`, columns before `start` hold anything."""

    def kernel() -> UOp:
        left, right, stop = map(Block, (a, b, start))
        out = filled((*a.shape[:2], b.shape[2]), a.like(0))
        for n, i, j in loop(out.shape, True):
            total = filled((n, i, j), a.like(0))
            end = (j.end > stop).where(stop, 0) if is_upper else stop
            for k in loop([a.shape[2]], False, (0, end)):
                total += left[n, i, k] @ right[n, k, j]
            out[n, i, j] = total
        return out._value

    found: UOp = Trace("earlier_panels").run(kernel)
    return found
