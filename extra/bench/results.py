"""Figures kept between runs, as JSON. A run replaces the rows that it measured, and no others.

Beside the file lies each row's reference answer, against which a quick run checks ours.
"""

import json
import re
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from extra.bench import store
from extra.bench.limits import Limits
from extra.bench.rows.base import Array

MEAN_GOALS = {
    "kernels": 1.15,
    "train": 1.5,
    "whole runs": 1.2,
    "onnx": 1.2,
}  # for geometric means of ratios
THE_LIMIT = "the limit"  # as a rival


@dataclass(frozen=True)
class Figure:
    """One goal of one row. Over 1, the ratio is in our favour."""

    row: str
    group: str
    engine: str
    rival: str
    ours: float  # seconds, or bytes in the group "peak"
    theirs: float
    ratio: float
    goal: float
    limit: float | None = None  # the least seconds that the machine allows
    fits_in_cache: bool = False  # then memory's bandwidth is no true limit

    @property
    def is_met(self) -> bool:
        return self.ratio >= self.goal


def mean_ratio(figures: Iterable[Figure]) -> float:
    return statistics.geometric_mean(figure.ratio for figure in figures)


class Results:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.limits: Limits | None = None
        self.threads = 0
        self.rows: dict[str, list[Figure]] = {}
        if not path.exists():
            return
        try:
            saved = json.loads(path.read_text())
            self.limits, self.threads = Limits(**saved["limits"]), saved["threads"]
            for values in saved["figures"]:
                self.rows.setdefault(values["row"], []).append(Figure(**values))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} does not hold the benchmark's results: {error!r}") from None

    def is_from(self, limits: Limits, threads: int) -> bool:
        """Whether figures from this machine belong with those that are here."""
        return self.limits is None or (self.limits.cpu, self.threads) == (limits.cpu, threads)

    def figures(self, names: Iterable[str]) -> list[Figure]:
        return [figure for name in names for figure in self.rows.get(name, ())]

    def save(self, name: str, figures: Sequence[Figure], answer: Array | None = None) -> None:
        assert self.limits is not None
        self.rows[name] = list(figures)
        saved = {
            "limits": asdict(self.limits),
            "threads": self.threads,
            "figures": [asdict(figure) for figure in self.figures(self.rows)],
        }
        store.write_whole(self.path, lambda path: path.write_text(json.dumps(saved, indent=1)))
        if answer is not None:
            store.write_whole(self._answer_path(name), lambda path: np.save(path, answer))

    def answer(self, name: str) -> Array | None:
        path = self._answer_path(name)
        return np.load(path) if path.exists() else None

    def _answer_path(self, name: str) -> Path:
        return self.path.with_name(f"{self.path.stem}-answers") / (
            re.sub(r"\W", "_", name) + ".npy"
        )
