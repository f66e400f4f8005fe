"""Text to token ids and back, through the `tokenizers` package."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import Any

from tinygrad.models.extras import need
from tinygrad.models.gguf_tokenizer import read_gguf_tokenizer
from tinygrad.models.source import Source, gguf_path
from tinygrad.models.text import read_text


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
    path = Source(name_or_path).file("tokenizer.json")
    tokenizers, text = need("tokenizers", "a tokenizer"), read_text(path)
    try:
        tokenizer = tokenizers.Tokenizer.from_str(text)
    except Exception as error:  # the package raises nothing narrower
        raise ValueError(f"{path} is not a tokenizer: {error}") from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def stream_text(tokenizer: Any, tokens: Iterable[int]) -> Iterator[str]:
    """The text of tokens as they come. A character that spans several waits for the last."""
    stream = need("tokenizers.decoders", "a tokenizer").DecodeStream(skip_special_tokens=True)
    for token in tokens:
        if piece := stream.step(tokenizer, token):
            yield piece
