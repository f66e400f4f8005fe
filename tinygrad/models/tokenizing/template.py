"""A model's chat template: from a list of messages to the ids of the prompt for its reply.

The template is a program from the model's author, so it runs in Jinja's sandbox.
"""

from __future__ import annotations

import copy
import json
import re
import time
import uuid
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from tinygrad.models.source import Source
from tinygrad.models.text import read_text
from tinygrad.support.extras import need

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
        self._aliases: _Aliases | None = None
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
        added = tokenizer.get_added_tokens_decoder()
        special = {number: token for number, token in added.items() if token.special}
        numbers = {token.content: number for number, token in special.items()}
        spellings, mark = "|".join(map(re.escape, numbers)), uuid.uuid4().hex

        def hidden(text: str) -> str:
            return re.sub(spellings, lambda m: f"{mark}{numbers[m[0]]}x", text) if numbers else text

        prompt = self.render([each | {"content": hidden(each["content"])} for each in messages])
        encoding = tokenizer.encode(prompt, add_special_tokens=False)
        if mark not in prompt:
            return list(encoding.ids)

        # The prompt is encoded whole: in parts, SentencePiece would open each with a space.
        if self._aliases is None or self._aliases.original is not tokenizer:
            self._aliases = _Aliases(tokenizer, special)
        parts, at = [], 0
        for number, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            found = prompt.find(special[number].content, start, end) if number in special else -1
            if found >= 0:
                parts += [prompt[at:found], self._aliases.spellings[number]]
                at = found + len(special[number].content)
        text = "".join(parts) + prompt[at:]
        return self._aliases.encode(
            re.sub(rf"{mark}(\d+)x", lambda m: special[int(m[1])].content, text)
        )


class _Aliases:
    """A copy of a tokenizer that knows its special tokens only by spellings that nobody types."""

    def __init__(self, tokenizer: Any, special: Mapping[int, Any]) -> None:
        self.original, self._copy, self._special = tokenizer, copy.deepcopy(tokenizer), special
        self.spellings = {number: f"<{uuid.uuid4().hex}>" for number in special}
        added_token = need("tokenizers", "a chat template").AddedToken
        flags = ("lstrip", "normalized", "rstrip", "single_word")
        aliases = [
            added_token(self.spellings[number], **{flag: getattr(token, flag) for flag in flags})
            for number, token in special.items()
        ]
        self._copy.add_tokens(aliases)
        self._copy.encode_special_tokens = True  # which means: as plain text
        self._ids = {self._copy.token_to_id(text): n for n, text in self.spellings.items()}

    def encode(self, text: str) -> list[int]:
        encoding = self._copy.encode(text, add_special_tokens=False)
        for number, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            if number in self._special and self._special[number].content in text[start:end]:
                raise ValueError(f"the model's tokenizer cannot spell {text[start:end]} as text")
        return [self._ids.get(number, number) for number in encoding.ids]


def read_template(source: Source) -> Template | None:
    """None for a base model, which has no template."""
    options = source.tokenizer_options().values
    path = source.find("chat_template.jinja")
    text = read_text(path) if path else options.get("chat_template")
    if text is None:
        return None
    if isinstance(text, list):  # several, by name
        named = {each.get("name"): each.get("template") for each in text if isinstance(each, dict)}
        text = named.get("default")
    if not isinstance(text, str):
        raise ValueError(f"{source.name}: tokenizer_config.json has no default chat template")
    tokens = {name: spelling(value) for name, value in options.items() if name.endswith("_token")}
    return Template(text, {name: x for name, x in tokens.items() if isinstance(x, str)})


def spelling(value: Any) -> Any:
    """A token is text, or an object with flags. `add_bos_token` and its like are neither."""
    if isinstance(value, dict):
        return value.get("content")
    return value if isinstance(value, str) else None
