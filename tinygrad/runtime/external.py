"""Memory that others can reach too, from which a region at a time is copied out or in."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tinygrad.runtime.interface import Bytes, UnstableBuffer
from tinygrad.runtime.memory import HostBuffer

Array: TypeAlias = np.ndarray[Any, Any]


class Region(NamedTuple):
    """Blocks of one shape and strides, one at each start. All are counted in elements.

    A strided view is one block, and rows that an index picks are a block each.
    """

    starts: Array
    block: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.starts.shape, *self.block)

    @property
    def reach(self) -> tuple[int, int]:
        """The lowest and the highest element of a block, from its start."""
        spans = [(n - 1) * stride for n, stride in zip(self.block, self.strides, strict=True)]
        return sum(min(span, 0) for span in spans), sum(max(span, 0) for span in spans)

    @property
    def run(self) -> int:
        """How many elements at the end of a block follow each other in memory."""
        length = 1
        for size, stride in zip(reversed(self.block), reversed(self.strides), strict=True):
            if size > 1 and stride != length:
                break
            length *= size
        return length

    def within(self, flat: Array) -> tuple[Array, Any]:
        """A view of `flat`, and the key that selects the region from it."""
        strides = [stride * flat.itemsize for stride in self.strides]
        if not self.starts.ndim:
            offset = int(self.starts) * flat.itemsize
            return np.ndarray(self.block, flat.dtype, flat, offset, strides), ...
        low, high = self.reach
        shape, offset = (len(flat) - high + low, *self.block), -low * flat.itemsize
        blocks = np.ndarray(shape, flat.dtype, flat, offset, (flat.itemsize, *strides))
        return blocks, self.starts + low


class External(UnstableBuffer):
    """No kernel writes to it. The regions that it is given are not empty, and lie within it."""

    __slots__ = ()
    is_frozen = False  # it gives the values that it had when it was opened, or an error

    @abstractmethod
    def gather(self, region: Region, target: Array) -> None:
        """`target` has the region's shape, and the type of the elements."""

    @abstractmethod
    def scatter(self, region: Region, values: Array) -> None:
        """`values` has the region's shape. No other byte is written."""

    def read(self) -> Bytes:
        data = np.empty(self.nbytes, np.uint8)
        if self.nbytes:
            self.gather(Region(np.array(0), (self.nbytes,), (1,)), data)
        return data

    def write(self, data: Array) -> None:
        raise TypeError("shared memory is written by regions")

    def copy(self) -> HostBuffer:
        twin = HostBuffer(self.nbytes)
        twin.write(self.read())
        return twin


class ExternalArray(External):
    """Another library's array, or a buffer of ours that is lent out."""

    __slots__ = ("address", "array")

    def __init__(self, array: Bytes) -> None:
        self.array, self.address = array, array.ctypes.data
        self.nbytes, self.is_shared = array.nbytes, True

    def gather(self, region: Region, target: Array) -> None:
        view, key = region.within(self.array.view(target.dtype))
        target[...] = view[key]

    def scatter(self, region: Region, values: Array) -> None:
        if not self.array.flags.writeable:
            raise RuntimeError("cannot write to a tensor over read-only memory. Call clone() first")
        view, key = region.within(self.array.view(values.dtype))
        view[key] = values


class Unread(UnstableBuffer):
    """For an operand that is there only to receive a gradient."""

    __slots__ = ()
    address = 0

    def __init__(self, nbytes: int) -> None:
        self.nbytes, self.is_shared = nbytes, True

    def read(self) -> Bytes:
        return np.zeros(self.nbytes, np.uint8)

    def write(self, data: Array) -> None:
        raise TypeError("this buffer has no memory")

    def copy(self) -> Unread:
        return self
