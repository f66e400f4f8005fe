"""A part of a weight file as a file object, for `zipfile` and `pickletools`."""

from __future__ import annotations

import io
import os
from typing import Any

from tinygrad.errors import FileFormatError
from tinygrad.nn.state.files import MAX_HEADER_BYTES, WeightFile

_MAX_LINE_BYTES = 1000  # the lines of a pickle are names


class _RawStream(io.RawIOBase):
    def __init__(self, file: WeightFile, position: int, end: int) -> None:
        self.file, self.position, self.end = file, position, end

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self.position, self.end)[whence]
        if position < 0:
            raise OSError("a position before the start")
        self.position = position
        return position

    def readinto(self, target: Any) -> int:
        if (count := min(len(target), self.end - self.position)) <= 0:
            return 0
        target[:count] = self.file.read(self.position, count, "a record")
        self.position += count
        return count


class Stream(io.BufferedReader):
    """Bounds each read, since the standard library's parsers trust any length that they find."""

    def __init__(self, file: WeightFile, start: int, end: int) -> None:
        super().__init__(_RawStream(file, start, end))
        self._end = end

    def read(self, count: int | None = -1, /) -> bytes:
        left = max(0, self._end - self.tell())
        count = left if count is None or count < 0 else min(count, left)
        if count > MAX_HEADER_BYTES:
            raise FileFormatError(
                f"a record has {count} bytes, and the limit is {MAX_HEADER_BYTES}"
            )
        return super().read(count)

    def readline(self, count: int | None = -1, /) -> bytes:
        return super().readline(_MAX_LINE_BYTES)
