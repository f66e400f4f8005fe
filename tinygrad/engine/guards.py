"""Notice when a jitted function would no longer see what it saw when it was traced.

Before a trace we walk what the function can reach: its arguments, closure and globals, and the
attributes and items of those. A replay then checks each link on a path to a tensor that the trace
used, so `layer.weight = new` causes a new trace. It also checks the plain values that the code
names, such as a global rate or `self.temperature`. Values that it does not name, such as a step
counter beside the model, may change freely.
"""

from __future__ import annotations

import functools
import types
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from tinygrad.engine.cell import Cell
from tinygrad.engine.trees import PLAIN, leaves
from tinygrad.uop.symbol import Symbol, pin

MAX_OBJECTS = 20_000
MAX_ITEMS = 2_000  # a longer container holds data, not a model
MAX_COMPARED_BYTES = 1 << 20  # of a NumPy array; a larger one is checked only for being rebound

Getter = Callable[[], object]
Link = tuple[str | None, Getter]  # the name that code needs to read it, or None if it surely does
_MISSING = object()
_HEAP_TYPE = 1 << 9  # the flag of a class that is written in Python


@functools.lru_cache(maxsize=1024)
def _names(code: types.CodeType) -> frozenset[str]:
    nested = (_names(c) for c in code.co_consts if isinstance(c, types.CodeType))
    strings = (c for c in code.co_consts if isinstance(c, str))
    return frozenset(code.co_names).union(strings, *nested)


def _contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _item(container: Any, key: object, length: int) -> object:
    """A container that has grown or shrunk counts as changed throughout."""
    if len(container) != length:
        return _MISSING
    return container.get(key, _MISSING) if isinstance(container, dict) else container[key]


def _attributes(owner: object, names: Iterable[str]) -> Iterator[Link]:
    return ((name, functools.partial(getattr, owner, name, _MISSING)) for name in names)


def _is_plain(value: object) -> bool:
    return isinstance(value, PLAIN) or (
        type(value) is tuple and all(isinstance(item, PLAIN) for item in value)
    )


def _innermost(function: Any) -> object:
    for name in ("__wrapped__", "__func__", "func"):
        if (inner := getattr(function, name, None)) is not None:
            return _innermost(inner)
    return function


class Reach:
    """The links between the objects that a function can see."""

    def __init__(self, function: object, arguments: object) -> None:
        self._home = getattr(_innermost(function), "__globals__", {})
        self._named = {"__call__"}
        self._methods: dict[str, list[object]] = defaultdict(list)  # seen, but not yet named
        self._links_to: dict[int, list[tuple[object, Getter, object]]] = defaultdict(list)
        self._values: list[Link] = []
        self._seen = {id(function), id(arguments)}
        queue = [function, arguments]
        while queue:
            queue = [child for owner in queue for child in self._visit(owner)]
            for name in self._named & self._methods.keys():
                queue += self._methods.pop(name)

    def _visit(self, owner: object) -> Iterator[object]:
        """Note the links from one object, and give the new objects among their ends."""
        for name, get in self._links(owner):
            child = get()
            if _is_plain(child) or isinstance(child, np.ndarray):
                self._values.append((name, get))
            elif not isinstance(child, types.ModuleType) and len(self._seen) < MAX_OBJECTS:
                self._links_to[id(child)].append((owner, get, child))
                if id(child) not in self._seen and not isinstance(child, Cell):
                    self._seen.add(id(child))
                    yield child

    def _links(self, owner: Any) -> Iterator[Link]:
        if isinstance(owner, types.FunctionType):
            self._named |= (names := _names(owner.__code__))
            if owner.__globals__ is self._home:
                yield from (
                    (None, functools.partial(_contents, c)) for c in owner.__closure__ or ()
                )
                yield from (
                    (None, functools.partial(self._home.get, n)) for n in names & self._home.keys()
                )
            yield from _attributes(owner, ("__wrapped__", "__defaults__"))
        elif isinstance(owner, types.MethodType | functools.partial):
            yield from _attributes(owner, ("__self__", "__func__", "func", "args", "keywords"))
        elif isinstance(owner, dict | list | tuple):
            size = len(owner) * (len(owner) <= MAX_ITEMS)
            keys = list(owner)[:size] if isinstance(owner, dict) else range(size)
            yield from ((f"{key}", functools.partial(_item, owner, key, size)) for key in keys)
        elif isinstance(owner, type):
            yield from self._class_links(owner)
        elif type(owner).__module__.startswith("tinygrad.engine"):  # another jitted function
            yield from _attributes(owner, ("__wrapped__", "_instance"))
        else:
            if isinstance(state := getattr(owner, "__dict__", None), dict):
                yield from ((name, functools.partial(state.get, name)) for name in list(state))
            slots = (vars(cls).items() for cls in type(owner).__mro__ if cls.__flags__ & _HEAP_TYPE)
            yield from _attributes(
                owner, (n for s in slots for n, v in s if isinstance(v, types.MemberDescriptorType))
            )
            yield "__class__", functools.partial(type, owner)

    def _class_links(self, cls: type) -> Iterator[Link]:
        """A method is walked only once some code that may run names it."""
        if not cls.__flags__ & _HEAP_TYPE or issubclass(cls, Cell):
            return
        for name, member in [item for base in cls.__mro__[:-1] for item in vars(base).items()]:
            function = _innermost(member.fget if isinstance(member, property) else member)
            if isinstance(function, types.FunctionType):
                self._methods[name].append(function)
            elif not name.startswith("_") and not hasattr(member, "__get__"):
                yield from _attributes(cls, [name])

    def pin_symbols(self) -> None:
        """A symbol that is no argument keeps its value, even if an argument now shares it."""
        for _, get in self._values if Symbol.in_use else ():
            for leaf in leaves(get()):
                pin(leaf)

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
            links, [get for name, get in self._values if name is None or name in self._named]
        )


class Guards:
    def __init__(self, links: list[tuple[Getter, object]], getters: list[Getter]) -> None:
        self._links, self._values = links, [(get, get()) for get in getters]
        arrays = (value for _, value in self._values if isinstance(value, np.ndarray))
        self._arrays = [(a, a.tobytes()) for a in arrays if a.nbytes <= MAX_COMPARED_BYTES]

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
        return all(array.tobytes() == contents for array, contents in self._arrays)
