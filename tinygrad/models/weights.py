"""Read a checkpoint's tensors, and put them in a model in place of its initial ones."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tinygrad import Tensor, dtypes, nn, no_grad
from tinygrad.models.source import Source
from tinygrad.nn.state.loading import differ
from tinygrad.nn.state.shards import shard_names

State = dict[str, Tensor]


def _read_pytorch(path: Path) -> State:
    state = nn.state.torch_load(path)
    if not isinstance(state, dict) or not all(
        isinstance(name, str) and isinstance(tensor, Tensor) for name, tensor in state.items()
    ):
        raise ValueError(f"{path} should hold only tensors by name, as a state dict does")
    return state


_READERS: dict[str, Callable[[Path], State]] = {
    "model.safetensors": nn.state.safe_load,
    "pytorch_model.bin": _read_pytorch,
}


def read_weights(source: Source) -> State:
    """Every tensor of the checkpoint, still on disk."""
    for file, read in _READERS.items():
        if path := source.find(file):
            return read(path)
        if index := source.find(f"{file}.index.json"):
            for shard in shard_names("from_pretrained", index):
                source.file(shard)  # from the hub, this puts it beside the index
            return read(index)
    raise source.lacks("neither model.safetensors nor pytorch_model.bin")


def rename(state: Mapping[str, Tensor], patterns: Mapping[str, str], unused: str = "") -> State:
    """`state` with each regular expression replaced in turn, less the new names `unused` finds."""
    renamed: State = {}
    for name, tensor in state.items():
        new = name
        for theirs, ours in patterns.items():
            new = re.sub(theirs, ours, new)
        if new in renamed:
            raise ValueError(f"the checkpoint holds {new} twice, once as {name}")
        if not (unused and re.search(unused, new)):
            renamed[new] = tensor
    return renamed


def inverse(names: Mapping[str, str]) -> dict[str, str]:
    return {theirs: ours for ours, theirs in names.items()}


def translated(state: Mapping[str, Tensor], layers: Mapping[str, str]) -> State:
    """With other names for its layers. In those, {} stands for a number that stays the same."""
    found = [
        (re.compile(re.escape(old).replace(r"\{\}", r"(\d+)")), new) for old, new in layers.items()
    ]

    def name_for(name: str) -> str:
        layer, _, part = name.rpartition(".")
        for whole in (layer, name):  # a tensor that lies in no layer is named in full
            for pattern, new in found:
                if match := pattern.fullmatch(whole):
                    return new.format(*match.groups()) + f".{part}" * (whole is layer)
        return name

    renamed: State = {}
    for name, tensor in state.items():
        if renamed.setdefault(new := name_for(name), tensor) is not tensor:
            raise ValueError(f"the checkpoint holds {new} twice, once as {name}")
    return renamed


def load_weights(
    model: Any, state: Mapping[str, Tensor], dtype: Any = None, device: str | None = None
) -> None:
    """Replace each tensor of `model` by that of `state`, with floats as `dtype` (float32 if None).

    A tensor that the model holds under several names needs only one of them, and stays shared
    unless `state` gives them different values. On a mismatch the model is left as it was.
    """
    dtype = dtypes.float32 if dtype is None else Tensor(0, "NUMPY", dtype).dtype
    if not dtype.is_float:
        raise TypeError(f"a model's dtype must be a float, not {dtype}")
    initial = nn.state.get_state_dict(model)
    aliases: dict[int, list[str]] = {}
    for name, tensor in initial.items():
        aliases.setdefault(id(tensor), []).append(name)
    _check_fit(initial, list(aliases.values()), state)

    def load(name: str) -> Tensor:
        old = initial[name]
        new = state[name]._to_later(device or old.device)
        new = new.cast(dtype if old.dtype.is_float else old.dtype)
        new = new.reshape(old.shape).contiguous().realize()
        new.requires_grad = old.requires_grad
        return new

    loaded: State = {}
    with no_grad():
        for names in aliases.values():
            first, *others = (name for name in names if name in state)
            loaded |= dict.fromkeys(names, load(first))
            for name in others:
                if differ(own := load(name), loaded[first]):
                    loaded[name] = own
    for name, tensor in loaded.items():
        _put(model, name, tensor)


def _check_fit(initial: State, aliases: list[list[str]], state: Mapping[str, Tensor]) -> None:
    problems = {
        "missing": [names[0] for names in aliases if not any(name in state for name in names)],
        "misshapen": [
            f"{name} is {state[name].shape}, not {tensor.shape}"
            for name, tensor in initial.items()
            if name in state and (state[name].shape or (1,)) != (tensor.shape or (1,))
        ],
        "not floats": [
            f"{name} is {state[name].dtype}"
            for name, tensor in initial.items()
            if name in state and tensor.dtype.is_float and not state[name].dtype.is_float
        ],
        "unexpected": [name for name in state if name not in initial],
    }
    if lines := [f"  {kind}: {', '.join(found)}" for kind, found in problems.items() if found]:
        raise ValueError("\n".join(["the weights do not fit the model's config", *lines]))


def place_of(model: Any, name: str) -> tuple[Any, str]:
    """The object that holds what has this dotted name, and its key there."""
    *path, last = name.split(".")
    for key in path:
        if isinstance(model, list | tuple):
            model = model[int(key)]
        else:
            model = model[key] if isinstance(model, dict) else getattr(model, key)
    return model, last


def _put(model: Any, name: str, tensor: Tensor) -> None:
    owner, key = place_of(model, name)
    if isinstance(owner, list):
        owner[int(key)] = tensor
    elif isinstance(owner, dict):
        owner[key] = tensor
    else:
        setattr(owner, key, tensor)
