"""Read what `torch.save` writes: a pickle of the object, and the bytes of each storage.

zip:     NAME/data.pkl, NAME/data/KEY for each storage
legacy:  pickles of a magic number, a version, the machine, the object and the keys;
         then for each key a count and the values
"""

from __future__ import annotations

import struct
import zipfile
from itertools import pairwise
from typing import Any, NamedTuple

from tinygrad.dtype import DType
from tinygrad.errors import FileFormatError
from tinygrad.nn.state.files import Source, WeightFile, is_count, opened, shown
from tinygrad.nn.state.pickles import unpickle
from tinygrad.nn.state.pytorch_globals import ALLOWED, WITHOUT_TENSORS, Storage
from tinygrad.nn.state.shards import index_path, load_shards
from tinygrad.nn.state.streams import Stream

_ZIP_MAGIC = b"PK\x03\x04"
_ZIP_ENTRY = struct.Struct("<4s22xHH")  # the magic, and the lengths of the name and the padding
_LEGACY_MAGIC, _LEGACY_VERSION = 0x1950A86A20F9469CFC6C, 1001
_COUNT_BYTES = 8


class _Span(NamedTuple):
    offset: int
    nbytes: int


def torch_load(path: Source) -> Any:
    """What `torch.save` wrote to a file, zip or legacy, or to the shards of a `*.index.json`.

    It needs no PyTorch and runs no code from the file: anything but tensors, numbers, text and
    containers of those is refused by name. The tensors stay on disk until used.

    >>> nn.state.torch_load(Tensor(b"version https://git-lfs.github.com/spec/v1"))
    Traceback (most recent call last):
    tinygrad.errors.FileFormatError: torch_load: ... it is a Git LFS pointer...
    """
    if index := index_path(path):
        return load_shards("torch_load", index, _load_file)
    return _load_file(path)


def _load_file(source: Source) -> Any:
    with opened("torch_load", source) as file:
        head = file.head()
        if head.startswith(_ZIP_MAGIC):
            return _load_zip(file)
        if _LEGACY_MAGIC.to_bytes(10, "little") in head:
            return _load_legacy(file)
        if head[_COUNT_BYTES:].startswith(b"{"):
            raise FileFormatError("it looks like a safetensors file. Use safe_load")
        raise FileFormatError("it is in neither of the formats of torch.save, zip and legacy")


def _reference(identity: Any) -> tuple[str, DType, int, Any]:
    """A storage's key, dtype and count, and in the oldest files the part of it that is meant."""
    match identity:
        case ("storage", DType() as dtype, str(key), _, count, *part) if is_count(count):
            return key, dtype, count, part[0] if part else None
    raise FileFormatError(f"{shown(identity)} does not describe a storage")


def _load_object(file: WeightFile, stream: Stream, spans: dict[str, _Span]) -> Any:
    def storage(identity: Any) -> Storage:
        key, dtype, count, part = _reference(identity)
        if key not in spans:
            raise FileFormatError(f"the storage {shown(key)} is missing")
        offset, nbytes = spans[key]
        if nbytes != count * dtype.itemsize:
            raise FileFormatError(
                f"the storage {shown(key)} has {nbytes} bytes, which are not {count} of {dtype}"
            )
        match part:
            case None:
                return Storage(file, offset, nbytes, dtype)
            case (_, first, size) if is_count(first) and is_count(size) and first + size <= count:
                return Storage(file, offset + first * dtype.itemsize, size * dtype.itemsize, dtype)
        raise FileFormatError(f"the storage {shown(key)} has no part {shown(part)}")

    return unpickle(stream, ALLOWED, storage)


def _load_zip(file: WeightFile) -> Any:
    entries = _zip_entries(file)
    pickled = [name for name in entries if name.partition("/")[2] == "data.pkl"]
    if len(pickled) != 1:
        raise FileFormatError("it is a zip archive, but not with the one data.pkl of torch.save")
    folder = pickled[0].removesuffix("data.pkl")
    if f"{folder}constants.pkl" in entries:
        raise FileFormatError("it is a TorchScript program. Save the model's state_dict() instead")
    if order := entries.get(f"{folder}byteorder"):
        _check_byte_order(file.read(order.offset, min(order.nbytes, 8), "byteorder") == b"little")
    data = f"{folder}data/"
    spans = {name.removeprefix(data): x for name, x in entries.items() if name.startswith(data)}
    offset, nbytes = entries[pickled[0]]
    return _load_object(file, Stream(file, offset, offset + nbytes), spans)


def _check_byte_order(is_little: bool) -> None:
    if not is_little:
        raise FileFormatError("its values are not little-endian")


def _zip_entries(file: WeightFile) -> dict[str, _Span]:
    try:
        with zipfile.ZipFile(Stream(file, 0, file.size)) as archive:
            listed = archive.infolist()
    except (zipfile.BadZipFile, ValueError, OSError, OverflowError, NotImplementedError) as error:
        raise FileFormatError(f"its zip archive is cut short or damaged: {error!s:.200}") from None
    entries: dict[str, _Span] = {}
    extents = []
    for entry in listed:
        what, start = shown(entry.filename), entry.header_offset
        if entry.filename in entries:
            raise FileFormatError(f"the name {what} appears twice")
        if entry.compress_type != zipfile.ZIP_STORED or entry.flag_bits & 1:
            raise FileFormatError(f"{what} is compressed or encrypted, which torch.save never does")
        magic, *lengths = _ZIP_ENTRY.unpack(file.read(start, _ZIP_ENTRY.size, what))
        if magic != _ZIP_MAGIC or entry.compress_size != entry.file_size:
            raise FileFormatError(f"the zip entry of {what} is damaged")
        offset = start + _ZIP_ENTRY.size + sum(lengths)
        file.check_span(offset, entry.file_size, what)
        entries[entry.filename] = _Span(offset, entry.file_size)
        extents.append((start, offset + entry.file_size, what))
    for (_, end, earlier), (start, _, later) in pairwise(sorted(extents)):
        if start < end:
            raise FileFormatError(f"{later} overlaps {earlier}")
    return entries


def _load_legacy(file: WeightFile) -> Any:
    """Where a storage lies depends on the dtypes of all before it, so the object is read twice."""
    stream, dtypes = Stream(file, 0, file.size), {}

    def note(identity: Any) -> None:
        key, dtype, _, _ = _reference(identity)
        dtypes[key] = dtype

    def read() -> Any:
        return unpickle(stream, WITHOUT_TENSORS, note)

    magic, version, machine = read(), read(), read()
    if (magic, version) != (_LEGACY_MAGIC, _LEGACY_VERSION) or not isinstance(machine, dict):
        raise FileFormatError("its preamble is damaged, or of an unknown version")
    _check_byte_order(machine.get("little_endian") is True)
    start = stream.tell()
    _, keys = read(), read()
    if not (isinstance(keys, list) and all(isinstance(x, str) and x in dtypes for x in keys)):
        raise FileFormatError("its list of storages does not match its tensors")

    spans: dict[str, _Span] = {}
    offset = stream.tell()
    for key in keys:
        what = f"the storage {shown(key)}"
        if key in spans:
            raise FileFormatError(f"{what} appears twice")
        count = int.from_bytes(file.read(offset, _COUNT_BYTES, what), "little")
        spans[key] = span = _Span(offset + _COUNT_BYTES, count * dtypes[key].itemsize)
        file.check_span(*span, what)
        offset = span.offset + span.nbytes
    if offset != file.size:
        raise FileFormatError(f"its last {file.size - offset} bytes belong to no storage")
    stream.seek(start)
    return _load_object(file, stream, spans)
