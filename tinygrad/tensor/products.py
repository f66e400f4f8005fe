"""Matrix products, and attention."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

from tinygrad.config import settings
from tinygrad.dtype import BOOL, INT32, DTypeLike, as_float, promote, sum_dtype, to_dtype, widened
from tinygrad.errors import ShapeError
from tinygrad.tensor import arguments, draws
from tinygrad.tensor.arguments import either_spelling
from tinygrad.tensor.base import NUMBERS, Base, Operand
from tinygrad.tensor.convert import real
from tinygrad.tensor.elementwise import binary
from tinygrad.uop import build
from tinygrad.uop.attention import Masking, attention
from tinygrad.uop.node import Shape, UOp, broadcast_shapes, scalar
from tinygrad.uop.ops import Op
from tinygrad.uop.symbol import bounds


def multiplied(
    factors: Sequence[UOp], terms: int, dtype: DTypeLike | None, product: Callable[..., UOp]
) -> UOp:
    """`product` in the type in which its terms add up, then in the type of the result."""
    types = [x.dtype for x in factors]
    met = functools.reduce(promote, types)
    total = sum_dtype(met, bounds(terms)[1], types)
    result = to_dtype(dtype) if dtype is not None else met if met.is_float else total
    # Integers that are asked to wrap do so alike at any width, so they need no more than 32 bits.
    working = promote(met, result)
    working = widened(working) if working.is_float or working.itemsize >= 4 else INT32
    return product(*(x.cast(working) for x in factors)).cast(result)


def _with_rank(x: UOp, rank: int) -> UOp:
    return build.reshape(x, (1,) * (rank - len(x.shape)) + x.shape)


def _batch_shape(*nodes: UOp) -> Shape | None:
    try:
        return functools.reduce(broadcast_shapes, (node.shape[:-2] for node in nodes))
    except ShapeError:
        return None


class Products(Base):
    def _matmul(self, op: str, a: UOp, b: UOp, dtype: DTypeLike | None = None) -> Self:
        arguments.same_device(op, a, b)
        problem = f"{op}: cannot multiply {a.shape} by {b.shape}"
        if not (a.shape and b.shape):
            raise ShapeError(f"{problem}: both need at least one axis")
        right = b if len(b.shape) > 1 else build.reshape(b, (*b.shape, 1))
        if a.shape[-1] != right.shape[-2]:
            raise ShapeError(
                f"{problem}: the inner sizes {a.shape[-1]} and {right.shape[-2]} differ"
            )
        if (batch := _batch_shape(a, right)) is None:
            raise ShapeError(f"{problem}: the leading axes do not broadcast")
        rank = len(batch) + 2
        result = multiplied(
            (_with_rank(a, rank), _with_rank(right, rank)), a.shape[-1], dtype, build.matmul
        )
        return self._of(build.reshape(result, (*batch, *a.shape[-2:-1], *b.shape[1:][-1:])))

    @either_spelling
    def matmul(self, x: Operand, reverse: bool = False, dtype: DTypeLike | None = None) -> Self:
        """The matrix product over the last two axes. The others broadcast.

        As in `sum`, integers give int64 unless int32 is sure to hold every result.

        >>> Tensor([[1, 2]]).matmul(Tensor([[3], [4]])).tolist()
        [[11]]
        """
        a, b = self._value, self._operand("matmul", x)
        a, b = (b, a) if reverse else (a, b)
        return self._matmul("matmul", a, b, dtype)

    @either_spelling
    def dot(self, w: Operand, dtype: DTypeLike | None = None) -> Self:
        """The same as `matmul`. Of two vectors, that is their inner product.

        >>> Tensor([1, 2]).dot(Tensor([3, 4])).item()
        11
        """
        return self._matmul("dot", self._value, self._operand("dot", w), dtype)

    def image_dot(self, *args: Any, **kwargs: Any) -> Self:
        """The same as `dot`.

        >>> Tensor([1, 2]).image_dot(Tensor([3, 4])).item()
        11
        """
        return self.dot(*args, **kwargs)

    def __matmul__(self, x: Operand) -> Self:
        return self._matmul("matmul", self._value, self._operand("matmul", x))

    def __rmatmul__(self, x: Operand) -> Self:
        return self._matmul("matmul", self._operand("matmul", x), self._value)

    def linear(
        self, weight: Operand, bias: Operand | None = None, dtype: DTypeLike | None = None
    ) -> Self:
        """`self @ weight + bias`, for a weight of shape (in, out). One of shape (in,) scales.

        With a `dtype`, all three are cast to it first.

        >>> Tensor([1, 2]).linear(Tensor([[1, 0, 1], [0, 1, 1]]), Tensor([0, 0, 10])).tolist()
        [1, 2, 13]
        """
        if dtype is not None:

            def cast(x: Operand) -> Base:
                return self._of(self._beside("linear", self._operand("linear", x))).cast(dtype)

            return self.cast(dtype).linear(cast(weight), None if bias is None else cast(bias))
        w = self._operand("linear", weight)
        if len(w.shape) == 1:
            result = binary(self, "linear", Op.MUL, weight)
        else:
            result = self._matmul("linear", self._value, w)
        return result if bias is None else binary(result, "linear", Op.ADD, bias)

    def scaled_dot_product_attention(
        self,
        key: Operand,
        value: Operand,
        attn_mask: Operand | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        enable_gqa: bool = False,
        *,
        window: int | None = None,
    ) -> Self:
        """softmax(self @ key.T / sqrt(width) + mask) @ value, over the last two axes.

        A bool mask is true where a query may look. A query that may look nowhere gives zeros.
        With a `window`, a query sees only the keys that are fewer than so many places from it.

        >>> q, values = Tensor.ones(2, 4), Tensor([[2.0], [4.0]])
        >>> q.scaled_dot_product_attention(q, values, is_causal=True).tolist()
        [[2.0], [3.0]]
        """
        op = "scaled_dot_product_attention"
        q, k, v = self._value, self._operand(op, key), self._operand(op, value)
        arguments.same_device(op, q, k, v)
        problem = f"{op}: query {q.shape}, key {k.shape} and value {v.shape} do not fit"
        if min(len(x.shape) for x in (q, k, v)) < 2 + bool(enable_gqa):
            raise ShapeError(f"{problem}: each needs at least {2 + bool(enable_gqa)} axes")
        if enable_gqa:
            k, v = (_repeat_heads(x, q.shape[-3]) for x in (k, v))
        batch = _batch_shape(q, k, v)
        if batch is None or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
            raise ShapeError(problem)
        dtype, rank = as_float(promote(promote(q.dtype, k.dtype), v.dtype)), len(batch) + 2
        q, k, v = (_with_rank(x.cast(widened(dtype)), rank) for x in (q, k, v))

        terms = []
        if attn_mask is not None:
            mask, scores = self._operand(op, attn_mask), (*batch, q.shape[-2], k.shape[-2])
            arguments.same_device(op, q, mask)
            if len(mask.shape) > rank or any(
                m not in (1, s) for m, s in zip(mask.shape[::-1], scores[::-1], strict=False)
            ):
                raise ShapeError(
                    f"{op}: a mask of shape {mask.shape} does not fit the scores {scores}"
                )
            terms = [mask.where(q.like(0), -math.inf) if mask.dtype is BOOL else mask.cast(q.dtype)]
        if window is not None and (window := arguments.integer(op, window, "window")) < 1:
            raise ValueError(f"{op}: the window must be at least 1, not {window}")
        if not (isinstance(dropout_p, NUMBERS) and 0 <= dropout_p <= 1):
            raise ValueError(f"{op}: dropout_p must be from 0 to 1, not {dropout_p!r}")
        drops, shape = bool(dropout_p and settings().TRAINING), (*batch, q.shape[-2], v.shape[-1])
        chance = real("dropout", dropout_p, "p") if drops else 0
        terms += draws.dropout_seeds((*shape[:-1], 1), chance, self._device) if drops else []
        masking = Masking(bool(is_causal), window and min(int(window), int(INT32.max)), drops)
        scale = 1 / math.sqrt(q.shape[-1] or 1)
        result = attention(q, k, v, *terms, shape=shape, scale=scale, masking=masking)
        if drops:
            result *= scalar(1 / (1 - chance) if chance < 1 else 0, result.dtype)
        return self._of(result.cast(dtype))


def _repeat_heads(x: UOp, heads: int) -> UOp:
    own = x.shape[-3]
    if not own or heads % own:
        raise ShapeError(
            f"scaled_dot_product_attention: {heads} query heads cannot share {own} key heads"
        )
    return build.each_repeated(x, len(x.shape) - 3, heads // own)
