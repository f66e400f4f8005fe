"""Whisper: sound goes in, and text comes out, by greedy decoding of one window at a time."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from tinygrad import Tensor, TinyJit, Variable, no_grad
from tinygrad.errors import ShapeError
from tinygrad.models.audio import HOP, RATE, WINDOW, log_mel, resample, split_at_pauses
from tinygrad.models.config import Config
from tinygrad.models.inputs import as_tensor, float_batch, token_ids
from tinygrad.models.sampling import choose, read_token
from tinygrad.models.source import Source
from tinygrad.models.tokenizer import load_tokenizer
from tinygrad.models.weights import State, rename
from tinygrad.models.whisper_network import Decoder, Encoder, Pair
from tinygrad.models.whisper_tokens import SpecialTokens
from tinygrad.nn.state.loading import differ

# These act only in training, and are not implemented.
REGULARISERS = (
    *("dropout", "activation_dropout", "attention_dropout"),
    *("encoder_layerdrop", "decoder_layerdrop", "apply_spec_augment"),
)
# Their details, options of other heads, and stale copies of those in generation_config.json.
HARMLESS = (
    *("init_std", "mask_feature_length"),
    *("mask_feature_min_masks", "mask_feature_prob", "mask_time_length", "mask_time_min_masks"),
    *("mask_time_prob", "classifier_proj_size", "use_weighted_layer_sum", "median_filter_width"),
    *("num_hidden_layers", "begin_suppress_tokens", "suppress_tokens", "forced_decoder_ids"),
    *("decoder_start_token_id", "max_length"),
)
SILENCE = 2**-13  # a few steps of 16-bit sound. The model invents words for a window below this


class Whisper:
    """`transcribe` does it all. `preprocess`, `detect_language` and `generate` are its steps."""

    def __init__(self, config: Config) -> None:
        config.architecture("WhisperForConditionalGeneration")
        config.require(activation_function="gelu", scale_embedding=False)
        config.require(is_encoder_decoder=True, tie_word_embeddings=True)
        config.harmless(*HARMLESS)
        self._regularisers = [name for name in REGULARISERS if config.get(name)]
        width = config.count("d_model", 384)
        self.encoder, self.decoder = Encoder(config, width), Decoder(config, width)
        self._bins = self.encoder.conv1.in_channels
        self._frames = 2 * self.encoder.embed_positions.vocab_size
        self.window = self._frames * HOP  # the samples that the encoder takes at once

    def __call__(self, features: Any, ids: Any) -> Tensor:
        """Logits, (batch, length, vocabulary), of the token that follows each of `ids`."""
        if Tensor.training and self._regularisers:
            raise ValueError(f"Whisper: cannot train with {', '.join(self._regularisers)}")
        features = self._checked(features)
        ids = token_ids("Whisper", ids, self.decoder.embed_tokens, self.decoder.embed_positions)
        if len(ids) != len(features):
            raise ShapeError(f"Whisper: {len(ids)} texts do not match {len(features)} sounds")
        return self.decoder(ids, self.decoder.listen(self.encoder(features)))

    def preprocess(self, samples: Any) -> Tensor:
        """The features, (1, bins, frames), of at most one window of mono samples at 16 kHz."""
        samples = self._mono(samples)
        if len(samples) > self.window:
            raise ShapeError(
                f"Whisper: {len(samples)} samples do not fit a window of {self.window}. "
                "Use transcribe"
            )
        padded = samples.pad((0, self.window - len(samples))).realize()
        return log_mel(padded.unsqueeze(0), self._bins)

    def detect_language(self, features: Any) -> str:
        """The code of the likeliest language, such as "en"."""
        return self._language(self._hear(features))

    def generate(
        self,
        features: Any,
        language: str | None = None,
        task: str | None = None,
        max_new_tokens: int | None = None,
    ) -> Iterator[int]:
        """Yield the likeliest tokens of one window, without the prompt and the closing token."""
        self._tokens.check(language, task)
        if max_new_tokens is not None and (type(max_new_tokens) is not int or max_new_tokens < 0):
            raise ValueError(f"Whisper: max_new_tokens={max_new_tokens!r} is not a count")
        audio = self._hear(features)
        language = language or self._tokens.language or self._language(audio)
        return self._greedy(audio, self._tokens.prompt(language, task), max_new_tokens)

    def transcribe(
        self, samples: Any, rate: int = RATE, language: str | None = None, task: str | None = None
    ) -> Iterator[str]:
        """Yield the text of each window of mono samples, of any length and rate.

        The first window decides the language, unless it is given. `task="translate"` gives English.
        """
        self._tokens.check(language, task)
        tokenizer = self._tokenizer
        with no_grad():
            sound = resample(self._mono(samples), rate).contiguous().realize()
        return (tokenizer.decode(ids).strip() for ids in self._texts(sound, language, task))

    def _texts(self, sound: Tensor, language: str | None, task: str | None) -> Iterator[list[int]]:
        for window in split_at_pauses(sound, self.window):
            with no_grad():
                if window.abs().max().item() < SILENCE:
                    continue
                audio = self._hear(self.preprocess(window))
            language = language or self._tokens.language or self._language(audio)
            ids = self._greedy(audio, self._tokens.prompt(language, task))
            yield [i for i in ids if i < self._tokens.end]  # those above it are not words

    @cached_property
    def _tokens(self) -> SpecialTokens:  # `_read_files` sets it
        raise ValueError("Whisper: decoding needs a generation_config.json. Use from_pretrained")

    @cached_property
    def _tokenizer(self) -> Any:
        return load_tokenizer(self._source.name)

    def _mono(self, samples: Any) -> Tensor:
        sound = as_tensor(samples, self.encoder.conv1.weight)
        if sound.ndim != 1 or sound.numel() == 0 or not sound.dtype.is_float:
            raise ShapeError(
                f"Whisper: expected float samples on one axis, got {sound.dtype} of {sound.shape}"
            )
        return sound.float()

    def _checked(self, features: Any) -> Tensor:
        return float_batch("Whisper", features, self.encoder.conv1.weight, self._bins, self._frames)

    @no_grad()
    def _hear(self, features: Any) -> list[Pair]:
        features = self._checked(features)
        if len(features) != 1:
            raise ShapeError(f"Whisper: it decodes one sound at a time, got {len(features)}")
        return self._encode(features.contiguous().realize())

    @TinyJit
    def _encode(self, features: Tensor) -> list[Pair]:
        return self.decoder.listen(self.encoder(features))

    def _language(self, audio: list[Pair]) -> str:
        codes = {token: code for code, token in self._tokens.languages.items()}
        if not codes:
            return "en"
        allowed = self._mask(list(codes), True)
        return codes[self._next(self._tokens.start, 0, allowed, audio, self.decoder.new_cache())]

    def _greedy(
        self, audio: list[Pair], prompt: list[int], limit: int | None = None
    ) -> Iterator[int]:
        tokens, cache = self._tokens, self.decoder.new_cache()
        length = tokens.max_length if limit is None else len(prompt) + limit
        length = min(length, self.decoder.embed_positions.vocab_size)
        allowed = self._mask(tokens.banned + tokens.banned_first, False)
        allowed_later = self._mask(tokens.banned, False)
        for at, token in enumerate(prompt[: min(len(prompt), length) - 1]):
            self._next(token, at, allowed, audio, cache)
        token = prompt[-1]
        for at in range(len(prompt) - 1, length - 1):
            token, allowed = self._next(token, at, allowed, audio, cache), allowed_later
            if token == tokens.end:
                return
            yield token

    def _mask(self, ids: list[int], value: bool) -> Tensor:
        """`value` at `ids`, and its opposite at the rest of the vocabulary."""
        table, chosen = self.decoder.embed_tokens.weight, set(ids)
        return Tensor([(i in chosen) == value for i in range(len(table))], table.device)

    @no_grad()
    def _next(
        self, token: int, at: int, allowed: Tensor, audio: list[Pair], cache: list[Pair]
    ) -> int:
        position = Variable("at", 0, self.decoder.embed_positions.vocab_size - 1).bind(at)
        ids = Tensor([[token]], allowed.device)
        return read_token(self._step(ids, position, allowed, audio, cache))

    @TinyJit
    def _step(
        self, ids: Tensor, at: Any, allowed: Tensor, audio: list[Pair], cache: list[Pair]
    ) -> Tensor:
        logits = self.decoder(ids, audio, cache, at)
        return choose(allowed.where(logits.flatten(), float("-inf")))

    def _read_files(self, source: Source) -> None:
        self._source = source
        vocabulary = self.decoder.embed_tokens.vocab_size
        self._tokens = SpecialTokens(source.config("generation_config.json"), vocabulary)
        sound = source.config("preprocessor_config.json", optional=True)
        sound.require(sampling_rate=RATE, n_fft=WINDOW, hop_length=HOP, feature_size=self._bins)
        sound.require(chunk_length=self.window / RATE, n_samples=self.window, dither=0)
        sound.require(nb_max_frames=self._frames, padding_side="right", padding_value=0)
        sound.harmless("feature_extractor_type", "processor_class", "return_attention_mask")
        sound.harmless("mel_filters")  # transformers computes them afresh too
        sound.finish()

    def _adapt(self, state: State) -> State:
        state = rename(state, lambda name: name.removeprefix("model."))
        if (head := state.pop("proj_out.weight", None)) is not None:
            table = state.setdefault("decoder.embed_tokens.weight", head)
            if head.shape != table.shape:
                raise ValueError(f"Whisper: proj_out.weight is {head.shape}, not {table.shape}")
            device = self.decoder.embed_tokens.weight.device
            if head is not table and differ(head.to(device), table.to(device)):
                raise ValueError(
                    "Whisper: proj_out.weight differs from embed_tokens.weight, to which it is tied"
                )
        return state
