"""What every language model offers: logits for a sequence, and tokens that continue a prompt."""

from __future__ import annotations

import math
import numbers
import warnings
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from tinygrad import Tensor, nn
from tinygrad.models.config import Config
from tinygrad.models.generating.decoder import Decoder
from tinygrad.models.generating.generation import Generation, read_settings, settings_in
from tinygrad.models.generating.sampling import Sampling
from tinygrad.models.layers.attention import Cache
from tinygrad.models.layers.inputs import check_range
from tinygrad.models.source import Source


class LanguageModel:
    """What `from_pretrained` gives for Llama, Qwen2 and GPT-2.

    `model(ids)` maps ids of shape (length,) or (batch, length) to the logits of the token after
    each, and has a gradient. A model has a `vocab_size`, a `context_length` and `eos_token_ids`.

    >>> from tinygrad.models import from_config
    >>> sizes = dict(vocab_size=10, n_positions=16, n_embd=8, n_head=2, n_layer=1)
    >>> from_config({"model_type": "gpt2", **sizes})(Tensor([[1, 2, 3]])).shape
    (1, 3, 10)
    """

    _cache_shape: tuple[int, int, int]  # layers, heads of keys and values, and a head's width
    _context_length: int
    _positions: float = math.inf  # the rows of the table of positions, if there is one

    def __init__(self, config: Config, context_length: int) -> None:
        self.vocab_size, self.context_length = config.count("vocab_size"), context_length
        self.eos_token_ids, self._settings = _end_tokens(config), settings_in(config)
        # A running generator has a decoder to itself. Between runs, one waits here with its
        # compiled steps.
        self._idle: deque[Decoder] = deque(maxlen=1)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle": deque(maxlen=1)}

    @property
    def context_length(self) -> int:
        """The most tokens in a sequence. Lower it to make the cache smaller.

        >>> from tinygrad.models import from_config
        >>> sizes = dict(vocab_size=10, n_positions=16, n_embd=8, n_head=2, n_layer=1)
        >>> from_config({"model_type": "gpt2", **sizes}).context_length = 17
        Traceback (most recent call last):
        ValueError: context_length cannot be 17: the model has 16 positions
        """
        return self._context_length

    @context_length.setter
    def context_length(self, length: int) -> None:
        if not (isinstance(length, numbers.Integral) and length > 0):
            raise ValueError(f"context_length must be a whole number above 0, not {length!r}")
        if length > self._positions:
            raise ValueError(
                f"context_length cannot be {length}: the model has {self._positions} positions"
            )
        self._context_length = int(length)

    def __call__(self, ids: Tensor | Sequence[Any]) -> Tensor:
        given, device = ids, self._device()
        ids = ids.to(device) if isinstance(ids, Tensor) else Tensor(ids, device)
        check_range("ids", given, self.vocab_size)
        if ids.ndim not in (1, 2) or not ids.dtype.is_int or 0 in ids.shape:
            found = f"{ids.dtype} of shape {ids.shape}"
            raise ValueError(f"expected integer ids, (length,) or (batch, length), not {found}")
        self._check_length(ids.shape[-1])
        if ids.ndim == 1:
            return self(ids[None])[0]
        return self._logits(ids, [None] * self._cache_shape[0], 0)

    def generate(
        self,
        ids: Tensor | Sequence[Any],
        max_new_tokens: int | None = None,
        temperature: float | None = 0.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        eos_token_ids: Collection[int] | int | None = None,
    ) -> Iterator[int]:
        """Yield the tokens that follow one prompt. At temperature 0 each is the likeliest.

        Otherwise it is drawn from the `top_k` likeliest, cut down to the fewest whose share of the
        probability reaches `top_p`. It ends after `max_new_tokens`, after yielding one of
        `eos_token_ids` (by default the model's), or when the context is full. Logits that are NaN
        raise `ValueError`.

        The checkpoint's penalties, banned tokens and limits apply. `temperature=None` also takes
        its settings for drawing.

        >>> from tinygrad.models import from_config
        >>> sizes = dict(vocab_size=10, n_positions=16, n_embd=8, n_head=2, n_layer=1)
        >>> len(list(from_config({"model_type": "gpt2", **sizes}).generate([1], max_new_tokens=4)))
        4
        """
        prompt, settings = self._prompt(ids), self._generation()
        sampling = settings.sampling(temperature, top_k, top_p)
        check_limit(max_new_tokens)
        limit = settings.limit(len(prompt)) if max_new_tokens is None else max_new_tokens
        ends = _token_set(self.eos_token_ids if eos_token_ids is None else eos_token_ids)
        return self._stream(prompt, sampling, settings, limit, ends)

    def _generation(self) -> Generation:
        """Checked only now, so that a setting which is refused does not bar training."""
        return Generation(Config(self._settings.values, self._settings.origin), self.vocab_size)

    def _stream(
        self,
        prompt: list[int],
        sampling: Sampling,
        settings: Generation,
        limit: int | None,
        ends: Collection[int],
    ) -> Iterator[int]:
        if limit == 0:
            return
        decoder = self._take_decoder()
        try:
            for count, token in enumerate(decoder.generate(prompt, sampling, settings, ends), 1):
                yield token
                if count == limit or token in ends:
                    return
        finally:
            self._idle.append(decoder)
        if limit is not None:
            message = f"generate: stopped early, as the context of {decoder.context} tokens is full"
            warnings.warn(message, stacklevel=2)

    def _take_decoder(self) -> Decoder:
        wanted = (self.context_length, self._device())
        try:
            decoder = self._idle.pop()
        except IndexError:
            decoder = None
        if decoder is None or (decoder.context, decoder.device) != wanted:
            return Decoder(self._logits, self._cache_shape, *wanted)
        decoder.tokens.clear()  # the weights may have changed since these were cached
        return decoder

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
        if length > self.context_length:
            raise ValueError(
                f"the prompt has {length} tokens, but the model's context holds "
                f"{self.context_length}. Shorten the prompt"
            )

    def _device(self) -> str | tuple[str, ...]:
        """That of the first layer with weights. Walking them all would take as long as a token."""
        layers = map(nn.state.get_parameters, vars(self).values())
        return next(filter(None, layers))[0].device

    def _logits(self, ids: Tensor, caches: Sequence[Cache | None], at: int) -> Tensor:
        """For (batch, length) ids whose first position is `at`, with a cache or None per layer."""
        raise NotImplementedError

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
