"""The options of `generate` and `generate_batch`, for every model that writes text."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from typing import Any

from tinygrad import Tensor
from tinygrad.models.config import Config
from tinygrad.models.generating.generation import Generation, read_settings, settings_in
from tinygrad.models.generating.requests import MAX_LOGPROBS, Request
from tinygrad.models.saving import Pretrained
from tinygrad.models.source import Source
from tinygrad.models.tokenizing.stream import TextStream, checked_stops
from tinygrad.models.tokenizing.tokenizer import load_tokenizer

BATCH_SIZE = 8


class TextGenerator(Pretrained):
    """A model with a `vocab_size`, a `context_length` and `eos_token_ids`."""

    def __init__(self, config: Config) -> None:
        self.vocab_size = config.count("vocab_size")
        self.eos_token_ids, self._settings = _end_tokens(config), settings_in(config)

    @cached_property
    def tokenizer(self) -> Any:
        """That of the checkpoint, which stop strings need. It can be set.

        >>> from tinygrad.models import from_config
        >>> sizes = dict(vocab_size=10, n_positions=16, n_embd=8, n_head=2, n_layer=1)
        >>> from_config({"model_type": "gpt2", **sizes}).tokenizer
        Traceback (most recent call last):
        ValueError: this model came from no checkpoint, so set its `tokenizer`
        """
        if self._origin is None:
            raise ValueError("this model came from no checkpoint, so set its `tokenizer`")
        return load_tokenizer(self._origin)

    def generate(
        self,
        ids: Tensor | Sequence[Any],
        max_new_tokens: int | None = None,
        temperature: float | None = 0.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        eos_token_ids: Collection[int] | int | None = None,
        *,
        min_p: float | None = None,
        stop: str | Sequence[str] | None = None,
        logprobs: int | None = None,
    ) -> Iterator[int]:
        """Yield the tokens that follow one prompt. At temperature 0 each is the likeliest.

        Otherwise it is drawn from the `top_k` likeliest, cut down to the fewest whose share of the
        probability reaches `top_p`, and to those with `min_p` times the greatest chance. It ends
        after `max_new_tokens`, after yielding one of `eos_token_ids` (by default the model's) or
        the token that completes a `stop` string, or when the context is full. With `logprobs`, each
        id is a `Token`. Logits that are NaN raise `ValueError`.

        The checkpoint's penalties, banned tokens and limits apply. `temperature=None` also takes
        its settings for drawing.

        >>> from tinygrad.models import from_config
        >>> sizes = dict(vocab_size=10, n_positions=16, n_embd=8, n_head=2, n_layer=1)
        >>> len(list(from_config({"model_type": "gpt2", **sizes}).generate([1], max_new_tokens=4)))
        4
        """
        drawing = temperature, top_k, top_p, eos_token_ids
        return self._stream(
            self._request(ids, max_new_tokens, *drawing, min_p=min_p, stop=stop, logprobs=logprobs)
        )

    def generate_batch(
        self,
        prompts: Iterable[Any],
        max_new_tokens: int | None = None,
        *,
        batch_size: int = BATCH_SIZE,
        **options: Any,
    ) -> list[list[int]]:
        """What `generate` yields for each prompt, with its options. `batch_size` run at once.

        >>> from tinygrad.models import from_config
        >>> sizes = dict(vocab_size=10, n_positions=16, n_embd=8, n_head=2, n_layer=1)
        >>> model = from_config({"model_type": "gpt2", **sizes})
        >>> model.generate_batch([[1], [2, 3]], 4)[1] == list(model.generate([2, 3], 4))
        True
        """
        if not (isinstance(batch_size, numbers.Integral) and batch_size > 0):
            raise ValueError(f"batch_size must be a whole number above 0, not {batch_size!r}")
        requests = [self._request(ids, max_new_tokens, **options) for ids in prompts]
        with closing(self._run([x for x in requests if not x.finish], int(batch_size))) as steps:
            for request in steps:
                self._check_end(request)
        return [request.new for request in requests]

    def _stream(self, request: Request) -> Iterator[int]:
        with closing(self._run([] if request.finish else [request], 1)) as steps:
            for _ in steps:
                yield from request.new[-1:] if not request.error else ()
                self._check_end(request)

    def _check_end(self, request: Request) -> None:
        if request.error:
            raise request.error
        if request.finish == "context" and request.limit is not None:
            full = f"the context of {self._context()} tokens is full"
            warnings.warn(f"generate: stopped early, as {full}", stacklevel=3)

    def _run(self, requests: list[Request], batch_size: int) -> Generator[Request, None, None]:
        """Yields each request whenever it has got a token or an error."""
        raise NotImplementedError

    def _context(self) -> int:
        raise NotImplementedError

    def _first_tokens(self, prompt: list[int]) -> list[int]:
        """What the new tokens follow."""
        return prompt

    def _request(
        self,
        ids: Any,
        max_new_tokens: int | None = None,
        temperature: float | None = 0.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        eos_token_ids: Any = None,
        *,
        min_p: float | None = None,
        stop: str | Sequence[str] | None = None,
        logprobs: int | None = None,
    ) -> Request:
        prompt, settings, stops = self._prompt(ids), self._generation(), checked_stops(stop)
        sampling, tokens = (
            settings.sampling(temperature, top_k, top_p, min_p),
            self._first_tokens(prompt),
        )
        check_limit(max_new_tokens)
        if logprobs is not None and not (
            isinstance(logprobs, numbers.Integral) and 0 <= logprobs <= MAX_LOGPROBS
        ):
            raise ValueError(
                f"logprobs must be a whole number from 0 to {MAX_LOGPROBS}, not {logprobs!r}"
            )
        limit = settings.limit(len(tokens)) if max_new_tokens is None else max_new_tokens
        ends = _token_set(self.eos_token_ids if eos_token_ids is None else eos_token_ids)
        text = TextStream(self.tokenizer, tokens, stops) if stops else None
        return Request(prompt, list(tokens), sampling, settings, limit, ends, logprobs, text)

    def _generation(self) -> Generation:
        """Checked only now, so that a setting which is refused does not bar training."""
        return Generation(Config(self._settings.values, self._settings.origin), self.vocab_size)

    def _prompt(self, ids: Any) -> list[int]:
        if isinstance(ids, str | bytes):
            raise TypeError("generate: expected token ids, not text. Encode it with a tokenizer")
        tokens = ids.tolist() if hasattr(ids, "tolist") else ids
        if isinstance(tokens, Sequence) and len(tokens) == 1 and isinstance(tokens[0], Sequence):
            tokens = tokens[0]
        if not isinstance(tokens, Sequence) or not tokens or isinstance(tokens[0], Sequence):
            raise ValueError("generate: expected one prompt, of at least one token id")
        for token in tokens:
            if not (isinstance(token, numbers.Integral) and 0 <= int(token) < self.vocab_size):
                raise ValueError(f"generate: ids are 0 to {self.vocab_size - 1}, not {token!r}")
        self._check_length(len(tokens))
        return [int(token) for token in tokens]

    def _check_length(self, length: int) -> None:
        if length > self._context():
            raise ValueError(
                f"the prompt has {length} tokens, but the model's context holds "
                f"{self._context()}. Shorten the prompt"
            )

    def _read_files(self, source: Source) -> None:
        """A chat model often lists the token that ends its turn only here."""
        self._settings = read_settings(source, self._settings)
        self.eos_token_ids = _end_tokens(self._settings) or self.eos_token_ids


def check_limit(limit: object) -> None:
    if not (limit is None or (isinstance(limit, numbers.Integral) and int(limit) >= 0)):
        raise ValueError(f"max_new_tokens must be a whole number, 0 or more, not {limit!r}")


def _token_set(ids: Any) -> frozenset[int]:
    value = ids.tolist() if hasattr(ids, "tolist") else ids
    tokens = list(value) if isinstance(value, Iterable) else [value]
    if not all(isinstance(token, numbers.Integral) for token in tokens):
        raise TypeError(f"generate: eos_token_ids must be a token id or several, not {ids!r}")
    return frozenset(tokens)


def _end_tokens(config: Config) -> tuple[int, ...]:
    value = config.get("eos_token_id", [])
    tokens = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not all(isinstance(token, int) for token in tokens):
        config.refuse("eos_token_id", "expected a token id, or a list of them")
    return tokens
