"""Write a kernel of your own as loops over blocks. It runs on every device.

>>> from tinygrad import tile
>>> @tile.kernel
... def matmul_relu(a, b):
...     out = tile.empty(a.shape[0], b.shape[1], dtype=a.dtype)
...     for i, j in tile.parallel(*out.shape):
...         total = tile.zeros(i, j)
...         for k in tile.sequential(a.shape[1]):
...             total += a[i, k] @ b[k, j]
...         out[i, j] = total.relu()
...     return out
>>> matmul_relu(Tensor([[1.0, -2.0]]), Tensor.eye(2)).tolist()
[[1.0, 0.0]]
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ParamSpec, TypeVar

from tinygrad.dtype import FLOAT32, DTypeLike, Number, to_dtype
from tinygrad.errors import DTypeError, ShapeError
from tinygrad.tensor import Tensor
from tinygrad.tensor.arguments import integer
from tinygrad.tiling.blocks import Axis, Block, filled
from tinygrad.tiling.loops import loop
from tinygrad.transforms.kernels import TensorTrace

__all__ = ["Axis", "Block", "empty", "full", "kernel", "parallel", "sequential", "zeros"]

P = ParamSpec("P")
R = TypeVar("R")


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Lets a function of tensors have loops over blocks. Each outermost loop is one kernel.

    >>> @tile.kernel
    ... def total(x):
    ...     found = tile.zeros()
    ...     for i in tile.sequential(len(x)):
    ...         found += x[i].sum()
    ...     return found
    >>> total(Tensor([1.0, 2.0, 3.0])).item()
    6.0
    """
    if not callable(function):
        raise TypeError(f"tile.kernel: expected a function, got {type(function).__name__}")

    @functools.wraps(function)
    def traced(*args: P.args, **kwargs: P.kwargs) -> R:
        result: R = TensorTrace(function, args, kwargs).result()
        return result

    return traced


def parallel(*sizes: int) -> Iterator[Any]:
    """Independent blocks that cover these sizes: an `Axis` for each, or for one size just that.

    >>> @tile.kernel
    ... def count(n):
    ...     out = tile.empty(n, dtype=dtypes.int32)
    ...     for i in tile.parallel(n):
    ...         out[i] = i.index
    ...     return out
    >>> count(3).tolist()
    [0, 1, 2]
    """
    if not (lengths := [_size("parallel", size) for size in _spread(sizes)]):
        raise TypeError("parallel: expected at least one size")
    return loop(lengths, is_parallel=True)


def sequential(start: int | Block, stop: int | Block | None = None) -> Iterator[Axis]:
    """Blocks in order, up to `stop`, or from 0 up to `start`.

    Either may be a block of shape (), such as `i.end`. It is then clamped, as a slice's end is.

    >>> @tile.kernel
    ... def sum_between(x, ends):
    ...     found = tile.zeros()
    ...     for i in tile.sequential(ends[0], ends[1]):
    ...         found += x[i].sum()
    ...     return found
    >>> sum_between(Tensor([1.0, 2.0, 4.0]), Tensor([1, 9])).item()
    6.0
    """
    ends: Any = (0, start) if stop is None else (start, stop)
    for end in ends:
        if not isinstance(end, Block | Tensor):
            integer("sequential", end, "an end")
        elif end.shape or not end.dtype.is_int:
            raise DTypeError(f"sequential: an end must be an integer of shape (), not {end!r}")
    is_computed = isinstance(ends[1], Block | Tensor)
    length = None if is_computed else _size("sequential", ends[1])
    return loop([length], False, ends if is_computed or stop is not None else ())


def empty(*shape: int, dtype: DTypeLike = FLOAT32) -> Tensor:
    """A tensor for loops to write, on the device of the kernel's first tensor. The rest reads 0.

    >>> tile.kernel(lambda x: tile.empty(2, 3))(Tensor([1], device="NUMPY"))
    <Tensor (2, 3) float32 on NUMPY>
    """
    return Tensor.zeros(*shape, dtype=dtype, device=TensorTrace.current().device)


def zeros(*shape: Axis | int, dtype: DTypeLike = FLOAT32) -> Block:
    """A block that is as large as some loops' blocks, or along an int that long.

    >>> tile.kernel(lambda: tile.zeros(2) + 1)().tolist()
    [1.0, 1.0]
    """
    return full(_spread(shape), 0, dtype)


def full(
    shape: Sequence[Axis | int] | Axis | int, value: Number, dtype: DTypeLike = FLOAT32
) -> Block:
    """As `zeros`, with another value.

    >>> tile.kernel(lambda: tile.full((2,), 3.0))().tolist()
    [3.0, 3.0]
    """
    sizes = [x if isinstance(x, Axis) else _size("full", x) for x in _spread((shape,))]
    filler = TensorTrace.current().node_of(value, own := to_dtype(dtype)).cast(own)
    if filler.shape:
        raise ShapeError(f"full: the value must be a number, not of shape {filler.shape}")
    return filled(sizes, filler)


def _spread(sizes: Sequence[Any]) -> Sequence[Any]:
    return sizes[0] if len(sizes) == 1 and isinstance(sizes[0], tuple | list) else sizes


def _size(op: str, size: Any) -> int:
    if (own := integer(op, size, "a size")) < 0:
        raise ShapeError(f"{op}: a size cannot be {own}")
    return own
