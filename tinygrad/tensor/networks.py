"""The remaining ops of a network's layers: normalisation, and running layers in turn."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, Self

from tinygrad.errors import ShapeError
from tinygrad.tensor import arguments
from tinygrad.tensor.arguments import Axes, Sizes, either_spelling, many_axes
from tinygrad.tensor.base import Base, Operand
from tinygrad.tensor.convert import real
from tinygrad.tensor.elementwise import binary
from tinygrad.uop import build, composite
from tinygrad.uop.moments import near_zero
from tinygrad.uop.node import UOp, scalar
from tinygrad.uop.ops import Op


class Networks(Base):
    @either_spelling
    def layernorm(self, axis: Axes = -1, eps: float = 1e-5) -> Self:
        """Shift and scale to mean 0 and variance 1 along `axis`.

        >>> print(Tensor([1.0, 2.0, 3.0]).layernorm().numpy())
        [-1.2247  0.      1.2247]
        """
        axes = tuple(sorted(many_axes("layernorm", axis, self.shape)))
        eps = float(real("layernorm", eps, "eps"))
        source = self._of(near_zero(self._value, axes)) if self.dtype.is_int else self
        return source._in_float(lambda x: composite.normalize(x, scalar(eps, x.dtype), axes=axes))

    def rms_norm(self, weight: Operand | None = None, eps: float = 1e-6) -> Self:
        """Scale the last axis to a mean square of 1, and multiply by `weight`.

        >>> print(Tensor([3.0, 4.0]).rms_norm().numpy())
        [0.8485 1.1314]
        """
        axes, eps = many_axes("rms_norm", -1, self.shape), real("rms_norm", eps, "eps")

        def scaled(x: UOp) -> UOp:
            return x * (1 / (build.mean(x * x, axes) + scalar(eps, x.dtype)).sqrt())

        result = self._in_float(scaled)
        return result if weight is None else binary(result, "rms_norm", Op.MUL, weight)

    @either_spelling
    def batchnorm(
        self,
        weight: Operand | None,
        bias: Operand | None,
        mean: Operand,
        invstd: Operand,
        axis: Sizes = 1,
    ) -> Self:
        """`(self - mean) * invstd * weight + bias`, where each of those runs along `axis`.

        >>> Tensor([[3.0, 8.0]]).batchnorm(None, None, Tensor([1, 2]), Tensor([1, 0.5])).tolist()
        [[2.0, 3.0]]
        """
        axes = many_axes("batchnorm", axis, self.shape)
        shape = tuple(size if a in axes else 1 for a, size in enumerate(self.shape))

        def along(operand: Operand) -> Any:
            node = self._operand("batchnorm", operand)
            arguments.same_device("batchnorm", self._node, node)
            if node.size != math.prod(shape):
                raise ShapeError(
                    f"batchnorm: shape {node.shape} does not fit axis {axis} of {self.shape}"
                )
            return self._of(build.reshape(node, shape))

        scale = along(invstd) if weight is None else along(invstd) * along(weight)
        result: Self = (self - along(mean)) * scale
        return result if bias is None else result + along(bias)

    def sequential(self, layers: Iterable[Callable[[Any], Any]]) -> Any:
        """Pass this tensor through each layer in turn.

        >>> Tensor([-1.0, 2.0]).sequential([Tensor.relu, lambda x: x * 3]).tolist()
        [0.0, 6.0]
        """
        if not isinstance(layers, Iterable):
            raise TypeError(f"sequential: expected a list of layers, got {layers!r}")
        x = self
        for place, layer in enumerate(layers):
            if not callable(layer):
                raise TypeError(f"sequential: layer {place} is {layer!r}, which cannot be called")
            x = layer(x)
        return x
