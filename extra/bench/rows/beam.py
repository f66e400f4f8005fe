"""What a search for plans gains over the default plan, on one kernel row."""

from dataclasses import dataclass

from extra.bench.engines import CL, CL_BEAM, CPU, CPU_BEAM, Engine
from extra.bench.rows.base import Array, Goal, Prepared, Row
from extra.bench.rows.kernel import KernelRow

NO_LOSS = 0.95  # a search that keeps the default plan measures 1, give or take the noise


@dataclass(frozen=True)
class Beam(Row):
    """The searching engines start with an empty cache, so no earlier winner counts."""

    kernel: KernelRow

    group = "beam"
    libraries = ("tinygrad",)
    default_engines = (CPU, CPU_BEAM, CL, CL_BEAM)
    goals = (Goal(CPU_BEAM, NO_LOSS, (CPU,)), Goal(CL_BEAM, NO_LOSS, (CL,)))
    tolerance = KernelRow.tolerance

    @property
    def name(self) -> str:
        return f"beam {self.kernel.name}"

    def runs_on(self, engine: Engine) -> bool:
        return engine in self.default_engines

    def make_inputs(self) -> list[Array]:
        return self.kernel.make_inputs()

    def prepare(self, engine: Engine, inputs: list[Array]) -> Prepared:
        return self.kernel.prepare(engine, inputs)

    def flops_and_bytes(self) -> tuple[int, int] | None:
        return self.kernel.flops_and_bytes()
