"""Formulas over a batch of matrices, of shape (batch, rows, columns). All are differentiable."""

from __future__ import annotations

import functools

from tinygrad.uop import build
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import Op


def transposed(x: UOp) -> UOp:
    return build.permute(x, (0, 2, 1))


def product(*factors: UOp) -> UOp:
    return functools.reduce(build.matmul, factors)


def grid(x: UOp) -> tuple[UOp, UOp]:
    """Each element's row and column."""
    return build.positions(x.shape, 1), build.positions(x.shape, 2)


def upper(x: UOp) -> UOp:
    row, column = grid(x)
    return (row <= column).where(x, 0)


def diagonal(x: UOp) -> UOp:
    """The diagonal of matrices that are not wide, as a row."""
    row, column = grid(x)
    return build.total(row.eq(column).where(x, 0), [1])


def upper_inverse(r: UOp) -> UOp:
    """The inverse of upper triangular matrices, in a number of products that is logarithmic.

    Given the inverses of the diagonal blocks of one size, those of twice the size follow from
    inverse([[A, B], [0, D]]) = [[A', -A' B D'], [0, D']].
    """
    row, column = grid(r)
    inverse = row.eq(column).where(1 / diagonal(r), 0)
    for level in range(max(r.shape[1] - 1, 0).bit_length()):
        shift = build.immediate(level, row.dtype)
        is_corner = (row < column) & row.apply(Op.XOR, column).apply(Op.SHR, shift).eq(1)
        inverse = inverse - product(inverse, is_corner.where(r, 0), inverse)
    return inverse
