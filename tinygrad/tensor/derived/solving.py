"""Linear systems, determinants, eigenvalues and functions of a matrix. Leading axes are a batch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from tinygrad.config import no_grad
from tinygrad.dtype import DType
from tinygrad.errors import LinAlgError, ShapeError
from tinygrad.lazy.cell import realize_cells
from tinygrad.lazy.refusals import refuse_where
from tinygrad.numerics import lu, matrix_functions, orthogonal, panels, triangular
from tinygrad.numerics.singularity import is_singular
from tinygrad.tensor.base import Operand
from tinygrad.tensor.convert import choice, flag, real
from tinygrad.tensor.derived.basic import Basic, beside, in_common_float, operand, require
from tinygrad.uop import build
from tinygrad.uop.matrices import diagonal, grid, product, transposed
from tinygrad.uop.node import Shape, UOp, broadcast_shapes, scalar
from tinygrad.uop.ops import Op


class LogDeterminant(NamedTuple):
    sign: Any
    logabsdet: Any


class Eigenpairs(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class LeastSquares(NamedTuple):
    solution: Any
    residuals: Any
    rank: Any
    singular_values: Any


class _Matrices:
    """The operands of an op, each with one batch axis, and the way back."""

    def __init__(
        self,
        op: str,
        a: Any,
        b: Operand | None = None,
        is_square: bool = True,
        may_be_vectors: bool = True,
    ) -> None:
        self.op, self.tensor = op, a
        self.dtype, (a, *others) = in_common_float(op, a, *[] if b is None else [b])
        is_fit = a.ndim >= 2 and not (is_square and a.shape[-1] != a.shape[-2])
        require(op, is_fit, "square matrices" if is_square else "matrices", a)
        self.batch, self.is_vector = a.shape[:-2], False
        self.a = self.b = self._flat(a)
        for given in others:
            self.is_vector = given.ndim == 1 or (may_be_vectors and given.shape == a.shape[:-1])
            own = given.unsqueeze(-1) if self.is_vector else given
            require(op, own.shape[-2:-1] == a.shape[-2:-1], "as many rows on both sides", a, given)
            try:
                self.batch = broadcast_shapes(self.batch, own.shape[:-2])
            except ShapeError:
                require(op, False, "batches that broadcast", a, given)
            self.a, self.b = self._flat(a), self._flat(own)

    def _flat(self, x: Any) -> UOp:
        whole = build.expand(x._value, self.batch + x.shape[-2:])
        return build.reshape(whole, tuple(map(int, (math.prod(self.batch), *x.shape[-2:]))))

    def result(self, x: UOp, shape: Shape | None = None, dtype: DType | None = None) -> Any:
        shape = x.shape[1 : 3 - self.is_vector] if shape is None else shape
        return beside(self.tensor, build.reshape(x, self.batch + shape).cast(dtype or self.dtype))

    def computed(self, nodes: Sequence[UOp]) -> list[UOp]:
        """Now, unless in a trace, since they are about to be checked."""
        realize_cells(tensors := [beside(self.tensor, node) for node in nodes])
        return [x._value for x in tensors]

    def refuse(self, is_bad: UOp, problem: str) -> None:
        refuse_where(is_bad, LinAlgError, f"{self.op}: a matrix is {problem}")

    def regular_factors(self) -> lu.Factors:
        factors = lu.Factors(*self.computed(lu.factor(self.a)))
        self.refuse(factors.is_singular, f"singular, as far as {self.a.dtype} can tell")
        return factors

    def pseudo_inverse(self, rtol: float | None, atol: float) -> tuple[UOp, UOp, UOp]:
        """Also gives the singular values, and which of them count."""
        with no_grad():
            u, s, v = orthogonal.svd(self.a, complete=False)
        rtol = panels.epsilon(s) * max(self.a.shape[1:]) * (not atol) if rtol is None else rtol
        least = [scalar(real(self.op, x, "a tolerance", least=0), s.dtype) for x in (rtol, atol)]
        is_dropped = s <= (build.reduce(s, Op.MAX, [2]) * least[0]).apply(Op.MAX, least[1])
        is_kept = is_dropped.eq(False)  # as a NaN is, so that it shows
        return matrix_functions.pseudo_inverse(self.a, u, s, v, is_kept), s, is_kept


class Solving(Basic):
    def cholesky(self, upper: bool = False) -> Self:
        """The lower triangle L with `L @ L.mT` this matrix, of which only that triangle is read.

        It raises `LinAlgError` unless the matrix is positive definite.

        >>> Tensor([[4.0, 2.0], [2.0, 10.0]]).cholesky().tolist()
        [[2.0, 0.0], [1.0, 3.0]]
        """
        given, upper = _Matrices("cholesky", self), flag("cholesky", upper, "upper")
        (lower,) = given.computed([triangular.cholesky(transposed(given.a) if upper else given.a)])
        has_failed = build.reduce((diagonal(lower) > 0).eq(False), Op.MAX, [2])
        given.refuse(has_failed | is_singular(lower, transposed(lower)), "not positive definite")
        found: Self = given.result(transposed(lower) if upper else lower)
        return found

    def solve(self, B: Operand, *, left: bool = True) -> Self:
        """X with `self @ X == B`, or without `left`, `X @ self == B`. `B` may be vectors.

        It raises `LinAlgError` for a matrix that is singular to within rounding.

        >>> Tensor([[0.0, 2.0], [4.0, 0.0]]).solve(Tensor([6.0, 4.0])).tolist()
        [1.0, 3.0]
        """
        a, b = (self, B) if flag("solve", left, "left") else _mirrored("solve", self, B)
        given = _Matrices("solve", a, b, may_be_vectors=bool(left))
        x = lu.solve(given.a, given.b, given.regular_factors())
        found: Self = given.result(x if left else transposed(x))
        return found

    def solve_triangular(
        self, B: Operand, *, upper: bool, left: bool = True, unitriangular: bool = False
    ) -> Self:
        """`solve` for the upper or the lower triangle. A unitriangular one has ones for diagonal.

        >>> Tensor([[2.0, 9.0], [1.0, 1.0]]).solve_triangular([[4.0], [5.0]], upper=False).tolist()
        [[2.0], [3.0]]
        """
        op = "solve_triangular"
        upper, is_unit = flag(op, upper, "upper"), flag(op, unitriangular, "unitriangular")
        a, b = (self, B) if flag(op, left, "left") else _mirrored(op, self, B)
        given = _Matrices(op, a, b, may_be_vectors=False)
        if not is_unit:
            given.refuse(diagonal(given.a).eq(0), "singular, with a 0 on its diagonal")
        x = triangular.solve_triangular(given.a, given.b, upper == bool(left), is_unit)
        found: Self = given.result(x if left else transposed(x))
        return found

    def inv(self) -> Self:
        """The inverse. It raises as `solve` does, which is quicker and more accurate.

        >>> Tensor([[0.0, 2.0], [4.0, 0.0]]).inv().tolist()
        [[0.0, 0.25], [0.5, 0.0]]
        """
        given = _Matrices("inv", self)
        found: Self = given.result(lu.inverse(given.a, given.regular_factors()))
        return found

    def det(self) -> Self:
        """The determinant.

        >>> Tensor([[1.0, 2.0], [4.0, 4.0]]).det().item()
        -4.0
        """
        given = _Matrices("det", self)
        found: Self = given.result(lu.determinant(given.a, lu.factor(given.a)), ())
        return found

    def slogdet(self) -> LogDeterminant:
        """The determinant's `sign`, and `logabsdet`, the logarithm of its size: 0 and -inf for 0.

        >>> [round(x.item(), 4) for x in Tensor([[1.0, 2.0], [4.0, 4.0]]).slogdet()]
        [-1.0, 1.3863]
        """
        given = _Matrices("slogdet", self)
        parts = lu.log_determinant(given.a, lu.factor(given.a))
        return LogDeterminant(*(given.result(part, ()) for part in parts))

    def eigh(self, UPLO: str = "L") -> Eigenpairs:
        """The rising `eigenvalues` of a symmetric matrix, and its `eigenvectors` as columns.

        Only the lower triangle is read, or with "U" the upper.

        >>> print(Tensor([[2.0, 1.0], [1.0, 2.0]]).eigh().eigenvalues.numpy())
        [1. 3.]
        """
        given = _Matrices("eigh", self)
        a = given.a if choice("eigh", UPLO, "UPLO", ("L", "U")) == "L" else transposed(given.a)
        values, vectors = orthogonal.eigh(a)
        return Eigenpairs(given.result(values, a.shape[2:]), given.result(vectors))

    def pinv(
        self, rcond: float | None = None, *, atol: float = 0, rtol: float | None = None
    ) -> Self:
        """The pseudo-inverse. Singular values up to `atol`, or `rtol` times the largest, are 0.

        `rcond` is `rtol`, which is by default the dtype's precision times the longer side.

        >>> print(Tensor([[1.0, 1.0], [1.0, 1.0]]).pinv().numpy()[0])
        [0.25 0.25]
        """
        given = _Matrices("pinv", self, is_square=False)
        found: Self = given.result(given.pseudo_inverse(rcond if rtol is None else rtol, atol)[0])
        return found

    def lstsq(self, B: Operand, rcond: float | None = None) -> LeastSquares:
        """The shortest X that brings `self @ X` nearest to `B`, as the `solution`.

        With it come the squared `residuals`, the `rank` and the `singular_values`.

        >>> print(Tensor([[1.0], [1.0]]).lstsq(Tensor([1.0, 3.0])).solution.numpy())
        [2.]
        """
        given = _Matrices("lstsq", self, B, is_square=False)
        inverse, s, is_kept = given.pseudo_inverse(rcond, 0)
        x = product(inverse, given.b)
        misses = product(given.a, x) - given.b
        count = build.total(is_kept.cast(grid(s)[1].dtype), [2])
        return LeastSquares(
            given.result(x),
            given.result(build.total(misses * misses, [1]), x.shape[2:]),
            given.result(count, (), count.dtype),
            given.result(s, s.shape[2:]),
        )

    def matrix_exp(self) -> Self:
        """The exponential of a square matrix.

        >>> Tensor([[0.0, 3.0], [0.0, 0.0]]).matrix_exp().tolist()
        [[1.0, 3.0], [0.0, 1.0]]
        """
        given = _Matrices("matrix_exp", self)
        found: Self = given.result(matrix_functions.exponential(given.a))
        return found


def _mirrored(op: str, a: Any, other: Operand) -> tuple[Any, Any]:
    b = operand(a, op, other)
    require(op, min(a.ndim, b.ndim) >= 2, "matrices on both sides, without `left`", a, b)
    return a.transpose(-1, -2), b.transpose(-1, -2)
