"""PyTorch's names for what other ops do already."""

from __future__ import annotations

from typing import Any, Self, Unpack

from tinygrad.dtype import BOOL
from tinygrad.tensor.arguments import Axes, Sizes, either_spelling, many_axes, sizes
from tinygrad.tensor.base import Base, Operand, checked_tensors
from tinygrad.tensor.creation import Options
from tinygrad.tensor.derived.basic import Basic, operand, require
from tinygrad.tensor.elementwise import binary
from tinygrad.tensor.writing import fitted
from tinygrad.uop.ops import Op


class Spellings(Basic):
    def bmm(self, other: Operand) -> Self:
        """The matrix product of two batches of one length.

        >>> Tensor.ones(5, 2, 3).bmm(Tensor.ones(5, 3, 4)).shape
        (5, 2, 4)
        """
        b = operand(self, "bmm", other)
        is_fit = self.ndim == b.ndim == 3 and self.shape[::2] == b.shape[:2]
        require("bmm", is_fit, "the shapes (batch, n, k) and (batch, k, m)", self, b)
        return self @ b

    def tile(self, *dims: Sizes) -> Self:
        """`repeat`, where the first axes may be left out.

        >>> Tensor([[1, 2]]).tile(2).tolist()
        [[1, 2, 1, 2]]
        """
        counts = sizes("tile", dims, "each count")
        require("tile", all(count >= 0 for count in counts), f"counts from 0 up, and not {counts}")
        return self.repeat((1,) * (self.ndim - len(counts)) + counts)

    def movedim(self, source: Sizes, destination: Sizes) -> Self:
        """A view with some axes moved to new places, and the others in their order.

        >>> Tensor.ones(2, 3, 4).movedim(0, -1).shape
        (3, 4, 2)
        """
        old, new = (many_axes("movedim", axes, self.shape) for axes in (source, destination))
        require("movedim", len(old) == len(new), "as many destinations as sources")
        moved, others = (
            dict(zip(new, old, strict=True)),
            (a for a in range(self.ndim) if a not in old),
        )
        return self.permute([moved[a] if a in moved else next(others) for a in range(self.ndim)])

    @property
    def mT(self) -> Self:
        """A view with the last two axes swapped.

        >>> Tensor.ones(2, 3, 4).mT.shape
        (2, 4, 3)
        """
        require("mT", self.ndim >= 2, "a matrix", self)
        return self.transpose(-1, -2)

    def expand_as(self, other: Base) -> Self:
        """`expand` to another tensor's shape.

        >>> Tensor([1]).expand_as(Tensor.ones(2)).tolist()
        [1, 1]
        """
        (model,) = checked_tensors("expand_as", [other])
        return self.expand(model.shape)

    def type_as(self, other: Base) -> Self:
        """`cast` to another tensor's dtype.

        >>> Tensor([1.5]).type_as(Tensor([0])).tolist()
        [1]
        """
        (model,) = checked_tensors("type_as", [other])
        return self.cast(model.dtype)

    @either_spelling
    def amax(self, dim: Axes = (), keepdim: bool = False) -> Self:
        """`max`, where no axes mean all of them.

        >>> Tensor([[1, 5], [3, 2]]).amax(0).tolist()
        [3, 5]
        """
        return self.max(many_axes("amax", dim, self.shape) or None, keepdim)

    @either_spelling
    def amin(self, dim: Axes = (), keepdim: bool = False) -> Self:
        """`min`, where no axes mean all of them.

        >>> Tensor([[1, 5], [3, 2]]).amin().item()
        1
        """
        return self.min(many_axes("amin", dim, self.shape) or None, keepdim)

    def logical_and(self, other: Operand) -> Self:
        """Whether both elements are not zero.

        >>> Tensor([2, 0]).logical_and(Tensor([1, 1])).tolist()
        [True, False]
        """
        b = operand(self, "logical_and", other)
        return binary(self.cast(BOOL), "logical_and", Op.AND, b.cast(BOOL))

    def logical_or(self, other: Operand) -> Self:
        """Whether either element is not zero.

        >>> Tensor([2, 0]).logical_or(Tensor([0, 0])).tolist()
        [True, False]
        """
        b = operand(self, "logical_or", other)
        return binary(self.cast(BOOL), "logical_or", Op.OR, b.cast(BOOL))

    def copy_(self, src: Operand, non_blocking: bool = False) -> Self:
        """Write `src`, which broadcasts and may have any dtype and device, into this tensor.

        >>> Tensor([0, 0]).copy_(Tensor([1.5])).tolist()
        [1, 1]
        """
        if isinstance(src, Base) and src._device != self._device:
            src = self._placed(src._value, self._home_device)
        self._write(fitted(self, "copy_", src, self.shape))
        return self

    def new_zeros(self, *shape: Sizes, **options: Unpack[Options]) -> Self:
        """`zeros`, by default with this tensor's dtype and device.

        >>> Tensor([1]).new_zeros(2).tolist()
        [0, 0]
        """
        own: Any = {"dtype": self.dtype, "device": self._home_device}
        return self.zeros(*shape, **own | {k: x for k, x in options.items() if x is not None})

    def const_like(self, value: float) -> Self:
        """A tensor like this one, with that value everywhere.

        >>> Tensor([1, 2]).const_like(7).tolist()
        [7, 7]
        """
        return self.full_like(value)
