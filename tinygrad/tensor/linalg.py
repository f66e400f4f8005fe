"""Linear algebra beyond the matrix product: einsum, factorisations and norms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self

from tinygrad.dtype import DTypeLike, as_float, widened
from tinygrad.errors import ShapeError
from tinygrad.numerics import orthogonal
from tinygrad.tensor import arguments
from tinygrad.tensor.arguments import Axes, either_spelling, many_axes
from tinygrad.tensor.base import Base
from tinygrad.tensor.convert import choice, flag, real
from tinygrad.tensor.einsum import Einsum
from tinygrad.tensor.movement import tensors_of
from tinygrad.tensor.products import multiplied
from tinygrad.uop import build
from tinygrad.uop.matrices import product, transposed
from tinygrad.uop.node import UOp, scalar
from tinygrad.uop.ops import Op


def vector_norm(x: UOp, p: float, axes: Sequence[int]) -> UOp:
    """The p-norm. Its gradient is 0 at each element that is 0."""
    size = x.apply(Op.ABS)
    if math.isinf(p):
        return build.reduce(size, Op.MAX if p > 0 else Op.MIN, axes)
    if p == 0:
        return build.total(x.ne(0).cast(x.dtype), axes)
    if p == 1:
        return build.total(size, axes)
    if p == 2:
        total = build.total(x * x, axes)
        return total.eq(0).where(0, total.eq(0).where(1, total).sqrt())
    total = build.total(_power(size, p), axes)
    return _power(total, 1 / p)


def _power(x: UOp, exponent: float) -> UOp:
    power = x.eq(0).where(1, x).apply(Op.POW, scalar(exponent, x.dtype))
    return x.eq(0).where(0 if exponent > 0 else math.inf, power)


class LinearAlgebra(Base):
    @staticmethod
    @either_spelling
    def einsum(formula: str, *operands: Any, dtype: DTypeLike | None = None) -> Any:
        """A sum of products, with a letter for each axis. The operands may come as a list.

        `...` stands for axes that broadcast. Without `->`, the result has those axes, and then
        the letters that occur once, in alphabetical order.

        >>> a, b = Tensor([[1, 2], [3, 4]]), Tensor([1, 1])
        >>> Tensor.einsum("ij,j->i", a, b).tolist(), Tensor.einsum("ii", a).item()
        ([3, 7], 5)
        """
        if not isinstance(formula, str):
            raise TypeError(f"einsum: the formula must be a string, not {formula!r}")
        first, nodes = tensors_of("einsum", operands)
        plan = Einsum(formula, [node.shape for node in nodes])
        if len(nodes) == 1 and dtype is None and len(plan.output) == len(plan.sizes):
            return first._of(plan.of(nodes))  # elements only move, so they keep their dtype
        return first._of(multiplied(nodes, plan.terms, dtype, lambda *wide: plan.of(wide)))

    def _matrices(self, op: str) -> UOp:
        """The last two axes with one batch axis before them, in the float type to compute in."""
        if self.ndim < 2:
            raise ShapeError(f"{op}: expected at least 2 axes, but the shape is {self.shape}")
        x = self._value.cast(widened(as_float(self.dtype)))
        return build.reshape(x, (math.prod(self.shape[:-2]), *self.shape[-2:]))

    def _fixed_matrices(self, op: str) -> UOp:
        """The size of a matrix decides the number of steps, so it cannot stay symbolic."""
        x = self._matrices(op)
        return build.reshape(x, (x.shape[0], *map(int, x.shape[1:])))

    def _unbatched(self, x: UOp, rank: int = 2) -> Self:
        shape = (*self.shape[:-2], *x.shape[-rank:])
        return self._of(build.reshape(x, shape).cast(as_float(self.dtype)))

    def qr(self, mode: str = "reduced") -> tuple[Self, Self]:
        """Q with orthonormal columns and an upper triangular R, where `Q @ R` is this matrix.

        With `mode="complete"` Q is square, and no gradient passes through the columns that this
        adds. Leading axes are a batch.

        >>> q, r = Tensor([[3.0, 1.0], [4.0, 3.0]]).qr()
        >>> print(r.numpy())
        [[-5. -3.]
         [ 0.  1.]]
        """
        choice("qr", mode, "mode", ("reduced", "complete"))
        q, r = orthogonal.qr(self._fixed_matrices("qr"), mode == "complete")
        return self._unbatched(q), self._unbatched(r)

    def svd(self, full_matrices: bool = True) -> tuple[Self, Self, Self]:
        """U, the singular values S in falling order, and Vh, where `(U * S) @ Vh` is this matrix.

        With `full_matrices`, U and Vh are square, and no gradient passes through the vectors that
        this adds. Leading axes are a batch. The cost suits matrices of up to a few hundred columns.

        >>> u, s, vh = Tensor([[3.0, 0.0], [4.0, 5.0]]).svd()
        >>> print(s.numpy())
        [6.7082 2.2361]
        """
        u, s, v = orthogonal.svd(
            self._fixed_matrices("svd"), flag("svd", full_matrices, "full_matrices")
        )
        return self._unbatched(u), self._unbatched(s, rank=1), self._unbatched(transposed(v))

    def newton_schulz(self, steps: int, params: Sequence[float], eps: float = 1e-7) -> Self:
        """Apply an odd polynomial to the singular values `steps` times, to bring them near 1.

        The matrix is first divided by its Frobenius norm plus `eps`. `params` are the coefficients
        of x, x³, x⁵ and so on. Leading axes are a batch.

        >>> print(Tensor([[3.0, 0.0], [0.0, -4.0]]).newton_schulz(8, (1.5, -0.5)).numpy())
        [[ 1.  0.]
         [ 0. -1.]]
        """
        op = "newton_schulz"
        x, (steps,) = self._matrices(op), arguments.per_axis(op, steps, 1, "steps", least=0)
        if not isinstance(params, Sequence) or not params:
            raise TypeError(f"{op}: params must be a sequence of coefficients, not {params!r}")
        first, *higher = (scalar(real(op, c, "a coefficient"), x.dtype) for c in params)
        is_tall = x.shape[1] > x.shape[2]
        x = transposed(x) if is_tall else x  # so that x @ x.T is the smaller of the two squares
        x = x / (vector_norm(x, 2, [1, 2]) + scalar(real(op, eps, "eps"), x.dtype))
        for _ in range(steps):
            square, polynomial = product(x, transposed(x)), None
            for c in reversed(higher):
                polynomial = c * square + (0 if polynomial is None else product(polynomial, square))
            x = first * x if polynomial is None else first * x + product(polynomial, x)
        return self._unbatched(transposed(x) if is_tall else x)

    @either_spelling
    def normalize(self, p: float = 2, dim: Axes = 1, eps: float = 1e-12) -> Self:
        """Divide by the `p`-norm along `dim`, or by `eps` where that is larger.

        >>> print(Tensor([[3.0, 4.0]]).normalize().numpy())
        [[0.6 0.8]]
        """
        axes = many_axes("normalize", dim, self.shape)
        p, eps = real("normalize", p, "p"), real("normalize", eps, "eps")

        def divided(x: UOp) -> UOp:
            norm, least = vector_norm(x, p, axes), scalar(eps, x.dtype)
            return x / (norm < least).where(least, norm)

        return self._in_float(divided)
