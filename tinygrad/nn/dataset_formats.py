"""The bytes of a data set's file go in, and arrays come out, or a ValueError that says why not.

An IDX file is two zero bytes, a type code, the number of axes, one big-endian 32-bit size per axis,
and then the values in row-major order. A CIFAR-10 batch is a run of records, each a label and then
the red, green and blue planes of one image.
"""

import gzip
import io
import math
import posixpath
import struct
import zlib

import numpy as np
from numpy.typing import NDArray

from tinygrad.support.download import GZIP_MAGIC

Bytes = NDArray[np.uint8]

CIFAR_BATCHES = (*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin")
_CIFAR_IMAGE = (3, 32, 32)
_CLASSES = 10
_IDX_UINT8_MAGIC = b"\0\0\x08"


def parse_idx(data: bytes, item_shape: tuple[int, ...]) -> Bytes:
    """The items of an IDX file, gzipped or plain."""
    data, axes = _unpacked(data), 1 + len(item_shape)
    header = struct.Struct(f">4s{axes}I")
    if len(data) < header.size or not data.startswith(_IDX_UINT8_MAGIC + bytes([axes])):
        raise ValueError(f"it is not an IDX file of {'images' if item_shape else 'labels'}")
    shape = header.unpack_from(data)[1:]
    if shape[1:] != item_shape:
        raise ValueError(f"its images have the shape {shape[1:]}, not {item_shape}")
    values = np.frombuffer(data, np.uint8, offset=header.size)
    if values.size != math.prod(shape):
        raise ValueError(f"it holds {values.size} values, but its header says {math.prod(shape)}")
    if not values.size:
        raise ValueError("it holds no items")
    if not item_shape:
        _check_labels(values)
    return values.reshape(shape)


def parse_cifar_batch(data: bytes) -> tuple[Bytes, Bytes]:
    """The images and the labels."""
    record_size = 1 + math.prod(_CIFAR_IMAGE)
    if not data or len(data) % record_size:
        raise ValueError(f"its {len(data)} bytes are not one or more records of {record_size}")
    records = np.frombuffer(data, np.uint8).reshape(-1, record_size)
    _check_labels(records[:, 0])
    return records[:, 1:].reshape(-1, *_CIFAR_IMAGE), records[:, 0]


def parse_cifar_archive(data: bytes) -> list[tuple[Bytes, Bytes]]:
    """Each of `CIFAR_BATCHES` from a tar file, gzipped or plain. Nothing is written to disk."""
    import tarfile  # on use, since every import of tinygrad loads this module

    batches = {}
    try:
        with tarfile.open(fileobj=io.BytesIO(_unpacked(data)), mode="r:") as archive:
            for member in archive:
                name = posixpath.basename(member.name)
                if name in CIFAR_BATCHES and member.isfile():
                    file = archive.extractfile(member)
                    batches[name] = parse_cifar_batch(file.read() if file else b"")
    except tarfile.TarError as error:
        raise ValueError("it is not a whole tar archive") from error
    if missing := [name for name in CIFAR_BATCHES if name not in batches]:
        raise ValueError(f"it lacks {missing[0]}, so it is not the binary version of CIFAR-10")
    return [batches[name] for name in CIFAR_BATCHES]


def _unpacked(data: bytes) -> bytes:
    try:
        return gzip.decompress(data) if data.startswith(GZIP_MAGIC) else data
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError("its gzip data is cut short or damaged") from error


def _check_labels(labels: Bytes) -> None:
    if labels.max() >= _CLASSES:
        raise ValueError(f"it holds the label {labels.max()}, but there are {_CLASSES} classes")
