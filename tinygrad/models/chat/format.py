"""How messages become a model's prompt, and which tokens end its turn."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from tinygrad.models.generating.language import LanguageModel
from tinygrad.models.source import Source, gguf_path
from tinygrad.models.text import check_decoded
from tinygrad.models.tokenizing.gguf_tokenizer import read_gguf_template
from tinygrad.models.tokenizing.template import Message, read_template
from tinygrad.models.tokenizing.tokenizer import load_tokenizer

ROLES = ("system", "user", "assistant")


class ChatFormat:
    """Read from `place`. A base model has no `template`."""

    def __init__(self, model: LanguageModel, place: str | os.PathLike[str]) -> None:
        self.tokenizer = load_tokenizer(place)
        self.tokenizer.encode_special_tokens = False  # a template's are not text
        path = gguf_path(place)
        self.template = read_gguf_template(path) if path else read_template(Source(place))
        self.ends = set(model.eos_token_ids)
        if self.template and (end := self.template.special.get("eos_token")):
            self.ends |= {self.tokenizer.token_to_id(end)} - {None}

    def checked(self, messages: Any) -> list[Message]:
        if self.template is None:
            raise ValueError("this model has no chat template, so it takes a text and no messages")
        if not (isinstance(messages, list | tuple) and messages):
            raise ValueError(f"expected a list of messages, not {messages!r:.80}")
        for number, each in enumerate(messages):
            is_dict = isinstance(each, Mapping) and each.keys() == {"role", "content"}
            if not (is_dict and each["role"] in ROLES and isinstance(each["content"], str)):
                wanted = f"just a role ({', '.join(ROLES)}) and a text as its content"
                raise ValueError(f"message {number} must have {wanted}")
            check_decoded(f"message {number}", each["content"])
        return [dict(each) for each in messages]

    def prompt(self, messages: list[Message]) -> list[int]:
        if self.template is None:
            return list(self.tokenizer.encode(messages[-1]["content"]).ids)
        return self.template.encode(messages, self.tokenizer)
