"""Guard what the body reads in objects from outside, as Python resolves it.

A lookup in a known object guards just that lookup. An object that goes anywhere else, as into a
native function, *escapes*. Then all of its contents are guarded, and since it may come back as any
`UNKNOWN` value, each attribute that is asked of such a value is guarded in it too.
"""

from __future__ import annotations

import operator
import re
import types
from collections.abc import Iterable
from typing import Any, NamedTuple

from tinygrad.jit import trees
from tinygrad.jit.guards import purity
from tinygrad.jit.guards.contents import COLLECTIONS, NAMESPACES, contents, opaque
from tinygrad.jit.guards.guard import MISSING, Aspect, is_same
from tinygrad.jit.guards.purity import METHOD_DESCRIPTORS, PLAIN, Role, words
from tinygrad.jit.guards.state import State, cell_contents
from tinygrad.lazy.cell import Cell

UNKNOWN: Any = object()

# Each takes an object and the name of one of its attributes.
BY_NAME = (getattr, hasattr, setattr, delattr)
BY_NAME += (object.__getattribute__, object.__setattr__, object.__delattr__)  # type: ignore[assignment]
_REFLECTIVE = (*BY_NAME, vars, dir, operator.attrgetter, operator.methodcaller)
_FORMATS_ATTRIBUTE = re.compile(r"\{[^{}:]*\.")


class Result(NamedTuple):
    """Stands for what this code, which is followed, is about to return."""

    code: types.CodeType


def is_followed(function: object) -> bool:
    return type(function) is types.FunctionType and purity.role_of(function) is Role.FOLLOWED


def is_among(value: object, others: Iterable[object]) -> bool:
    return any(value is other for other in others)


class Reads:
    def __init__(self, state: State) -> None:
        self.state = state
        self.given: dict[int, Any] = {}  # the tensors and containers that the key describes
        self.escaped: set[int] = set()
        self._holders: dict[int, Any] = {}  # those of the escaped objects that have attributes
        self._asked: dict[str, bool] = {}  # of unknown values; and whether only to be called
        self._opened: set[int] = set()
        self._opens_all = False
        self._members: dict[tuple[type, str], Any] = {}

    # Lookups

    def attribute(self, owner: Any, name: str, is_called: bool = False) -> Any:
        if name in purity.LEAKING_NAMES:
            raise opaque(name)
        if type(owner) in PLAIN:
            if type(owner) is str and "format" in name and _FORMATS_ATTRIBUTE.search(owner):
                self.open(UNKNOWN)
            return UNKNOWN
        if owner is not UNKNOWN and purity.is_output(owner) and self.state.is_native(type(owner)):
            return UNKNOWN
        if owner is UNKNOWN or not self._is_transparent(owner):
            self.escape(owner)
            self._ask_everyone(name, is_called)
            return UNKNOWN
        value = self._lookup(owner, name)
        if type(self.member(type(owner), "__getattribute__")) is types.FunctionType:
            self.escape(value)
            return UNKNOWN
        return value

    def _is_transparent(self, owner: object) -> bool:
        """Whether its attributes are found in the usual way."""
        if purity.is_output(owner) and not hasattr(type(owner), "info"):
            return False
        natives = filter(self.state.is_native, type(owner).__mro__)
        return all(c in NAMESPACES or c in COLLECTIONS or c.__name__ in _USUAL for c in natives)

    def member(self, cls: type, name: str) -> Any:
        """What the class or one of its bases defines, or MISSING."""
        for base in cls.__mro__:
            if (found := self._defined(base, name)) is not MISSING:
                return found
        return MISSING

    def _defined(self, cls: type, name: str) -> Any:
        if self.state.is_fixed(cls):
            return vars(cls).get(name, MISSING)
        return self.state.own(cls, vars(cls), name)

    def _entries(self, owner: Any) -> dict[str, Any] | None:
        try:
            entries = self.state.plain_getter(owner)(owner, "__dict__")
        except AttributeError:
            return None
        return entries if type(entries) is dict else None

    def _lookup(self, owner: Any, name: str) -> Any:
        cls = type(owner)
        member = self.member(cls, name)
        if not (hasattr(type(member), "__set__") or hasattr(type(member), "__delete__")):
            if issubclass(cls, type):
                if (own := self.member(owner, name)) is not MISSING:
                    return self._bind(own, None, owner, name)
            elif issubclass(cls, Cell):
                if member is MISSING:
                    return self._of_tensor(owner, name)
            elif (entries := self._entries(owner)) is not None:
                if (own := self.state.own(owner, entries, name)) is not MISSING:
                    return own
                if issubclass(cls, types.ModuleType):
                    self.escape(self.state.own(owner, entries, "__getattr__"))
        return UNKNOWN if member is MISSING else self._bind(member, owner, cls, name)

    def _of_tensor(self, tensor: Cell, name: str) -> Any:
        """An attribute that a user has given it."""
        if tensor in self.state:
            value = self.state.own(tensor, self._entries(tensor), name)
            return UNKNOWN if value is MISSING else value
        if id(tensor) in self.given and not name.startswith("_"):
            self.state.reach(tensor, "a tensor argument")
            return self._of_tensor(tensor, name)
        return UNKNOWN

    def _bind(self, member: Any, instance: Any, cls: type, name: str) -> Any:
        kind = type(member)
        if not hasattr(kind, "__get__"):
            return member
        if kind is types.FunctionType or kind in METHOD_DESCRIPTORS:
            return member.__get__(instance, cls)
        if kind in (staticmethod, classmethod):
            if member in self.state:
                self.state.reach(member.__func__, name)
            if kind is staticmethod or type(member.__func__) is types.FunctionType:
                return member.__get__(instance, cls)
        elif instance is None and (kind is property or issubclass(kind, purity.IMMUTABLE)):
            return member
        elif issubclass(kind, purity.IMMUTABLE):  # a slot, or what a native class works out
            return self._native_attribute(member, instance, name)
        self.escape(member)
        if kind is property and is_followed(member.fget):
            if not is_followed(member.fset):
                self.escape(instance if member.fset else None)
            return Result(member.fget.__code__)
        self.escape(cls if instance is None else instance)
        return UNKNOWN

    def _native_attribute(self, member: Any, instance: Any, name: str) -> Any:
        def read() -> Any:
            try:
                return member.__get__(instance)
            except AttributeError:
                return MISSING

        if instance not in self.state:
            if id(instance) in self.given and not is_same(read(), read()):
                self.escape(instance)
            value = read()
        elif is_same(read(), read()):
            path = f"{self.state.name(instance)}.{name}"
            value = self.state.guard(instance, (name,), read, (), path)
        else:  # a view of it, such as `array.T` or a class's `__dict__`
            self.open(instance)
            return UNKNOWN
        if name == "__dict__" and id(instance) in self.given:
            self.escape(instance)
        return UNKNOWN if value is MISSING else value

    def _ask_everyone(self, name: str, is_called: bool) -> None:
        if name not in self._asked or (self._asked[name] and not is_called):
            self._asked[name] = is_called
            for holder in list(self._holders.values()):
                self.escape(*self._ask(holder, [name]))

    def _ask(self, holder: Any, names: list[str]) -> list[object]:
        """What each of the names may give, if an unknown value is `holder`, or `super()` of it."""
        found: list[object] = []
        if issubclass(type(holder), type):
            pairs = ((base, name) for name in names for base in holder.__mro__)
            return [self._offered(base, vars(base), name) for base, name in pairs]
        if issubclass(type(holder), Cell):
            own = (name for name in names if not (name[0] == "_" or hasattr(type(holder), name)))
            return [self._of_tensor(holder, name) for name in own if hasattr(holder, name)]
        entries = self._entries(holder)
        if issubclass(type(holder), types.ModuleType):
            found.append(self.state.own(holder, entries, "__getattr__"))
            if "__dict__" in names:  # which would bring in all the builtins
                found, names = [*found, *self._open(holder)], [n for n in names if n != "__dict__"]
        for name in names:
            member = self.member(type(holder), name)
            if type(member) in (types.MemberDescriptorType, types.GetSetDescriptorType):
                found.append(self._native_attribute(member, holder, name))
            elif entries is not None:
                found.append(self._offered(holder, entries, name))
        return found

    def _offered(self, owner: Any, entries: Any, name: str) -> Any:
        value = entries.get(name, MISSING)
        is_data = not (value is MISSING or callable(value) or hasattr(type(value), "__get__"))
        if is_data and self._asked.get(name):  # so `x.log()` does not read `trainer.log`
            return None
        if issubclass(type(owner), type):
            return self._defined(owner, name)
        return self.state.own(owner, entries, name)

    # Escapes

    def escape(self, *values: Any) -> None:
        stack = list(values)
        while stack:
            value = stack.pop()
            kind = type(value)
            if kind in PLAIN or value is UNKNOWN or value is MISSING or kind is Result:
                continue
            if kind in purity.BOUND_METHODS or kind in METHOD_DESCRIPTORS:
                stack += self._behind_method(value)
            elif value in self.state:
                if id(value) not in self.escaped:
                    self.escaped.add(id(value))
                    stack += self._within(value)
            elif id(value) in self.given and not issubclass(kind, Cell):
                stack += [*self._hold(kind), *(child for _, child in trees.parts_of(value))]
                del self.given[id(value)]

    def _behind_method(self, method: Any) -> list[object]:
        if type(method) is types.MethodType:
            is_safe = is_followed(method.__func__)
            return [method.__func__] if is_safe else [method.__func__, method.__self__]
        name = method.__name__
        if type(method) in METHOD_DESCRIPTORS:
            instance, cls = UNKNOWN, method.__objclass__
        elif issubclass(type(instance := method.__self__), type):
            cls = next(filter(self.state.is_native, instance.__mro__))
        else:
            cls = type(instance)
        is_function = type(method) is types.BuiltinFunctionType  # not a slot of None or of a module
        if is_function and (instance is None or cls is types.ModuleType):
            instance, module = None, method.__module__
        elif instance is UNKNOWN or issubclass(type(instance), type):
            module = cls.__module__
        else:
            module = "builtins"  # whether the instance is pure shows when it escapes
        if not purity.is_pure(module, name):
            known = self.state.name(method) if method in self.state else method.__qualname__
            raise opaque(known, module)
        if is_among(method, _REFLECTIVE):
            self.open(UNKNOWN)
        elif instance is not None and name in _READS_ATTRIBUTES:
            self.open(instance)
        if method in self.state and instance in self.state:
            self.state.rename(instance, self.state.name(method))
        return [instance]

    def _within(self, value: Any) -> list[object]:
        """Guards an object from outside that has escaped, and gives those that escape with it."""
        kind, state = type(value), self.state
        if issubclass(kind, Cell):
            return self._hold(value)
        if purity.is_output(value):  # only what is asked of it counts, such as a logger's level
            if not self._is_transparent(value):
                return []
            self._holders[id(value)] = value
            return self._ask(value, list(self._asked))
        if kind is types.FunctionType:
            return self._behind_function(value)
        if is_among(value, _REFLECTIVE) or is_among(kind, _REFLECTIVE):
            self.open(UNKNOWN)
            return []
        if issubclass(kind, type):
            for base in filter(state.is_native, value.__mro__):
                is_pure = purity.is_pure(base.__module__, base.__name__)
                if not (is_pure or issubclass(base, BaseException)):
                    raise opaque(state.name(value), base.__module__)
            if not purity.is_pure("builtins", value.__name__) and state.is_fixed(value):
                raise opaque(state.name(value))
            return self._hold(value)
        role = Role.FOLLOWED if state.is_native(kind) else purity.class_role(kind)
        if role is Role.OURS:  # these are constants, but a TinyJit has a function
            parts = (getattr(value, name, None) for name in ("__wrapped__", "__self__"))
            return [state.reach(part, state.name(value)) for part in parts]
        if issubclass(kind, purity.IMMUTABLE) and state.is_native(kind):
            name = getattr(value, "__name__", "")
            if callable(value) and not purity.is_pure("builtins", name):
                raise opaque(state.name(value))
            return []
        natives = filter(state.is_native, kind.__mro__)
        found = [x for native in natives for x in contents(state, value, native)]
        if kind in COLLECTIONS:
            return found
        found += self._hold(value)
        if role is not Role.FOLLOWED or issubclass(kind, types.SimpleNamespace):
            found += self._open(value)  # code that we do not follow reads its attributes
        return found

    def _behind_function(self, function: types.FunctionType) -> list[object]:
        role, name = purity.role_of(function), self.state.name(function)
        if role is Role.IMPURE:
            raise opaque(name)
        if role is Role.OURS:  # a decorator of ours
            return [self.state.reach(cell_contents(c), name) for c in function.__closure__ or ()]
        return self._hold(function) if vars(function) and role is Role.FOLLOWED else []

    def _hold(self, holder: Any) -> list[object]:
        if id(holder) in self._holders:
            return []
        self._holders[id(holder)] = holder
        found = self._ask(holder, list(self._asked))
        if not self.state.is_fixed(type(holder)):
            found += self._hold(type(holder))
        return [*found, *self._open(holder)] if self._opens_all else found

    def open(self, owner: Any) -> None:
        """Any of its attributes may be read. For an unknown value, any of any object's."""
        if owner is not UNKNOWN:
            self.escape(owner, *self._open(owner))
        elif not self._opens_all:
            self._opens_all = True
            for holder in list(self._holders.values()):
                self.escape(*self._open(holder))

    def _open(self, owner: Any) -> list[object]:
        kind, state = type(owner), self.state
        if id(owner) in self._opened or issubclass(kind, Cell) or purity.is_output(owner):
            return []
        if owner not in state:
            return self._open(kind) if kind in state else []
        self._opened.add(id(owner))
        if issubclass(kind, type):
            if issubclass(owner, Cell) or state.is_fixed(owner):
                return []
            found, entries = [x for base in owner.__bases__ for x in self._open(base)], vars(owner)
        else:
            found, entries = self._open(kind), self._entries(owner)
            for base in kind.__mro__[:-1]:
                slots = [x for x in vars(base).items() if type(x[1]) is types.MemberDescriptorType]
                slots = [] if state.is_native(base) else slots
                found += [self._native_attribute(slot, owner, name) for name, slot in slots]
        if entries is not None:
            names = state.guard(
                owner, "keys", tuple, (entries,), state.name(owner), Aspect.CONTENTS
            )
            found += [state.own(owner, entries, name) for name in names if not _is_internal(name)]
        return found


_USUAL = ("ndarray", "defaultdict", "Generic", "int", "str", "float")
_READS_ATTRIBUTES = words(
    "__reduce_ex__ __reduce__ __getstate__ __getattribute__ __setattr__ __delattr__ __dir__"
)


def _is_internal(name: object) -> bool:
    return not isinstance(name, str) or name.startswith(("__", "_abc_"))
