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


def _children(tree: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(tree, tuple | list):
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
    if isinstance(tree, slice):
        return slice, describe((tree.start, tree.stop, tree.step), describe_leaf)
    if isinstance(tree, set | frozenset):
        return type(tree), frozenset(tree)
    if (children := _children(tree)) is not None:
        return type(tree), *((name, describe(child, describe_leaf)) for name, child in children)
    return Identity(tree)


def leaves(tree: Any) -> list[Any]:
    children = _children(tree)
    return [tree] if children is None else [leaf for _, child in children for leaf in leaves(child)]


def map_leaves(tree: Any, change: Callable[[Any], Any], always_copy: bool = False) -> Any:
    """A container in which nothing changes is given back as it is, unless `always_copy`."""
    if (children := _children(tree)) is None:
        return change(tree)
    new = [(name, map_leaves(child, change, always_copy)) for name, child in children]
    if not always_copy and all(a is b for (_, a), (_, b) in zip(children, new, strict=True)):
        return tree
    if isinstance(tree, tuple):
        return getattr(type(tree), "_make", type(tree))(child for _, child in new)
    result = copy.copy(tree)
    for name, child in new:
        if isinstance(result, list | dict):
            result[name] = child
        else:
            object.__setattr__(result, name, child)
    return result
