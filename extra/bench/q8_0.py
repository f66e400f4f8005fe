"""Quantise a Llama of transformers to Q8_0 with the gguf package: as a file, or in place."""

from pathlib import Path
from typing import Any


def round_in_place(model: Any) -> None:
    """Give every matrix the float32 values that it has in the file."""
    import gguf
    import torch

    kind = gguf.GGMLQuantizationType.Q8_0
    for weight in model.parameters():
        if weight.ndim == 2:
            blocks = gguf.quantize(weight.numpy(), kind)
            weight.copy_(torch.from_numpy(gguf.dequantize(blocks, kind)))


def write(model: Any, path: Path) -> None:
    """Only the network is written, with no tokenizer."""
    import gguf

    config, kind = model.config, gguf.GGMLQuantizationType.Q8_0
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        values, their_name = weight.numpy(), names.get_name(name, try_suffixes=(".weight",))
        if "q_proj" in name or "k_proj" in name:  # GGUF interleaves the two halves of each head
            halves = values.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
            values = halves.swapaxes(1, 2).reshape(values.shape)
        if values.ndim == 2:
            writer.add_tensor(their_name, gguf.quantize(values, kind), raw_dtype=kind)
        else:
            writer.add_tensor(their_name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
