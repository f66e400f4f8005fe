"""Generation: its cache, its compiles, its sampling and its arguments."""

import copy
import json
import pickle
import shutil

import numpy as np
import pytest
import tiny_language as tiny
import torch
import transformers

from tinygrad import GlobalCounters, Tensor, is_grad_enabled, nn, no_grad
from tinygrad.models import Chat, from_config, from_pretrained
from tinygrad.models.generating.sampling import chances


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("qwen2")
    return folder, tiny.save(folder, "qwen2", attention_dropout=0.5)


@pytest.fixture
def model(saved):
    return from_pretrained(saved[0], device="CPU")


def test_after_warm_up_nothing_is_traced_or_compiled_and_memory_is_flat(
    model, monkeypatch, keys_asked_for
):
    def run(length, temperature, top_k, top_p):
        prompt = list(range(length))
        assert len(list(model.generate(prompt, 5))) == 5
        assert len(list(model.generate(prompt, 5, temperature, top_k, top_p))) == 5

    for parameter in nn.state.get_parameters(model):
        parameter.requires_grad = True  # any history would then be kept, and show in the memory
    run(3, 0.7, 5, 0.9)
    warm = set(keys_asked_for)
    used = GlobalCounters.mem_used
    monkeypatch.setattr("tinygrad.jit.tinyjit.Attempt", lambda *_: pytest.fail("traced"))
    for length in (1, 2, 17, 32, 33, 34, 65, 90):
        run(length, 1 / length, length, 0.5 + length / 200)
    assert warm and keys_asked_for == warm
    assert GlobalCounters.mem_used <= used


def test_interleaved_generators_do_not_disturb_each_other(saved, model):
    prompts = [[1, 2, 3], [9, 8, 7, 6, 5]]
    pairs = zip(*(model.generate(prompt, 10) for prompt in prompts), strict=True)
    assert np.transpose(list(pairs)).tolist() == [tiny.greedy(saved[1], p, 10) for p in prompts]


def test_a_change_of_weights_is_seen_by_the_next_generator(saved, model):
    prompt, reference = list(range(1, 20)), copy.deepcopy(saved[1])
    before = list(model.generate(prompt, 6))
    with no_grad():
        model.layers[0].self_attn.v_proj.weight *= -1
    reference.model.layers[0].self_attn.v_proj.weight.data *= -1
    assert before != list(model.generate(prompt, 6)) == tiny.greedy(reference, prompt, 6)
    assert list(from_pretrained(saved[0]).generate(prompt, 6)) == before  # the file is as it was


def test_generation_leaves_no_trace_in_the_model_or_the_callers_modes(saved, model):
    names, size = list(nn.state.get_state_dict(model)), len(pickle.dumps(model))
    with Tensor.train():
        seen = [(token, is_grad_enabled(), Tensor.training) for token in model.generate([1, 2], 6)]
    assert seen == [(token, True, True) for token in tiny.greedy(saved[1], [1, 2], 6)]
    assert list(nn.state.get_state_dict(model)) == names
    assert len(pickle.dumps(model)) < size + 1000


def test_it_stops_after_an_end_token_of_the_generation_config(tmp_path):
    tokens = tiny.greedy(tiny.save(tmp_path, "qwen2"), [1, 2], 8)
    (tmp_path / "generation_config.json").write_text(f'{{"eos_token_id": [999, {tokens[3]}]}}')
    model = from_pretrained(tmp_path)
    assert list(model.generate([1, 2], 8)) == tokens[: tokens.index(tokens[3]) + 1]
    assert list(model.generate(Tensor([[1, 2]]), 8, eos_token_ids=())) == tokens
    assert list(model.generate([1, 2], 8, eos_token_ids=tokens[0])) == tokens[:1]
    assert list(model.generate(np.array([1, 2]), 0)) == []


def test_a_full_context_ends_it_with_a_warning(model):
    with pytest.warns(UserWarning, match="context of 96 tokens is full"):
        assert len(list(model.generate([1] * tiny.CONTEXT, 5))) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ids": [1] * 97}, "prompt has 97 tokens, but the model's context holds 96"),
        ({"ids": []}, "at least one token"),
        ({"ids": [[1], [2]]}, "one prompt"),
        ({"ids": [260]}, "ids are 0 to 259, not 260"),
        ({"ids": [1.5]}, "not 1.5"),
        ({"ids": "hello"}, "not text"),
        ({"max_new_tokens": -1}, "max_new_tokens"),
        ({"temperature": float("nan")}, "temperature"),
        ({"eos_token_ids": "</s>"}, "eos_token_ids"),
        ({"top_k": 0}, "top_k"),
        ({"top_p": 0}, "top_p"),
    ],
)
def test_bad_arguments_are_refused_at_the_call(model, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model.generate(**({"ids": [1]} | arguments))


@pytest.mark.parametrize("ids", [[5, 260], [[5], [-1]], np.array([260], np.uint16)])
def test_logits_are_refused_for_ids_outside_the_vocabulary(model, ids):
    with pytest.raises(ValueError, match=r"ids are 0 to 259, not (260|-1)"):
        model(ids)


def test_a_tensor_of_ids_is_moved_to_the_models_device(saved):
    model = from_pretrained(saved[0], device="NUMPY")
    assert model(Tensor([1, 2], "CPU")).tolist() == model([1, 2]).tolist()


@pytest.mark.parametrize("length", [97, 0, 8.5])
def test_gpt2s_context_stays_within_its_positions(length):
    model = from_config({"model_type": "gpt2", "vocab_size": 9} | tiny.SIZES["gpt2"])
    model.context_length = 8
    with pytest.raises(ValueError, match="context_length"):
        model.context_length = length
    assert model.context_length == 8
    model.context_length = tiny.CONTEXT


@pytest.mark.parametrize("sampling", [(), (0.7, 5, 0.9)])
def test_one_nan_among_the_logits_is_an_error(model, sampling):
    with no_grad():
        model.lm_head.weight[100] = float("nan")
    with pytest.raises(ValueError, match="logits are NaN"):
        next(model.generate([1], 3, *sampling))


def test_logits_are_refused_beyond_the_context(model):
    with pytest.raises(ValueError, match="prompt has 97 tokens"):
        model([1] * 97)


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"),
    [(0.7, 5, 1), (2, 999, 0.5), (1, 20, 0.8), (1, 260, 1e-9), (1e9, 1, 1), (1e-9, 9, 0.9)],
)
def test_the_chances_are_those_of_transformers(temperature, top_k, top_p):
    logits = np.random.default_rng(0).normal(0, 2, tiny.VOCABULARY).astype(np.float32)
    logits[:3] = -np.inf
    scores = transformers.TopKLogitsWarper(top_k)(None, torch.tensor(logits)[None] / temperature)
    expected = transformers.TopPLogitsWarper(top_p)(None, scores).softmax(-1)[0].numpy()
    settings = (Tensor(float(value)) for value in (temperature, top_k, top_p))
    weights = chances(Tensor(logits), *settings).numpy()
    np.testing.assert_allclose(weights / weights.sum(), expected, rtol=1e-5)


def test_draws_follow_the_chances_and_repeat_for_a_seed(model):
    def draws():
        Tensor.manual_seed(0)
        return [next(model.generate([7], 1, 0.8, 3, 0.999)) for _ in range(400)]

    values, best = (model([7])[0] / 0.8).topk(3)
    tokens = draws()
    shares = [tokens.count(token) / len(tokens) for token in best.tolist()]
    assert set(tokens) == set(best.tolist()) and tokens == draws()
    np.testing.assert_allclose(shares, values.softmax().numpy(), atol=0.07)


def with_settings(saved, tmp_path, settings, file="generation_config.json"):
    """Our model and the reference, each loaded from a folder that has these settings."""
    shutil.copytree(saved[0], tmp_path, dirs_exist_ok=True)
    (tmp_path / "generation_config.json").unlink()
    if file == "config.json":
        tiny.edit_config(tmp_path, **settings)
    else:
        (tmp_path / file).write_text(json.dumps(settings))
    return from_pretrained(tmp_path, device="NUMPY")


def reference_in(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


PROMPT = [1, 2, 3, 1, 2]
SETTINGS = {  # from the tokens that the model gives without any
    "penalty": lambda t: {"repetition_penalty": 3.0},
    "reward": lambda t: {"repetition_penalty": 0.3},
    "words": lambda t: {"no_repeat_ngram_size": 1},
    "pairs": lambda t: {"no_repeat_ngram_size": 2, "repetition_penalty": 0.1},
    "triples": lambda t: {"no_repeat_ngram_size": 3, "sequence_bias": [[[3], 50.0]]},
    "suppress": lambda t: {"suppress_tokens": t[2:5]},
    "begin": lambda t: {"begin_suppress_tokens": t},
    "bad": lambda t: {"bad_words_ids": [t[2:5], [t[9]]], "eos_token_id": t[9]},
    "bias": lambda t: {"sequence_bias": [[[2, 9], 30.0], [[9], -1.0]], "repetition_penalty": 1.5},
    "min": lambda t: {"eos_token_id": [t[1], t[6]], "min_length": 9},
    "min-new": lambda t: {"eos_token_id": [t[1], t[6]], "min_new_tokens": 2, "min_length": 30},
}


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.slow
def test_the_checkpoints_settings_apply_as_in_transformers(saved, tmp_path, name):
    plain = tiny.greedy(saved[1], PROMPT, 30)
    model = with_settings(saved, tmp_path, SETTINGS[name](plain))
    tokens = list(model.generate(PROMPT, 30))
    assert tokens == tiny.greedy(reference_in(tmp_path), PROMPT, 30) != plain[: len(tokens)]


def test_old_settings_in_the_config_apply_in_compiled_steps_that_are_traced_once(
    saved, tmp_path, monkeypatch
):
    with_settings(saved, tmp_path, {"repetition_penalty": 0.3, "max_length": 15}, "config.json")
    model = from_pretrained(tmp_path, device="CPU")
    assert list(model.generate([4, 5])) != tiny.greedy(saved[1], [4, 5], 13)
    monkeypatch.setattr("tinygrad.jit.tinyjit.Attempt", lambda *_: pytest.fail("traced"))
    assert list(model.generate(PROMPT)) == tiny.greedy(reference_in(tmp_path), PROMPT, 10)
    with pytest.raises(ValueError, match=r"max_length=15 .* Give max_new_tokens"):
        model.generate([1] * 15)


def test_the_checkpoints_limit_is_the_default(saved, tmp_path):
    model = with_settings(saved, tmp_path, {"max_new_tokens": 3, "max_length": 6})
    assert [len(list(model.generate(PROMPT, limit))) for limit in (None, 4)] == [3, 4]


def test_a_chat_follows_the_settings(saved, tmp_path):
    tokenizer = tiny.byte_tokenizer()
    others = [i for i in range(tiny.VOCABULARY) if i != tokenizer.token_to_id("a")]
    with_settings(saved, tmp_path, {"suppress_tokens": others, "max_new_tokens": 3})
    tiny.save_tokenizer(tmp_path)
    assert "".join(Chat(tmp_path, device="NUMPY").reply("hi", None)) == "aaa"


@pytest.mark.slow
def test_with_no_temperature_the_checkpoint_says_how_to_draw(saved, tmp_path):
    def draws(model, *sampling):
        Tensor.manual_seed(0)
        return list(model.generate(PROMPT, 8, *sampling))

    settings = {"do_sample": True, "temperature": 5.0, "top_k": 9, "top_p": 0.7}
    model, greedy = with_settings(saved, tmp_path, settings), tiny.greedy(saved[1], PROMPT, 8)
    assert draws(model, None) == draws(model, 5, 9, 0.7) != draws(model) == greedy
    assert draws(with_settings(saved, tmp_path, settings | {"do_sample": False}), None) == greedy
    assert draws(with_settings(saved, tmp_path, {"min_p": 1.0}), 5) == greedy


def test_min_p_keeps_what_transformers_keeps():
    logits = np.random.default_rng(0).normal(0, 2, tiny.VOCABULARY).astype(np.float32)
    expected = transformers.MinPLogitsWarper(0.1)(None, torch.tensor(logits)[None] / 2)[0]
    weights = chances(Tensor(logits), Tensor(2.0), None, None, Tensor(0.1))
    assert (weights > 0).tolist() == expected.isfinite().tolist()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("num_beams", 4),
        ("forced_eos_token_id", 2),
        ("stop_strings", ["."]),
        ("typical_p", 0.5),
        ("cache_implementation", "quantized"),
        ("never_heard_of", 1),
        ("repetition_penalty", 0),
        ("no_repeat_ngram_size", -1),
        ("suppress_tokens", [260]),
        ("bad_words_ids", [[]]),
        ("sequence_bias", [[1, 2]]),
    ],
)
def test_any_other_setting_is_refused_by_name_but_leaves_the_logits(saved, tmp_path, name, value):
    model = with_settings(saved, tmp_path, {name: value})
    assert model(PROMPT).shape == (5, tiny.VOCABULARY)
    with pytest.raises(ValueError, match=rf"generation_config\.json: .*{name}="):
        model.generate(PROMPT, 1, temperature=1)


def test_settings_at_transformers_defaults_change_nothing(saved, tmp_path):
    defaults = transformers.GenerationConfig._get_default_generation_params()
    model = with_settings(saved, tmp_path, defaults)
    assert list(model.generate(PROMPT, 4)) == tiny.greedy(saved[1], PROMPT, 4)


def test_settings_that_leave_no_token_are_named(saved, tmp_path):
    model = with_settings(saved, tmp_path, {"suppress_tokens": list(range(tiny.VOCABULARY))})
    with pytest.raises(ValueError, match=r"every token is banned by .*generation_config"):
        next(model.generate(PROMPT))
