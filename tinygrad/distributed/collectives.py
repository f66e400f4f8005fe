"""The collectives on tensors, and their gradients.

One runs when it is called, or on each replay in program order, so what a rank reads cannot change
their order. A gradient is that of the sum of all ranks' losses, and is itself a collective.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tinygrad.distributed import calls
from tinygrad.distributed.job import rank, world_size
from tinygrad.dtype import DType, as_float, dtypes, storage, widened
from tinygrad.errors import DeviceError, ShapeError
from tinygrad.lazy.exchange import exchange
from tinygrad.nn import checks
from tinygrad.tensor import Tensor, arguments
from tinygrad.tensor.convert import choice
from tinygrad.transforms import custom_gradient
from tinygrad.uop.build import replaced
from tinygrad.uop.symbol import is_symbolic

_OPS = ("sum", "mean", "max", "min")


class Topic(NamedTuple):
    """What the library's own collectives are about, which the ranks must agree on too."""

    about: str = ""
    advice: str = ""


_USERS = Topic()
_BACKWARD = Topic("in a gradient", "Every rank must take the gradient of the same collectives")
_UNEVEN = Topic(advice="If the parts are meant to differ in length, give all_gather their `sizes`")


def all_reduce(x: Tensor, op: str = "sum") -> Tensor:
    """The elementwise "sum", "mean", "max" or "min" of every rank's `x`: the same bits on all.

    It keeps the dtype, but integers and bools have a 64-bit sum and a float mean. 16-bit floats are
    summed in float32.

    >>> from tinygrad import distributed
    >>> distributed.all_reduce(Tensor([1, 2])).tolist()  # alone, there is nothing to add
    [1, 2]
    """
    check("all_reduce", x)
    choice("all_reduce", op, "op", _OPS)
    return _alone(x, op) if world_size() == 1 else reduced(x, op, _USERS)


def reduce_scatter(
    x: Tensor, op: str = "sum", axis: int = 0, *, sizes: Sequence[int] | None = None
) -> Tensor:
    """This rank's part of `all_reduce(x, op)`, cut along `axis`.

    `sizes` has the length of each rank's part. By default the first ranks take what is left over.

    >>> from tinygrad import distributed
    >>> distributed.reduce_scatter(Tensor([1.0, 2.0]), "mean").tolist()
    [1.0, 2.0]
    """
    name = "reduce_scatter"
    check(name, x)
    choice(name, op, "op", _OPS)
    if not x.ndim:
        raise ShapeError(f"{name}: a tensor of shape () has no axis to cut. Use all_reduce")
    axis = arguments.one_axis(name, axis, x.shape)
    lengths = calls.even_sizes(x.shape[axis]) if sizes is None else _checked_sizes(name, sizes)
    if sum(lengths) != x.shape[axis]:
        raise ShapeError(f"{name}: the sizes {lengths} do not add up to axis {axis} of {x.shape}")
    return _alone(x, op) if world_size() == 1 else scattered(x, op, axis, lengths, _USERS)


def all_gather(x: Tensor, axis: int = 0, *, sizes: Sequence[int] | None = None) -> Tensor:
    """Every rank's `x`, joined along `axis` in the order of the ranks. Scalars make a vector.

    If the lengths along `axis` differ, `sizes` must give that of each rank.

    >>> from tinygrad import distributed
    >>> distributed.all_gather(Tensor(distributed.rank())).tolist()
    [0]
    """
    name = "all_gather"
    check(name, x)
    x = x if x.ndim else x.reshape(1)
    axis = arguments.one_axis(name, axis, x.shape)
    lengths = (x.shape[axis],) * world_size() if sizes is None else _checked_sizes(name, sizes)
    if lengths[rank()] != x.shape[axis]:
        raise ShapeError(
            f"{name}: the sizes {lengths} do not fit axis {axis} of {x.shape} on rank {rank()}"
        )
    topic = _UNEVEN if sizes is None else _USERS
    return x.clone() if world_size() == 1 else gathered(x, axis, lengths, topic)


def broadcast(x: Tensor, root: int = 0) -> Tensor:
    """The `x` of rank `root`. The other ranks pass a tensor of the same shape and dtype.

    >>> from tinygrad import distributed
    >>> distributed.broadcast(Tensor([3, 4])).tolist()
    [3, 4]
    """
    check("broadcast", x)
    if not 0 <= (root := arguments.integer("broadcast", root, "root")) < world_size():
        raise ValueError(f"broadcast: root must be a rank from 0 to {world_size() - 1}, not {root}")
    return x.clone() if world_size() == 1 else spread(x, root, _USERS)


def barrier() -> None:
    """Wait until every rank has come here. Inside `TinyJit`, each call waits.

    >>> from tinygrad import distributed
    >>> distributed.barrier()
    """
    if world_size() > 1:
        _run(Tensor([0], "CPU", dtypes.uint8), calls.Call("barrier", ""), (0,))


def check(name: str, x: Tensor) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"{name}: expected a tensor, got {type(x).__name__}")
    if not isinstance(x.device, str) or x.device.startswith("DISK:"):
        raise DeviceError(f"{name}: the tensor is on {x.device}. Move it to one device, with `to`")
    if is_symbolic(x.shape):
        raise ShapeError(f"{name}: the shape {x.shape} is symbolic. Pad it to a fixed size")


def _checked_sizes(name: str, sizes: Sequence[int]) -> tuple[int, ...]:
    if len(lengths := checks.counts(name, "a size", sizes, world_size())) != world_size():
        raise ShapeError(f"{name}: expected {world_size()} sizes, one for each rank, not {lengths}")
    return lengths


def _result_dtype(dtype: DType, op: str) -> DType:
    """It does not depend on the number of ranks, so a program that runs alone runs on any."""
    if op == "sum" and not dtype.is_float and dtype is not dtypes.uint64:
        return dtypes.int64
    return as_float(dtype) if op == "mean" else dtype


def _alone(x: Tensor, op: str) -> Tensor:
    return x.cast(_result_dtype(x.dtype, op)).clone()


def _run(x: Tensor, call: calls.Call, shape: tuple[int, ...]) -> Tensor:
    return Tensor._of(exchange(x._value, call, shape))


def _words(name: str, x: Tensor, shape: tuple[int, ...], topic: Topic) -> tuple[str, str]:
    return f"{name} of {x.dtype.name} {shape} {topic.about}".rstrip(), topic.advice


def _counts(x: Tensor, sizes: Sequence[int]) -> list[int]:
    """The elements in parts of the first axis."""
    return [size * math.prod(x.shape[1:]) for size in sizes]


def _reduce(
    kind: type[calls.ReduceScatter],
    words: tuple[str, str],
    x: Tensor,
    op: str,
    counts: Sequence[int],
    shape: tuple[int, ...],
) -> Tensor:
    """Each rank reduces its count of the elements, in row-major order."""
    dtype = _result_dtype(x.dtype, op)
    wide = x.cast(widened(dtype))
    sizes = tuple(count * wide.dtype.itemsize for count in counts)
    call = kind(*words, sizes, "sum" if op == "mean" else op, storage(wide.dtype).name)
    total = _run(wide, call, shape)
    return (total / world_size() if op == "mean" else total).cast(dtype)


def plainly_reduced(x: Tensor, op: str, topic: Topic) -> Tensor:
    """With no gradient, and so no node between the exchange and a replay's output."""
    words = _words(f"all_reduce ({op})", x, x.shape, topic)
    return _reduce(calls.AllReduce, words, x, op, calls.even_sizes(x.numel()), x.shape)


def _reduced_share(grad: Tensor, result: Tensor, x: Tensor, op: str, topic: Topic) -> Tensor:
    if op in ("sum", "mean"):
        return reduced(grad, op, _BACKWARD)
    return _among_ties(reduced(grad, "sum", _BACKWARD), result, x)


def _among_ties(grad: Tensor, extreme: Tensor, x: Tensor) -> Tensor:
    """The ranks that hold the extreme share its gradient equally, as the elements of `max` do."""
    is_held = x == extreme
    return is_held.where(grad / reduced(is_held.int(), "sum", _BACKWARD).maximum(1), 0)


reduced = custom_gradient(_reduced_share)(plainly_reduced)


def _scattered_share(
    grad: Tensor, result: Tensor, x: Tensor, op: str, axis: int, sizes: Sequence[int], topic: Topic
) -> Tensor:
    whole = gathered(grad, axis, sizes, _BACKWARD)
    if op in ("sum", "mean"):
        return whole / world_size() if op == "mean" else whole
    return _among_ties(whole, gathered(result.detach(), axis, sizes, _BACKWARD), x)


@custom_gradient(_scattered_share)
def scattered(x: Tensor, op: str, axis: int, sizes: Sequence[int], topic: Topic) -> Tensor:
    words = _words(f"reduce_scatter ({op}, axis {axis}, sizes {tuple(sizes)})", x, x.shape, topic)
    rows = x.transpose(0, axis)
    counts, shape = _counts(rows, sizes), replaced(rows.shape, 0, sizes[rank()])
    return _reduce(calls.ReduceScatter, words, rows, op, counts, shape).transpose(0, axis)


def _gathered_share(
    grad: Tensor, result: Tensor, x: Tensor, axis: int, sizes: Sequence[int], topic: Topic
) -> Tensor:
    return scattered(grad, "sum", axis, sizes, _BACKWARD)


@custom_gradient(_gathered_share)
def gathered(x: Tensor, axis: int, sizes: Sequence[int], topic: Topic) -> Tensor:
    if len(set(sizes)) == 1:
        words = _words(f"all_gather (axis {axis})", x, x.shape, topic)
    else:
        name = f"all_gather (axis {axis}, sizes {tuple(sizes)}) into a whole"
        words = _words(name, x, replaced(x.shape, axis, sum(sizes)), topic)
    rows = x.transpose(0, axis)
    call = calls.AllGather(*words, tuple(n * x.dtype.itemsize for n in _counts(rows, sizes)))
    return _run(rows, call, replaced(rows.shape, 0, sum(sizes))).transpose(0, axis)


def _spread_share(grad: Tensor, result: Tensor, x: Tensor, root: int, topic: Topic) -> Tensor:
    """Zeros and not None, so that every rank goes on to the collectives behind `x`."""
    total = reduced(grad, "sum", _BACKWARD)
    return Tensor(rank() == root, x.device).where(total, 0)


@custom_gradient(_spread_share)
def spread(x: Tensor, root: int, topic: Topic) -> Tensor:
    words = _words(f"broadcast (root {root})", x, x.shape, topic)
    return _run(x, calls.Broadcast(*words, root), x.shape)
