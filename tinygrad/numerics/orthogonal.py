"""QR, the singular value decomposition, and the eigenvectors of a symmetric matrix.

QR is a loop over Householder reflections, and the other two add Jacobi's rotations. The
reflections of a panel reach the other rows together, as two products (Schreiber and Van Loan).
Gradients do not pass through the steps: see gradient/factors.py.
"""

from __future__ import annotations

from tinygrad.config import Scope
from tinygrad.gradient.factors import eigh_of, qr_of, svd_of
from tinygrad.numerics import panels
from tinygrad.numerics.jacobi import longest_first, orthogonal_rows
from tinygrad.numerics.panels import repeat
from tinygrad.numerics.triangular import substitute
from tinygrad.uop import build
from tinygrad.uop.matrices import grid, product, transposed, upper
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import Op


def qr(a: UOp, complete: bool) -> tuple[UOp, UOp]:
    """With `complete`, q is square. No gradient passes through the columns that this adds."""
    _, rows, columns = a.shape
    if rows < columns:
        q, r = qr(build.narrow(a, 2, 0, rows), complete)
        rest = product(transposed(q), build.narrow(a, 2, rows, columns - rows))
        return q, build.concat([r, rest], 2)
    with Scope(recording=False):
        basis = _orthonormal_basis(a, rows if complete else columns)
        q = build.narrow(basis, 2, 0, columns)
        r = upper(product(transposed(q), a))
    q, r = qr_of(a, q, r)
    return _completed(q, basis), build.pad(r, [(0, basis.shape[2] - columns), (0, 0)])


def svd(a: UOp, complete: bool) -> tuple[UOp, UOp, UOp]:
    """u, a row s and v, where `a = (u * s) @ v.T`. `complete` is as for `qr`."""
    _, rows, columns = a.shape
    if rows < columns:
        v, s, u = svd(transposed(a), complete)
        return u, s, v
    with Scope(recording=False):
        v = _right_singular_vectors(a / _largest(a, [1, 2]))
        # These columns are orthogonal already. Reflections keep that true for those of length 0.
        stretched = product(a, v)
        basis = _orthonormal_basis(stretched, rows if complete else columns)
        u = build.narrow(basis, 2, 0, columns)
        lengths = build.total(u * stretched, [1])
        u = (lengths < 0).where(-u, u)
        s = build.scan(lengths.apply(Op.ABS), Op.MIN, 2)  # rounding must not disturb the order
    u, s, v = svd_of(a, u, s, v)
    return _completed(u, basis), s, v


def eigh(a: UOp) -> list[UOp]:
    """A row of rising eigenvalues, and the vectors as columns. Only the lower triangle is read."""
    with Scope(recording=False):
        row, column = grid(a)
        whole = (row >= column).where(a, transposed(a))
        scaled = whole / _largest(whole, [1, 2])
        # Once no eigenvalue is negative, the singular vectors are the eigenvectors.
        # A small shift keeps more digits, and the norm of a power bounds the eigenvalues closely.
        square = product(scaled, scaled) / (size := max(1, a.shape[1]))
        fourth = product(square, square)
        shift = (build.total(fourth * fourth, [1, 2]).sqrt().sqrt() * size).sqrt()
        v = _right_singular_vectors(row.eq(column).where(scaled + shift, scaled))
        values = build.total(v * product(whole, v), [1])
        order = build.argsort(values, 2, False, a.shape[2])
        values, v = (panels.picked(x, order, 2) for x in (values, v))
    return eigh_of(a, values, v)


def _completed(first: UOp, basis: UOp) -> UOp:
    known, added = first.shape[2], basis.shape[2] - first.shape[2]
    return build.concat([first, build.narrow(basis, 2, known, added)], 2) if added else first


def _largest(x: UOp, axes: list[int]) -> UOp:
    """What to divide by, so that no square overflows."""
    top = build.reduce(x.apply(Op.ABS), Op.MAX, axes)
    return (top <= 0).where(1, top)


def _dot(a: UOp, b: UOp) -> UOp:
    return build.total(a * b, [len(a.shape) - 1])


def _orthonormal_basis(a: UOp, width: int) -> UOp:
    """The first `width` columns of the q of `a`, which is not wide. The signs are LAPACK's."""
    (count, rows), size = panels.panels_of(a.shape[2]), a.shape[1]
    columns, basis = transposed(a / _largest(a, [1])), panels.identity(a, width, size)
    if not a.size:
        return transposed(basis)
    columns = build.pad(columns, [(0, count * rows - a.shape[2]), (0, 0)])

    def next_panel(start: UOp, vectors: UOp) -> list[UOp]:
        own = build.narrow(vectors, 1, start, rows)
        (normals,) = repeat(lambda j, x: [_reflect(x, j, start)], rows, own)
        later = (grid(vectors)[0] < start).where(vectors, _reflected(vectors, normals))
        return [panels.with_rows(later, start, normals)]

    def undo_panel(done: UOp, vectors: UOp) -> list[UOp]:
        own = build.narrow(normals, 1, (count - 1) * rows - done, rows)
        return [_reflected(vectors, build.flip(own, [1]))]

    if count == 1:
        (normals,) = repeat(lambda j, x: [_reflect(x, j, j.like(0))], rows, columns)
        return transposed(_reflected(basis, build.flip(normals, [1])))
    (normals,) = repeat(next_panel, count, columns, stride=rows)
    return transposed(repeat(undo_panel, count, basis, stride=rows)[0])


def _reflected(vectors: UOp, normals: UOp) -> UOp:
    """Each row, in the plane of each normal in turn."""
    overlaps = product(normals, transposed(normals))
    shares = substitute(overlaps, product(normals, transposed(vectors)), is_unit=True)
    return vectors - product(transposed(shares), normals)


def _reflect(vectors: UOp, number: UOp, start: UOp) -> UOp:
    """Reflect the later rows in the plane that makes row `number` end at the diagonal.

    That row is then replaced by the plane's normal, of length sqrt(2), or 0 for no reflection.
    """
    row, column = grid(vectors)
    turn = (number + start).cast(column.dtype).apply(Op.MIN, vectors.shape[2] - 1)
    x = build.narrow(vectors, 1, number, 1)
    head, tail = build.narrow(x, 2, turn, 1), (column > turn).where(x, 0)
    rest = _dot(tail, tail)
    length = (head * head + rest).sqrt()
    normal = column.eq(turn).where(head + (head < 0).where(-length, length), tail)
    normal = normal / (length * (length + head.apply(Op.ABS))).sqrt()
    # Far below the rounding error of the first step, and still far above underflow.
    normal = (rest <= panels.epsilon(x) ** 4).where(0, normal)
    reflected = vectors - _dot(vectors, normal) * normal
    return (row < number).where(vectors, row.eq(number).where(normal, reflected))


def _right_singular_vectors(a: UOp) -> UOp:
    """Jacobi's method converges sooner on the r of a QR with the longest columns first."""
    q = _orthonormal_basis(transposed(longest_first(transposed(a))), size := a.shape[2])
    return _orthonormal_basis(transposed(orthogonal_rows(product(transposed(q), a))), size)
