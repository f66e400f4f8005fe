"""Write a file so that it appears whole or not at all."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from tinygrad.support import system


@contextlib.contextmanager
def staged_for(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` if the block ends well."""
    import shutil

    path.parent.mkdir(parents=True, exist_ok=True)
    # On Windows, `tempfile` tries two billion names in a folder that refuses it.
    scratch = path.with_name(f"tmp{os.urandom(6).hex()}")
    try:
        scratch.mkdir(0o700)
        yield (staged := scratch / path.name)
        with staged.open("rb+") as file:
            system.flush(file.fileno())  # else a crash could leave the name without the contents
        system.replace(staged, path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
