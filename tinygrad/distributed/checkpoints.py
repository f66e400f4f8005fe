"""One checkpoint for the whole job, in the format of `nn.state`, which knows nothing of ranks.

Only rank 0 touches the file, so the hosts need no shared disk.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from tinygrad.config import no_grad
from tinygrad.distributed import job, shards
from tinygrad.distributed.collectives import Topic
from tinygrad.distributed.replicas import check_alike, copy_from_first
from tinygrad.dtype import dtypes
from tinygrad.errors import DistributedError
from tinygrad.nn import state
from tinygrad.nn.state.checkpoints import load_for_ranks, save_for_ranks, sizes_of_run
from tinygrad.nn.state.files import Source
from tinygrad.nn.state.walk import find
from tinygrad.tensor import Tensor, sizes

T = TypeVar("T")


@no_grad()
def save_checkpoint(
    parts: Mapping[str, Any], path: str | os.PathLike[str], values: Mapping[str, Any] | None = None
) -> None:
    """`nn.state.save_checkpoint` for a job. Every rank calls it, and waits for the file.

    It holds rank 0's tensors and `values`, with the shards of an optimizer's state put together.

    >>> import tempfile
    >>> from tinygrad import distributed
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     distributed.save_checkpoint({"model": nn.Linear(2, 3)}, f"{folder}/run", {"step": 7})
    ...     nn.state.load_checkpoint({"model": nn.Linear(2, 3)}, f"{folder}/run")
    {'step': 7}
    """
    if job.world_size() == 1 or not isinstance(parts, Mapping):  # the second is an error
        return state.save_checkpoint(parts, path, values)

    def gather(name: str, piece: Tensor, shape: shards.Shape) -> Tensor:
        whole = shards.joined(piece, shape, Topic(f"with {name}, to save it"))
        return whole.to("CPU").realize() if job.rank() == 0 else piece

    wholes = _with_wholes(parts, gather)
    histories = job.link().share("save_checkpoint", sizes_of_run(parts))
    _on_first("save_checkpoint", lambda: save_for_ranks(wholes, path, values, list(histories)))


def load_checkpoint(parts: Mapping[str, Any], path: Source) -> dict[str, Any]:
    """`nn.state.load_checkpoint` for a job. Every rank calls it, and gets the saved `values`.

    The file may come from any number of ranks, with sharded state or without.

    >>> import tempfile
    >>> from tinygrad import distributed
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     nn.state.save_checkpoint({"model": nn.Linear(2, 3)}, f"{folder}/run", {"step": 7})
    ...     distributed.load_checkpoint({"model": nn.Linear(2, 3)}, f"{folder}/run")
    {'step': 7}
    """
    if job.world_size() == 1 or not isinstance(parts, Mapping):
        return state.load_checkpoint(parts, path)

    def load() -> tuple[Any, Any, list[list[tuple[int, list[str]]]]]:
        loaded = load_for_ranks(parts, path)
        unfrozen = [[(n, list(held)) for n, held in o.unfrozen.items()] for o in optimizers]
        return loaded, Tensor.get_rng_state().tolist(), unfrozen

    optimizers = list(find(dict(parts)).optimizers.values())
    with shards.room_for_wholes(optimizers):
        check_alike("load_checkpoint", state.get_state_dict(dict(parts)))
        (values, histories), stream, unfrozen = _on_first("load_checkpoint", load)
        for optimizer, entries in zip(optimizers, unfrozen, strict=True):
            for late, names in entries:  # the file may have given rank 0 more state
                optimizer._add_unfrozen(late, names, optimizer._others()[late])
        sources = state.get_state_dict(dict(parts))
    copy_from_first(state.get_state_dict(dict(parts)), sources)
    Tensor.set_rng_state(Tensor(stream, dtype=dtypes.uint32))
    sizes.restore(histories[job.rank() % len(histories)])
    return dict(values)


def _with_wholes(
    parts: Mapping[str, Any], make: Callable[[str, Tensor, shards.Shape], Tensor]
) -> dict[str, Any]:
    """Parts with the same names for their tensors, and what `make` gives in place of each shard."""
    made: dict[int, Tensor] = {}
    for name, tensor in state.get_state_dict(dict(parts)).items():
        if id(tensor) not in made:
            shape = shards.whole_shape(tensor)
            made[id(tensor)] = tensor if shape is None else make(name, tensor, shape)
    return {
        name: made[id(part)]
        if isinstance(part, Tensor)
        else {key: made[id(tensor)] for key, tensor in state.get_state_dict(part).items()}
        for name, part in parts.items()
    }


def _on_first(name: str, work: Callable[[], T]) -> T:
    """Rank 0 does the work. Every rank gets its result, or raises its error."""
    outcome: T | Exception | None = None
    if job.rank() == 0:
        try:
            outcome = work()
        except Exception as error:
            job.link().share(name, _portable(name, error))
            raise
    first = job.link().share(name, outcome)[0]
    if isinstance(first, Exception):
        raise first
    return first  # type: ignore[return-value]


def _portable(name: str, error: Exception) -> Exception:
    """The same type where it surely survives a pickle, so that one `except` serves all ranks."""
    if type(error).__module__ in ("builtins", "tinygrad.errors"):
        return error
    return DistributedError(f"{name}: rank 0 raised {type(error).__name__}: {error}")
