"""A checkpoint's settings for generating: each is applied as transformers does, or refused by name.

the tokens so far  ->  Generation.adjustment  ->  a bias and a penalty for each logit  ->  adjusted
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from tinygrad import Tensor
from tinygrad.mesh import DeviceLike
from tinygrad.models.config import Config
from tinygrad.models.generating.sampling import Sampling
from tinygrad.models.source import Source

_APPLIED = (
    "bad_words_ids", "begin_suppress_tokens", "do_sample", "max_length", "max_new_tokens",
    "min_length", "min_new_tokens", "min_p", "no_repeat_ngram_size", "repetition_penalty",
    "sequence_bias", "suppress_tokens", "temperature", "top_k", "top_p",
)  # fmt: skip
# What is not implemented, with the value that turns it off. The second kind bears only on draws.
_OFF = {
    "encoder_no_repeat_ngram_size": 0, "encoder_repetition_penalty": 1, "guidance_scale": 1,
    "num_beam_groups": 1, "num_beams": 1, "num_return_sequences": 1, "penalty_alpha": 0,
    "remove_invalid_values": False, "token_healing": False,
}  # fmt: skip
_OFF_IN_DRAWS = {"epsilon_cutoff": 0, "eta_cutoff": 0, "top_h": None, "typical_p": 1}
# These bear on speed, on the form of transformers' results, or on beams, which are refused.
_HARMLESS = (
    "assistant_confidence_threshold", "assistant_lookbehind", "attn_implementation",
    "cache_config", "compile_config", "decoder_start_token_id", "disable_compile",
    "diversity_penalty", "early_stopping", "is_assistant", "length_penalty", "low_memory",
    "max_cache_len", "max_matching_ngram_size", "num_assistant_tokens",
    "num_assistant_tokens_schedule", "output_logits", "output_scores", "prefill_chunk_size",
    "prompt_lookup_num_tokens", "renormalize_logits", "return_dict_in_generate",
    "target_lookbehind", "trust_remote_code",
)  # fmt: skip
_CACHES = ("dynamic", "static", "hybrid", "offloaded", "offloaded_static")  # not the quantised one


def settings_in(config: Config, *others: str) -> Config:
    """The settings that an old checkpoint keeps in config.json."""
    names = (*_APPLIED, *_OFF, *_OFF_IN_DRAWS, *_HARMLESS, "eos_token_id", *others)
    return Config({name: config.get(name) for name in names}, config.origin)


def read_settings(source: Source, otherwise: Config) -> Config:
    """As in transformers, generation_config.json takes the place of all those in config.json."""
    file = "generation_config.json"
    return source.config(file) if source.find(file) else otherwise


class Generation:
    """It reads the rest of `options`, and refuses those that nothing has asked for."""

    def __init__(self, options: Config, vocabulary: int) -> None:
        self._options, self._vocabulary = options, vocabulary
        self._penalty = options.number("repetition_penalty", 1)
        self._ngram = self._size("no_repeat_ngram_size")
        self._max_length, self._max_new = self._size("max_length"), self._size("max_new_tokens")
        self._min_length, self._min_new = self._size("min_length"), self._size("min_new_tokens")
        if options.get("min_new_tokens") is not None:
            self._min_length = 0
        self._banned, self._banned_first = (
            options.token_ids(name, options.get(name, []), vocabulary)
            for name in ("suppress_tokens", "begin_suppress_tokens")
        )
        self._bad_words = [self._word("bad_words_ids", ids) for ids in self._list("bad_words_ids")]
        self._biases = dict(map(self._biased_word, self._list("sequence_bias")))
        self._draws = options.flag("do_sample", False)
        options.require(**_OFF)
        options.choice("cache_implementation", _CACHES, _CACHES[0])
        options.harmless(*_APPLIED, *_OFF_IN_DRAWS, *_HARMLESS)
        options.finish()

    def suggested(self) -> dict[str, Any]:
        """The arguments with which the checkpoint draws, or none if it does not."""
        if not self._draws:
            return {}
        return {
            "temperature": self._options.number("temperature", 1),
            "top_k": self._size("top_k", 50) or None,
            "top_p": self._options.probability("top_p", 1),
        }

    def sampling(
        self, temperature: float | None, top_k: int | None, top_p: float, min_p: float | None = None
    ) -> Sampling:
        """The caller's choices. With no temperature, the checkpoint's fill in for the defaults."""
        options = self._options
        if temperature is None and (own := self.suggested()):
            temperature = own["temperature"]
            top_k = own["top_k"] if top_k is None else top_k
            top_p = own["top_p"] if top_p == 1 else top_p
        if temperature is None or temperature == 0:
            return Sampling(0, top_k, top_p, min_p or 0)
        options.require(**_OFF_IN_DRAWS)
        return Sampling(
            temperature, top_k, top_p, options.probability("min_p", 0) if min_p is None else min_p
        )

    def limit(self, prompt_length: int) -> int | None:
        """The most new tokens, if the checkpoint says."""
        if self._max_new or not self._max_length:
            return self._max_new or None
        if prompt_length >= self._max_length:
            self._options.refuse(
                "max_length", f"the prompt has {prompt_length} tokens. Give max_new_tokens"
            )
        return self._max_length - prompt_length

    @property
    def adjusts(self) -> bool:
        counts = (self._penalty != 1, self._ngram, self._min_length, self._min_new)
        return any((*counts, self._banned, self._banned_first, self._bad_words, self._biases))

    def adjustment(
        self, tokens: Sequence[int], prompt_length: int, ends: Collection[int], device: DeviceLike
    ) -> Tensor:
        """For `adjusted`, to choose what follows `tokens`. They start with the prompt."""
        table = np.zeros((2, self._vocabulary), np.float32)
        bias, penalty = table
        penalty[:] = 1
        penalty[tokens] = self._penalty
        for word, amount in self._biases.items():
            if _comes_next(word, tokens):
                bias[word[-1]] += amount
        bias[self._bans(tokens, len(tokens) - prompt_length, ends)] = -np.inf
        if np.isneginf(bias).all():
            raise ValueError(f"generate: every token is banned by {self._options.origin}")
        return Tensor(table, device)

    def _bans(self, tokens: Sequence[int], new: int, ends: Collection[int]) -> list[int]:
        banned = self._banned + ([] if new else self._banned_first)
        if new < self._min_new or len(tokens) < self._min_length:
            banned += [end for end in ends if 0 <= end < self._vocabulary]
        for word in self._bad_words:
            if _comes_next(word, tokens) and not (len(word) == 1 and word[0] in ends):
                banned.append(word[-1])
        if 0 < self._ngram <= len(tokens):
            ngrams = np.lib.stride_tricks.sliding_window_view(np.array(tokens), self._ngram)
            banned += ngrams[(ngrams[:, :-1] == ngrams[-1, 1:]).all(axis=1), -1].tolist()
        return banned

    def _size(self, name: str, default: int = 0) -> int:
        """0 turns it off."""
        return 0 if self._options.get(name, default) == 0 else self._options.count(name, default)

    def _list(self, name: str) -> list[Any]:
        if not isinstance(items := self._options.get(name, []), list):
            self._options.refuse(name, "expected a list")
        return items

    def _word(self, name: str, ids: Any) -> tuple[int, ...]:
        if not ids:
            self._options.refuse(name, "expected at least one token id in each entry")
        return tuple(self._options.token_ids(name, ids, self._vocabulary))

    def _biased_word(self, pair: Any) -> tuple[tuple[int, ...], float]:
        if not (isinstance(pair, list) and len(pair) == 2 and type(pair[1]) in (int, float)):
            self._options.refuse("sequence_bias", "expected pairs of token ids and a number")
        return self._word("sequence_bias", pair[0]), pair[1]


def _comes_next(word: tuple[int, ...], tokens: Sequence[int]) -> bool:
    """Whether `tokens` end with all of `word` but its last token."""
    return len(word) == 1 or tuple(tokens[1 - len(word) :]) == word[:-1]


def adjusted(logits: Tensor, adjustment: Tensor | None) -> Tensor:
    """The penalty lowers a logit of either sign (Keskar et al., 2019)."""
    if adjustment is None:
        return logits
    biased, penalty = logits + adjustment[0], adjustment[1]
    return (biased < 0).where(biased * penalty, biased / penalty)
