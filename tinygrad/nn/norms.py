"""Normalisation layers.

A float16 or bfloat16 input is normalised and scaled in float32, and then rounded once to its own
type. So these layers may keep float32 weights in a model that is otherwise in half precision.
"""

from __future__ import annotations

from collections.abc import Sequence

from tinygrad.config import Scope
from tinygrad.dtype import dtypes, widened
from tinygrad.errors import ShapeError
from tinygrad.nn import checks
from tinygrad.tensor import Tensor
from tinygrad.tensor.writing import atomic


def _wide(x: Tensor) -> Tensor:
    return x.cast(widened(x.dtype))


def _rounded_like(x: Tensor, result: Tensor) -> Tensor:
    return result.cast(x.dtype) if x.dtype.is_half else result


class _Norm:
    """Has a weight and a bias to scale and shift by, unless it is not `affine`."""

    def __init__(self, shape: Sequence[int], eps: float, affine: bool) -> None:
        self.eps = checks.number(self, "eps", eps)
        self.weight = Tensor.ones(shape) if affine else None
        self.bias = Tensor.zeros(shape) if affine else None

    def _scaled(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        x = x if self.weight is None else x * self.weight.reshape(shape)
        return x if self.bias is None else x + self.bias.reshape(shape)

    def _scaled_per_channel(self, x: Tensor) -> Tensor:
        return self._scaled(x, (x.shape[1], *[1] * (x.ndim - 2)))

    def _check_channels(self, x: Tensor, channels: int) -> None:
        if x.shape[1:2] != (channels,):
            raise ShapeError(
                f"{type(self).__name__}: expected {channels} channels on axis 1 of {x.shape}"
            )


class LayerNorm(_Norm):
    """Normalises each sample over its last axes, which have the sizes `normalized_shape`.

    >>> print(nn.LayerNorm(3)(Tensor([[1.0, 2.0, 3.0]])).numpy())
    [[-1.2247  0.      1.2247]]
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
    ) -> None:
        self.normalized_shape = checks.counts(self, "normalized_shape", normalized_shape, 1)
        super().__init__(self.normalized_shape, eps, elementwise_affine)

    def __call__(self, x: Tensor) -> Tensor:
        checks.tensor(self, x)
        shape = self.normalized_shape
        if x.shape[-len(shape) :] != shape:
            raise ShapeError(f"{type(self).__name__}: shape {x.shape} does not end in {shape}")
        normalized = _wide(x).layernorm(range(-len(shape), 0), self.eps)
        return _rounded_like(x, self._scaled(normalized, shape))


class LayerNorm2d(LayerNorm):
    """`LayerNorm` over the channels of each pixel of (batch, channels, height, width).

    >>> print(nn.LayerNorm2d(2)(Tensor([1.0, 5.0]).reshape(1, 2, 1, 1)).flatten().numpy())
    [-1.  1.]
    """

    def __call__(self, x: Tensor) -> Tensor:
        checks.tensor(self, x)
        if x.ndim != 4:
            raise ShapeError(f"LayerNorm2d: expected (batch, channels, height, width): {x.shape}")
        self._check_channels(x, self.normalized_shape[-1])
        return super().__call__(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class RMSNorm:
    """Divides by the root mean square of the last axis, and multiplies by a weight.

    >>> print(nn.RMSNorm(2)(Tensor([3.0, 4.0])).numpy())
    [0.8485 1.1314]
    """

    def __init__(self, dim: int, eps: float = 1e-6, elementwise_affine: bool = True) -> None:
        self.dim, self.eps = checks.count(self, "dim", dim), checks.number(self, "eps", eps)
        self.weight = Tensor.ones(dim) if elementwise_affine else None

    def __call__(self, x: Tensor) -> Tensor:
        checks.tensor(self, x)
        if x.shape[-1:] != (self.dim,):
            raise ShapeError(f"RMSNorm: shape {x.shape} does not end in {self.dim}")
        return _rounded_like(x, _wide(x).rms_norm(self.weight, self.eps))


class GroupNorm(_Norm):
    """Normalises each sample within each of `num_groups` runs of channels (axis 1).

    >>> print(nn.GroupNorm(2, 4)(Tensor([[0.0, 2.0, 10.0, 30.0]])).numpy())
    [[-1.  1. -1.  1.]]
    """

    def __init__(
        self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True
    ) -> None:
        self.num_groups = checks.count(self, "num_groups", num_groups, least=1)
        self.num_channels = checks.count(self, "num_channels", num_channels)
        if num_channels % num_groups:
            raise ShapeError(
                f"GroupNorm: {num_groups} groups do not divide {num_channels} channels"
            )
        super().__init__([num_channels], eps, affine)

    def __call__(self, x: Tensor) -> Tensor:
        checks.tensor(self, x)
        self._check_channels(x, self.num_channels)
        per_group = self.num_channels // self.num_groups
        grouped = _wide(x).reshape(x.shape[0], self.num_groups, per_group, *x.shape[2:])
        normalized = grouped.layernorm(range(2, grouped.ndim), self.eps).reshape(x.shape)
        return _rounded_like(x, self._scaled_per_channel(normalized))


class InstanceNorm(_Norm):
    """Normalises each channel (axis 1) of each sample over the axes that follow.

    >>> print(nn.InstanceNorm(2)(Tensor([[[0.0, 2.0], [30.0, 10.0]]])).numpy())
    [[[-1.  1.]
      [ 1. -1.]]]
    """

    def __init__(self, num_features: int, eps: float = 1e-5, affine: bool = True) -> None:
        self.num_features = checks.count(self, "num_features", num_features)
        super().__init__([num_features], eps, affine)

    def __call__(self, x: Tensor) -> Tensor:
        checks.tensor(self, x)
        if x.ndim < 3:
            raise ShapeError(f"InstanceNorm: expected (batch, channels, *image), got {x.shape}")
        self._check_channels(x, self.num_features)
        normalized = _wide(x).layernorm(range(2, x.ndim), self.eps)
        return _rounded_like(x, self._scaled_per_channel(normalized))


class BatchNorm(_Norm):
    """Normalises each channel (axis 1): by the batch in training, else by running statistics.

    Those move by `momentum` towards each batch's, or are a plain average if it is `None`.
    `BatchNorm2d` and `BatchNorm3d` are other names for this class, which takes any number of axes.

    >>> layer = nn.BatchNorm(1)
    >>> with Tensor.train():
    ...     print(layer(Tensor([[1.0], [5.0]])).flatten().numpy(), layer.running_mean.numpy())
    [-1.  1.] [0.3]
    """

    def __init__(
        self,
        sz: int,
        eps: float = 1e-5,
        affine: bool = True,
        track_running_stats: bool = True,
        momentum: float | None = 0.1,
    ) -> None:
        self.num_features = checks.count(self, "sz", sz)
        self.track_running_stats = track_running_stats
        self.momentum = None if momentum is None else checks.number(self, "momentum", momentum)
        super().__init__([sz], eps, affine)
        if track_running_stats:
            dtype = widened(dtypes.default_float)  # a half would lose the small steps
            self.running_mean = Tensor.zeros(sz, dtype=dtype, requires_grad=False)
            self.running_var = Tensor.ones(sz, dtype=dtype, requires_grad=False)
            self.num_batches_tracked = Tensor.zeros(dtype=dtypes.int64, requires_grad=False)

    def __call__(self, x: Tensor) -> Tensor:
        checks.tensor(self, x)
        self._check_channels(x, self.num_features)
        wide = _wide(x)
        if self.track_running_stats and not Tensor.training:
            # To unfreeze all of `get_parameters` marks these too, and they must not be trained.
            mean, variance = self.running_mean.detach(), self.running_var.detach()
            invstd = (_wide(variance) + self.eps).rsqrt()
            return _rounded_like(x, wide.batchnorm(self.weight, self.bias, mean, invstd))
        axes, count = (0, *range(2, x.ndim)), x.numel() // max(1, self.num_features)
        if Tensor.training and count < 2:
            raise ShapeError(
                f"BatchNorm: training needs more than one value per channel, got {x.shape}"
            )
        if self.track_running_stats:
            self._track(wide, axes)
        return _rounded_like(x, self._scaled_per_channel(wide.layernorm(axes, self.eps)))

    @atomic
    @Scope(recording=False, stepping=True)
    def _track(self, x: Tensor, axes: Sequence[int]) -> None:
        """The batch's mean and variance are the ones that normalise it, and are computed once."""
        unbiased, mean = x.var_mean(axes)
        self.num_batches_tracked += 1
        seen = self.num_batches_tracked.cast(widened(mean.dtype))
        share = 1 / seen if self.momentum is None else self.momentum
        for running, batch in ((self.running_mean, mean), (self.running_var, unbiased)):
            running.assign(_wide(running) * (1 - share) + batch * share)


BatchNorm2d = BatchNorm3d = BatchNorm
