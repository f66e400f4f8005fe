"""Diagonals and triangles of matrices.

In a flattened matrix of `n` columns, a diagonal is a slice whose step is `n + 1`.
"""

from __future__ import annotations

from typing import Self

from tinygrad.dtype import index_dtype
from tinygrad.errors import ShapeError
from tinygrad.tensor import arguments
from tinygrad.tensor.arguments import integer
from tinygrad.tensor.base import Base
from tinygrad.uop import build
from tinygrad.uop.node import UOp, scalar


def _diagonal_region(rows: int, columns: int, offset: int) -> tuple[tuple[build.Start, int], int]:
    """(start, step) of a diagonal in the flattened matrix, and its length."""
    row, column = max(-offset, 0), max(offset, 0)
    length = max(0, min(rows - row, columns - column))
    start = scalar(row * columns + column, index_dtype(rows * columns)) if length else 0
    return (start, columns + 1), length


def diagonal_of(x: UOp, first: int, second: int, offset: int = 0) -> UOp:
    """`x` without two of its axes, and with their diagonal as a new last axis."""
    others = [axis for axis in range(len(x.shape)) if axis not in (first, second)]
    matrices = build.permute(x, [*others, first, second])
    *batch, rows, columns = matrices.shape
    region, length = _diagonal_region(rows, columns, offset)
    flat = build.reshape(matrices, (*batch, rows * columns))
    return build.take(flat, [*[(0, 1)] * len(batch), region], (*batch, length))


class Diagonals(Base):
    def diagonal(self, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Self:
        """The diagonal of two axes, as the last axis. A positive offset lies above the main one.

        >>> Tensor([[1, 2, 3], [4, 5, 6]]).diagonal(1).tolist()
        [2, 6]
        """
        first, second = self._axis("diagonal", dim1), self._axis("diagonal", dim2)
        if first == second:
            raise ShapeError(f"diagonal: {dim1} and {dim2} are the same axis of {self.shape}")
        offset = integer("diagonal", offset, "the offset")
        return self._of(diagonal_of(self._value, first, second, offset))

    def diag(self, diagonal: int = 0) -> Self:
        """A square matrix with this vector on a diagonal. Of a matrix, that diagonal.

        >>> Tensor([1, 2]).diag().tolist()
        [[1, 0], [0, 2]]
        """
        offset = integer("diag", diagonal, "the diagonal")
        if self.ndim == 2:
            return self._of(diagonal_of(self._value, 0, 1, offset))
        if self.ndim != 1:
            raise ShapeError(f"diag: expected a vector or a matrix, but the shape is {self.shape}")
        side = self.shape[0] + abs(offset)
        region, _ = _diagonal_region(side, side, offset)
        flat = build.place(self._value, [region], (side * side,))
        return self._of(build.reshape(flat, (side, side)))

    def _triangle(self, op: str, diagonal: int) -> Self:
        if self.ndim < 2:
            raise ShapeError(f"{op}: expected at least 2 axes, but the shape is {self.shape}")
        dtype = index_dtype(self.shape[-2] + self.shape[-1])
        row = build.positions(self.shape, self.ndim - 2, dtype)
        column = build.positions(self.shape, self.ndim - 1, dtype)
        offset = arguments.size(op, diagonal, "the diagonal")
        edge = scalar(max(dtype.min, min(dtype.max, offset)), dtype)
        is_kept = column - row >= edge if op == "triu" else column - row <= edge
        return self._of(is_kept.where(self._value, 0))

    def triu(self, diagonal: int = 0) -> Self:
        """Zero what lies below a diagonal of the last two axes.

        >>> Tensor([[1, 2], [3, 4]]).triu().tolist()
        [[1, 2], [0, 4]]
        """
        return self._triangle("triu", diagonal)

    def tril(self, diagonal: int = 0) -> Self:
        """Zero what lies above a diagonal of the last two axes.

        >>> Tensor([[1, 2], [3, 4]]).tril(-1).tolist()
        [[0, 0], [3, 0]]
        """
        return self._triangle("tril", diagonal)
