"""Code goes in; the same text comes out, with the kind and length of each token on each line.

The page builds its own elements from these, so no code is ever read as HTML.
"""

from __future__ import annotations

import functools
from typing import TypedDict

from pygments import token
from pygments.lexer import Lexer, RegexLexer
from pygments.lexers import get_lexer_by_name

PYGMENTS_NAMES = {"llvm": "llvm", "c": "c", "opencl": "c", "cuda": "cuda", "assembly": "gas"}

# The first that holds a token names its class in the style sheet.
CLASSES = (
    (token.Comment, "comment"),
    (token.Keyword.Type, "type"),
    (token.Keyword, "keyword"),
    (token.Number, "number"),
    (token.String, "string"),
    (token.Name.Function, "keyword"),
    (token.Name.Label, "type"),
    (token.Name.Variable, "variable"),
)

# Generated code repeats a few lines with other numbers, so a line is lexed once for all of them.
SAME_DIGITS = str.maketrans("23456789", "11111111")


class Listing(TypedDict):
    text: str
    patterns: list[list[tuple[str, int]]]  # runs of (class, code points)
    lines: list[int]  # the pattern of each line


class NotationLexer(RegexLexer):
    """Specs, kernel IR and SPIR-V, for which Pygments has no lexer."""

    tokens = {  # noqa: RUF012
        "root": [
            (r";.*", token.Comment),
            (r'"[^"]*"', token.String),
            (r"%\w+|\b(?:arg|v)\d+\b", token.Name.Variable),
            (r"\b(?:(?:b?float|u?int)\d+|bool)(?:x\d+)?\b", token.Keyword.Type),
            (r"\b(?:Op[A-Z]\w*|for|if|yield|return)\b|\b[A-Za-z_]\w*(?=\()", token.Keyword),
            (r"\d[\w.]*", token.Number),
            (r"\w+|\s+|.", token.Text),
        ]
    }


def highlight(text: str, language: str) -> Listing:
    numbers: dict[str, int] = {}
    shapes = text.translate(SAME_DIGITS).split("\n")
    lines = [numbers.setdefault(shape, len(numbers)) for shape in shapes]
    return {"text": text, "patterns": [_runs(shape, language) for shape in numbers], "lines": lines}


@functools.lru_cache(maxsize=1 << 14)
def _runs(line: str, language: str) -> list[tuple[str, int]]:
    runs: list[tuple[str, int]] = []
    for _, kind, text in _lexer(language).get_tokens_unprocessed(line + "\n"):
        name, length = _class_of(kind), len(text)
        if runs and runs[-1][0] == name:
            length += runs.pop()[1]
        runs.append((name, length))
    return runs


@functools.cache
def _class_of(kind: token._TokenType) -> str:
    return next((name for family, name in CLASSES if kind[: len(family)] == family), "")


@functools.cache
def _lexer(language: str) -> Lexer:
    name = PYGMENTS_NAMES.get(language)
    return get_lexer_by_name(name) if name else NotationLexer()
