"""Other products of vectors and matrices, norms and distances."""

from __future__ import annotations

import math
import string
from collections.abc import Sequence
from typing import Any, Self

from tinygrad.dtype import DTypeLike
from tinygrad.errors import DTypeError
from tinygrad.tensor.arguments import Axes, common_shape, either_spelling, many_axes, one_axis
from tinygrad.tensor.base import Operand
from tinygrad.tensor.convert import flag, real
from tinygrad.tensor.derived.basic import Basic, in_common_float, operand, require
from tinygrad.tensor.linalg import vector_norm


def _norm(x: Any, p: float, axes: Sequence[int]) -> Any:
    """The axes stay."""
    return x._of(vector_norm(x._value, p, axes))


def _matrix_norm(x: Any, order: Any, rows: int, columns: int) -> Any:
    if order in (1, -1, math.inf, -math.inf):
        summed, other = (rows, columns) if abs(order) == 1 else (columns, rows)
        sums = x.abs().sum(summed, keepdim=True)
        return (sums.max if order > 0 else sums.min)(other, keepdim=True)
    if order not in (2, -2, "nuc"):
        raise ValueError(f"norm: a matrix has no norm of order {order!r}")
    s = x.movedim((rows, columns), (-2, -1)).svd(full_matrices=False)[1]
    found = s.sum(-1) if order == "nuc" else s[..., 0 if order > 0 else -1]
    return found.reshape([1 if axis in (rows, columns) else n for axis, n in enumerate(x.shape)])


class Algebra(Basic):
    @either_spelling
    def norm(
        self,
        p: float | str | None = None,
        dim: Axes = None,
        keepdim: bool = False,
        dtype: DTypeLike | None = None,
        *,
        ord: float | str | None = None,
    ) -> Self:
        """The `p`-norm of the elements along `dim`, by default the 2-norm of all of them.

        `ord` is the order of `torch.linalg.norm`, which over two axes means a norm of matrices.

        >>> Tensor([3.0, 4.0]).norm().item(), Tensor([[1.0, 2.0], [3.0, 4.0]]).norm(ord=1).item()
        (5.0, 6.0)
        """
        own, (x,) = in_common_float("norm", self if dtype is None else self.cast(dtype))
        axes, order = many_axes("norm", dim, self.shape), p if ord is None else ord
        if order == "nuc" or (ord not in (None, "fro") and len(axes) > 1):
            require("norm", len(axes) == 2, "two axes for a norm of matrices", self)
            x = _matrix_norm(x, order, *axes)
        else:
            x = _norm(x, 2 if order in (None, "fro") else real("norm", order, "the order"), axes)
        kept = [n for axis, n in enumerate(x.shape) if axis not in axes]
        found: Self = (x if flag("norm", keepdim, "keepdim") else x.reshape(kept)).cast(own)
        return found

    def cdist(self, other: Operand, p: float = 2.0) -> Self:
        """The distance by the `p`-norm between each of its rows and each of `other`'s.

        >>> Tensor([[0.0, 0.0]]).cdist(Tensor([[3.0, 4.0], [0.0, 1.0]])).tolist()
        [[5.0, 1.0]]
        """
        dtype, (a, b) = in_common_float("cdist", self, other)
        is_fit = min(a.ndim, b.ndim) >= 2 and a.shape[-1] == b.shape[-1]
        require("cdist", is_fit, "matrices with rows of one length", a, b)
        a, b = a.unsqueeze(-2), b.unsqueeze(-3)
        rank = len(common_shape("cdist", a._node, b._node))
        found: Self = _norm(a - b, real("cdist", p, "p", least=0), [rank - 1]).squeeze(-1)
        return found.cast(dtype)

    @either_spelling
    def cosine_similarity(self, other: Operand, dim: int = 1, eps: float = 1e-8) -> Self:
        """The cosine of the angle between vectors along `dim`. No length counts as under `eps`.

        >>> print(Tensor([[3.0, 4.0]]).cosine_similarity(Tensor([[1.0, 0.0]])).numpy())
        [0.6]
        """
        op = "cosine_similarity"
        dtype, pair = in_common_float(op, self, other)
        shape = common_shape(op, *(x._node for x in pair))
        axis, eps = one_axis(op, dim, shape), real(op, eps, "eps")
        a, b = (x.expand(shape).normalize(2, axis, eps) for x in pair)
        found: Self = (a * b).sum(axis).cast(dtype)
        return found

    def outer(self, other: Operand) -> Self:
        """The matrix of all products of an element of this vector with one of `other`.

        >>> Tensor([1, 2]).outer(Tensor([1, 10])).tolist()
        [[1, 10], [2, 20]]
        """
        b = operand(self, "outer", other)
        require("outer", self.ndim == b.ndim == 1, "two vectors", self, b)
        return self.unsqueeze(1) * b

    def kron(self, other: Operand) -> Self:
        """The Kronecker product: a copy of `other` for each element, times that element.

        >>> Tensor([1, 10]).kron(Tensor([1, 2])).tolist()
        [1, 2, 10, 20]
        """
        b = operand(self, "kron", other)
        rank = max(self.ndim, b.ndim)
        sizes = list(zip(*((1,) * (rank - x.ndim) + x.shape for x in (self, b)), strict=True))
        a = self.reshape([n for own, _ in sizes for n in (own, 1)])
        spread = a * b.reshape([n for _, own in sizes for n in (1, own)])
        return spread.reshape([m * n for m, n in sizes])

    def trace(self) -> Self:
        """The sum of the diagonal, over the last two axes.

        >>> Tensor([[1.0, 2.0], [3.0, 4.0]]).trace().item()
        5.0
        """
        require("trace", self.ndim >= 2, "a matrix", self)
        return self.diagonal(0, -2, -1).sum(-1)

    @either_spelling
    def cross(self, other: Operand, dim: int = -1) -> Self:
        """The cross product of vectors of 3 along `dim`.

        >>> Tensor([1, 0, 0]).cross(Tensor([0, 1, 0])).tolist()
        [0, 0, 1]
        """
        b = operand(self, "cross", other)
        axis = one_axis("cross", dim, shape := common_shape("cross", self._node, b._node))
        is_fit = all(x.shape[axis - len(shape) :][:1] == (3,) for x in (self, b))
        require("cross", is_fit, f"a size of 3 along axis {dim}", self, b)
        a, b = self.expand(shape), b.expand(shape)
        return a.roll(-1, axis) * b.roll(1, axis) - a.roll(1, axis) * b.roll(-1, axis)

    def tensordot(self, other: Operand, dims: int | Sequence[Sequence[int]] = 2) -> Self:
        """A sum of products over its last and `other`'s first `dims` axes, or over two lists.

        >>> Tensor([[1.0, 2.0], [3.0, 4.0]]).tensordot(Tensor.eye(2)).item()
        5.0
        """
        op, b = "tensordot", operand(self, "tensordot", other)
        if isinstance(dims, int):
            require(op, 0 <= dims <= min(self.ndim, b.ndim), f"at least {dims} axes", self, b)
            dims = range(self.ndim - dims, self.ndim), range(dims)
        if not isinstance(dims, Sequence) or len(dims) != 2:
            raise DTypeError(f"{op}: dims must be an int or two lists of axes, not {dims!r}")
        first, second = (
            many_axes(op, own, x.shape) for own, x in zip(dims, (self, b), strict=True)
        )
        is_fit = [self.shape[axis] for axis in first] == [b.shape[axis] for axis in second]
        require(op, is_fit, f"equal sizes along {first} and {second}", self, b)
        left, right = string.ascii_lowercase[: self.ndim], list(string.ascii_uppercase[: b.ndim])
        for own, theirs in zip(first, second, strict=True):
            right[theirs] = left[own]
        cls: Any = type(self)
        kept = "".join(x for x in (*left, *right) if (x in left) != (x in right))
        found: Self = cls.einsum(f"{left},{''.join(right)}->{kept}", self, b)
        return found
