"""Other rows with sizes that come at launch, or with no TinyJit, against the engine CPU.steady."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from extra.bench.engines import CPU, CPU_STEADY, TORCH, Engine
from extra.bench.rows.axes import AlongAxis
from extra.bench.rows.base import Array, Goal, Prepared, Row
from extra.bench.rows.kernel import Function, KernelRow, run_on_tinygrad
from extra.bench.rows.layers import Embedding
from extra.bench.rows.training import COMPARED_STEPS, TrainingInputs, TrainingRow

EARLIER_SHARES = (0.7, 1.3, 0.85)  # of each size that varies, in the calls before the timed ones


class Unsteady(Row):
    group = "sizes"
    goals: ClassVar[tuple[Goal, ...]] = (Goal(CPU, 0.9, (CPU_STEADY,)),)
    tolerance = 1e-4

    def runs_on(self, engine: Engine) -> bool:
        return engine.steady or super().runs_on(engine)


@dataclass(frozen=True)
class AtLaunch(Unsteady):
    kernel: Any  # a KernelRow
    varying: tuple[str, ...]  # the names of its fields

    libraries = ("tinygrad",)
    default_engines = (CPU, CPU_STEADY)

    @property
    def name(self) -> str:
        return f"sizes at launch {self.kernel.name}, any {', '.join(self.varying)}"

    def make_inputs(self) -> list[list[Array]]:
        def scaled(share: float) -> KernelRow:
            sizes = {name: round(getattr(self.kernel, name) * share) for name in self.varying}
            row: KernelRow = replace(self.kernel, **sizes)
            return row

        return [scaled(share).make_inputs() for share in (*EARLIER_SHARES, 1)]

    def prepare(self, engine: Engine, inputs: list[list[Array]]) -> Prepared:
        from tinygrad.program import cache

        programs: list[Any] = []
        cache.clear()
        cache.found.append(programs.append)
        try:
            earlier = [] if engine.steady else inputs[:-1]
            function = self.kernel.function(engine.library)
            prepared = run_on_tinygrad(engine, function, inputs[-1], earlier)
        finally:
            cache.found.remove(programs.append)
        if programs[-1].is_linked == engine.steady:
            raise RuntimeError(f"its sizes {'came' if engine.steady else 'did not come'} at launch")
        return prepared


class Map(AlongAxis):
    @property
    def name(self) -> str:
        return f"map {self.rows}x{self.columns}"

    def shapes(self) -> list[tuple[int, ...]]:
        return [(self.rows, self.columns), (self.columns,)]

    def function(self, library: str) -> Function:
        return lambda x, bias: (x + bias).tanh() * x


class EmbeddingGradient(Embedding):
    @property
    def name(self) -> str:
        return f"gradient of {super().name}"

    def make_inputs(self) -> list[Array]:
        incoming = np.random.default_rng(1).random((self.tokens, self.width), np.float32)
        return [*super().make_inputs(), incoming]

    def function(self, library: str) -> Function:
        return lambda table, tokens, incoming: table[tokens].gradient(table, gradient=incoming)[0]


@dataclass(frozen=True)
class Unjitted(Unsteady):
    training: TrainingRow

    libraries = ("tinygrad", "torch")
    default_engines = (CPU, CPU_STEADY, TORCH)
    goals: ClassVar[tuple[Goal, ...]] = (*Unsteady.goals, Goal(CPU, 1, (TORCH,)))
    rounds = TrainingRow.rounds

    @property
    def name(self) -> str:
        return f"sizes no jit {self.training.name}"

    def make_inputs(self) -> TrainingInputs:
        return self.training.make_inputs()

    def prepare(self, engine: Engine, inputs: TrainingInputs) -> Prepared:
        if engine.library != "tinygrad":
            return self.training.prepare(engine, inputs)
        from tinygrad.program import cache

        cache.clear()  # an earlier row may have had this graph with other sizes
        step = self.training.our_step(inputs, jit=engine.steady)
        return Prepared(step, np.array([step() for _ in range(COMPARED_STEPS)]))


class TinyUnjitted(Unjitted):
    """So small that Python's time is all that counts."""

    goals = (Goal(CPU, 0.7, (TORCH,)),)
