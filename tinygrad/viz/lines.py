"""The trace's table of source lines, and the choice of those that stand for a kernel."""

from __future__ import annotations

from collections import Counter

from tinygrad.uop import origins
from tinygrad.viz.trace import Line

MAX_LINES = 12  # of the user's for one kernel, and as many of the library's
MAX_TEXT = 400  # characters of one line

Weights = Counter[origins.Origin]


class Lines:
    def __init__(self, edited_script: str | None) -> None:
        self._edited_script = edited_script
        self.table: list[Line] = []
        self._numbers: dict[tuple[origins.Line, bool], int] = {}

    def user(self, origin: origins.Origin | None) -> int | None:
        """With no line of the user's, as in a server's thread, the library's has to do."""
        if origin is None or origin.user is None:
            return self.library(origin)
        return self._number(origin.user, origin.is_gradient, is_library=False)

    def library(self, origin: origins.Origin | None) -> int | None:
        if origin is None or origin.library is None:
            return None
        return self._number(origin.library, origin.is_gradient, is_library=True)

    def heaviest(self, weights: Weights) -> list[int]:
        """The user's lines and then the library's. Equal weights stay in program order."""
        ordered = [origin for origin, _ in weights.most_common()]
        chosen: list[int] = []
        for number_of in (self.user, self.library):
            numbers = [n for n in dict.fromkeys(map(number_of, ordered)) if n is not None]
            chosen += numbers[:MAX_LINES]
        return list(dict.fromkeys(chosen))

    def _number(self, line: origins.Line, is_gradient: bool, is_library: bool) -> int:
        if (key := (line, is_gradient)) not in self._numbers:
            self._numbers[key] = len(self.table)
            self.table.append(
                Line(
                    file=line.file,
                    line=line.line,
                    function=line.function,
                    text="" if line.file == self._edited_script else line.text[:MAX_TEXT],
                    is_gradient=is_gradient,
                    is_library=is_library,
                )
            )
        return self._numbers[key]
