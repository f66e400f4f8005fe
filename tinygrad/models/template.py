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


def _generation_tag() -> type:
    """`{% generation %}` marks the assistant's text for training, and here just keeps its body."""

    def parse(_: Any, parser: Any) -> Any:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return need("jinja2.nodes", "a chat template").Scope(body, lineno=line)

    extension = need("jinja2.ext", "a chat template").Extension
    return type("GenerationTag", (extension,), {"tags": {"generation"}, "parse": parse})


class Template:
    """`special` holds the tokens that a template may name, such as `bos_token`."""

    def __init__(self, text: str, special: Mapping[str, str]) -> None:
        self.special = dict(special)
        environment = need("jinja2.sandbox", "a chat template").ImmutableSandboxedEnvironment(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=["jinja2.ext.loopcontrols", _generation_tag()],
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
    path = source.find("chat_template.jinja")
    text = read_text(path) if path else options.get("chat_template")
    if text is None:
        return None
    if isinstance(text, list):  # several, by name
        named = {each.get("name"): each.get("template") for each in text if isinstance(each, dict)}
        text = named.get("default")
    if not isinstance(text, str):
        raise ValueError(f"{source.name}: tokenizer_config.json has no default chat template")
    return Template(text, _special_tokens(source, options))


def _special_tokens(source: Source, options: dict[str, Any]) -> dict[str, str]:
    """As in transformers, the map comes first unless the options are new enough to list tokens."""
    mapped = source.json("special_tokens_map.json", optional=True)
    merged = mapped | options if "added_tokens_decoder" in options else options | mapped
    tokens = {
        name: value.get("content") if isinstance(value, dict) else value
        for name, value in merged.items()
        if name.endswith("_token")
    }
    return {name: text for name, text in tokens.items() if isinstance(text, str)}
