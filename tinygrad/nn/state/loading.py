"""Write named values to a model's tensors: check them all, then copy one at a time."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, MutableMapping
from typing import Any, TypeAlias

import numpy as np

from tinygrad.config import no_grad
from tinygrad.errors import StateError
from tinygrad.nn.state import first_release, numbering, overwrites
from tinygrad.nn.state.walk import Found, find
from tinygrad.tensor import Tensor

Value: TypeAlias = "Tensor | np.ndarray[Any, Any]"


def load_state_dict(
    model: Any,
    state: Mapping[str, Any],
    strict: bool = True,
    verbose: bool = True,
    consume: bool = False,
    realize: bool = True,
) -> None:
    """Write `state` to a model's tensors, which keep their devices and dtypes.

    If keys are missing, spare or misshapen, or a weight gets two values, one error lists them all
    and nothing is written. Tied weights need only one of their names. A whole part that the model
    lacks gives a warning. Without `strict`, so does any spare key, and tensors that `state` lacks
    are left as they are. `verbose` shows progress, and `consume` takes what was loaded out of
    `state`. `realize` changes nothing.

    >>> nn.state.load_state_dict(layer := nn.Linear(1, 1), {"weight": [[2.0]], "bias": [1.0]})
    >>> layer(Tensor([3.0])).item()
    7.0
    """
    if not isinstance(state, Mapping):
        raise TypeError(f"load_state_dict: expected a dict of tensors, got {type(state).__name__}")
    if consume and not isinstance(state, MutableMapping):
        raise TypeError(f"load_state_dict: cannot consume a {type(state).__name__}")
    load = Load(find(model), state)
    missing = _untied(load.missing, load.found, load.values) if strict else []
    parts = {part_of(name) for name in load.found.tensors}
    homeless = [name for name in load.spare if strict and _has_part(model, parts, part_of(name))]
    if problems := load.misfits(missing, homeless) + load.broken_ties() or load.overwrites():
        raise StateError(f"load_state_dict: {'; '.join(problems)}")
    if load.spare:
        load.warnings.append(f"the model has no {', '.join(load.spare)}")
    load.write("load_state_dict", verbose)
    for name in state.keys() - load.spare if consume else ():
        del state[name]  # type: ignore[attr-defined]


def part_of(name: str) -> str:
    return name.partition(".")[0]


def _has_part(model: Any, parts: set[str], part: str) -> bool:
    """It may be empty, as a `bias` of None is, or lie past the end of a list."""
    is_item = isinstance(model, list | tuple) and part.isdigit()
    return part in parts or is_item or getattr(model, "__dict__", {}).get(part, model) is None


def _untied(missing: list[str], found: Found, given: Iterable[str]) -> list[str]:
    """Those whose values come under no other name, nor as all of a tensor that they view."""
    named = (found.tensors[name] for name in given if name not in found.numbered)
    tied = {id(x._root if x.numel() == x._root.numel() else x) for x in named}
    return [
        name
        for name in missing
        if id(found.tensors[name]) not in tied and id(found.tensors[name]._root) not in tied
    ]


class Load:
    """A state, matched with the tensors that are to take it. Nothing changes until `write`."""

    def __init__(self, found: Found, state: Mapping[str, Any]) -> None:
        is_old = found.indirect.isdisjoint(state) and first_release.has_saved(state, found.tensors)
        self.found = found
        state, unknown = numbering.renumbered(found, state, is_old)
        self._attach_state = numbering.match_unfrozen(found, state)
        self.state = first_release.upgraded(state, found.tensors)
        tensors, state = found.tensors, self.state
        self.values = {name: _held(state[name], x) for name, x in tensors.items() if name in state}
        self.spare = [str(name) for name in state if name not in tensors]
        unsaved = found.indirect if is_old else set()
        excused = unknown | unsaved
        self.missing = [name for name in tensors if name not in state and name not in excused]
        self.warnings: list[str] = []
        loaded = {id(tensors[name]) for name in self.values}
        if kept := [name for name, x in tensors.items() if name in unsaved and id(x) not in loaded]:
            self.warnings.append(
                f"the file is from a release that did not save {', '.join(kept)}: left unchanged"
            )

    def misfits(self, missing: list[str], homeless: list[str]) -> list[str]:
        problems = [f"the state lacks {', '.join(missing)}"] if missing else []
        for name, value in self.values.items():
            target = self.found.tensors[name]
            if not _fits(value, target):
                problems.append(f"{name} has shape {value.shape}, not {target.shape}")
            elif _is_lossy(value, target):
                problems.append(f"{name} has values that {target.dtype} cannot hold")
        return problems + [f"there is no place for {', '.join(homeless)}"] * bool(homeless)

    @no_grad()
    def broken_ties(self) -> list[str]:
        """One tensor cannot take two values. They are read only if the state has two objects."""
        problems = []
        first_names: dict[int, str] = {}
        for name, value in self.values.items():
            if not _fits(value, target := self.found.tensors[name]):
                continue
            first = first_names.setdefault(id(target), name)
            is_twice = self.state[first] is not self.state[name]
            if is_twice and differ(self._value_of(first), self._value_of(name)):
                problems.append(f"{first} and {name} are one tensor, but their values differ")
        views: dict[int, list[str]] = {}
        for name in first_names.values():
            views.setdefault(id(self.found.tensors[name]._root), []).append(name)
        for names in views.values():
            if len(names) > 1 and self._overlap_differs(names):
                problems.append(f"{', '.join(names)} view one tensor, but their values differ")
        return problems

    def _overlap_differs(self, names: list[str]) -> bool:
        """Write them all, see whether each still has its value, and take the writes back."""
        tensors = self.found.tensors
        before = Tensor(base := tensors[names[0]]._root)
        try:
            for name in names:
                tensors[name].assign(self._value_of(name))
            return any(differ(tensors[name], self._value_of(name)) for name in names[:-1])
        finally:
            base.assign(before)

    @no_grad()
    def overwrites(self) -> list[str]:
        """It reads values, so all shapes must fit."""
        problems, notices = overwrites.check(self.found, self.values, self._value_of)
        self.warnings += notices
        return problems

    def _value_of(self, name: str) -> Tensor:
        target = self.found.tensors[name]
        return _copy_for(target, self.values[name]).cast(target.dtype)

    def write(self, op: str, verbose: bool, stacklevel: int = 3) -> None:
        """Lets go of each value as it goes, so that only one copy is alive beside the model."""
        from tqdm import tqdm

        for message in self.warnings:
            warnings.warn(f"{op}: {message}", stacklevel=stacklevel)
        tensors, names = self.found.tensors, list(self.values)
        last_names = {id(tensors[name]): name for name in names}.values()  # a tie is read once
        self._attach_state()
        try:
            with no_grad():
                shown = tqdm(last_names, "loading", disable=None, delay=1) if verbose else None
                for name in last_names if shown is None else shown:
                    tensors[name].assign(_copy_for(tensors[name], self.values.pop(name))).realize()
        except BaseException as error:
            error.add_note(f"{op}: some tensors have been loaded, and others not. Load again")
            raise
        overwrites.note_loaded(self.found, names)


def _held(value: Any, target: Tensor) -> Value:
    """A value that writes to the model cannot change. What may be large is not yet copied."""
    if isinstance(value, Tensor):
        return value if str(value.device).startswith("DISK:") else value._to_later(value.device)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.itemsize <= 8:
        return value
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        return Tensor.from_dlpack(value)
    return Tensor(value, _working_device(target), target.dtype if target.dtype.is_float else None)


def _working_device(target: Tensor) -> str:
    """A write splits a value itself, so a sharded target needs it on only one of its devices."""
    if not isinstance(target.device, str):
        return target.device[0]
    return "CPU" if target.device.startswith("DISK:") else target.device


def _fits(value: Value, target: Tensor) -> bool:
    return value.shape == target.shape or {value.shape, target.shape} == {(), (1,)}


@no_grad()
def _is_lossy(value: Value, target: Tensor) -> bool:
    """A float may be rounded, but an integer must come through whole."""
    if target.dtype.is_float or (isinstance(value, Tensor) and value.dtype is target.dtype):
        return False
    exact = _copy_for(target, value).numpy()
    with np.errstate(invalid="ignore"):
        return not np.array_equal(exact.astype(target.dtype.name), exact)


def differ(first: Tensor, second: Tensor) -> bool:
    """Whether two tensors of one shape differ anywhere. A NaN is the same as a NaN."""
    return bool(((first != second) & ~(first.isnan() & second.isnan())).any().item())


def _copy_for(target: Tensor, value: Value) -> Tensor:
    device = _working_device(target)
    copy = value._to_later(device) if isinstance(value, Tensor) else Tensor(value, device)
    return copy.reshape(target.shape)
