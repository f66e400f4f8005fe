"""T5 (Raffel et al., 2020) and FLAN-T5: an encoder reads one text, and a decoder writes another."""

from __future__ import annotations

import math
from collections.abc import Generator
from typing import Any

from tinygrad import Tensor, TinyJit, Variable, nn
from tinygrad.errors import ShapeError
from tinygrad.helpers import round_up
from tinygrad.models.config import Config
from tinygrad.models.generating.generator import TextGenerator
from tinygrad.models.generating.requests import INFERRING, Request
from tinygrad.models.generating.sampling import with_likeliest
from tinygrad.models.layers.attention import split_heads
from tinygrad.models.layers.cache import Pair, new_cache
from tinygrad.models.layers.inputs import as_tensor, token_ids
from tinygrad.models.layers.relative import relative_bias
from tinygrad.models.source import Source
from tinygrad.models.weights import State, inverse, rename, translated

PADDED_LENGTH = 32  # prompts are padded to a multiple, so that few lengths need a trace


def _names(stack: str, parts: dict[str, str]) -> dict[str, str]:
    """Ours and theirs."""
    names = {f"{stack}.bias": f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias"}
    for number, (part, theirs) in enumerate(parts.items()):
        start, own = f"{stack}.block.{{}}.layer.{number}", f"{stack}.layers.{{}}.{part}"
        names |= {
            f"{own}.{x}": f"{start}.{theirs}.{x}" for x in (*"qkvo", "wi", "wi_0", "wi_1", "wo")
        }
        names[f"{own}.norm"] = f"{start}.layer_norm"
    return names | {f"{stack}.norm": f"{stack}.final_layer_norm"}


NAMES = _names("encoder", {"attention": "SelfAttention", "mlp": "DenseReluDense"})
NAMES |= _names(
    "decoder", {"attention": "SelfAttention", "cross": "EncDecAttention", "mlp": "DenseReluDense"}
)


class Attention:
    def __init__(self, config: Config, width: int, eps: float, dropout: float) -> None:
        self.head_width, self.dropout = config.count("d_kv", 64), dropout
        inner = config.count("num_heads", 8) * self.head_width
        self.norm = nn.RMSNorm(width, eps)
        self.q, self.k, self.v = (nn.Linear(width, inner, bias=False) for _ in "qkv")
        self.o = nn.Linear(inner, width, bias=False)

    def keys_and_values(self, x: Tensor) -> Pair:
        return split_heads(self.k(x), self.head_width), split_heads(self.v(x), self.head_width)

    def __call__(self, normed: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
        """T5 does not divide its scores by the root of the width."""
        queries = split_heads(self.q(normed) * self.head_width**0.5, self.head_width)
        mixed = queries.scaled_dot_product_attention(keys, values, bias, self.dropout)
        return self.o(mixed.transpose(1, 2).flatten(2)).dropout(self.dropout)


class MLP:
    def __init__(self, config: Config, width: int, eps: float, dropout: float) -> None:
        self.is_gated = config.choice("feed_forward_proj", ("relu", "gated-gelu"), "relu") != "relu"
        config.require(
            is_gated_act=self.is_gated, dense_act_fn="gelu_new" if self.is_gated else "relu"
        )
        inner, self.dropout, self.norm = config.count("d_ff", 2048), dropout, nn.RMSNorm(width, eps)
        if self.is_gated:
            self.wi_0, self.wi_1 = (nn.Linear(width, inner, bias=False) for _ in range(2))
        else:
            self.wi = nn.Linear(width, inner, bias=False)
        self.wo = nn.Linear(inner, width, bias=False)

    def __call__(self, x: Tensor) -> Tensor:
        x = self.norm(x)
        hidden = self.wi_0(x).gelu("tanh") * self.wi_1(x) if self.is_gated else self.wi(x).relu()
        return self.wo(hidden.dropout(self.dropout)).dropout(self.dropout)


class Layer:
    def __init__(self, is_decoder: bool, *options: Any) -> None:
        self.attention = Attention(*options)
        self.cross: Any = Attention(*options) if is_decoder else None
        self.mlp = MLP(*options)


class Stack:
    def __init__(self, config: Config, depth: int, is_decoder: bool) -> None:
        width, eps = config.count("d_model", 512), config.number("layer_norm_epsilon", 1e-6)
        self.dropout, self.is_decoder = config.probability("dropout_rate", 0.1), is_decoder
        buckets, self.farthest = (
            config.count("relative_attention_num_buckets", 32),
            config.count("relative_attention_max_distance", 128),
        )
        if not 4 <= buckets < 2 * self.farthest <= 1 << 20:
            config.refuse("relative_attention_num_buckets", "it does not fit the largest distance")
        self.bias = nn.Embedding(buckets, config.count("num_heads", 8))
        self.layers = [Layer(is_decoder, config, width, eps, self.dropout) for _ in range(depth)]
        self.norm = nn.RMSNorm(width, eps)

    def __call__(
        self,
        x: Tensor,
        mask: Tensor | None,
        heard: list[Pair] | None = None,
        cache: list[Pair] | None = None,
        at: int = 0,
    ) -> Tensor:
        """`mask` is the encoder's. A decoder gets each layer's keys and values of that text."""
        end, x = at + x.shape[1], x.float().dropout(self.dropout)
        places = Tensor.arange(x.shape[1], device=x.device) + at
        bias = relative_bias(
            self.bias.weight, places, end, self.farthest, not self.is_decoder
        ).float()
        seen = (
            places.unsqueeze(1) >= Tensor.arange(end, device=x.device) if self.is_decoder else mask
        )
        bias = (bias if seen is None else seen.where(bias, -math.inf)).contiguous()
        for number, layer in enumerate(self.layers):
            keys, values = layer.attention.keys_and_values(normed := layer.attention.norm(x))
            if cache is not None:
                for kept, new in zip(cache[number], (keys, values), strict=True):
                    kept[:, :, at:end] = new.transpose(0, 1)
                keys, values = (kept[:, :, :end].transpose(0, 1) for kept in cache[number])
            x = x + layer.attention(normed, keys, values, bias)
            if heard is not None:
                x = x + layer.cross(layer.cross.norm(x), *heard[number], mask)
            x = x + layer.mlp(x)
        return self.norm(x).dropout(self.dropout)


class T5(TextGenerator):
    """`context_length` bounds the tokens that `generate` writes. A prompt may have any length."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        config.architecture("T5ForConditionalGeneration", "T5WithLMHeadModel")
        config.require(is_encoder_decoder=True, is_decoder=False)
        config.harmless("initializer_factor", "classifier_dropout")
        self.context_length, depth = config.count("n_positions", 512), config.count("num_layers", 6)
        self.start_token_id = config.values["decoder_start_token_id"] = self._start_token(config, 0)
        self.shared = nn.Embedding(self.vocab_size, config.count("d_model", 512))
        self.encoder = Stack(config, depth, is_decoder=False)
        self.decoder = Stack(config, config.count("num_decoder_layers", depth), is_decoder=True)
        self.lm_head = nn.Linear(self.shared.embed_size, self.vocab_size, bias=False)
        if is_tied := config.flag("tie_word_embeddings", True):
            self.lm_head.weight = self.shared.weight
        self._is_scaled = config.values["scale_decoder_outputs"] = config.flag(
            "scale_decoder_outputs", is_tied
        )

    def __call__(self, ids: Any, attention_mask: Any = None, *, decoder_input_ids: Any) -> Tensor:
        """Logits, (batch, length, vocabulary), of what follows each of `decoder_input_ids`.

        Those start with `start_token_id`. The mask is 0 at the padding of `ids`.
        """
        ids, mask = self._checked(ids, attention_mask)
        written = token_ids("T5", decoder_input_ids, self.shared, None, self.shared.weight)
        if written.shape[0] != ids.shape[0]:
            raise ShapeError(f"T5: {written.shape[0]} answers do not match {ids.shape[0]} texts")
        return self._decode(written, mask, self._listen(ids, mask))

    def encode(self, ids: Any, attention_mask: Any = None) -> Tensor:
        """The encoder's hidden states, (batch, length, width)."""
        ids, mask = self._checked(ids, attention_mask)
        return self.encoder(self.shared(ids), mask)

    def _checked(self, ids: Any, mask: Any) -> tuple[Tensor, Tensor | None]:
        ids = token_ids("T5", ids, self.shared, None, self.shared.weight)
        if mask is not None and (mask := as_tensor(mask, ids)).shape != ids.shape:
            raise ShapeError(f"T5: attention_mask has shape {mask.shape}, but the ids {ids.shape}")
        return ids, None if mask is None else mask.bool()[:, None, None]

    def _listen(self, ids: Tensor, mask: Tensor | None) -> list[Pair]:
        states = self.encoder(self.shared(ids), mask)
        pairs = (layer.cross.keys_and_values(states) for layer in self.decoder.layers)
        return [(keys.contiguous(), values.contiguous()) for keys, values in pairs]

    def _decode(self, ids: Tensor, mask: Tensor | None, *memory: Any) -> Tensor:
        x = self.decoder(self.shared(ids), mask, *memory)
        return self.lm_head(x * x.shape[-1] ** -0.5 if self._is_scaled else x)

    _hear = TinyJit(_listen)

    @TinyJit
    def _step(self, ids: Tensor, mask: Tensor, *memory: Any) -> tuple[Tensor, Tensor]:
        return with_likeliest(self._decode(ids, mask, *memory))

    def _context(self) -> int:
        return self.context_length

    def _check_length(self, length: int) -> None:
        """Its positions are relative."""

    def _first_tokens(self, prompt: list[int]) -> list[int]:
        return [self.start_token_id]

    def _run(self, requests: list[Request], batch_size: int) -> Generator[Request, None, None]:
        device, attention = self.shared.weight.device, self.decoder.layers[0].attention
        position = Variable("position", 0, self.context_length - 1)
        for first in range(0, len(requests), batch_size):
            batch = requests[first : first + batch_size]
            length = round_up(max(len(x.prompt) for x in batch), PADDED_LENGTH)
            ids = Tensor(
                [x.prompt + [0] * (length - len(x.prompt)) for x in batch], device, "int32"
            )
            mask = Tensor([[[[at < len(x.prompt) for at in range(length)]]] for x in batch], device)
            heard = INFERRING._run(self._hear, ids, mask)
            heads = self.decoder.bias.embed_size
            shape = (heads, len(batch), self.context_length, attention.head_width)
            cache = new_cache(len(heard), shape, device)
            for at in range(self.context_length):
                if all(request.finish for request in batch):
                    break
                ids = Tensor([request.tokens[-1:] for request in batch], device, "int32")
                logits, likeliest = INFERRING._run(
                    self._step, ids, mask, heard, cache, position.bind(at)
                )
                for row, (request, token) in enumerate(zip(batch, likeliest.tolist(), strict=True)):
                    if not request.finish:
                        request.take(logits, row, token)
                        if not request.finish and at + 1 == self.context_length:
                            request.finish = "context"
                        yield request

    def _read_files(self, source: Source) -> None:
        super()._read_files(source)
        self.start_token_id = self._start_token(self._settings, self.start_token_id)

    def _start_token(self, options: Config, default: int) -> int:
        name = "decoder_start_token_id"
        return options.token_ids(name, [options.get(name, default)], self.vocab_size)[0]

    def _adapt(self, state: State) -> State:
        """Old checkpoints hold a bias for cross-attention, which nothing has ever read."""
        for name in ("encoder.embed_tokens.weight", "decoder.embed_tokens.weight"):
            if name in state:
                state = {"shared.weight": state[name]} | {
                    key: x for key, x in state.items() if key != name
                }
        return translated(rename(state, {}, r"EncDecAttention\.relative"), inverse(NAMES))

    def _export(self, state: State) -> State:
        return translated(state, NAMES)
