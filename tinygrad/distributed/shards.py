"""An optimizer's state, cut into a shard for each rank.

    gradients  --reduce_scatter-->  the usual update, on shards  --all_gather-->  parameters

Every parameter is flattened and cut, so the shares are even whatever the model's shapes. In a
bucket each is padded to a row for each rank, but the update never sees the padding.
"""

from __future__ import annotations

import contextlib
import functools
import math
import types
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tinygrad.config import Scope
from tinygrad.distributed import collectives, gradients
from tinygrad.distributed.buckets import buckets_of, topic_of
from tinygrad.distributed.collectives import Topic
from tinygrad.distributed.job import rank, world_size
from tinygrad.lazy.writes import atomic
from tinygrad.nn import optim
from tinygrad.nn.optim.group import members_of
from tinygrad.tensor import Tensor

Shape = tuple[int, ...]

_SHARDABLE = (
    optim.SGD,
    optim.LARS,
    optim.Muon,
    optim.Adam,
    optim.AdamW,
    optim.LAMB,
    optim.RMSprop,
    optim.Adagrad,
)
_STATE = ("m", "v", "velocity", "master")  # each holds a tensor for a parameter, by its number


def _width(count: int) -> int:
    return -(-count // world_size())


def _span(count: int, owner: int) -> slice:
    return slice(min(count, owner * _width(count)), min(count, (owner + 1) * _width(count)))


def _length(count: int, owner: int) -> int:
    return len(range(count)[_span(count, owner)])


def own(whole: Tensor) -> Tensor:
    """This rank's shard."""
    return whole.reshape(whole.numel())[_span(whole.numel(), rank())].clone()


def joined(piece: Tensor, shape: Shape, topic: Topic) -> Tensor:
    sizes = [_length(math.prod(shape), owner) for owner in range(world_size())]
    return collectives.gathered(piece, 0, sizes, topic).reshape(shape)


def whole_shape(tensor: Tensor) -> Shape | None:
    """None unless the tensor is a shard of an optimizer's state."""
    return getattr(tensor, "_whole_shape", None)


def check_shardable(optimizer: optim.Optimizer) -> None:
    kind = type(optimizer)
    added = [vars(base) for base in kind.__mro__ if not base.__module__.startswith("tinygrad.")]
    is_changed = any(name in own for own in added for name in ("step", "schedule_step", "_update"))
    if is_changed or not isinstance(optimizer, _SHARDABLE):
        raise TypeError(
            f"data_parallel: cannot shard the state of {kind.__name__}, whose step is its own. "
            f"Drop shard_state, or use one of {', '.join(known.__name__ for known in _SHARDABLE)}"
        )


def _state(optimizer: optim.Optimizer) -> Iterator[tuple[Any, Any, int]]:
    """Each tensor's container, its key there, and its parameter's number."""
    for held in (getattr(optimizer, name, []) for name in _STATE):
        yield from ((held, n, n) for n in (held if isinstance(held, dict) else range(len(held))))
    for late, held in optimizer.unfrozen.items():
        yield from ((held, name, optimizer._count + late) for name in _STATE if name in held)


def _mark(optimizer: optim.Optimizer) -> None:
    tensors = optimizer._tensors()
    for held, key, number in _state(optimizer):
        if whole_shape(held[key]) is None:
            vars(held[key])["_whole_shape"] = tensors[number].shape


def _cut(optimizer: optim.Optimizer) -> None:
    """Put zeros in place of the state that is whole, of the size of this rank's shards."""
    for held, key, _ in _state(optimizer):
        if whole_shape(whole := held[key]) is None:
            held[key] = optimizer._zeros((_length(whole.numel(), rank()),), whole.dtype)
    _mark(optimizer)


def shard(optimizer: optim.Optimizer) -> None:
    _cut(optimizer)
    vars(optimizer)["_is_sharded"] = True
    if isinstance(optimizer, optim.LAMB | optim.LARS):
        vars(optimizer)["_lengths"] = _lengths
    if isinstance(optimizer, optim.Muon):
        shapes = tuple(tensor.shape for tensor in optimizer._tensors())
        method = functools.partial(_orthogonal, shapes)
        vars(optimizer)["_orthogonal"] = types.MethodType(method, optimizer)


@contextlib.contextmanager
def room_for_wholes(optimizers: Iterable[optim.Optimizer]) -> Iterator[None]:
    """In the block, whole tensors of zeros stand in for the shards. State that it adds is cut."""
    sharded = [optimizer for optimizer in optimizers if "_is_sharded" in vars(optimizer)]
    pieces = [(held, key, held[key]) for each in sharded for held, key, _ in _state(each)]
    try:
        for held, key, x in pieces:
            held[key] = Tensor.zeros(x._whole_shape, device=x.device, dtype=x.dtype)
        yield
    finally:
        for held, key, x in pieces:
            held[key] = x
        for optimizer in sharded:
            _cut(optimizer)


def _lengths(*pieces: Tensor) -> list[Tensor]:
    squares = Tensor.stack(*(piece.square().sum() for piece in pieces))
    return list(collectives.reduced(squares, "sum", Topic("with a parameter's norms")).sqrt())


def _orthogonal(
    shapes: Sequence[Shape], optimizer: optim.Muon, number: int, piece: Tensor
) -> tuple[Tensor, float]:
    whole = joined(piece, shapes[number], Topic(f"with the momentum of parameter {number}"))
    step, scale = type(optimizer)._orthogonal(optimizer, number, whole)
    return own(step), scale


@atomic
def schedule_step(optimizer: optim.Optimizer) -> list[Tensor]:
    """Stands in for the optimizer's own. A group's members share their buckets."""
    if not Tensor.training:  # the optimizer refuses
        return type(optimizer).schedule_step(optimizer)
    params, written = optimizer.params, []
    with Scope(recording=False, stepping=True):
        pieces = {id(param): own(param) for param in params}
        for number, grad in _mean_gradients(params).items():
            if params[number].requires_grad is not False:
                pieces[id(params[number])].grad = grad
        for member in members_of(optimizer):
            written += member._write_step([pieces.get(id(x), x) for x in member._tensors()])
            _mark(member)  # a step may add state
        stepped = {n: x for n, p in enumerate(params) if (x := pieces[id(p)]).grad is not None}
        temporary = set(map(id, pieces.values()))
        state = [tensor for tensor in written if id(tensor) not in temporary]
        return state + _write_back(params, stepped, state)


def _padded(x: Tensor, rows: int, width: int) -> Tensor:
    return x.reshape(x.numel()).pad((0, rows * width - x.numel())).reshape(rows, width)


def _mean_gradients(params: Sequence[Tensor]) -> dict[int, Tensor]:
    """This rank's shard of each."""
    grads, ranks = gradients.unaveraged(params), world_size()
    means = {n: own(p.grad) for n, p in enumerate(params) if p.grad is not None and n not in grads}
    buckets = buckets_of(grads)
    packed = [
        Tensor.cat(*(_padded(grads[n], ranks, _width(grads[n].numel())) for n in bucket), dim=1)
        for bucket in buckets
    ]
    gradients.realize_with_readers(packed, params)
    for bucket in buckets:
        topic, start = topic_of("gradients", bucket, params), 0
        row = collectives.scattered(packed.pop(0), "mean", 0, (1,) * ranks, topic)[0]
        for number in bucket:
            count = params[number].numel()
            means[number] = row[start : start + _length(count, rank())]
            start += _width(count)
    return means


def _write_back(
    params: Sequence[Tensor], pieces: Mapping[int, Tensor], state: Sequence[Tensor]
) -> list[Tensor]:
    buckets = buckets_of({number: params[number] for number in pieces})
    packed = [
        Tensor.cat(*(_padded(pieces[n], 1, _width(params[n].numel())) for n in bucket), dim=1)
        for bucket in buckets
    ]
    if packed:
        Tensor.realize(*packed, *state)  # as one schedule, which updates the state in place
    for bucket in buckets:
        topic, start = topic_of("new values", bucket, params), 0
        rows = collectives.gathered(packed.pop(0), 0, (1,) * world_size(), topic)
        for param in (params[number] for number in bucket):
            width = _width(param.numel())
            flat = rows[:, start : start + width].reshape(world_size() * width)
            param.assign(flat[: param.numel()].reshape(param.shape))
            start += width
    return [params[number] for number in pieces]
