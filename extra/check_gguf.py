"""Check GGUF loading on files from llama.cpp's quantiser. It needs llama.cpp's programs on PATH.

    python -m extra.check_gguf FOLDER                # small random models
    python -m extra.check_gguf FOLDER --model NAME   # a Llama with SmolLM's tokenizer

The files stay in FOLDER. Each must give the logits of the same file with its weights unpacked by
the gguf package, and the unquantised one those of transformers and of llama.cpp.
"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from tinygrad.models import from_pretrained, load_tokenizer

MIXES = [
    "Q4_K_M", "Q4_K_S", "Q5_K_M", "Q6_K", "Q3_K_M", "Q2_K", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1",
    "IQ4_NL", "IQ4_XS",
]  # fmt: skip
TEXT = "The capital of France is"
FAMILIES: dict[str, dict[str, Any]] = {
    "llama": {"num_hidden_layers": 2},
    "qwen3": {"num_hidden_layers": 2, "head_dim": 128},
    "gemma3_text": {
        "num_hidden_layers": 7,  # the sixth sees the whole context
        "head_dim": 128,
        "query_pre_attn_scalar": 128,
        "sliding_window": 8,
        "rope_parameters": {
            "full_attention": {"rope_type": "linear", "rope_theta": 1e6, "factor": 8.0},
            "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
        },
    },
}


def write(path: Path, architecture: str, keys: Mapping[str, Any], tensors: Any) -> Path:
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in keys.items():
        if type(value) is int:
            writer.add_uint32(key, value)
        else:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, values in tensors:
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def convert(twin: Any, path: Path, vocabulary: Mapping[str, Any], dtype: str = "float16") -> Path:
    """Write a Llama, a Qwen3 or a Gemma 3 of transformers as llama.cpp lays it out."""
    config = twin.config
    architecture, rope = config.model_type.removesuffix("_text"), config.rope_parameters
    own = {
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.key_length": config.head_dim,
        "attention.value_length": config.head_dim,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
    }
    if architecture == "gemma3":
        own["attention.sliding_window"], rope = config.sliding_window, rope["full_attention"]
    own["rope.freq_base"] = float(rope["rope_theta"])
    if "factor" in rope:
        own |= {"rope.scaling.type": rope["rope_type"], "rope.scaling.factor": rope["factor"]}

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], own["block_count"])
    tensors = []
    for name, weight in twin.named_parameters():
        values = weight.detach().float().numpy()
        if architecture == "llama" and ("q_proj" in name or "k_proj" in name):
            halves = values.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
            values = halves.swapaxes(1, 2).reshape(values.shape)
        if architecture == "gemma3" and name.endswith("norm.weight"):
            values = values + 1
        stored = values.astype(dtype) if values.ndim == 2 else values
        tensors.append((names.get_name(name, (".weight",)), stored))
    keys = {f"{architecture}.{key}": value for key, value in own.items()}
    return write(path, architecture, keys | dict(vocabulary), tensors)


def smollm_vocabulary(tokenizer: Any) -> dict[str, Any]:
    model = json.loads(tokenizer.backend_tokenizer.to_str())["model"]
    added = tokenizer.added_tokens_decoder
    keys = {
        "model": "gpt2",
        "pre": "smollm",
        "tokens": tokenizer.convert_ids_to_tokens(range(len(tokenizer))),
        "token_type": [3 if number in added else 1 for number in range(len(tokenizer))],
        "merges": [" ".join(pair) for pair in model["merges"]],
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        "add_bos_token": False,
    }
    template = {"tokenizer.chat_template": tokenizer.chat_template}
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()} | template


def run(*command: Any) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, check=False)
    if done.returncode:
        raise SystemExit(f"{command[0]} failed:\n{done.stderr.decode(errors='replace')[-2000:]}")
    return done.stdout.decode(errors="replace")


def unpack(path: Path, to: Path) -> set[str]:
    """Write the same model in float32. Gives the types that it had."""
    reader = gguf.GGUFReader(path)
    architecture = reader.fields["general.architecture"].contents()
    keys = {k: x.contents() for k, x in reader.fields.items() if k.startswith(architecture)}
    tensors = ((x.name, gguf.dequantize(x.data, x.tensor_type)) for x in reader.tensors)
    write(to, architecture, keys, tensors)
    return {x.tensor_type.name for x in reader.tensors} - {"F32"}


def logits_of_llama_cpp(path: Path, text: str) -> Any:
    """Of the last token."""
    with tempfile.TemporaryDirectory() as folder:
        exact = "--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"
        saving = "--save-logits", "--logits-output-dir", folder
        run("llama-debug", "-m", path, "-p", text, "-t", 1, "-c", 256, *exact, *saving)
        return np.fromfile(Path(folder, f"llamacpp-{path.stem}.bin"), np.float32)


def compare(label: str, found: Any, expected: Any, bound: float) -> bool:
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    print(f"{'ok ' if error < bound else 'BAD'} {error:.1e} {label}", flush=True)
    return bool(error < bound)


def check(twin: Any, vocabulary: Mapping[str, Any], stem: Path, mixes: list[str]) -> bool:
    import torch

    whole = convert(twin, Path(f"{stem}-F32.gguf"), vocabulary, "float32")
    ids = load_tokenizer(whole).encode(TEXT).ids
    theirs = json.loads(run("llama-tokenize", "-m", whole, "-p", TEXT, "--ids"))
    ours = from_pretrained(whole)([ids]).numpy()
    expected = twin(torch.tensor([ids])).logits.detach().numpy()
    passed = [
        ids == theirs,
        compare(f"{whole.name} and transformers", ours, expected, 1e-4),
        # llama.cpp looks GELU up in a table of float16.
        compare(f"{whole.name} and llama.cpp", ours[0, -1], logits_of_llama_cpp(whole, TEXT), 2e-3),
    ]
    if ids != theirs:
        print(f"BAD ids {ids}, where llama.cpp has {theirs}")
    for mix in mixes:
        if not (path := Path(f"{stem}-{mix}.gguf")).exists():
            run("llama-quantize", whole, path, mix, 1)
        with tempfile.TemporaryDirectory() as folder:
            kinds = unpack(path, unpacked := Path(folder, "x.gguf"))
            expected = from_pretrained(unpacked)([ids]).numpy()
        found = from_pretrained(path)([ids]).numpy()
        passed.append(compare(f"{path.name}: {' '.join(sorted(kinds))}", found, expected, 1e-4))
    return all(passed)


def byte_vocabulary() -> dict[str, Any]:
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    keys = {
        "model": "llama",
        "tokens": tokens,
        "scores": [0.0] * len(tokens),
        "token_type": [2, 3, 3] + [6] * 256,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}


def random_model(family: str, **options: Any) -> Any:
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        family, vocab_size=259, hidden_size=256, intermediate_size=512, num_attention_heads=4,
        num_key_value_heads=2, max_position_embeddings=256, **options,
    )  # fmt: skip
    twin = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for parameter in twin.parameters():
        parameter += (0.05 if parameter.ndim == 2 else 0.2) * torch.randn_like(parameter)
    return twin


def main() -> None:
    import transformers

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", help="a Hugging Face name or a folder")
    parser.add_argument("--mixes", nargs="*", default=MIXES, help="types of llama-quantize")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    if name := arguments.model:
        twin = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
        vocabulary = smollm_vocabulary(transformers.AutoTokenizer.from_pretrained(name))
        passed = [check(twin, vocabulary, arguments.folder / Path(name).name, arguments.mixes)]
    else:
        passed = [
            check(
                random_model(family, **options),
                byte_vocabulary(),
                arguments.folder / family,
                arguments.mixes if family == "llama" else arguments.mixes[:1],
            )
            for family, options in FAMILIES.items()
        ]
    raise SystemExit(not all(passed))


if __name__ == "__main__":
    main()
