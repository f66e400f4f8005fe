"""All that a training run needs to go on, in one safetensors file.

    tensors:   each under its first dotted name, and the random stream's state under `__rng__`
    metadata:  `checkpoint_version`; as JSON, the user's `values`, and `aliases`: {name: first name}

Every later release must open these files, so the names of the optimizers' and the schedules'
tensors are part of the format.
"""

from __future__ import annotations

import json
import os
import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from tinygrad.dtype import dtypes
from tinygrad.errors import FileFormatError, StateError
from tinygrad.nn.state import loading
from tinygrad.nn.state.files import Source, opened, shown
from tinygrad.nn.state.safe import Contents, safe_save
from tinygrad.nn.state.walk import get_state_dict
from tinygrad.tensor import Tensor

VERSION = 1
_RNG = "__rng__"


def save_checkpoint(
    parts: Mapping[str, Any], path: str | os.PathLike[str], values: Mapping[str, Any] | None = None
) -> None:
    """Save the tensors of `parts`, the random stream's state, and plain `values` such as the step.

    `parts` names the model, the optimizer, the schedule and whatever else holds tensors. `values`
    holds what JSON can. The file appears whole or not at all.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     nn.state.save_checkpoint({"model": nn.Linear(2, 3)}, f"{folder}/run", {"step": 7})
    ...     nn.state.safe_load(f"{folder}/run")["model.weight"].shape
    (3, 2)
    """
    named = _tensors_of("save_checkpoint", parts)
    if not isinstance(values, Mapping | None):
        raise TypeError(f"save_checkpoint: values must be a dict, not {type(values).__name__}")
    first_names: dict[int, str] = {}
    for name, tensor in named.items():
        first_names.setdefault(id(tensor), name)
    tensors = {name: named[name] for name in first_names.values()}
    aliases = {name: first_names[id(x)] for name, x in named.items() if name not in tensors}
    metadata = {
        "checkpoint_version": str(VERSION),
        "values": json.dumps(_plain(values or {}, "values")),
        "aliases": json.dumps(aliases),
    }
    safe_save(tensors | {_RNG: Tensor.get_rng_state()}, path, metadata)


def load_checkpoint(parts: Mapping[str, Any], path: Source) -> dict[str, Any]:
    """Restore `parts` and the random stream from `save_checkpoint`'s file, and give its `values`.

    Build the parts as the saved ones were built. If one does not fit, nothing is changed.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     nn.state.save_checkpoint({"model": nn.Linear(2, 3)}, f"{folder}/run", {"step": 7})
    ...     nn.state.load_checkpoint({"model": nn.Linear(2, 3)}, f"{folder}/run")
    {'step': 7}
    """
    tensors = _tensors_of("load_checkpoint", parts)
    with opened("load_checkpoint", path) as file:
        saved, rng_state, values = _read(Contents(file))

    found: dict[str, loading.Value] = {name: saved[name] for name in tensors if name in saved}
    problems = loading.misfits(tensors, found, strict=True) + _other_misfits(tensors, saved)
    spare = [name for name in saved if name not in tensors]
    if homeless := [name for name in spare if _part(name) in parts]:
        problems.append(f"there is no place for {', '.join(homeless)}")
    if problems:
        raise StateError(f"load_checkpoint: {path} does not fit: {'; '.join(problems)}")
    if spare:
        left_out = ", ".join(dict.fromkeys(map(_part, spare)))
        warnings.warn(f"load_checkpoint: {path} also holds {left_out}", stacklevel=2)
    loading.write(tensors, found, verbose=False)
    Tensor.set_rng_state(rng_state)
    return values


def _other_misfits(tensors: dict[str, Tensor], saved: dict[str, Tensor]) -> list[str]:
    """What `load_state_dict` would let pass, but would change the course of a run."""
    problems = []
    first_names: dict[int, str] = {}
    for name in (name for name in tensors if name in saved):
        first = first_names.setdefault(id(tensors[name]), name)
        if saved[first] is not saved[name]:
            problems.append(f"{first} and {name} are one tensor, but were saved as two")
        elif first == name and saved[name].dtype is not tensors[name].dtype:
            problems.append(f"{name} is {saved[name].dtype}, not {tensors[name].dtype}")
    return problems


def _part(name: str) -> str:
    return name.partition(".")[0]


def _tensors_of(op: str, parts: Mapping[str, Any]) -> dict[str, Tensor]:
    if not isinstance(parts, Mapping):
        raise TypeError(
            f"{op}: expected a dict such as {{'model': model, 'optimizer': optimizer}}, "
            f"got {type(parts).__name__}"
        )
    tensors: dict[str, Tensor] = {}
    for name, part in parts.items():
        if not isinstance(name, str) or "." in name or name in ("", _RNG):
            raise ValueError(f"{op}: a part's name is text with no dot, and cannot be {name!r}")
        if not (held := get_state_dict(part, name)):
            raise ValueError(f"{op}: the part {name} holds no tensor. Plain data goes in `values`")
        if any(hasattr(tensor, "_whole_shape") for tensor in held.values()):
            raise ValueError(
                f"{op}: this rank has only a shard of {name}. Call distributed.{op} on every rank"
            )
        tensors |= held
    return tensors


def _plain(value: Any, where: str) -> Any:
    """JSON alone would turn a key that is a number into text."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, list | tuple):
        return [_plain(item, f"{where}[{position}]") for position, item in enumerate(value)]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _plain(item, f"{where}[{key!r}]") for key, item in value.items()}
    raise TypeError(
        f"save_checkpoint: {where} is {shown(value)}. Values may be numbers, text, None, "
        "lists, and dicts whose keys are text"
    )


def _read(contents: Contents) -> tuple[dict[str, Tensor], Tensor, dict[str, Any]]:
    """The tensors under all their names, the random stream's state, and the values."""
    version = contents.metadata.get("checkpoint_version")
    if version is None:
        raise FileFormatError("it holds weights, but is no checkpoint. Use safe_load")
    if not (isinstance(version, str) and re.fullmatch("[1-9][0-9]{0,8}", version)):
        raise FileFormatError(f"{shown(version)} is not a version of the checkpoint format")
    if int(version) > VERSION:
        raise FileFormatError(
            f"it is a checkpoint of version {version}, and this release reads up to {VERSION}. "
            "Upgrade the library"
        )
    values, aliases = (_json_field(contents, name) for name in ("values", "aliases"))
    tensors = contents.tensors()
    rng_state = tensors.pop(_RNG, None)
    if rng_state is None or (rng_state.shape, rng_state.dtype) != ((3,), dtypes.uint32):
        raise FileFormatError("it lacks the state of the random stream")
    for name, first in aliases.items():
        if name in tensors or not (isinstance(first, str) and first in tensors):
            raise FileFormatError(f"{shown(name)} cannot be another name of {shown(first)}")
    return tensors | {name: tensors[first] for name, first in aliases.items()}, rng_state, values


def _json_field(contents: Contents, name: str) -> dict[str, Any]:
    try:
        field = json.loads(contents.metadata[name])
    except (KeyError, TypeError, ValueError, RecursionError):
        field = None
    if not isinstance(field, dict):
        raise FileFormatError(f"its {name} are missing or damaged")
    return field
