"""Small functions on lists and objects that model files import from `helpers`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

T = TypeVar("T")
H = TypeVar("H", bound=Hashable)


def get_child(obj: Any, key: str) -> Any:
    """What a name of a state dict leads to, through attributes, indices and keys.

    >>> get_child({"layers": [nn.Linear(2, 3)]}, "layers.0.weight").shape
    (3, 2)
    """
    for part in key.split("."):
        if isinstance(obj, Mapping):
            obj = obj[int(part) if part.isdecimal() and part not in obj else part]
        else:
            obj = (
                obj[int(part)]
                if part.isdecimal() and not hasattr(obj, part)
                else getattr(obj, part)
            )
    return obj


def flatten(lists: Iterable[Iterable[T]]) -> list[T]:
    """Join one level of lists.

    >>> flatten([[1, 2], [[3]]])
    [1, 2, [3]]
    """
    return [item for items in lists for item in items]


def partition(items: Iterable[T], test: Callable[[T], object]) -> tuple[list[T], list[T]]:
    """The items that pass, and those that fail.

    >>> partition(range(5), lambda n: n % 2)
    ([1, 3], [0, 2, 4])
    """
    parts: tuple[list[T], list[T]] = [], []
    for item in items:
        parts[not test(item)].append(item)
    return parts


def dedup(items: Iterable[H]) -> list[H]:
    """The first of each item, in order. Tensors count as the same only if they are one object.

    >>> dedup([2, 1, 2])
    [2, 1]
    """
    return list(dict.fromkeys(items))


def argfix(*sizes: Any) -> tuple[Any, ...]:
    """One tuple from either spelling of a shape.

    >>> argfix(2, 3), argfix([2, 3])
    ((2, 3), (2, 3))
    """
    if not (sizes and isinstance(sizes[0], Sequence)) or isinstance(sizes[0], str):
        return sizes
    if sizes[1:]:
        raise ValueError(f"argfix: expected sizes or one list of them, not {sizes}")
    return tuple(sizes[0])


def round_up(n: int, multiple: int) -> int:
    """The least multiple that is not below `n`.

    >>> round_up(10, 4)
    12
    """
    return (n + multiple - 1) // multiple * multiple
