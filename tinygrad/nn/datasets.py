"""MNIST and Fashion-MNIST as tensors: read from a folder, or downloaded once into the user's cache.

Both come as four IDX files. Such a file is two zero bytes, a type code, the number of axes, one
big-endian 32-bit size per axis, and then the values in row-major order.
"""

import gzip
import math
import os
import struct
import tempfile
import zlib
from pathlib import Path

import numpy as np
import platformdirs
from numpy.typing import NDArray

from tinygrad.tensor import Tensor

__all__ = ["DatasetError", "mnist"]

_URLS = {
    "mnist": "https://ossci-datasets.s3.amazonaws.com/mnist/",
    "fashion-mnist": (
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/"
    ),
}
_DEBIAN_FASHION_FOLDER = Path("/usr/share/datasets/fashion-mnist")
_TIMEOUT_SECONDS = 30.0  # for each wait on the server, so a slow but steady download finishes
_CHUNK_BYTES = 1 << 16

# Each file with the shape of one of its items, in the order that mnist() returns them.
_FILES: dict[str, tuple[int, ...]] = {
    "train-images-idx3-ubyte": (28, 28),
    "train-labels-idx1-ubyte": (),
    "t10k-images-idx3-ubyte": (28, 28),
    "t10k-labels-idx1-ubyte": (),
}
_CLASSES = 10
_GZIP_MAGIC = b"\x1f\x8b"
_IDX_UINT8_MAGIC = b"\0\0\x08"


class DatasetError(OSError):
    """A dataset is missing, damaged or cannot be downloaded. The message says what to do."""


def mnist(
    fashion: bool = False, device: str | None = None, folder: str | os.PathLike[str] | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return X_train, Y_train, X_test, Y_test as uint8, with images of shape (N, 1, 28, 28).

    `folder` holds the four IDX files, gzipped or plain, and is only read. Without it, Fashion-MNIST
    comes from Debian's dataset-fashion-mnist if that is installed. Otherwise the files come from
    the user's cache folder, and are downloaded into it when absent.
    """
    source = _default_folder(fashion) if folder is None else Path(folder).expanduser()
    if not os.path.isdir(source):
        raise DatasetError(
            f"mnist: there is no folder {source}. "
            "Name the folder that holds the four IDX files, or name none to download them"
        )
    train_images, train_labels, test_images, test_labels = _FILES
    return (
        *_read_split(source, train_images, train_labels, device),
        *_read_split(source, test_images, test_labels, device),
    )


def _default_folder(fashion: bool) -> Path:
    if fashion and all(_find(_DEBIAN_FASHION_FOLDER, name) for name in _FILES):
        return _DEBIAN_FASHION_FOLDER
    dataset = "fashion-mnist" if fashion else "mnist"
    folder = platformdirs.user_cache_path("tinygrad-forge") / "datasets" / dataset
    for name, item_shape in _FILES.items():
        if _find(folder, name) is None:
            _download(f"{_URLS[dataset]}{name}.gz", folder / f"{name}.gz", item_shape)
    return folder


def _find(folder: Path, name: str) -> Path | None:
    # Some unpacking tools put a dot before "idx".
    spellings = (name, f"{name}.gz", name.replace("-idx", ".idx"))
    return next((folder / each for each in spellings if os.path.isfile(folder / each)), None)


def _read_split(
    folder: Path, images_name: str, labels_name: str, device: str | None
) -> tuple[Tensor, Tensor]:
    images, labels = _read(folder, images_name), _read(folder, labels_name)
    if len(images) != len(labels):
        raise DatasetError(
            f"mnist: in {folder}, {images_name} has {len(images)} images but {labels_name} has "
            f"{len(labels)} labels. Use files of one dataset"
        )
    return Tensor(images[:, None], device=device), Tensor(labels, device=device)


def _read(folder: Path, name: str) -> NDArray[np.uint8]:
    path = _find(folder, name)
    if path is None:
        raise DatasetError(
            f"mnist: {folder} has neither {name} nor {name}.gz. "
            "Put it there, or name no folder to download it"
        )
    try:
        return _parse_idx(path.read_bytes(), _FILES[name])
    except (OSError, ValueError) as error:
        raise DatasetError(
            f"mnist: cannot read {path}: {error}. Replace it with a good copy"
        ) from error


def _parse_idx(data: bytes, item_shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """The items of an IDX file, gzipped or plain. Raises ValueError saying what is wrong."""
    if data.startswith(_GZIP_MAGIC):
        try:
            data = gzip.decompress(data)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError("its gzip data is cut short or damaged") from error
    axes = 1 + len(item_shape)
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
    if not item_shape and values.max() >= _CLASSES:
        raise ValueError(f"it holds the label {values.max()}, but there are {_CLASSES} classes")
    return values.reshape(shape)


def _download(url: str, path: Path, item_shape: tuple[int, ...]) -> None:
    """Fetch one file. It appears at `path` whole and checked, or not at all."""
    # Imported on use, since every import of tinygrad loads this module.
    from http.client import HTTPException
    from urllib.request import urlopen

    from tqdm import tqdm

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            chunks = []
            size = response.length
            with tqdm(desc=path.name, total=size, unit="B", unit_scale=True, leave=False) as bar:
                while chunk := response.read(_CHUNK_BYTES):
                    chunks.append(chunk)
                    bar.update(len(chunk))
        data = b"".join(chunks)
        _parse_idx(data, item_shape)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            staged = Path(scratch, path.name)
            staged.write_bytes(data)
            staged.replace(path)
    except (OSError, ValueError, HTTPException) as error:
        reason = " ".join(str(getattr(error, "reason", error)).split())
        raise DatasetError(
            f"mnist: cannot download {url}: {reason}. "
            f"Try again, or put the four IDX files in {path.parent}"
        ) from error
