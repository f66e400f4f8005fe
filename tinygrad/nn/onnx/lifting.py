"""Leave a model's large weights in its file, so that loading never holds them twice.

Protobuf would copy all of them at once. So before it parses anything, each initializer's `raw_data`
is turned into external data that lies in the same file.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import BinaryIO

MIN_LIFTED_BYTES = 1 << 14

_PATH = (7, 5, 9)  # ModelProto.graph, GraphProto.initializer and TensorProto.raw_data
_VARINT, _DELIMITED, _WIDTHS = 0, 2, {1: 8, 5: 4}  # by wire type


class DamagedError(Exception):
    """The bytes are no protobuf message."""


def _varint(file: BinaryIO) -> int:
    number = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        number |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return number
    raise DamagedError


def _encoded(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _encoded(number >> 7)


def _fields(file: BinaryIO, start: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """The tag of each, and where the field starts, its value starts, and both end."""
    while start < end:
        file.seek(start)
        tag = _varint(file)
        if (kind := tag & 7) in (_VARINT, _DELIMITED):
            length = _varint(file) * (kind == _DELIMITED)
        elif (length := _WIDTHS.get(kind, -1)) < 0:
            raise DamagedError
        if (stop := (value := file.tell()) + length) > end or tag < 8:
            raise DamagedError
        yield tag, start, value, stop
        start = stop


def without_weights(file: BinaryIO, pointer: Callable[[int, int], bytes]) -> bytes:
    """`pointer(offset, length)` gives the fields that take the place of some `raw_data`."""

    def message(start: int, end: int, path: tuple[int, ...]) -> bytes:
        parts = []
        for tag, first, value, stop in _fields(file, start, end):
            if tag != path[0] << 3 | _DELIMITED or stop - value < MIN_LIFTED_BYTES:
                file.seek(first)
                parts.append(file.read(stop - first))
            elif len(path) == 1:
                parts.append(pointer(value, stop - value))
            else:
                inner = message(value, stop, path[1:])
                parts += _encoded(tag), _encoded(len(inner)), inner
        return b"".join(parts)

    return message(0, os.fstat(file.fileno()).st_size, _PATH)
