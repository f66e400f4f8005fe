"""Pretrained models, written on the public API. `from_pretrained` loads any of them."""

from tinygrad.models.chat import Chat
from tinygrad.models.language import LanguageModel
from tinygrad.models.pretrained import from_config, from_pretrained
from tinygrad.models.sound_file import read_wav
from tinygrad.models.text import read_text
from tinygrad.models.tokenizer import load_tokenizer

__all__ = [
    "Chat",
    "LanguageModel",
    "from_config",
    "from_pretrained",
    "load_tokenizer",
    "read_text",
    "read_wav",
]
