"""Notice when a jitted function would no longer see what it saw when it was traced.

Before a trace we walk what the function can reach: its arguments, closure and globals, and the
attributes and items of those. A replay then checks each link on a path to a tensor that the trace
used, so `layer.weight = new` causes a new trace. It also checks whatever lies on a path that the
code names, such as a global rate or `self.layers[0]`. What it does not name, such as a step counter
beside the model, may change freely.
"""

from __future__ import annotations

import functools
import types
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from operator import call, getitem, is_
from typing import Any, TypeAlias

import numpy as np

from tinygrad.engine.cell import Cell
from tinygrad.engine.trees import PLAIN, leaves
from tinygrad.uop.symbol import Symbol, pin

MAX_OBJECTS = 20_000
MAX_ITEMS = 2_000  # a longer container holds data, not a model
MAX_COMPARED_BYTES = 1 << 20  # of a NumPy array; a larger one is checked only for being rebound

Getter: TypeAlias = "functools.partial[Any]"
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


def _entry(namespace: dict[str, Any], name: str) -> Getter:
    return functools.partial(dict.get, namespace, name, None)


def _item(container: Any, key: object, length: int) -> object:
    """A container that has grown or shrunk counts as changed throughout."""
    if len(container) != length:
        return _MISSING
    return container.get(key, _MISSING) if isinstance(container, dict) else container[key]


def _parts(owner: object, names: Iterable[str]) -> Iterator[Link]:
    """Attributes that any call of `owner` reads."""
    return ((None, get) for _, get in _attributes(owner, (n for n in names if hasattr(owner, n))))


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
        self._links_from: dict[int, list[tuple[Link, object]]] = defaultdict(list)
        self._seen = {id(function), id(arguments)}
        queue, roots = [function, arguments], [function, arguments]
        while queue:
            queue = [child for owner in queue for child in self._visit(owner)]
            for name in self._named & self._methods.keys():
                roots += self._methods[name]
                queue += self._methods.pop(name)
        self.roots = roots
        self._readable = list(self._named_links(roots))

    def links_from(self, owner: object) -> list[tuple[Getter, object]]:
        return [(get, child) for (_, get), child in self._links_from.get(id(owner), ())]

    def _visit(self, owner: object) -> Iterator[object]:
        """Note the links from one object, and give the new objects among their ends."""
        for name, get in self._links(owner):
            child = get()
            if isinstance(child, types.ModuleType):
                continue
            self._links_from[id(owner)].append(((name, get), child))
            if not (_is_plain(child) or isinstance(child, np.ndarray)):
                self._links_to[id(child)].append((owner, get, child))
                is_new = id(child) not in self._seen and len(self._seen) < MAX_OBJECTS
                if is_new and not isinstance(child, Cell):
                    self._seen.add(id(child))
                    yield child

    def _named_links(self, roots: list[object]) -> Iterator[tuple[Getter, object]]:
        """The links that the code can follow by the names in it, with their present ends."""
        stack = [id(root) for root in roots]
        seen = set(stack)
        while stack:
            for (name, get), child in self._links_from.get(stack.pop(), ()):
                if (name is None or name in self._named) and not isinstance(child, Cell):
                    yield get, child
                    if id(child) not in seen:
                        seen.add(id(child))
                        stack.append(id(child))

    def _links(self, owner: Any) -> Iterator[Link]:
        if isinstance(owner, types.FunctionType):
            self._named |= (names := _names(owner.__code__))
            if owner.__globals__ is self._home:
                yield from (
                    (None, functools.partial(_contents, c)) for c in owner.__closure__ or ()
                )
                yield from ((None, _entry(self._home, n)) for n in names & self._home.keys())
            yield from _parts(owner, ("__wrapped__", "__defaults__", "_rule"))
        elif isinstance(owner, types.MethodType | functools.partial):
            yield from _parts(owner, ("__self__", "__func__", "func", "args", "keywords"))
        elif isinstance(owner, dict | list | tuple):
            size = len(owner) * (len(owner) <= MAX_ITEMS)
            keys = list(owner)[:size] if isinstance(owner, dict) else range(size)
            yield from ((None, functools.partial(_item, owner, key, size)) for key in keys)
            if not isinstance(owner, tuple):
                yield None, functools.partial(len, owner)
        elif isinstance(owner, type):
            yield from self._class_links(owner)
        elif type(owner).__module__.startswith("tinygrad.engine"):  # another jitted function
            yield from _parts(owner, ("__wrapped__", "_instance"))
        else:
            if isinstance(state := getattr(owner, "__dict__", None), dict):
                yield from ((name, _entry(state, name)) for name in list(state))
            slots = (vars(cls).items() for cls in type(owner).__mro__ if cls.__flags__ & _HEAP_TYPE)
            yield from _attributes(
                owner, (n for s in slots for n, v in s if isinstance(v, types.MemberDescriptorType))
            )
            yield None, functools.partial(type, owner)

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
        for _, value in self._readable if Symbol.in_use else ():
            for leaf in leaves(value) if _is_plain(value) else ():
                pin(leaf)

    def guards(self, used: Iterable[Cell]) -> Guards:
        """What the body itself changed, such as a counter or a log, is no reason to trace again.

        A flag that it set is, since it may take another path the next time.
        """
        links, stack = [], [id(cell) for cell in used]
        seen = set(stack)
        while stack:
            for owner, get, child in self._links_to.get(stack.pop(), ()):
                links.append((get, child))
                if id(owner) not in seen:
                    seen.add(id(owner))
                    stack.append(id(owner))
        values = [
            (get, before)
            for get, before in self._readable
            if _is_same(get(), before) or before is None or isinstance(before, bool)
        ]
        return Guards(links, values)


def _is_same(now: object, before: object) -> bool:
    return now is before or (type(now) is type(before) and _is_plain(now) and now == before)


def _plain_reads(get: Getter, end: object) -> Iterator[tuple[Any, ...]]:
    """The same check by built-in functions: each with what it should give, and its operands."""
    owner = get.args[0]
    if get.func in (type, len):
        yield get.func, end, owner
    elif get.func in (_item, dict.get) and type(owner) in (dict, list, tuple):
        yield getitem, end, owner, get.args[1]
        if get.func is _item:
            yield len, get.args[2], owner
    else:
        yield call, end, get


class Guards:
    def __init__(
        self, links: list[tuple[Getter, object]], values: list[tuple[Getter, object]]
    ) -> None:
        checked = {get for get, _ in links}
        self._links, self._values = links, [pair for pair in values if pair[0] not in checked]
        arrays = (value for _, value in values if isinstance(value, np.ndarray))
        self._arrays = [(a, a.tobytes()) for a in arrays if a.nbytes <= MAX_COMPARED_BYTES]
        # A model has a thousand links, so they are laid out in columns, which `map` reads quickly.
        rows: dict[Callable[..., object], dict[Hashable, tuple[object, ...]]] = defaultdict(dict)
        for get, end in self._links + self._values:
            for read, *row in _plain_reads(get, end):
                rows[read][tuple(map(id, row))] = tuple(row)
        self._sizes = list(zip(*rows.pop(len, {}).values(), strict=True))
        columns = {read: list(zip(*own.values(), strict=True)) for read, own in rows.items()}
        self._tables = [(read, ends, operands) for read, (ends, *operands) in columns.items()]

    def links_hold(self) -> bool:
        return all(get() is child for get, child in self._links)

    def hold(self) -> bool:
        try:
            are_identical = not self._sizes or tuple(map(len, self._sizes[1])) == self._sizes[0]
            for read, ends, operands in self._tables:
                are_identical = are_identical and all(map(is_, map(read, *operands), ends))
        except LookupError:
            are_identical = False
        if not (are_identical or self._are_equal()):
            return False
        return not self._arrays or all(a.tobytes() == contents for a, contents in self._arrays)

    def broken(self) -> list[tuple[Getter, object]]:
        """The links that keep `hold` from being true, each with the end that it had."""
        edited = {id(array) for array, contents in self._arrays if array.tobytes() != contents}
        links = self._links + self._values
        return [(get, end) for get, end in links if not _is_same(get(), end) or id(end) in edited]

    def _are_equal(self) -> bool:
        """A number or a text may have been replaced by an equal one."""
        return all(_is_same(get(), value) for get, value in self._values) and self.links_hold()
