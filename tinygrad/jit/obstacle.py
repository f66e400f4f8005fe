"""Why the body of a jitted function has to run again on each call."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from types import FrameType


@dataclass(eq=False)
class Obstacle(Exception):
    """`cause` follows the words "the body". Only one with a `cure` is worth a warning."""

    cause: str
    cure: str = ""
    line: str = ""
    is_change: bool = False  # to Python state, as a first call may well make
    uses_threads: bool = False

    def repeats(self, other: Obstacle) -> bool:
        return self.cause == other.cause or self.line == other.line


def users_line(frame: FrameType | None) -> str:
    """The innermost one that is neither ours nor in the standard library."""
    while frame and frame.f_back:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package != "tinygrad" and package not in sys.stdlib_module_names:
            break
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""
