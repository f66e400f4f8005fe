"""Ops that read and write through indices, and those that find positions."""

from __future__ import annotations

import math
from typing import Any, Literal, TypeAlias

import numpy as np

from tinygrad.dtype import dtypes
from tinygrad.nn.onnx.ops.table import Host, Value, along, as_tensor, axis_of, op
from tinygrad.tensor import Tensor

Reduction: TypeAlias = Literal["none", "add", "mul", "max", "min", "mean"]

_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin", "mean": "mean"}


def _host_gather(x: Host, indices: Host, axis: int = 0) -> Host:
    return np.asarray(x.take(indices.astype(np.int64), axis), x.dtype)


@op("Gather", folds=_host_gather)
def gather(x: Tensor, indices: Value, *, axis: int = 0) -> Tensor:
    is_number = isinstance(indices, np.ndarray) and not indices.ndim
    index = indices.item() if is_number else as_tensor(indices)
    return x[(*[slice(None)] * axis_of(axis, x.ndim), index)]


@op("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return x.gather(axis, indices)


@op("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    batch = (along(Tensor.arange(x.shape[a]), a, indices.ndim - 1) for a in range(batch_dims))
    return x[(*batch, *indices.unbind(-1))]


def _scattered(x: Tensor, axis: int, index: Tensor, updates: Tensor, how: Reduction) -> Tensor:
    if how == "none":
        return x.scatter(axis, index, updates)
    return x.scatter_reduce(axis, index, updates, _REDUCTIONS[how])


@op("ScatterElements", "Scatter")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    return _scattered(x, axis, indices, updates, reduction)


@op("ScatterND")
def scatter_nd(
    x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none"
) -> Tensor:
    """The row of each update is looked up, so that each of its indices is checked."""
    lead, width = x.shape[: indices.shape[-1]], math.prod(x.shape[indices.shape[-1] :])
    rows = Tensor.arange(math.prod(lead)).reshape(lead)[tuple(indices.unbind(-1))]
    updates = updates.reshape(rows.numel(), width)
    index = rows.reshape(rows.numel(), 1).expand(updates.shape)
    return _scattered(x.reshape(math.prod(lead), width), 0, index, updates, reduction).reshape(
        x.shape
    )


@op("TensorScatter")
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Tensor:
    places = along(Tensor.arange(update.shape[axis]), axis, cache.ndim)
    places = places if starts is None else places + along(starts, 0, cache.ndim)
    places = places % cache.shape[axis] if mode == "circular" else places
    return cache.scatter(axis, places.expand(update.shape), update)


@op("OneHot")
def one_hot(indices: Tensor, depth: Host, values: Tensor, *, axis: int = -1) -> Tensor:
    count, labels = int(depth.item()), indices.long().unsqueeze(axis)
    classes = along(Tensor.arange(count), axis, labels.ndim)
    return ((labels == classes) | (labels == classes - count)).where(values[1], values[0])


@op("ReverseSequence")
def reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    times = along(Tensor.arange(x.shape[time_axis]), time_axis, x.ndim)
    ends = along(lengths, batch_axis, x.ndim)
    return x.gather(time_axis, (times < ends).where(ends - 1 - times, times).expand(x.shape))


@op("TopK", outputs=2)
def top_k(
    x: Tensor, k: Host, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    values, places = x.topk(k.item(), axis, bool(largest))
    return values, places.long()


@op("NonZero", is_eager=True)
def non_zero(x: Tensor) -> Any:
    return x.reshape(x.shape or (1,)).nonzero().T.long()


@op("Compress", is_eager=True)
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    return (x.flatten() if axis is None else x).index_select(axis or 0, condition.nonzero()[:, 0])


@op("Unique", outputs=4, is_eager=True)
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    values, inverse, counts = x.unique(return_inverse=True, return_counts=True, dim=axis)
    inverse = inverse.flatten().long()
    places = Tensor.arange(len(inverse), dtype=dtypes.int64)
    firsts = Tensor.full(counts.shape, len(inverse), dtype=dtypes.int64)
    firsts = firsts.scatter_reduce(0, inverse, places, "amin")
    if not sorted:
        order = firsts.argsort()
        values, firsts, counts = values.index_select(axis or 0, order), firsts[order], counts[order]
        inverse = order.argsort()[inverse]
    return values, firsts, inverse.long(), counts.long()
