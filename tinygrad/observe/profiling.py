"""What a program uses to look at its own time: a profile of Python, and marks for the viewer."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from tinygrad.events import Event

SHOWN_FUNCTIONS = 30

marked = Event[[str]]()


def profile_marker(name: str) -> None:
    """Put a mark on the viewer's timeline, if `VIZ` is recording.

    >>> profile_marker("epoch 2")
    """
    marked.emit(str(name))


@contextlib.contextmanager
def Profiling(enabled: bool = True, sort: str = "cumtime") -> Iterator[None]:
    """Print which Python functions a `with` block has spent its time in, by cProfile.

    >>> with Profiling(enabled=False):
    ...     total = Tensor.ones(8).sum().item()
    """
    if not enabled:
        yield
        return
    import cProfile
    import pstats

    try:
        with cProfile.Profile() as profile:
            yield
    finally:
        pstats.Stats(profile).strip_dirs().sort_stats(sort).print_stats(SHOWN_FUNCTIONS)
