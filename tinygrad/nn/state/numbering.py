"""Fit an optimizer's saved state to the optimizer that is to take it.

    saved:  params.0  m.0  params.1  m.1            with the first of the two frozen now:
    fitted: buffers.0  unfrozen.0.m  params.0  m.0

Numbers change only where it is known which tensor each saved one stands for. Anything else is left
as it is, for the checks on names and shapes to refuse.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tinygrad.nn.optim import Optimizer
from tinygrad.nn.state import first_release
from tinygrad.nn.state.walk import Found, numbered_names
from tinygrad.tensor import Tensor

State = dict[str, Any]

_UNFROZEN = re.compile(r"unfrozen\.(0|[1-9]\d{0,8})\.(\w+)")
_NUMBERED = re.compile(r"(\w+)\.(0|[1-9]\d{0,8})")
_TABLE = "corrections"  # which has a row for each `params.N`


def renumbered(found: Found, state: Mapping[str, Any], is_old: bool) -> tuple[State, set[str]]:
    """`state` under the present numbers, and the names of what an old file cannot know of."""
    fitted, unknown = dict(state), set()
    owners = {
        id(state[name]): tensor
        for name, tensor in found.tensors.items()
        if name in state and name not in found.numbered
    }
    for start, optimizer in found.optimizers.items():
        params, buffers = (_count(state, f"{start}{kind}") for kind in ("params", "buffers"))
        saved = [state[name] for name in numbered_names(start, params, buffers)]
        numbers = _numbers(optimizer, params, [owners.get(id(x)) for x in saved], is_old)
        if numbers is not None:
            theirs = {name: fitted.pop(start + name) for name in _within(state, start)}
            ours = {name: found.tensors[start + name] for name in _within(found.tensors, start)}
            moved, absent = _moved(optimizer, ours, theirs, params, numbers)
            fitted |= {start + name: value for name, value in moved.items()}
            unknown |= {start + name for name in absent}
    return fitted, unknown


def _count(state: Mapping[str, Any], name: str) -> int:
    return next(n for n in itertools.count() if f"{name}.{n}" not in state)


def _numbers(
    optimizer: Optimizer, params: int, owners: list[Tensor | None], is_old: bool
) -> list[int] | None:
    """The present number for each saved one. `owners` are known by their names in the model."""
    present = {id(tensor): number for number, tensor in enumerate(optimizer._tensors())}
    if is_old and params and len(old := first_release.numbers_in(optimizer)) == len(owners):
        if sum(number < optimizer._count for number in old) == params:
            return None if old == list(range(len(present))) else old
        tensors = optimizer._tensors()
        present = {id(tensors[number]): number for number in old}
    elif params == optimizer._count:
        return None
    if len(owners) == len(present) and set(map(id, owners)) == present.keys():
        return [present[id(owner)] for owner in owners]  # other tensors are frozen now
    return None


def _moved(
    optimizer: Optimizer, ours: dict[str, Tensor], theirs: State, params: int, numbers: list[int]
) -> tuple[State, list[str]]:
    """`theirs` under new names, and those of `ours` that belong to none of its tensors."""
    count, moved = optimizer._count, {}
    for name, value in theirs.items():
        if (place := _place(optimizer, name, params)) and place[0] < len(numbers):
            name = _name(numbers[place[0]], place[1], count)
        moved[name] = value

    saved, absent = set(numbers), []
    unstarted = set(numbers[params:]).difference(
        place[0] for name in moved if (place := _place(optimizer, name, count)) and place[1]
    )
    for name, tensor in ours.items():
        if place := _place(optimizer, name, count):
            if place[0] not in saved:
                absent.append(name)
            elif place[0] in unstarted and place[1]:  # it was frozen, and so had no state
                moved[name] = tensor.zeros_like()

    if _TABLE in ours and _TABLE in moved and _array(moved[_TABLE]).shape == (params, 2):
        table, rows = ours[_TABLE], ours[_TABLE].numpy()
        for number, row in zip(numbers, _array(moved[_TABLE]), strict=False):
            moved[_name(number, _TABLE, count)] = Tensor(row, table.device, table.dtype)
        for number in saved.intersection(range(count)):
            rows[number] = _array(moved.pop(_name(number, _TABLE, count), 0))
        moved[_TABLE] = Tensor(rows, table.device, table.dtype)
    return moved, absent


def _place(optimizer: Optimizer, name: str, params: int) -> tuple[int, str] | None:
    """The number of the tensor that an entry is about, and the kind of state: "" for its value."""
    if match := _UNFROZEN.fullmatch(name):
        return params + int(match[1]), match[2]
    if not (match := _NUMBERED.fullmatch(name)):
        return None
    kind, number, held = match[1], int(match[2]), vars(optimizer).get(match[1])
    if kind in ("params", "buffers"):
        return number + params * (kind == "buffers"), ""
    is_parallel = isinstance(held, list) and len(held) == optimizer._count  # a subclass's own too
    return (number, kind) if is_parallel or kind == "master" else None


def _name(number: int, kind: str, params: int) -> str:
    if number < params:
        return f"{kind or 'params'}.{number}"
    return f"unfrozen.{number - params}.{kind}" if kind else f"buffers.{number - params}"


def _within(named: Mapping[str, Any], start: str) -> list[str]:
    return [name.removeprefix(start) for name in named if str(name).startswith(start)]


def _array(value: Any) -> np.ndarray[Any, Any]:
    return value.numpy() if isinstance(value, Tensor) else np.array(value)


def match_unfrozen(found: Found, state: State) -> Callable[[], None]:
    """A frozen tensor's state may be on one side only. Add it to `found`, or zeros to `state`.

    The optimizers get what is new when the result is called.
    """
    added: dict[tuple[int, int], tuple[Optimizer, dict[str, Tensor]]] = {}
    for start, optimizer in found.optimizers.items():
        matches = map(_UNFROZEN.fullmatch, _within(state, start))
        saved = {int(match[1]) for match in matches if match}
        for late, tensor in enumerate(optimizer._others()):
            held = optimizer.unfrozen.get(late, {})
            place = f"{start}unfrozen.{late}."
            if late in saved and tensor.dtype.is_float:
                new = added.setdefault((id(optimizer), late), (optimizer, {}))[1]
                for name in (name for name in optimizer._state_names(tensor) if name not in held):
                    fresh = optimizer._new_state(name, tensor)
                    found.tensors[place + name] = new.setdefault(name, fresh)
            elif f"{start}lr" in state:
                state |= {place + name: x.zeros_like() for name, x in held.items()}

    def attach() -> None:
        for (_, late), (optimizer, new) in added.items():
            optimizer.unfrozen.setdefault(late, {}).update(new)

    return attach
