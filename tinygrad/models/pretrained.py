"""From a name or a path to a model that is ready to call.

A family is a class that is built from a `Config`. It may also have:

- `_adapt(state)`, which returns a checkpoint's tensors under the model's own names and layouts
- `_read_files(source)`, which reads what it needs beyond config.json and the weights
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Mapping
from typing import Any

from tinygrad import Tensor
from tinygrad.models.config import Config
from tinygrad.models.source import Source, gguf_path
from tinygrad.models.weights import load_weights, read_weights

# By config.json's model_type: the file in this package, and the class in it.
FAMILIES = {
    "bert": ("bert", "Bert"),
    "gpt2": ("gpt2", "GPT2"),
    "llama": ("llama", "Llama"),
    "qwen2": ("llama", "Llama"),
    "timm": ("resnet", "ResNet"),
    "vit": ("vit", "ViT"),
    "whisper": ("whisper", "Whisper"),
}


def _construct(config: Config) -> Any:
    if "model_type" not in config.values and "architecture" in config.values:  # timm's format
        config.values["model_type"] = "timm"
    file, name = FAMILIES[config.choice("model_type", FAMILIES)]
    family = getattr(importlib.import_module(f"tinygrad.models.{file}"), name)
    model = family(config)
    config.finish()
    return model


def build(config: Config) -> Any:
    """A model to load weights into. Its own are never computed, and use up no random numbers."""
    stream = Tensor.get_rng_state()
    try:
        return _construct(config)
    finally:
        Tensor.set_rng_state(stream)


def from_config(config: Mapping[str, Any]) -> Any:
    """A model with random weights, from the options that a config.json holds.

    >>> from tinygrad.models import from_config
    >>> sizes = dict(vocab_size=10, n_positions=16, n_embd=8, n_head=2, n_layer=1)
    >>> from_config({"model_type": "gpt2", **sizes}).context_length
    16
    """
    return _construct(Config(config))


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
        return importlib.import_module("tinygrad.models.gguf").load(path, dtype, device)
    source = Source(name_or_path)
    model = build(source.config("config.json"))
    if hasattr(model, "_read_files"):
        model._read_files(source)
    state = read_weights(source)
    load_weights(model, model._adapt(state) if hasattr(model, "_adapt") else state, dtype, device)
    return model
