"""Make a pattern of what a jitted body returned, from which each replay makes the same again.

What the body made is made anew, so that a caller may change it. What it only handed on, from its
arguments or from outside, is handed on again.
"""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from tinygrad.jit import trees
from tinygrad.jit.guards.purity import Role, class_role, is_native
from tinygrad.jit.obstacle import Obstacle
from tinygrad.lazy.cell import Cell


class _Late:
    """A leaf that each call works out from its arguments."""

    def __init__(self, get: Callable[[Any], object]) -> None:
        self.get = get


@dataclass
class _Instance:
    """Stands for a new object that is nothing but its attributes, or for a deque."""

    blank: Callable[[], Any]
    attributes: dict[str, Any]
    items: list[Any]

    def made(self) -> object:
        instance = self.blank()
        if self.items:
            instance.extend(self.items)
        if self.attributes:
            vars(instance).update(self.attributes)
        return instance


def _as_instance(value: Any) -> _Instance | None:
    kind = type(value)
    if kind is deque:
        return _Instance(partial(deque, maxlen=value.maxlen), {}, list(value))
    if kind is SimpleNamespace:
        return _Instance(kind, dict(vars(value)), [])
    is_python = not any(map(is_native, kind.__mro__[:-1])) and class_role(kind) is Role.FOLLOWED
    if not is_python or kind is object or hasattr(kind, "__del__") or isinstance(value, Cell):
        return None
    has_slots = any(vars(base).get("__slots__") for base in kind.__mro__)
    if has_slots or not hasattr(value, "__dict__"):
        return None
    return _Instance(partial(object.__new__, kind), dict(vars(value)), [])


class Pattern:
    """Raises `Obstacle` for a result that cannot be made again."""

    def __init__(self, result: Any, arguments: Any, outside: Container[object]) -> None:
        self._given = {id(x): n for n, x in enumerate(trees.described_in(arguments))}
        self._outside, self._instances = outside, set[int]()
        self.is_complete = True  # whether the tensors are all that a replay has to fill in
        self.tree = self._of(result)

    def _late(self, get: Callable[[Any], object]) -> _Late:
        self.is_complete = False
        return _Late(get)

    def _of(self, value: Any) -> Any:
        if isinstance(value, Cell):
            if value not in self._outside and id(value) not in self._given:
                self._check_shared(value, _users_attributes(value))
            return value
        if isinstance(value, trees.PLAIN):
            return value
        if value in self._outside:
            return self._late(lambda arguments: value)
        if (number := self._given.get(id(value))) is not None:
            return self._late(lambda arguments: trees.described_in(arguments)[number])
        if (children := trees.children_of(value)) is not None:
            self._check_shared(value, [x for _, x in trees.parts_of(value)[len(children) :]])
            return trees.rebuilt(value, [(name, self._of(child)) for name, child in children])
        if id(value) not in self._instances and (instance := _as_instance(value)):
            self._instances.add(id(value))  # one that comes twice would become two
            self.is_complete = False
            return _Instance(
                instance.blank, self._of(instance.attributes), self._of(instance.items)
            )
        if type(value) in (set, frozenset, slice, bytearray) or _is_own_array(value):
            self._check_shared(value, [part for _, part in trees.parts_of(value)])
            kept = copy.copy(value)
            return self._late(lambda arguments: copy.copy(kept))
        raise _cannot_make(value)

    def _check_shared(self, value: object, parts: list[Any]) -> None:
        """Each copy of `value` would refer to these same parts."""
        for part in parts:
            if isinstance(value, Cell) or not (_is_constant(part) or part in self._outside):
                raise _cannot_make(value)


def _is_constant(value: object) -> bool:
    return all(map(_is_constant, value)) if type(value) is tuple else isinstance(value, trees.PLAIN)


def _users_attributes(tensor: Cell) -> list[object]:
    return [value for name, value in vars(tensor).items() if not name.startswith("_")]


def _is_own_array(value: object) -> bool:
    return type(value) is np.ndarray and value.base is None and not value.dtype.hasobject


def _cannot_make(value: object) -> Obstacle:
    kind = "tensor with attributes" if isinstance(value, Cell) else type(value).__name__
    return Obstacle(
        f"returns a new {kind}, which a replay cannot make",
        "Return tensors, in tuples, lists, dicts or dataclasses",
    )


def complete(result: Any, arguments: Any) -> Any:
    if (children := trees.children_of(result)) is None:
        return result.get(arguments) if type(result) is _Late else result
    filled = trees.rebuilt(result, [(name, complete(x, arguments)) for name, x in children])
    return filled.made() if type(filled) is _Instance else filled


def tensors_in(result: Any, outside: Container[object]) -> list[Cell]:
    found, seen = trees.described_in(result), set()
    for value in found:  # it grows on the way
        if value not in outside and id(value) not in seen and (instance := _as_instance(value)):
            seen.add(id(value))
            found += trees.described_in((instance.attributes, instance.items))
    return [x for x in found if isinstance(x, Cell)]
