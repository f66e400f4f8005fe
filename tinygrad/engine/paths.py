"""Names such as `model.layers[0].weight` for the links and objects that a jitted function sees."""

from __future__ import annotations

import reprlib
import types
from collections import deque
from collections.abc import Hashable
from typing import Any

from tinygrad.engine.guards import Getter, Reach


class Paths:
    """The shortest path to each. An argument or an instance goes by the name of its class."""

    def __init__(self, reach: Reach) -> None:
        self._objects = {id(root): "" for root in reach.roots}
        self._links: dict[Hashable, str] = {}
        queue = deque(reach.roots)
        while queue:
            owner = queue.popleft()
            for get, child in reach.links_from(owner):
                name = _step(self._objects[id(owner)], owner, get, child)
                self._links.setdefault(_identity(get), name)
                if id(child) not in self._objects:
                    self._objects[id(child)] = name
                    queue.append(child)

    def of_object(self, value: object) -> str | None:
        return self._objects.get(id(value))

    def of_link(self, get: Getter) -> str | None:
        """`get` may be from an earlier walk. None if its owner is now out of reach."""
        if name := self._links.get(_identity(get)):
            return name
        owner = self.of_object(get.args[0])
        return owner and f"an item of {owner}"

    def lengths(self, get: Getter, before: Any) -> tuple[str | None, int, int] | None:
        """If the link is into a container that has grown or shrunk: its name and both lengths."""
        container = get.args[0]
        then = before if get.func is len else get.args[2] if _is_item(get) else None
        if then is None or then == len(container):
            return None
        return self.of_object(container), then, len(container)


def _is_item(get: Getter) -> bool:
    return len(get.args) == 3 and get.func not in (getattr, dict.get)


def _identity(get: Getter) -> Hashable:
    return get.func, id(get.args[0]), *get.args[1:2]


def _step(path: str, owner: object, get: Getter, child: object) -> str:
    if isinstance(owner, types.FunctionType):
        if get.func is dict.get:
            return f"global {get.args[1]}"
        for name, cell in zip(owner.__code__.co_freevars, owner.__closure__ or (), strict=True):
            if cell is get.args[0]:
                return name
    if not path:
        return type(child).__name__
    if get.func in (len, type):
        return f"{get.func.__name__}({path})"
    return f"{path}[{reprlib.repr(get.args[1])}]" if _is_item(get) else f"{path}.{get.args[1]}"
