"""A sequence is a list of tensors, and an optional value is itself or None."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad.nn.onnx.ops.table import Host, Like, Value, ints, op
from tinygrad.tensor import Tensor


@op("SequenceEmpty")
def empty(*, dtype: int = 1) -> list[Tensor]:
    return []


@op("SequenceConstruct")
def construct(*items: Tensor) -> list[Tensor]:
    return list(items)


@op("SequenceLength", folds=True)
def length(items: Like) -> Host:
    return np.array(len(items), np.int64)


@op("SequenceAt")
def at(items: Value, position: Host) -> Value:
    return items[position.item()]


@op("SequenceInsert")
def insert(items: Value, x: Tensor, position: Host | None = None) -> list[Tensor]:
    place = len(items) if position is None else position.item()
    if abs(place) > len(items):
        raise IndexError(f"position {place} is out of range for a sequence of {len(items)}")
    return [*items[:place], x, *items[place:]]


@op("SequenceErase")
def erase(items: Value, position: Host | None = None) -> list[Tensor]:
    rest = list(items)
    del rest[-1 if position is None else position.item()]
    return rest


@op("ConcatFromSequence")
def concat(items: Value, *, axis: int, new_axis: int = 0) -> Any:
    return (Tensor.stack if new_axis else Tensor.cat)(*items, dim=axis)


@op("SplitToSequence")
def split(
    x: Tensor, sizes: Host | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Tensor]:
    if sizes is None:
        return list(x.split(1, axis) if keepdims else x.unbind(axis))
    return list(x.split(ints(sizes) if sizes.ndim else sizes.item(), axis))


@op("Optional")
def optional(x: Value = None, *, type: object = None) -> Value:
    return x


@op("OptionalHasElement", folds=True)
def has_element(x: Like = None) -> Host:
    return np.array(x is not None)


@op("OptionalGetElement")
def get_element(x: Value) -> Value:
    if x is None:
        raise ValueError("the optional value is empty")
    return x
