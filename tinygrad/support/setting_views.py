"""Settings as objects that can be imported, and that always show the value in force."""

from __future__ import annotations

from tinygrad.config import settings


class SettingView:
    """A setting of this thread, with `value`, truth and comparisons.

    A write to `value` is for the whole process.

    >>> with Context(TRAINING=1):
    ...     bool(TRAINING), TRAINING >= 2
    (True, False)
    """

    def __init__(self, key: str) -> None:
        self.key = key

    @property
    def value(self) -> int:
        found: int = getattr(settings(), self.key)
        return found

    @value.setter
    def value(self, new: int) -> None:
        settings().change(self.key, new)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __int__(self) -> int:
        return self.value

    def __eq__(self, other: object) -> bool:
        return self.value == other

    def __lt__(self, other: float) -> bool:
        return self.value < other

    def __le__(self, other: float) -> bool:
        return self.value <= other

    def __gt__(self, other: float) -> bool:
        return self.value > other

    def __ge__(self, other: float) -> bool:
        return self.value >= other

    def __repr__(self) -> str:
        return f"{self.key}={self.value}"


DEBUG, BEAM, JIT, TRAINING, WINO = map(SettingView, ("DEBUG", "BEAM", "JIT", "TRAINING", "WINO"))
