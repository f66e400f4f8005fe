"""Check and normalise what users pass to ops. Each error opens with the name of the op."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar, cast

from tinygrad.errors import DeviceError, ShapeError
from tinygrad.mesh import Mesh
from tinygrad.uop.limits import check_shape
from tinygrad.uop.node import Shape, UOp, broadcast_shapes
from tinygrad.uop.symbol import Symbol, as_size, largest

Axes: TypeAlias = int | Sequence[int] | None
Sizes: TypeAlias = int | Sequence[int]
F = TypeVar("F", bound=Callable[..., Any])

MAX_NEW_ELEMENTS = 2**60  # in a shape that is asked for. Byte offsets then fit in 64 bits
_SPELLINGS = {"dim": "axis", "axis": "dim", "keepdims": "keepdim", "acc_dtype": "dtype"}


def either_spelling(method: F) -> F:
    """Lets a method take `dim` for `axis` and back, `keepdims`, and `acc_dtype` for `dtype`."""
    code = method.__code__
    own = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    renames = {other: name for other, name in _SPELLINGS.items() if name in own}

    @functools.wraps(method)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        for other in renames.keys() & kwargs.keys() if kwargs else ():
            if renames[other] in kwargs:
                raise TypeError(f"{method.__name__}: got both {other} and {renames[other]}")
            kwargs[renames[other]] = kwargs.pop(other)
        return method(*args, **kwargs)

    return cast(F, wrapper)


def integer(op: str, value: Any, what: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{op}: {what} must be an int, not {value!r}") from None


def unpacked(args: Sequence[Any]) -> Sequence[Any]:
    """`f(2, 3)` and `f((2, 3))` mean the same."""
    return args[0] if len(args) == 1 and isinstance(args[0], Sequence) else args


def integers(op: str, args: Sequence[Any], what: str) -> tuple[int, ...]:
    return tuple(integer(op, value, what) for value in unpacked(args))


def size(op: str, value: Any, what: str) -> int:
    """Like `integer`, for the places that can take a symbol without fixing its value."""
    return as_size(value) if isinstance(value, Symbol) else integer(op, value, what)


def sizes(op: str, args: Sequence[Any], what: str) -> tuple[int, ...]:
    return tuple(size(op, value, what) for value in unpacked(args))


def new_shape(op: str, args: Sequence[Any]) -> Shape:
    shape = sizes(op, args, "each size")
    if any(n < 0 for n in shape):
        raise ShapeError(f"{op}: sizes cannot be negative, got {shape}")
    check_shape(shape, op)
    if math.prod(n or 1 for n in largest(shape)) > MAX_NEW_ELEMENTS:
        raise ShapeError(f"{op}: the shape {shape} has too many elements")
    return shape


def one_axis(op: str, axis: Any, shape: Shape, extra: int = 0) -> int:
    """A scalar has the axis 0, as in PyTorch. `extra` counts axes that the op adds."""
    axis, rank = integer(op, axis, "an axis"), max(1, len(shape) + extra)
    if not -rank <= axis < rank:
        raise IndexError(f"{op}: axis {axis} is out of range for shape {shape}")
    return int(axis % rank)


def many_axes(op: str, axes: Axes, shape: Shape) -> tuple[int, ...]:
    """None means all of them."""
    if axes is None:
        return tuple(range(len(shape)))
    chosen = tuple(one_axis(op, axis, shape) for axis in unpacked([axes]))
    if len(set(chosen)) < len(chosen):
        raise ShapeError(f"{op}: an axis is repeated in {axes}")
    return chosen if shape else ()


def per_axis(op: str, value: Sizes, count: int, what: str, least: int = 1) -> tuple[int, ...]:
    values = integers(op, [value], what) * (1 if isinstance(value, Sequence) else count)
    if len(values) != count or min(values, default=least) < least:
        raise ShapeError(
            f"{op}: {what} must be an int or {count} ints, each at least {least}, not {value}"
        )
    return values


def same_device(op: str, *nodes: UOp) -> None:
    """Beside a sharded operand, unsharded ones may be anywhere."""
    device = nodes[0].device
    for node in nodes[1:]:
        if node.device is not None and device is not None and node.device != device:
            return _one_mesh(op, [node.device for node in nodes if node.device])
        device = device or node.device


def _one_mesh(op: str, devices: list[str]) -> None:
    meshes = [device for device in devices if isinstance(device, Mesh)]
    first, *others = dict.fromkeys(meshes or devices)
    if others:
        how = "sharded over" if meshes else "on"
        raise DeviceError(
            f"{op}: the operands are {how} different devices, {first} and {others[0]}"
        )


def common_shape(op: str, *nodes: UOp) -> Shape:
    same_device(op, *nodes)
    try:
        return functools.reduce(broadcast_shapes, [node.shape for node in nodes])
    except ShapeError:
        shapes = " with ".join(str(node.shape) for node in nodes)
        raise ShapeError(f"{op}: cannot broadcast {shapes}") from None
