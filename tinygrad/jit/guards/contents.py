"""What native code can read in an object from outside: guard it, and give the objects within."""

from __future__ import annotations

import array
import collections
import contextvars
import functools
import gc
import json
import threading
import types
import weakref
from collections.abc import Callable, Iterable
from operator import call
from typing import Any

import numpy as np

from tinygrad.jit.guards import purity
from tinygrad.jit.guards.guard import MISSING, Aspect
from tinygrad.jit.guards.purity import PLAIN
from tinygrad.jit.guards.state import State, cell_contents, subscript
from tinygrad.jit.obstacle import Obstacle

_CACHE = type(functools.lru_cache(lambda: None))
_VIEWS = tuple(
    type(view)
    for table in (dict[str, int](), collections.OrderedDict[str, int]())
    for view in (table.keys(), table.values(), table.items())
)
MAPPINGS = (collections.OrderedDict, dict, types.MappingProxyType)
COLLECTIONS = (list, tuple, collections.deque, set, frozenset, *MAPPINGS, *_VIEWS)
_BUFFERS = (bytearray, array.array, memoryview)
# These hold nothing but attributes.
NAMESPACES = (
    *(object, type, types.ModuleType, types.FunctionType, types.SimpleNamespace),
    threading.local,
)
_JSON_HOOKS = ("object_hook", "object_pairs_hook", "parse_float", "parse_int", "parse_constant")
_PARTS: dict[type, tuple[str, ...]] = {
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    type(json.JSONDecoder().scan_once): _JSON_HOOKS,  # type: ignore[attr-defined]
    slice: ("start", "stop", "step"),
    collections.defaultdict: ("default_factory",),
}


def contents(state: State, value: Any, native: type) -> Iterable[object]:
    """`native` is one of the classes written in C that `value` is an instance of."""
    name = state.name(value)
    if native in NAMESPACES or issubclass(native, purity.IMMUTABLE) or native is np.generic:
        return ()
    if native in _PARTS:
        return [
            state.guard(value, (part,), getattr(native, part).__get__, (value,), f"{name}.{part}")
            for part in _PARTS[native]
        ]
    if native in COLLECTIONS:
        return _collection(state, value, native)
    if native is np.ndarray:
        return guard_array(state, value, ..., "all")
    if native in _BUFFERS:
        state.spend(name, nbytes=memoryview(value).nbytes)
        state.guard(value, "bytes", bytes, (value,), name, Aspect.CONTENTS)
        return ()
    if native is weakref.ref:
        return [state.guard(value, "target", call, (value,), f"{name}()")]
    if native is types.CellType:
        return [state.guard(value, "cell", cell_contents, (value,), name)]
    if native is contextvars.ContextVar:
        return [state.guard(value, "value", _setting, (value,), f"{name}.get()")]
    if native is _CACHE:
        held = state.guard(value, "cache", _cached, (value,), name, Aspect.CONTENTS)
        return _reached(state, name, held, None)
    if native.__module__ == "typing":
        return ()
    raise opaque(name, native.__module__)


def opaque(name: str, module: object = "") -> Obstacle:
    """For an object whose state cannot be seen, or for a function that is not known to be pure."""
    package = str(module).partition(".")[0]
    return Obstacle(
        f"uses {name}, whose result may differ on each call",
        "Do that outside and pass the result in. Random numbers can come from Tensor.rand",
        uses_threads=package in purity.THREADING,
    )


def _collection(state: State, value: Any, native: Any) -> Iterable[object]:
    name, count = state.name(value), native.__len__(value)
    if native not in (tuple, frozenset):
        state.spend(name, items=count)
        state.guard(value, native, _items, (native, value), name, Aspect.CONTENTS)
    items = _items(native, value)
    if native in (*MAPPINGS, set, frozenset):
        state.identities.update(key for key in items[:count] if type(key) is int)
    if native in MAPPINGS:
        keys, values = items[:count], items[count:]
        return [*_reached(state, name, keys, None), *_reached(state, name, values, keys)]
    return _reached(state, name, items, range(count))


def _items(native: Any, value: Any) -> tuple[Any, ...]:
    if native in MAPPINGS:
        return (*native.keys(value), *native.values(value))
    return tuple(native.__iter__(value))


def _reached(
    state: State, name: str, items: Iterable[object], keys: Iterable[object] | None
) -> list[object]:
    pairs = ((..., item) for item in items) if keys is None else zip(keys, items, strict=True)
    return [state.reach(x, subscript(name, key)) for key, x in pairs if type(x) not in PLAIN]


def guard_array(state: State, value: Any, index: Any, key: object) -> Iterable[object]:
    """Guards `value[index]`, and gives the objects in it if it holds such."""
    name, part = state.name(value), _part(value, index)
    state.spend(name, items=part.size * part.dtype.hasobject, nbytes=part.nbytes)
    *_, held = state.guard(value, key, _elements, (value, index), name, Aspect.CONTENTS)
    return _reached(state, name, held, None) if part.dtype.hasobject else ()


def _part(value: Any, index: Any) -> Any:
    """Always an array. An element that is an object must not be converted to one."""
    keys = index if type(index) is tuple else (index,)
    is_whole = isinstance(index, str) or any(key is ... for key in keys)  # a field, or with `...`
    return np.asarray(value)[index if is_whole else (*keys, ...)]


def _elements(value: Any, index: Any) -> tuple[Any, ...]:
    part = _part(value, index)
    return part.dtype, part.shape, tuple(part.flat) if part.dtype.hasobject else part.tobytes()


def _setting(variable: contextvars.ContextVar[object]) -> object:
    try:
        return variable.get()
    except LookupError:
        return MISSING


def _cached(wrapper: Callable[..., object]) -> tuple[object, ...]:
    """The function, keys and results of an `lru_cache`, which only the collector is shown."""
    held = [x for x in gc.get_referents(wrapper) if x is not vars(wrapper)]
    return tuple(sorted((x for x in held if not (isinstance(x, type) or _is_index(x))), key=id))


def _is_index(table: object) -> bool:
    """A bounded cache has a dict of links. The keys and results in those are shown one by one."""
    return type(table) is dict and any(type(x).__name__ == "_lru_list_elem" for x in table.values())
