"""Build a byte-level BPE tokenizer and a chat template from a GGUF file's metadata.

The file holds the tokens and the merges. Of how text is first cut into words it holds only a name.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tinygrad.models.config import Config
from tinygrad.models.tokenizing.template import Template
from tinygrad.nn.state.gguf import GGUFFile
from tinygrad.support.extras import need

_CONTROL, _USER_DEFINED = 3, 4  # the types of tokens that are matched whole, before any merging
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
    options.choice("tokenizer.ggml.model", ["gpt2"])
    for name in ("add_space_prefix", "remove_extra_whitespaces"):
        options.choice(f"tokenizer.ggml.{name}", [False], False)
    style = options.choice("tokenizer.ggml.pre", _PRE_TOKENIZERS)
    tokens, kinds = _list(options, "tokens", str), _list(options, "token_type", int)
    if len(kinds) != len(tokens):
        raise ValueError(f"{path} has {len(tokens)} tokens, but types for {len(kinds)}")
    ids = {token: number for number, token in enumerate(tokens)}
    if len(ids) != len(tokens):
        repeated = next(token for number, token in enumerate(tokens) if ids[token] != number)
        raise ValueError(f"{path}: the token {repeated!r} appears twice")

    merges = [tuple(merge.split(" ")) for merge in _list(options, "merges", str)]
    for pair in merges:
        if len(pair) != 2 or not all(part in ids for part in (*pair, "".join(pair))):
            raise ValueError(f"{path}: the merge {' '.join(pair)!r} does not fit the tokens")
    tokenizer = library.Tokenizer(library.models.BPE(ids, merges, ignore_merges=style in _LLAMA3))
    if style == "qwen2":
        tokenizer.normalizer = library.normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizer(library, style)
    tokenizer.decoder = library.decoders.ByteLevel()
    tokenizer.add_tokens(
        [
            library.AddedToken(token, special=kind == _CONTROL, normalized=False)
            for token, kind in zip(tokens, kinds, strict=True)
            if kind in (_CONTROL, _USER_DEFINED)
        ]
    )

    added = {}
    for role, is_usual in (("bos", style in _LLAMA3), ("eos", False)):
        if options.flag(f"tokenizer.ggml.add_{role}_token", is_usual):
            number = _id_of(options, role, tokens)
            added[role] = {"id": role, "ids": [number], "tokens": [tokens[number]]}
    tokenizer.post_processor = library.processors.TemplateProcessing(
        single=[piece for piece in ("bos", "$A", "eos") if piece == "$A" or piece in added],
        special_tokens=list(added.values()),
    )
    return tokenizer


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
