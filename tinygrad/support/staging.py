"""Write a file so that it appears whole or not at all."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from tinygrad.support import system


@contextlib.contextmanager
def staged_for(path: Path, keep: Callable[[Path], bool] | None = None) -> Iterator[Path]:
    """A file to write, which takes the place of `path` if the block ends well.

    Writers that give `keep` take turns to ask it whether what is at `path` by then should stay.
    """
    import shutil

    path.parent.mkdir(parents=True, exist_ok=True)
    # On Windows, `tempfile` tries two billion names in a folder that refuses it.
    scratch = path.with_name(f"tmp{os.urandom(6).hex()}")
    try:
        scratch.mkdir(0o700)
        yield (staged := scratch / path.name)
        with staged.open("rb+") as file:
            system.flush(file.fileno())  # else a crash could leave the name without the contents
        with system.locked(path.parent) if keep else contextlib.nullcontext():
            if not (keep and keep(path)):
                system.replace(staged, path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def is_in_place(path: Path) -> bool:
    """Whether a file is there and can be opened. Windows shows its name before its move ends."""
    if not os.path.isfile(path):
        return False
    with system.locked(path.parent):
        return True
