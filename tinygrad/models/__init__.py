"""Pretrained models, written on the public API. `from_pretrained` loads any of them."""

from tinygrad.models.language import LanguageModel
from tinygrad.models.pretrained import from_config, from_pretrained
from tinygrad.models.text import read_text

__all__ = [
    "LanguageModel",
    "from_config",
    "from_pretrained",
    "read_text",
]
