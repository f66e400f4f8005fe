"""Teach Griffe, which reads the source for mkdocstrings, the API as programs see it.

A method of a private class appears under the public class, an object such as `Device` has the
members of its class, and a docstring's plain text and doctests become Markdown.
"""

from __future__ import annotations

import re
from typing import Any

import griffe

from extra.docs import public

# A doctest runs up to a blank line. Code spans and indented blocks are Markdown already.
_PIECES = re.compile(
    r"(?P<doctest>^>>>.*?(?=\n\n|\Z))|(?P<code>`[^`]+`|^ {4}[^\n]*)|(?P<special>[*<\[])",
    re.DOTALL | re.MULTILINE,
)


def as_markdown(doc: str) -> str:
    def convert(piece: re.Match[str]) -> str:
        if piece["doctest"]:
            return f"\n```pycon\n{piece[0]}\n```"
        return piece["code"] or f"&#{ord(piece[0])};"

    return _PIECES.sub(convert, doc)


class PublicNames(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        loaded = pkg.modules_collection
        for name in public.every_name():
            defined = loaded[name.source]
            defined.docstring = griffe.Docstring(as_markdown(name.doc), parent=defined)
            parent, _dot, last = name.path.rpartition(".")
            owner = loaded[parent].final_target if loaded[parent].is_alias else loaded[parent]
            if owner.members.get(last) is not defined:
                owner.members[last] = griffe.Alias(last, defined, parent=owner)
