"""Every public name, found by looking at the library, and sorted into the reference's pages.

The reference and the test of docstrings both read this list, so neither can miss a new name.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import tinygrad
from tinygrad import Tensor, distributed, errors, helpers, models, nn, tile

# Titles for the files of tinygrad/tensor/, in reading order. Any other file follows, by its name.
FAMILIES = {
    "base": "Basics",
    "writing": "Writing",
    "reading": "Reading and realizing",
    "tensor": "Casts",
    "devices": "Devices and sharding",
    "creation": "Creation",
    "memory": "Files and shared memory",
    "random": "Random numbers",
    "autograd": "Gradients",
    "reshaping": "Reshaping and slicing",
    "padding": "Padding",
    "diagonals": "Diagonals",
    "movement": "Joining and repeating",
    "indexing": "Indexing and masks",
    "gathering": "Gathering and scattering",
    "arithmetic": "Arithmetic",
    "logic": "Comparisons and bits",
    "functions": "Elementwise functions",
    "transcendental": "Transcendental functions",
    "activations": "Activations",
    "reductions": "Reductions",
    "scans": "Scans",
    "products": "Products",
    "algebra": "Other products, and norms",
    "linalg": "QR and SVD",
    "solving": "Linear systems",
    "signals": "Signals",
    "statistics": "Statistics",
    "searching": "Searching",
    "special": "Special functions",
    "convolution": "Convolution",
    "pooling": "Pooling",
    "networks": "Networks",
    "images": "Images",
    "losses": "Classification losses",
    "distances": "Other losses",
    "spellings": "PyTorch's spellings",
}
OPAQUE = ("UOp", "Axis", "Block", "SettingView")  # their members get no entries


@dataclass(frozen=True)
class Name:
    path: str  # as a program spells it: tinygrad.Tensor.relu
    source: str  # where it is defined: tinygrad.tensor.activations.Activations.relu
    doc: str
    members: tuple[Name, ...] = ()
    has_signature: bool = True  # an object such as Device is not called


def _is_ours(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).startswith("tinygrad.")


def _source(value: Any) -> str:
    defined = value if hasattr(value, "__qualname__") else type(value)
    return f"{defined.__module__}.{defined.__qualname__}"


def _own_doc(member: Any) -> str:
    return inspect.cleandoc(getattr(member, "__func__", member).__doc__ or "")


def _members(path: str, cls: type, listed: Collection[Any]) -> Iterator[Name]:
    """Methods and properties, the metaclass's too, but for those that a `listed` base explains."""
    owners = [owner for owner in (*cls.__mro__, *inspect.getmro(type(cls))) if _is_ours(owner)]
    for name in dict.fromkeys(name for owner in owners for name in vars(owner)):
        holders = [owner for owner in owners if name in vars(owner)]
        holder = next((owner for owner in holders if _own_doc(vars(owner)[name])), holders[0])
        member = vars(holder)[name]
        is_code = inspect.isroutine(member) or isinstance(member, property)
        if is_code and not name.startswith("_") and (holder is cls or holder not in listed):
            yield Name(f"{path}.{name}", f"{_source(holder)}.{name}", _own_doc(member))


def _name(path: str, value: Any, listed: Collection[Any] = ()) -> Name:
    if inspect.isroutine(value):
        return Name(path, _source(value), _own_doc(value))
    cls = value if isinstance(value, type) else type(value)  # as for Device
    if cls.__name__ in OPAQUE:
        return Name(path, _source(cls), _own_doc(cls), has_signature=False)
    members = tuple(_members(path, cls, listed))
    constructor = inspect.getattr_static(cls, "__init__")
    docs = [_own_doc(cls), _own_doc(constructor) if _is_ours(constructor) else ""]
    return Name(path, _source(cls), "\n\n".join(filter(None, docs)), members, cls is value)


def _names(module: ModuleType) -> list[Name]:
    """What a module exports, but for modules, constants and the names of other libraries."""
    exported = getattr(module, "__all__", [name for name in vars(module) if name[0] != "_"])
    ours = {name: value for name in exported if _is_ours(value := getattr(module, name))}

    def lineage(name: str) -> list[str]:
        """Sorting by this puts a class before those that derive from it."""
        bases = getattr(ours[name], "__mro__", ())[:0:-1]
        return [*(base.__name__ for base in bases if base in ours.values()), name]

    listed = list(ours.values())
    return [_name(f"{module.__name__}.{n}", ours[n], listed) for n in sorted(ours, key=lineage)]


def _without(names: Iterable[Name], shown: Iterable[Name]) -> list[Name]:
    sources = {name.source for name in shown}
    return [name for name in names if name.source not in sources]


def pages() -> dict[str, list[Name]]:
    """The names on each page of docs/reference/."""
    tensor, top = [_name("tinygrad.Tensor", Tensor)], _names(tinygrad)
    return {
        "tensor": tensor,
        "tinygrad": _without(top, tensor),
        "tile": _names(tile),
        "nn": _names(nn),
        "optim": _names(nn.optim),
        "state": _names(nn.state) + _names(nn.datasets),
        "onnx": _names(nn.onnx),
        "distributed": _names(distributed),
        "models": _names(models),
        "helpers": _without(_names(helpers), top) + _names(errors),
    }


def every_name() -> list[Name]:
    return [each for page in pages().values() for name in page for each in (name, *name.members)]


def families(tensor: Name) -> Iterator[tuple[str, str, list[Name]]]:
    """Tensor's members by the file that defines them: a title, a summary, and the members."""
    by_module: dict[str, list[Name]] = {}
    for member in tensor.members:
        by_module.setdefault(member.source.rsplit(".", 2)[0], []).append(member)
    modules = {module.rpartition(".")[2]: module for module in by_module}
    others = {file: file.capitalize() for file in modules if file not in FAMILIES}
    for file, title in (FAMILIES | others).items():
        if module := modules.get(file):
            summary = "" if module == Tensor.__module__ else sys.modules[module].__doc__ or ""
            yield title, summary.partition("\n\n")[0], by_module[module]
