"""Note in each new node the line of the user's program that built it.

Between `start` and `stop`, `UOp.__init__` is swapped for one that looks up the stack. So nodes cost
nothing extra at other times, and then have no origin.
"""

from __future__ import annotations

import enum
import linecache
import os
import sys
import threading
from collections.abc import Hashable
from dataclasses import dataclass
from types import FrameType
from typing import Any, NamedTuple

from tinygrad.uop import blocks
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import BUFFER

MAX_ORIGINS = 1 << 16  # that are remembered, so that equal ones are one object


class Line(NamedTuple):
    file: str
    line: int
    function: str

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip()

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
    "uop/padding.py": _DERIVING,
    "uop/recompute.py": _DERIVING,
}
# What these functions build has the origin of their variable `node`. True marks a gradient.
_DERIVERS = {"gradients": True, "step": False, "computed_again": False}

_role_of_file: dict[str, _Role] = {}
_known: dict[Hashable, Any] = {}
_plain_init = UOp.__init__
_watchers = 0
_switching = threading.Lock()


class _Replaying(threading.local):
    origin: Origin | None = None  # that of all the results of a replay, which is found only once


replaying = _Replaying()


def start() -> None:
    """Calls nest: origins are noted, in every thread, until each `start` has had its `stop`."""
    _watch(1)


def stop() -> None:
    _watch(-1)


def _watch(change: int) -> None:
    global _watchers
    with _switching:
        _watchers += change
        blocks.are_watched = _watchers > 0
        init: Any = _noting_init if _watchers else _plain_init
        UOp.__init__ = init  # type: ignore[method-assign]


def _noting_init(node: UOp, *args: Any, **kwargs: Any) -> None:
    _plain_init(node, *args, **kwargs)
    node.origin = (node.op is BUFFER and replaying.origin) or here()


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
            elif (name := frame.f_code.co_name) in _DERIVERS and (
                origin := origin_of(frame.f_locals.get("node"))
            ):
                return _gradient_of(origin) if _DERIVERS[name] else origin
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
    return Line(frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name)


def _gradient_of(origin: Origin) -> Origin:
    if origin.is_gradient:
        return origin
    if origin not in _known:
        _known[origin] = Origin(origin.user, origin.library, origin.blocks, is_gradient=True)
    gradient: Origin = _known[origin]
    return gradient
