"""Build a tokenizer and a chat template from a GGUF file's metadata.

For byte-level BPE the file holds the tokens and the merges, and of how text is first cut into words
only a name. For SentencePiece it holds the tokens and their scores, from which the merges follow.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from tinygrad.models.config import Config
from tinygrad.models.tokenizing.template import Template
from tinygrad.nn.state.gguf import GGUFFile
from tinygrad.support.extras import need

_NORMAL = 1  # a type of token. The others here are matched whole, before any merging
_UNKNOWN, _CONTROL, _USER_DEFINED = 2, 3, 4
_LLAMA3 = ("llama-bpe", "llama-v3", "llama3")
_PRE_TOKENIZERS = ("gpt-2", *_LLAMA3, "qwen2", "smollm")
# Llama 3 and Qwen2 differ only in how many digits make a word.
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,%d}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def read_gguf_template(path: Path) -> Template | None:
    """None for a base model, which has no template."""
    options = Config(GGUFFile("Chat", path).metadata, str(path))
    if (text := options.get("tokenizer.chat_template")) is None:
        return None
    if not isinstance(text, str):
        options.refuse("tokenizer.chat_template", "expected text")
    tokens = _list(options, "tokens", str)
    roles = [role for role in ("bos", "eos") if _id_key(role) in options.values]
    return Template(
        text, {f"{role}_token": tokens[_id_of(options, role, tokens)] for role in roles}
    )


def read_gguf_tokenizer(path: Path) -> Any:
    """A `tokenizers.Tokenizer`."""
    options = Config(GGUFFile("load_tokenizer", path).metadata, str(path))
    library = need("tokenizers", "a tokenizer")
    is_sentencepiece = options.choice("tokenizer.ggml.model", ["gpt2", "llama"]) == "llama"
    options.choice("tokenizer.ggml.remove_extra_whitespaces", [False], False)
    style = "" if is_sentencepiece else options.choice("tokenizer.ggml.pre", _PRE_TOKENIZERS)
    tokens, kinds = _list(options, "tokens", str), _list(options, "token_type", int)
    if len(kinds) != len(tokens):
        raise ValueError(f"{path} has {len(tokens)} tokens, but types for {len(kinds)}")
    ids = {token: number for number, token in enumerate(tokens)}
    if len(ids) != len(tokens):
        repeated = next(token for number, token in enumerate(tokens) if ids[token] != number)
        raise ValueError(f"{path}: the token {repeated!r} appears twice")

    if is_sentencepiece:
        tokenizer = _sentencepiece(library, options, ids, kinds)
    else:
        tokenizer = _byte_level(library, options, ids, style)
    tokenizer.add_tokens(
        [
            library.AddedToken(token, special=kind != _USER_DEFINED, normalized=False)
            for token, kind in zip(tokens, kinds, strict=True)
            if kind in (_CONTROL, _USER_DEFINED) or (kind == _UNKNOWN and is_sentencepiece)
        ]
    )

    added = {}
    for role, is_usual in (("bos", is_sentencepiece or style in _LLAMA3), ("eos", False)):
        if options.flag(f"tokenizer.ggml.add_{role}_token", is_usual):
            number = _id_of(options, role, tokens)
            added[role] = {"id": role, "ids": [number], "tokens": [tokens[number]]}
    tokenizer.post_processor = library.processors.TemplateProcessing(
        single=[piece for piece in ("bos", "$A", "eos") if piece == "$A" or piece in added],
        special_tokens=list(added.values()),
    )
    return tokenizer


def _byte_level(library: Any, options: Config, ids: dict[str, int], style: str) -> Any:
    options.choice("tokenizer.ggml.add_space_prefix", [False], False)
    merges = [tuple(merge.split(" ")) for merge in _list(options, "merges", str)]
    for pair in merges:
        if len(pair) != 2 or not all(part in ids for part in (*pair, "".join(pair))):
            raise ValueError(
                f"{options.origin}: the merge {' '.join(pair)!r} does not fit the tokens"
            )
    tokenizer = library.Tokenizer(library.models.BPE(ids, merges, ignore_merges=style in _LLAMA3))
    if style == "qwen2":
        tokenizer.normalizer = library.normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizer(library, style)
    tokenizer.decoder = library.decoders.ByteLevel()
    return tokenizer


def _sentencepiece(library: Any, options: Config, ids: dict[str, int], kinds: list[int]) -> Any:
    """Any two tokens merge if they spell a third, the best score first.

    As in llama.cpp, a space opens the text, and also each stretch after a special token.
    """
    if len(scores := _list(options, "scores", float)) != len(ids):
        raise ValueError(f"{options.origin} has {len(ids)} tokens, but scores for {len(scores)}")
    pieces = (x for x in ids if kinds[ids[x]] in (_NORMAL, _USER_DEFINED))
    splits = ((x[:at], x[at:]) for x in pieces for at in range(1, len(x)))
    merges = [(a, b) for a, b in splits if a in ids and b in ids]
    # Of equal scores, as runs of spaces have, the leftmost pair goes first: the one that has grown.
    merges.sort(key=lambda pair: (-scores[ids["".join(pair)]], -len(pair[0])))
    unknown = next((x for x in ids if kinds[ids[x]] == _UNKNOWN), None)
    tokenizer = library.Tokenizer(
        library.models.BPE(ids, merges, unk_token=unknown, byte_fallback=True)
    )
    adds_space, normalizers, decoders = (
        options.flag("tokenizer.ggml.add_space_prefix", True),
        library.normalizers,
        library.decoders,
    )
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁")] * adds_space + [normalizers.Replace(" ", "▁")]
    )
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(steps + [decoders.Strip(" ", left=1)] * adds_space)
    return tokenizer


def tokenizer_files(path: Path) -> dict[str, str]:
    """The texts of the files in which transformers would have the same tokenizer, if it has one."""
    options = Config(GGUFFile("save_pretrained", path).metadata, str(path))
    if options.get("tokenizer.ggml.tokens") is None:
        return {}
    tokens, template = _list(options, "tokens", str), options.get("tokenizer.chat_template")
    roles = (role for role in ("bos", "eos") if _id_key(role) in options.values)
    own = {f"{role}_token": tokens[_id_of(options, role, tokens)] for role in roles}
    own |= {"tokenizer_class": "PreTrainedTokenizerFast"} | (
        {"chat_template": template} if template else {}
    )
    return {
        "tokenizer.json": read_gguf_tokenizer(path).to_str(),
        "tokenizer_config.json": json.dumps(own),
    }


def _id_key(role: str) -> str:
    return f"tokenizer.ggml.{role}_token_id"


def _id_of(options: Config, role: str, tokens: list[str]) -> int:
    number = options.get(_id_key(role))
    if type(number) is not int or not 0 <= number < len(tokens):
        options.refuse(_id_key(role), f"expected an id below {len(tokens)}")
    return number


def _list(options: Config, name: str, kind: type) -> list[Any]:
    items = options.get(f"tokenizer.ggml.{name}")
    if not isinstance(items, list) or not all(type(item) is kind for item in items):
        raise ValueError(
            f"{options.origin}: tokenizer.ggml.{name} should be a list of {kind.__name__}"
        )
    return items


def pre_tokenizer(library: Any, style: str) -> Any:
    """`ByteLevel` spells bytes as characters, and with `use_regex` first cuts as GPT-2 does."""
    steps = library.pre_tokenizers
    if style == "gpt-2":
        return steps.ByteLevel(add_prefix_space=False)
    if style == "smollm":
        first = steps.Digits(individual_digits=True)
    else:
        first = steps.Split(library.Regex(_WORDS % (1 if style == "qwen2" else 3)), "isolated")
    spelling = steps.ByteLevel(add_prefix_space=False, use_regex=style == "smollm")
    return steps.Sequence([first, spelling])
