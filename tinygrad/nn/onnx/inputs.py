"""Hold the inputs of a call against what the model declares."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tinygrad.device import Device
from tinygrad.errors import DTypeError, ShapeError
from tinygrad.nn.onnx.graph import ValueInfo
from tinygrad.tensor import Tensor


def checked_inputs(declared: Mapping[str, ValueInfo], given: Mapping[str, Any]) -> list[Any]:
    """In the model's order, as tensors on the default device."""
    if not isinstance(given, Mapping):
        raise TypeError(
            f"OnnxRunner: expected a dict with {list(declared)}, got {type(given).__name__}"
        )
    problems = [f"{name!r} is no input" for name in given if name not in declared]
    missing = (
        name for name, info in declared.items() if given.get(name) is None and not info.is_optional
    )
    if problems := problems + [f"{name!r} is missing" for name in missing]:
        wanted = "; ".join(f"{name!r}, {info}" for name, info in declared.items()) or "nothing"
        raise ValueError(f"OnnxRunner: {', and '.join(problems)}. The model takes {wanted}")
    return [_checked(name, info, given.get(name)) for name, info in declared.items()]


def _checked(name: str, info: ValueInfo, value: Any) -> Any:
    """Python's numbers take the model's dtype, if they are not of a higher kind."""
    if value is None:
        return None
    if info.is_sequence:
        if not isinstance(value, list | tuple):
            raise TypeError(f"OnnxRunner: {name!r} must be a list, not {type(value).__name__}")
        return [_checked(name, ValueInfo(None, info.dtype), item) for item in value]
    x = value.to(Device.DEFAULT) if isinstance(value, Tensor) else Tensor(value)
    is_python = isinstance(value, int | float | list | tuple) and not isinstance(value, np.generic)
    if info.dtype and is_python and (info.dtype.is_float or (info.dtype.is_int and x.dtype.is_int)):
        x = Tensor(value, dtype=info.dtype)
    if info.dtype and x.dtype is not info.dtype:
        raise DTypeError(f"OnnxRunner: {name!r} must be {info.dtype}, not {x.dtype}. Cast it first")
    if info.shape is not None:
        sizes = zip(info.shape, x.shape, strict=False)
        if x.ndim != len(info.shape) or any(
            type(own) is int and own != size for own, size in sizes
        ):
            raise ShapeError(f"OnnxRunner: {name!r} must be {info}, but its shape is {x.shape}")
    return x


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    lists = (value if isinstance(value, list) else [value] for value in values if value is not None)
    return [x for own in lists for x in own]


def has_symbols(values: Iterable[Any]) -> bool:
    return any(type(size) is not int for x in tensors_in(values) for size in x.shape)
