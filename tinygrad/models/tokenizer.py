"""Text to token ids and back, through the `tokenizers` package."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tinygrad.models.gguf_tokenizer import read_gguf_tokenizer
from tinygrad.models.source import Source, gguf_path
from tinygrad.models.tokenizer_files import read_tokenizer

_BYTE = re.compile(r"<0x[0-9A-F]{2}>")  # SentencePiece's token for a byte that no other holds


def load_tokenizer(name_or_path: str | os.PathLike[str]) -> Any:
    """The `tokenizers.Tokenizer` of a Hugging Face name, a folder or a `.gguf` file.

    It neither pads nor truncates.
    `tokenizer.encode(text).ids` gives ids, and `tokenizer.decode(ids)` gives text.

    >>> from tinygrad.models import load_tokenizer
    >>> load_tokenizer("./no/such/model")
    Traceback (most recent call last):
    FileNotFoundError: './no/such/model' is neither a folder nor a Hugging Face name
    """
    if path := gguf_path(name_or_path):
        return read_gguf_tokenizer(path)
    return read_tokenizer(Source(name_or_path))


def stream_text(tokenizer: Any, tokens: Iterable[int], before: Sequence[int] = ()) -> Iterator[str]:
    """What `tokens` add to the text of `before`, in pieces that no later token can change.

    A character that spans several tokens waits for the last. So does a run of SentencePiece's byte
    tokens, all of which is replaced if any is stray.
    """
    shown = list(before)
    waiting: list[int] = []

    def piece() -> str:
        old, text = tokenizer.decode(shown), tokenizer.decode(shown + waiting)
        return str(text[len(old) :] if text.startswith(old) else tokenizer.decode(waiting))

    for token in tokens:
        waiting.append(token)
        if _BYTE.fullmatch(tokenizer.id_to_token(token) or "") or not tokenizer.decode([token] * 2):
            continue  # a hidden token does not end a run of bytes
        if (text := piece()) and not text.endswith("\ufffd"):
            yield text
            shown, waiting = waiting, []
    if text := piece():
        yield text
