"""A folder's tokenizer gives the ids of transformers, and a chat gives the tokenizer's own text."""

import json
import random

import pytest
import tiny_language as tiny
import tokenizers
import transformers
from tokenizers import decoders, normalizers

from tinygrad.models import Chat, load_tokenizer
from tinygrad.models.tokenizing.stream import TextStream
from tinygrad.models.tokenizing.template import Template

TEXTS = [
    "ok a b",
    " a  b\n",
    "<s>a</s>b </s> ok",
    "Café OK 日本 cats 123",
    "a <new> b<extra>[MASK] [X] <|endoftext|>a",
    "",
]
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "\u2028", "b", "ok", "OK", "cafe"]
WORDS += ["café", "Café", "cat", "##s", "日", "本", "日本"]
PIECES = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
PIECES += [*"▁abok", "▁a", "▁b", "ok", "▁ok"]


def sentencepiece(normalized=False):
    """As Llama 2's tokenizer.json has it."""
    merges = [("▁", "a"), ("▁", "b"), ("o", "k"), ("▁", "ok")]
    ids = {piece: number for number, piece in enumerate(PIECES)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges, byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=1)])
    tokenizer.add_special_tokens(
        [tokenizers.AddedToken(piece, normalized=normalized) for piece in PIECES[:3]]
    )
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", 1)]
    )
    return tokenizer


def write(folder, **files):
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))


def assert_as_transformers(folder):
    ours, theirs = load_tokenizer(folder), transformers.AutoTokenizer.from_pretrained(folder)
    for text in TEXTS:
        ids = theirs.encode(text)
        assert ours.encode(text).ids == ids, text
        assert ours.decode(ids) == theirs.backend_tokenizer.decode(ids)
    pair, expected = ours.encode("a", "b"), theirs.backend_tokenizer.encode("a", "b")
    assert (pair.ids, pair.type_ids) == (expected.ids, expected.type_ids)


def listed(first, *tokens):
    return {str(number): token for number, token in enumerate(tokens, first)}


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"legacy": False},
        {"legacy": True},
        {"add_prefix_space": False},
        {"add_bos_token": False, "add_eos_token": True},
        {"split_special_tokens": True},
        {"tokenizer_class": "PreTrainedTokenizerFast", "legacy": False},
        {"pad_token": "<extra>", "additional_special_tokens": ["<new>"]},
        {"added_tokens_decoder": listed(2, {"content": "</s>", "rstrip": True, "special": True})},
        {
            "added_tokens_decoder": listed(
                268, {"content": "<new>", "lstrip": True}, {"content": "[X]"}
            )
        },
    ],
    ids=str,
)
def test_llamas_options_apply(tmp_path, options, normalized):
    sentencepiece(normalized).save(str(tmp_path / "tokenizer.json"))
    options = {"tokenizer_class": "LlamaTokenizerFast"} | options
    write(tmp_path, config={"model_type": "llama"}, tokenizer_config=options)
    assert_as_transformers(tmp_path)


@pytest.mark.parametrize("has_json", [False, True])
@pytest.mark.parametrize(
    "files",
    [
        {},
        {"tokenizer_config": {"do_lower_case": False}},
        {"tokenizer_config": {"strip_accents": False, "tokenize_chinese_chars": False}},
        {"special_tokens_map": {"cls_token": "[X]", "sep_token": {"content": "[PAD]"}}},
        {"added_tokens": {"<extra>": 19, "<new>": 18}},
        {"tokenizer_config": {"extra_special_tokens": {"image_token": "<new>"}}},
    ],
    ids=str,
)
def test_berts_vocabulary_and_options_apply(tmp_path, files, has_json):
    (tmp_path / "vocab.txt").write_text("\n".join(WORDS) + "\n", "utf-8")
    write(tmp_path, config={"model_type": "bert"})
    if has_json:
        load_tokenizer(tmp_path).save(str(tmp_path / "tokenizer.json"))
    write(tmp_path, **files)
    assert_as_transformers(tmp_path)


@pytest.mark.parametrize("has_json", [False, True])
@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("gpt2", {}),
        ("gpt2", {"add_prefix_space": True, "add_bos_token": True}),
        ("qwen2", {"added_tokens_decoder": listed(260, {"content": "<new>", "special": True})}),
        ("whisper", {}),
        ("whisper", {"language": "english", "task": "translate"}),
    ],
    ids=str,
)
def test_byte_level_vocabularies_and_options_apply(tmp_path, family, options, has_json):
    tokens = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), "Ġa", "ok", "12"]
    tokens.append("<|endoftext|>")
    if family == "whisper":
        tokens += ["<|startoftranscript|>", "<|en|>", "<|translate|>", "<|notimestamps|>"]
    (tmp_path / "merges.txt").write_text("#version: 0.2\nĠ a\no k\n1 2\n", "utf-8")
    write(tmp_path, config={"model_type": family}, vocab={t: i for i, t in enumerate(tokens)})
    if has_json:
        load_tokenizer(tmp_path).save(str(tmp_path / "tokenizer.json"))
    write(tmp_path, tokenizer_config=options)
    assert_as_transformers(tmp_path)


def test_a_vocabulary_saved_on_windows_gives_the_same_ids(tmp_path):
    (tmp_path / "vocab.txt").write_bytes("\r\n".join(WORDS).encode("utf-8-sig"))
    assert load_tokenizer(tmp_path).encode("[PAD] cats").ids == [2, 0, 13, 14, 3]


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"tokenizer_class": "BertJapaneseTokenizer"}, "no tokenizer.json"),
        ({"unk_token": "?"}, r"vocab\.txt lacks \?"),
        ({"added_tokens_decoder": {"x": {"content": "a"}}}, "added_tokens_decoder="),
        ({"added_tokens_decoder": {"9": 9}}, "added_tokens_decoder="),
        ({"additional_special_tokens": 9}, "additional_special_tokens="),
        ({"do_lower_case": "yes"}, "do_lower_case="),
    ],
)
def test_what_cannot_be_built_is_named(tmp_path, options, phrase):
    (tmp_path / "vocab.txt").write_text("\n".join(WORDS), "utf-8")
    write(tmp_path, tokenizer_config=options)
    with pytest.raises((ValueError, FileNotFoundError), match=phrase):
        load_tokenizer(tmp_path)


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("legacy", [None, False, True])
@pytest.mark.parametrize("typed", ["a</s>b", "</s>", "a </s> b<s><s>"])
def test_a_typed_special_token_is_encoded_as_any_other_text(tmp_path, legacy, typed, normalized):
    sentencepiece(normalized).save(str(tmp_path / "tokenizer.json"))
    write(tmp_path, config={"model_type": "llama"}, tokenizer_config={"legacy": legacy})
    tokenizer = load_tokenizer(tmp_path)
    template = Template("<s>ok {{ messages[0].content }} ok </s>a</s>", {})
    ids = template.encode([{"role": "user", "content": typed}], tokenizer)
    s, z = PIECES.index("<0x73>"), PIECES.index("<0x7A>")
    twin = template.encode([{"role": "user", "content": typed.replace("s", "z")}], tokenizer)
    assert ids == [s if number == z else number for number in twin]


@pytest.mark.parametrize("tokenizer", [sentencepiece(), tiny.byte_tokenizer()], ids=["▁", "bytes"])
def test_streamed_text_is_the_tokenizers_own_decoding(tokenizer):
    rng, some = random.Random(0), tokenizer.encode(" ok é🐈\n a<s><end>").ids
    for _ in range(500):
        tokens = rng.choices([*some, 999], k=rng.randrange(9))
        stream = TextStream(tokenizer)
        pieces = [stream.add(token) or stream.take() for token in tokens]
        assert "".join(pieces) + stream.take(is_last=True) == tokenizer.decode(tokens)


@pytest.mark.parametrize(("template", "expected"), [(None, " ok\ufffd a"), ("a", "ok\ufffd a")])
def test_a_continuation_keeps_its_first_space(tmp_path, monkeypatch, template, expected):
    tiny.save(tmp_path, vocab_size=len(PIECES))
    sentencepiece().save(str(tmp_path / "tokenizer.json"))
    write(tmp_path, tokenizer_config={"chat_template": template})
    said = [PIECES.index(piece) for piece in ("▁ok", "<0xF0>", "▁a")]
    tiny.script(monkeypatch, said)
    assert "".join(Chat(tmp_path, device="NUMPY").reply("a🐈")) == expected
