"""The heads that turn an encoder's hidden states into the logits of a task."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tinygrad import Tensor, nn
from tinygrad.models.config import Config


def labels_of(config: Config) -> list[str]:
    names = {str(key): name for key, name in config.section("id2label").values.items()}
    count = config.count("num_labels", len(names) or 2)
    return [str(names.get(str(i), f"class {i}")) for i in range(count)]


class SequenceHead:
    """Of the first token: (batch, labels). `dropouts` come before and after `dense`."""

    def __init__(
        self,
        width: int,
        labels: int,
        activation: Callable[[Tensor], Tensor],
        dropouts: tuple[float, float],
    ) -> None:
        self.dense, self.out = nn.Linear(width, width), nn.Linear(width, labels)
        self.activation, self.dropouts = activation, dropouts

    def __call__(self, states: Tensor) -> Any:
        pooled = self.activation(self.dense(states[:, 0].dropout(self.dropouts[0])))
        return self.out(pooled.dropout(self.dropouts[1]))


class TokenHead:
    """(batch, length, labels)"""

    def __init__(self, width: int, labels: int, dropout: float) -> None:
        self.out, self.dropout = nn.Linear(width, labels), dropout

    def __call__(self, states: Tensor) -> Any:
        return self.out(states.dropout(self.dropout))


class QuestionHead(TokenHead):
    """The logits of where the answer starts, and of where it ends: each (batch, length)."""

    def __call__(self, states: Tensor) -> Any:
        return tuple(super().__call__(states).unbind(-1))


class MaskedHead:
    """(batch, length, vocabulary)"""

    def __init__(self, words: nn.Embedding, eps: float, is_tied: bool) -> None:
        width = words.embed_size
        self.dense, self.norm = nn.Linear(width, width), nn.LayerNorm(width, eps)
        self.out = nn.Linear(width, words.vocab_size)
        if is_tied:
            self.out.weight = words.weight

    def __call__(self, states: Tensor) -> Any:
        return self.out(self.norm(self.dense(states).gelu("none")))
