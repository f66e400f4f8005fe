"""Where this library keeps its files: in the user's cache folder, or with no home in a stand-in."""

from __future__ import annotations

import contextlib
from pathlib import Path

from tinygrad.support import system

NAME = "tinygrad-forge"


def usual_folder() -> Path | None:
    """Ours in the user's cache folder, or None if it cannot be made."""
    import platformdirs

    with contextlib.suppress(OSError, RuntimeError):
        path = platformdirs.user_cache_path(NAME, appauthor=False)
        if path.is_absolute():  # with no home, it may start with a plain "~"
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            return path
    return None


def cache_folder() -> Path:
    """Raises OSError if there is no place that is the user's alone."""
    return usual_folder() or stand_in_folder()


def stand_in_folder() -> Path:
    return system.user_temporary_folder(NAME)
