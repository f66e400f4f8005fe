"""`/v1/completions` and `/v1/chat/completions`: from fields to requests, and updates to JSON."""

from __future__ import annotations

import time
import uuid
from collections.abc import Sequence
from typing import Any, cast

from tinygrad.models.chat.format import ChatFormat
from tinygrad.models.generating.language import LanguageModel
from tinygrad.models.generating.requests import MAX_LOGPROBS, Request, Token
from tinygrad.models.serving.engine import Update
from tinygrad.models.serving.options import ApiError, Options, too_long
from tinygrad.models.text import check_decoded
from tinygrad.models.tokenizing.stream import TextStream, checked_stops

MAX_CHOICES = 16  # prompts times `n`
MAX_STOPS, MAX_STOP_LENGTH = 16, 256
MAX_INT = 2**31 - 1
LEAST_LOGPROB = -9999.0  # JSON has no infinity

Json = dict[str, Any]


class Completion:
    """The continuation of plain prompts. Making one computes nothing."""

    _ID, _WHOLE, _CHUNK, _FIELD = "cmpl", "text_completion", "text_completion", "prompt"

    def __init__(self, name: str, model: LanguageModel, form: ChatFormat, options: Options) -> None:
        self._form = form
        self._head = {"id": f"{self._ID}-{uuid.uuid4().hex}", "created": int(time.time())}
        self._head["model"] = name
        self.streams = options.take("stream", bool, default=False)
        self.streams_usage = options.take("stream_options", dict, default={}).get("include_usage")
        copies, seed = (
            options.number("n", 1, MAX_CHOICES, 1),
            options.take("seed", int, default=None),
        )
        usual = model._generation().suggested()
        drawing = {
            "temperature": options.number("temperature", 0, 2.0, usual.get("temperature", 1.0)),
            "top_k": options.number("top_k", 1, MAX_INT, usual.get("top_k")),
            "top_p": options.number("top_p", 0, 1.0, usual.get("top_p", 1.0)),
            "min_p": options.number("min_p", 0, 1.0),
        }
        drawing["top_p"] = drawing["top_p"] or 1e-30  # either keeps just the likeliest
        stops = checked_stops(options.take("stop", str, list, default=None))
        if len(stops) > MAX_STOPS or any(len(stop) > MAX_STOP_LENGTH for stop in stops):
            raise ApiError(f"stop takes {MAX_STOPS} texts of {MAX_STOP_LENGTH} characters", "stop")
        prompts, limit, self._logprobs = self._read(options, MAX_CHOICES // copies)
        options.finish()

        self._prompt_tokens, self.requests = sum(map(len, prompts)), list[Request]()
        for prompt in (prompt for prompt in prompts for _ in range(copies)):
            if len(prompt) > model.context_length:
                raise too_long(self._FIELD, len(prompt), model.context_length)
            request = model._request(
                prompt, limit, eos_token_ids=form.ends, logprobs=self._logprobs, **drawing
            )
            request.text = TextStream(form.tokenizer, self._text_before(prompt), stops)
            request.seed = None if seed is None else (seed + len(self.requests)) % 2**64
            self.requests.append(request)
        self._written = [0] * len(self.requests)  # characters of each choice's tokens

    def _read(self, options: Options, most: int) -> tuple[list[list[int]], int, int | None]:
        """The prompts, the most new tokens, and how many of the likeliest to give with each."""
        prompts = options.texts("prompt", most)
        return (
            [self._encoded(each) if isinstance(each, str) else each for each in prompts],
            options.number("max_tokens", 1, MAX_INT, 16),
            options.number("logprobs", 0, MAX_LOGPROBS),
        )

    def _encoded(self, text: str) -> list[int]:
        check_decoded("the prompt", text)
        return list(self._form.tokenizer.encode(text).ids)

    def _text_before(self, prompt: list[int]) -> list[int]:
        return prompt

    def whole(self, updates: Sequence[Update]) -> Json:
        choices = [
            self._choice([each for each in updates if each.choice == number])
            for number in range(len(self.requests))
        ]
        return self._head | {"object": self._WHOLE, "choices": choices, "usage": self._usage()}

    def chunk(self, update: Update) -> Json:
        return self._head | {"object": self._CHUNK, "choices": [self._choice([update])]}

    def usage_chunk(self) -> Json:
        return self._head | {"object": self._CHUNK, "choices": [], "usage": self._usage()}

    def _usage(self) -> Json:
        old, new = self._prompt_tokens, sum(len(request.new) for request in self.requests)
        return {"prompt_tokens": old, "completion_tokens": new, "total_tokens": old + new}

    def _choice(self, updates: Sequence[Update]) -> Json:
        number, finish = updates[-1].choice, updates[-1].finish
        tokens = [cast(Token, each.token) for each in updates]
        return {
            "index": number,
            **self._content(number, "".join(each.text for each in updates)),
            "logprobs": None if self._logprobs is None else self._scores(number, tokens),
            "finish_reason": "length" if finish == "context" else finish,
        }

    def _content(self, number: int, text: str) -> Json:
        return {"text": text}

    def _scores(self, number: int, tokens: list[Token]) -> Json:
        spellings, offsets = list(map(self._spelling, tokens)), []
        for spelling in spellings:
            offsets.append(self._written[number])
            self._written[number] += len(spelling)
        tops = [reversed(token.top.items()) for token in tokens]  # of two spelt alike, the likelier
        return {
            "tokens": spellings,
            "token_logprobs": [token.logprob for token in tokens],
            "top_logprobs": [
                {self._spelling(x): max(score, LEAST_LOGPROB) for x, score in top} for top in tops
            ],
            "text_offset": offsets,
        }

    def _spelling(self, token: int) -> str:
        """As it is after another: SentencePiece drops the space that opens a text."""
        decode = self._form.tokenizer.decode
        once, twice = (decode([int(token)] * count, skip_special_tokens=False) for count in (1, 2))
        return str(twice[len(once) :] or once)


class ChatCompletion(Completion):
    _ID, _WHOLE, _CHUNK = "chatcmpl", "chat.completion", "chat.completion.chunk"
    _FIELD = "messages"

    def _read(self, options: Options, most: int) -> tuple[list[list[int]], int, int | None]:
        self._begun: set[int] = set()
        messages = self._form.checked(list(map(_plain, options.take("messages", list))))
        limit = options.number("max_tokens", 1, MAX_INT, MAX_INT)
        limit = options.number("max_completion_tokens", 1, MAX_INT, limit)
        top = options.number("top_logprobs", 0, MAX_LOGPROBS, 0)
        if not (has_scores := options.take("logprobs", bool, default=False)) and top:
            raise ApiError("top_logprobs needs logprobs to be true", "top_logprobs")
        return [self._form.prompt(messages)], limit, top if has_scores else None

    def _text_before(self, prompt: list[int]) -> list[int]:
        return []  # a reply is a text of its own

    def _content(self, number: int, text: str) -> Json:
        role = {} if number in self._begun else {"role": "assistant"}
        self._begun.add(number)
        return {"delta" if self.streams else "message": role | {"content": text}}

    def _scores(self, number: int, tokens: list[Token]) -> Json:
        def entry(token: int, score: float) -> Json:
            text = self._spelling(token)
            own = None if "\ufffd" in text else list(text.encode())  # a part of a character
            return {"token": text, "logprob": max(score, LEAST_LOGPROB), "bytes": own}

        entries = [
            entry(token, token.logprob) | {"top_logprobs": [entry(*x) for x in token.top.items()]}
            for token in tokens
        ]
        return {"content": entries}


def _plain(message: Any) -> Any:
    """Clients send text in parts, and send back a reply with all its empty fields."""
    if not isinstance(message, dict):
        return message
    plain = {name: value for name, value in message.items() if value not in (None, [])}
    if plain.get("role") == "developer":
        plain["role"] = "system"
    if isinstance(parts := plain.get("content"), list):
        texts = [part.get("text") if isinstance(part, dict) else None for part in parts]
        if all(isinstance(text, str) for text in texts):
            plain["content"] = "".join(cast(list[str], texts))
    return plain
