"""The public `Tensor`, composed of families of ops. Each is a class on `Base` in its own file.

A family knows only `Base`. What several need is a method of `Base`, or a plain function. Those
in `derived/` are written with the ops of the others.
"""

from __future__ import annotations

import sys
from types import FunctionType
from typing import Self

from tinygrad import dtype as _types
from tinygrad.dtype import DTypeLike
from tinygrad.tensor.activations import Activations
from tinygrad.tensor.arithmetic import Arithmetic
from tinygrad.tensor.autograd import Autograd
from tinygrad.tensor.base import Base
from tinygrad.tensor.convolution import Convolution
from tinygrad.tensor.creation import Creation
from tinygrad.tensor.derived.algebra import Algebra
from tinygrad.tensor.derived.distances import Distances
from tinygrad.tensor.derived.images import Images
from tinygrad.tensor.derived.searching import Searching
from tinygrad.tensor.derived.signals import Signals
from tinygrad.tensor.derived.solving import Solving
from tinygrad.tensor.derived.special import Special
from tinygrad.tensor.derived.spellings import Spellings
from tinygrad.tensor.derived.statistics import Statistics
from tinygrad.tensor.devices import Devices
from tinygrad.tensor.diagonals import Diagonals
from tinygrad.tensor.functions import Functions
from tinygrad.tensor.gathering import Gathering
from tinygrad.tensor.indexing import Indexing
from tinygrad.tensor.linalg import LinearAlgebra
from tinygrad.tensor.logic import Logic
from tinygrad.tensor.losses import Losses
from tinygrad.tensor.memory import Memory
from tinygrad.tensor.movement import Movement
from tinygrad.tensor.networks import Networks
from tinygrad.tensor.padding import Padding
from tinygrad.tensor.pooling import Pooling
from tinygrad.tensor.products import Products
from tinygrad.tensor.random import Random
from tinygrad.tensor.reading import Reading
from tinygrad.tensor.reductions import Reductions
from tinygrad.tensor.reshaping import Reshaping
from tinygrad.tensor.scans import Scans
from tinygrad.tensor.transcendental import Transcendental
from tinygrad.tensor.writing import Writing

__all__ = ["Tensor"]


class Tensor(
    Algebra, Distances, Images, Searching, Signals, Solving, Special, Spellings, Statistics,
    Activations, Arithmetic, Autograd, Convolution, Creation, Devices, Diagonals, Functions,
    Gathering, Indexing, LinearAlgebra, Logic, Losses, Memory, Movement, Networks, Padding, Pooling,
    Products, Random, Reading, Reductions, Reshaping, Scans, Transcendental, Writing,
):  # fmt: skip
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

    def astype(self, dtype: DTypeLike) -> Self:
        """The same as `cast`.

        >>> Tensor([1.5]).astype("int32").tolist()
        [1]
        """
        return self.cast(dtype)

    def llvm_bf16_cast(self, dtype: DTypeLike) -> Self:
        """The same as `cast`.

        >>> Tensor([1.5]).bfloat16().llvm_bf16_cast("float32").dtype
        dtypes.float32
        """
        return self.cast(dtype)


def _name_methods(family: type) -> None:
    """Python's errors for wrong arguments quote `__qualname__`, so make that `Tensor.<method>`."""
    vars(sys.modules[family.__module__])["Tensor"] = Tensor  # where pickle looks the name up
    for name, member in vars(family).items():
        for function in (member.fget, member.fset) if isinstance(member, property) else (member,):
            while isinstance(function, (FunctionType, classmethod, staticmethod)):
                function.__qualname__ = f"Tensor.{name}"
                function = getattr(function, "__wrapped__", None)


for _family in (*Tensor.__bases__, Base):
    _name_methods(_family)
