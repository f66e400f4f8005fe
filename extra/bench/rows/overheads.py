"""Fixed costs: of a replay, of ops without a JIT, of the first training step and of the import."""

import compileall
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from extra.bench.engines import CPU, JAX, TORCH, TORCH_COMPILE, Engine
from extra.bench.rows.base import Array, Goal, Prepared, Row
from extra.bench.rows.kernel import Function, KernelRow, Shape, spell
from extra.bench.rows.training import TrainingInputs, TrainingRow


@dataclass(frozen=True)
class Replay(KernelRow):
    """Three ops on so few elements that the call is all that counts."""

    shape: Shape

    group = "overhead"
    libraries = ("tinygrad", "jax")
    goals = (Goal(CPU, 1 / 1.5, (JAX,)),)

    @property
    def name(self) -> str:
        return f"overhead of a replay {spell(self.shape)}"

    def shapes(self) -> list[Shape]:
        return [self.shape] * 3

    def function(self, library: str) -> Function:
        if library == "jax":
            from jax.numpy import maximum

            return lambda a, b, c: maximum(a * b + c, 0.0)
        return lambda a, b, c: (a * b + c).maximum(0.0)


class WithoutJit(Replay):
    goals = (Goal(CPU, 1 / 2, (JAX,)),)

    @property
    def name(self) -> str:
        return f"overhead without a jit {spell(self.shape)}"

    def prepare(self, engine: Engine, inputs: list[Array]) -> Prepared:
        function = self.function(engine.library)
        if engine == JAX:
            import jax

            arrays = jax.device_put(inputs)
            return Prepared(
                lambda: function(*arrays).block_until_ready(), np.asarray(function(*arrays))
            )

        from tinygrad import Device, Tensor

        tensors, device = [Tensor(array).realize() for array in inputs], Device[Device.DEFAULT]

        def run() -> Any:
            result = function(*tensors).realize()
            device.synchronize()
            return result

        return Prepared(run, run().numpy())


@dataclass(frozen=True)
class FirstStep(Row):
    """From a model and data in memory to the first loss. Imports before that are not counted."""

    training: TrainingRow

    group = "first"
    libraries = TrainingRow.libraries
    default_engines = (CPU, JAX, TORCH_COMPILE)
    goals = (Goal(CPU, 1, (JAX,)), Goal(CPU, 5, (TORCH_COMPILE,)))
    tolerance = TrainingRow.tolerance
    rounds = 3
    is_cold = True

    @property
    def name(self) -> str:
        return self.training.name.replace("train", "first step of", 1)

    def make_inputs(self) -> TrainingInputs:
        write_our_bytecode()
        return self.training.make_inputs()

    def prepare(self, engine: Engine, inputs: TrainingInputs) -> Prepared:
        step = self.training.make_step(engine, inputs)
        return Prepared(lambda: np.array([step()]), np.empty(0))


class Import(Row):
    """A whole new Python process. Ours also computes one op, whose kernel is cached on disk."""

    name = "overhead of the import"
    group = "overhead"
    libraries = ("tinygrad", "torch")
    default_engines = (CPU, TORCH)
    goals = (Goal(CPU, 3, (TORCH,)),)
    tolerance = 0
    rounds = 5

    def make_inputs(self) -> None:
        write_our_bytecode()

    def prepare(self, engine: Engine, inputs: None) -> Prepared:
        bare = f"import {engine.library}"
        with_op = f"{bare}; print(*({engine.library}.Tensor([1.0, 2.0]) * 3).tolist())"
        answer = np.array(_python(with_op).split(), float)
        return Prepared(lambda: _python(bare if engine.library == "torch" else with_op), answer)


def write_our_bytecode() -> None:
    """As pip did for the peers. A checkout may have none, and would parse its source each time."""
    import tinygrad

    compileall.compile_dir(Path(tinygrad.__file__).parent, quiet=2)


def _python(program: str) -> str:
    return subprocess.check_output([sys.executable, "-c", program], text=True)
