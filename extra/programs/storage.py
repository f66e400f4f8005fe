"""Views and writes, done at once in NumPy.

NumPy copies when a reshape cannot be told in strides, but our views always alias. So a tensor here
is a flat storage and an array of positions in it, and a view only rearranges the positions.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

Array = np.ndarray[Any, Any]
Shape = tuple[int, ...]

DTYPES = ("bool", "int32", "int64", "float16", "float32")  # each promotes to those after it
MAX_ELEMENTS = 512
MAX_MAGNITUDE = 2**24 // MAX_ELEMENTS  # so that float32 sums are exact in any order
MAX_HALF = 2**11  # float16 holds every whole number up to here


class Unspecified(Exception):
    """The program has no single right answer, or has grown too large."""


def exact(values: Any, dtype: Any) -> Array:
    """A copy of `values` in `dtype`, provided that no rounding could have touched them."""
    values, limit = np.asarray(values), MAX_HALF if dtype == "float16" else MAX_MAGNITUDE
    if values.size > MAX_ELEMENTS or not (np.abs(values) <= limit).all():
        raise Unspecified
    return np.array(values, dtype)


def plain(x: Any) -> Any:
    return x.numpy() if isinstance(x, Stored) else x


class Stored:
    def __init__(self, data: Any, dtype: Any = None) -> None:
        values = exact(data, dtype or np.asarray(data).dtype)
        self.storage = values.flatten()
        self.positions: Array = np.arange(values.size).reshape(values.shape)
        self.is_expanded = False

    @property
    def shape(self) -> Shape:
        return tuple(self.positions.shape)

    @property
    def ndim(self) -> int:
        return self.positions.ndim

    @property
    def dtype(self) -> str:
        return str(self.storage.dtype.name)

    def numpy(self) -> Array:
        return np.array(self.storage[self.positions])

    def realize(self, *others: Stored) -> Self:
        return self

    def requires_grad_(self) -> Self:
        """A mark changes which buffers are kept and which are reused, but no value."""
        if "float" not in self.dtype:
            raise Unspecified
        return self

    # Views

    def _view(self, positions: Any) -> Self:
        view = object.__new__(type(self))
        view.storage, view.positions = self.storage, np.asarray(positions)
        view.is_expanded = self.is_expanded or view.positions.size > self.positions.size
        return view

    def reshape(self, *shape: Any) -> Self:
        return self._view(self.positions.reshape(*shape))

    view = reshape

    def flatten(self, start_dim: int = 0) -> Self:
        return self.reshape((*self.shape[:start_dim], math.prod(self.shape[start_dim:])))

    def unflatten(self, dim: int, sizes: Shape) -> Self:
        return self.reshape((*self.shape[:dim], *sizes, *self.shape[dim + 1 :]))

    def squeeze(self) -> Self:
        return self._view(self.positions.squeeze())

    def unsqueeze(self, dim: int) -> Self:
        return self._view(np.expand_dims(self.positions, dim))

    def permute(self, order: Sequence[int]) -> Self:
        return self._view(self.positions.transpose(order))

    def transpose(self, dim0: int, dim1: int) -> Self:
        return self._view(self.positions.swapaxes(dim0, dim1))

    @property
    def T(self) -> Self:
        return self.transpose(0, 1)

    def shrink(self, ranges: Sequence[tuple[int, int] | None]) -> Self:
        return self[tuple(slice(*bounds or (None,)) for bounds in ranges)]

    def narrow(self, dim: int, start: int, length: int) -> Self:
        return self._view(self.positions.take(np.arange(start, start + length), dim))

    def split(self, size: int, dim: int) -> list[Self]:
        cuts = range(size, self.shape[dim], size)
        return [self._view(part) for part in np.split(self.positions, cuts, dim)]

    def chunk(self, chunks: int, dim: int) -> list[Self]:
        return self.split(math.ceil(self.shape[dim] / chunks), dim)

    def unbind(self, dim: int) -> list[Self]:
        return [self._view(part) for part in np.moveaxis(self.positions, dim, 0)]

    def flip(self, axis: int) -> Self:
        return self._view(np.flip(self.positions, axis))

    def detach(self) -> Self:
        return self._view(self.positions)

    def expand(self, shape: Shape) -> Self:
        return self._view(np.broadcast_to(self.positions, shape))

    # Indexing

    def _picked(self, key: Any) -> Array:
        """The positions that `key` picks."""
        items = key if isinstance(key, tuple) else (key,)
        try:
            return np.asarray(self.positions[tuple(map(plain, items))])
        except IndexError:  # which line reports it is left open
            raise Unspecified from None

    def __getitem__(self, key: Any) -> Self:
        items, positions = key if isinstance(key, tuple) else (key,), self._picked(key)
        if not any(isinstance(item, Stored | list) for item in items):
            return self._view(positions)
        return type(self)(self.storage[positions], self.dtype)

    # Writes

    def __setitem__(self, key: Any, value: Any) -> None:
        positions = self._picked(key)
        if self.is_expanded:
            if key is ... and np.unique(positions).size < positions.size:
                raise RuntimeError("a write to a repeated element")
            raise Unspecified
        values = np.broadcast_to(exact(plain(value), self.dtype), positions.shape)
        for position, element in zip(positions.flat, values.flat, strict=True):  # the last wins
            self.storage[position] = element

    def assign(self, value: Any) -> Self:
        self[...] = value
        return self

    fill_ = replace = assign

    def zero_(self) -> Self:
        return self.assign(0)
