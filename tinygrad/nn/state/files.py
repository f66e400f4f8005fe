"""What all readers of weight files share: opening one, checking its numbers, and refusing it."""

from __future__ import annotations

import contextlib
import json
import math
import os
import reprlib
from collections.abc import Iterator
from typing import Any, TypeAlias

from tinygrad.dtype import DType, dtypes
from tinygrad.errors import FileFormatError
from tinygrad.tensor import Tensor
from tinygrad.tensor.memory import FrozenFile

Source: TypeAlias = "str | os.PathLike[str] | Tensor"

MAX_HEADER_BYTES = 100_000_000  # the limit of the safetensors format
MAX_AXES = 32
_MAX_BYTES = 2**63 - 1  # sizes and strides are int64
_SNIFFED_BYTES = 256


_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 200
shown = _SHORT.repr  # for text from a file: it is cut short, and control characters are escaped


def refuse_stand_in(head: bytes) -> None:
    """Given the start of a file, name what a failed download leaves in place of weights."""
    if not head:
        raise FileFormatError("it is empty")
    if head.startswith((b"version https://git-lfs", b"version https://hawser")):
        raise FileFormatError("it is a Git LFS pointer, not the weights. Run `git lfs pull`")
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if text.startswith((b"<!doctype html", b"<html", b"<head", b"<body", b"<!-- ")):
        raise FileFormatError(
            "it is an HTML page, not the weights. Download it again, by a link to the raw file"
        )


class WeightFile:
    """The bytes of a file or of a uint8 tensor. Every access is checked against the end."""

    def __init__(self, source: Source) -> None:
        self._bytes: Tensor | FrozenFile
        if isinstance(source, Tensor):
            self._bytes, self._start = source._place_in_file() or (source, 0)
            self.size = len(source)
        else:
            self._bytes, self._start = FrozenFile(source), 0
            self.size = self._bytes.size
        self.name = repr(self._bytes) if isinstance(self._bytes, Tensor) else self._bytes.path

    def check_span(self, offset: int, count: int, what: str) -> None:
        if min(offset, count) < 0 or offset + count > self.size:
            raise FileFormatError(
                f"it is cut short or damaged: {what} takes bytes {offset} to {offset + count}, "
                f"and there are {self.size}"
            )

    def read(self, offset: int, count: int, what: str) -> bytes:
        self.check_span(offset, count, what)
        if isinstance(self._bytes, Tensor):
            return self._bytes[offset : offset + count].numpy().tobytes()
        return self._bytes.read(self._start + offset, count)

    def head(self) -> bytes:
        return self.read(0, min(self.size, _SNIFFED_BYTES), "the start")

    def tensor(self, offset: int, shape: tuple[int, ...], dtype: DType) -> Tensor:
        """Row-major values, read on use. A write to the tensor never reaches the file."""
        count = math.prod(shape) * dtype.itemsize
        self.check_span(offset, count, "a tensor")
        if not isinstance(self._bytes, Tensor):
            return Tensor._loaded(self._bytes, self._start + offset, shape, dtype)
        part = self._bytes[offset : offset + count]
        return (part != 0 if dtype is dtypes.bool else part.bitcast(dtype)).reshape(shape)


@contextlib.contextmanager
def opened(op: str, source: Source) -> Iterator[WeightFile]:
    """A file to parse. A FileFormatError in the block is given the op's and the file's names."""
    if isinstance(source, Tensor):
        if source.dtype is not dtypes.uint8 or source.ndim != 1:
            raise TypeError(f"{op}: expected a path or a vector of uint8, got {source!r}")
    elif not isinstance(source, str | os.PathLike):
        raise TypeError(f"{op}: expected a path or a vector of uint8, got {type(source).__name__}")
    file = WeightFile(source)
    try:
        refuse_stand_in(file.head())
        yield file
    except FileFormatError as error:
        raise FileFormatError(f"{op}: cannot read {file.name}: {error}") from None


def is_count(value: object) -> bool:
    return type(value) is int and 0 <= value <= _MAX_BYTES


def checked_shape(what: str, sizes: Any, dtype: DType) -> tuple[int, ...]:
    if not (isinstance(sizes, list | tuple) and all(map(is_count, sizes))):
        raise FileFormatError(f"{what} has the impossible shape {shown(sizes)}")
    if len(sizes) > MAX_AXES:
        raise FileFormatError(f"{what} has {len(sizes)} axes, and the limit is {MAX_AXES}")
    if math.prod(size or 1 for size in sizes) * dtype.itemsize > _MAX_BYTES:
        raise FileFormatError(f"{what} has the shape {shown(sizes)}, whose size overflows")
    return tuple(sizes)


def json_object(file: WeightFile, offset: int, count: int, what: str) -> dict[str, Any]:
    file.check_span(offset, count, what)
    if count > MAX_HEADER_BYTES:
        raise FileFormatError(f"{what} has {count} bytes, and the limit is {MAX_HEADER_BYTES}")
    try:
        text = file.read(offset, count, what).decode("utf-8-sig")
        parsed = json.loads(text, object_pairs_hook=_without_duplicates)
    except FileFormatError:
        raise
    except (ValueError, RecursionError) as error:
        raise FileFormatError(f"{what} is not JSON: {error}") from None
    if not isinstance(parsed, dict):
        raise FileFormatError(f"{what} is not a JSON object")
    return parsed


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if name in found:
            raise FileFormatError(f"the name {shown(name)} appears twice")
        found[name] = value
    return found
