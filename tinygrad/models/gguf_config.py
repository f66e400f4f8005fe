"""From a GGUF file's metadata to the config that transformers would have for the same model.

    llama.block_count = 30   ->   "num_hidden_layers": 30

What the metadata leaves unsaid, such as biases and tied embeddings, follows from the tensors.
"""

from __future__ import annotations

from typing import Any

from tinygrad.models.config import Config
from tinygrad.nn.state.gguf import GGUFFile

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
    architecture = general.choice("general.architecture", ("gpt2", "llama", "qwen2"))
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
