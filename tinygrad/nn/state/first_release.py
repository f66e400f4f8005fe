"""What it takes to open the first release's files, whose walk found fewer tensors.

Such a file lacks the tensors that have only an indirect name, and its optimizers were numbered
without them. Both facts are noted on the tensors, since those outlast the list or the dict that
the user is given: `get_parameters(a) + get_parameters(b)`, or a state under other keys.
Its quantised weights had another layout too.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise
from typing import Any
from weakref import WeakValueDictionary

from tinygrad.config import no_grad
from tinygrad.errors import ShapeError
from tinygrad.nn.optim import Optimizer
from tinygrad.support.exiting import when_dropped
from tinygrad.tensor import Tensor

Upgrade = Callable[[dict[str, Tensor]], dict[str, Tensor]]

_saved: WeakValueDictionary[int, Tensor] = WeakValueDictionary()
_missed: WeakValueDictionary[int, Tensor] = WeakValueDictionary()
_quantized: dict[int, tuple[dict[str, int], Upgrade]] = {}  # by the ids of the planes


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


def note_quantized(planes: Mapping[str, Tensor], upgrade: Upgrade) -> None:
    """`upgrade` gives the values of a quantised weight's planes, from those in an old file."""
    _quantized[key := id(planes["codes"])] = {name: id(x) for name, x in planes.items()}, upgrade
    when_dropped(planes["codes"], _quantized.pop, key, None)


def is_old_codes(codes: Tensor) -> bool:
    """They were bytes, and are now 32-bit words."""
    return codes.dtype.itemsize == 1


def upgraded(state: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Mapping[str, Any]:
    """With each quantised weight in today's layout."""
    if not _quantized:
        return state
    given = {name: x for name, x in tensors.items() if name in state}
    values = {id(x): state[name] for name, x in given.items()}
    changed: dict[int, Tensor] = {}
    for codes in {id(x): x for x in given.values() if id(x) in _quantized}.values():
        planes, upgrade = _quantized[id(codes)]
        if not all(key in values for key in planes.values()):
            continue
        if is_old_codes(Tensor(values[id(codes)], codes.device)):
            with no_grad(), contextlib.suppress(ShapeError):  # the misfit is then reported as usual
                new = upgrade({k: Tensor(values[key], codes.device) for k, key in planes.items()})
                changed |= {key: new[name] for name, key in planes.items()}
    return {**state, **{name: changed[id(x)] for name, x in given.items() if id(x) in changed}}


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
