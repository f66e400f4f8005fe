"""What one Python object holds, each thing with the key that it adds to a dotted name.

    [a, b]               ->  ("0", a), ("1", b)
    partial(f, w=w)      ->  (None, f), ("keywords", {"w": w})

A key of None adds nothing, so `TinyJit(layer)` and `layer.__call__` have the layer's own names.
No property is read and no iterator is advanced.
"""

from __future__ import annotations

import contextlib
import functools
import types
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

Child: TypeAlias = "tuple[str | None, Any]"

_CODE = (type, types.ModuleType, types.FunctionType, types.MethodType)
_SEQUENCES: tuple[type[Any], ...] = (deque, type({}.keys()), type({}.values()), type({}.items()))
_BOUND = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)
_LEAVES = frozenset(
    {str, bytes, int, float, bool, complex, types.NoneType, types.MemberDescriptorType}
    | {types.MethodDescriptorType, types.GetSetDescriptorType, types.WrapperDescriptorType}
)


def is_leaf(item: Any) -> bool:
    """Whether there is nothing to look for. What a method's code names is not part of a model."""
    if type(item) is types.FunctionType:
        scope = item.__code__.co_qualname.rpartition(".")[0]
        return bool(scope) and not scope.endswith(">")  # as in "f.<locals>"
    return type(item) in _LEAVES


def _keyed(pairs: Iterable[tuple[Any, Any]]) -> list[Child]:
    return [(str(key), child) for key, child in list(pairs) if not is_leaf(child)]


def _is_jit(item: Any) -> bool:
    """A jitted function, or its captures."""
    return type(item).__module__.startswith("tinygrad.jit.")


def _attributes(item: Any) -> dict[str, Any]:
    if _is_jit(item) or isinstance(item, _CODE):
        return {}
    slotted = (cls for cls in type(item).__mro__ if "__slots__" in vars(cls))
    members = (pair for cls in slotted for pair in vars(cls).items())
    slots = (name for name, member in members if isinstance(member, types.MemberDescriptorType))
    return {name: getattr(item, name, None) for name in slots} | dict(getattr(item, "__dict__", {}))


def direct(item: Any) -> list[Child]:
    """The items of a list, a tuple or a dict, and the attributes of anything else."""
    if isinstance(item, list | tuple):
        return _keyed(zip(getattr(item, "_fields", range(len(item))), item, strict=True))
    return _keyed((item if isinstance(item, dict) else _attributes(item)).items())


def class_attributes(cls: type) -> list[Child]:
    """Python's own entries would bring in defaults that an instance has replaced."""
    merged = {key: value for base in reversed(cls.__mro__) for key, value in vars(base).items()}
    own = (key for key in merged if not str(key).endswith("__") or key == "__call__")
    return _keyed((key, merged[key]) for key in own if key != "_field_defaults")


def contained(item: Any, of_class: list[Child]) -> list[Child]:
    """The data that `direct` leaves out. A container written in Python has it in attributes."""
    if _is_jit(item):
        return []
    children: list[Child] = []
    if isinstance(item, list | tuple | dict):
        children += _keyed(_attributes(item).items())
    if isinstance(item, _SEQUENCES):
        children += _keyed(enumerate(item))
    elif isinstance(item, np.ndarray) and item.dtype.hasobject:
        children.append((None, item.tolist()))
    elif isinstance(item, types.MappingProxyType):
        children.append((None, dict(item)))
    elif isinstance(item, dict) and not all(map(is_leaf, keys := list(item))):
        children.append(("keys", keys))
    own = _attributes(item) if of_class else {}
    return children + [(key, child) for key, child in of_class if key not in own]


def captured(item: Any) -> Iterator[Child]:
    """What a callable has been given to work with."""
    if _is_jit(item):
        yield from ((None, getattr(item, name, None)) for name in ("__self__", "__wrapped__"))
    elif isinstance(item, _BOUND):
        yield from ((None, getattr(item, name, None)) for name in ("__self__", "__func__"))
    elif isinstance(item, staticmethod | classmethod):
        yield None, item.__func__
    elif isinstance(item, property):
        yield None, item.fget
    elif isinstance(item, functools.partial):
        yield from ((None, item.func), ("args", item.args), ("keywords", item.keywords))
    elif isinstance(item, types.FunctionType):
        yield None, vars(item).get("__wrapped__")
        yield from _keyed(vars(item).items())
        names = item.__code__.co_varnames[: item.__code__.co_argcount]
        yield from reversed(_keyed(zip(names[::-1], (item.__defaults__ or ())[::-1], strict=False)))
        yield from _keyed((item.__kwdefaults__ or {}).items())
        for name, cell in zip(item.__code__.co_freevars, item.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # the variable has no value yet
                yield name, cell.cell_contents
