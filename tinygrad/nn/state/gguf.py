"""Read GGUF files: the metadata, and each tensor as its bytes or as lazy values."""

from __future__ import annotations

import math
from typing import Any

from tinygrad.dtype import dtypes
from tinygrad.nn.quant_formats import FORMATS
from tinygrad.nn.state import files
from tinygrad.nn.state.gguf_header import PLAIN_TYPES, read_header
from tinygrad.tensor import Tensor


class GGUFFile:
    """A file whose header has been checked. `op` opens the message of an error."""

    def __init__(self, op: str, source: files.Source) -> None:
        with files.opened(op, source) as file:
            header = read_header(file)
        self._file, self._data_start = file, header.data_start
        self.metadata, self.entries = header.metadata, header.entries

    def stored(self, name: str) -> Tensor:
        """A tensor as it lies on disk. A quantised one is a matrix with the bytes of each row."""
        entry = self.entries[name]
        offset = self._data_start + entry.offset
        if entry.kind in PLAIN_TYPES:
            return self._file.tensor(offset, entry.shape, PLAIN_TYPES[entry.kind])
        form = FORMATS[entry.kind]
        shape = math.prod(entry.shape[:-1]), entry.shape[-1] // form.values * form.nbytes
        return self._file.tensor(offset, shape, dtypes.uint8)

    def values(self, name: str, device: str | None = None) -> Tensor:
        entry = self.entries[name]
        if entry.kind in PLAIN_TYPES:
            return self.stored(name)._to_later(device)
        if not entry.nbytes:
            return Tensor.zeros(entry.shape, device=device, dtype=dtypes.float32)
        return (
            FORMATS[entry.kind].values_of(self.stored(name)._to_later(device)).reshape(entry.shape)
        )


def gguf_load(path: files.Source) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The metadata and the tensors in a GGUF file, or in a tensor of its bytes.

    The tensors are lazy and on the default device. They are read when they are used or passed
    through `to`, which raises `OSError` if the file's values are gone by then. Quantised ones
    are float32, and the others keep their dtypes.

    >>> import struct
    >>> header = struct.pack("<4sIQQ" "Q4sII", b"GGUF", 3, 0, 1, 4, b"size", 4, 7)
    >>> nn.state.gguf_load(Tensor(header))
    ({'size': 7}, {})
    """
    file = GGUFFile("gguf_load", path)
    return file.metadata, {name: file.values(name) for name in file.entries}
