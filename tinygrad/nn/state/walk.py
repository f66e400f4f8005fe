"""Find the tensors in a model, each by its dotted name."""

from __future__ import annotations

import types
from collections.abc import Iterator
from typing import Any

from tinygrad.tensor import Tensor

_NOT_MODELS = (type, types.ModuleType, types.FunctionType, types.MethodType)


def _attributes(item: Any) -> dict[str, Any]:
    if type(item).__module__.startswith("tinygrad.engine"):  # a jitted function, or its captures
        return {}
    slotted = (cls for cls in type(item).__mro__ if "__slots__" in vars(cls))
    members = (pair for cls in slotted for pair in vars(cls).items())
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
