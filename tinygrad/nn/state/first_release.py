"""What it takes to open the first release's files, whose walk found fewer tensors.

Such a file lacks the tensors that have only an indirect name, and its optimizers were numbered
without them. Both facts are noted on the tensors, since those outlast the list or the dict that
the user is given: `get_parameters(a) + get_parameters(b)`, or a state under other keys.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any
from weakref import WeakValueDictionary

from tinygrad.nn.optim import Optimizer
from tinygrad.tensor import Tensor

_saved: WeakValueDictionary[int, Tensor] = WeakValueDictionary()
_missed: WeakValueDictionary[int, Tensor] = WeakValueDictionary()


def note_saved(tensors: Iterable[Tensor]) -> None:
    """They come from a file that no later release wrote."""
    _saved.update({id(tensor): tensor for tensor in tensors})


def has_saved(state: Mapping[str, Any], names: Iterable[str]) -> bool:
    """Whether it wrote `state`, for a model that has these names now.

    The `safetensors` package pads a header as it did, but sorts the names of each dtype.
    """
    if not state or not all(id(value) in _saved for value in state.values()):
        return False
    is_sorted = all(a < b or state[a].dtype is not state[b].dtype for a, b in pairwise(state))
    return not is_sorted or list(state) == [name for name in names if name in state]


def note_missed(tensors: Iterable[Tensor]) -> None:
    for tensor in tensors:
        if id(tensor) not in _missed:
            _missed[id(tensor)] = tensor


def numbers_in(optimizer: Optimizer) -> list[int]:
    """The present numbers of the tensors that the same program gave it then, in their old order.

    A program that listed a missed tensor by hand now gives it twice. The walk's own mention is the
    one that follows the direct tensors.
    """
    tensors, given = optimizer._tensors(), optimizer._given
    is_missed = [id(tensors[number]) in _missed for number in given]
    start = is_missed.index(False) if False in is_missed else 0
    positions = [*range(start, len(given)), *range(start)]
    dropped = set({given[p]: p for p in reversed(positions) if is_missed[p]}.values())
    kept = dict.fromkeys(number for p, number in enumerate(given) if p not in dropped)
    return sorted(kept, key=lambda number: number >= optimizer._count)
