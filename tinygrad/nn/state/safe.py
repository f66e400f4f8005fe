"""Read and write safetensors files.

    8 bytes: the header's length | JSON: {name: {dtype, shape, data_offsets}} | the values

The `safetensors` package gives neither offsets nor bfloat16 without PyTorch, so we parse it here.
"""

from __future__ import annotations

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tinygrad.dtype import DType, dtypes
from tinygrad.errors import FileFormatError
from tinygrad.nn.state import files, first_release
from tinygrad.nn.state.files import Source, WeightFile, shown
from tinygrad.nn.state.shards import index_path, load_shards
from tinygrad.support.staging import staged_for
from tinygrad.tensor import Tensor

METADATA = "__metadata__"
_LENGTH_BYTES = 8
_ALIGNMENT = 8  # the widest dtype
# Padding that the alignment never needs. It tells our files from those of the first release, which
# lack the tensors that it did not find, and leaves the metadata to the user.
_FULL_WALK = b" " * _ALIGNMENT
_DTYPES = {
    "BOOL": dtypes.bool,
    "U8": dtypes.uint8,
    "I8": dtypes.int8,
    "U16": dtypes.uint16,
    "I16": dtypes.int16,
    "U32": dtypes.uint32,
    "I32": dtypes.int32,
    "U64": dtypes.uint64,
    "I64": dtypes.int64,
    "F16": dtypes.float16,
    "BF16": dtypes.bfloat16,
    "F32": dtypes.float32,
    "F64": dtypes.float64,
}
_DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


class _Entry(NamedTuple):
    begin: int
    end: int
    shape: tuple[int, ...]
    dtype: DType


class Contents:
    """A file whose header has been checked: its tensors tile the rest of it exactly."""

    def __init__(self, file: WeightFile) -> None:
        _refuse_other_formats(file.head())
        length = int.from_bytes(file.read(0, _LENGTH_BYTES, "the header's length"), "little")
        self.file, self.start = file, _LENGTH_BYTES + length
        self.header = files.json_object(file, _LENGTH_BYTES, length, "the header")
        self.metadata = self.header.get(METADATA) or {}
        if not isinstance(self.metadata, dict):
            raise FileFormatError(f"its {METADATA} is not a JSON object")
        self.entries = {n: _entry(shown(n), x) for n, x in self.header.items() if n != METADATA}
        self._check_tiling()

    def _check_tiling(self) -> None:
        reached = 0
        for name, entry in sorted(self.entries.items(), key=lambda pair: pair[1][:2]):
            self.file.check_span(self.start + entry.begin, entry.end - entry.begin, shown(name))
            if entry.begin < reached:
                raise FileFormatError(f"{shown(name)} overlaps the tensor before it")
            if entry.begin > reached:
                raise FileFormatError(f"there is a hole before {shown(name)}")
            reached = entry.end
        if spare := self.file.size - self.start - reached:
            raise FileFormatError(f"its last {spare} bytes belong to no tensor")

    def tensors(self) -> dict[str, Tensor]:
        return {
            name: self.file.tensor(self.start + entry.begin, entry.shape, entry.dtype)
            for name, entry in self.entries.items()
        }


def _refuse_other_formats(head: bytes) -> None:
    if head[_LENGTH_BYTES:].startswith(b"{"):
        return
    if head.startswith((b"PK\x03\x04", b"\x80\x02\x8a\x0a")):
        raise FileFormatError("it looks like a PyTorch file. Use torch_load")
    if head.startswith(b"GGUF"):
        raise FileFormatError("it is a GGUF file. Use gguf_load")


def _entry(what: str, fields: Any) -> _Entry:
    if not (isinstance(fields, dict) and fields.keys() >= {"dtype", "shape", "data_offsets"}):
        raise FileFormatError(f"{what} needs a dtype, a shape and data_offsets")
    kind, span = fields["dtype"], fields["data_offsets"]
    if not (isinstance(kind, str) and kind in _DTYPES):
        raise FileFormatError(f"{what} has the unsupported dtype {shown(kind)}")
    dtype = _DTYPES[kind]
    shape = files.checked_shape(what, fields["shape"], dtype)
    if not (isinstance(span, list) and len(span) == 2 and all(map(files.is_count, span))):
        raise FileFormatError(f"{what} has the impossible offsets {shown(span)}")
    begin, end = span
    if end - begin != (needed := math.prod(shape) * dtype.itemsize):
        raise FileFormatError(f"{what} has {end - begin} bytes, but {dtype} {shape} takes {needed}")
    return _Entry(begin, end, shape, dtype)


def safe_load(path: Source) -> dict[str, Tensor]:
    """The tensors in a safetensors file, a sharded set's `*.index.json`, or a tensor of bytes.

    They stay on disk until used: move them with `to`, or pass them to `load_state_dict`.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     nn.state.safe_save({"x": Tensor([1, 2])}, f"{folder}/x.safetensors")
    ...     nn.state.safe_load(f"{folder}/x.safetensors")["x"].tolist()
    [1, 2]
    """
    if index := index_path(path):
        return load_shards("safe_load", index, _load_file)
    return _load_file(path)


def _load_file(source: Source) -> dict[str, Tensor]:
    with files.opened("safe_load", source) as file:
        contents = Contents(file)
        tensors, size = contents.tensors(), len(_FULL_WALK)
        if file.read(contents.start - size, size, "the header") != _FULL_WALK:
            first_release.note_saved(tensors.values())
        return tensors


def safe_load_metadata(path: Source) -> tuple[Tensor, int, dict[str, Any]]:
    """One safetensors file's bytes, the offset at which its values start, and its header.

    The header describes each tensor, and has what `safe_save` was given under `"__metadata__"`.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     nn.state.safe_save({}, f"{folder}/x.safetensors", {"epoch": "3"})
    ...     nn.state.safe_load_metadata(f"{folder}/x.safetensors")[2]
    {'__metadata__': {'epoch': '3'}}
    """
    if index := index_path(path):
        raise ValueError(f"safe_load_metadata: {index} is an index. Pass one of its shards")
    with files.opened("safe_load_metadata", path) as file:
        contents = Contents(file)
        return file.tensor(0, (file.size,), dtypes.uint8), contents.start, contents.header


def safe_save(
    tensors: Mapping[str, Tensor],
    path: str | os.PathLike[str],
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write tensors and text to a safetensors file, which appears whole or not at all.

    An old file is replaced and not written to, so tensors that came from it keep their values.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     nn.state.safe_save(nn.state.get_state_dict(nn.Linear(2, 3)), f"{folder}/x.safetensors")
    ...     list(nn.state.safe_load(f"{folder}/x.safetensors"))
    ['weight', 'bias']
    """
    _check_savable(tensors, metadata)
    target = Path(os.path.expanduser(path))
    if target.exists() and not target.is_file():
        raise FileExistsError(f"safe_save: {target} is there already, and is not a file")
    # With the widest first, every tensor is aligned, though the format allows no padding.
    order = sorted(tensors, key=lambda name: -tensors[name].dtype.itemsize)
    header = _header(tensors, order, metadata)
    with staged_for(target) as staged, staged.open("wb") as file:
        if target.exists():
            os.chmod(staged, target.stat().st_mode & 0o777 | 0o600)
        file.write(len(header).to_bytes(_LENGTH_BYTES, "little") + header)
        for name in order:
            file.write(_stored(tensors[name]).data)


def _check_savable(tensors: Any, metadata: Any) -> None:
    if not isinstance(tensors, Mapping):
        raise TypeError(
            f"safe_save: expected a dict of tensors, got {type(tensors).__name__}. "
            "For a model, pass get_state_dict(model)"
        )
    for name, tensor in tensors.items():
        if not (isinstance(name, str) and isinstance(tensor, Tensor)):
            raise TypeError(
                f"safe_save: expected names and tensors, got {name!r}: {type(tensor).__name__}"
            )
        if tensor.ndim > files.MAX_AXES:
            raise ValueError(f"safe_save: {name} has more than {files.MAX_AXES} axes")
    if METADATA in tensors:
        raise ValueError(f"safe_save: the format reserves the name {METADATA}")
    if not isinstance(metadata, Mapping | None):
        raise TypeError(f"safe_save: metadata must be a dict, not {type(metadata).__name__}")
    for key, value in (metadata or {}).items():
        if not (isinstance(key, str) and isinstance(value, str)):
            raise TypeError(f"safe_save: metadata holds only text, not {key!r}: {shown(value)}")


def _header(
    tensors: Mapping[str, Tensor], order: list[str], metadata: Mapping[str, str] | None
) -> bytes:
    header: dict[str, Any] = {METADATA: dict(metadata)} if metadata else {}
    header |= dict.fromkeys(tensors)  # so that they load in the order given
    begin = 0
    for name in order:
        dtype, shape = tensors[name].dtype, [int(size) for size in tensors[name].shape]
        end = begin + math.prod(shape) * dtype.itemsize
        header[name] = {"dtype": _DTYPE_NAMES[dtype], "shape": shape, "data_offsets": [begin, end]}
        begin = end
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    text += _FULL_WALK + b" " * (-len(text) % _ALIGNMENT)
    if len(text) > files.MAX_HEADER_BYTES:
        raise ValueError(f"safe_save: the header would be over {files.MAX_HEADER_BYTES} bytes")
    return text


def _stored(tensor: Tensor) -> np.ndarray[Any, Any]:
    """A tensor on disk is read through a copy, so that it does not stay in memory."""
    source = tensor.to("CPU") if str(tensor.device).startswith("DISK:") else tensor
    values = source.numpy().reshape(-1)
    if tensor.dtype is dtypes.bfloat16:  # which came as the upper halves of float32
        values = values.view(np.uint16)[1::2]
    return np.ascontiguousarray(values)
