"""A model's chat template: from a list of messages to the ids of the prompt for its reply.

The template is a program from the model's author, so it runs in Jinja's sandbox.
"""

from __future__ import annotations

import json
import re
import time
import uuid
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from tinygrad.models.extras import need
from tinygrad.models.source import Source
from tinygrad.models.text import read_text

Message = dict[str, str]  # a role and its content


def _raise_exception(message: str) -> NoReturn:
    raise ValueError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)  # Jinja's own escapes HTML


class Template:
    """`special` holds the tokens that a template may name, such as `bos_token`."""

    def __init__(self, text: str, special: Mapping[str, str]) -> None:
        self.special = dict(special)
        environment = need("jinja2.sandbox", "a chat template").ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.globals.update(raise_exception=_raise_exception, strftime_now=time.strftime)
        environment.filters["tojson"] = _to_json
        try:
            self._template = environment.from_string(text)
        except need("jinja2", "a chat template").TemplateError as error:
            raise ValueError(f"the model's chat template is not valid: {error}") from None

    def render(self, messages: Sequence[Message]) -> str:
        try:
            names = {"tools": None, "documents": None, **self.special}
            return str(self._template.render(names, messages=messages, add_generation_prompt=True))
        except Exception as error:  # a template can raise whatever Python can
            raise ValueError(f"the model's chat template failed: {error}") from None

    def encode(self, messages: Sequence[Message], tokenizer: Any) -> list[int]:
        """A special token that is spelt out in a message stays text, and cannot end its turn."""
        added = tokenizer.get_added_tokens_decoder().values()
        spellings = "|".join(re.escape(token.content) for token in added if token.special)
        fence = uuid.uuid4().hex

        def fenced(text: str) -> str:
            return re.sub(spellings, rf"{fence}\g<0>{fence}", text) if spellings else text

        prompt = self.render([each | {"content": fenced(each["content"])} for each in messages])
        ids: list[int] = []
        try:
            for index, part in enumerate(prompt.split(fence)):
                tokenizer.encode_special_tokens = index % 2 == 1  # true means: as plain text
                ids += tokenizer.encode(part, add_special_tokens=False).ids
        finally:
            tokenizer.encode_special_tokens = False
        return ids


def read_template(source: Source) -> Template | None:
    """None for a base model, which has no template."""
    options = source.json("tokenizer_config.json", optional=True)
    text = options.get("chat_template")
    if text is None and (path := source.find("chat_template.jinja")):
        text = read_text(path)
    if text is None:
        return None
    if isinstance(text, list):  # several, by name
        named = {each.get("name"): each.get("template") for each in text if isinstance(each, dict)}
        text = named.get("default")
    if not isinstance(text, str):
        raise ValueError(f"{source.name}: tokenizer_config.json has no default chat template")
    tokens = {
        name: value.get("content") if isinstance(value, dict) else value
        for name, value in options.items()
        if name.endswith("_token")
    }
    return Template(text, {name: text for name, text in tokens.items() if isinstance(text, str)})
