"""Whisper: sound goes in, and text comes out, by greedy decoding of one window at a time."""

from __future__ import annotations

import math
import warnings
from collections.abc import Generator, Iterator
from functools import cached_property
from typing import Any

from tinygrad import Tensor, TinyJit, Variable, no_grad
from tinygrad.errors import ShapeError
from tinygrad.models.config import Config
from tinygrad.models.families.whisper_network import Decoder, Encoder
from tinygrad.models.families.whisper_tokens import SpecialTokens
from tinygrad.models.generating.generation import Generation, adjusted, read_settings, settings_in
from tinygrad.models.generating.sampling import checked_token, choose
from tinygrad.models.layers.cache import Pair
from tinygrad.models.layers.inputs import as_tensor, float_batch, token_ids
from tinygrad.models.media.audio import HOP, RATE, WINDOW, cut_at_pauses, halves, log_mel, resample
from tinygrad.models.saving import Pretrained
from tinygrad.models.source import Source
from tinygrad.models.tokenizing.tokenizer import load_tokenizer
from tinygrad.models.weights import State, rename
from tinygrad.nn.state.loading import differ

# These act only in training, and are not implemented.
REGULARISERS = (
    *("dropout", "activation_dropout", "attention_dropout"),
    *("encoder_layerdrop", "decoder_layerdrop", "apply_spec_augment"),
)
# Their details, and options of other heads.
HARMLESS = (
    *("init_std", "mask_feature_length"),
    *("mask_feature_min_masks", "mask_feature_prob", "mask_time_length", "mask_time_min_masks"),
    *("mask_time_prob", "classifier_proj_size", "use_weighted_layer_sum", "median_filter_width"),
    "num_hidden_layers",
)
SILENCE = 2**-13  # a few steps of 16-bit sound. The model invents words for a window below this
# An eighth of a window that fills the decoder would be 120 tokens a second, which is not speech.
HALVINGS = 3


class Whisper(Pretrained):
    """`transcribe` does it all. `preprocess`, `detect_language` and `generate` are its steps."""

    def __init__(self, config: Config) -> None:
        config.architecture("WhisperForConditionalGeneration")
        config.require(activation_function="gelu", scale_embedding=False)
        config.require(is_encoder_decoder=True, tie_word_embeddings=True)
        config.harmless(*HARMLESS)
        self._legacy = settings_in(config, "forced_decoder_ids")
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
        positions = self.decoder.embed_positions
        ids = token_ids(
            "Whisper", ids, self.decoder.embed_tokens, positions.vocab_size, positions.weight
        )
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
        prompt = self._tokens.prompt(language, task, lambda: self._language(audio))
        return self._stream(audio, prompt, max_new_tokens)

    def _stream(self, audio: list[Pair], prompt: list[int], limit: int | None) -> Iterator[int]:
        # Whisper's max_length does not count the prompt.
        most = self._settings.limit(0) if limit is None else limit
        count = yield from self._greedy(audio, prompt, most)
        if count is not None and count != limit:
            warnings.warn(
                f"Whisper: the text is cut short after {count} tokens. Use transcribe", stacklevel=2
            )

    def transcribe(
        self, samples: Any, rate: int = RATE, language: str | None = None, task: str | None = None
    ) -> Iterator[str]:
        """Yield the text of each window of mono samples, of any length and rate.

        A window with more text than the decoder can hold is halved, and each half yields its own.
        The first window decides the language, unless it is given. `task="translate"` gives English.
        """
        self._tokens.check(language, task)
        tokenizer = self._tokenizer
        with no_grad():
            sound = resample(self._mono(samples), rate).contiguous().realize()
        return (tokenizer.decode(ids).strip() for ids in self._texts(sound, language, task))

    def _texts(self, sound: Tensor, language: str | None, task: str | None) -> Iterator[list[int]]:
        prompt: list[int] = []

        def texts(piece: Tensor, halvings: int) -> Iterator[list[int]]:
            with no_grad():
                if piece.abs().max().item() < SILENCE:
                    return
                audio = self._hear(self.preprocess(piece))
            prompt[:] = prompt or self._tokens.prompt(language, task, lambda: self._language(audio))
            ids = list(self._greedy(audio, prompt))
            if len(prompt) + len(ids) >= self.decoder.embed_positions.vocab_size:
                if halvings and len(piece) > self.window >> HALVINGS:
                    for half in halves(piece):
                        yield from texts(half, halvings - 1)
                    return
                warnings.warn(
                    f"Whisper: the text of {len(piece) / RATE:.1f} s of sound had not ended after "
                    f"{len(ids)} tokens. The model is probably repeating itself",
                    stacklevel=1,
                )
            yield [i for i in ids if i < self._tokens.end]  # those above it are not words

        for window in cut_at_pauses(sound, self.window):
            yield from texts(window, HALVINGS)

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
        if self._tokens.is_english:
            return "en"
        if not codes:
            raise ValueError("Whisper: detecting needs lang_to_id in generation_config.json")
        table = self.decoder.embed_tokens.weight
        bias = [0 if i in codes else -math.inf for i in range(len(table))]
        only = Tensor([bias, [1.0] * len(table)], table.device, "float32")
        return codes[self._next(self._tokens.start, 0, only, audio, self.decoder.new_cache())]

    def _greedy(
        self, audio: list[Pair], prompt: list[int], limit: int | None = None
    ) -> Generator[int, None, int | None]:
        """Returns how many tokens it yielded, unless it came to the end of the text."""
        tokens, end, cache = list(prompt), self._tokens.end, self.decoder.new_cache()
        positions, device = self.decoder.embed_positions.vocab_size, audio[0][0].device
        length = positions if limit is None else min(positions, len(prompt) + limit)
        for at in range(length - 1):
            if at == 0 or at >= len(prompt):
                adjustment = self._settings.adjustment(tokens, len(prompt), [end], device)
            token = self._next(tokens[at], at, adjustment, audio, cache)
            if at + 1 == len(tokens):
                if token == end:
                    return None
                tokens.append(token)
                yield token
        return len(tokens) - len(prompt)

    @no_grad()
    def _next(
        self, token: int, at: int, adjustment: Tensor, audio: list[Pair], cache: list[Pair]
    ) -> int:
        position = Variable("at", 0, self.decoder.embed_positions.vocab_size - 1).bind(at)
        ids = Tensor([[token]], adjustment.device)
        return checked_token(self._step(ids, position, adjustment, audio, cache).item())

    @TinyJit
    def _step(
        self, ids: Tensor, at: Any, adjustment: Tensor, audio: list[Pair], cache: list[Pair]
    ) -> Tensor:
        return choose(adjusted(self.decoder(ids, audio, cache, at).flatten(), adjustment))

    def _read_files(self, source: Source) -> None:
        self._source = source
        vocabulary = self.decoder.embed_tokens.vocab_size
        options = read_settings(source, self._legacy)
        self._tokens = SpecialTokens(options, self._legacy, vocabulary)
        self._settings = Generation(options, vocabulary)
        sound = source.processor("feature_extractor", "audio_processor")
        sound.require(sampling_rate=RATE, n_fft=WINDOW, hop_length=HOP, feature_size=self._bins)
        sound.require(chunk_length=self.window / RATE, n_samples=self.window, dither=0)
        sound.require(nb_max_frames=self._frames, padding_side="right", padding_value=0)
        sound.harmless("feature_extractor_type", "processor_class", "return_attention_mask")
        sound.require(do_normalize=False)
        sound.harmless("mel_filters")  # transformers computes them afresh too
        sound.finish()

    def _adapt(self, state: State) -> State:
        state = rename(state, {r"^model\.": ""})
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

    def _export(self, state: State) -> State:
        return rename(state, {"^": "model."})
