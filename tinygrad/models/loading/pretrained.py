"""From a name or a path to a model that is ready to call."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from tinygrad.models.config import Config
from tinygrad.models.families import build, construct
from tinygrad.models.loading import gguf
from tinygrad.models.source import Source, gguf_path
from tinygrad.models.weights import load_weights, read_weights


def from_config(config: Mapping[str, Any]) -> Any:
    """A model with random weights, from the options that a config.json holds.

    >>> from tinygrad.models import from_config
    >>> sizes = dict(vocab_size=10, n_positions=16, n_embd=8, n_head=2, n_layer=1)
    >>> from_config({"model_type": "gpt2", **sizes}).context_length
    16
    """
    return construct(Config(config))


def from_pretrained(
    name_or_path: str | os.PathLike[str], dtype: Any = None, device: str | None = None
) -> Any:
    """Load a model from a Hugging Face name, a folder or a `.gguf` file.

    The config picks the family. The weights become `dtype`, which is float32 by default. An
    architecture or an option that is not implemented raises `ValueError`.

    >>> from tinygrad.models import from_pretrained
    >>> from_pretrained("./no/such/model")
    Traceback (most recent call last):
    FileNotFoundError: './no/such/model' is neither a folder nor a Hugging Face name
    """
    if path := gguf_path(name_or_path):
        return gguf.load(path, dtype, device)
    source = Source(name_or_path)
    model = build(source.config("config.json"))
    if hasattr(model, "_read_files"):
        model._read_files(source)
    state = read_weights(source)
    load_weights(model, model._adapt(state) if hasattr(model, "_adapt") else state, dtype, device)
    return model
