"""Files that outlast a run, in the user's cache folder: results, exports and compiled peers."""

import os
from collections.abc import Callable
from pathlib import Path


def folder() -> Path:
    from tinygrad.support.folders import cache_folder

    return cache_folder() / "bench"


def write_whole(path: Path, write: Callable[[Path], object]) -> None:
    """Have `write` make the file under another name, so that an interruption leaves no half."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"partial-{os.getpid()}-{path.name}")
    try:
        write(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
