"""One prompt with its options, and the choice of each of its tokens from a step's logits."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from tinygrad import Tensor, TinyJit
from tinygrad.config import Scope
from tinygrad.models.generating.generation import Generation, adjusted
from tinygrad.models.generating.sampling import Sampling, checked_token, choose
from tinygrad.models.tokenizing.stream import TextStream

MAX_LOGPROBS = 20

INFERRING = Scope(recording=False, TRAINING=0)


class Token(int):
    """An id with its `logprob`, and in `top` the likeliest ids with theirs, the best first.

    They are the model's own, before any penalty or temperature.

    >>> from tinygrad.models import from_config
    >>> sizes = dict(vocab_size=10, n_positions=16, n_embd=8, n_head=2, n_layer=1)
    >>> [token] = from_config({"model_type": "gpt2", **sizes}).generate([1], 1, logprobs=3)
    >>> len(token.top), token.top[token] == token.logprob
    (3, True)
    """

    logprob: float
    top: dict[int, float]


@TinyJit
def _chosen(logits: Tensor, adjustment: Tensor | None, *sampling: Tensor | None) -> Tensor:
    return choose(adjusted(logits, adjustment), *sampling)


@TinyJit
def _scores(logits: Tensor, token: Tensor) -> tuple[Tensor, ...]:
    logs = logits.float().log_softmax()
    return logs[token], *logs.topk(min(MAX_LOGPROBS, len(logs)))


@dataclass(eq=False)
class Request:
    """`tokens` starts as what the new ones follow, which is the prompt but for T5."""

    prompt: list[int]
    tokens: list[int]
    sampling: Sampling
    settings: Generation
    limit: int | None
    ends: Collection[int]
    logprobs: int | None = None  # how many of the likeliest to give with each token
    text: TextStream | None = None  # follows the tokens, and knows the stop strings
    seed: int | None = None  # for draws of its own, which no other request can change
    new: list[int] = field(default_factory=list)
    finish: str | None = None  # why it has ended: "stop", "length", "context" or "error"
    error: Exception | None = None
    _arguments: tuple[Tensor | None, ...] | None = None
    _stream: Tensor | None = None

    def __post_init__(self) -> None:
        self.finish = "length" if self.limit == 0 else None

    def take(self, logits: Tensor, row: int, likeliest: int) -> None:
        """Choose its next token. A fault is its own, and leaves other requests alone."""
        try:
            token = INFERRING._run(self._choose, logits, row, likeliest)
        except ValueError as error:
            self.finish, self.error = "error", error
            return
        self.tokens.append(int(token))
        self.new.append(token)
        if self.text is not None and token not in self.ends:
            self.text.add(token)
        if token in self.ends or (self.text is not None and self.text.is_stopped):
            self.finish = "stop"
        elif len(self.new) == self.limit:
            self.finish = "length"

    def _choose(self, logits: Tensor, row: int, token: int) -> int:
        if self.sampling.temperature or self.settings.adjusts:
            token = self._drawn(logits[row])
        checked_token(token)
        if self.logprobs is None:
            return token
        own, values, ids = _scores(logits[row], Tensor(token, logits.device))
        scored = Token(token)
        scored.logprob = own.item()
        scored.top = dict(zip(ids.tolist(), values.tolist()[: self.logprobs], strict=False))
        return scored

    def _drawn(self, logits: Tensor) -> int:
        device, adjustment = logits.device, None
        self._arguments = self._arguments or self.sampling.arguments(device)
        if self.settings.adjusts:
            prompt_length = len(self.tokens) - len(self.new)
            adjustment = self.settings.adjustment(self.tokens, prompt_length, self.ends, device)
        if self.seed is None:
            return int(_chosen(logits, adjustment, *self._arguments))
        outer: Any = Tensor.get_rng_state()
        try:
            if self._stream is None:
                Tensor.manual_seed(self.seed)
            else:
                Tensor.set_rng_state(self._stream)
            token = int(_chosen(logits, adjustment, *self._arguments))
            self._stream = Tensor.get_rng_state()
            return token
        finally:
            Tensor.set_rng_state(outer)
