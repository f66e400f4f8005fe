"""Tiny random models of transformers, written as GGUF files, against the models themselves."""

import gguf
import numpy as np
import pytest
import tokenizers
import torch
import transformers

from tinygrad import Context, dtypes, nn
from tinygrad.models import Chat, from_pretrained, load_tokenizer
from tinygrad.models.tokenizing.gguf_tokenizer import read_gguf_template, read_gguf_tokenizer

Types = gguf.GGMLQuantizationType
IDS = [3, 41, 7, 7, 290, 18, 100, 2, 55]
LLAMA3_ROPE = {
    "rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "low_freq_factor": 1.0,
    "high_freq_factor": 4.0, "original_max_position_embeddings": 16,
}  # fmt: skip
YARN = {
    "rope_type": "yarn", "rope_theta": 500.0, "factor": 4.0, "original_max_position_embeddings": 16,
}  # fmt: skip


@pytest.fixture(autouse=True)
def interpreter():
    with Context(DEV="NUMPY"):
        yield


def twin_of(architecture, **options):
    torch.manual_seed(0)
    if architecture != "gpt2":
        rope = {"rope_type": "default", "rope_theta": 500.0}
        options = {
            "intermediate_size": 96,
            "num_key_value_heads": 2,
            "rope_parameters": rope,
        } | options
    config = transformers.AutoConfig.for_model(
        architecture, vocab_size=300, hidden_size=64, num_attention_heads=4, bos_token_id=0,
        eos_token_id=1, max_position_embeddings=64, **{"num_hidden_layers": 2} | options,
    )  # fmt: skip
    twin = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for parameter in twin.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    return twin


def architecture_of(twin):
    return twin.config.model_type.removesuffix("_text")


def metadata_of(twin):
    config = twin.config
    own = {
        "context_length": 64,
        "embedding_length": 64,
        "block_count": config.num_hidden_layers,
        "attention.head_count": 4,
    }
    if config.model_type == "gpt2":
        own |= {"feed_forward_length": 256, "attention.layer_norm_epsilon": 1e-5}
    else:
        own |= {
            "feed_forward_length": 96,
            "attention.head_count_kv": 2,
            "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
            "rope.freq_base": 500.0,
        }
    return {f"{architecture_of(twin)}.{key}": value for key, value in own.items()}


def tensors_of(twin, kind):
    """As llama.cpp lays them out. The twin's weights are rounded to what the file will hold."""
    architecture, tensors = architecture_of(twin), {}
    names = gguf.get_tensor_name_map(
        gguf.MODEL_ARCH[architecture.upper()], twin.config.num_hidden_layers
    )
    for name, parameter in twin.named_parameters():
        values, own = parameter.numpy(), Types[kind if parameter.ndim == 2 else "F32"]
        if architecture == "gpt2" and ".c_" in name:
            values = values.T
        stored = gguf.quantize(values.copy(), own)
        values[...] = gguf.dequantize(stored, own)
        if architecture == "llama" and ("q_proj" in name or "k_proj" in name):
            heads = np.arange(len(stored)).reshape(-1, twin.config.head_dim)
            first, second = np.split(heads, 2, axis=1)
            stored = stored[np.stack([first, second], axis=2).ravel()]
        if architecture == "gemma3" and name.endswith("norm.weight"):
            stored = stored + 1
        tensors[names.get_name(name, (".weight", ".bias"))] = stored, own
    return tensors


def write(path, architecture, metadata, tensors):
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in metadata.items():
        if value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, (array, kind) in tensors.items():
        writer.add_tensor(name, array, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def convert(folder, twin, kind="Q8_0", metadata=(), tensors=()):
    tensors = {k: v for k, v in (tensors_of(twin, kind) | dict(tensors)).items() if v is not None}
    metadata = metadata_of(twin) | dict(metadata)
    return write(folder / "x.gguf", architecture_of(twin), metadata, tensors)


def assert_same_logits(model, twin):
    found, expected = model([IDS]).numpy(), twin(torch.tensor([IDS])).logits.numpy()
    assert np.linalg.norm(found - expected) < 1e-5 * np.linalg.norm(expected)


def greedy(twin, prompt, count):
    ids = list(prompt)
    for _ in range(count):
        ids.append(int(twin(torch.tensor([ids])).logits[0, -1].argmax()))
    return ids[len(prompt) :]


@pytest.mark.parametrize("kind", ["F32", "F16", "Q8_0", "Q4_0"])
@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize("architecture", ["llama", "qwen2", "gpt2"])
def test_logits_match_transformers(tmp_path, architecture, is_tied, kind):
    twin = twin_of(architecture, tie_word_embeddings=is_tied)
    assert_same_logits(from_pretrained(convert(tmp_path, twin, kind)), twin)


@pytest.mark.parametrize(
    ("options", "keys"),
    [
        ({"attention_bias": True, "mlp_bias": True}, {}),
        ({"head_dim": 8}, {"attention.key_length": 8, "rope.dimension_count": 8}),
        (
            {"rope_parameters": {"rope_type": "linear", "rope_theta": 500.0, "factor": 2.0}},
            {"rope.scaling.type": "linear", "rope.scaling.factor": 2.0},
        ),
        (
            {"rope_parameters": YARN},
            {
                "rope.scaling.type": "yarn",
                "rope.scaling.factor": 4.0,
                "rope.scaling.original_context_length": 16,
            },
        ),
    ],
)
def test_llamas_options_are_followed(tmp_path, options, keys):
    twin, metadata = twin_of("llama", **options), {f"llama.{k}": v for k, v in keys.items()}
    assert_same_logits(from_pretrained(convert(tmp_path, twin, metadata=metadata)), twin)


@pytest.mark.parametrize("kind", ["F32", "Q5_1"])
def test_qwen3_matches_transformers(tmp_path, kind):
    twin = twin_of("qwen3", head_dim=32)
    path = convert(tmp_path, twin, kind, {"qwen3.attention.key_length": 32})
    assert_same_logits(from_pretrained(path), twin)


@pytest.mark.parametrize("kind", ["F32", "Q4_1"])
def test_gemma3_matches_transformers(tmp_path, kind):
    """Only the sixth layer sees the whole context, and only its positions are scaled."""
    rope = {
        "full_attention": {"rope_type": "linear", "rope_theta": 500.0, "factor": 8.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 10_000.0},
    }
    twin = twin_of(
        "gemma3_text", num_hidden_layers=7, head_dim=32, query_pre_attn_scalar=32,
        sliding_window=4, rope_parameters=rope,
    )  # fmt: skip
    keys = {
        "attention.key_length": 32, "attention.sliding_window": 4, "rope.scaling.type": "linear",
        "rope.scaling.factor": 8.0,
    }  # fmt: skip
    path = convert(tmp_path, twin, kind, {f"gemma3.{k}": v for k, v in keys.items()})
    assert_same_logits(from_pretrained(path), twin)


def test_llama_3s_frequencies_come_from_a_tensor(tmp_path):
    twin = twin_of("llama", rope_parameters=LLAMA3_ROPE)
    divisors = twin_of("llama").model.rotary_emb.inv_freq / twin.model.rotary_emb.inv_freq
    path = convert(tmp_path, twin, tensors={"rope_freqs.weight": (divisors.numpy(), None)})
    assert_same_logits(from_pretrained(path), twin)


@pytest.mark.slow
def test_generating_matches_transformers_and_leaves_the_weights_packed(tmp_path):
    twin = twin_of("llama", tie_word_embeddings=True)
    model = from_pretrained(path := convert(tmp_path, twin, "Q4_0"), device="CPU")
    assert list(model.generate(IDS, 10)) == greedy(twin, IDS, 10)
    parameters = nn.state.get_parameters(model)
    assert {tensor.device for tensor in parameters} == {"CPU"}
    assert sum(tensor.nbytes() for tensor in parameters) < 1.12 * path.stat().st_size


def test_dtype_is_for_the_tensors_that_are_not_quantised(tmp_path):
    model = from_pretrained(convert(tmp_path, twin_of("qwen2")), dtype="float16")
    layer = model.layers[0].self_attn.q_proj
    assert (layer.weight.kind, layer.bias.dtype) == ("Q8_0", dtypes.float16)


@pytest.mark.parametrize(
    ("metadata", "problem"),
    [
        ({"general.type": "adapter"}, "general.type='adapter'"),
        ({"split.count": 3}, "merge the parts"),
        ({"llama.expert_count": 8}, "expert_count=8"),
        ({"llama.attention.sliding_window": 4}, "unsupported options: attention.sliding_window"),
        ({"llama.rope.dimension_count": 8}, "dimension_count=8"),
        ({"llama.rope.scaling.type": "longrope"}, "'longrope'"),
        ({"llama.vocab_size": 301}, "vocab_size=301"),
        ({"llama.block_count": 2**30}, "only 21 tensors"),
        ({"llama.attention.key_length": 2**30}, "no tensor in the file is that large"),
        ({"llama.attention.head_count_kv": [2, 2]}, "head_count_kv=.2, 2."),
        ({"llama.embedding_length": None}, "embedding_length is missing"),
    ],
)
def test_an_unsupported_option_is_refused(tmp_path, metadata, problem):
    with pytest.raises(ValueError, match=problem):
        from_pretrained(convert(tmp_path, twin_of("llama"), metadata=metadata))


def test_another_architecture_is_refused_by_name(tmp_path):
    with pytest.raises(ValueError, match="architecture='mamba' is not supported"):
        from_pretrained(write(tmp_path / "x.gguf", "mamba", {}, {}))


def test_tensors_that_do_not_fit_are_listed_together(tmp_path):
    small = np.zeros((3, 34), np.uint8), Types.Q8_0
    changes = {"blk.1.ffn_up.weight": None, "blk.0.attn_q.weight": small, "norm.weight": small}
    problems = (
        r"missing: layers.1.mlp.up_proj.weight\n.*q_proj.weight is \(3, 32\).*\n.*'norm.weight'"
    )
    with pytest.raises(ValueError, match=problems):
        from_pretrained(convert(tmp_path, twin_of("llama"), tensors=changes))


@pytest.mark.parametrize("divisors", [np.ones(7, np.float32), np.zeros(8, np.float32)])
def test_impossible_frequencies_are_refused(tmp_path, divisors):
    path = convert(tmp_path, twin_of("llama"), tensors={"rope_freqs.weight": (divisors, None)})
    with pytest.raises(ValueError, match="8 numbers above 0"):
        from_pretrained(path)


# Tokenizers

BYTES = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
MERGES = ["1 2", "12 3", "123 4", "Ġ a", "' S", "Ċ Ċ", ". ĊĊ", "( a", "Ġ 1"]
ORDINARY = [*BYTES, *(merge.replace(" ", "") for merge in MERGES), "whole"]
TOKENS = ["<s>", "</s>", "<|im_end|>", "<my tool>", *ORDINARY]
UNUSED = [f"[PAD{number}]" for number in range(len(TOKENS), 300)]
TEMPLATE = "{{ bos_token }}{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}"


def vocabulary(**changes):
    keys = {
        "model": "gpt2", "pre": "gpt-2", "tokens": TOKENS + UNUSED, "merges": MERGES,
        "token_type": [3, 3, 3, 4] + [1] * len(ORDINARY) + [5] * len(UNUSED),
        "bos_token_id": 0, "eos_token_id": 1,
    }  # fmt: skip
    return {f"tokenizer.ggml.{key}": value for key, value in (keys | changes).items()}


def tokenizer_with(folder, **changes):
    return read_gguf_tokenizer(write(folder / "x.gguf", "llama", vocabulary(**changes), {}))


@pytest.mark.parametrize(
    ("style", "expected"),
    [
        ("gpt-2", "w h o l e ( a ' S Ġ1 Ġa 1234 . ĊĊ"),
        ("smollm", "w h o l e ( a ' S Ġ 1 Ġa 1 2 3 4 . ĊĊ"),
        ("qwen2", "w h o l e (a 'S Ġ 1 Ġa 1 2 3 4 .ĊĊ"),
        ("llama-bpe", "<s> whole (a 'S Ġ 1 Ġa 123 4 .ĊĊ"),
    ],
)
def test_text_is_cut_as_the_named_pre_tokenizer_cuts_it(tmp_path, style, expected):
    tokenizer = tokenizer_with(tmp_path, pre=style)
    assert tokenizer.encode("whole(a'S 1 a1234.\n\n").tokens == expected.split()
    assert tokenizer.decode(tokenizer.encode("日本 😀\t").ids) == "日本 😀\t"


@pytest.mark.parametrize("style", ["gpt-2", "qwen2"])
def test_ids_match_those_of_transformers(tmp_path, style):
    twin = {"gpt-2": transformers.GPT2Tokenizer, "qwen2": transformers.Qwen2Tokenizer}[style](
        vocab={token: number for number, token in enumerate(TOKENS)},
        merges=[tuple(merge.split()) for merge in MERGES],
    )
    text = "cafe\u0301 IT'S  (a 12345.\n\n a\r\n"
    assert tokenizer_with(tmp_path, pre=style).encode(text).ids == twin.encode(text)


def test_added_tokens_stay_whole_and_only_control_tokens_are_hidden(tmp_path):
    tokenizer = tokenizer_with(tmp_path, add_bos_token=True, add_eos_token=True)
    assert tokenizer.encode("<my tool><|im_end|>").ids == [0, 3, 2, 1]
    assert tokenizer.decode([0, 3, 2, 1]) == "<my tool>"


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"model": "t5"}, "model='t5' is not supported"),
        ({"pre": "tekken"}, "pre='tekken' is not supported"),
        ({"pre": None}, "pre is missing"),
        ({"add_space_prefix": True}, "add_space_prefix"),
        ({"merges": ["a b"]}, "merge 'a b'"),
        ({"merges": [1]}, "merges should be a list of str"),
        ({"token_type": [1]}, "types for 1"),
        ({"tokens": [*TOKENS, *UNUSED[1:], "a"]}, "'a' appears twice"),
        ({"add_eos_token": True, "eos_token_id": 300}, "an id below 300"),
    ],
)
def test_an_unsupported_tokenizer_is_refused(tmp_path, changes, problem):
    with pytest.raises(ValueError, match=problem):
        tokenizer_with(tmp_path, **changes)


def test_the_template_and_the_ends_of_a_turn_come_from_the_file(tmp_path):
    twin = twin_of("llama")
    assert read_gguf_template(convert(tmp_path, twin, metadata=vocabulary())) is None
    path = convert(tmp_path, twin, metadata=vocabulary() | {"tokenizer.chat_template": TEMPLATE})
    assert read_gguf_template(path).render([{"content": "hi"}]) == "<s>hi<|im_end|>"
    assert from_pretrained(path).eos_token_ids == (1, 2)


@pytest.mark.parametrize("end", ["<|endoftext|>", "<|end_of_text|>", "<end_of_turn>", "<|end|>"])
def test_it_stops_at_the_spellings_that_llama_cpp_stops_at(tmp_path, end):
    twin, tokens = twin_of("llama"), [f"t{number}" for number in range(300)]
    said = greedy(twin, IDS, 5)
    tokens[said[2]] = end
    path = convert(tmp_path, twin, "F32", vocabulary(tokens=tokens, fim_sep_token_id=299))
    model = from_pretrained(path)
    assert model.eos_token_ids == (1, 299, said[2])
    assert list(model.generate(IDS, 5)) == said[: said.index(said[2]) + 1]


def test_the_files_settings_for_sampling_are_applied_or_refused(tmp_path):
    def generate(**settings):
        metadata = {f"general.sampling.{name}": value for name, value in settings.items()}
        return list(
            from_pretrained(convert(tmp_path, twin, metadata=metadata)).generate(IDS, 6, None)
        )

    twin = twin_of("llama")
    assert generate(temp=9.0, top_k=1, mirostat=0) == greedy(twin, IDS, 6) != generate(temp=9.0)
    with pytest.raises(ValueError, match=r"general\.sampling\.penalty_repeat=1\.5"):
        generate(penalty_repeat=1.5)


def test_a_chat_needs_only_the_file(tmp_path):
    twin = twin_of("llama")
    path = convert(tmp_path, twin, metadata=vocabulary() | {"tokenizer.chat_template": TEMPLATE})
    expected = load_tokenizer(path).decode(greedy(twin, [0, TOKENS.index("123"), 2], 6))
    assert "".join(Chat(path).reply("123", max_new_tokens=6)) == expected != ""
