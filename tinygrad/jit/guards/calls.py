"""Calls, subscripts and arithmetic, for the cases in which less than everything escapes."""

from __future__ import annotations

import abc
import collections
import functools
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygrad.jit.guards import purity
from tinygrad.jit.guards.contents import COLLECTIONS, guard_array
from tinygrad.jit.guards.guard import MISSING, Aspect
from tinygrad.jit.guards.purity import PLAIN, Role
from tinygrad.jit.guards.reads import BY_NAME, UNKNOWN, Reads, Result, is_among, is_followed
from tinygrad.jit.guards.state import subscript

MAX_COMPUTED = 1 << 20  # a larger factor or count is not worth working with twice

_FOR_INDICES = (int, min, max, range, slice, str, np.arange)
_SEQUENCES = (list, tuple, collections.deque)
_PASS_ON = ("tinygrad.config", "tinygrad.lazy.writes")  # decorators that only pass arguments on


def _is_plain(value: Any) -> bool:
    kind = type(value)
    if kind is tuple:
        return all(map(_is_plain, value))
    if kind is slice:
        return _is_plain((value.start, value.stop, value.step))
    return kind in PLAIN or issubclass(kind, np.number)


def _is_key(value: Any) -> bool:
    """Whether a dict finds it without running any of the user's code."""
    return type(value) in (type, abc.ABCMeta) or _is_plain(value)


def compute(reads: Reads, function: Callable[..., object] | None, operands: Sequence[Any]) -> Any:
    reads.escape(*operands)
    if function is None or not all(map(_is_plain, operands)):
        return UNKNOWN
    is_growing = function in (operator.mul, np.arange)
    if is_growing and not all(isinstance(x, int | np.integer) for x in operands):
        return UNKNOWN
    if function is np.arange and max(map(abs, operands), default=0) > MAX_COMPUTED:
        return UNKNOWN
    try:
        with np.errstate(all="ignore"):
            return function(*operands)
    except (ArithmeticError, TypeError, ValueError):  # the instruction is about to raise it
        return UNKNOWN


def call(reads: Reads, callee: Any, arguments: Sequence[Any]) -> Any:
    kind = type(callee)
    if kind is types.MethodType:
        return call(reads, callee.__func__, [callee.__self__, *arguments])
    if kind is types.FunctionType:
        role = purity.role_of(callee)
        if role in (Role.FOLLOWED, Role.OUTPUT):
            return Result(callee.__code__) if role is Role.FOLLOWED else UNKNOWN
        if callee.__globals__.get("__name__") in _PASS_ON and "__wrapped__" in vars(callee):
            reads.escape(callee)
            call(reads, callee.__wrapped__, arguments)
            return UNKNOWN
    elif callee is not UNKNOWN:
        if is_followed(method := reads.member(kind, "__call__")):
            return Result(method.__code__)
        if (result := _call_builtin(reads, callee, arguments)) is not MISSING:
            return result
    reads.escape(callee, *arguments)
    return UNKNOWN


def _call_builtin(reads: Reads, callee: Any, arguments: Sequence[Any]) -> Any:
    """MISSING if nothing is known of it."""
    first, count = (*arguments, UNKNOWN)[0], len(arguments)
    if is_among(callee, BY_NAME) and count >= 2:
        reads.escape(*arguments[2:])
        if type(name := arguments[1]) is not str:
            reads.open(first)
        elif is_among(callee, (getattr, object.__getattribute__)):
            return reads.attribute(first, name)
        elif callee is hasattr:
            reads.attribute(first, name)
        else:
            with reads.state.writing():
                reads.attribute(first, name)
        return UNKNOWN
    if callee is vars and count == 1:
        return reads.attribute(first, "__dict__")
    if callee is dir and count == 1:
        reads.open(first)
        return UNKNOWN
    if callee is super:
        reads.escape(*arguments)
        return UNKNOWN
    if is_among(callee, _FOR_INDICES):
        return compute(reads, callee, arguments) if count == 1 or callee is not int else MISSING
    if first is UNKNOWN:
        return MISSING
    if callee is len and type(first) in (*COLLECTIONS, np.ndarray) and _has_length(first):
        return _length(reads, first)
    if callee is type and count == 1:
        return type(first)
    if is_among(callee, (id, callable)):
        return UNKNOWN
    if callee is isinstance and count == 2 and _asks_only_type(arguments[1]):
        return UNKNOWN
    is_get = type(callee) is types.BuiltinFunctionType and callee.__name__ == "get"
    if is_get and type(table := callee.__self__) is dict and _is_key(first):
        reads.escape(*arguments[1:])
        return UNKNOWN if (value := _entry(reads, table, first)) is MISSING else value
    return MISSING


def _asks_only_type(cls: object) -> bool:
    return type(cls) in (type, abc.ABCMeta) or cls is UNKNOWN or type(cls).__name__ == "_Modes"


def _has_length(value: Any) -> bool:
    return type(value) is not np.ndarray or value.ndim > 0


def _length(reads: Reads, value: Any) -> int:
    state = reads.state
    if value in state and id(value) not in reads.escaped and type(value) is not tuple:
        state.guard(value, "length", len, (value,), state.name(value), Aspect.LENGTH)
    return len(value)


def _entry(reads: Reads, table: dict[Any, Any], key: Any) -> Any:
    state = reads.state
    if table in state and id(table) not in reads.escaped:
        return state.entry(table, key, subscript(state.name(table), key))
    return dict.get(table, key, MISSING)


def item(reads: Reads, owner: Any, key: Any) -> Any:
    method = None if owner is UNKNOWN else reads.member(type(owner), "__getitem__")
    if is_followed(method):
        return Result(method.__code__)  # type: ignore[union-attr]
    reads.escape(key)
    found = MISSING
    try:
        if type(owner) in (np.ndarray, np.memmap):
            found = _of_array(reads, owner, key)
        elif _is_key(key) and method is dict.__getitem__:
            found = _entry(reads, owner, key)
        elif _is_plain(key) and any(method is kind.__getitem__ for kind in _SEQUENCES):
            found = _of_sequence(reads, owner, key)
    except (LookupError, TypeError, ValueError):  # the instruction is about to raise it
        pass
    if found is MISSING:
        reads.escape(owner)
        return UNKNOWN
    return found


def _of_sequence(reads: Reads, owner: Any, key: Any) -> Any:
    state, value = reads.state, owner[key]
    if owner in state and id(owner) not in reads.escaped:
        name = subscript(state.name(owner), key)
        if type(owner) in (list, collections.deque):
            _length(reads, owner)
        if type(key) is slice:
            state.spend(name, items=len(value))
            part = functools.partial(_part, owner, key)
            state.guard(owner, repr(key), part, (), name, Aspect.CONTENTS)
            for child in value:
                state.reach(child, name)
        elif isinstance(owner, tuple):
            state.reach(value, name)
        else:
            state.guard(owner, (key,), operator.getitem, (owner, key), name)
    if type(key) is slice:  # what the body makes holds only what has escaped
        reads.escape(*value)
    return value


def _part(sequence: Sequence[object], key: slice) -> tuple[object, ...]:
    return tuple(sequence[key])


def _of_array(reads: Reads, owner: Any, key: Any) -> Any:
    parts = key if type(key) is tuple else (key,)
    if not all(_is_plain(x) or type(x) in (np.ndarray, list) for x in parts):
        return MISSING
    if any(type(x) is list and not all(map(_is_plain, x)) for x in parts):
        return MISSING
    if owner in reads.state and id(owner) not in reads.escaped:
        index = tuple(x.copy() if type(x) in (np.ndarray, list) else x for x in parts)
        index = index if type(key) is tuple else index[0]
        is_plain = _is_plain(index)
        reads.escape(*guard_array(reads.state, owner, index, repr(index) if is_plain else object()))
    return owner[key]
