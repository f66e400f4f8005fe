"""Write named values to a model's tensors: check them all, then copy one at a time."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from tinygrad.config import no_grad
from tinygrad.errors import StateError
from tinygrad.nn.state.walk import get_state_dict
from tinygrad.tensor import Tensor

Value: TypeAlias = "Tensor | np.ndarray[Any, Any]"


def load_state_dict(
    model: Any, state: Mapping[str, Any], strict: bool = True, verbose: bool = True
) -> None:
    """Write `state` to a model's tensors, which keep their devices and dtypes.

    If keys are missing or misshapen, or tied weights get different values, one error lists them
    all and nothing is written. Without `strict`, tensors that `state` lacks are left as they are.
    A key that the model lacks gives a warning. `verbose` shows progress.

    >>> nn.state.load_state_dict(layer := nn.Linear(1, 1), {"weight": [[2.0]], "bias": [1.0]})
    >>> layer(Tensor([3.0])).item()
    7.0
    """
    if not isinstance(state, Mapping):
        raise TypeError(f"load_state_dict: expected a dict of tensors, got {type(state).__name__}")
    tensors = get_state_dict(model)
    values = {name: _held(state[name], t) for name, t in tensors.items() if name in state}
    if problems := misfits(tensors, values, strict) + _broken_ties(tensors, values, state):
        raise StateError(f"load_state_dict: {'; '.join(problems)}")
    if extra := [str(name) for name in state if name not in tensors]:
        warnings.warn(f"load_state_dict: the model has no {', '.join(extra)}", stacklevel=2)
    write(tensors, values, verbose)


def _held(value: Any, target: Tensor) -> Value:
    """A value that writes to the model cannot change. What may be large is not yet copied."""
    if isinstance(value, Tensor):
        return value if str(value.device).startswith("DISK:") else Tensor(value)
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


def misfits(tensors: Mapping[str, Tensor], values: Mapping[str, Value], strict: bool) -> list[str]:
    """Each reason why `values` cannot be written to `tensors`."""
    missing = [name for name in tensors if name not in values]
    problems = [f"the state lacks {', '.join(missing)}"] if strict and missing else []
    for name, tensor in tensors.items():
        if name in values and not _fits(values[name], tensor):
            problems.append(f"{name} has shape {values[name].shape}, not {tensor.shape}")
    return problems


@no_grad()
def _broken_ties(
    tensors: Mapping[str, Tensor], values: Mapping[str, Value], state: Mapping[str, Any]
) -> list[str]:
    """One tensor cannot take two values. They are read only if `state` has two objects for it."""
    problems = []
    first_names: dict[int, str] = {}
    for name in values:
        target = tensors[name]
        if not _fits(values[name], target):
            continue
        first = first_names.setdefault(id(target), name)
        if state[first] is not state[name] and differ(
            *(_copy_for(target, values[each]).cast(target.dtype) for each in (first, name))
        ):
            problems.append(f"{first} and {name} are one tensor, but their values differ")
    return problems


def differ(first: Tensor, second: Tensor) -> bool:
    """Whether two tensors of one shape differ anywhere. A NaN is the same as a NaN."""
    return bool(((first != second) & ~(first.isnan() & second.isnan())).any().item())


@no_grad()
def write(tensors: Mapping[str, Tensor], values: dict[str, Value], verbose: bool) -> None:
    """Empties `values` as it goes, so that only one copy is alive beside the model."""
    from tqdm import tqdm

    last_names = {id(tensors[name]): name for name in values}  # tied weights are read once
    for name in tqdm(last_names.values(), "loading", disable=None if verbose else True, delay=1):
        tensors[name].assign(_copy_for(tensors[name], values.pop(name))).realize()


def _copy_for(target: Tensor, value: Value) -> Tensor:
    device = _working_device(target)
    if isinstance(value, Tensor) and value.device != device:
        copy = value.to(device)
    else:
        copy = Tensor(value, device)
    return copy.reshape(target.shape)
