"""Make a pattern of what a jitted body returned, from which each replay makes the same again.

What the body made is made anew, so that a caller may change it. What it only handed on, from its
arguments or from outside, is handed on again.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Container
from typing import Any

import numpy as np

from tinygrad.engine import trees
from tinygrad.engine.cell import Cell
from tinygrad.engine.obstacle import Obstacle


class _Late:
    """A leaf that each call works out from its arguments."""

    def __init__(self, get: Callable[[Any], object]) -> None:
        self.get = get


class Pattern:
    """Raises `Obstacle` for a result that cannot be made again."""

    def __init__(self, result: Any, arguments: Any, outside: Container[object]) -> None:
        self._given = {id(x): n for n, x in enumerate(trees.described_in(arguments))}
        self._outside = outside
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


def tensors_in(result: Any) -> list[Cell]:
    return [x for x in trees.described_in(result) if isinstance(x, Cell)]


def complete(result: Any, arguments: Any) -> Any:
    return trees.map_leaves(result, lambda x: x.get(arguments) if type(x) is _Late else x)
