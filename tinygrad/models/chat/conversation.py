"""A conversation with a language model: messages in, and the text of each reply as it comes."""

from __future__ import annotations

import os
import time
import warnings
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

from tinygrad.models.chat.format import ChatFormat
from tinygrad.models.generating.generator import check_limit
from tinygrad.models.generating.language import LanguageModel
from tinygrad.models.generating.requests import Request
from tinygrad.models.loading.pretrained import from_pretrained
from tinygrad.models.text import check_decoded
from tinygrad.models.tokenizing.stream import TextStream, checked_stops
from tinygrad.models.tokenizing.template import Message

_FULL = "a full context"


@dataclass
class Report:
    """How the last reply went."""

    forgotten: int = 0  # messages that no longer fitted in the context
    tokens: int = 0
    first_seconds: float = 0.0  # until the first token, so with the prompt and any compiling
    later_seconds: float = 0.0
    cut_by: str | None = None


class Chat:
    """A conversation with the model of a Hugging Face name or a folder, in its own chat template.

    `messages` holds the turns so far, and their keys and values stay cached from one to the next.
    A base model has no template, and continues each text by itself. `tokenizer` names another
    place for the tokenizer and the template.

    >>> from tinygrad.models import Chat
    >>> Chat("./no/such/model")
    Traceback (most recent call last):
    FileNotFoundError: './no/such/model' is neither a folder nor a Hugging Face name
    """

    def __init__(
        self,
        name_or_path: str | os.PathLike[str],
        system: str | None = None,
        dtype: Any = None,
        device: str | None = None,
        tokenizer: str | os.PathLike[str] | None = None,
    ) -> None:
        check_decoded("the system message", system or "")
        model = from_pretrained(name_or_path, dtype, device)
        if not isinstance(model, LanguageModel):
            raise ValueError(f"{name_or_path} is a {type(model).__name__}, not a language model")
        self._model, self._settings = model, model._generation()
        self._decoder, self._request = model._take_decoder(), cast(Request | None, None)
        self._format = ChatFormat(model, tokenizer or name_or_path)
        if system is not None and self._format.template is None:
            raise ValueError(f"{name_or_path} has no chat template, so it takes no system message")
        self.messages: list[Message] = [{"role": "system", "content": system}] if system else []
        self._report = Report()

    def reply(
        self,
        text: str | Sequence[Message],
        max_new_tokens: int | None = 512,
        temperature: float | None = 0.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        *,
        min_p: float | None = None,
        stop: str | Sequence[str] | None = None,
    ) -> Generator[str, None, None]:
        """Yield the reply to `text` in pieces. The other arguments are those of `generate`.

        A list of messages, each a dict of a `role` and its `content`, takes the place of the whole
        conversation so far. A reply leaves out its `stop` string.

        When the context runs short, the oldest turns are forgotten. A text that is too long by
        itself raises `ValueError`, and leaves the conversation as it was.

        >>> from tinygrad.models import Chat
        >>> def ask(chat: Chat, question: str) -> str:
        ...     return "".join(chat.reply(question, temperature=0.7))
        """
        check_limit(max_new_tokens)
        given = (
            [*self.messages, {"role": "user", "content": text}]
            if isinstance(text, str)
            else self._format.checked(text)
        )
        check_decoded("the message", given[-1]["content"])
        # Room for the reply, but never so much that it pushes out most of the conversation.
        context = self._decoder.context
        messages, prompt = self._fit(
            list(given), context - min(max_new_tokens or context, context // 4)
        )
        request = self._model._request(
            prompt, max_new_tokens, temperature, top_k, top_p, self._format.ends, min_p=min_p
        )
        before = [] if self._format.template else prompt  # a reply is a text of its own
        request.text = TextStream(self._format.tokenizer, before, checked_stops(stop))
        self._report = report = Report(forgotten=len(given) - len(messages))
        said = {"role": "assistant", "content": ""}
        if self._format.template:
            self.messages = [*messages, said]
        for piece in self._pieces(request, request.text):
            said["content"] += piece
            yield piece
        report.cut_by = {"length": "the limit on new tokens", "context": _FULL}.get(
            request.finish or ""
        )
        if report.cut_by == _FULL:
            warnings.warn(
                f"reply: stopped early, as the context of {context} tokens is full", stacklevel=2
            )

    def _fit(self, messages: list[Message], room: int) -> tuple[list[Message], list[int]]:
        """The newest messages whose prompt fits in `room` tokens, or failing that the fewest."""
        oldest = 1 if messages[0]["role"] == "system" else 0
        while True:
            prompt = self._format.prompt(messages)
            if len(prompt) <= room or len(messages) - oldest < 3:
                return messages, prompt
            del messages[oldest : oldest + 2]  # a question and its answer

    def _pieces(self, request: Request, text: TextStream) -> Iterator[str]:
        """The reader's time is not counted."""
        decoder, report, start = self._decoder, self._report, time.perf_counter()
        decoder.abandon(is_whole=True)
        self._request = request
        if not request.finish:
            decoder.add(request)
        while not request.finish:
            if self._request is not request:
                raise RuntimeError("this reply cannot go on, since a later one has used its cache")
            if not decoder.advance():
                continue
            if request.error:
                raise request.error
            if report.tokens:
                report.later_seconds += time.perf_counter() - start
            else:
                report.first_seconds = time.perf_counter() - start
            report.tokens += 1
            if piece := text.take(is_last=bool(request.finish)):
                yield piece
            start = time.perf_counter()
