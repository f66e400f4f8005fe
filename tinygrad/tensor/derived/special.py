"""Special functions, gated activations, and random choices that have a gradient."""

from __future__ import annotations

from typing import Any, Self

from tinygrad.config import settings
from tinygrad.dtype import as_float
from tinygrad.lazy.refusals import refuse_where
from tinygrad.tensor import draws
from tinygrad.tensor.arguments import either_spelling, one_axis
from tinygrad.tensor.base import Operand
from tinygrad.tensor.convert import flag, real
from tinygrad.tensor.derived.basic import Basic, beside, in_common_float, operand, places, require
from tinygrad.tensor.elementwise import binary
from tinygrad.uop import special


def _uniform(op: str, x: Any) -> Any:
    return beside(x, draws.unit(op, x.shape, x.dtype, x._device))


class Special(Basic):
    def atan2(self, other: Operand) -> Self:
        """The angle of the point (`other`, `self`), from -pi to pi.

        >>> print(Tensor([1.0, -1.0]).atan2(Tensor([0.0, -1.0])).numpy())
        [ 1.5708 -2.3562]
        """
        return binary(self, "atan2", special.atan2, other, allow=as_float)

    def xlogy(self, other: Operand) -> Self:
        """`self * other.log()`, which is 0 wherever `self` is.

        >>> print(Tensor([0.0, 2.0]).xlogy(Tensor([0.0, 0.5])).numpy())
        [ 0.     -1.3863]
        """
        return binary(self, "xlogy", special.xlogy, other, allow=as_float)

    def lgamma(self) -> Self:
        """The logarithm of the size of the gamma function.

        >>> print(Tensor([1.0, 0.5, 5.0]).lgamma().exp().numpy())
        [ 1.      1.7725 24.    ]
        """
        return self._in_float(special.lgamma)

    def digamma(self) -> Self:
        """The derivative of `lgamma`.

        >>> print(Tensor([1.0, 2.0]).digamma().numpy())
        [-0.5772  0.4228]
        """
        return self._in_float(lambda x: special.polygamma(x, order=0))

    def erfinv(self) -> Self:
        """The inverse of `erf`.

        >>> print(Tensor([0.0, 0.5, -1.0]).erfinv().numpy())
        [0.     0.4769   -inf]
        """
        return self._in_float(special.erfinv)

    @either_spelling
    def glu(self, dim: int = -1) -> Self:
        """The first half along `dim`, times the sigmoid of the second.

        >>> Tensor([4.0, 0.0]).glu().tolist()
        [2.0]
        """
        axis = one_axis("glu", dim, self.shape)
        require(
            "glu", self.ndim and self.shape[axis] % 2 == 0, f"an even size along axis {dim}", self
        )
        dtype, (x,) = in_common_float("glu", self)
        half = self.shape[axis] // 2
        found: Self = x.narrow(axis, 0, half) * x.narrow(axis, half, half).sigmoid()
        return found.cast(dtype)

    def prelu(self, weight: Operand) -> Self:
        """`leaky_relu` with a slope for each channel (axis 1), or one for all.

        >>> Tensor([[-2.0, -2.0, 2.0]]).prelu(Tensor([0.5, 1.0, 3.0])).tolist()
        [[-1.0, -2.0, 2.0]]
        """
        slopes = operand(self, "prelu", weight)
        is_fit = slopes.shape in ((), (1,)) or slopes.shape == self.shape[1:2]
        require("prelu", is_fit, "one slope, or one for each channel", self, slopes)
        shape = [slopes.numel(), *[1] * (self.ndim - 2)] if self.ndim else []
        return (self > 0).where(self, self * slopes.reshape(shape))

    def bernoulli(self) -> Self:
        """1 with the chance that each element gives, and else 0.

        >>> Tensor([0.0, 1.0]).bernoulli().tolist()
        [0.0, 1.0]
        """
        dtype, (x,) = in_common_float("bernoulli", self)
        is_bad = ~((x >= 0) & (x <= 1))
        refuse_where(is_bad._value, ValueError, "bernoulli: a chance must be from 0 to 1")
        found: Self = (_uniform("bernoulli", x) < x).cast(dtype)
        return found

    @either_spelling
    def gumbel_softmax(self, tau: float = 1, hard: bool = False, dim: int = -1) -> Self:
        """A soft draw from these logits. A `hard` one is one-hot, with the soft one's gradient.

        >>> Tensor([0.0, 99.0]).gumbel_softmax(hard=True).tolist()
        [0.0, 1.0]
        """
        op = "gumbel_softmax"
        (dtype, (x,)), axis = in_common_float(op, self), one_axis(op, dim, self.shape)
        if not real(op, tau, "tau") > 0:
            raise ValueError(f"{op}: tau must be above 0, not {tau}")
        waits = (-(-_uniform(op, x)).log1p()).maximum(2.0**-60)
        soft = ((x - waits.log()) / tau).softmax(axis)
        if flag(op, hard, "hard") and x.ndim:
            line = places(x, x.shape[axis]).reshape(-1, *[1] * (x.ndim - axis - 1))
            soft = (line == soft.argmax(axis, keepdim=True)) + (soft - soft.detach())
        found: Self = soft.cast(dtype)
        return found

    def dropout2d(self, p: float = 0.5) -> Self:
        """`dropout` of whole channels: of each image in the last two axes.

        >>> with Tensor.train():
        ...     Tensor.ones(1, 1, 2, 2).dropout2d(1.0).sum().item()
        0.0
        """
        chance = real("dropout2d", p, "p", least=0, most=1)
        require("dropout2d", self.ndim >= 3, "channels of images", self)
        if not (chance and settings().TRAINING):
            return self
        dtype, (x,) = in_common_float("dropout2d", self)
        scales = x.new_zeros(*x.shape[:-2], 1, 1).add(1).dropout(chance)
        found: Self = (scales > 0).where(x * scales, 0).cast(dtype)
        return found
