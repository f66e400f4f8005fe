"""The remaining ops of a network's layers: normalisation, resizing, and running layers in turn."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

from tinygrad.errors import ShapeError
from tinygrad.tensor import arguments
from tinygrad.tensor.arguments import Axes, Sizes, either_spelling, many_axes, per_axis
from tinygrad.tensor.base import Base, Operand
from tinygrad.tensor.convert import choice, flag, real
from tinygrad.tensor.elementwise import binary
from tinygrad.uop import build, composite, resizing
from tinygrad.uop.moments import near_zero
from tinygrad.uop.node import UOp, scalar
from tinygrad.uop.ops import Op

RESIZING_MODES = ("linear", "nearest", "nearest-exact")


class Networks(Base):
    def interpolate(self, size: Sizes, mode: str = "linear", align_corners: bool = False) -> Self:
        """Resize the last `len(size)` axes. An int resizes all after the batch and the channels.

        `mode` is "linear", "nearest" or "nearest-exact". With `align_corners`, linear resizing
        keeps the centres of the outermost elements in place, instead of their edges.

        >>> Tensor([0.0, 4.0]).interpolate((4,)).tolist()
        [0.0, 1.0, 3.0, 4.0]
        """
        op = "interpolate"
        choice(op, mode, "mode", RESIZING_MODES)
        if flag(op, align_corners, "align_corners") and mode != "linear":
            raise ValueError(f"{op}: align_corners has no meaning in mode {mode}")
        rank = len(size) if isinstance(size, Sequence) else max(self.ndim - 2, 1)
        sizes = per_axis(op, size, rank, "size")
        if not 0 < rank <= self.ndim or 0 in self.shape[-rank:]:
            raise ShapeError(f"{op}: cannot resize the last axes of {self.shape} to {sizes}")

        def resized(x: UOp) -> UOp:
            for axis, new in enumerate(sizes, self.ndim - rank):
                if mode == "linear":
                    x = resizing.linear(x, axis, new, bool(align_corners))
                else:
                    x = resizing.nearest(x, axis, new, from_centres=mode == "nearest-exact")
            return x

        return self._in_float(resized) if mode == "linear" else self._of(resized(self._value))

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
