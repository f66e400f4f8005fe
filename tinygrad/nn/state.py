"""Find the tensors in a model by name, and load values into them."""

from __future__ import annotations

import types
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from tinygrad.config import no_grad
from tinygrad.errors import ShapeError
from tinygrad.tensor import Tensor

__all__ = ["get_parameters", "get_state_dict", "load_state_dict"]

_NOT_MODELS = (type, types.ModuleType, types.FunctionType, types.MethodType)


def _attributes(item: Any) -> dict[str, Any]:
    if type(item).__module__.startswith("tinygrad.engine"):  # a jitted function, or its captures
        return {}
    members = (
        pair for cls in type(item).__mro__ for pair in vars(cls).items() if "__slots__" in vars(cls)
    )
    slots = (name for name, member in members if isinstance(member, types.MemberDescriptorType))
    return {name: getattr(item, name, None) for name in slots} | dict(getattr(item, "__dict__", {}))


def _walk(item: Any, name: str, above: frozenset[int]) -> Iterator[tuple[str, Tensor]]:
    if isinstance(item, Tensor):
        yield name, item
    elif id(item) not in above and not isinstance(item, _NOT_MODELS):
        if isinstance(item, list | tuple):
            children = zip(getattr(item, "_fields", range(len(item))), item, strict=True)
        else:
            children = (item if isinstance(item, dict) else _attributes(item)).items()  # type: ignore[assignment]
        for key, child in children:
            yield from _walk(child, f"{name}.{key}" if name else str(key), above | {id(item)})


def get_state_dict(model: Any, prefix: str = "") -> dict[str, Tensor]:
    """Each tensor among a model's attributes, lists, tuples and dicts, by its dotted name.

    An optimizer's holds its parameters and all its state, and a schedule's holds its optimizer's.

    >>> list(nn.state.get_state_dict({"layers": [nn.Linear(2, 3)]}))
    ['layers.0.weight', 'layers.0.bias']
    """
    return dict(_walk(model, prefix.rstrip("."), frozenset()))


def get_parameters(model: Any) -> list[Tensor]:
    """Each tensor in a model, once. An optimizer sets aside those that are not to be trained.

    >>> [tensor.shape for tensor in nn.state.get_parameters(nn.Linear(2, 3))]
    [(3, 2), (3,)]
    """
    return list({id(tensor): tensor for tensor in get_state_dict(model).values()}.values())


def load_state_dict(
    model: Any, state: Mapping[str, Any], strict: bool = True, verbose: bool = True
) -> None:
    """Write `state` to a model's tensors, which keep their devices and dtypes.

    On an error nothing is written. Without `strict`, tensors that `state` lacks are left as they
    are. A key that the model lacks gives a warning. `verbose` shows progress.

    >>> nn.state.load_state_dict(layer := nn.Linear(1, 1), {"weight": [[2.0]], "bias": [1.0]})
    >>> layer(Tensor([3.0])).item()
    7.0
    """
    tensors = get_state_dict(model)
    if strict and (missing := [name for name in tensors if name not in state]):
        raise KeyError(f"load_state_dict: the state lacks {', '.join(missing)}")
    values = {name: Tensor(state[name], t.device) for name, t in tensors.items() if name in state}
    misfits = [
        f"{name} has shape {value.shape}, not {tensors[name].shape}"
        for name, value in values.items()
        if value.shape != tensors[name].shape and {value.shape, tensors[name].shape} != {(), (1,)}
    ]
    if misfits:
        raise ShapeError(f"load_state_dict: {'; '.join(misfits)}")
    if extra := [name for name in state if name not in tensors]:
        warnings.warn(f"load_state_dict: the model has no {', '.join(extra)}", stacklevel=2)
    from tqdm import tqdm

    with no_grad():
        for name, value in tqdm(
            values.items(), "loading", disable=None if verbose else True, delay=1
        ):
            tensors[name].assign(value.reshape(tensors[name].shape)).realize()
