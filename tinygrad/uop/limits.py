"""The largest shapes. A node beyond them is refused as it is built, whichever op builds it."""

from __future__ import annotations

import math
import sys
from types import FrameType

from tinygrad.errors import ShapeError
from tinygrad.uop.symbol import Symbol, largest

MAX_RANK = 4096  # far above any use; the scheduler's time grows with its square
MAX_ELEMENTS = 2**63 - 1  # so that an index fits in 64 bits


def check_shape(shape: tuple[int, ...], op: str | None = None) -> None:
    if len(shape) > MAX_RANK:
        raise ShapeError(
            f"{op or _called()}: {len(shape)} axes are too many. The most is {MAX_RANK}"
        )
    sizes = largest(shape) if Symbol.in_use else shape
    if (math.prod(sizes) or max(sizes)) > MAX_ELEMENTS:
        raise ShapeError(f"{op or _called()}: the shape {shape} has too many elements")


def _called() -> str:
    """The name of the function by which the user's program entered this library."""
    frame: FrameType | None = sys._getframe()
    name = ""
    while frame and frame.f_globals.get("__name__", "").startswith("tinygrad."):
        if "<locals>" not in frame.f_code.co_qualname:  # a decorator's wrapper
            name = frame.f_code.co_name
        frame = frame.f_back
    return name.strip("_")
