"""Prints all that programs may rely on: public names, their signatures, and settings.

    python -m extra.public_api > test/faults/public_api.txt

A test compares that file with the library. Annotations are left out, since no caller passes them.
"""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from tinygrad import UOp, config

MODULES = (
    *("", ".nn", ".nn.optim", ".nn.state", ".nn.datasets", ".models", ".helpers", ".errors"),
    *(".distributed", ".tile", ".nn.onnx"),
)
# Of these modules, only these names are public.
PARTLY_PUBLIC = {".device": ["Device"], ".dtype": ["DType", "dtypes"], ".tensor": ["Tensor"]}
# What Python and `dataclasses` add, which changes with Python's version.
_MACHINERY = re.compile(r"__(init|new|annotate\w*|replace|subclasshook|init_subclass)__")


def _is_ours(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).startswith("tinygrad.")


def _signature(function: Any) -> str:
    try:
        found = inspect.signature(function)
    except ValueError:  # a built-in type's constructor
        return ""
    bare = [each.replace(annotation=each.empty) for each in found.parameters.values()]
    return re.sub(r" at 0x\w+", "", str(inspect.Signature(bare)))


def _members(path: str, cls: type) -> Iterator[str]:
    owners = [owner for owner in (*cls.__mro__, *inspect.getmro(type(cls))) if _is_ours(owner)]
    for name in sorted({name for owner in owners for name in vars(owner)}):
        member = inspect.getattr_static(cls, name)
        is_special = name.startswith("__") and not _MACHINERY.fullmatch(name)
        if name.startswith("_") and not (is_special and inspect.isfunction(member)):
            continue
        if isinstance(member, property):
            yield f"{path}.{name}{' (can be set)' * (member.fset is not None)}"
        elif inspect.isroutine(member) and callable(bound := getattr(cls, name)):
            yield f"{path}.{name}{_signature(bound)}"
        else:
            yield f"{path}.{name}"


def _describe(path: str, value: Any, seen: dict[int, str]) -> Iterator[str]:
    if not _is_ours(value) or value is UOp:  # a node's members are internal
        yield path
    elif (first := seen.setdefault(id(value), path)) != path:
        yield f"{path} = {first}"
    elif isinstance(value, type):
        bases = [base.__name__ for base in value.__mro__[1:-2] if issubclass(value, Exception)]
        yield f"{path}{_signature(value)}{' is a ' * bool(bases)}{', '.join(bases)}"
        yield from _members(path, value)
    elif inspect.isroutine(value):
        yield f"{path}{_signature(value)}"
    else:
        yield path
        yield from _members(path, type(value))


def _exported(module: ModuleType) -> list[str]:
    defined = [name for name, value in vars(module).items() if name[0] != "_" and _is_ours(value)]
    return sorted(getattr(module, "__all__", defined))


def lines() -> Iterator[str]:
    seen: dict[int, str] = {}
    for suffix in (*MODULES, *PARTLY_PUBLIC):
        if importlib.util.find_spec(f"tinygrad{suffix}"):
            module = importlib.import_module(f"tinygrad{suffix}")
            for name in PARTLY_PUBLIC.get(suffix) or _exported(module):
                yield from _describe(f"tinygrad{suffix}.{name}", getattr(module, name), seen)
    yield from (f"setting {name}" for name in sorted(vars(config.Settings)) if name.isupper())


if __name__ == "__main__":
    print(*lines(), sep="\n")
