"""Keep an optimizer's state, which holds weights by number, from undoing a model's, by name.

The two may come in separate loads, so each load notes what it wrote. A note lasts until the tensor
is next written.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from tinygrad.nn.state.walk import Found
from tinygrad.tensor import Tensor


class _Note(NamedTuple):
    serial: int  # a jitted step that writes in place changes this, and keeps the node
    by_number: bool


_notes: WeakKeyDictionary[Any, _Note] = WeakKeyDictionary()  # by the tensor's node


def _note_on(tensor: Tensor) -> _Note | None:
    note = _notes.get(tensor.uop)
    return note if note and note.serial == tensor.uop.serial else None


def _one_sided(found: Found, names: Iterable[str]) -> tuple[list[str], list[str]]:
    """A name for each tensor that is loaded only by number, and for each loaded only by name."""
    sides: tuple[dict[int, str], dict[int, str]] = {}, {}
    for name in names:
        sides[name not in found.numbered].setdefault(id(found.tensors[name]), name)
    numbered, named = sides
    return (
        [name for key, name in numbered.items() if key not in named],
        [name for key, name in named.items() if key not in numbered],
    )


def note_loaded(found: Found, names: Iterable[str]) -> None:
    for by_number, side in zip((True, False), _one_sided(found, names), strict=True):
        for node in (found.tensors[name].uop for name in side):
            if node.buffer is not None:  # which it has not inside TinyJit
                _notes[node] = _Note(node.serial, by_number)


def check(
    found: Found, names: Iterable[str], value_of: Callable[[str], Tensor]
) -> tuple[list[str], list[str]]:
    """The reasons to refuse a load, and its warnings."""
    numbered, named = _one_sided(found, names)
    notes = {name: _note_on(found.tensors[name]) for name in (*numbered, *named)}
    fresh = {name: note for name in numbered if (note := notes[name]) and not note.by_number}
    alike: dict[object, list[str]] = {}
    for name in numbered + [name for name in named if (note := notes[name]) and note.by_number]:
        alike.setdefault(found.tensors[name].shape, []).append(name)

    reordered, replaced = [], []
    for group in alike.values():
        if len(group) == 1 and group[0] not in fresh:
            continue
        old = [_checksum(found.tensors[name]) for name in group]
        new = [_checksum(value_of(name)) for name in group]
        changed = [name for name, a, b in zip(group, old, new, strict=True) if a != b]
        if sorted(old) == sorted(new):
            reordered += changed
        else:
            replaced += [name for name in changed if name in fresh]

    # Weights that were loaded before the optimizer was built may be just the run's first values.
    undone = [name for name in replaced if fresh[name].serial > found.numbered[name]._serial]
    problems = []
    if reordered:
        problems.append(
            f"{', '.join(reordered)} would swap values, since the optimizer was saved with its "
            "parameters in another order. Build it with them in that order"
        )
    if undone:
        problems.append(
            f"{', '.join(undone)} would overwrite the weights that were just loaded with others. "
            "Load a model and an optimizer that were saved together"
        )
    warning = f"the optimizer's {', '.join(replaced)} replace weights that were loaded earlier"
    return problems, [warning] * bool(replaced)


def _checksum(tensor: Tensor) -> int:
    return zlib.crc32(tensor.numpy().tobytes())
