"""`fetch`: a URL goes in, and the path of a whole, checked local copy comes out.

Every import of tinygrad loads this module, so it imports what is slow to load only on use.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
from collections.abc import Callable, Iterator
from io import BufferedIOBase
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tinygrad.support.folders import cache_folder
from tinygrad.support.staging import is_in_place, staged_for

TIMEOUT_SECONDS = 30.0  # for each wait on the server, so a slow but steady download finishes
RETRIES = 2
_NAME_LENGTH = 100  # well within what file systems allow
GZIP_MAGIC = b"\x1f\x8b"
_GZIP_SUFFIXES = (".gz", ".tgz")


class FetchError(OSError):
    """A file cannot be downloaded, unpacked or stored, or has the wrong checksum.

    >>> fetch("absent.bin")
    Traceback (most recent call last):
    tinygrad.support.download.FetchError: fetch: absent.bin is neither a file nor an http...
    """


def fetch(
    url: str | os.PathLike[str],
    name: str | os.PathLike[str] | None = None,
    *,
    gunzip: bool = False,
    sha256: str | None = None,
    timeout: float = TIMEOUT_SECONDS,
    retries: int = RETRIES,
) -> Path:
    """Download a file once, and give its path. It appears there whole or not at all.

    The file goes in the user's cache folder, as `name` if that is given. A `name` that is a `Path`
    or has a folder in it is the place for the file, and a file already there is never replaced.
    `gunzip` unpacks it, and `sha256` is its checksum before that. A wait of `timeout` seconds, a
    broken connection or a busy server is followed by up to `retries` more tries, each no sooner
    than the server's `Retry-After` asks.

    A local path is given back as it is, or unpacked into the cache under `gunzip`.

    >>> fetch(np.__file__).name
    '__init__.py'
    """
    source = os.path.expanduser(url)
    if sha256 is not None and not re.fullmatch("[0-9a-fA-F]{64}", sha256):
        raise ValueError(f"fetch: sha256 must be 64 hexadecimal digits, not {sha256!r}")
    if not timeout > 0 or retries < 0:
        raise ValueError(
            f"fetch: timeout must be above 0 and retries at least 0, not {timeout} and {retries}"
        )
    is_local = os.path.exists(source)
    if not is_local and not source.lower().startswith(("http://", "https://")):
        raise FetchError(f"fetch: {source} is neither a file nor an http or https URL")
    try:
        if is_local:
            return _local(Path(source), name, gunzip, sha256)
        return _remote(source, name, gunzip, sha256, timeout, retries)
    except (OSError, ValueError) as error:
        raise FetchError(f"fetch: cannot get {source}: {error}") from error


def _local(
    source: Path, name: str | os.PathLike[str] | None, gunzip: bool, sha256: str | None
) -> Path:
    _verify(source, sha256)
    if not gunzip:
        return source
    status = source.stat()
    version = (source.resolve(), status.st_size, status.st_mtime_ns)
    path = _chosen_place(name) or _cache_place(version, name or _plain_name(source.name, gunzip))
    if not is_in_place(path):
        _unpack(source, path, keep=is_in_place)
    return path


def _remote(
    url: str,
    name: str | os.PathLike[str] | None,
    gunzip: bool,
    sha256: str | None,
    timeout: float,
    retries: int,
) -> Path:
    chosen = _chosen_place(name)
    name = name or _plain_name(unquote(urlsplit(url).path).rpartition("/")[2], gunzip)
    # The checksum is part of the key, since an unpacked file cannot be checked again.
    path = chosen or _cache_place((url, gunzip, sha256 and sha256.lower()), name)

    def is_good(path: Path) -> bool:
        if not is_in_place(path):
            return False
        try:
            _verify(path, None if gunzip else sha256)
        except ValueError as error:
            if chosen:
                raise ValueError(f"{path} is already there, and {error}") from None
            return False
        return True

    def finish(received: Path) -> None:
        _verify(received, sha256)
        if gunzip:
            _unpack(received, received)

    if not is_good(path):
        download(url, path, finish, timeout, retries, is_gzip=gunzip, keep=is_good)
    return path


def _chosen_place(name: str | os.PathLike[str] | None) -> Path | None:
    if name is None or (isinstance(name, str) and not os.path.dirname(name)):
        return None
    return Path(os.path.expanduser(name))


def _cache_place(key: tuple[object, ...], name: str | os.PathLike[str]) -> Path:
    digest = hashlib.sha256(repr([str(part) for part in key]).encode()).hexdigest()
    return cache_folder() / "downloads" / digest[:32] / name


def cached_downloads() -> list[Path]:
    """A folder for each file that `fetch` has put in the cache, or has begun to."""
    return sorted((cache_folder() / "downloads").glob("[0-9a-f]" * 32))


def _plain_name(name: str, gunzip: bool) -> str:
    """A URL is no file name: it may hold separators, or be too long."""
    name = name.removesuffix(".gz") if gunzip else name
    return re.sub(r"[^\w.+-]", "_", name, flags=re.ASCII)[-_NAME_LENGTH:].strip(".") or "download"


def _verify(path: Path, sha256: str | None) -> None:
    if sha256 is not None:
        with path.open("rb") as file:
            found = hashlib.file_digest(file, "sha256").hexdigest()
        if found != sha256.lower():
            raise ValueError(f"its SHA-256 is {found}, not {sha256}")


@contextlib.contextmanager
def _unpacking(packed: Path) -> Iterator[BufferedIOBase]:
    import gzip
    import zlib

    try:
        with gzip.open(packed) as source:
            yield source
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError("it is not gzip data, or is cut short or damaged") from error


def _unpack(packed: Path, path: Path, keep: Callable[[Path], bool] | None = None) -> None:
    import shutil

    with (
        staged_for(path, keep) as staged,
        _unpacking(packed) as source,
        staged.open("wb") as target,
    ):
        shutil.copyfileobj(source, target)


def _is_packed_twice(packed: Path) -> bool:
    with _unpacking(packed) as source:
        return source.read(len(GZIP_MAGIC)) == GZIP_MAGIC


def download(
    url: str,
    path: Path,
    finish: Callable[[Path], object],
    timeout: float = TIMEOUT_SECONDS,
    retries: int = RETRIES,
    is_gzip: bool = False,
    keep: Callable[[Path], bool] = is_in_place,
) -> None:
    """Put the contents of `url` at `path`, once `finish` has checked or changed them.

    A file that has come there meanwhile may be in use, and stays if `keep` accepts it.
    Raises OSError or ValueError, with the reason in one line.
    """
    from tinygrad.support.transfer import receive

    is_gzip = is_gzip or urlsplit(url).path.lower().endswith(_GZIP_SUFFIXES)
    with staged_for(path, keep) as staged:
        # Servers often give a gzip file's own packing as its coding, which then has to stay.
        if receive(url, staged, timeout, retries) and (not is_gzip or _is_packed_twice(staged)):
            _unpack(staged, staged)
        finish(staged)
