"""Tiny language models with random weights, saved as transformers saves them."""

import json

import tokenizers
import torch
import transformers

from tinygrad.models.generating.requests import Request

VOCABULARY, CONTEXT, END = 260, 96, 257
SPECIAL = ["<start>", "<end>"]  # these follow the 256 bytes
TEMPLATE = (
    "{% for m in messages %}<start>{{ m.role[0] }}{{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}<start>a{% endif %}"
)
_COMMON = {"vocab_size": VOCABULARY, "bos_token_id": None, "eos_token_id": None}
_LLAMA = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": CONTEXT,
}
SIZES = {
    "llama": _LLAMA,
    "qwen2": _LLAMA,
    "mistral": _LLAMA,
    "qwen3": _LLAMA | {"head_dim": 12},
    "gemma3_text": _LLAMA | {"head_dim": 12},
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": CONTEXT},
}


def save(folder, family="llama", shard_size="1GB", **options):
    """Gives the reference. Its weights are large, so that every part bears on the output."""
    config = transformers.AutoConfig.for_model(family, **(_COMMON | SIZES[family] | options))
    torch.manual_seed(0)
    reference = transformers.AutoModelForCausalLM.from_config(config).eval()
    with torch.no_grad():
        for parameter in reference.parameters():
            parameter.add_(0.3 * torch.randn_like(parameter))
    reference.save_pretrained(folder, max_shard_size=shard_size)
    return reference


def byte_tokenizer():
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    ids = {character: number for number, character in enumerate(alphabet)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ids, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL)
    return tokenizer


def save_tokenizer(folder, template=TEMPLATE):
    byte_tokenizer().save(str(folder / "tokenizer.json"))
    options = {"chat_template": template, "eos_token": {"content": "<end>"}}
    (folder / "tokenizer_config.json").write_text(json.dumps(options))


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def greedy(reference, prompt, count):
    tokens = reference.generate(torch.tensor([prompt]), max_new_tokens=count, do_sample=False)
    return tokens[0, len(prompt) :].tolist()


def script(monkeypatch, tokens):
    """Makes each reply say `tokens`, of which one may be an exception to raise."""

    def choose(request, *_):
        if not isinstance(token := tokens[len(request.new)], int):
            raise token
        request.limit = min(len(tokens), request.limit or len(tokens))
        return token

    monkeypatch.setattr(Request, "_choose", choose)
