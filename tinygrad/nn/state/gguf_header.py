"""Parse and check the header of a GGUF file: its metadata, and where each tensor lies.

    "GGUF", version, two counts | keys and values | tensors' names, shapes, types, offsets | data

Every count is checked against the bytes that remain and a limit, before anything is made of it.
"""

from __future__ import annotations

import contextlib
import math
import struct
from dataclasses import dataclass
from typing import Any

from tinygrad.dtype import dtypes
from tinygrad.errors import FileFormatError
from tinygrad.nn.quant_formats import FORMATS
from tinygrad.nn.state.files import MAX_HEADER_BYTES, WeightFile, shown

MAX_VALUES = 1 << 22  # in all of the metadata. The largest vocabularies take about a million
MAX_ENTRIES = 1 << 16  # of keys, and of tensors
MAX_DEPTH = 8  # of arrays within arrays
MAX_AXES = 4
MAX_ELEMENTS = 1 << 48
DEFAULT_ALIGNMENT = 32
READ_AHEAD = 1 << 16
_LENGTH = struct.Struct("<Q").unpack_from

PLAIN_TYPES = {
    "F32": dtypes.float32, "F16": dtypes.float16, "BF16": dtypes.bfloat16, "F64": dtypes.float64,
    "I8": dtypes.int8, "I16": dtypes.int16, "I32": dtypes.int32, "I64": dtypes.int64,
}  # fmt: skip
_TYPE_NAMES = {
    0: "F32", 1: "F16", 2: "Q4_0", 3: "Q4_1", 6: "Q5_0", 7: "Q5_1", 8: "Q8_0", 9: "Q8_1",
    10: "Q2_K", 11: "Q3_K", 12: "Q4_K", 13: "Q5_K", 14: "Q6_K", 15: "Q8_K", 16: "IQ2_XXS",
    17: "IQ2_XS", 18: "IQ3_XXS", 19: "IQ1_S", 20: "IQ4_NL", 21: "IQ3_S", 22: "IQ2_S",
    23: "IQ4_XS", 24: "I8", 25: "I16", 26: "I32", 27: "I64", 28: "F64", 29: "IQ1_M", 30: "BF16",
    34: "TQ1_0", 35: "TQ2_0", 39: "MXFP4", 40: "NVFP4", 41: "Q1_0",
}  # fmt: skip

# The types of metadata values, with struct's letters for those of a fixed size.
_BOOL, _STRING, _ARRAY = 7, 8, 9
_LETTERS = {
    0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", _BOOL: "B", 10: "Q", 11: "q", 12: "d",
}  # fmt: skip


@dataclass(frozen=True)
class Entry:
    """One tensor. Its shape is outermost first, the reverse of the file's order."""

    kind: str
    shape: tuple[int, ...]
    offset: int  # from the start of the data
    nbytes: int


@dataclass(frozen=True)
class Header:
    metadata: dict[str, Any]
    entries: dict[str, Entry]
    data_start: int


class _Cursor:
    """Reads a file from its start."""

    def __init__(self, file: WeightFile) -> None:
        self.file, self.position, self._values = file, 0, 0
        self._buffer, self._buffer_start = b"", 0

    def take(self, count: int) -> bytes:
        end = self.position + count
        if end > self._buffer_start + len(self._buffer):
            self.file.check_span(self.position, count, "a part of the header")
            if end > MAX_HEADER_BYTES:
                raise FileFormatError(f"the header is over the limit of {MAX_HEADER_BYTES} bytes")
            wanted = min(max(count, READ_AHEAD), self.file.size - self.position)
            self._buffer = self.file.read(self.position, wanted, "the header")
            self._buffer_start = self.position
        start, self.position = self.position - self._buffer_start, end
        return self._buffer[start : start + count]

    def unsigned(self, nbytes: int) -> int:
        return int.from_bytes(self.take(nbytes), "little")

    def string(self) -> str:
        try:
            return self.take(self.unsigned(8)).decode()
        except UnicodeDecodeError:
            raise FileFormatError(f"the string before byte {self.position} is not UTF-8") from None

    def _strings(self, count: int) -> list[str]:
        """A vocabulary has 100,000 or more, so those that lie in the buffer take no calls."""
        found: list[str] = []
        while len(found) < count:
            buffer, at = self._buffer, self.position - self._buffer_start
            with contextlib.suppress(struct.error, UnicodeDecodeError):
                for _ in range(count - len(found)):
                    if (end := at + 8 + _LENGTH(buffer, at)[0]) > len(buffer):
                        break
                    found.append(buffer[at + 8 : end].decode())
                    at = end
            self.position = self._buffer_start + at
            if len(found) < count:
                found.append(self.string())
        return found

    def values(self, kind: int, count: int, depth: int = 0) -> list[Any]:
        self._values += count
        if self._values > MAX_VALUES:
            raise FileFormatError(f"the metadata is over the limit of {MAX_VALUES} values")
        if kind == _STRING:
            return self._strings(count)
        if kind == _ARRAY:
            if depth == MAX_DEPTH:
                raise FileFormatError(f"arrays are nested deeper than the limit of {MAX_DEPTH}")
            return [
                self.values(self.unsigned(4), self.unsigned(8), depth + 1) for _ in range(count)
            ]
        if kind not in _LETTERS:
            raise FileFormatError(f"unknown type {kind} of a metadata value")
        layout = struct.Struct(f"<{count}{_LETTERS[kind]}")
        numbers = layout.unpack(self.take(layout.size))
        if kind == _BOOL and max(numbers, default=0) > 1:
            raise FileFormatError(f"a bool in the metadata is {max(numbers)}")
        return list(map(bool, numbers) if kind == _BOOL else numbers)


def read_header(file: WeightFile) -> Header:
    cursor = _Cursor(file)
    if (magic := cursor.take(4)) != b"GGUF":
        raise FileFormatError(f"it is not a GGUF file: it starts with {magic!r}")
    version = cursor.unsigned(4)
    if version in (2 << 24, 3 << 24):
        raise FileFormatError("big-endian files are not supported")
    if version not in (2, 3):
        raise FileFormatError(f"version {version} is not supported, only 2 and 3")
    tensor_count, key_count = cursor.unsigned(8), cursor.unsigned(8)
    if max(tensor_count, key_count) > MAX_ENTRIES:
        raise FileFormatError(
            f"{tensor_count} tensors and {key_count} keys: the limit is {MAX_ENTRIES}"
        )

    metadata: dict[str, Any] = {}
    for _ in range(key_count):
        if (key := cursor.string()) in metadata:
            raise FileFormatError(f"the key {shown(key)} appears twice")
        (metadata[key],) = cursor.values(cursor.unsigned(4), 1)
    alignment = metadata.get("general.alignment", DEFAULT_ALIGNMENT)
    if type(alignment) is not int or alignment < 1 or alignment.bit_count() != 1:
        raise FileFormatError(f"the alignment {shown(alignment)} is not a power of two")

    entries: dict[str, Entry] = {}
    for _ in range(tensor_count):
        if (name := cursor.string()) in entries:
            raise FileFormatError(f"the tensor {shown(name)} appears twice")
        entries[name] = _read_entry(cursor, shown(name))
    header = Header(metadata, entries, _aligned(cursor.position, alignment))
    _check_layout(cursor, header, alignment)
    return header


def _aligned(offset: int, alignment: int) -> int:
    return offset + -offset % alignment


def _read_entry(cursor: _Cursor, name: str) -> Entry:
    if (axes := cursor.unsigned(4)) > MAX_AXES:
        raise FileFormatError(f"{name} has {axes} axes: the limit is {MAX_AXES}")
    shape = struct.unpack(f"<{axes}q", cursor.take(8 * axes))[::-1]
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) > MAX_ELEMENTS:
        raise FileFormatError(f"{name} has the impossible shape {shape}")
    number, offset = cursor.unsigned(4), cursor.unsigned(8)
    kind = _TYPE_NAMES.get(number, f"number {number}")
    if kind in PLAIN_TYPES:
        return Entry(kind, shape, offset, math.prod(shape) * PLAIN_TYPES[kind].itemsize)
    if kind not in FORMATS:
        supported = ", ".join([*PLAIN_TYPES, *FORMATS])
        raise FileFormatError(f"{name} has the unsupported type {kind}. Supported: {supported}")
    form = FORMATS[kind]
    if not shape or shape[-1] % form.values:
        raise FileFormatError(
            f"{name} has shape {shape}, but {kind} comes in blocks of {form.values}"
        )
    return Entry(kind, shape, offset, math.prod(shape) // form.values * form.nbytes)


def _check_layout(cursor: _Cursor, header: Header, alignment: int) -> None:
    """The tensors fill the rest of the file, with nothing between them but padding."""
    end = cursor.position
    in_order = sorted(header.entries.items(), key=lambda item: (item[1].offset, item[1].nbytes))
    for full_name, entry in in_order:
        name, start = shown(full_name), header.data_start + entry.offset
        if entry.offset % alignment:
            raise FileFormatError(
                f"{name} is at {entry.offset}, which is not aligned to {alignment}"
            )
        cursor.file.check_span(start, entry.nbytes, name)
        if start < end:
            raise FileFormatError(f"{name} overlaps the tensor before it")
        if start > _aligned(end, alignment):
            raise FileFormatError(f"there is a hole of {start - end} bytes before {name}")
        end = start + entry.nbytes
    if cursor.file.size > _aligned(end, alignment):
        raise FileFormatError(f"{cursor.file.size - end} bytes at its end belong to no tensor")
