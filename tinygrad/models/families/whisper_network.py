"""Whisper's layers (Radford et al., 2022), under the names that transformers gives them.

log-mel features -> Encoder -> audio states;  token ids and audio states -> Decoder -> logits
"""

from __future__ import annotations

from typing import Any

from tinygrad import Tensor, nn
from tinygrad.models.config import Config
from tinygrad.models.layers.attention import Attention, head_count
from tinygrad.models.layers.cache import Pair


class Layer:
    def __init__(self, width: int, heads: int, hidden: int) -> None:
        self.self_attn = Attention(width, heads, key_bias=False)
        self.self_attn_layer_norm, self.final_layer_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.fc1, self.fc2 = nn.Linear(width, hidden), nn.Linear(hidden, width)

    def feed_forward(self, x: Tensor) -> Tensor:
        return x + self.fc2(self.fc1(self.final_layer_norm(x)).gelu("none"))


class EncoderLayer(Layer):
    def __call__(self, x: Tensor) -> Tensor:
        return self.feed_forward(x + self.self_attn(self.self_attn_layer_norm(x)))


class DecoderLayer(Layer):
    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__(width, heads, hidden)
        self.encoder_attn = Attention(width, heads, key_bias=False)
        self.encoder_attn_layer_norm = nn.LayerNorm(width)

    def __call__(self, x: Tensor, audio: Pair, cache: Pair | None, at: Any) -> Tensor:
        normed = self.self_attn_layer_norm(x)
        keys, values = self.self_attn.keys_and_values(normed)
        if cache is not None:
            for kept, new in zip(cache, (keys, values), strict=True):
                kept[:, :, at : at + 1] = new
            keys, values = (kept[:, :, : at + 1] for kept in cache)
        x = x + self.self_attn.attend(normed, keys, values, is_causal=cache is None)
        x = x + self.encoder_attn.attend(self.encoder_attn_layer_norm(x), *audio)
        return self.feed_forward(x)


class Encoder:
    def __init__(self, config: Config, width: int) -> None:
        heads = head_count(config, "encoder_attention_heads", width, 6)
        hidden, depth = config.count("encoder_ffn_dim", 1536), config.count("encoder_layers", 4)
        self.conv1 = nn.Conv1d(config.count("num_mel_bins", 80), width, 3, padding=1)
        self.conv2 = nn.Conv1d(width, width, 3, stride=2, padding=1)
        self.embed_positions = nn.Embedding(config.count("max_source_positions", 1500), width)
        self.layers = [EncoderLayer(width, heads, hidden) for _ in range(depth)]
        self.layer_norm = nn.LayerNorm(width)

    def __call__(self, features: Tensor) -> Tensor:
        x = self.conv2(self.conv1(features).gelu("none")).gelu("none")
        x = x.transpose(1, 2) + self.embed_positions.weight
        return self.layer_norm(x.sequential(self.layers))


class Decoder:
    def __init__(self, config: Config, width: int) -> None:
        self.heads = head_count(config, "decoder_attention_heads", width, 6)
        hidden, depth = config.count("decoder_ffn_dim", 1536), config.count("decoder_layers", 4)
        words = config.count("vocab_size", 51865)
        self.embed_tokens = nn.Embedding(words, width, config.padding_idx(words, 50256))
        self.embed_positions = nn.Embedding(config.count("max_target_positions", 448), width)
        self.layers = [DecoderLayer(width, self.heads, hidden) for _ in range(depth)]
        self.layer_norm = nn.LayerNorm(width)

    def listen(self, states: Tensor) -> list[Pair]:
        """Each layer's keys and values of the audio, which serve every token."""
        pairs = (layer.encoder_attn.keys_and_values(states) for layer in self.layers)
        return [(keys.contiguous(), values.contiguous()) for keys, values in pairs]

    def new_cache(self) -> list[Pair]:
        """Room for each layer's keys and values of one text."""
        table = self.embed_positions.weight
        length, width = table.shape

        def room() -> Tensor:
            shape = (1, self.heads, length, width // self.heads)
            zeros = Tensor.zeros(shape, dtype=table.dtype, device=table.device)
            return zeros.contiguous().realize()

        return [(room(), room()) for _ in self.layers]

    def __call__(
        self, ids: Tensor, audio: list[Pair], cache: list[Pair] | None = None, at: Any = 0
    ) -> Tensor:
        """Logits of a whole text, or with a `cache`, of the one token at position `at`."""
        x = self.embed_tokens(ids) + self.embed_positions.weight[at : at + ids.shape[1]]
        for i, layer in enumerate(self.layers):
            x = layer(x, audio[i], None if cache is None else cache[i], at)
        return self.layer_norm(x) @ self.embed_tokens.weight.transpose()
