"""A script's output file, which is written again and again but never over another run's."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from tinygrad.support import system


class OutputFile:
    """A file that a run saves, such as its checkpoint. A leading `~` is the home folder.

    The run replaces what it saved itself and, with `resume`, the file that is there at the start.
    Any other file in its place is first given a numbered name, and a line on stderr says so.

    >>> from tinygrad.helpers import OutputFile
    >>> OutputFile("~/run.ckpt").path.is_absolute()
    True
    """

    def __init__(self, path: str | os.PathLike[str], resume: bool = False) -> None:
        self.path = Path(os.path.expanduser(path))
        self._own = _version(self.path) if resume else None

    @contextlib.contextmanager
    def saving(self) -> Iterator[Path]:
        """Gives the path to write to. Runs that save in one folder at the same time take turns.

        >>> import os, tempfile
        >>> from tinygrad.helpers import OutputFile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     for run in range(2):
        ...         log = OutputFile(f"{folder}/loss.txt")
        ...         for step in range(3):
        ...             with log.saving() as path:
        ...                 _ = path.write_text(f"step {step}")
        ...     sorted(os.listdir(folder))
        ['loss.1.txt', 'loss.txt']
        """
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with system.locked(self.path.parent):
            if _version(self.path) not in (None, self._own):
                kept = _set_aside(self.path)
                tqdm.write(f"{self.path} is from another run, and is kept as {kept}", sys.stderr)
            yield self.path
            self._own = _version(self.path)


def _version(path: Path) -> tuple[int, ...] | None:
    if not os.path.isfile(path):
        return None
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _set_aside(path: Path) -> Path:
    names = (path.with_name(f"{path.stem}.{number}{path.suffix}") for number in itertools.count(1))
    return path.rename(next(name for name in names if not os.path.lexists(name)))
