"""What scripts print: coloured text, and the time that a block took."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable
from typing import Self

_COLOURS = ("black", "red", "green", "yellow", "blue", "magenta", "cyan", "white")  # ANSI's order
_FOREGROUND, _BACKGROUND, _BRIGHT = 30, 40, 60  # what ANSI adds to a colour's number


def colored(text: object, colour: str | None, background: bool = False) -> str:
    """`text` with the escape codes of a terminal colour. A name in capitals is the bright one.

    The colours are black, red, green, yellow, blue, magenta, cyan and white. With `None`, or with
    `NO_COLOR` set in the environment, the text stays plain.

    >>> "passed" in colored("passed", "green"), colored("plain", None)
    (True, 'plain')
    """
    if colour is not None and str(colour).lower() not in _COLOURS:
        raise ValueError(f"colored: unknown colour {colour!r}. Choose from: {', '.join(_COLOURS)}")
    if colour is None or os.environ.get("NO_COLOR"):
        return str(text)
    code = _COLOURS.index(colour.lower()) + (_BACKGROUND if background else _FOREGROUND)
    return f"\x1b[{code + _BRIGHT * colour.isupper()}m{text}\x1b[0m"


def printable(text: str) -> str:
    r"""`text` with each character that could steer a terminal written as its escape.

    >>> from tinygrad.support.terminal import printable
    >>> print(printable("red\x1b[31m\n"))
    red\x1b[31m\n
    """
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


class Timing(contextlib.ContextDecorator):
    """Prints `prefix` and the time that a `with` block or a decorated function took.

    `on_exit` is given the nanoseconds, and what it returns is printed too. Tensors are lazy and
    GPUs work in the background, so read a result in the block to count the time to compute it.

    >>> with Timing("sum: "):
    ...     total = Tensor.ones(8).sum().item()
    sum: ... ms
    """

    def __init__(
        self, prefix: str = "", on_exit: Callable[[int], str] | None = None, enabled: bool = True
    ) -> None:
        self._prefix, self._on_exit, self._enabled = prefix, on_exit, enabled
        self._starts: list[int] = []  # a decorated function may call itself

    def __enter__(self) -> Self:
        self._starts.append(time.perf_counter_ns())
        return self

    def __exit__(self, *exception: object) -> None:
        elapsed = time.perf_counter_ns() - self._starts.pop()
        if self._enabled:
            remark = self._on_exit(elapsed) if self._on_exit else ""
            print(f"{self._prefix}{elapsed / 1e6:.2f} ms{remark}")
