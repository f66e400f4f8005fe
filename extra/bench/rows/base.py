"""What every row of the speed table provides: inputs, a way to run them, and goals."""

import statistics
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any, ClassVar

from numpy.typing import NDArray

from extra.bench.engines import CPU, CUDA, PEERS, TORCH_CUDA, C, Engine

Array = NDArray[Any]


@dataclass(frozen=True)
class Goal:
    """`engine` must reach `ratio` times the speed of the fastest of `rivals`."""

    engine: Engine
    ratio: float
    rivals: tuple[Engine, ...]

    def judge(self, turns: Mapping[Engine, Sequence[float]]) -> tuple[Engine, float] | None:
        """The fastest rival that ran, and our speed over its speed; None without both sides.

        The ratio is taken in each round, where both met the same spell of the machine. A rival
        that took only one turn is held against each of ours.
        """
        if self.engine not in turns:
            return None
        ratios = {
            rival: statistics.median(
                theirs / ours for theirs, ours in zip(cycle(turns[rival]), turns[self.engine])
            )
            for rival in self.rivals
            if rival in turns
        }
        return min(ratios.items(), key=lambda item: item[1], default=None)


C_KEEPS_UP = Goal(C, 0.7, (CPU,))
CUDA_KEEPS_UP = Goal(CUDA, 0.7, (TORCH_CUDA,))


@dataclass(frozen=True)
class Prepared:
    """A row made ready on one engine."""

    # Does the work once, and returns only when it is done. None if only the answer is wanted.
    run: Callable[[], object] | None
    answer: Array  # compared between engines
    traffic: int | None = None  # the bytes that a run must read, if the row cannot say before


class Row(ABC):
    """A piece of work. Rows and their inputs are pickled, to reach each engine's process."""

    group: ClassVar[str]
    libraries: ClassVar[tuple[str, ...]]
    default_engines: ClassVar[tuple[Engine, ...]] = (CPU, *PEERS)
    goals: ClassVar[tuple[Goal, ...]]
    tolerance: ClassVar[float]  # the largest error allowed, as a share of the largest value
    share_goal: ClassVar[float | None] = None  # the share of the machine's limit for CPU to reach
    most_seconds: ClassVar[float | None] = None  # for CPU, where no rival does the same work
    rounds: ClassVar[int] = 9  # unless the command line says otherwise
    # If so, a turn is one run in a new process with empty caches, and that run returns the answer.
    is_cold: ClassVar[bool] = False

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def make_inputs(self) -> Any:
        """Called once, so that every engine gets the same values."""

    @abstractmethod
    def prepare(self, engine: Engine, inputs: Any) -> Prepared:
        """Called in the engine's process. Compile here, so that `run` does not."""

    def runs_on(self, engine: Engine) -> bool:
        return engine.library in self.libraries and not (
            engine.naive or engine.beam or engine.steady or engine.exported
        )

    def flops_and_bytes(self) -> tuple[int, int] | None:
        """The work's arithmetic and its least memory traffic, where they are known."""
        return None
