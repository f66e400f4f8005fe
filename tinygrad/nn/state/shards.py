"""A sharded set: an index, `{"weight_map": {tensor: file}}`, goes in, and all tensors come out."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Any

from tinygrad.errors import FileFormatError
from tinygrad.nn.state.files import Source, WeightFile, json_object, opened, shown
from tinygrad.tensor import Tensor


def index_path(source: Source) -> Path | None:
    """The path of `source`, if it names an index."""
    name = str(source.device).removeprefix("DISK:") if isinstance(source, Tensor) else source
    if isinstance(name, str | os.PathLike) and Path(name).name.endswith(".index.json"):
        return Path(os.path.expanduser(name))
    return None


def shard_names(op: str, index: Path) -> list[str]:
    """The files that an index needs, relative to its folder."""
    with opened(op, index) as file:
        return list(dict.fromkeys(_places(file).values()))


def load_shards(op: str, index: Path, load: Callable[[Path], Any]) -> dict[str, Tensor]:
    """Each shard must hold just the tensors that the index gives it."""
    with opened(op, index) as file:
        places = _places(file)
        listed: dict[str, set[str]] = {}
        for name, shard in places.items():
            listed.setdefault(shard, set()).add(name)
        paths = {shard: _shard_path(index, shard) for shard in listed}
        tensors: dict[str, Tensor] = {}
        for shard, names in listed.items():
            held = load(paths[shard])
            if not isinstance(held, dict):
                raise FileFormatError(f"the shard {shown(shard)} is not a dict of tensors")
            if absent := sorted(names - held.keys()):
                raise FileFormatError(f"the shard {shown(shard)} lacks {shown(absent)}")
            if strays := [name for name in held if name not in names]:
                raise FileFormatError(
                    f"the shard {shown(shard)} holds {shown(strays)}, "
                    "which the index does not put there"
                )
            tensors |= held
        return {name: tensors[name] for name in places}


def _places(file: WeightFile) -> dict[str, str]:
    """Only the names are confined. Links are followed, since a hub's cache is made of them."""
    places = json_object(file, 0, file.size, "the index").get("weight_map")
    if not (isinstance(places, dict) and all(isinstance(x, str) for x in places.values())):
        raise FileFormatError("it has no weight_map from names of tensors to names of files")
    for shard in dict.fromkeys(places.values()):
        name = PureWindowsPath(shard)  # which knows both separators, and drives
        if name.anchor or ".." in name.parts:
            raise FileFormatError(f"the shard {shown(shard)} lies outside the index's folder")
    return places


def _shard_path(index: Path, shard: str) -> Path:
    path = index.parent / shard
    if not os.path.isfile(path):
        raise FileFormatError(f"the shard {shown(shard)} is missing")
    return path
