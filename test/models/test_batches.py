"""Batches of prompts, stop strings, log-probabilities, min_p and the reuse of a cached prefix."""

import random
import re

import numpy as np
import pytest
import tiny_language as tiny
import torch

from tinygrad import Context, Tensor
from tinygrad.models import from_pretrained
from tinygrad.models.generating.decoder import Decoder
from tinygrad.nn.quantized import QuantizedEmbedding, QuantizedLinear, QuantizedWeight

LONG = random.Random(0).choices(range(256), k=70)


@pytest.fixture
def pair(tmp_path):
    tiny.save_tokenizer(tmp_path)
    reference = tiny.save(tmp_path)
    return from_pretrained(tmp_path), reference


@pytest.fixture
def read(monkeypatch):
    """Where each chunk of a prompt starts."""
    starts, own = [], Decoder._read
    monkeypatch.setattr(
        Decoder, "_read", lambda *args: starts.append(len(args[1].tokens)) or own(*args)
    )
    return starts


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_batch_gives_the_tokens_of_one_by_one(tmp_path, family):
    reference, rng = tiny.save(tmp_path, family), random.Random(1)
    prompts = [rng.choices(range(256), k=k) for k in (1, 70, 5, 33, 34, 2, 64, 17, 9, 40, 3)]
    expected = [tiny.greedy(reference, prompt, 12) for prompt in prompts]
    model = from_pretrained(tmp_path)
    assert model.generate_batch(prompts, 12) == expected
    ends = {tokens[number] for number, tokens in enumerate(expected)}  # they leave at odd times
    cut = [own[: next(n + 1 for n, x in enumerate(own) if x in ends)] for own in expected]
    assert model.generate_batch(prompts, 12, eos_token_ids=ends, batch_size=3) == cut
    assert model.generate_batch([], 12) == [] and model.generate_batch(prompts[:2], 0) == [[], []]


def test_a_batch_runs_on_every_device(tmp_path, device):
    reference, prompts = tiny.save(tmp_path, num_hidden_layers=1), [[1], [2, 3, 4]]
    found = from_pretrained(tmp_path, device=device).generate_batch(prompts, 3)
    assert found == [tiny.greedy(reference, prompt, 3) for prompt in prompts]


def test_a_full_context_ends_only_its_own_prompt(pair):
    with pytest.warns(UserWarning, match="context of 96 tokens is full"):
        long, short = pair[0].generate_batch([(LONG * 2)[:95], [1]], 5)
    assert len(long) == 2 and short == tiny.greedy(pair[1], [1], 5)


def test_nan_from_one_prompt_reaches_no_other(tmp_path):
    reference = tiny.save(tmp_path)
    with torch.no_grad():
        reference.model.embed_tokens.weight[259] = torch.nan
    reference.save_pretrained(tmp_path)
    model, prompts = from_pretrained(tmp_path), [[1], LONG[:50]]
    with pytest.raises(ValueError, match="NaN"):
        model.generate_batch([[5], [1, 2, 259] * 14, [1, 2, 259] * 12], 4)
    assert model.generate_batch([[2], *prompts], 4)[1:] == [
        tiny.greedy(reference, x, 4) for x in prompts
    ]


def test_nan_from_a_prompt_that_was_dropped_half_read_reaches_no_other(tmp_path, monkeypatch):
    reference = tiny.save(tmp_path)
    with torch.no_grad():
        reference.model.embed_tokens.weight[259] = torch.nan
    reference.save_pretrained(tmp_path)
    model, prompts = from_pretrained(tmp_path), [[1], LONG[:50]]

    def leave(decoder, ready):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Decoder, "_step", leave)
        model.generate_batch([[1, 2, 259] * 14, [1, 2, 259] * 12], 4)
    assert model.generate_batch(prompts, 4) == [tiny.greedy(reference, x, 4) for x in prompts]


def test_a_stop_string_ends_with_the_token_that_completes_it(pair, monkeypatch):
    said = tiny.byte_tokenizer().encode("a. é. é! more").ids
    tiny.script(monkeypatch, said)
    assert list(pair[0].generate([1], stop=["more", "é!"])) == said[:10]
    assert pair[0].generate_batch([[1], [2]], stop=".") == [said[:2]] * 2
    with pytest.raises(ValueError, match="none empty"):
        pair[0].generate([1], stop="")


def test_log_probabilities_are_those_of_transformers(pair):
    [_, tokens] = pair[0].generate_batch([[1], [2, 3]], 4, temperature=0.5, logprobs=3)
    logs = pair[1](torch.tensor([[2, 3, *tokens[:-1]]])).logits[0, 1:].log_softmax(-1).detach()
    for token, row in zip(tokens, logs, strict=True):
        assert list(token.top) == row.topk(3).indices.tolist()
        found, wanted = [token.logprob, *token.top.values()], [row[token], *row.topk(3).values]
        np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_min_p_keeps_just_the_tokens_near_the_likeliest(pair):
    chances = pair[1](torch.tensor([[1]])).logits[0, 0].softmax(-1)
    top = chances.topk(4)
    share = (top.values[2:].mean() / top.values[0]).item()
    Tensor.manual_seed(0)
    drawn = pair[0].generate_batch([[1]] * 80, 1, temperature=1, min_p=share)
    assert {token for [token] in drawn} == set(top.indices[:3].tolist())


def test_a_known_prefix_is_not_read_again(pair, read):
    model, reference = pair
    for _ in range(2):
        list(model.generate(LONG, 3))
    read.clear()
    other = [*LONG[:60], 9, 8, 7]
    assert list(model.generate(other, 4)) == tiny.greedy(reference, other, 4)
    assert read == [60]


@pytest.mark.parametrize("change", ["assign", "index", "replace", "python"])
def test_a_changed_model_uses_no_old_prefix(pair, tmp_path, change):
    def changed(model):
        layer = model.layers[0].self_attn.v_proj
        if change == "assign":
            layer.weight.assign(-layer.weight).realize()
        elif change == "index":
            layer.weight[:8] = 1
        elif change == "replace":
            layer.weight = -layer.weight
        else:
            model.layers[0].input_layernorm.eps = 100.0
        return model

    model = pair[0]
    before = [list(model.generate(LONG, 6)) for _ in range(2)][-1]
    changed(model)
    assert (
        list(model.generate(LONG, 6))
        == list(changed(from_pretrained(tmp_path)).generate(LONG, 6))
        != before
    )


@pytest.mark.parametrize("prompts", [[[1]], [[1], [2, 3]]])
def test_no_step_copies_the_cache(tmp_path, capsys, prompts):
    def quantized(rows):
        return QuantizedWeight(Tensor.ones(rows, 34, dtype="uint8"), "Q8_0")

    tiny.save(tmp_path, max_position_embeddings=1 << 14)
    with Context(DEV="CPU"):
        model = from_pretrained(tmp_path)
        model.embed_tokens = QuantizedEmbedding(quantized(tiny.VOCABULARY))
        model.layers[1].mlp.up_proj = QuantizedLinear(quantized(48))
        model.generate_batch(prompts, 2)
        with Context(DEBUG=2):
            model.generate_batch(prompts, 2)
    shapes = re.findall(r" map_([\dx]+) ", "".join(capsys.readouterr()))
    assert 0 < max(np.prod(list(map(int, shape.split("x")))) for shape in shapes) < 1 << 14
