"""A user's text, in a file, a pipe or an argument, whichever program wrote it."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import webencodings


def read_text(path: str | os.PathLike[str]) -> str:
    r"""The text of a UTF-8 file, or of a UTF-16 one with a byte order mark. Lines end in `\n`.

    Raises `OSError` if the file cannot be read, and `ValueError` if it is not such text.

    >>> from tinygrad import models
    >>> "Pretrained models" in models.read_text(models.__file__)
    True
    """
    return "".join(_decoded([Path(path).expanduser().read_bytes()], os.fspath(path)))


def stdin_lines() -> Iterator[str]:
    """The lines of standard input as they come. A pipe is read as `read_text` reads a file."""
    if sys.stdin is None:
        raise OSError("standard input is closed")
    pipe = getattr(sys.stdin, "buffer", None)
    if sys.stdin.isatty() or not isinstance(pipe, io.BufferedIOBase):
        return (line.rstrip("\r\n") for line in sys.stdin)
    return _lines(_decoded(iter(pipe.read1, b""), "standard input"))


def _decoded(chunks: Iterable[bytes], name: str) -> Iterator[str]:
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    problem = f"{name} is not UTF-8 or UTF-16 text. Save it as UTF-8 and try again"
    try:
        for text in webencodings.iter_decode(chunks, "utf-8", errors="strict")[0]:
            if "\0" in text:
                raise ValueError(problem)
            yield newlines.decode(text)
    except UnicodeDecodeError:
        raise ValueError(problem) from None
    yield newlines.decode("", final=True)


def _lines(pieces: Iterable[str]) -> Iterator[str]:
    line = ""
    for piece in pieces:
        *ends, rest = piece.split("\n")
        for end in ends:
            yield line + end
            line = ""
        line += rest
    if line:
        yield line


def prepare_stdout() -> None:
    """A character that the terminal lacks is printed as `?`, and ends nothing."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")


def check_decoded(what: str, text: str) -> None:
    """Python keeps an argument's undecodable bytes as surrogates, which no tokenizer takes."""
    if any("\ud800" <= character <= "\udfff" for character in text):
        raise ValueError(f"{what} has bytes that are not text in this locale: {text!a:.200}")
