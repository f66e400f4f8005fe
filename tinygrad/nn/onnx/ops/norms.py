"""Normalisation. 16-bit floats are normalised in float32."""

from __future__ import annotations

from typing import Literal

from tinygrad.nn.onnx.ops.table import Ints, along, axis_of, op
from tinygrad.tensor import Tensor


def widened(x: Tensor) -> Tensor:
    return x.float() if x.dtype.itemsize < 4 else x


def _affine(y: Tensor, scale: Tensor | None, bias: Tensor | None, like: Tensor) -> Tensor:
    y = y.cast(like.dtype)
    y = y if scale is None else y * scale
    return y if bias is None else y + bias


@op("LayerNormalization", outputs=3)
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
    outputs: int = 1,
) -> tuple[Tensor, ...]:
    axes, wide = tuple(range(axis_of(axis, x.ndim), x.ndim)), widened(x)
    y = _affine(wide.layernorm(axes, epsilon), scale, bias, x)
    if outputs == 1:
        return (y,)
    variance, mean = wide.var_mean(axes, keepdim=True, correction=0)
    return y, mean.float(), (variance + epsilon).rsqrt().float()


@op("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: Literal[1] = 1
) -> Tensor:
    y = widened(x).flatten(axis).rms_norm(eps=epsilon).reshape(x.shape)
    return _affine(y, scale, None, scale)


@op("fused.Normalize")
def normalize(x: Tensor, *, axes: Ints, epsilon: float, is_centred: bool) -> Tensor:
    """See `fusing.py`."""
    if is_centred:
        return x.layernorm(axes, epsilon)
    if [axis_of(axis, x.ndim) for axis in axes] == [x.ndim - 1]:
        return x.rms_norm(eps=epsilon)
    return x * (x.square().mean(axes, keepdim=True) + epsilon).rsqrt()


@op("BatchNormalization", outputs=3)
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: Literal[1] = 1,
    outputs: int,
) -> tuple[Tensor, ...]:
    if not training_mode and outputs == 1:
        return (x.batchnorm(scale, bias, mean, (variance + epsilon).rsqrt()).cast(x.dtype),)
    own_variance, own_mean = widened(x).var_mean((0, *range(2, x.ndim)), correction=0)
    y = x.batchnorm(scale, bias, own_mean, (own_variance + epsilon).rsqrt()).cast(x.dtype)
    pairs = (mean, own_mean), (variance, own_variance)
    return y, *((old * momentum + new * (1 - momentum)).cast(old.dtype) for old, new in pairs)


@op("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    y = x.layernorm(tuple(range(2, x.ndim)), epsilon)
    return y * along(scale, 1, x.ndim) + along(bias, 1, x.ndim)


@op("GroupNormalization")
def group_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> Tensor:
    """Opset 18 has a scale and a bias for each group, and later ones for each channel."""
    y = x.unflatten(1, (num_groups, -1)).layernorm(tuple(range(2, x.ndim + 1)), epsilon)
    scale, bias = (own.reshape(num_groups, -1, *[1] * (x.ndim - 2)) for own in (scale, bias))
    return (y * scale + bias).reshape(x.shape)


@op("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    norm = x.norm(p, axis, keepdim=True)
    return x / (norm == 0).where(1, norm)


@op("LRN")
def local_response_norm(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    padding = [None, ((size - 1) // 2, size // 2), *[None] * (x.ndim - 2)]
    squares = widened(x).square().pad(padding).unfold(1, size, 1).sum(-1)
    return (x / (bias + alpha / size * squares) ** beta).cast(x.dtype)


@op("MeanVarianceNormalization")
def mean_variance_norm(x: Tensor, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    deviation, mean = widened(x).std_mean(axes, keepdim=True, correction=0)
    return ((x - mean) / (deviation + epsilon)).cast(x.dtype)
