"""Check what users pass to layers, optimizers and schedules. An error opens with their name."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from tinygrad.errors import ShapeError
from tinygrad.tensor import Tensor
from tinygrad.tensor.arguments import integer


def _name(owner: object) -> str:
    return owner if isinstance(owner, str) else type(owner).__name__


def number(owner: object, what: str, value: Any, below: float = math.inf) -> float:
    """A real number from 0 up to, but not including, `below`."""
    if not hasattr(value, "__float__"):
        raise TypeError(f"{_name(owner)}: {what} must be a number, not {value!r}")
    if not 0 <= float(value) < below:
        limit = "finite" if below == math.inf else f"below {below}"
        raise ValueError(f"{_name(owner)}: {what} must be at least 0 and {limit}, not {value}")
    return float(value)


def count(owner: object, what: str, value: Any, least: int = 0) -> int:
    if (whole := integer(_name(owner), value, what)) < least:
        raise ShapeError(f"{_name(owner)}: {what} must be at least {least}, not {value}")
    return whole


def counts(owner: object, what: str, value: Any, length: int, least: int = 0) -> tuple[int, ...]:
    """One int stands for `length` of them."""
    values = value if isinstance(value, Sequence) else [value] * length
    return tuple(count(owner, what, each, least) for each in values)


def tensors(owner: object, given: Iterable[Tensor]) -> list[Tensor]:
    if isinstance(given, Tensor):
        raise TypeError(f"{_name(owner)}: expected a list of tensors, got one tensor")
    items = list(given) if isinstance(given, Iterable) else [given]
    for item in items:
        if not isinstance(item, Tensor):
            raise TypeError(
                f"{_name(owner)}: expected tensors, got {type(item).__name__}. "
                "Use nn.state.get_parameters(model)"
            )
    return items


def distinct_tensors(owner: object, given: Iterable[Tensor]) -> list[Tensor]:
    return list({id(tensor): tensor for tensor in tensors(owner, given)}.values())


def tensor(owner: object, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{type(owner).__name__}: expected a tensor, got {type(value).__name__}")
