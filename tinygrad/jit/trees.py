"""Take apart the arguments and results of a jitted function, and put them together again."""

from __future__ import annotations

import copy
import dataclasses
import enum
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from tinygrad.dtype import DType
from tinygrad.lazy.cell import Cell
from tinygrad.uop.symbol import Symbol

# Describing more than this on each call would cost more than a small step.
MAX_DESCRIBED_ITEMS = 4096
MAX_DESCRIBED_BYTES = 1 << 18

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


def is_described(value: Any) -> bool:
    """Whether an argument counts by its contents. Any other counts by its identity.

    What the body reads in those, such as one batch of a data set, is left to the guards.
    """
    if type(value) is np.ndarray:
        return value.nbytes <= MAX_DESCRIBED_BYTES and not value.dtype.hasobject
    if isinstance(value, tuple | list | dict) or type(value) in (set, frozenset, bytearray):
        return len(value) <= MAX_DESCRIBED_ITEMS
    return type(value) is slice or (dataclasses.is_dataclass(value) and not isinstance(value, type))


def parts_of(tree: Any) -> list[tuple[Any, Any]]:
    """The children of what is described, and all else that it holds."""
    if type(tree) is slice:
        return list(enumerate((tree.start, tree.stop, tree.step)))
    if isinstance(tree, set | frozenset):
        return list(enumerate(tree))
    if (children := children_of(tree)) is None:
        return []
    if isinstance(tree, dict):
        children += [(None, key) for key in tree if not isinstance(key, str)]
        children += [(None, tree.default_factory)] if isinstance(tree, defaultdict) else []
    return children + extras_of(tree)


def extras_of(tree: Any) -> list[tuple[str, Any]]:
    """The attributes of a container, and those of a dataclass that are not fields."""
    fields = getattr(tree, "__dataclass_fields__", ())
    return [pair for pair in getattr(tree, "__dict__", {}).items() if pair[0] not in fields]


def describe(tree: Any, describe_leaf: Callable[[Cell | Symbol], Hashable]) -> Hashable:
    """A key that differs wherever a function could tell two arguments apart."""
    if isinstance(tree, (Cell, Symbol)):
        return describe_leaf(tree)
    if type(tree) is tuple and len(tree) <= MAX_DESCRIBED_ITEMS:
        return tuple([describe(item, describe_leaf) for item in tree])
    if isinstance(tree, PLAIN):  # 1, 1.0 and True are equal, and so are 0.0 and -0.0
        if isinstance(tree, np.generic):
            return id(type(tree)), tree.tobytes()
        return id(type(tree)), repr(tree) if isinstance(tree, float | complex) else tree
    if not is_described(tree):
        return Identity(tree)
    if isinstance(tree, np.ndarray):
        return np.ndarray, tree.dtype, tree.shape, tree.tobytes()
    if isinstance(tree, bytearray):
        return bytearray, bytes(tree)
    return type(tree), *((name, describe(part, describe_leaf)) for name, part in parts_of(tree))


def described_in(tree: Any) -> list[Any]:
    """`tree` and all within it, as far as `describe` looks, in an order that its key fixes."""
    found, stack = [], [tree]
    while stack:
        found.append(value := stack.pop())
        stack += [part for _, part in parts_of(value)] if is_described(value) else []
    return found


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
    return rebuilt(tree, new)


def rebuilt(tree: Any, children: list[tuple[Any, Any]]) -> Any:
    """A copy of a container, with other children."""
    if isinstance(tree, tuple):
        return getattr(type(tree), "_make", type(tree))(child for _, child in children)
    result = copy.copy(tree)
    for name, child in children:
        if isinstance(result, list | dict):
            result[name] = child
        else:
            object.__setattr__(result, name, child)
    return result
