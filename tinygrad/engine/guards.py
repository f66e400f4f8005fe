"""Notice when a jitted function would no longer reach the objects that it reached when traced.

Before a trace we walk what the function can see: its arguments, closure and globals, and the
attributes and items of those. A replay then checks each link on a path to a tensor that the trace
used, so `layer.weight = new` causes a new trace. It also checks the plain values that the
function's own code names, such as a global learning rate or `self.temperature`.
"""

from __future__ import annotations

import functools
import types
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tinygrad.engine.cell import Cell
from tinygrad.engine.trees import PLAIN

MAX_OBJECTS = 20_000
MAX_ITEMS = 2_000  # a longer container holds data, not a model

Getter = Callable[[], object]
_MISSING = object()


def _names(code: types.CodeType) -> set[str]:
    nested = (_names(c) for c in code.co_consts if isinstance(c, types.CodeType))
    return {*code.co_names, *(c for c in code.co_consts if isinstance(c, str))}.union(*nested)


def _contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


class Reach:
    """The links between the objects that a function can see."""

    def __init__(self, function: object, arguments: object) -> None:
        self._home = getattr(_innermost(function), "__globals__", None)
        self._named: set[str] = set()
        self._links_to: dict[int, list[tuple[object, Getter, object]]] = defaultdict(list)
        self._plain: list[tuple[str | None, Getter]] = []
        queue, seen = [function, arguments], {id(function), id(arguments)}
        for owner in queue:
            for name, get in self._links(owner):
                child = get()
                if _is_plain(child):
                    self._plain.append((name, get))
                elif not isinstance(child, types.ModuleType | type) and len(seen) < MAX_OBJECTS:
                    self._links_to[id(child)].append((owner, get, child))
                    if id(child) not in seen and not isinstance(child, Cell):
                        seen.add(id(child))
                        queue.append(child)

    def _links(self, owner: Any) -> Iterator[tuple[str | None, Getter]]:
        """Each link, with the name that code must mention to read it, or None if it surely does."""
        if isinstance(owner, types.FunctionType):
            if owner.__globals__ is self._home:
                self._named |= (names := _names(owner.__code__))
                yield from (
                    (None, functools.partial(_contents, c)) for c in owner.__closure__ or ()
                )
                yield from (
                    (None, functools.partial(self._home.get, n)) for n in names if n in self._home
                )
            yield from self._attributes(owner, ("__wrapped__", "__defaults__"))
        elif isinstance(owner, types.MethodType | functools.partial):
            yield from self._attributes(owner, ("__self__", "__func__", "func", "args", "keywords"))
        elif isinstance(owner, dict | list | tuple):
            if len(owner) <= MAX_ITEMS:
                keys = list(owner) if isinstance(owner, dict) else range(len(owner))
                yield from ((f"{k}", functools.partial(_item, owner, k, len(owner))) for k in keys)
        elif isinstance(getattr(owner, "__dict__", None), dict):
            yield from (
                (name, functools.partial(vars(owner).get, name)) for name in list(vars(owner))
            )

    @staticmethod
    def _attributes(owner: object, names: Iterable[str]) -> Iterator[tuple[str, Getter]]:
        return ((n, functools.partial(getattr, owner, n, None)) for n in names if hasattr(owner, n))

    def guards(self, used: Iterable[Cell]) -> Guards:
        """Plain values are read now, after the trace, so a counter in the body is no change."""
        links, stack = [], [id(cell) for cell in used]
        seen = set(stack)
        while stack:
            for owner, get, child in self._links_to.get(stack.pop(), ()):
                links.append((get, child))
                if id(owner) not in seen:
                    seen.add(id(owner))
                    stack.append(id(owner))
        return Guards(
            links,
            [(get, get()) for name, get in self._plain if name is None or name in self._named],
        )


def _innermost(function: Any) -> object:
    while inner := next(
        filter(None, (getattr(function, n, None) for n in ("__wrapped__", "__func__", "func"))),
        None,
    ):
        function = inner
    return function


def _item(container: Any, key: object, length: int) -> object:
    """A container that has grown or shrunk counts as changed throughout."""
    if len(container) != length:
        return _MISSING
    return container.get(key, _MISSING) if isinstance(container, dict) else container[key]


def _is_plain(value: object) -> bool:
    return isinstance(value, PLAIN) or (
        type(value) is tuple and all(isinstance(v, PLAIN) for v in value)
    )


class Guards:
    def __init__(
        self, links: list[tuple[Getter, object]], values: list[tuple[Getter, object]]
    ) -> None:
        self._links, self._values = links, values

    def hold(self) -> bool:
        for get, child in self._links:
            if get() is not child:
                return False
        for get, value in self._values:
            now = get()
            if now is not value and not (
                type(now) is type(value) and _is_plain(now) and now == value
            ):
                return False
        return True
