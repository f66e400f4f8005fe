"""Read a user's text file, whichever editor saved it."""

from __future__ import annotations

import codecs
import os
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
