"""BERT against transformers on a tiny random config, and the examples that use it."""

import io
import json
import re
import shutil

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file

from examples import finetune, search
from tinygrad import Context, Tensor, dtypes
from tinygrad.errors import DTypeError, ShapeError
from tinygrad.models import from_config, from_pretrained

WORDS = ["[UNK]", "red", "green", "blue", "cat", "dog", "bird", "naïve", "runs", "sleeps"]
IDS = [[1, 5, 3, 9, 2], [4, 8, 7, 0, 0]]
MASK = [[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]]
TYPES = [[0, 0, 1, 2, 2], [0, 1, 1, 0, 0]]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=len(WORDS),
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=24,
        max_position_embeddings=8,
        type_vocab_size=3,
        layer_norm_eps=1e-3,
    )
    reference = transformers.BertForPreTraining(config).eval().requires_grad_(False)
    for weight in reference.parameters():
        weight.add_(0.3 * torch.randn_like(weight))
    folder = tmp_path_factory.mktemp("bert")
    reference.save_pretrained(folder)
    vocabulary = {word: i for i, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder, reference.bert


def expected(reference, *inputs):
    return reference(*map(torch.tensor, inputs)).last_hidden_state.numpy()


@pytest.mark.parametrize("inputs", [(IDS,), (IDS, MASK), (IDS, MASK, TYPES)], ids=len)
@pytest.mark.slow
def test_hidden_states_match_transformers(saved, inputs):
    folder, reference = saved
    states = from_pretrained(folder)(*map(Tensor, inputs))
    np.testing.assert_allclose(states.numpy(), expected(reference, *inputs), atol=1e-5)


def test_inputs_follow_the_weights_to_their_device_and_dtype(saved):
    folder, reference = saved
    states = from_pretrained(folder, dtypes.float64, "NUMPY")(Tensor(IDS), np.array(MASK))
    assert (states.dtype, states.device) == (dtypes.float64, "NUMPY")
    np.testing.assert_allclose(states.numpy(), expected(reference, IDS, MASK), atol=1e-5)


@pytest.mark.parametrize("prefix", ["", "bert."])
@pytest.mark.parametrize("norm", [("weight", "bias"), ("gamma", "beta")])
def test_every_spelling_of_the_weights_loads(saved, tmp_path, prefix, norm):
    folder, reference = saved
    shutil.copy(folder / "config.json", tmp_path)
    state = {f"{prefix}embeddings.position_ids": torch.arange(8)[None]}
    for name, weight in reference.state_dict().items():
        name = name.replace("Norm.weight", f"Norm.{norm[0]}")
        state[prefix + name.replace("Norm.bias", f"Norm.{norm[1]}")] = weight
    save_file(state, tmp_path / "model.safetensors")
    states = from_pretrained(tmp_path)(IDS)
    np.testing.assert_allclose(states.numpy(), expected(reference, IDS), atol=1e-5)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("hidden_act", "relu"),
        ("position_embedding_type", "relative_key"),
        ("is_decoder", True),
        ("num_attention_heads", 3),
        ("architectures", ["BertForMultipleChoice"]),
        ("never_heard_of", 1),
    ],
)
def test_an_unsupported_option_is_refused(saved, tmp_path, option, value):
    config = json.loads((saved[0] / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {option: value}))
    with pytest.raises(ValueError, match=f"{option}="):
        from_pretrained(tmp_path)


@pytest.mark.parametrize(("hidden", "attention"), [(0, 0), (0.5, 0), (0, 0.5)])
def test_training_applies_the_dropout_of_the_config(saved, hidden, attention):
    config = json.loads((saved[0] / "config.json").read_text())
    config |= {"hidden_dropout_prob": hidden, "attention_probs_dropout_prob": attention}
    with Context(DEV="NUMPY"):
        model = from_config(config)
        plain = model(IDS).numpy()
        with Tensor.train():
            assert np.allclose(model(IDS).numpy(), plain) == (hidden == attention == 0)


@pytest.mark.parametrize(
    ("options", "row"), [({}, 0), ({"pad_token_id": 4}, 4), ({"pad_token_id": None}, None)]
)
def test_the_padding_row_gets_no_gradient(saved, options, row):
    config = json.loads((saved[0] / "config.json").read_text())
    del config["pad_token_id"]
    with Context(DEV="NUMPY"):
        model = from_config(config | options)
        [gradient] = model(IDS)[..., 0].sum().gradient(model.word_embeddings.weight)
    assert gradient.any(axis=1).tolist() == [i not in (row, 6) for i in range(len(WORDS))]


def test_weights_that_would_go_unused_are_refused(saved, tmp_path):
    shutil.copy(saved[0] / "config.json", tmp_path)
    state = load_file(saved[0] / "model.safetensors") | {"adapter.weight": torch.ones(2)}
    save_file(state, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match=r"unexpected: adapter\.weight"):
        from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("inputs", "error", "phrase"),
    [
        (([1, 2],), ShapeError, "(batch, length), got (2,)"),
        (([[]],), ShapeError, "(batch, length), got (1, 0)"),
        (([[1.0]],), DTypeError, "integer ids"),
        (([[1] * 9],), ShapeError, "9 tokens do not fit its 8 positions"),
        (([[1, -1]],), ValueError, "not -1"),
        (([[1]], None, [[3]]), ValueError, "token_type_ids are 0 to 2, not 3"),
        ((IDS, MASK[:1]), ShapeError, "attention_mask has shape (1, 5)"),
        ((IDS, None, [0]), ShapeError, "token_type_ids has shape (1,)"),
    ],
)
def test_a_bad_input_is_explained(saved, inputs, error, phrase):
    with pytest.raises(error, match=re.escape(phrase)):
        from_pretrained(saved[0], device="NUMPY")(*inputs)


@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_search_embeds_as_the_reference_does_without_padding(saved, tmp_path, monkeypatch, pooling):
    folder = shutil.copytree(saved[0], tmp_path / "model")
    (folder / "1_Pooling").mkdir()
    flags = {"mean_tokens": pooling == "mean", "cls_token": pooling == "cls"}
    options = {f"pooling_mode_{name}": value for name, value in flags.items()}
    (folder / "1_Pooling/config.json").write_text(json.dumps(options))
    monkeypatch.setattr("tinygrad.models.embedding.LENGTHS", (4,))
    monkeypatch.setattr("tinygrad.models.embedding.BATCH_TOKENS", 8)
    pieces = [[1], [2, 3], [4, 5, 6, 7], [1, 2, 3, 4, 5]]
    with Context(DEV="NUMPY"):
        vectors = search.Embedder(str(folder))(pieces).numpy()
    for piece, vector in zip(pieces, vectors, strict=True):
        [states] = expected(saved[1], [piece])
        pooled = states.mean(axis=0) if pooling == "mean" else states[0]
        np.testing.assert_allclose(vector, pooled / np.linalg.norm(pooled), atol=1e-5)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_search_finds_a_line_and_the_end_of_a_long_one(
    saved, tmp_path, capsys, monkeypatch, encoding
):
    long = "red " * 8 + "blue bird"
    path = tmp_path / "notes.txt"
    path.write_bytes(f"\ufeffnaïve cat\r\n\r\n  dog runs\r\n{long}".encode(encoding))
    monkeypatch.setattr("sys.stdin", io.StringIO("naïve cat\n\ndog runs\nblue bird\n"))
    search.main([str(path), "--model", str(saved[0]), "--top", "1"])
    assert capsys.readouterr().out.splitlines()[1::2] == [
        "   1.00  line 1: naïve cat",
        "   1.00  line 3: dog runs",
        f"   1.00  line 4: {long}",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_search_reads_a_pipe_and_prints_in_an_ascii_locale(saved, tmp_path, monkeypatch, encoding):
    (path := tmp_path / "notes.txt").write_text("dog runs\nnaïve cat\n", "utf-8")
    pipe, out = io.BytesIO("\ufeffnaïve cat\r\n".encode(encoding)), io.BytesIO()
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BufferedReader(pipe), "ascii"))
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(out, "ascii"))
    arguments = [str(path), "--model", str(saved[0]), "--top", "1"]
    search.main(arguments)
    assert out.getvalue().splitlines() == [b"na?ve cat", b"   1.00  line 2: na?ve cat"]
    monkeypatch.setattr("sys.stdin", None)
    with pytest.raises(SystemExit, match="search: standard input is closed"):
        search.main(arguments)


def embedder_with(saved, tmp_path, files):
    folder = shutil.copytree(saved[0], tmp_path / "model")
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return search.Embedder(str(folder))


def test_search_takes_the_checkpoints_prompts_and_lower_case(saved, tmp_path):
    prompts = {"prompts": {"query": "red ", "passage": "blue "}}
    files = {
        "config_sentence_transformers": prompts,
        "sentence_bert_config": {"do_lower_case": True},
    }
    embedder = embedder_with(saved, tmp_path, files)
    assert embedder.pieces("CAT", is_query=True) == [[1, 4]]
    assert embedder.pieces("CAT") == [[3, 4]]


@pytest.mark.parametrize(
    ("files", "phrase"),
    [
        ({"modules": [{"type": "sentence_transformers.models.LayerNorm"}]}, "LayerNorm"),
        ({"config_sentence_transformers": {"similarity_fn_name": "dot"}}, "dot"),
    ],
)
def test_search_refuses_a_model_that_it_would_score_otherwise(saved, tmp_path, files, phrase):
    with pytest.raises(ValueError, match=phrase):
        embedder_with(saved, tmp_path, files)


def test_search_joins_the_lines_of_a_paragraph(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("\na\n b\n \nc\n")
    assert search.passages_of(path, paragraphs=True) == [(2, "a b"), (5, "c")]


@pytest.mark.parametrize(
    ("content", "phrase"), [(None, "No such file"), (b" \n", "no text"), (b"\x89PNG", "not UTF-8")]
)
def test_search_explains_a_bad_file_in_one_line(saved, tmp_path, content, phrase):
    path = tmp_path / "notes.txt"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(SystemExit) as stop:
        search.main([str(path), "cat", "--model", str(saved[0])])
    [line] = stop.value.code.splitlines()
    assert phrase in line and str(path) in line.replace("\\\\", "\\")


@pytest.mark.slow
def test_finetune_learns_labels_from_texts_of_many_lengths(saved, tmp_path, capsys):
    rng, path = np.random.default_rng(0), tmp_path / "my texts.tsv"
    kinds = {"colour": WORDS[1:4], "animal": WORDS[4:7]}
    lines = [
        f"{label}\t{' '.join(rng.choice(words, rng.geometric(0.4)))}\n"
        for label, words in list(kinds.items()) * 100
    ]
    path.write_text("".join(lines))
    texts = ["red blue", "dog", "cat bird " * 20]  # the last is longer than the model's limit
    finetune.main([str(path), *texts, "--model", str(saved[0]), "--lr", "3e-3", "--epochs", "5"])
    score, *labelled = capsys.readouterr().out.splitlines()
    assert score == "held-out accuracy: 1.000 (20 of 20)"
    assert [line.split("\t")[0] for line in labelled] == ["colour", "animal", "animal"]


def test_finetune_gives_a_text_the_same_logits_however_far_it_is_padded(saved):
    model = finetune.Classifier(str(saved[0]), ["a", "b"])
    alone, padded = model(["red cat"]), model(["red cat", "blue dog runs green bird"])
    np.testing.assert_allclose(padded.numpy()[:1], alone.numpy(), atol=1e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\tred\n\nno tab\n", "line 3: expected a label, a tab and a text"),
        ("a\tred\nb\tcat\n", "at least 10 texts"),
        ("a\tred\n" * 20, "at least 2 labels"),
    ],
)
def test_finetune_refuses_a_file_that_it_cannot_learn_from(tmp_path, text, message):
    (path := tmp_path / "texts.tsv").write_text(text)
    with pytest.raises(SystemExit, match=message):
        finetune.main([str(path)])
