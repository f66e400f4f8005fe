"""The ops that make new values, done at once in NumPy, under the names that `Tensor` gives them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from extra.programs.storage import DTYPES, Array, Shape, Stored, Unspecified, exact, plain
from extra.programs.stream import Stream

NUMBER_DTYPES = {bool: "bool", int: "int32", float: "float32"}
PAD_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}
COMBINERS: dict[str, Callable[[Any, Any], Any]] = {
    "sum": np.add,
    "amax": np.maximum,
    "amin": np.minimum,
}


def promoted(*operands: Any) -> str:
    """As in PyTorch, a number or a tensor of shape () counts only if it is of a higher kind."""

    def rank(x: Any) -> tuple[int, int, int]:
        is_tensor = isinstance(x, Stored)
        dtype = x.dtype if is_tensor else NUMBER_DTYPES[type(x)]
        strength = 1 + (x.ndim > 0) if is_tensor else 0
        return "bif".index(dtype[0]), strength, DTYPES.index(dtype)

    return DTYPES[max(map(rank, operands))[-1]]


def wide(x: Any) -> Array:
    return np.asarray(plain(x), np.int64)


def _binary(function: Callable[..., Any], *allowed: str, dtype: str = "") -> Any:
    """A method for operands whose common dtype starts with one of `allowed`."""

    def method(x: Eager, y: Any) -> Eager:
        if not promoted(x, y).startswith(allowed or ""):
            raise Unspecified
        with np.errstate(divide="ignore"):  # NumPy too gives 0 for an integer divided by 0
            return Eager(function(wide(x), wide(y)), dtype or promoted(x, y))

    return method


def _in_place(method: Any) -> Any:
    def update(x: Eager, y: Any) -> Eager:
        result = method(x, y)
        if result.shape != x.shape or result.dtype[0] != x.dtype[0]:
            raise Unspecified
        return x.assign(result)

    return update


class Eager(Stored):
    """Stands in for `Tensor` in a program."""

    stream = Stream(0)

    @staticmethod
    def manual_seed(seed: int) -> None:
        Eager.stream = Stream(seed)

    @staticmethod
    def randint(shape: Shape, low: int, high: int) -> Eager:
        uniform = Eager.stream.rand(math.prod(shape)).reshape(shape)
        return Eager(np.floor(uniform * (high - low)) + low, "int32")

    @staticmethod
    def full(shape: Shape, value: int, dtype: str) -> Eager:
        return Eager(np.full(shape, value), dtype)

    @staticmethod
    def arange(stop: int) -> Eager:
        return Eager(np.arange(stop), "int32")

    def _new(self, values: Any) -> Eager:
        return Eager(values, self.dtype)

    def clone(self) -> Eager:
        return self._new(self.numpy())

    contiguous = clone

    def __deepcopy__(self, memo: object) -> Eager:
        return self.clone()

    def cast(self, dtype: str) -> Eager:
        return self if dtype == self.dtype else Eager(self.numpy(), dtype)

    def to(self, device: object) -> Eager:
        """There is one device, so this changes nothing."""
        return self

    device = None

    # Elementwise

    __add__ = __radd__ = _binary(np.add, "int", "float")
    __sub__ = _binary(np.subtract, "int", "float")
    __mul__ = __rmul__ = _binary(np.multiply, "int", "float")
    __floordiv__ = _binary(np.floor_divide, "int")
    __mod__ = _binary(np.mod, "int")
    fmod = _binary(np.fmod, "int")
    __and__ = _binary(np.bitwise_and, "bool", "int")
    __xor__ = _binary(np.bitwise_xor, "bool", "int")
    maximum, minimum = _binary(np.maximum), _binary(np.minimum)
    __lt__ = _binary(np.less, dtype="bool")
    __gt__ = _binary(np.greater, dtype="bool")
    eq = _binary(np.equal, dtype="bool")

    __iadd__ = add_ = _in_place(__add__)
    __isub__ = sub_ = _in_place(__sub__)
    __imul__ = mul_ = _in_place(__mul__)
    __ixor__ = _in_place(__xor__)

    def neg(self) -> Any:
        return self * -1

    def abs(self) -> Any:
        return self.maximum(self.neg())

    def relu(self) -> Any:
        return self.maximum(0)

    def clamp(self, low: int, high: int) -> Any:
        return self.maximum(low).minimum(high)

    def where(self, x: Eager, y: Any) -> Eager:
        return Eager(np.where(self.numpy(), wide(x), wide(y)), promoted(x, y))

    def masked_fill(self, mask: Eager, value: int) -> Eager:
        return self._new(np.where(mask.numpy(), value, self.numpy()))

    # Along an axis

    def _summed(self, values: Any) -> Eager:
        return Eager(values, {"bool": "int32", "int32": "int64"}.get(self.dtype, self.dtype))

    def sum(self, axis: int | None, keepdim: bool = False) -> Eager:
        return self._summed(wide(self).sum(axis, keepdims=keepdim))

    def max(self, axis: int | None, keepdim: bool = False) -> Eager:
        return self._new(self.numpy().max(axis, keepdims=keepdim))

    def min(self, axis: int | None, keepdim: bool = False) -> Eager:
        return self._new(self.numpy().min(axis, keepdims=keepdim))

    def any(self, axis: int | None, keepdim: bool = False) -> Eager:
        return Eager(self.numpy().any(axis, keepdims=keepdim))

    def argmax(self, axis: Any, keepdim: bool = False) -> Eager:
        return Eager(self.numpy().argmax(axis, keepdims=keepdim), "int32")

    def cumsum(self, axis: int) -> Eager:
        return self._summed(wide(self).cumsum(axis))

    def cummax(self, axis: int) -> tuple[Eager, Eager]:
        """Of equal values, the latest gives the index."""
        values = np.maximum.accumulate(self.numpy(), axis)
        records = np.where(values == self.numpy(), np.indices(self.shape)[axis], 0)
        return self._new(values), Eager(np.maximum.accumulate(records, axis), "int32")

    def sort(self, dim: int, descending: bool = False) -> tuple[Eager, Eager]:
        order = np.argsort(-wide(self) if descending else wide(self), dim, kind="stable")
        return self._new(np.take_along_axis(self.numpy(), order, dim)), Eager(order, "int32")

    def topk(self, k: int, dim: int) -> list[Eager]:
        return [part.narrow(dim, 0, k).clone() for part in self.sort(dim, descending=True)]

    def __matmul__(self, other: Eager) -> Eager:
        if (dtype := promoted(self, other)) == "bool":
            raise Unspecified
        dtype = "int64" if dtype == "int32" else dtype
        exact(np.abs(wide(self)) @ np.abs(wide(other)), dtype)
        return Eager(wide(self) @ wide(other), dtype)

    # Rearranged copies

    def cat(self, other: Eager, dim: int) -> Eager:
        return Eager(np.concatenate([wide(self), wide(other)], dim), promoted(self, other))

    def stack(self, other: Eager, dim: int) -> Eager:
        return Eager(np.stack([wide(self), wide(other)], dim), promoted(self, other))

    def pad(self, pairs: Any, mode: str = "constant", value: int = 0) -> Eager:
        if mode == "constant":
            return self._new(np.pad(self.numpy(), pairs, constant_values=value))
        numpy_mode: Any = PAD_MODES[mode]
        return self._new(np.pad(self.numpy(), pairs, numpy_mode))

    def repeat(self, repeats: Shape) -> Eager:
        return self._new(np.tile(self.numpy(), repeats))

    def repeat_interleave(self, repeats: int, dim: int) -> Eager:
        return self._new(self.numpy().repeat(repeats, dim))

    def roll(self, shift: int, dim: int) -> Eager:
        return self._new(np.roll(self.numpy(), shift, dim))

    def tril(self, diagonal: int) -> Eager:
        return self._new(np.tril(self.numpy(), diagonal))

    def diagonal(self, offset: int) -> Eager:
        return self._new(self.numpy().diagonal(offset))

    def unfold(self, dim: int, size: int, step: int) -> Eager:
        windows = np.lib.stride_tricks.sliding_window_view(self.numpy(), size, dim)
        return self._new(windows.take(np.arange(0, windows.shape[dim], step), dim))

    # Gathers and scatters

    def _along(self, dim: int, index: Eager) -> tuple[Any, ...]:
        """The key that has `index` for one axis, and each element's own place for the others."""
        return tuple(
            index if axis == dim else own for axis, own in enumerate(np.indices(index.shape))
        )

    def gather(self, dim: int, index: Eager) -> Eager:
        return self[self._along(dim, index)]

    def index_select(self, dim: int, index: Eager) -> Eager:
        return self[(*[slice(None)] * dim, index)]

    def masked_select(self, mask: Eager, size: int) -> Eager:
        return self._new(np.append(self.numpy()[mask.numpy()], [0] * size)[:size])

    def scatter(self, dim: int, index: Eager, source: Eager) -> Eager:
        result = self.clone()
        result[self._along(dim, index)] = source
        return result

    def _combined(self, key: Any, source: Eager, combiner: str) -> Eager:
        values, positions = wide(self).flatten(), self.clone()._picked(key)
        for position, element in zip(positions.flat, wide(source).flat, strict=True):
            values[position] = COMBINERS[combiner](values[position], element)
            exact(values[position], self.dtype)
        return self._new(values.reshape(self.shape))

    def scatter_reduce(self, dim: int, index: Eager, source: Eager, reduce: str) -> Eager:
        return self._combined(self._along(dim, index), source, reduce)

    def scatter_add(self, dim: int, index: Eager, source: Eager) -> Eager:
        return self.scatter_reduce(dim, index, source, "sum")

    def index_add(self, dim: int, index: Eager, source: Eager) -> Eager:
        return self._combined((*[slice(None)] * dim, index), source, "sum")
