"""A guard is one read of Python state, with what it gave when the body was traced."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from operator import is_
from typing import Any

import numpy as np

MISSING = object()
MIN_TABLE_ROWS = 8  # fewer reads by one function cost less one by one

_BY_VALUE = (int, str, bytes, range, np.dtype)
_BY_DIGITS = (float, complex, np.generic)  # 0.0 equals -0.0, and NaN does not equal itself


class Aspect(Enum):
    BINDING = auto()  # the object that a name or a key leads to
    LENGTH = auto()
    CONTENTS = auto()  # a snapshot, which each read makes anew
    ABSENCE = auto()  # that some names are not among an object's attributes


def is_same(now: Any, before: Any) -> bool:
    """Whether code could take one for the other. Mutable objects count by their identity."""
    if now is before:
        return True
    kind = type(before)
    if type(now) is not kind:
        return False
    if kind is tuple:
        return len(now) == len(before) and (
            all(map(is_, now, before)) or all(map(is_same, now, before))
        )
    if kind.__module__.partition(".")[0] not in ("builtins", "numpy"):
        return False
    if issubclass(kind, _BY_DIGITS):
        return bool(np.asarray(now).tobytes() == np.asarray(before).tobytes())
    return issubclass(kind, _BY_VALUE) and bool(now == before)


@dataclass(slots=True)
class Guard:
    read: Callable[..., object]
    operands: tuple[Any, ...]
    expected: Any
    aspect: Aspect
    name: str  # as the code would spell it, such as `model.layers[0].weight`
    line: str  # where the body last wrote it, or else first read it

    def now(self) -> Any:
        try:
            return self.read(*self.operands)
        except (AttributeError, LookupError, ValueError):
            return MISSING

    def holds(self) -> bool:
        return is_same(self.now(), self.expected)


class Guards:
    """All that must be as it was for a replay.

    `identities` are those of the tensors that the body can tell from any other, since it reaches
    them by a name. An argument must be the same one of them as in the trace, or again none.
    """

    def __init__(
        self, guards: Sequence[Guard], identities: Collection[int], arguments: Sequence[object]
    ) -> None:
        self._all = guards
        self._identities = frozenset(identities)
        self._known_arguments = self._known(arguments)
        self._snapshots = [guard for guard in guards if guard.aspect is Aspect.CONTENTS]
        # A model has a thousand guards, so they are laid out in columns, which `map` reads quickly.
        groups: dict[tuple[Callable[..., object], int], list[Guard]] = defaultdict(list)
        for guard in guards:
            if guard.aspect is not Aspect.CONTENTS:
                groups[guard.read, len(guard.operands)].append(guard)
        self._tables: list[tuple[Callable[..., object], list[Any], list[Any]]] = [
            (read, [g.expected for g in rows], [*zip(*(g.operands for g in rows), strict=True)])
            for (read, _), rows in groups.items()
            if len(rows) >= MIN_TABLE_ROWS
        ]
        rest = [g for rows in groups.values() if len(rows) < MIN_TABLE_ROWS for g in rows]
        self._rest = [(functools.partial(g.read, *g.operands), g.expected) for g in rest]

    def _known(self, arguments: Sequence[object]) -> list[tuple[int, object]]:
        return [(n, x) for n, x in enumerate(arguments) if id(x) in self._identities]

    def suit(self, arguments: Sequence[object]) -> bool:
        if not self._known_arguments:
            return self._identities.isdisjoint(map(id, arguments))
        return is_same(tuple(self._known(arguments)), tuple(self._known_arguments))

    def hold(self, arguments: Sequence[object]) -> bool:
        if self._identities and not self.suit(arguments):
            return False
        try:
            for read_one, value in self._rest:
                if read_one() is not value:
                    return self.are_intact()  # a number may have been replaced by an equal one
            for read, expected, operands in self._tables:
                if not all(map(is_, map(read, *operands), expected)):
                    return self.are_intact()
        except (AttributeError, LookupError, ValueError):
            return False
        return not self._snapshots or all(map(Guard.holds, self._snapshots))

    def are_intact(self) -> bool:
        return all(map(Guard.holds, self._all))

    def broken(self) -> list[Guard]:
        return [guard for guard in self._all if not guard.holds()]
