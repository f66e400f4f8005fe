"""Load a language model from a GGUF file. Its quantised matrices stay quantised.

blk.3.attn_q.weight (Q4_K)   ->   model.layers[3].self_attn.q_proj, a QuantizedLinear
"""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import Any

from tinygrad import Tensor, nn
from tinygrad.models.gguf_config import config_of, settings_of
from tinygrad.models.pretrained import build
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
    "blk.{}.ffn_norm": "layers.{}.post_attention_layernorm",
    "blk.{}.ffn_gate": "layers.{}.mlp.gate_proj",
    "blk.{}.ffn_up": "layers.{}.mlp.up_proj",
    "blk.{}.ffn_down": "layers.{}.mlp.down_proj",
    "output_norm": "norm",
    "output": "lm_head",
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


def load(path: Path, dtype: Any = None, device: str | None = None) -> Any:
    """`dtype` is for the tensors that are not quantised."""
    file = GGUFFile("from_pretrained", path)
    config = config_of(file, str(path))
    model, architecture = build(config), config.get("model_type")
    model._settings = settings_of(file, str(path))
    layer_names = _GPT2_NAMES if architecture == "gpt2" else _LLAMA_NAMES
    names = {name: _our_name(name, layer_names) for name in file.entries}
    if architecture != "gpt2" and names.pop(_ROPE_DIVISORS, None):
        _slow_down(model._rope, file.values(_ROPE_DIVISORS, device), path)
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
