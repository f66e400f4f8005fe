"""A SentencePiece model in a GGUF file, against the sentencepiece package."""

import io
import random

import gguf
import pytest
import sentencepiece

from tinygrad.models import load_tokenizer

CORPUS = [
    "the cat sat on the mat, and the other cats sat there too",
    "a banana and an ananas: aaa aaaa aaaaa abab ababab",
    "def f(x):    return  x   + 1234",
    "        deep     indent",
    "naïve café 日本語 日本 привет мир",
]
TEXTS = [
    "", " ", "  ", "a", " the cat", "the  cat   sat ", "\n", "the\n\ncat\r\n\tsat", "😀 x😀😀",
    "日本語と中文", "cafe\u0301 café", "\0\x7f\u00a0\u200b", "<0x41>", " " * 23, "a" * 23,
    "THE 12345",
]  # fmt: skip
PARTS = [*"aaabbnt  ", "the", "cat", "    ", "an", "\n", "é", "日本", "😀", "1", ","]


def train(adds_space):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS), model_writer=model, model_type="bpe", vocab_size=400,
        byte_fallback=True, character_coverage=1.0, normalization_rule_name="identity",
        remove_extra_whitespaces=False, allow_whitespace_only_pieces=True,
        add_dummy_prefix=adds_space, user_defined_symbols=["<tool>"], control_symbols=["<turn>"],
        minloglevel=2, num_threads=1,
    )  # fmt: skip
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


def keys_of(twin):
    def kind(number):
        tests = {2: twin.is_unknown, 3: twin.is_control, 6: twin.is_byte}
        usual = 4 if twin.id_to_piece(number) == "<tool>" else 1
        return next((kind for kind, test in tests.items() if test(number)), usual)

    ids = range(len(twin))
    return {
        "model": "llama",
        "tokens": [twin.id_to_piece(number) for number in ids],
        "scores": [twin.get_score(number) for number in ids],
        "token_type": [kind(number) for number in ids],
        "bos_token_id": 1,
        "eos_token_id": 2,
    }


def tokenizer_with(folder, keys):
    writer = gguf.GGUFWriter(folder / "x.gguf", "llama")
    for key, value in keys.items():
        writer.add_key_value(f"tokenizer.ggml.{key}", value, gguf.GGUFValueType.get_type(value))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return load_tokenizer(folder / "x.gguf")


def random_texts(count):
    rng = random.Random(0)
    return ["".join(rng.choices(PARTS, k=rng.randint(1, 20))) for _ in range(count)]


@pytest.mark.parametrize("adds_space", [True, False])
def test_ids_and_text_match_sentencepiece(tmp_path, adds_space):
    twin = train(adds_space)
    tokenizer = tokenizer_with(tmp_path, keys_of(twin) | {"add_space_prefix": adds_space})
    for text in TEXTS + random_texts(2000):
        ids = twin.encode(text, add_bos=True)
        assert tokenizer.encode(text).ids == ids, repr(text)
        assert tokenizer.decode(ids) == twin.decode(ids) == text


@pytest.mark.parametrize("adds_space", [True, False])
def test_text_starts_anew_after_a_special_token_as_in_llama_cpp(tmp_path, adds_space):
    twin = train(adds_space)
    keys = keys_of(twin) | {"add_space_prefix": adds_space, "add_bos_token": False}
    tokenizer = tokenizer_with(tmp_path, keys)
    turn, tool = twin.piece_to_id(["<turn>", "<tool>"])
    expected = [turn, *twin.encode("the cat"), tool, tool, *twin.encode(" sat"), 2]
    assert tokenizer.encode("<turn>the cat<tool><tool> sat</s>").ids == expected
    assert tokenizer.decode([turn, tool, 2]) == "<tool>"


@pytest.mark.parametrize("kind", [1, 4])
def test_of_equal_scores_the_leftmost_pair_merges_first(tmp_path, kind):
    runs = ["▁" * length for length in (1, 2, 4, 3, 5)]
    keys = {
        "model": "llama", "tokens": ["<unk>", *runs], "scores": [0.0] + [-1e9] * 5,
        "token_type": [2, 1] + [kind] * 4, "add_bos_token": False, "add_space_prefix": False,
    }  # fmt: skip
    tokenizer = tokenizer_with(tmp_path, keys)
    lengths = [[len(x) for x in tokenizer.encode(" " * count).tokens] for count in (6, 8, 12)]
    assert lengths == [[5, 1], [5, 3], [5, 5, 2]]


@pytest.mark.parametrize("scores", [[0.0], [1]])
def test_scores_that_do_not_fit_are_refused(tmp_path, scores):
    with pytest.raises(ValueError, match="scores"):
        tokenizer_with(tmp_path, keys_of(train(True)) | {"scores": scores})
