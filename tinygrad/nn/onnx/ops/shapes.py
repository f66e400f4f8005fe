"""Ops that make tensors, ask for their shapes, or move their elements."""

from __future__ import annotations

import itertools
import math
from typing import Any, Literal

import numpy as np

from tinygrad.dtype import DType, dtypes
from tinygrad.errors import ShapeError
from tinygrad.nn.onnx.ops.table import (
    Host,
    Ints,
    Like,
    Value,
    axis_of,
    dtype_of,
    ints,
    op,
    sliced,
)
from tinygrad.tensor import Tensor

_ZERO = np.zeros(1, np.float32)


def _sizes(sizes: Any) -> Host:
    is_fixed = all(type(size) is int for size in sizes)
    return np.array(sizes, np.int64 if is_fixed else object)


@op("Identity", folds=True)
def identity(x: Value) -> Value:
    return x


@op("Shape", folds=True)
def shape_of(x: Like, *, start: int = 0, end: int | None = None) -> Host:
    return _sizes(x.shape[start:end])


@op("Size", folds=True)
def size_of(x: Like) -> Host:
    return _sizes([math.prod(x.shape)]).reshape(())


def _host_filled(shape: Host, value: Host = _ZERO) -> Host:
    return np.full(ints(shape), value.item(), value.dtype)


@op("ConstantOfShape", folds=_host_filled, grows=True)
def constant_of_shape(shape: Host, *, value: Host = _ZERO) -> Tensor:
    return Tensor.full(ints(shape), value.item(), dtype=dtype_of(value))


def _count(start: Host, limit: Host, delta: Host) -> int:
    first, last, step = start.item(), limit.item(), delta.item()
    if step == 0:
        raise ShapeError("a range cannot have a step of 0")
    is_whole = dtype_of(start).is_int
    count: int = -((first - last) // step) if is_whole else math.ceil((last - first) / step)
    return count if count >= 0 else 0


def _host_range(start: Host, limit: Host, delta: Host, stash_type: int = 1) -> Any:
    return (np.arange(_count(start, limit, delta)) * delta.item() + start.item()).astype(
        start.dtype
    )


@op("Range", folds=_host_range, grows=True)
def arange(start: Host, limit: Host, delta: Host, *, stash_type: Literal[1] = 1) -> Tensor:
    dtype = dtype_of(start)
    wide = dtypes.float32 if dtype.is_float and dtype.itemsize < 4 else dtype
    line = Tensor.arange(_count(start, limit, delta), dtype=wide)
    moved: Tensor = (line if delta.item() == 1 else line * delta.item()) + start.item()
    return moved.cast(dtype)


@op("EyeLike")
def eye_like(x: Like, *, dtype: DType | None = None, k: int = 0) -> Any:
    rows, columns = map(Tensor.arange, x.shape)
    return (rows.unsqueeze(1) + k == columns).cast(dtype or dtype_of(x))


@op("Reshape", folds=True)
def reshape(x: Tensor, shape: Host, *, allowzero: int = 0) -> Tensor:
    given = enumerate(ints(shape))
    return x.reshape([x.shape[i] if size == 0 and not allowzero else size for i, size in given])


@op("Flatten", folds=True)
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@op("Squeeze", folds=True)
def squeeze(x: Tensor, axes: Host | None = None) -> Tensor:
    if axes is None or not axes.size:
        return x.reshape([size for size in x.shape if size != 1])
    gone = {axis_of(axis, x.ndim) for axis in ints(axes)}
    if any(x.shape[axis] != 1 for axis in gone):
        raise ShapeError(f"the axes {ints(axes)} of {x.shape} are not all of size 1")
    return x.reshape([size for axis, size in enumerate(x.shape) if axis not in gone])


@op("Unsqueeze", folds=True)
def unsqueeze(x: Tensor, axes: Host) -> Tensor:
    shape = list(x.shape)
    for axis in sorted(axis_of(axis, x.ndim + axes.size) for axis in ints(axes)):
        shape.insert(axis, 1)
    return x.reshape(shape)


@op("Transpose", folds=lambda x, perm=None: x.transpose(perm))
def transpose(x: Tensor, *, perm: Ints | None = None) -> Tensor:
    return x.permute(tuple(reversed(range(x.ndim))) if perm is None else perm)


def _expanded(x: Like, shape: Host) -> list[int]:
    pairs = itertools.zip_longest(x.shape[::-1], ints(shape)[::-1], fillvalue=1)
    return [old if new == 1 else new for old, new in pairs][::-1]


@op("Expand", folds=lambda x, shape: np.broadcast_to(x, _expanded(x, shape)), grows=True)
def expand(x: Tensor, shape: Host) -> Tensor:
    return x.expand(_expanded(x, shape))


@op("Tile", folds=lambda x, repeats: np.tile(x, ints(repeats)), grows=True)
def tile(x: Tensor, repeats: Host) -> Tensor:
    return x.repeat(ints(repeats))


@op("Concat", folds=lambda *arrays, axis: np.concatenate(arrays, axis))
def concat(*parts: Tensor, axis: int) -> Any:
    return Tensor.cat(*parts, dim=axis)


@op("Split", outputs=None, folds=True)
def split(
    x: Tensor, split: Host | None = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> tuple[Tensor, ...]:
    size = x.shape[axis]
    if split is None or not split.size:
        each = -(-size // (num_outputs or outputs))
        ends = [min(size, each * number) for number in range(outputs + 1)]
    else:
        ends = list(itertools.accumulate(ints(split), initial=0))
    if ends[-1] != size or len(ends) != outputs + 1:
        raise ShapeError(f"cannot split axis {axis} of {x.shape} into {outputs} parts at {ends}")
    return tuple(sliced(x, [axis], [slice(*pair)]) for pair in itertools.pairwise(ends))


@op("Slice", folds=True)
def slice_(
    x: Tensor, starts: Host, ends: Host, axes: Host | None = None, steps: Host | None = None
) -> Tensor:
    """As in Python, but that a backward slice never starts before the first element."""
    chosen = range(starts.size) if axes is None else ints(axes)
    strides = [1] * starts.size if steps is None else ints(steps)
    rows = zip(chosen, ints(starts), ints(ends), strides, strict=True)
    slices = [
        slice(0 if step < 0 and start < -x.shape[axis] else start, end, step)
        for axis, start, end, step in rows
    ]
    return sliced(x, chosen, slices)


@op("Pad")
def pad(
    x: Tensor,
    pads: Host,
    value: Tensor | None = None,
    axes: Host | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Tensor:
    chosen = range(x.ndim) if axes is None else [axis_of(axis, x.ndim) for axis in ints(axes)]
    amounts = dict(zip(chosen, zip(*pads.reshape(2, -1).tolist(), strict=True), strict=True))
    pairs = [amounts.get(axis, (0, 0)) for axis in range(x.ndim)]
    crops = [(min(0, before), min(0, after)) for before, after in pairs]
    if mode == "constant":
        fill: Any = 0 if value is None or not value.numel() else value.reshape(())
        grown = x.pad([(max(0, before), max(0, after)) for before, after in pairs], value=fill)
        return grown.pad(crops)
    x = x.pad(crops)
    for axis, (before, after) in amounts.items():
        widths = max(0, before), max(0, after)
        if max(widths) >= x.shape[axis]:  # further than `Tensor.pad` goes
            x = x.index_select(axis, np.pad(np.arange(x.shape[axis]), widths, mode))
        elif any(widths):
            own = [widths if other == axis else None for other in range(x.ndim)]
            x = x.pad(own, {"edge": "replicate", "wrap": "circular"}.get(mode, mode))
    return x


@op("Trilu")
def trilu(x: Tensor, k: Host | None = None, *, upper: int = 1) -> Tensor:
    return (x.triu if upper else x.tril)(0 if k is None else k.item())


_CHANNELS = {"DCR": "(i j c)", "CRD": "(c i j)"}


@op("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    return x.rearrange(f"n {_CHANNELS[mode]} h w -> n c (h i) (w j)", i=blocksize, j=blocksize)


@op("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    return x.rearrange(f"n c (h i) (w j) -> n {_CHANNELS[mode]} h w", i=blocksize, j=blocksize)
