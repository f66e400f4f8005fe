"""All that a training run needs to go on, in one safetensors file.

    tensors:   each under its first dotted name, and the random stream's state under `__rng__`
    metadata:  `checkpoint_version`; `full_walk`, unless the first release wrote it;
               as JSON, the user's `values`, and `aliases`: {name: first name}, and from some
               releases `sizes`: for each rank, the sizes that its graphs have been compiled for

Every later release must open these files, so the names of the optimizers' and the schedules'
tensors are part of the format.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from tinygrad.dtype import dtypes
from tinygrad.errors import FileFormatError, StateError
from tinygrad.nn.state import first_release
from tinygrad.nn.state.files import Source, opened, shown
from tinygrad.nn.state.loading import Load, part_of
from tinygrad.nn.state.safe import Contents, safe_save
from tinygrad.nn.state.walk import Found, find
from tinygrad.tensor import Tensor, sizes

VERSION = 1
_RNG = "__rng__"
_FULL_WALK = "full_walk"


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
    save_for_ranks(parts, path, values, [sizes_of_run(parts)])


def sizes_of_run(parts: Mapping[str, Any]) -> Any:
    """A run began when its first optimizer was built."""
    optimizers = find(parts).optimizers.values()
    return sizes.snapshot(since=min((optimizer._serial for optimizer in optimizers), default=0))


def save_for_ranks(
    parts: Mapping[str, Any],
    path: str | os.PathLike[str],
    values: Mapping[str, Any] | None,
    histories: list[Any],
) -> None:
    named = _find_in("save_checkpoint", parts).tensors
    if not isinstance(values, Mapping | None):
        raise TypeError(f"save_checkpoint: values must be a dict, not {type(values).__name__}")
    first_names: dict[int, str] = {}
    for name, tensor in named.items():
        first_names.setdefault(id(tensor), name)
    tensors = {name: named[name] for name in first_names.values()}
    aliases = {name: first_names[id(x)] for name, x in named.items() if name not in tensors}
    metadata = {
        "checkpoint_version": str(VERSION),
        _FULL_WALK: "1",
        "values": json.dumps(_plain(values or {}, "values")),
        "aliases": json.dumps(aliases),
        "sizes": json.dumps(dict(enumerate(histories)), separators=(",", ":")),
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
    values, histories = load_for_ranks(parts, path)
    sizes.restore(histories[0])
    return values


def load_for_ranks(parts: Mapping[str, Any], path: Source) -> tuple[dict[str, Any], list[Any]]:
    """Also gives each rank's history of sizes, which is still to be restored."""
    found = _find_in("load_checkpoint", parts)
    with opened("load_checkpoint", path) as file:
        saved, rng_state, values = _read(contents := Contents(file))
        histories = (
            list(_json_field(contents, "sizes").values()) if "sizes" in contents.metadata else []
        )
        if not all(map(sizes.is_snapshot, histories)):
            raise FileFormatError("its sizes are damaged")

    load = Load(found, saved)
    homeless = [name for name in load.spare if part_of(name) in parts]
    problems = load.misfits(load.missing, homeless)
    problems += _other_misfits(load, set(map(id, saved.values())))
    if problems := problems or load.overwrites():
        raise StateError(f"load_checkpoint: {path} does not fit: {'; '.join(problems)}")
    if left_out := ", ".join(dict.fromkeys(map(part_of, load.spare))):
        load.warnings.append(f"{path} also holds {left_out}")
    load.write("load_checkpoint", verbose=False, stacklevel=4)
    Tensor.set_rng_state(rng_state)
    return values, histories or [{}]


def _other_misfits(load: Load, from_file: set[int]) -> list[str]:
    """What `load_state_dict` would let pass, but would change the course of a run."""
    tensors, saved = load.found.tensors, load.state
    problems = []
    first_names: dict[int, str] = {}
    for name in load.values:
        first = first_names.setdefault(id(tensors[name]), name)
        if saved[first] is not saved[name] and id(saved[name]) in from_file:
            problems.append(f"{first} and {name} are one tensor, but were saved as two")
        elif first == name and saved[name].dtype is not tensors[name].dtype:
            problems.append(f"{name} is {saved[name].dtype}, not {tensors[name].dtype}")
    return problems


def _find_in(op: str, parts: Mapping[str, Any]) -> Found:
    if not isinstance(parts, Mapping):
        raise TypeError(
            f"{op}: expected a dict such as {{'model': model, 'optimizer': optimizer}}, "
            f"got {type(parts).__name__}"
        )
    found = Found()
    for name, part in parts.items():
        if not isinstance(name, str) or "." in name or name in ("", _RNG):
            raise ValueError(f"{op}: a part's name is text with no dot, and cannot be {name!r}")
        if not (held := find(part, name)).tensors:
            raise ValueError(f"{op}: the part {name} holds no tensor. Plain data goes in `values`")
        if any(hasattr(tensor, "_whole_shape") for tensor in held.tensors.values()):
            raise ValueError(
                f"{op}: this rank has only a shard of {name}. Call distributed.{op} on every rank"
            )
        found.update(held)
    return found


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
    if _FULL_WALK not in contents.metadata:
        first_release.note_saved(tensors.values())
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
