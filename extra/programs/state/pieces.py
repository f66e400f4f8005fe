"""The fragments of source that programs are made of, by section, from the TOML files here.

`$` ends each name that a piece defines, and becomes a number of its own. Words in capitals are
holes for the writer to fill:

    V        a value to store              IT       a read of a place
    N        a read of a small number      R        the result of a call
    BODY     statements                    PARAMS   the step's parameters: `y`, and each `arg$`
    SHARED   declares each `var$` global or nonlocal
"""

from __future__ import annotations

import re
import textwrap
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Piece:
    setup: str = ""  # runs once, before the first call
    reads: Sequence[str] = ()  # expressions, any one of which will do
    writes: Sequence[str] = ()  # statements, for the body or between calls
    body: Sequence[str] = ()  # statements for the body
    between: Sequence[str] = ()  # statements for between calls
    values: Sequence[str] = ()  # what V may be
    state: str = ""  # an expression to compare after each call
    repeatable: bool = True  # whether a body that uses it must replay, with no warning


def fill(template: str, **holes: str) -> str:
    """A hole that starts a line may take several lines, which get its indentation."""

    def filled(match: re.Match[str]) -> str:
        indent, word = match.groups("")
        return textwrap.indent(holes.get(word, word), indent)

    return re.sub(r"(^ +)?\b([A-Z]+)\b", filled, template, flags=re.MULTILINE)


SECTIONS: dict[str, list[Piece]] = {
    section: [Piece(**fields) for fields in pieces.values()]
    for path in sorted(Path(__file__).parent.glob("*.toml"))
    for section, pieces in tomllib.loads(path.read_text()).items()
}
