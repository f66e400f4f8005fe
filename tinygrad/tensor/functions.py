"""Exact elementwise functions of one tensor: signs, rounding, tests and bits."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Self

from tinygrad.dtype import BOOL, UNSIGNED, DType, DTypeLike
from tinygrad.errors import DTypeError, ShapeError
from tinygrad.tensor.base import Base
from tinygrad.tensor.convert import flag, known_dtype
from tinygrad.uop import build, floats
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import Op


def _split_words(words: UOp, narrow: DType) -> UOp:
    """Each unsigned integer as several narrower ones along the last axis, lowest first."""
    parts = words.dtype.itemsize // narrow.itemsize
    shifts = build.iota(parts, words.dtype) * narrow.bits
    pieces = build.reshape(words, (*words.shape, 1)).apply(Op.SHR, shifts).cast(narrow)
    return build.reshape(pieces, (*words.shape[:-1], words.shape[-1] * parts))


def _join_words(words: UOp, wide: DType) -> UOp:
    """The inverse of `_split_words`."""
    parts = wide.itemsize // words.dtype.itemsize
    shape = (*words.shape[:-1], words.shape[-1] // parts)
    shifts = build.iota(parts, wide) * words.dtype.bits
    pieces = build.reshape(words, (*shape, parts)).cast(wide).apply(Op.SHL, shifts)
    return build.reshape(build.total(pieces, [len(shape)]), shape)


class Functions(Base):
    def neg(self) -> Self:
        """`-self`.

        >>> Tensor([1, -2]).neg().tolist()
        [-1, 2]
        """
        if self.dtype is BOOL:
            raise DTypeError("neg: not defined for bool. Use ~ to invert a mask")
        return self._of(-self._value)

    def abs(self) -> Self:
        """The magnitude of each element. Its gradient at 0 is 0.

        >>> Tensor([1, -2]).abs().tolist()
        [1, 2]
        """
        return self._of(self._value.apply(Op.ABS))

    def __neg__(self) -> Self:
        return self.neg()

    def __pos__(self) -> Self:
        return self.clone()

    def __abs__(self) -> Self:
        return self.abs()

    def sign(self) -> Self:
        """1 for a positive element, -1 for a negative one, and otherwise 0.

        >>> Tensor([-3, 0, 5]).sign().tolist()
        [-1, 0, 1]
        """
        return self._of(floats.sign(self._value)) if self.dtype is not BOOL else self.clone()

    def _rounded(self, formula: Callable[[UOp], UOp]) -> Self:
        return self._in_float(formula) if self.dtype.is_float else self.clone()

    def floor(self) -> Self:
        """Round down. Integers stay as they are.

        >>> Tensor([-1.5, 0.7, 2.5]).floor().tolist()
        [-2.0, 0.0, 2.0]
        """
        return self._rounded(floats.floor)

    def ceil(self) -> Self:
        """Round up.

        >>> Tensor([-1.5, 0.7, 2.5]).ceil().tolist()
        [-1.0, 1.0, 3.0]
        """
        return self._rounded(floats.ceil)

    def trunc(self) -> Self:
        """Round towards zero.

        >>> Tensor([-1.5, 0.7, 2.5]).trunc().tolist()
        [-1.0, 0.0, 2.0]
        """
        return self._rounded(floats.trunc)

    def round(self) -> Self:
        """Round to the nearest whole number, and a half to the even one.

        >>> Tensor([-1.5, 0.7, 2.5]).round().tolist()
        [-2.0, 1.0, 2.0]
        """
        return self._rounded(floats.nearest)

    def isnan(self) -> Self:
        """Where an element is NaN.

        >>> Tensor([1.0, np.inf, np.nan]).isnan().tolist()
        [False, False, True]
        """
        return self._of(self._value.ne(self._value))

    def isinf(self, detect_positive: bool = True, detect_negative: bool = True) -> Self:
        """Where an element is infinite, of the signs that are asked for.

        >>> Tensor([np.inf, -np.inf, np.nan]).isinf(detect_negative=False).tolist()
        [True, False, False]
        """
        x = self._value
        found = build.full_like(x.eq(0), False)
        if flag("isinf", detect_positive, "detect_positive") and self.dtype.is_float:
            found = found | x.eq(math.inf)
        if flag("isinf", detect_negative, "detect_negative") and self.dtype.is_float:
            found = found | x.eq(-math.inf)
        return self._of(found)

    def isfinite(self) -> Self:
        """Where an element is neither infinite nor NaN.

        >>> Tensor([1.0, np.inf, np.nan]).isfinite().tolist()
        [True, False, False]
        """
        x = self._value
        return self._of(floats.is_finite(x) if x.dtype.is_float else x.eq(x))

    def logical_not(self) -> Self:
        """Where an element is zero or false.

        >>> Tensor([0, 2]).logical_not().tolist()
        [True, False]
        """
        return self._of(self._value.eq(0))

    def bitcast(self, dtype: DTypeLike) -> Self:
        """The same bits, read as another dtype. One of another size changes the last axis.

        >>> Tensor([1.0]).bitcast("int32").tolist(), Tensor([1.0]).bitcast("uint8").tolist()
        ([1065353216], [0, 0, 128, 63])
        """
        own, wanted = self.dtype, known_dtype("bitcast", dtype)
        if (wanted is BOOL) != (own is BOOL):
            raise DTypeError(f"bitcast: cannot read {own} as {wanted}")
        if wanted.itemsize == own.itemsize:
            return self._of(self._value.bitcast(wanted).detach())
        if not self.shape or self.shape[-1] * own.itemsize % wanted.itemsize != 0:
            raise ShapeError(
                f"bitcast: the last axis of {own} {self.shape} is no whole number of {wanted}"
            )
        resize = _split_words if wanted.itemsize < own.itemsize else _join_words
        words = resize(self._value.bitcast(UNSIGNED[own.itemsize]), UNSIGNED[wanted.itemsize])
        return self._of(words.bitcast(wanted))
