"""Turn tokens into text as they come, up to a stop string."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

_BYTE = re.compile(r"<0x[0-9A-F]{2}>")  # SentencePiece's token for a byte that no other holds


def checked_stops(stop: str | Sequence[str] | None) -> tuple[str, ...]:
    stops = () if stop is None else (stop,) if isinstance(stop, str) else stop
    if not isinstance(stops, list | tuple) or not all(isinstance(x, str) and x for x in stops):
        raise ValueError(f"stop must be a string or a list of them, none empty, not {stop!r}")
    return tuple(stops)


class TextStream:
    """What tokens add to the text of `before`, in pieces that no later token can change.

    A character that spans several tokens waits for the last. So does a run of SentencePiece's byte
    tokens, all of which is replaced if any is stray, and text that may be the start of a stop.
    """

    def __init__(
        self, tokenizer: Any, before: Sequence[int] = (), stops: Sequence[str] = ()
    ) -> None:
        self._tokenizer, self._stops, self.is_stopped = tokenizer, stops, False
        self._shown, self._waiting, self._text = list(before), list[int](), ""

    def _piece(self) -> str:
        decode = self._tokenizer.decode
        old, text = decode(self._shown), decode(self._shown + self._waiting)
        return str(text[len(old) :] if text.startswith(old) else decode(self._waiting))

    def add(self, token: int) -> None:
        self._waiting.append(token)
        is_hidden = not self._tokenizer.decode([token] * 2)  # it does not end a run of bytes
        if is_hidden or _BYTE.fullmatch(self._tokenizer.id_to_token(token) or ""):
            text = self._piece() if self._stops else ""  # a stop may be spelt in bytes, as "\n" is
            is_settled = any(stop in self._text + text for stop in self._stops)
        else:
            is_settled = bool(text := self._piece()) and not text.endswith("\ufffd")
        if is_settled:
            self._settle(text)

    def _settle(self, text: str) -> None:
        self._shown, self._waiting, self._text = self._waiting, [], self._text + text
        if found := [at for stop in self._stops if (at := self._text.find(stop)) >= 0]:
            self._text, self.is_stopped = self._text[: min(found)], True

    def take(self, is_last: bool = False) -> str:
        """The text that has become sure since the last call."""
        if is_last and self._waiting and not self.is_stopped:
            self._settle(self._piece())
        text, end = self._text, len(self._text)
        if self._stops and not (is_last or self.is_stopped):
            starts = range(max(0, end - max(map(len, self._stops))), end)
            end = next(
                (at for at in starts if any(x.startswith(text[at:]) for x in self._stops)), end
            )
        self._text = text[end:]
        return text[:end]
