"""The public `Tensor`. Each family of ops is a class in its own file, built on the one before."""

from __future__ import annotations

from typing import Self

from tinygrad import dtype as _types
from tinygrad.tensor.spellings import Spellings

__all__ = ["Tensor"]


class Tensor(Spellings):
    """An array whose ops are recorded, and compiled and run when its value is needed.

    >>> (Tensor([1.0, 2.0]) * 3 + 1).tolist()
    [4.0, 7.0]
    """

    # These come last, since their names hide Python's types from the annotations of a class.
    def float(self) -> Self:
        """Cast to float32.

        >>> Tensor([1, 2]).float().tolist()
        [1.0, 2.0]
        """
        return self.cast(_types.FLOAT32)

    def half(self) -> Self:
        """Cast to float16.

        >>> Tensor([2049]).half().tolist()
        [2048.0]
        """
        return self.cast(_types.FLOAT16)

    def bfloat16(self) -> Self:
        """Cast to bfloat16.

        >>> Tensor([257]).bfloat16().tolist()
        [256.0]
        """
        return self.cast(_types.BFLOAT16)

    def double(self) -> Self:
        """Cast to float64.

        >>> Tensor([1, 2]).double().dtype
        dtypes.float64
        """
        return self.cast(_types.FLOAT64)

    def short(self) -> Self:
        """Cast to int16.

        >>> Tensor([1, 2]).short().dtype
        dtypes.int16
        """
        return self.cast(_types.INT16)

    def int(self) -> Self:
        """Cast to int32, rounding towards zero.

        >>> Tensor([-1.9, 1.9]).int().tolist()
        [-1, 1]
        """
        return self.cast(_types.INT32)

    def long(self) -> Self:
        """Cast to int64, rounding towards zero.

        >>> Tensor([1, 2]).long().dtype
        dtypes.int64
        """
        return self.cast(_types.INT64)

    def bool(self) -> Self:
        """Cast to bool: true where an element is not zero.

        >>> Tensor([0.0, 0.5]).bool().tolist()
        [False, True]
        """
        return self.cast(_types.BOOL)
