"""BERT's kin and their heads, sliding windows, T5 and ResNet give what transformers gives."""

import numpy as np
import pytest
import tiny_encoders as encoders
import tiny_language as tiny
import torch
import transformers
from PIL import Image
from test_language import torch_has_one_thread  # noqa: F401
from tiny_encoders import IDS, LABELS, MASK, assert_close, assert_same_outputs

from tinygrad import Context, Tensor, nn
from tinygrad.models import from_pretrained

HEADS = ["none", "sequence", "token", "question", "masked"]
ENCODERS = [(family, head) for family in encoders.SIZES for head in HEADS]
TEXT = np.random.default_rng(0).integers(1, tiny.VOCABULARY, 45).tolist()
PROMPTS = [TEXT, TEXT[:3], TEXT[10:19]]
SLIDES = {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}
GEMMA = {"family": "gemma3_text", "sliding_window": 5, "query_pre_attn_scalar": 20}
GEMMA_ROPE = {
    "full_attention": {"rope_type": "linear", "factor": 2.0, "rope_theta": 300.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 20.0},
}
MIXED = ["sliding_attention", "full_attention"]
DECODERS = {
    "mistral": {"family": "mistral", "sliding_window": 5},
    "mistral-whole": {"family": "mistral", "sliding_window": None},
    "qwen2": {"family": "qwen2", **SLIDES},
    "qwen3": {"family": "qwen3", "attention_bias": True, **SLIDES},
    "gemma": GEMMA | {"layer_types": MIXED, "rope_parameters": GEMMA_ROPE},
    "capped-gemma": GEMMA | {"final_logit_softcapping": 2.0, "tie_word_embeddings": False},
}


@pytest.fixture(autouse=True)
def interpreter():
    with Context(DEV="NUMPY"):
        yield


@pytest.mark.parametrize(("family", "head"), ENCODERS)
def test_every_head_matches_on_a_padded_batch(tmp_path, family, head):
    reference = encoders.save(tmp_path, family, head)
    model = from_pretrained(tmp_path, head="masked" if head == "masked" else None)
    assert_same_outputs(model, reference)
    assert model.labels == (LABELS if head in ("sequence", "token") else [])


@pytest.mark.parametrize("family", ["roberta", "mpnet", "distilbert"])
def test_token_types_bear_on_the_output_as_in_transformers(tmp_path, family):
    reference, types = encoders.save(tmp_path, family), np.array(IDS) % 2
    expected = reference(torch.tensor(IDS), token_type_ids=torch.tensor(types))[0]
    assert_close(from_pretrained(tmp_path)(IDS, None, types), expected)


@pytest.mark.parametrize("family", ["roberta", "mpnet"])
def test_compiled_encoders_match_at_their_greatest_length(tmp_path, family):
    reference = encoders.save(tmp_path, family, "token", num_hidden_layers=1)
    model = from_pretrained(tmp_path, device="CPU")
    assert model.max_length == 158
    ids = np.random.default_rng(0).integers(2, encoders.WORDS, (2, 158))
    ids[1, 100:] = 1
    assert_same_outputs(model, reference, ids, ids != 1)


@pytest.mark.parametrize("family", ["bert", "roberta", "mpnet", "distilbert"])
def test_every_gradient_of_a_classifier_matches(tmp_path, family):
    reference, classes = encoders.save(tmp_path, family, "sequence"), [2, 0, 1]
    reference(torch.tensor(IDS), torch.tensor(MASK), labels=torch.tensor(classes)).loss.backward()
    model = from_pretrained(tmp_path)
    state = nn.state.get_state_dict(model)
    loss = model(IDS, MASK).sparse_categorical_crossentropy(Tensor(classes))
    found = model._export(dict(zip(state, loss.gradient(*state.values()), strict=True)))
    for name, weight in reference.named_parameters():
        np.testing.assert_allclose(found[name].numpy(), weight.grad, 1e-4, 1e-5, err_msg=name)


@pytest.mark.parametrize(
    ("family", "old"),
    [("bert", "token"), ("roberta", "question"), ("mpnet", "masked"), ("distilbert", "none")]
    + [(family, "sequence") for family in ("bert", "roberta", "distilbert")],
)
def test_a_new_head_goes_on_the_pretrained_body(tmp_path, family, old):
    body = encoders.save(tmp_path, family, old).base_model
    states = body(torch.tensor(IDS), torch.tensor(MASK))[0]
    for head, shape in (("sequence", (3, 4)), ("token", (3, 7, 4))):
        model = from_pretrained(tmp_path, head=head, labels=list("abcd"))
        assert_close(model.encode(IDS, MASK), states)
        assert model(IDS, MASK).shape == shape and model.labels == list("abcd")
    assert_close(from_pretrained(tmp_path, head="none")(IDS, MASK), states)


def test_a_trained_head_stays_only_with_its_own_labels(tmp_path):
    reference = encoders.save(tmp_path, "bert", "sequence")
    assert_same_outputs(from_pretrained(tmp_path, head="sequence", labels=LABELS), reference)
    head = from_pretrained(tmp_path, labels=np.int64(3)).head
    assert_close(head.dense.weight, reference.bert.pooler.dense.weight)
    assert not head.out.bias.any().item() and 0 < head.out.weight.std().item() < 0.05


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"head": "choice"}, "unknown head"),
        ({"head": "token"}, "needs labels"),
        ({"head": "question", "labels": 2}, "a count or a list"),
        *[({"head": "token", "labels": x}, "a count or a list") for x in (0, "ab", 2.5)],
    ],
)
def test_a_head_that_makes_no_sense_is_refused(tmp_path, options, phrase):
    encoders.save(tmp_path)
    with pytest.raises(ValueError, match=phrase):
        from_pretrained(tmp_path, **options)


def assert_decodes_alike(model, reference):
    assert_close(model([TEXT]), reference(torch.tensor([TEXT])).logits)
    expected = [tiny.greedy(reference, prompt, 8) for prompt in PROMPTS]
    assert [list(model.generate(prompt, 8)) for prompt in PROMPTS[:2]] == expected[:2]
    assert model.generate_batch(PROMPTS, 8) == expected


@pytest.mark.parametrize("variant", DECODERS)
def test_logits_and_tokens_match_beyond_the_window(tmp_path, variant):
    reference = tiny.save(tmp_path, **DECODERS[variant])
    assert_decodes_alike(from_pretrained(tmp_path), reference)


@pytest.mark.slow
def test_compiled_windows_match(tmp_path):
    reference = tiny.save(tmp_path, **DECODERS["gemma"])
    assert_decodes_alike(from_pretrained(tmp_path, device="CPU"), reference)


def test_gemma_is_read_in_the_spelling_of_transformers_4(tmp_path):
    reference = tiny.save(tmp_path, **DECODERS["gemma"])
    old = {"rope_theta": 300, "rope_local_base_freq": 20, "sliding_window_pattern": 2}
    old |= {"rope_scaling": {"rope_type": "linear", "factor": 2.0}}
    tiny.edit_config(tmp_path, rope_parameters=None, layer_types=None, **old)
    assert_close(from_pretrained(tmp_path)([TEXT]), reference(torch.tensor([TEXT])).logits)


@pytest.mark.parametrize("options", [{}, encoders.FLAN], ids=["t5", "flan"])
def test_t5_matches(tmp_path, options):
    reference, model = encoders.save_t5(tmp_path, **options), from_pretrained(tmp_path)
    words = np.random.default_rng(0).integers(2, encoders.WORDS, (2, 3, 35))
    ids, written, mask = words[0], words[1, :, :20], np.arange(35) < [[35], [4], [17]]
    expected = reference(*map(torch.tensor, (ids, mask, written))).logits
    logits = model(ids, mask, decoder_input_ids=written)
    assert_close(logits, expected)
    expected.square().sum().backward()
    assert_close(
        logits.square().sum().gradient(model.shared.weight)[0], reference.shared.weight.grad
    )

    settings = '{"decoder_start_token_id": 3, "no_repeat_ngram_size": 2}'  # else it repeats a word
    (tmp_path / "generation_config.json").write_text(settings)
    reference, model = reference.from_pretrained(tmp_path), from_pretrained(tmp_path)
    prompts = [row[seen].tolist() for row, seen in zip(ids, mask, strict=True)]
    plain = {"max_new_tokens": 15, "use_cache": False}  # its cache has only the encoder's depth
    tokens = [reference.generate(torch.tensor([x]), **plain)[0, 1:].tolist() for x in prompts]
    assert list(model.generate(prompts[0], 15)) == tokens[0] != tokens[1]
    assert model.generate_batch(prompts, 15, batch_size=2) == tokens
    end = tokens[1][2]
    cut = [row[: row.index(end) + 1] if end in row else row for row in tokens]
    assert model.generate_batch(prompts, 15, eos_token_ids=end) == cut


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"downsample_in_bottleneck": True},
        {"layer_type": "basic", "downsample_in_first_stage": True},
    ],
    ids=str,
)
def test_resnet_matches(tmp_path, options):
    reference, pixels = encoders.save_resnet(tmp_path, **options), torch.randn(2, 3, 33, 28)
    assert_close(from_pretrained(tmp_path)(pixels.numpy()), reference(pixels).logits)


def test_a_thin_picture_differs_only_in_rounding(tmp_path):
    encoders.save_resnet(tmp_path)
    processor = transformers.ConvNextImageProcessorPil(size={"shortest_edge": 224})
    processor.save_pretrained(tmp_path)
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(4, 300, 3), dtype="u1"))
    expected = processor(image, return_tensors="np").pixel_values
    pixels = from_pretrained(tmp_path).preprocess(image).numpy()
    np.testing.assert_allclose(pixels, expected, atol=2.01 * 2 / 255)  # a level in each of 2 passes


@pytest.mark.parametrize("side", [21, 224, 384])
@pytest.mark.parametrize("shape", [(50, 37), (31, 64), (375, 500)], ids=str)
def test_resnet_preprocesses_as_transformers_does(tmp_path, side, shape):
    encoders.save_resnet(tmp_path)
    processor = transformers.ConvNextImageProcessorPil(size={"shortest_edge": side})
    processor.save_pretrained(tmp_path)
    image = Image.fromarray(
        np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    )
    expected = processor(image, return_tensors="np").pixel_values
    np.testing.assert_allclose(
        from_pretrained(tmp_path).preprocess(image).numpy(), expected, atol=1e-6
    )
