"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence

from tinygrad.config import no_grad
from tinygrad.dtype import dtypes, widened
from tinygrad.errors import ShapeError
from tinygrad.tensor import Tensor


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, shape: Sequence[int]) -> Tensor:
    x = x if weight is None else x * weight.reshape(shape)
    return x if bias is None else x + bias.reshape(shape)


class LayerNorm:
    """Normalises each sample over its last axes, which have the sizes `normalized_shape`."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
    ) -> None:
        self.normalized_shape = (
            tuple(normalized_shape)
            if isinstance(normalized_shape, Sequence)
            else (normalized_shape,)
        )
        self.eps = eps
        self.weight = Tensor.ones(self.normalized_shape) if elementwise_affine else None
        self.bias = Tensor.zeros(self.normalized_shape) if elementwise_affine else None

    def __call__(self, x: Tensor) -> Tensor:
        shape = self.normalized_shape
        if x.shape[-len(shape) :] != shape:
            raise ShapeError(f"LayerNorm: shape {x.shape} does not end in {shape}")
        return _affine(x.layernorm(range(-len(shape), 0), self.eps), self.weight, self.bias, shape)


class BatchNorm:
    """Normalises each channel (axis 1): by the batch in training, else by running statistics."""

    def __init__(
        self,
        sz: int,
        eps: float = 1e-5,
        affine: bool = True,
        track_running_stats: bool = True,
        momentum: float = 0.1,
    ) -> None:
        self._channels = sz
        self.eps, self.track_running_stats, self.momentum = eps, track_running_stats, momentum
        self.weight = Tensor.ones(sz) if affine else None
        self.bias = Tensor.zeros(sz) if affine else None
        if track_running_stats:
            self.running_mean = Tensor.zeros(sz, requires_grad=False)
            self.running_var = Tensor.ones(sz, requires_grad=False)
            self.num_batches_tracked = Tensor.zeros(dtype=dtypes.int64, requires_grad=False)

    def __call__(self, x: Tensor) -> Tensor:
        if x.shape[1:2] != (self._channels,):
            raise ShapeError(
                f"BatchNorm: expected {self._channels} channels on axis 1 of {x.shape}"
            )
        if self.track_running_stats and not Tensor.training:
            invstd = (self.running_var + self.eps).rsqrt()
            return x.batchnorm(self.weight, self.bias, self.running_mean, invstd)
        axes, count = (0, *range(2, x.ndim)), x.numel() // max(1, self._channels)
        if Tensor.training and count < 2:
            raise ShapeError(
                f"BatchNorm: training needs more than one value per channel, got {x.shape}"
            )
        if self.track_running_stats:
            self._track(x, axes, count)
        return _affine(
            x.layernorm(axes, self.eps), self.weight, self.bias, (-1, *[1] * (x.ndim - 2))
        )

    @no_grad()
    def _track(self, x: Tensor, axes: Sequence[int], count: int) -> None:
        """The batch's mean and variance are the ones that normalise it, and are computed once."""
        x = x.cast(widened(x.dtype))
        unbiased = x.var(axes, correction=0) * (count / (count - 1))
        for running, batch in ((self.running_mean, x.mean(axes)), (self.running_var, unbiased)):
            running.assign(running * (1 - self.momentum) + batch * self.momentum)
        self.num_batches_tracked += 1


BatchNorm2d = BatchNorm3d = BatchNorm
