"""Llama and its kin, such as SmolLM2, Mistral and Qwen: from token ids to the next ones' logits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from tinygrad import Tensor, nn
from tinygrad.models.config import Config
from tinygrad.models.generating.language import LanguageModel
from tinygrad.models.layers.attention import split_heads
from tinygrad.models.layers.cache import Whole
from tinygrad.models.layers.rope import Rope, Turn, rotate
from tinygrad.models.weights import State, rename

ARCHITECTURES = {
    "llama": "LlamaForCausalLM",
    "mistral": "MistralForCausalLM",
    "qwen2": "Qwen2ForCausalLM",
    "qwen3": "Qwen3ForCausalLM",
    "gemma3_text": "Gemma3ForCausalLM",
}
_NORMED_HEADS = {"qwen3": 128, "gemma3_text": 256}  # with the usual width of one


class Attention:
    """Several query heads may share one head of keys and values."""

    def __init__(
        self, config: Config, width: int, eps: float, window: int | None, norm: Any
    ) -> None:
        heads, kind = config.count("num_attention_heads"), config.get("model_type")
        self.kv_heads, self.window = config.count("num_key_value_heads", heads), window
        config.values["num_key_value_heads"] = self.kv_heads  # transformers has other defaults
        if heads % self.kv_heads:
            config.refuse("num_key_value_heads", f"it must divide the {heads} heads")
        self.head_width = config.count("head_dim", _NORMED_HEADS.get(kind, width // heads))
        self.dropout = config.probability("attention_dropout", 0.0)
        bias = kind == "qwen2" or config.flag("attention_bias", False)
        self.q_proj = nn.Linear(width, heads * self.head_width, bias)
        self.k_proj = nn.Linear(width, self.kv_heads * self.head_width, bias)
        self.v_proj = nn.Linear(width, self.kv_heads * self.head_width, bias)
        self.o_proj = nn.Linear(heads * self.head_width, width, bias and kind != "qwen2")
        self.q_norm, self.k_norm = (
            norm(self.head_width, eps) if kind in _NORMED_HEADS else None for _ in "qk"
        )
        is_gemma = kind == "gemma3_text"
        self.gain = (
            (self.head_width / config.number("query_pre_attn_scalar", 256)) ** 0.5
            if is_gemma
            else 1
        )

    def __call__(self, x: Tensor, turn: Turn, span: Whole, number: int) -> Tensor:
        query, key, value = (
            split_heads(layer(x), self.head_width)
            for layer in (self.q_proj, self.k_proj, self.v_proj)
        )
        if self.q_norm is not None and self.k_norm is not None:
            query, key = self.q_norm(query), self.k_norm(key)
        query, key = rotate(query if self.gain == 1 else query * self.gain, turn), rotate(key, turn)
        return self.o_proj(span.attend(number, query, key, value, self.window, self.dropout))


class MLP:
    def __init__(self, config: Config, width: int) -> None:
        self.is_gelu = config.get("model_type") == "gemma3_text"
        config.require(
            **{"hidden_activation": "gelu_pytorch_tanh"} if self.is_gelu else {"hidden_act": "silu"}
        )
        inner, bias = config.count("intermediate_size"), config.flag("mlp_bias", False)
        self.gate_proj = nn.Linear(width, inner, bias)
        self.up_proj = nn.Linear(width, inner, bias)
        self.down_proj = nn.Linear(inner, width, bias)

    def __call__(self, x: Tensor) -> Tensor:
        gate = self.gate_proj(x)
        return self.down_proj(
            (gate.gelu("tanh") if self.is_gelu else gate.silu()) * self.up_proj(x)
        )


class Block:
    def __init__(
        self, config: Config, width: int, eps: float, window: int | None, norm: Any
    ) -> None:
        self.input_layernorm = norm(width, eps)
        self.self_attn = Attention(config, width, eps, window, norm)
        self.post_attention_layernorm = norm(width, eps)
        self.mlp = MLP(config, width)

    def __call__(self, x: Tensor, turn: Turn, span: Whole, number: int) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), turn, span, number)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(LanguageModel):
    """The weights have the names that transformers gives them, less the leading `model.`."""

    _block: type[Block] = Block
    _norm: Any = nn.RMSNorm
    _is_tied = False  # by default

    def __init__(self, config: Config) -> None:
        super().__init__(config, config.count("max_position_embeddings"))
        config.architecture(
            ARCHITECTURES[config.get("model_type")], "LlamaForCausalLM", "Qwen2ForCausalLM"
        )
        config.require(rope_interleaved=False, use_mrope=False)
        config.harmless("is_llama_config", "pretraining_tp")  # the second only splits products up
        width, eps = config.count("hidden_size"), config.number("rms_norm_eps", 1e-6)
        self.embed_tokens = nn.Embedding(
            self.vocab_size, width, config.padding_idx(self.vocab_size)
        )
        self.layers = [
            self._block(config, width, eps, window, self._norm) for window in _windows(config)
        ]
        self.norm = self._norm(width, eps)
        self.lm_head = nn.Linear(width, self.vocab_size, bias=False)
        if config.flag("tie_word_embeddings", self._is_tied):
            self.lm_head.weight = self.embed_tokens.weight
        attention = self.layers[0].self_attn
        self._set_up_rope(config, attention.head_width)
        self._cache_shape = (len(self.layers), attention.kv_heads, attention.head_width)

    def _set_up_rope(self, config: Config, width: int) -> None:
        self._rope = Rope(config, width, self.context_length)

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

    def _logits(self, ids: Tensor, span: Whole) -> Tensor:
        x, turn = self.embed_tokens(ids).float(), self._rope(span.positions)
        for number, layer in enumerate(self.layers):
            x = layer(x, turn, span, number)
        return self.lm_head(self.norm(x))

    def _adapt(self, state: State) -> State:
        # Old checkpoints also hold the frequencies, which follow from the config.
        return rename(state, {r"^model\.": ""}, unused=r"\.inv_freq$")

    def _export(self, state: State) -> State:
        return rename(state, {r"^(?!lm_head)": "model."})


def _windows(config: Config) -> list[int | None]:
    """How many of the last tokens each layer sees, if not all."""
    kind, numbers = config.get("model_type"), range(config.count("num_hidden_layers"))
    is_on = kind in ("mistral", "gemma3_text") or config.flag("use_sliding_window", False)
    if kind == "llama":
        config.require(use_sliding_window=False)
    else:
        config.harmless("sliding_window", "max_window_layers")
    is_on = is_on and config.values.get("sliding_window", True) is not None
    if kind == "gemma3_text":
        period = config.count("sliding_window_pattern", 6)
        slides = [is_on and (number + 1) % period != 0 for number in numbers]
    else:
        first = config.get("max_window_layers", 28) if is_on and kind != "mistral" else 0
        if type(first) is not int:
            config.refuse("max_window_layers", "expected a whole number")
        slides = [is_on and number >= first for number in numbers]
    usual = ["sliding_attention" if own else "full_attention" for own in slides]
    types = config.get("layer_types", usual)
    allowed = ["full_attention", *["sliding_attention"] * is_on]
    is_valid = (
        isinstance(types, list) and len(types) == len(usual) and all(x in allowed for x in types)
    )
    if not is_valid or (kind == "mistral" and types != usual):
        config.refuse("layer_types", f"expected one of {allowed} for each layer")
    return [
        config.count("sliding_window", 4096) if x == "sliding_attention" else None for x in types
    ]
