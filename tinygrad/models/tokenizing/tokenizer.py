"""Text to token ids and back, by the tokenizer that transformers would build from the same files.

tokenizer.json, vocab.txt, or vocab.json and merges.txt  +  tokenizer_config.json  ->  Tokenizer
"""

from __future__ import annotations

import os
from typing import Any

from tinygrad.models.config import Config
from tinygrad.models.source import Source, gguf_path
from tinygrad.models.text import read_text
from tinygrad.models.tokenizing.gguf_tokenizer import pre_tokenizer, read_gguf_tokenizer
from tinygrad.models.tokenizing.template import spelling
from tinygrad.models.tokenizing.whisper_languages import language_code
from tinygrad.support.extras import need

_ROLES = tuple(f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))
_END = "<|endoftext|>"
# The tokens of each class of transformers, where the options name none.
_DEFAULTS = {
    "bert": {role: f"[{role.removesuffix('_token').upper()}]" for role in _ROLES[2:]},
    "llama": {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
    "gpt2": dict.fromkeys(_ROLES[:3], _END),
    "whisper": dict.fromkeys(_ROLES[:3], _END),
    "qwen2": dict.fromkeys(("eos_token", "unk_token", "pad_token"), _END),
}
_LIKE_BERT = ("distilbert", "electra", "mobilebert")
_FLAGS = ("lstrip", "normalized", "rstrip", "single_word", "special")


def load_tokenizer(name_or_path: str | os.PathLike[str]) -> Any:
    """The `tokenizers.Tokenizer` of a Hugging Face name, a folder or a `.gguf` file.

    It neither pads nor truncates.
    `tokenizer.encode(text).ids` gives ids, and `tokenizer.decode(ids)` gives text.

    >>> from tinygrad.models import load_tokenizer
    >>> load_tokenizer("./no/such/model")
    Traceback (most recent call last):
    FileNotFoundError: './no/such/model' is neither a folder nor a Hugging Face name
    """
    if path := gguf_path(name_or_path):
        return read_gguf_tokenizer(path)
    return read_tokenizer(Source(name_or_path))


def read_tokenizer(source: Source) -> Any:
    """The steps in tokenizer.json stand, except where the options or the class say otherwise."""
    library, options = need("tokenizers", "a tokenizer"), source.tokenizer_options()
    kind = _kind(source, options)
    if path := source.find("tokenizer.json"):
        text = read_text(path)
        try:
            tokenizer = library.Tokenizer.from_str(text)
        except Exception as error:  # the package raises nothing narrower
            raise ValueError(f"{path} is not a tokenizer: {error}") from None
    else:
        tokenizer, kind = _from_vocabulary(library, source, options, kind)
    if kind == "bert" and isinstance(tokenizer.model, library.models.WordPiece):
        _set_up_bert(library, tokenizer, options)
    elif kind == "llama" and tokenizer.model.token_to_id("▁") is not None:
        _set_up_sentencepiece(library, tokenizer, options)
    elif kind in ("gpt2", "qwen2", "whisper") and isinstance(tokenizer.model, library.models.BPE):
        steps = tokenizer.pre_tokenizer
        for step in steps if isinstance(steps, library.pre_tokenizers.Sequence) else [steps]:
            if isinstance(step, library.pre_tokenizers.ByteLevel):
                step.add_prefix_space = options.flag("add_prefix_space", step.add_prefix_space)
    else:
        kind = ""
    options.values = _DEFAULTS.get(kind, {}) | options.values
    _add_tokens(library, tokenizer, source, options)
    if kind == "whisper" and tokenizer.token_to_id("<|startoftranscript|>") is None:
        kind = ""
    if frame := _frame(options, kind, is_bare=path is None):
        _enclose(library, tokenizer, *frame, kind)
    tokenizer.encode_special_tokens = options.flag("split_special_tokens", False)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _kind(source: Source, options: Config) -> str:
    """The class of transformers, as "bert" for BertTokenizerFast."""
    model = source.json("config.json", optional=True)
    if (family := model.get("model_type")) == "qwen2":  # many name another class by mistake
        return "qwen2"
    if family == "llama" and options.get("legacy") is None:  # it has no class of its own
        family = None
    name = options.get("tokenizer_class") or model.get("tokenizer_class") or family
    kind = str(name or "").removesuffix("Fast").removesuffix("Tokenizer").lower()
    return "bert" if kind in _LIKE_BERT else kind


def _from_vocabulary(library: Any, source: Source, options: Config, kind: str) -> tuple[Any, str]:
    if kind in ("bert", "") and (path := source.find("vocab.txt")):
        words = read_text(path).removesuffix("\n").split("\n")
        ids = {word.rstrip(): number for number, word in enumerate(words)}
        if (unknown := spelling(options.get("unk_token", "[UNK]"))) not in ids:
            raise ValueError(f"{path} lacks {unknown}, the token for unknown words")
        tokenizer = library.Tokenizer(library.models.WordPiece(ids, unk_token=unknown))
        tokenizer.pre_tokenizer = library.pre_tokenizers.BertPreTokenizer()
        tokenizer.decoder = library.decoders.WordPiece()
        return tokenizer, "bert"
    if kind in ("gpt2", "qwen2", "whisper") and source.find("vocab.json"):
        ids, lines = source.json("vocab.json"), read_text(source.file("merges.txt")).split("\n")
        merges = [tuple(line.split()) for line in lines if not line.startswith("#version")]
        try:
            tokenizer = library.Tokenizer(library.models.BPE(ids, list(filter(None, merges))))
        except Exception as error:
            raise ValueError(
                f"{source.name}: merges.txt does not fit vocab.json: {error}"
            ) from None
        if kind == "qwen2":
            tokenizer.normalizer = library.normalizers.NFC()
        tokenizer.pre_tokenizer = pre_tokenizer(library, "qwen2" if kind == "qwen2" else "gpt-2")
        tokenizer.decoder = library.decoders.ByteLevel()
        return tokenizer, kind
    raise source.lacks(
        "no tokenizer.json, nor BERT's vocab.txt, nor GPT-2's vocab.json and merges.txt. "
        "transformers' AutoTokenizer can save other kinds, such as a tokenizer.model, as the first"
    )


def _set_up_bert(library: Any, tokenizer: Any, options: Config) -> None:
    if tokenizer.normalizer is None:
        tokenizer.normalizer = library.normalizers.BertNormalizer()
    if isinstance(old := tokenizer.normalizer, library.normalizers.BertNormalizer):
        options.choice("strip_accents", (None, False, True))
        tokenizer.normalizer = library.normalizers.BertNormalizer(
            clean_text=old.clean_text,
            handle_chinese_chars=options.flag("tokenize_chinese_chars", old.handle_chinese_chars),
            strip_accents=options.values.get("strip_accents", old.strip_accents),
            lowercase=options.flag("do_lower_case", old.lowercase),
        )


def _set_up_sentencepiece(library: Any, tokenizer: Any, options: Config) -> None:
    """A space opens the text, and with `legacy` also each stretch after a special token."""
    decoders, adds_space = library.decoders, options.flag("add_prefix_space", True)
    scheme = "always" if options.flag("legacy", False) else "first"
    tokenizer.normalizer = None
    tokenizer.pre_tokenizer = library.pre_tokenizers.Metaspace(
        prepend_scheme=scheme if adds_space else "never", split=False
    )
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(steps + [decoders.Strip(" ", left=1)] * adds_space)


def _add_tokens(library: Any, tokenizer: Any, source: Source, options: Config) -> None:
    """Those that are listed by id, in that order, and then the special ones that are only named."""

    def token(name: str, value: Any, **flags: bool) -> Any:
        if not isinstance(content := spelling(value), str):
            options.refuse(name, "expected tokens")
        given = value if isinstance(value, dict) else {}
        return library.AddedToken(
            content, **{k: bool(given[k]) for k in _FLAGS if k in given} | flags
        )

    extra = options.get("extra_special_tokens") or options.get("additional_special_tokens", [])
    if not isinstance(extra, list | dict):
        options.refuse("additional_special_tokens", "expected tokens")
    roles = [*_ROLES, *(name for name in options.values if name.endswith("_token"))]
    named = [token(x, options.get(x), special=True) for x in roles if spelling(options.get(x))]
    for value in extra.values() if isinstance(extra, dict) else extra:
        named.append(token("additional_special_tokens", value, special=True))
    name, special = "added_tokens_decoder", {each.content for each in named}
    listed = tokenizer.get_added_tokens_decoder()
    if name in options.values:
        for number, value in options.section(name).values.items():
            if not number.isdecimal():
                options.refuse(name, "expected tokens by their ids")
            listed[int(number)] = token(name, value)
    else:
        for content, number in source.json("added_tokens.json", optional=True).items():
            if type(number) is not int:
                raise ValueError(f"{source.name}: added_tokens.json has no id for {content!r}")
            listed.setdefault(number, token(name, content, special=content in special))
    tokens = [listed[number] for number in sorted(listed)]
    for each in tokens:
        if each.content in (spelling(options.get(role)) for role in roles):
            each.special = True
    known = {each.content for each in tokens}
    tokenizer.add_tokens(tokens + [each for each in named if each.content not in known])


def _frame(options: Config, kind: str, is_bare: bool) -> tuple[list[str], list[str]] | None:
    """The tokens before and after a text, or None for those of tokenizer.json."""

    def role(name: str, is_on: bool = True) -> list[str]:
        return [text] if is_on and (text := spelling(options.get(f"{name}_token"))) else []

    if kind == "bert":
        return role("cls"), role("sep")
    if kind == "whisper":
        language = options.get("language") and language_code(options.get("language"))
        plain = not options.flag("predict_timestamps", False) and "notimestamps"
        names = ("startoftranscript", language, options.get("task"), plain)
        return [f"<|{name}|>" for name in names if name], role("eos")
    if is_bare:
        bos, eos = (role(name, options.flag(f"add_{name}_token", False)) for name in ("bos", "eos"))
        return bos, eos
    return None


def _enclose(library: Any, tokenizer: Any, before: list[str], after: list[str], kind: str) -> None:
    ids = {token: tokenizer.token_to_id(token) for token in before + after}
    if missing := [token for token, number in ids.items() if number is None]:
        raise ValueError(f"the tokenizer lacks {missing[0]}, which its settings put in each text")
    single = [*before, "$A", *after]
    first = [*before, "$A"] if kind == "whisper" else single  # of a pair of texts
    second = ["$B", *after] if kind in ("bert", "whisper") else [*before, "$B", *after]
    tokenizer.post_processor = library.processors.TemplateProcessing(
        single, first + [f"{piece}:1" for piece in second], list(ids.items())
    )
