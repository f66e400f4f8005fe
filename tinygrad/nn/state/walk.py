"""Find the tensors in a model, each by its dotted name.

First come all the names that lead through attributes, lists, tuples and dicts. A tensor that has
none then gets one name: through other containers and classes, else through callables, else through
a set. So to keep a second reference to a layer in such a place renames and renumbers nothing.
"""

from __future__ import annotations

import types
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tinygrad.nn.optim import LRSchedule, Optimizer
from tinygrad.nn.state import children, first_release
from tinygrad.tensor import Tensor


@dataclass
class Found:
    tensors: dict[str, Tensor] = field(default_factory=dict)
    indirect: set[str] = field(default_factory=set)  # names that the first release did not give
    optimizers: dict[str, Optimizer] = field(default_factory=dict)  # by the start of their names
    numbered: dict[str, Optimizer] = field(default_factory=dict)  # each `params.N` and `buffers.N`

    def update(self, other: Found) -> None:
        for name, mine in vars(self).items():
            mine.update(getattr(other, name))


def numbered_names(start: str, params: int, buffers: int) -> list[str]:
    """The names of an optimizer's tensors, by number."""
    counts = {"params": params, "buffers": buffers}
    return [f"{start}{kind}.{n}" for kind, count in counts.items() for n in range(count)]


class _Place(NamedTuple):
    name: str
    item: Any
    in_callable: bool = False

    def below(self, found: Iterable[children.Child], in_callable: bool = False) -> list[_Place]:
        return [
            _Place(self.joined(key), child, self.in_callable or in_callable)
            for key, child in found
            if not children.is_leaf(child)
        ]

    def joined(self, key: str | None) -> str:
        return self.name if key is None else f"{self.name}.{key}" if self.name else key


class _Walk:
    def __init__(self) -> None:
        self.found = Found()
        self._seen: dict[int, Any] = {}  # it holds them, so that no id is used again
        self._in_data: deque[_Place] = deque()
        self._in_callables: deque[_Place] = deque()
        self._sets: list[_Place] = []
        self._of_class: dict[int, list[children.Child]] = {}

    def run(self, start: _Place, is_direct: bool) -> None:
        self._descend(start, is_direct)
        while waiting := self._in_data or self._in_callables:
            self._descend(waiting.popleft(), is_direct=False)
        sets, self._sets = self._sets, []
        for place in sets:
            self._enter_set(place)

    def _descend(self, start: _Place, is_direct: bool) -> None:
        stack: list[tuple[_Place, frozenset[int]]] = [(start, frozenset())]
        while stack:
            place, above = stack.pop()
            item = place.item
            if id(item) in (above if is_direct else self._seen) or _is_apart(place):
                continue
            if isinstance(item, Tensor):
                self._add(place.name, item, is_direct)
                continue
            if isinstance(item, Optimizer) and "unfrozen" in vars(item):
                names = numbered_names(place.joined(""), item._count, len(item._others()))
                self.found.optimizers[place.joined("")] = item
                self.found.numbered |= dict.fromkeys(names, item)
            if id(item) not in self._seen:
                self._seen[id(item)] = item
                self._put_off(place)
            above = above | {id(item)} if is_direct else above
            stack += ((child, above) for child in reversed(place.below(children.direct(item))))

    def _put_off(self, place: _Place) -> None:
        item = place.item
        cls = item if isinstance(item, type) else type(item)
        if id(cls) not in self._of_class:
            self._of_class[id(cls)] = children.class_attributes(cls)
        self._in_data += place.below(children.contained(item, self._of_class[id(cls)]))
        self._in_callables += place.below(children.captured(item), in_callable=True)
        if isinstance(item, set | frozenset):
            self._sets.append(place)

    def _add(self, name: str, tensor: Tensor, is_direct: bool) -> None:
        if self.found.tensors.setdefault(name, tensor) is not tensor:
            raise ValueError(f"get_state_dict: two tensors have the name {name!r}. Rename one")
        if name not in self.found.numbered:  # a number does not say which weight it is
            self._seen[id(tensor)] = tensor
        if not is_direct:
            self.found.indirect.add(name)

    def _enter_set(self, place: _Place) -> None:
        before = len(self.found.tensors)
        for member in place.below(("0", member) for member in list(place.item)):
            if len(self.found.tensors) == before:
                self.run(member, is_direct=False)
                continue
            probe = _Walk()
            probe._seen = self._seen
            probe.run(member, is_direct=False)
            if probe.found.tensors:
                raise TypeError(
                    f"get_state_dict: {place.name or 'the model'} is a set, which has no order "
                    "to name its tensors by. Use a list or a dict"
                )


def _is_apart(place: _Place) -> bool:
    """A cache is no part of its model, nor is the optimizer that a training step closes over."""
    if place.in_callable and isinstance(place.item, Optimizer | LRSchedule):
        return True
    return "_not_in_state_dict" in vars(type(place.item))


def find(model: Any, prefix: str = "") -> Found:
    if children.is_leaf(model):
        return Found()
    walk = _Walk()
    if isinstance(model, types.ModuleType):  # other modules are never entered
        model = {key: value for key, value in vars(model).items() if not key.startswith("__")}
    walk.run(_Place(prefix.rstrip("."), model), is_direct=True)
    first_release.note_missed(walk.found.tensors[name] for name in walk.found.indirect)
    return walk.found


def get_state_dict(model: Any, prefix: str = "") -> dict[str, Tensor]:
    """Each tensor that a model holds, by its dotted name. Two with the same name are an error.

    An optimizer's holds its parameters and all its state, and a schedule's holds its optimizer's.

    >>> list(nn.state.get_state_dict({"layers": [nn.Linear(2, 3)]}))
    ['layers.0.weight', 'layers.0.bias']
    """
    return find(model, prefix).tensors


def get_parameters(model: Any) -> list[Tensor]:
    """Each tensor in a model, once. An optimizer sets aside those that are not to be trained.

    >>> [tensor.shape for tensor in nn.state.get_parameters(nn.Linear(2, 3))]
    [(3, 2), (3,)]
    """
    return list({id(tensor): tensor for tensor in get_state_dict(model).values()}.values())
