"""Random ops, which draw from the library's stream. None takes a seed of its own."""

from __future__ import annotations

from tinygrad.dtype import DType, dtypes
from tinygrad.nn.onnx.ops.table import Host, Ints, Like, dtype_of, op
from tinygrad.tensor import Tensor


@op("RandomNormal", is_random=True)
def normal(
    *, shape: Ints, dtype: DType = dtypes.float32, mean: float = 0.0, scale: float = 1.0
) -> Tensor:
    return Tensor.normal(shape, mean=mean, std=scale, dtype=dtype)


@op("RandomNormalLike", is_random=True)
def normal_like(
    x: Like, *, dtype: DType | None = None, mean: float = 0.0, scale: float = 1.0
) -> Tensor:
    return normal(shape=x.shape, dtype=dtype or dtype_of(x), mean=mean, scale=scale)


@op("RandomUniform", is_random=True)
def uniform(
    *, shape: Ints, dtype: DType = dtypes.float32, low: float = 0.0, high: float = 1.0
) -> Tensor:
    return Tensor.uniform(shape, low=low, high=high, dtype=dtype)


@op("RandomUniformLike", is_random=True)
def uniform_like(
    x: Like, *, dtype: DType | None = None, low: float = 0.0, high: float = 1.0
) -> Tensor:
    return uniform(shape=x.shape, dtype=dtype or dtype_of(x), low=low, high=high)


@op("Bernoulli", is_random=True)
def bernoulli(x: Tensor, *, dtype: DType | None = None) -> Tensor:
    return x.bernoulli().cast(dtype or x.dtype)


@op("Multinomial", is_random=True)
def multinomial(x: Tensor, *, dtype: DType = dtypes.int32, sample_size: int = 1) -> Tensor:
    return x.softmax(-1).multinomial(sample_size, replacement=True).cast(dtype)


@op("Dropout", outputs=2, is_random=True)
def dropout(
    x: Tensor, ratio: Host | None = None, training: Host | None = None, *, seed: int | None = None
) -> tuple[Tensor, Tensor]:
    chance = 0.5 if ratio is None else ratio.item()
    if training is None or not training.item() or not chance:
        return x, Tensor.ones(x.shape, dtype=dtypes.bool)
    if seed is not None:
        raise NotImplementedError("Dropout in training cannot have a seed. Use Tensor.manual_seed")
    is_kept = Tensor.rand(x.shape) >= chance
    return is_kept.where(x / (1 - chance), 0), is_kept
