"""From a name or a path to a model that is ready to call."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from tinygrad.models.config import Config
from tinygrad.models.families import bert, build, construct
from tinygrad.models.loading import gguf
from tinygrad.models.source import Source, gguf_path
from tinygrad.models.weights import load_weights, read_weights

Labels = int | Sequence[str] | None


def _with_head(config: Config, head: str | None, labels: Labels) -> Config:
    if head is not None or labels is not None:
        bert.with_head(config, head, labels)
    return config


def from_config(
    config: Mapping[str, Any], *, head: str | None = None, labels: Labels = None
) -> Any:
    """A model with random weights, from the options that a config.json holds.

    >>> from tinygrad.models import from_config
    >>> sizes = dict(vocab_size=10, n_positions=16, n_embd=8, n_head=2, n_layer=1)
    >>> from_config({"model_type": "gpt2", **sizes}).context_length
    16
    """
    return construct(_with_head(Config(config), head, labels))


def from_pretrained(
    name_or_path: str | os.PathLike[str],
    dtype: Any = None,
    device: str | None = None,
    *,
    head: str | None = None,
    labels: Labels = None,
) -> Any:
    """Load a model from a Hugging Face name, a folder or a `.gguf` file.

    The config picks the family. The weights become `dtype`, which is float32 by default. An
    architecture or an option that is not implemented raises `ValueError`.

    BERT and its kin take another `head`: "sequence" or "token", with `labels` as a count or as
    names, "question", "masked" or "none". What the checkpoint lacks of it starts at random.

    >>> from tinygrad.models import from_pretrained
    >>> from_pretrained("./no/such/model")
    Traceback (most recent call last):
    FileNotFoundError: './no/such/model' is neither a folder nor a Hugging Face name
    """
    if path := gguf_path(name_or_path):
        _with_head(Config({}), head, labels)
        model = gguf.load(path, dtype, device)
        model._origin = str(path.absolute())
        return model
    source = Source(name_or_path)
    model = build(_with_head(source.config("config.json"), head, labels))
    model._origin = source.name if source.folder is None else str(source.folder.absolute())
    model._read_files(source)
    load_weights(model, model._adapt(read_weights(source)), dtype, device)
    return model
