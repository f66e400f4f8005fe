"""The public `Tensor`. Each family of ops is a class in its own file, built on the one before."""

from __future__ import annotations

from typing import Self

from tinygrad import dtype as _types
from tinygrad.tensor.losses import Losses

__all__ = ["Tensor"]


class Tensor(Losses):
    """An array whose ops are recorded, and compiled and run when its value is needed.

    >>> (Tensor([1.0, 2.0]) * 3 + 1).tolist()
    [4.0, 7.0]
    """

    # These come last, since their names hide Python's types from the annotations of a class.
    def float(self) -> Self:
        return self.cast(_types.FLOAT32)

    def half(self) -> Self:
        return self.cast(_types.FLOAT16)

    def bfloat16(self) -> Self:
        return self.cast(_types.BFLOAT16)

    def double(self) -> Self:
        return self.cast(_types.FLOAT64)

    def short(self) -> Self:
        return self.cast(_types.INT16)

    def int(self) -> Self:
        return self.cast(_types.INT32)

    def long(self) -> Self:
        return self.cast(_types.INT64)

    def bool(self) -> Self:
        return self.cast(_types.BOOL)
