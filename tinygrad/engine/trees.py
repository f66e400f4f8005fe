"""Take apart the arguments and results of a jitted function, and put them together again."""

from __future__ import annotations

import copy
import dataclasses
import enum
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from tinygrad.dtype import DType
from tinygrad.engine.cell import Cell
from tinygrad.uop.symbol import Symbol

_NUMBERS = (int, float, complex, np.generic, Symbol)
PLAIN = (*_NUMBERS, str, bytes, type(None), enum.Enum, DType, range, type(...))


class Identity:
    """A key that equals only the key of the very same object."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and other.value is self.value


def children_of(tree: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(tree, (tuple, list)):
        return list(enumerate(tree))
    if isinstance(tree, dict):
        return list(tree.items())
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        return [(field.name, getattr(tree, field.name)) for field in dataclasses.fields(tree)]
    return None


def describe(tree: Any, describe_leaf: Callable[[Cell | Symbol], Hashable]) -> Hashable:
    """A key that differs wherever a function could tell two arguments apart."""
    if isinstance(tree, (Cell, Symbol)):
        return describe_leaf(tree)
    if type(tree) is tuple:
        return tuple([describe(item, describe_leaf) for item in tree])
    if isinstance(tree, PLAIN):  # 1, 1.0 and True are equal, and so are 0.0 and -0.0
        exact: Any = repr(tree) if isinstance(tree, float | complex | np.generic) else tree
        return id(type(tree)), exact
    if isinstance(tree, np.ndarray):
        return np.ndarray, tree.dtype, tree.shape, tree.tobytes()
    if isinstance(tree, bytearray) or hasattr(tree, "__array__"):
        array = np.asarray(tree.detach() if hasattr(tree, "detach") else tree)
        return id(type(tree)), describe(array, describe_leaf)
    if isinstance(tree, slice):
        return slice, describe((tree.start, tree.stop, tree.step), describe_leaf)
    if isinstance(tree, set | frozenset):
        return type(tree), frozenset(tree)
    if (children := children_of(tree)) is not None:
        return type(tree), *((name, describe(child, describe_leaf)) for name, child in children)
    return Identity(tree)


class Substitution:
    """A copy of a tree with some leaves swapped, whose changes can be made to the tree itself."""

    def __init__(self, tree: Any, swaps: dict[int, Any]) -> None:
        self.tree = map_leaves(tree, lambda leaf: swaps.get(id(leaf), leaf))
        self._originals: dict[int, Any] = {}
        self._copies: list[tuple[Any, list[tuple[Any, Any]]]] = []
        stack = [(tree, self.tree)]
        while stack:
            original, twin = stack.pop()
            if twin is not original:
                self._originals[id(twin)] = original
                if (children := children_of(twin)) is not None:
                    self._copies.append((twin, children))
                    pairs = zip(children_of(original) or (), children, strict=True)
                    stack += [(old, new) for (_, old), (_, new) in pairs]

    def write_back(self) -> bool:
        """Says whether any container was changed."""
        changed = False
        for twin, before in self._copies:
            now = children_of(twin) or []
            if [(k, id(x)) for k, x in now] != [(k, id(x)) for k, x in before]:
                changed, original = True, self._originals[id(twin)]
                if isinstance(original, list | dict):
                    original.clear()
                if isinstance(original, list):
                    original.extend(twin)
                _fill(original, [(name, self._restored(child)) for name, child in now])
        return changed

    def _restored(self, tree: Any) -> Any:
        if id(tree) in self._originals:
            return self._originals[id(tree)]
        return map_leaves(tree, lambda leaf: self._originals.get(id(leaf), leaf))


def leaves(tree: Any) -> list[Any]:
    children = children_of(tree)
    return [tree] if children is None else [leaf for _, child in children for leaf in leaves(child)]


def map_leaves(tree: Any, change: Callable[[Any], Any], always_copy: bool = False) -> Any:
    """A container in which nothing changes is given back as it is, unless `always_copy`."""
    if (children := children_of(tree)) is None:
        return change(tree)
    new = [(name, map_leaves(child, change, always_copy)) for name, child in children]
    if not always_copy and all(a is b for (_, a), (_, b) in zip(children, new, strict=True)):
        return tree
    if isinstance(tree, tuple):
        return getattr(type(tree), "_make", type(tree))(child for _, child in new)
    return _fill(copy.copy(tree), new)


def _fill(result: Any, children: list[tuple[Any, Any]]) -> Any:
    for name, child in children:
        if isinstance(result, list | dict):
            result[name] = child
        else:
            object.__setattr__(result, name, child)
    return result
