"""Pretrained models, written on the public API. `from_pretrained` loads any of them."""

from tinygrad.models.chat.conversation import Chat
from tinygrad.models.generating.language import LanguageModel
from tinygrad.models.generating.requests import Token
from tinygrad.models.loading.pretrained import from_config, from_pretrained
from tinygrad.models.media.sound_file import read_wav
from tinygrad.models.text import read_text
from tinygrad.models.tokenizing.tokenizer import load_tokenizer

__all__ = [
    "Chat",
    "LanguageModel",
    "Token",
    "from_config",
    "from_pretrained",
    "load_tokenizer",
    "read_text",
    "read_wav",
]
