"""Derivatives of QR, of the SVD and of eigenvectors, for batches of matrices that are not wide.

Each is written in terms of the factors, and not of the iterations that found them. A node has one
value, so the factors are stacked along the rows of one. A rule reads them from that node, which
makes it differentiable in its turn.
"""

from __future__ import annotations

from tinygrad.uop import build
from tinygrad.uop.custom import Custom
from tinygrad.uop.matrices import grid, product, transposed, upper, upper_inverse
from tinygrad.uop.node import UOp


def qr_of(a: UOp, q: UOp, r: UOp) -> list[UOp]:
    """`q` and `r`, which have no history, as differentiable functions of `a`."""
    return _parts(Custom(_qr, build.concat([q, r], 1), a), q.shape[1], r.shape[1])


def svd_of(a: UOp, u: UOp, s: UOp, v: UOp) -> list[UOp]:
    """Likewise for `a = (u * s) @ v.T`, where `s` is a row."""
    return _parts(Custom(_svd, build.concat([u, s, v], 1), a), u.shape[1], 1, v.shape[1])


def eigh_of(a: UOp, values: UOp, v: UOp) -> list[UOp]:
    """Likewise for `a = (v * values) @ v.T`."""
    return _parts(Custom(_eigh, build.concat([values, v], 1), a), 1, v.shape[1])


def _parts(stacked: UOp, *heights: int) -> list[UOp]:
    starts = build.starts_of(heights)
    return [build.narrow(stacked, 1, *part) for part in zip(starts, heights, strict=True)]


def _qr(g: UOp, y: UOp, a: UOp) -> list[UOp]:
    (q, r), (of_q, of_r) = (_parts(x, *a.shape[1:]) for x in (y, g))
    mixed = product(upper(of_r), transposed(r)) - product(transposed(q), of_q)
    row, column = grid(mixed)
    symmetric = (row <= column).where(mixed, transposed(mixed))
    return [product(of_q + product(q, symmetric), transposed(upper_inverse(r)))]


def _quotient(share: UOp, divisor: UOp) -> UOp:
    """Where a singular vector is not unique but nothing depends on it, its share is 0."""
    return share / (share.eq(0) & divisor.eq(0)).where(1, divisor)


def _eigh(g: UOp, y: UOp, a: UOp) -> list[UOp]:
    """It is symmetric, as for a matrix that stays so."""
    (values, v), (of_values, of_v) = (_parts(x, 1, a.shape[1]) for x in (y, g))
    turn, (row, column) = product(transposed(v), of_v), grid(a)
    gap = row.eq(column).where(1, values - transposed(values))
    inner = row.eq(column).where(of_values, _quotient(turn - transposed(turn), gap) * 0.5)
    return [product(v, inner, transposed(v))]


def _svd(g: UOp, y: UOp, a: UOp) -> list[UOp]:
    rows, columns = a.shape[1:]
    (u, s, v), (of_u, of_s, of_v) = (_parts(x, rows, 1, columns) for x in (y, g))
    within_u, within_v = product(transposed(u), of_u), product(transposed(v), of_v)
    turn_u, turn_v = (x - transposed(x) for x in (within_u, within_v))
    gap, total = s - transposed(s), s + transposed(s)
    row, column = grid(gap)
    is_diagonal = row.eq(column)
    # Apart, these two terms need no squares, and the first vanishes if only u @ v.T is used.
    together = _quotient(turn_u + turn_v, is_diagonal.where(1, gap))
    opposed = _quotient(turn_u - turn_v, total)
    left = product(u, is_diagonal.where(of_s, (together + opposed) * 0.5))
    if rows > columns:
        left = left + _quotient(of_u - product(u, within_u), s)
    return [product(left, transposed(v))]
