"""Data-parallel training: every rank has the whole model, and steps it by the mean gradient."""

from __future__ import annotations

import itertools
import types
from collections.abc import Mapping
from typing import Any, TypeVar

from tinygrad.config import no_grad
from tinygrad.distributed import collectives, gradients, job, shards
from tinygrad.errors import DistributedError
from tinygrad.lazy import rng
from tinygrad.lazy.cell import refuse_in_trace
from tinygrad.nn.optim import LBFGS, Optimizer
from tinygrad.nn.optim.group import members_of
from tinygrad.nn.state import get_state_dict
from tinygrad.tensor import Tensor

AnyOptimizer = TypeVar("AnyOptimizer", bound=Optimizer)


def data_parallel(optimizer: AnyOptimizer, *, shard_state: bool = False) -> AnyOptimizer:
    """Make an optimizer step by the mean of all ranks' gradients, and give it back.

    Every rank gets rank 0's parameters, buffers and optimizer state, and from here on draws random
    numbers of its own. With `shard_state`, each of N ranks keeps 1/N of the optimizer's state.

    >>> from tinygrad import distributed
    >>> opt = distributed.data_parallel(nn.optim.SGD([w := Tensor([1.0])], lr=0.25))
    >>> with Tensor.train():
    ...     loss = (w * distributed.part(Tensor([1.0, 3.0]))).mean().backward()
    ...     opt.step()
    >>> w.item()
    0.5
    """
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"data_parallel: expected an optimizer, got {type(optimizer).__name__}")
    refuse_in_trace("data_parallel: call it once, outside the TinyJit function")
    members = members_of(optimizer)
    if any(isinstance(member, LBFGS) for member in members):
        raise TypeError("data_parallel: LBFGS needs the mean loss too. Average both in its closure")
    if shard_state and any(member._is_apart for member in members):
        raise ValueError("data_parallel: sharded state must be on the device of the parameters")
    for member in members if shard_state else ():
        shards.check_shardable(member)
    if job.world_size() == 1:
        return optimizer
    if any("schedule_step" in vars(member) for member in members):
        raise ValueError("data_parallel: this optimizer, or one in its group, is data-parallel now")

    tensors = get_state_dict(optimizer)
    check_alike(f"data_parallel (shard_state={bool(shard_state)})", tensors)
    for member in members if shard_state else ():
        shards.shard(member)
    copy_from_first(get_state_dict(optimizer), sources=tensors)
    owners: list[Optimizer] = [optimizer, *members]
    for owner in owners:
        _override(owner, "schedule_step", shards.schedule_step if shard_state else _schedule_step)
        if type(owner).step is not Optimizer.step and not shard_state:
            _override(owner, "step", _step)
    gradients.replicated.update({id(x): x for x in (*optimizer.params, *optimizer.buffers)})
    rng.stream.rank = job.rank()
    return optimizer


def _override(optimizer: Optimizer, name: str, function: Any) -> None:
    """A wrapper would change the names in a state dict, and a schedule would step past it."""
    setattr(optimizer, name, types.MethodType(function, optimizer))


def _schedule_step(optimizer: Optimizer) -> list[Tensor]:
    if Tensor.training:  # else the optimizer refuses
        gradients.average(optimizer.params)
    return type(optimizer).schedule_step(optimizer)


def _step(optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
    """For a subclass with a `step` of its own."""
    gradients.average(optimizer.params)
    return type(optimizer).step(optimizer, *args, **kwargs)


def check_alike(name: str, tensors: Mapping[str, Tensor]) -> None:
    """Raise on every rank, before anything is written, unless all have the same model."""
    for tensor in tensors.values():
        if not _is_on_disk(tensor):
            collectives.check(name, tensor)
    own = [f"{key} as {x.dtype.name} {x.shape}" for key, x in tensors.items()]
    first, *others = job.link().share(name, own)
    for rank, other in enumerate(others, 1):
        for ours, theirs in itertools.zip_longest(first, other, fillvalue="nothing more"):
            if ours != theirs:
                raise DistributedError(
                    f"{name}: rank 0 has {ours}, but rank {rank} has {theirs}. "
                    "Every rank must build the same model"
                )


def _is_on_disk(tensor: Tensor) -> bool:
    return str(tensor.device).startswith("DISK:")


@no_grad()
def copy_from_first(tensors: Mapping[str, Tensor], sources: dict[str, Tensor]) -> None:
    """Write rank 0's `sources`, which are whole, to the tensors of the same names on every rank.

    It empties `sources` as it goes, so that a rank need not hold all of a state that is sharded.
    """
    for name in {id(tensor): name for name, tensor in tensors.items()}.values():
        tensor, source = tensors[name], sources.pop(name)
        if _is_on_disk(tensor):
            continue
        whole = collectives.spread(source.detach(), 0, collectives.Topic(f"with {name}"))
        tensor.assign(shards.own(whole) if shards.whole_shape(tensor) is not None else whole)
        tensor.realize()
