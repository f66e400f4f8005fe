"""Llama, Qwen2 and GPT-2 give what transformers gives."""

import numpy as np
import pytest
import tiny_language as tiny
import torch
import transformers
from checkers import missing

from extra import check_models
from extra.check_models import language
from tinygrad import Context, Tensor, nn
from tinygrad.models import from_pretrained
from tinygrad.models.source import Source
from tinygrad.models.weights import read_weights

IDS = np.random.default_rng(0).integers(1, tiny.VOCABULARY, (2, 40))
PROMPT = IDS[0].tolist()  # a whole chunk and a padded one
STRETCHED = {"factor": 4.0, "original_max_position_embeddings": 24, "rope_theta": 100.0}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 3.0, **STRETCHED}
YARN = {"rope_type": "yarn", **STRETCHED}
TUNED_YARN = YARN | {"beta_fast": 2, "beta_slow": 0.25, "truncate": False, "attention_factor": 1.5}
VARIANTS = {
    "llama": {},
    "tied": {"tie_word_embeddings": True, "num_key_value_heads": 4, "rms_norm_eps": 0.1},
    "biases": {"attention_bias": True, "mlp_bias": True, "head_dim": 12, "num_key_value_heads": 1},
    "linear": {"rope_parameters": {"rope_type": "linear", "factor": 3.0}},
    "llama3": {"rope_parameters": LLAMA3},
    "yarn": {"rope_parameters": YARN},
    "tuned-yarn": {"rope_parameters": TUNED_YARN},
    "qwen2": {"family": "qwen2"},
    "gpt2": {"family": "gpt2"},
    "untied-gpt2": {
        "family": "gpt2",
        "tie_word_embeddings": False,
        "activation_function": "gelu",
        "n_inner": 20,
    },
}


@pytest.fixture(autouse=True)
def torch_has_one_thread():
    """Its threads spin between small ops, which is very slow when other tests share the cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def assert_close(found, expected):
    result = check_models.close("values", found.numpy(), expected.detach().numpy())
    assert result.passed, result.description


def assert_matches(model, reference):
    assert_close(model(IDS), reference(torch.tensor(IDS)).logits)
    assert list(model.generate(PROMPT, max_new_tokens=8)) == tiny.greedy(reference, PROMPT, 8)


@pytest.mark.parametrize("variant", VARIANTS)
def test_logits_and_greedy_tokens_match(tmp_path, variant):
    reference = tiny.save(tmp_path, **VARIANTS[variant])
    assert_matches(from_pretrained(tmp_path, device="NUMPY"), reference)


@pytest.mark.parametrize("family", ["qwen2", "gpt2"])
def test_compiled_kernels_match_up_to_the_end_of_the_context(tmp_path, family):
    reference, model = tiny.save(tmp_path, family), from_pretrained(tmp_path, device="CPU")
    assert_matches(model, reference)
    prompt = (PROMPT * 3)[: tiny.CONTEXT - 5]
    assert list(model.generate(prompt)) == tiny.greedy(reference, prompt, 6)


@pytest.mark.sampled(lambda gpu_device: gpu_device == "VULKAN")
def test_a_gpu_generates_the_same_tokens(tmp_path, gpu_device):
    reference = tiny.save(tmp_path, num_hidden_layers=1)
    with Context(DEV="NUMPY"):
        tokens = list(from_pretrained(tmp_path, device=gpu_device).generate(PROMPT, 4))
    assert tokens == tiny.greedy(reference, PROMPT, 4)


def test_rope_options_are_read_in_the_spelling_of_transformers_4(tmp_path):
    reference = tiny.save(tmp_path, rope_parameters=YARN)
    scaling = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 24}
    tiny.edit_config(tmp_path, rope_parameters=None, rope_scaling=scaling, rope_theta=100)
    assert_matches(from_pretrained(tmp_path, device="NUMPY"), reference)


def test_half_weights_are_computed_with_in_float32(tmp_path):
    reference = tiny.save(tmp_path)
    for parameter in reference.parameters():
        parameter.data = parameter.data.bfloat16().float()
    model = from_pretrained(tmp_path, "bfloat16", "NUMPY")
    assert {str(weight.dtype) for weight in nn.state.get_parameters(model)} == {"bfloat16"}
    assert_matches(model, reference)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_the_gradient_of_tied_embeddings_matches(tmp_path, family):
    reference = tiny.save(tmp_path, family, tie_word_embeddings=True)
    reference(torch.tensor(IDS), labels=torch.tensor(IDS)).loss.backward()
    model, ids = from_pretrained(tmp_path, device="NUMPY"), Tensor(IDS, "NUMPY")
    loss = model(ids)[:, :-1].sparse_categorical_crossentropy(ids[:, 1:])
    assert_close(loss.gradient(model.lm_head.weight)[0], reference.lm_head.weight.grad)


@pytest.mark.parametrize("padding", [7, -1, None])
@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize("family", ["llama", "qwen2", "gpt2"])
def test_the_padding_row_gets_the_gradient_of_transformers(tmp_path, family, is_tied, padding):
    tiny.save(tmp_path, family, tie_word_embeddings=is_tied)
    tiny.edit_config(tmp_path, pad_token_id=padding)
    reference, ids = transformers.AutoModelForCausalLM.from_pretrained(tmp_path), [[7, 259, 3, 7]]
    reference(torch.tensor(ids)).logits.square().sum().backward()
    model = from_pretrained(tmp_path, device="NUMPY")
    table = model.wte if family == "gpt2" else model.embed_tokens
    [found] = model(ids).square().sum().gradient(table.weight)
    expected = reference.get_input_embeddings().weight.grad
    assert_close(found, expected)
    assert found.any(axis=1).tolist() == expected.any(dim=1).tolist()


def test_the_check_leaves_the_references_penalties_on(tmp_path):
    tiny.save(tmp_path, max_position_embeddings=320)
    tiny.byte_tokenizer().save(str(tmp_path / "tokenizer.json"))
    settings = '{"no_repeat_ngram_size": 1, "do_sample": true, "eos_token_id": [5, 6, 7]}'
    (tmp_path / "generation_config.json").write_text(settings)
    with Context(DEV="NUMPY"):
        results = list(language.check(str(tmp_path)))
    assert all(result.passed for result in results), results


@pytest.mark.slow
def test_a_real_model_matches():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        read_weights(Source(name))
    except OSError as error:
        missing(f"cannot download a real model: {error}")
    results = list(language.check(name))
    assert [result.passed for result in results] == [True] * 3, results


def test_the_check_fails_what_differs():
    assert not check_models.close("", [1.0, 2.001], [1.0, 2.0]).passed
    assert not check_models.close("", [np.nan], [1.0]).passed
    assert not check_models.close("", [[1.0]], [1.0]).passed
    assert not check_models.identical("", [1, 2], [1, 3]).passed
    assert not check_models.identical("", [1], [1, 3]).passed
