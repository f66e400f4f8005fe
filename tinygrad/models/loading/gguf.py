"""Load a language model from a GGUF file. Its quantised matrices stay quantised.

    llama.block_count = 30       ->   "num_hidden_layers": 30, as in transformers' config
    blk.3.attn_q.weight (Q4_K)   ->   model.layers[3].self_attn.q_proj, a QuantizedLinear

What the metadata leaves unsaid, such as biases and tied embeddings, follows from the tensors.
"""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import Any

from tinygrad import Tensor, nn
from tinygrad.models.config import Config
from tinygrad.models.families import build
from tinygrad.models.weights import State, load_weights, place_of
from tinygrad.nn.quant_formats import FORMATS
from tinygrad.nn.quantized import QuantizedEmbedding, QuantizedLinear, QuantizedWeight
from tinygrad.nn.state.gguf import GGUFFile

# GGUF's names for layers, and ours. {} is the number of a block.
_LLAMA_NAMES = {
    "token_embd": "embed_tokens",
    "blk.{}.attn_norm": "layers.{}.input_layernorm",
    "blk.{}.attn_q": "layers.{}.self_attn.q_proj",
    "blk.{}.attn_k": "layers.{}.self_attn.k_proj",
    "blk.{}.attn_v": "layers.{}.self_attn.v_proj",
    "blk.{}.attn_output": "layers.{}.self_attn.o_proj",
    "blk.{}.attn_q_norm": "layers.{}.self_attn.q_norm",
    "blk.{}.attn_k_norm": "layers.{}.self_attn.k_norm",
    "blk.{}.ffn_norm": "layers.{}.post_attention_layernorm",
    "blk.{}.ffn_gate": "layers.{}.mlp.gate_proj",
    "blk.{}.ffn_up": "layers.{}.mlp.up_proj",
    "blk.{}.ffn_down": "layers.{}.mlp.down_proj",
    "output_norm": "norm",
    "output": "lm_head",
}
_GEMMA_NAMES = _LLAMA_NAMES | {
    "blk.{}.post_attention_norm": "layers.{}.post_attention_layernorm",
    "blk.{}.ffn_norm": "layers.{}.pre_feedforward_layernorm",
    "blk.{}.post_ffw_norm": "layers.{}.post_feedforward_layernorm",
}
_GPT2_NAMES = {
    "token_embd": "wte",
    "position_embd": "wpe",
    "blk.{}.attn_norm": "h.{}.ln_1",
    "blk.{}.attn_qkv": "h.{}.attn.c_attn",
    "blk.{}.attn_output": "h.{}.attn.c_proj",
    "blk.{}.ffn_norm": "h.{}.ln_2",
    "blk.{}.ffn_up": "h.{}.mlp.c_fc",
    "blk.{}.ffn_down": "h.{}.mlp.c_proj",
    "output_norm": "ln_f",
    "output": "lm_head",
}
_ROPE_DIVISORS = "rope_freqs.weight"
_TRANSPOSED = (".c_attn.weight", ".c_proj.weight", ".c_fc.weight")  # (in, out) in our GPT-2
_INTERLEAVED = re.compile(r"blk\.\d+\.attn_[qk]\.(weight|bias)")
# A file names one token of each role at most, so llama.cpp also stops at these, by their spelling.
_END_ROLES = ("eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep")
_ENDS = frozenset({
    "</s>", "<EOT>", "<PAD>", "<REPO>", "<end_of_turn>", "<end_of_utterance>", "<eos>", "<fim-pad>",
    "<fim-repo>", "<fim_pad>", "<reponame>", "<turn|>", "<|call|>", "<|calls|>", "<|end|>",
    "<|end_of_text|>", "<|endoftext|>", "<|eom_id|>", "<|eot_id|>", "<|file_sep|>", "<|fim_pad|>",
    "<|fim_repo|>", "<|flush|>", "<|im_end|>", "<|repo_name|>", "<|return|>", "<|tool_response>",
    "<\uff5cend▁of▁sentence\uff5c>", "[EOS]", "[EOT]", "[PAD]", "_<EOT>",
})  # fmt: skip
# Under general.sampling: what transformers also has, and the value that turns each other step off.
_DRAWS = {"temp": "temperature", "top_k": "top_k", "top_p": "top_p", "min_p": "min_p"}
_OFF = {"penalty_repeat": 1, "mirostat": 0, "xtc_probability": 0}


def load(path: Path, dtype: Any = None, device: str | None = None) -> Any:
    """`dtype` is for the tensors that are not quantised."""
    file = GGUFFile("from_pretrained", path)
    config = config_of(file, str(path))
    model, architecture = build(config), config.get("model_type")
    model._settings = settings_of(file, str(path))
    layer_names = {"gpt2": _GPT2_NAMES, "gemma3_text": _GEMMA_NAMES}.get(architecture, _LLAMA_NAMES)
    names = {name: _our_name(name, layer_names) for name in file.entries}
    if architecture != "gpt2" and names.pop(_ROPE_DIVISORS, None):
        _slow_down(model._rope, file.values(_ROPE_DIVISORS, device), path)
        model._obstacle = f"no config can hold the rotary frequencies of {path}"
    initial = nn.state.get_state_dict(model)

    def in_our_order(name: str, rows: Tensor) -> Tensor:
        is_interleaved = architecture == "llama" and _INTERLEAVED.fullmatch(name)
        return _halves_apart(rows, config.get("head_dim")) if is_interleaved else rows

    state: State = {}
    packed: dict[int, str] = {}  # by the id of the initial weight, which layers may share
    for name, ours in names.items():
        entry = file.entries[name]
        is_transposed = ours.endswith(_TRANSPOSED) and len(entry.shape) == 2
        shape = entry.shape[::-1] if is_transposed else entry.shape
        fits = ours in initial and initial[ours].shape == shape  # if not, load_weights says so
        if fits and entry.kind in FORMATS and len(shape) == 2:
            packed[id(initial[ours])] = name
        elif is_transposed:
            state[ours] = file.values(name, device).T
        else:
            values = file.values(name, device)
            if architecture == "gemma3_text" and name.endswith("norm.weight"):
                values = values - 1  # the file holds the whole scale
            state[ours] = in_our_order(name, values) if fits else values
    # The rest is loaded first, so that a file that does not fit is refused before it is read.
    places = {ours: packed[id(old)] for ours, old in initial.items() if id(old) in packed}
    for ours in places:
        getattr(*_place_of_layer(model, ours)).weight = None
    load_weights(model, state, dtype, device)

    # Repacking needs a second copy of one matrix, so the largest go while memory is emptiest.
    weights = {}
    for name in sorted(packed.values(), key=lambda name: -file.entries[name].nbytes):
        blocks = in_our_order(name, file.stored(name)._to_later(device))
        weights[name] = QuantizedWeight(blocks, file.entries[name].kind)
    for ours, name in places.items():
        _replace_layer(*_place_of_layer(model, ours), weights[name])
    return model


def _our_name(name: str, layer_names: dict[str, str]) -> str:
    """An unknown name is marked, so that it cannot pass for one of ours."""
    layer, _, part = name.rpartition(".")
    numbers = re.findall(r"\d+", layer)
    ours = layer_names.get(re.sub(r"\d+", "{}", layer)) if "{" not in layer else None
    return repr(name) if ours is None else f"{ours.format(*numbers)}.{part}"


def _halves_apart(rows: Tensor, head_width: int) -> Tensor:
    """llama.cpp rotates neighbouring channels of a head, where we pair its two halves."""
    pairs = rows.reshape(-1, head_width // 2, 2, *rows.shape[1:])
    return pairs.transpose(1, 2).reshape(rows.shape)


def _slow_down(rope: Any, divisors: Tensor, path: Path) -> None:
    pairs = len(rope.frequencies)
    values = divisors.tolist() if divisors.shape == (pairs,) else []
    if not values or not all(0 < value < math.inf for value in values):
        raise ValueError(f"{path}: {_ROPE_DIVISORS} must hold {pairs} numbers above 0")
    rope.frequencies = tuple(old / by for old, by in zip(rope.frequencies, values, strict=True))


def _place_of_layer(model: Any, weight_name: str) -> tuple[Any, str]:
    """The object that holds a weight's layer, and the layer's name in it."""
    return place_of(model, weight_name.rpartition(".")[0])


def _replace_layer(owner: Any, attribute: str, weight: QuantizedWeight) -> None:
    layer = getattr(owner, attribute)
    is_table = isinstance(layer, nn.Embedding)
    new = QuantizedEmbedding(weight) if is_table else QuantizedLinear(weight, layer.bias)
    setattr(owner, attribute, new)


class _Options(Config):
    """The keys under the architecture's name."""

    def __init__(self, file: GGUFFile, architecture: str, origin: str) -> None:
        prefix = f"{architecture}."
        own = {k.removeprefix(prefix): v for k, v in file.metadata.items() if k.startswith(prefix)}
        super().__init__(own, f"{origin}: {architecture}")
        shapes = [entry.shape for entry in file.entries.values() if entry.nbytes]
        self.longest_axis = max((size for shape in shapes for size in shape), default=0)

    def size(self, name: str, default: int | None = None) -> int:
        """A count that the tensors bear out, so that a wrong one cannot make a huge model."""
        if (value := self.count(name, default)) > self.longest_axis:
            self.refuse(name, "no tensor in the file is that large")
        return value

    def finish(self) -> None:
        if unknown := [name for name in self.values if name not in self._seen]:
            raise ValueError(f"{self.origin}: unsupported options: {', '.join(unknown)}")


def config_of(file: GGUFFile, origin: str) -> Config:
    general = Config(file.metadata, origin)
    architecture = general.choice(
        "general.architecture", ("gemma3", "gpt2", "llama", "qwen2", "qwen3")
    )
    general.choice("general.type", ["model"], "model")
    if general.get("split.count", 1) not in (0, 1):
        general.refuse("split.count", "merge the parts into one file")
    embedding = file.entries.get("token_embd.weight")
    if embedding is None or len(embedding.shape) != 2:
        raise ValueError(f"{origin} has no matrix named token_embd.weight")

    options = _Options(file, architecture, origin)
    options.require(vocab_size=embedding.shape[0], expert_count=0, expert_used_count=0)
    options.choice("attention.causal", [True], True)
    options.choice("tensor_data_layout", ["Meta AI original pth"], "Meta AI original pth")
    if options.count("block_count") > len(file.entries):
        options.refuse("block_count", f"the file has only {len(file.entries)} tensors")
    values = {
        "model_type": architecture,
        "vocab_size": embedding.shape[0],
        "tie_word_embeddings": "output.weight" not in file.entries,
        "eos_token_id": _end_tokens(general),
        "pad_token_id": general.get("tokenizer.ggml.padding_token_id"),
        **(_gpt2(options) if architecture == "gpt2" else _llama(options)),
    }
    if architecture == "llama":
        values["attention_bias"] = "blk.0.attn_q.bias" in file.entries
        values["mlp_bias"] = "blk.0.ffn_up.bias" in file.entries
    elif architecture == "gemma3":
        values |= _gemma(options, values)
    options.finish()
    return Config(values, origin)


def settings_of(file: GGUFFile, origin: str) -> Config:
    """As generation_config.json would have them. One that is not implemented keeps its name."""
    own = {name: file.metadata.get(f"general.sampling.{name}") for name in (*_DRAWS, *_OFF)}
    values = {theirs: own[name] for name, theirs in _DRAWS.items() if own[name] is not None}
    values["do_sample"] = bool(values) and own["temp"] != 0
    values |= {f"general.sampling.{k}": own[k] for k, off in _OFF.items() if own[k] != off}
    return Config(values, origin)


def _end_tokens(general: Config) -> list[Any]:
    named = [general.get(f"tokenizer.ggml.{role}_token_id") for role in _END_ROLES]
    tokens = general.get("tokenizer.ggml.tokens")
    if isinstance(tokens, list):
        named += [number for number, token in enumerate(tokens) if str(token) in _ENDS]
    return [x for place, x in enumerate(named) if x is not None and x not in named[:place]]


def _gpt2(options: _Options) -> dict[str, Any]:
    heads = options.size("attention.head_count")
    options.choice("attention.head_count_kv", [heads], heads)
    return {
        "n_positions": options.size("context_length"),
        "n_embd": options.size("embedding_length"),
        "n_inner": options.size("feed_forward_length"),
        "n_layer": options.count("block_count"),
        "n_head": heads,
        "layer_norm_epsilon": options.number("attention.layer_norm_epsilon"),
    }


def _llama(options: _Options) -> dict[str, Any]:
    width, heads = options.size("embedding_length"), options.size("attention.head_count")
    head_width = options.size("attention.key_length", width // heads)
    for name in ("attention.value_length", "rope.dimension_count"):
        options.choice(name, [head_width], head_width)
    return {
        "max_position_embeddings": options.count("context_length"),
        "hidden_size": width,
        "intermediate_size": options.size("feed_forward_length"),
        "num_hidden_layers": options.count("block_count"),
        "num_attention_heads": heads,
        "num_key_value_heads": options.size("attention.head_count_kv", heads),
        "head_dim": head_width,
        "rms_norm_eps": options.number("attention.layer_norm_rms_epsilon"),
        "rope_parameters": _rope(options),
    }


def _gemma(options: _Options, values: dict[str, Any]) -> dict[str, Any]:
    """The file does not say how queries are scaled. Only the largest model differs in that."""
    is_largest = values["num_hidden_layers"] == 62
    local = {"rope_theta": options.number("rope.freq_base_swa", 10_000)}
    return {
        "model_type": "gemma3_text",
        "sliding_window": options.count("attention.sliding_window"),
        "final_logit_softcapping": options.get("final_logit_softcapping") or None,
        "query_pre_attn_scalar": values["hidden_size"] // values["num_attention_heads"]
        if is_largest
        else values["head_dim"],
        "rope_parameters": {
            "full_attention": values["rope_parameters"],
            "sliding_attention": local,
        },
    }


def _rope(options: _Options) -> dict[str, Any]:
    """Llama 3's scaling is not here: it comes as the tensor rope_freqs.weight."""
    options.harmless("rope.scaling.finetuned")
    kind = options.choice("rope.scaling.type", ("none", "linear", "yarn"), "linear")
    factor = options.number("rope.scaling.factor", options.number("rope.scale_linear", 1))
    trained = options.count("rope.scaling.original_context_length", options.count("context_length"))
    rope = {
        "rope_theta": options.number("rope.freq_base", 10_000),
        "rope_type": "yarn" if kind == "yarn" else "linear",
        "factor": 1 if kind == "none" else factor,
    }
    if kind == "yarn":
        rope["original_max_position_embeddings"] = trained
        rope["beta_fast"] = options.number("rope.scaling.yarn_beta_fast", 32)
        rope["beta_slow"] = options.number("rope.scaling.yarn_beta_slow", 1)
    return rope
