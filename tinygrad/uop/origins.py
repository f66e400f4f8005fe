"""Note in each new node the line of the user's program that built it.

Only while `listeners` are started. Nodes that are built at other times have no origin.
"""

from __future__ import annotations

import enum
import linecache
import os
import sys
import threading
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from tinygrad.events import Listeners
from tinygrad.uop import blocks
from tinygrad.uop.node import UOp, built, deriving
from tinygrad.uop.ops import BUFFER

MAX_ORIGINS = 1 << 16  # that are remembered, so that equal ones are one object


class Line(NamedTuple):
    file: str
    line: int
    function: str
    text: str

    def __str__(self) -> str:
        place = f'File "{self.file}", line {self.line}, in {self.function}'
        return f"{place}\n    {text}" if (text := self.text) else place


@dataclass(frozen=True, eq=False)
class Origin:
    user: Line | None  # the innermost line outside of this library and Python's own
    library: Line | None  # the innermost line in `nn` or `models` that it led to
    blocks: tuple[str, ...]  # the named functions that were running, outermost first
    is_gradient: bool = False  # the node is part of the gradient of what those lines built

    def __str__(self) -> str:
        """The lines as a traceback shows them."""
        lines = "\n".join(f"  {line}" for line in (self.user, self.library) if line)
        return f"  the gradient of\n{lines}" if self.is_gradient else lines


class _Role(enum.Enum):
    USER = enum.auto()
    LIBRARY = enum.auto()
    PASSING = enum.auto()
    DERIVING = enum.auto()  # it has a function that builds nodes from others
    COMPILER = enum.auto()  # its nodes are private copies, which need no origin


_USER, _LIBRARY, _PASSING, _DERIVING, _COMPILER = _Role
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_PYTHON = os.path.dirname(os.__file__) + os.sep
_ROLES = {
    "nn": _LIBRARY,
    "models": _LIBRARY,
    "schedule": _COMPILER,
    "program/interpreter.py": _COMPILER,
    "gradient/backward.py": _DERIVING,
    "batching/driver.py": _DERIVING,
    "tangent/forward.py": _DERIVING,
    "uop/padding.py": _DERIVING,
    "uop/recompute.py": _DERIVING,
}

_role_of_file: dict[str, _Role] = {}
_known: dict[Hashable, Any] = {}
_sources: dict[str, tuple[object, list[str]]] = {}

listeners = Listeners()


class _Given(threading.local):
    to_buffers: Origin | None = None  # all the results of a replay have one, which is found once
    to_derived: Origin | None = None  # of the node that others are being built from


given = _Given()


@listeners.on(built)
def _note(node: UOp) -> None:
    node.origin = (node.op is BUFFER and given.to_buffers) or here()


@listeners.on(deriving)
def _inherit(node: UOp, is_gradient: bool) -> Iterator[None]:
    outer, own = given.to_derived, origin_of(node)
    given.to_derived = (_gradient_of(own) if is_gradient else own) if own else outer
    try:
        yield
    finally:
        given.to_derived = outer


def origin_of(node: UOp | None) -> Origin | None:
    return getattr(node, "origin", None)


def here() -> Origin | None:
    """The origin that a node would get if the caller built one."""
    frame: FrameType | None = sys._getframe(1)
    library = None
    while frame is not None:
        file = frame.f_code.co_filename
        role = _role_of_file.get(file) or _role_of_file.setdefault(file, _role(file))
        if role is not _PASSING:
            if role is _USER:
                break
            if role is _COMPILER:
                return None
            if role is _LIBRARY:
                library = library or frame
            elif given.to_derived:
                return given.to_derived
        frame = frame.f_back
    return _origin(frame, library) if frame or library else None


def _role(file: str) -> _Role:
    if file.startswith(_PACKAGE):
        path = file.removeprefix(_PACKAGE).replace(os.sep, "/")
        return _ROLES.get(path) or _ROLES.get(path.partition("/")[0], _PASSING)
    is_pythons = file.startswith((_PYTHON, "<frozen ")) and "-packages" not in file
    return _PASSING if is_pythons else _USER


def _origin(user: FrameType | None, library: FrameType | None) -> Origin:
    """The key is cheap: hashing code, or working out a line's number, is not."""
    names = blocks.running.get()
    key = (
        user and (id(user.f_code), user.f_lasti),
        library and (id(library.f_code), library.f_lasti),
        names,
    )
    if (entry := _known.get(key)) is None:
        if len(_known) > MAX_ORIGINS:
            _known.clear()
        # The entry keeps the user's code alive, so that no other code gets its id.
        entry = _known[key] = Origin(_line(user), _line(library), names), user and user.f_code
    origin: Origin = entry[0]
    return origin


def _line(frame: FrameType | None) -> Line | None:
    if frame is None:
        return None
    file, line = frame.f_code.co_filename, frame.f_lineno or 0
    text = "".join(source_of(file, frame.f_globals)[line - 1 : line]).strip()
    return Line(file, line, frame.f_code.co_name, text)


def source_of(file: str, module: Mapping[str, Any]) -> list[str]:
    """As it was when first asked for, whatever is edited later. A reload makes a new spec."""
    spec, known = module.get("__spec__"), _sources.get(file)
    if known is None or known[0] is not spec or not os.path.isfile(file):
        linecache.checkcache(file)
        known = _sources[file] = spec, linecache.getlines(file)
    return known[1]


def read_sources() -> None:
    """Of the user's modules, before a run that may be long."""
    for module in list(sys.modules.values()):
        file = vars(module).get("__file__") if type(module) is ModuleType else None
        is_own = isinstance(file, str) and file.endswith(".py") and "-packages" not in file
        if file and is_own and _role(file) is _USER:
            source_of(file, vars(module))


def _gradient_of(origin: Origin) -> Origin:
    if origin.is_gradient:
        return origin
    if origin not in _known:
        _known[origin] = Origin(origin.user, origin.library, origin.blocks, is_gradient=True)
    gradient: Origin = _known[origin]
    return gradient
