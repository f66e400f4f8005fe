"""The table of ops. A function's signature says what its op takes, so nothing is ever ignored.

    @op("Trilu")
    def trilu(x: Tensor, k: Host | None = None, *, upper: int = 1) -> Tensor: ...

Inputs come by position and attributes by keyword. An attribute that has the name of an input stands
for it, as in older opsets. The keywords `opset` and `outputs`, a count, are filled in for a node.

| An input of type | Comes as |
|---|---|
| `Tensor` | a tensor. In a node that is folded it is an array, so the code has to suit both |
| `Host` | an array. If the device computes it, the graph is cut there to read it |
| `Value` | whichever it is, which may also be a list of tensors |
| `Like` | the same, but only its shape and dtype are looked at |
| `None` | nothing: a node that gives it is refused |
"""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import numpy as np

from tinygrad.dtype import DType, to_dtype
from tinygrad.tensor import Tensor

Host: TypeAlias = np.ndarray[Any, Any]
Value: TypeAlias = Any
Like: TypeAlias = Any
Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]

F = TypeVar("F", bound=Callable[..., Any])

NEWEST_OPSET = 29  # whose meanings the table follows
MICROSOFT = "com.microsoft."


@dataclass(eq=False)
class Rule:
    function: Callable[..., Any]
    outputs: int | None = 1  # at most
    fold: Callable[..., Any] | None = None  # the same on the host
    grows: bool = False  # its result may be large, so it is folded only if a `Host` input needs it
    is_eager: bool = False  # the shape of its result depends on values
    is_random: bool = False

    @cached_property
    def inputs(self) -> list[inspect.Parameter]:
        parameters = inspect.signature(self.function).parameters.values()
        return [p for p in parameters if p.kind is not p.KEYWORD_ONLY]

    @cached_property
    def attributes(self) -> dict[str, tuple[Any, bool]]:
        """The type of each, and whether it is required."""
        hints = typing.get_type_hints(self.function)
        parameters = inspect.signature(self.function).parameters.values()
        keywords = (p for p in parameters if p.kind is p.KEYWORD_ONLY)
        return {p.name: (hints[p.name], p.default is p.empty) for p in keywords}

    @cached_property
    def _kinds(self) -> list[str]:
        return [p.annotation.partition(" ")[0] for p in self.inputs]

    @property
    def is_variadic(self) -> bool:
        return any(p.kind is p.VAR_POSITIONAL for p in self.inputs)

    def kinds(self, count: int) -> list[str]:
        """The names of the types of so many inputs."""
        return (self._kinds + self._kinds[-1:] * (count - len(self._kinds)))[:count]


RULES: dict[str, Rule] = {}


def op(*names: str, folds: bool | Callable[..., Any] = False, **options: Any) -> Callable[[F], F]:
    """`folds` is the op on arrays, or True if the function itself serves."""

    def register(function: F) -> F:
        fold = function if folds is True else folds or None
        RULES.update(dict.fromkeys(names, Rule(function, fold=fold, **options)))
        return function

    return register


def as_tensor(value: Value) -> Any:
    """One number is passed at launch. An array of objects holds sizes, some of them symbols."""
    if not isinstance(value, np.ndarray):
        return value
    if value.size == 1 and value.dtype.kind in "biufO":
        return Tensor.full(value.shape, value.item(), dtype=dtype_of(value))
    if value.dtype.hasobject:
        return Tensor.stack(*map(as_tensor, value.reshape(-1, 1))).reshape(value.shape)
    return Tensor(value)


def dtype_of(value: Like) -> DType:
    if isinstance(value, Tensor):
        return value.dtype
    return to_dtype("int64" if value.dtype.hasobject else value.dtype.name)


def ints(value: Host) -> list[int]:
    return value.reshape(-1).tolist()


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise IndexError(f"axis {axis} is out of range for {rank} axes")
    return axis % rank


def along(values: Tensor, axis: int, rank: int) -> Tensor:
    """A vector that broadcasts along one axis, or a single value."""
    return values.reshape(-1, *[1] * (rank - axis_of(axis, rank) - 1))


def sliced(x: Tensor, axes: Sequence[int], slices: Sequence[slice]) -> Tensor:
    chosen = {axis_of(axis, x.ndim): part for axis, part in zip(axes, slices, strict=True)}
    return x[tuple(chosen.get(axis, slice(None)) for axis in range(x.ndim))]
