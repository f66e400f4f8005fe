"""MNIST, Fashion-MNIST and CIFAR-10 as tensors: read from a folder, or downloaded once."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np

from tinygrad.nn.dataset_formats import (
    CIFAR_BATCHES,
    Bytes,
    parse_cifar_archive,
    parse_cifar_batch,
    parse_idx,
)
from tinygrad.support.download import TIMEOUT_SECONDS, download
from tinygrad.support.folders import cache_folder
from tinygrad.support.staging import is_in_place
from tinygrad.tensor import Tensor

__all__ = ["DatasetError", "cifar", "mnist"]

_T = TypeVar("_T")

_URLS = {
    "mnist": "https://ossci-datasets.s3.amazonaws.com/mnist/",
    "fashion-mnist": (
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/"
    ),
    "cifar-10": "https://www.cs.toronto.edu/~kriz/",
}
_DEBIAN_FASHION_FOLDER = Path("/usr/share/datasets/fashion-mnist")

# Each file with the shape of one of its items, in the order that mnist() returns them.
_IDX_FILES: dict[str, tuple[int, ...]] = {
    "train-images-idx3-ubyte": (28, 28),
    "train-labels-idx1-ubyte": (),
    "t10k-images-idx3-ubyte": (28, 28),
    "t10k-labels-idx1-ubyte": (),
}
_CIFAR_ARCHIVE, _CIFAR_FOLDER = "cifar-10-binary.tar.gz", "cifar-10-batches-bin"


class DatasetError(OSError):
    """A dataset is missing, damaged or cannot be downloaded. The message says what to do.

    >>> nn.datasets.mnist(folder="absent")
    Traceback (most recent call last):
    tinygrad.nn.datasets.DatasetError: mnist: there is no folder absent...
    """


def mnist(
    fashion: bool = False, device: str | None = None, folder: str | os.PathLike[str] | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return X_train, Y_train, X_test, Y_test as uint8, with images of shape (N, 1, 28, 28).

    `folder` holds the four IDX files, gzipped or plain, and is only read. Without it, Fashion-MNIST
    comes from Debian's dataset-fashion-mnist if that is installed. Otherwise the files come from
    the user's cache folder, and are downloaded into it when absent.

    >>> import pathlib, struct, tempfile
    >>> images, labels = struct.pack(">4I784x", 0x803, 1, 28, 28), struct.pack(">2Ix", 0x801, 1)
    >>> with tempfile.TemporaryDirectory() as folder:  # a stand-in, of one blank image per split
    ...     for split in ("train", "t10k"):
    ...         _ = pathlib.Path(folder, f"{split}-images-idx3-ubyte").write_bytes(images)
    ...         _ = pathlib.Path(folder, f"{split}-labels-idx1-ubyte").write_bytes(labels)
    ...     X_train, Y_train, X_test, Y_test = nn.datasets.mnist(folder=folder)
    >>> X_train.shape, Y_train.shape
    ((1, 1, 28, 28), (1,))
    """
    source = _mnist_folder(fashion) if folder is None else _existing("mnist", folder)
    train_images, train_labels, test_images, test_labels = _IDX_FILES
    return (
        *_read_split(source, train_images, train_labels, device),
        *_read_split(source, test_images, test_labels, device),
    )


def cifar(
    device: str | None = None, folder: str | os.PathLike[str] | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return CIFAR-10's X_train, Y_train, X_test, Y_test as uint8, with images (N, 3, 32, 32).

    `folder` holds cifar-10-binary.tar.gz or what it unpacks to, and is only read. Without it, the
    archive comes from the user's cache folder, and is downloaded into it when absent.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:  # a stand-in, of one blank image per file
    ...     for name in [f"data_batch_{n}.bin" for n in range(1, 6)] + ["test_batch.bin"]:
    ...         _ = pathlib.Path(folder, name).write_bytes(bytes(3073))
    ...     X_train, Y_train, X_test, Y_test = nn.datasets.cifar(folder=folder)
    >>> X_train.shape, Y_test.shape
    ((5, 3, 32, 32), (1,))
    """
    source = _cache("cifar-10") if folder is None else _existing("cifar", folder)
    places = (source, source / _CIFAR_FOLDER)
    if unpacked := next((p for p in places if os.path.isfile(p / CIFAR_BATCHES[0])), None):
        batches = [_read("cifar", unpacked / name, parse_cifar_batch) for name in CIFAR_BATCHES]
    else:
        archive = source / _CIFAR_ARCHIVE
        if not is_in_place(archive):
            if folder is not None:
                raise DatasetError(
                    f"cifar: {source} has neither {_CIFAR_ARCHIVE} nor {CIFAR_BATCHES[0]}. "
                    "Put it there, or name no folder to download it"
                )
            _download("cifar", "cifar-10", archive.name, parse_cifar_archive, "that file")
        batches = _read("cifar", archive, parse_cifar_archive)
    *training, test = batches
    images, labels = (Tensor(np.concatenate(x), device) for x in zip(*training, strict=True))
    test_images, test_labels = (Tensor(x, device) for x in test)
    return images, labels, test_images, test_labels


def _cache(dataset: str) -> Path:
    return cache_folder() / "datasets" / dataset


def _existing(op: str, folder: str | os.PathLike[str]) -> Path:
    if not os.path.isdir(path := Path(os.path.expanduser(folder))):
        raise DatasetError(
            f"{op}: there is no folder {path}. "
            "Name the folder that holds the files, or name none to download them"
        )
    return path


def _mnist_folder(fashion: bool) -> Path:
    if fashion and all(_find(_DEBIAN_FASHION_FOLDER, name) for name in _IDX_FILES):
        return _DEBIAN_FASHION_FOLDER
    dataset = "fashion-mnist" if fashion else "mnist"
    for name, item_shape in _IDX_FILES.items():
        if _find(_cache(dataset), name) is None:
            parse = functools.partial(parse_idx, item_shape=item_shape)
            _download("mnist", dataset, f"{name}.gz", parse, "the four IDX files")
    return _cache(dataset)


def _find(folder: Path, name: str) -> Path | None:
    # Some unpacking tools put a dot before "idx".
    spellings = (name, f"{name}.gz", name.replace("-idx", ".idx"))
    return next((folder / each for each in spellings if is_in_place(folder / each)), None)


def _read_split(
    folder: Path, images_name: str, labels_name: str, device: str | None
) -> tuple[Tensor, Tensor]:
    images, labels = _read_idx(folder, images_name), _read_idx(folder, labels_name)
    if len(images) != len(labels):
        raise DatasetError(
            f"mnist: in {folder}, {images_name} has {len(images)} images but {labels_name} has "
            f"{len(labels)} labels. Use files of one dataset"
        )
    return Tensor(images[:, None], device=device), Tensor(labels, device=device)


def _read_idx(folder: Path, name: str) -> Bytes:
    path = _find(folder, name)
    if path is None:
        raise DatasetError(
            f"mnist: {folder} has neither {name} nor {name}.gz. "
            "Put it there, or name no folder to download it"
        )
    return _read("mnist", path, functools.partial(parse_idx, item_shape=_IDX_FILES[name]))


def _read(op: str, path: Path, parse: Callable[[bytes], _T]) -> _T:
    try:
        return parse(path.read_bytes())
    except (OSError, ValueError) as error:
        raise DatasetError(
            f"{op}: cannot read {path}: {error}. Replace it with a good copy"
        ) from error


def _download(
    op: str, dataset: str, name: str, parse: Callable[[bytes], object], wanted: str
) -> None:
    """Fetch one file into the cache. It appears there whole and checked, or not at all."""
    url, folder = _URLS[dataset] + name, _cache(dataset)
    try:
        download(url, folder / name, lambda received: parse(received.read_bytes()), TIMEOUT_SECONDS)
    except (OSError, ValueError) as error:
        raise DatasetError(
            f"{op}: cannot download {url}: {error}. Try again, or put {wanted} in {folder}"
        ) from error
