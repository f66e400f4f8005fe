"""Llama and its kin, such as SmolLM2 and Qwen2: from token ids to the logits of the next ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from tinygrad import Tensor, nn
from tinygrad.models.config import Config
from tinygrad.models.generating.language import LanguageModel
from tinygrad.models.layers.attention import Cache, attend, split_heads
from tinygrad.models.layers.rope import Rope, Turn, rotate
from tinygrad.models.weights import State, rename


class Attention:
    """Several query heads may share one head of keys and values."""

    def __init__(self, config: Config, width: int) -> None:
        heads = config.count("num_attention_heads")
        self.kv_heads = config.count("num_key_value_heads", heads)
        if heads % self.kv_heads:
            config.refuse("num_key_value_heads", f"it must divide the {heads} heads")
        self.head_width = config.count("head_dim", width // heads)
        self.dropout = config.probability("attention_dropout", 0.0)
        is_qwen = config.get("model_type") == "qwen2"
        bias = is_qwen or config.flag("attention_bias", False)
        self.q_proj = nn.Linear(width, heads * self.head_width, bias)
        self.k_proj = nn.Linear(width, self.kv_heads * self.head_width, bias)
        self.v_proj = nn.Linear(width, self.kv_heads * self.head_width, bias)
        self.o_proj = nn.Linear(heads * self.head_width, width, bias and not is_qwen)

    def __call__(self, x: Tensor, turn: Turn, cache: Cache | None, at: int) -> Tensor:
        query = rotate(split_heads(self.q_proj(x), self.head_width), turn)
        key = rotate(split_heads(self.k_proj(x), self.head_width), turn)
        value = split_heads(self.v_proj(x), self.head_width)
        return self.o_proj(attend(query, key, value, cache, at, self.dropout))


class MLP:
    def __init__(self, config: Config, width: int) -> None:
        config.require(hidden_act="silu")
        inner, bias = config.count("intermediate_size"), config.flag("mlp_bias", False)
        self.gate_proj = nn.Linear(width, inner, bias)
        self.up_proj = nn.Linear(width, inner, bias)
        self.down_proj = nn.Linear(inner, width, bias)

    def __call__(self, x: Tensor) -> Tensor:
        return self.down_proj(self.gate_proj(x).silu() * self.up_proj(x))


class Block:
    def __init__(self, config: Config, width: int, eps: float) -> None:
        self.input_layernorm = nn.RMSNorm(width, eps)
        self.self_attn = Attention(config, width)
        self.post_attention_layernorm = nn.RMSNorm(width, eps)
        self.mlp = MLP(config, width)

    def __call__(self, x: Tensor, turn: Turn, cache: Cache | None, at: int) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), turn, cache, at)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(LanguageModel):
    """The weights have the names that transformers gives them, less the leading `model.`."""

    def __init__(self, config: Config) -> None:
        super().__init__(config, config.count("max_position_embeddings"))
        _refuse_variants(config)
        width, eps = config.count("hidden_size"), config.number("rms_norm_eps", 1e-6)
        self.embed_tokens = nn.Embedding(
            self.vocab_size, width, config.padding_idx(self.vocab_size)
        )
        self.layers = [Block(config, width, eps) for _ in range(config.count("num_hidden_layers"))]
        self.norm = nn.RMSNorm(width, eps)
        self.lm_head = nn.Linear(width, self.vocab_size, bias=False)
        if config.flag("tie_word_embeddings", False):
            self.lm_head.weight = self.embed_tokens.weight
        attention = self.layers[0].self_attn
        self._rope = Rope(config, attention.head_width, self.context_length)
        self._cache_shape = (len(self.layers), attention.kv_heads, attention.head_width)

    def shard_(self, devices: Sequence[str]) -> Self:
        """Split the weights by heads, hidden units and words. A layer costs two all-reduces."""
        groups = self._cache_shape[1]
        for name, weight in nn.state.get_state_dict(self).items():
            path = name.split(".")
            axis = int(not {"o_proj", "down_proj"}.isdisjoint(path))
            is_whole = path[-2].endswith("norm") or axis >= weight.ndim
            is_grouped = "self_attn" in path and groups >= len(devices)
            if not is_whole and is_grouped and weight.shape[axis] % groups == 0:
                # The heads that share their keys stay together, even if the split is then uneven.
                grouped = weight.unflatten(axis, (groups, -1)).shard(devices, axis)
                weight._move_to(grouped.reshape(weight.shape))
            else:
                weight.shard_(devices, None if is_whole else axis)
            weight.realize()
        return self

    def _logits(self, ids: Tensor, caches: Sequence[Cache | None], at: int) -> Tensor:
        x = self.embed_tokens(ids).float()
        turn = self._rope(Tensor.arange(ids.shape[1], device=ids.device) + at)
        for layer, cache in zip(self.layers, caches, strict=True):
            x = layer(x, turn, cache, at)
        return self.lm_head(self.norm(x))

    def _adapt(self, state: State) -> State:
        # Old checkpoints also hold the frequencies, which follow from the config.
        return rename(state, {r"^model\.": ""}, unused=r"\.inv_freq$")


def _refuse_variants(config: Config) -> None:
    config.architecture("LlamaForCausalLM", "Qwen2ForCausalLM")
    config.require(rope_interleaved=False, use_sliding_window=False, use_mrope=False)
    config.require(layer_types=["full_attention"] * config.count("num_hidden_layers"))
    config.harmless("is_llama_config", "pretraining_tp")  # the second only splits products up
    if config.get("model_type") == "qwen2":
        config.harmless("sliding_window", "max_window_layers")  # off without use_sliding_window
