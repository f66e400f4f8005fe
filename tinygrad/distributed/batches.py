"""Cut a batch that every rank has into a part for each."""

from __future__ import annotations

from typing import Any, TypeVar

from tinygrad.distributed.calls import even_sizes
from tinygrad.distributed.job import rank, world_size
from tinygrad.errors import ShapeError
from tinygrad.nn import checks

Batch = TypeVar("Batch", bound=Any)


def part(batch: Batch, *, uneven: bool = False) -> Batch:
    """This rank's rows of a tensor, an array or a list that is the same on every rank.

    The mean of the ranks' means is the batch's mean only if the parts are equal. So a batch that
    does not divide is refused, unless it is `uneven`: then scale the loss by `part_weight`.

    >>> from tinygrad import distributed
    >>> distributed.part(Tensor([1, 2, 3])).tolist()
    [1, 2, 3]
    """
    if not (hasattr(batch, "__len__") and hasattr(batch, "__getitem__")):
        raise TypeError(f"part: expected a tensor, an array or a list, got {type(batch).__name__}")
    if isinstance(batch, tuple | dict):
        raise TypeError(f"part: got a {type(batch).__name__}. Take the part of each item in it")
    sizes = _sizes("part", len(batch))
    if sizes[0] != sizes[-1] and not uneven:
        raise ShapeError(
            f"part: {len(batch)} rows do not divide among {world_size()} ranks. Change the batch, "
            f"or pass uneven=True and multiply the loss by part_weight({len(batch)})"
        )
    start = sum(sizes[: rank()])
    rows: Batch = batch[start : start + sizes[rank()]]
    return rows


def part_weight(rows: int) -> float:
    """What to multiply the mean loss of this rank's `part` by, in a batch of so many rows.

    Every row then counts the same in the averaged gradient. It is 1 if the parts are equal.

    >>> from tinygrad import distributed
    >>> distributed.part_weight(10)
    1.0
    """
    rows = checks.count("part_weight", "rows", rows, least=1)
    return _sizes("part_weight", rows)[rank()] * world_size() / rows


def _sizes(name: str, rows: int) -> tuple[int, ...]:
    if 0 < rows < world_size():
        raise ShapeError(f"{name}: {rows} rows are too few for {world_size()} ranks")
    return even_sizes(rows)
