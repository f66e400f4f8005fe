"""What every row of the speed table provides: inputs, a way to run them, and goals."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from numpy.typing import NDArray

from extra.bench.engines import CPU, C, Engine

Array = NDArray[Any]


@dataclass(frozen=True)
class Goal:
    """`engine` must reach `ratio` times the speed of the fastest of `rivals`."""

    engine: Engine
    ratio: float
    rivals: tuple[Engine, ...]

    def judge(self, seconds: Mapping[Engine, float]) -> tuple[Engine, float] | None:
        """The fastest rival that ran, and our speed over its speed; None without both sides."""
        rivals = [rival for rival in self.rivals if rival in seconds]
        if self.engine not in seconds or not rivals:
            return None
        fastest = min(rivals, key=seconds.__getitem__)
        return fastest, seconds[fastest] / seconds[self.engine]


C_KEEPS_UP = Goal(C, 0.7, (CPU,))


@dataclass(frozen=True)
class Prepared:
    """A row made ready on one engine."""

    run: Callable[[], object]  # does the work once, and returns only when it is done
    answer: Array  # compared between engines


class Row(ABC):
    """A piece of work. Rows and their inputs are pickled, to reach each engine's process."""

    libraries: ClassVar[tuple[str, ...]]
    goals: ClassVar[tuple[Goal, ...]]
    tolerance: ClassVar[float]  # the largest error allowed, as a share of the largest value

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def make_inputs(self) -> Any:
        """Called once, so that every engine gets the same values."""

    @abstractmethod
    def prepare(self, engine: Engine, inputs: Any) -> Prepared:
        """Called in the engine's process. Compile here, so that `run` does not."""

    def flops_and_bytes(self) -> tuple[int, int] | None:
        """The work's arithmetic and its least memory traffic, where they are known."""
        return None
