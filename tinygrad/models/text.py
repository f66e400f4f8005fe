"""A user's text, in a file, a pipe or an argument, whichever program wrote it."""

from __future__ import annotations

import codecs
import io
import os
import sys
from pathlib import Path


def read_text(path: str | os.PathLike[str]) -> str:
    r"""The text of a UTF-8 file, or of a UTF-16 one with a byte order mark. Lines end in `\n`.

    Raises `OSError` if the file cannot be read, and `ValueError` if it is not such text.

    >>> from tinygrad import models
    >>> "Pretrained models" in models.read_text(models.__file__)
    True
    """
    data = Path(path).expanduser().read_bytes()
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text: str | None = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise ValueError(f"{path} is not UTF-8 or UTF-16 text. Save it as UTF-8 and try again")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def prepare_stdin() -> None:
    """Make a pipe read as `read_text` reads a file. It waits for the first byte."""
    if sys.stdin is None:
        raise OSError("standard input is closed")
    if not isinstance(sys.stdin, io.TextIOWrapper):
        return
    if sys.stdin.isatty():
        sys.stdin.reconfigure(errors="replace")
    elif isinstance(sys.stdin.buffer, io.BufferedReader):
        # UTF-8 has neither of these bytes, so half of a byte order mark is enough to go by.
        is_utf16 = sys.stdin.buffer.peek(1).startswith((b"\xff", b"\xfe"))
        encoding = "utf-16" if is_utf16 else "utf-8-sig"
        sys.stdin.reconfigure(encoding=encoding, errors="replace", newline=None)


def prepare_stdout() -> None:
    """A character that the terminal lacks is printed as `?`, and ends nothing."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")


def check_decoded(what: str, text: str) -> None:
    """Python keeps an argument's undecodable bytes as surrogates, which no tokenizer takes."""
    if any("\ud800" <= character <= "\udfff" for character in text):
        raise ValueError(f"{what} has bytes that are not text in this locale: {text!a}")
