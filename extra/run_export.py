"""Build an export with `run_export.c`, and call it in that process."""

import struct
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


def build(folder: Path, *command: str) -> Path:
    """`command` is the compiler and its options."""
    sources = [folder / "model.c", Path(__file__).with_suffix(".c")]
    options = ["-O2", "-Wall", "-Wextra", "-Werror", f"-I{folder}", "-lm", "-pthread"]
    subprocess.run([*command, *sources, *options, "-o", folder / "run"], check=True)
    return folder / "run"


class Running:
    def __init__(self, program: Path, threads: int = 2, emulator: Sequence[str] = ()) -> None:
        command = [*emulator, str(program), str(program.with_name("model.weights")), str(threads)]
        self._process: Any = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.status, self.seconds = 0, 0.0  # of the last call

    def __call__(self, inputs: Sequence[Any], like: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        """The outputs have the shapes and dtypes of `like`."""
        given = list(map(np.asarray, inputs))
        lengths = np.array([x.nbytes for x in (*given, *like)], np.int64)
        self._process.stdin.write(b"".join(x.tobytes() for x in (lengths, *given)))
        self._process.stdin.flush()
        read = self._process.stdout.read
        self.status, self.seconds = struct.unpack("qd", read(16))
        return [np.frombuffer(read(x.nbytes), x.dtype).reshape(x.shape) for x in like]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.communicate()
        if self._process.returncode:
            raise subprocess.CalledProcessError(self._process.returncode, self._process.args)
