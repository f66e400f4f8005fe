"""The objects from outside the body that it has reached so far, and a guard for each way there.

Any other object was made by the body, or is an argument that the key of the call describes.
"""

from __future__ import annotations

import contextlib
import reprlib
import sys
import types
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter, getitem
from typing import Any

import numpy as np

from tinygrad.jit.guards import purity
from tinygrad.jit.guards.guard import MISSING, Aspect, Guard, is_same
from tinygrad.jit.guards.purity import PLAIN, Role, words
from tinygrad.jit.obstacle import Obstacle, users_line
from tinygrad.lazy.cell import Cell
from tinygrad.support.setting_views import DEBUG, JIT
from tinygrad.uop.symbol import Symbol, pin

# Checking more than this before each replay would take longer than tracing a small step again.
MAX_ITEMS = 50_000
MAX_BYTES = 16 << 20

# The methods that Python looks up in a class without any code naming them.
_SPECIAL = frozenset(
    name
    for kind in (int, float, list, dict, property, np.ndarray, types.FunctionType)
    for name in dir(kind)
    if name.startswith("__") and callable(getattr(kind, name, None)) and name != "__class__"
) | words(
    "__getattr__ __missing__ __next__ __enter__ __exit__ __length_hint__ __fspath__ __bytes__ "
    "__instancecheck__ __subclasscheck__ __match_args__ __array_interface__ __buffer__"
)

_kind = attrgetter("_node.shape", "_node.dtype", "_node.device")


@dataclass
class _Namespace:
    """The attributes of a class, a module or an instance, and those that were asked for in vain."""

    owner: Any
    entries: Any
    present: frozenset[str]  # when the body first looked
    absent: dict[str, str] = field(default_factory=dict)  # with the line of the lookup


def cell_contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


class State:
    def __init__(self) -> None:
        self.frame: types.FrameType | None = None  # the one that is running
        self.tensors: list[Cell] = []
        self.identities: set[int] = set()  # see `Guards`
        self.methods: dict[types.CodeType, str] = {}  # of the classes reached, with their names
        self._objects: dict[int, tuple[object, str]] = {}
        self._guards: dict[Hashable, Guard] = {}
        self._namespaces: dict[int, _Namespace] = {}
        self._natives: dict[type, bool] = {}
        self._functions: dict[types.CodeType, list[types.FunctionType]] = {}  # not yet run
        self._cells: dict[tuple[str, int], list[types.CellType]] = defaultdict(list)
        self._items = self._bytes = 0
        self._is_writing = False

    def __contains__(self, value: object) -> bool:
        return id(value) in self._objects

    def line(self) -> str:
        return users_line(self.frame)

    def name(self, value: object) -> str:
        known = self._objects.get(id(value))
        return known[1].removeprefix("global ") if known else type(value).__name__

    def rename(self, value: object, name: str) -> None:
        self._objects[id(value)] = value, name

    def names(self) -> dict[int, str]:
        return {id(tensor): self.name(tensor) for tensor in self.tensors}

    def reach(self, value: Any, name: str) -> Any:
        kind = type(value)
        if kind in PLAIN or value is MISSING or id(value) in self._objects:
            return value
        self._objects[id(value)] = value, name
        if issubclass(kind, Cell):
            self.tensors.append(value)
            self.identities.add(id(value))
        elif issubclass(kind, Symbol):  # it keeps its value, even if an argument now shares it
            pin(value)
        elif value is DEBUG or value is JIT:  # the key of a call holds the other settings
            self.guard(value, "value", getattr, (value, "value"), value.key)
        elif kind is types.FunctionType:
            self._functions.setdefault(value.__code__, []).append(value)
        elif kind is types.MethodType:
            self.reach(value.__func__, name)
        elif issubclass(kind, type):
            self._reach_class(value)
        if kind in purity.BOUND_METHODS:
            self.reach(value.__self__, name.rpartition(".")[0] or name)
        if not self.is_fixed(kind):
            self.reach(kind, kind.__name__)
            if not issubclass(kind, Cell):
                self.guard(value, "type", type, (value,), f"type({self.name(value)})")
        return value

    def _reach_class(self, cls: type) -> None:
        if self.is_fixed(cls):
            return
        for base in cls.__bases__:
            self.reach(base, base.__name__)
        if not issubclass(cls, Cell):
            self.guard(cls, "bases", getattr, (cls, "__bases__"), f"{cls.__name__}.__bases__")
        namespace = self._namespace(cls, vars(cls))
        namespace.absent = dict.fromkeys(_SPECIAL - namespace.present, "")
        for name, member in list(vars(cls).items()):
            if type(member) is types.FunctionType:
                self.methods[member.__code__] = name
            if name in _SPECIAL:
                self.own(cls, vars(cls), name)
                if type(member) in (staticmethod, classmethod):
                    self.reach(member.__func__, name)

    def is_native(self, cls: type) -> bool:
        if cls not in self._natives:
            self._natives[cls] = purity.is_native(cls)
        return self._natives[cls]

    def is_fixed(self, cls: type) -> bool:
        """Whether nobody changes the class. People do add methods to `Tensor`."""
        if self.is_native(cls):
            return True
        return purity.class_role(cls) is not Role.FOLLOWED and cls.__module__ != "tinygrad.tensor"

    # Guards

    def guard(
        self,
        owner: object,
        key: Hashable,
        read: Callable[..., Any],
        operands: tuple[Any, ...],
        name: str,
        aspect: Aspect = Aspect.BINDING,
    ) -> Any:
        """Make the read, and give its result. Only the first one shows the state from outside."""
        value = read(*operands)
        if (known := self._guards.get((id(owner), key))) is not None:
            known.line = self.line() if self._is_writing else known.line
        else:
            self.spend(name, items=1)
            self._guards[id(owner), key] = Guard(read, operands, value, aspect, name, self.line())
        if aspect is Aspect.BINDING and (known is None or is_same(value, known.expected)):
            self.reach(value, name)
        return value

    def spend(self, name: str, items: int = 0, nbytes: int = 0) -> None:
        self._items, self._bytes = self._items + items, self._bytes + nbytes
        if self._items > MAX_ITEMS or self._bytes > MAX_BYTES:
            raise Obstacle(
                f"reads {name}, which is too large to check on each call",
                "Make it a tensor, or pass in just the part that is needed",
            )

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """A write is guarded as a read is. Its line is the one to show if the guard breaks."""
        self._is_writing = True
        yield
        self._is_writing = False

    def guards(self) -> list[Guard]:
        guards = list(self._guards.values())
        for namespace in self._namespaces.values():
            if absent := namespace.absent:
                entries, name = namespace.entries, self.name(namespace.owner)
                line = next((absent[key] for key in entries if absent.get(key)), "")
                operands = frozenset(absent), entries
                guards.append(
                    Guard(frozenset.isdisjoint, operands, True, Aspect.ABSENCE, name, line)
                )
        return guards

    def guard_kind(self, tensor: Cell) -> None:
        """For a tensor that no op has used. The body may still have asked for its shape."""
        for size in tensor._node.shape:
            pin(size)
        self.guard(tensor, "kind", _kind, (tensor,), self.name(tensor), Aspect.CONTENTS)

    # Lookups

    def entry(self, table: dict[Any, Any], key: Hashable, name: str) -> Any:
        """Of a dict from outside. MISSING if there is none."""
        if type(key) is int:
            self.identities.add(key)  # it may be the `id` of a tensor
        return self.guard(table, (key,), dict.get, (table, key, MISSING), name)

    def module(self, name: str) -> Any:
        return self.entry(sys.modules, name, name)

    def _namespace(self, owner: object, entries: Any) -> _Namespace:
        if id(owner) not in self._namespaces:
            self._namespaces[id(owner)] = _Namespace(owner, entries, frozenset(entries))
        return self._namespaces[id(owner)]

    def own(self, owner: Any, entries: Any, name: str) -> Any:
        """The attribute in the object's own namespace, or MISSING.

        A `getattr` would not do as the guard: after a change, it may run the user's code.
        """
        if owner not in self:
            return entries.get(name, MISSING)
        path = f"{self.name(owner)}.{name}"
        if issubclass(type(owner), types.ModuleType):
            return self.entry(entries, name, path)
        namespace = self._namespace(owner, entries)
        if type(entries) is dict:  # it can be given another, and a thread-local object has several
            self.guard(
                owner, "dict", self.plain_getter(owner), (owner, "__dict__"), self.name(owner)
            )
        if name not in namespace.present:
            if self._is_writing or name not in namespace.absent:
                namespace.absent[name] = self.line()
        elif name in entries:
            return self.guard(owner, (name,), getitem, (entries, name), path)
        return entries.get(name, MISSING)

    def plain_getter(self, owner: object) -> Any:
        """Reads its attributes as its first native base does, past any hook."""
        return next(filter(self.is_native, type(owner).__mro__)).__getattribute__

    def has_function(self, code: types.CodeType) -> bool:
        return code in self._functions

    def enter(self, code: types.CodeType) -> None:
        """Guard the functions with this code, which is about to run."""
        waiting, self._functions[code] = self._functions.get(code, []), []
        for function in waiting:
            name = function.__qualname__
            self.guard(function, "code", getattr, (function, "__code__"), f"the code of {name}")
            for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                self._cells[variable, id(cell_contents(cell))].append(cell)
            if function.__defaults__:
                path = f"{name}.__defaults__"
                self.guard(function, "defaults", getattr, (function, "__defaults__"), path)
                names = reversed(code.co_varnames[: code.co_argcount])
                for variable, value in zip(names, reversed(function.__defaults__), strict=False):
                    self.reach(value, variable)
            if defaults := function.__kwdefaults__:
                path = f"{name}.__kwdefaults__"
                self.guard(function, "keywords", getattr, (function, "__kwdefaults__"), path)
                for variable in defaults:
                    self.entry(defaults, variable, variable)
        for constant in code.co_consts:  # the functions that it makes are followed too
            if type(constant) is types.CodeType:
                self._functions.setdefault(constant, [])

    def cell(self, name: str, value: object) -> None:
        """A frame shows a closure's values but not its cells, so those are found by the value."""
        cells = self._cells[name, id(value)]
        for cell in cells:
            if cell_contents(cell) is MISSING:
                self.guard(cell, "cell", cell_contents, (cell,), name)
            else:
                self.guard(cell, "cell", getattr, (cell, "cell_contents"), name)
        del cells[:-1]  # one is enough to note the line of a write


def subscript(name: str, key: object) -> str:
    return f"{name}[{reprlib.repr(key) if type(key) in PLAIN else '...'}]"
