"""What is known of the code that is not followed: our own, NumPy's, and what is written in C.

Such code is *pure* if its results and effects depend only on its arguments. Any that is not listed
here is taken to be impure.
"""

from __future__ import annotations

import collections
import datetime
import functools
import itertools
import operator
import re
import struct
import sys
import types
from enum import Enum, auto
from typing import Any

import numpy as np


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


class Role(Enum):
    FOLLOWED = auto()
    OURS = auto()  # a trace notes its effects, and the key of a call holds the modes that it reads
    PURE = auto()
    OUTPUT = auto()  # prints or logs, which nothing reads back
    IMPURE = auto()


# Our other modules keep Python state as a user's code does, and are followed like it.
_OURS = words(
    "batching codegen compiler config device dtype errors events gradient jit lazy mesh numerics "
    "observe program runtime schedule tangent target tensor tile tiling transforms uop variable "
    "viz support.exiting support.free_list support.interrupts support.setting_views "
    "support.terminal distributed.averaged distributed.calls distributed.collectives "
    "distributed.faults distributed.job distributed.link nn.onnx"
)
_FOLLOWED = "nn.onnx.runner"  # within one of those
_STATEFUL = frozenset((("tinygrad.config", "getenv"), ("tinygrad.program.counters", "reset")))
_PURE_PYTHON = frozenset(("abc", "numpy", "re", "typing"))
_PURE_NATIVE = _PURE_PYTHON | words(
    "builtins math cmath operator _operator itertools functools _functools collections "
    "_collections _heapq _bisect struct _struct array _abc _typing _json _sre _string _statistics "
    "unicodedata binascii zlib weakref _weakref contextvars _contextvars _warnings types datetime "
    "decimal"
)
_PURE_FUNCTIONS = frozenset(("exc_info", "fspath", "_path_normpath", "intern", "getsizeof"))
_IMPURE_FUNCTIONS = words(
    "open input eval exec compile globals locals breakpoint __import__ __subclasses__ "
    "copy_context getrefcount getweakrefs now today utcnow getcontext setcontext load loadtxt "
    "genfromtxt fromfile fromregex memmap open_memmap save savez savez_compressed savetxt tofile "
    "dump seterr seterrcall set_printoptions"
)
_LOGGING = words("debug info warning warn error exception critical fatal log getLogger")
_PRINTING = frozenset((("tqdm.std", "write"), ("pprint", "pprint"), ("pprint", "pp")))
THREADING = words("threading _thread queue _queue concurrent multiprocessing asyncio")
# Through these, even an object that the body has made leads to state from outside.
LEAKING_NAMES = words(
    "__globals__ __builtins__ __closure__ __subclasses__ f_globals f_locals f_back tofile"
)

PLAIN = frozenset[type]((bool, int, float, complex, str, bytes, range, type(None), type(...)))
IMMUTABLE: tuple[type, ...] = (
    *PLAIN,
    *(np.number, np.bool_, np.dtype, np.ufunc, type(np.sum), re.Pattern, struct.Struct),
    *(datetime.date, datetime.time, datetime.timedelta, datetime.tzinfo, operator.itemgetter),
    *(types.CodeType, types.GenericAlias, types.UnionType, types.NotImplementedType),
    *(types.MemberDescriptorType, types.GetSetDescriptorType),
    type(vars(collections.namedtuple("Pair", "first"))["first"]),
)
METHOD_DESCRIPTORS = (
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    types.ClassMethodDescriptorType,
)
BOUND_METHODS = (
    *(types.MethodType, types.BuiltinFunctionType, types.MethodWrapperType),
    type(re.compile("").match),  # of a native method that is told its class
)
_HEAP_TYPE = 1 << 9


@functools.lru_cache(maxsize=8192)
def role(module: str, function: str) -> Role:
    """Of a function that is written in Python."""
    package, _, rest = module.partition(".")
    if package == "tinygrad" and (module, function) not in _STATEFUL:
        packages = itertools.accumulate(rest.split("."), "{}.{}".format)
        is_ours = not rest or (rest != _FOLLOWED and not _OURS.isdisjoint(packages))
        return Role.OURS if is_ours else Role.FOLLOWED
    if package in _PURE_PYTHON:
        return Role.PURE if is_pure(module, function) else Role.IMPURE
    is_output = function in _LOGGING if module == "logging" else (module, function) in _PRINTING
    return Role.OUTPUT if is_output else Role.FOLLOWED


def has_state(module: str) -> bool:
    return any(module == name for name, _ in _STATEFUL)


def role_of(function: types.FunctionType) -> Role:
    return role(str(function.__globals__.get("__name__")), function.__code__.co_name)


def is_pure(module: object, name: str) -> bool:
    """Of a native function or class."""
    if not isinstance(module, str) or name in _IMPURE_FUNCTIONS:
        return False
    if module.startswith(("numpy.random", "numpy.ctypeslib")):
        return False
    return module.partition(".")[0] in _PURE_NATIVE or name in _PURE_FUNCTIONS


def is_native(cls: type) -> bool:
    """Whether the class is written in C, so that its instances may hold what Python cannot see."""
    if not cls.__flags__ & _HEAP_TYPE:
        return True
    return any(
        (type(member) in METHOD_DESCRIPTORS and member.__objclass__ is cls)
        or (type(member) is types.BuiltinFunctionType and member.__self__ is cls)
        for member in vars(cls).values()
    )


def class_role(cls: type) -> Role:
    return role(str(cls.__module__), "")


def is_output(value: Any) -> bool:
    """A standard stream or a logger."""
    streams = (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
    if any(value is stream for stream in streams):
        return True
    logging = sys.modules.get("logging")
    return logging is not None and issubclass(type(value), logging.Logger | logging.LoggerAdapter)
