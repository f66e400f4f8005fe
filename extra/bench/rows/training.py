"""Rows that are one training step of a model, against its twins in PyTorch and JAX.

Every engine starts from the same weights and sees the same batches, so the first losses must agree.
Each loss after the first depends on all of the backward pass and the update.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from extra.bench.engines import CPU, CPU_ENGINES, JAX, PEERS, Engine
from extra.bench.rows.base import C_KEEPS_UP, CUDA_KEEPS_UP, Array, Goal, Prepared, Row

BATCHES = 32
COMPARED_STEPS = 5
# A share of the example's peak rate. Without warm-up, the full rate magnifies rounding differences.
RATE_SHARE = 0.05

Batch = tuple[Array, Array]
Step = Callable[[], float]
Spread = Callable[[Any], Any]  # makes our optimizer, or PyTorch's model, data-parallel


def _as_it_is(value: Any) -> Any:
    return value


@dataclass(frozen=True)
class TrainingInputs:
    """All that a twin needs, as plain data, so that its process never imports the example."""

    weights: dict[str, Array]
    batches: list[Batch]
    sizes: dict[str, int]
    learning_rate: float
    weight_decay: float


class TrainingRow(Row):
    group = "train"
    libraries = ("tinygrad", "torch", "jax")
    default_engines: ClassVar[tuple[Engine, ...]] = CPU_ENGINES
    rounds = 7
    rate_share = RATE_SHARE
    goals: ClassVar[tuple[Goal, ...]] = (Goal(CPU, 1.1, PEERS), C_KEEPS_UP, CUDA_KEEPS_UP)
    tolerance = 1e-4  # PyTorch, eager and compiled, agrees with itself to about 1e-6

    @abstractmethod
    def example(self) -> ModuleType:
        """The module with `make_train_step`, `LEARNING_RATE` and `WEIGHT_DECAY`."""

    @abstractmethod
    def make_data(self, rng: np.random.Generator) -> tuple[list[Batch], dict[str, int]]:
        """BATCHES pairs of inputs and targets, and the sizes that `model` and `twin` receive."""

    @abstractmethod
    def model(self, sizes: dict[str, int]) -> Any: ...

    @abstractmethod
    def twin(self, weights: dict[str, Any], sizes: dict[str, int]) -> Any: ...

    @abstractmethod
    def jax_twin(self, sizes: dict[str, int]) -> Any: ...

    def make_inputs(self) -> TrainingInputs:
        from tinygrad import Tensor, nn

        example = self.example()
        batches, sizes = self.make_data(np.random.default_rng(0))
        Tensor.manual_seed(0)
        state = nn.state.get_state_dict(self.model(sizes))
        weights = {name: tensor.numpy() for name, tensor in state.items()}
        rate = example.LEARNING_RATE * self.rate_share
        return TrainingInputs(weights, batches, sizes, rate, example.WEIGHT_DECAY)

    def prepare(self, engine: Engine, inputs: TrainingInputs) -> Prepared:
        step = self.make_step(engine, inputs)
        return Prepared(step, np.array([step() for _ in range(COMPARED_STEPS)]))

    def make_step(self, engine: Engine, inputs: TrainingInputs) -> Step:
        """A function that trains on the next batch and returns the loss."""
        if engine.library == "torch":
            return self.twin_step(inputs, engine)
        return self._jax_step(inputs) if engine == JAX else self.our_step(inputs)

    def _jax_step(self, inputs: TrainingInputs) -> Step:
        import jax

        from extra.bench.twins.in_jax import make_train_step

        model = self.jax_twin(inputs.sizes)
        train_step = make_train_step(
            model, inputs.weights, inputs.learning_rate, inputs.weight_decay
        )
        batches = cycle(jax.device_put([(x, y.astype(np.int32)) for x, y in inputs.batches]))
        return lambda: float(train_step(*next(batches)))

    def our_step(
        self, inputs: TrainingInputs, spread: Spread = _as_it_is, jit: bool = True
    ) -> Step:
        from tinygrad import Device, Tensor, nn

        model = self.model(inputs.sizes)
        weights = {name: Tensor(array) for name, array in inputs.weights.items()}
        nn.state.load_state_dict(model, weights, verbose=False)
        optimizer = nn.optim.AdamW(
            nn.state.get_parameters(model),
            lr=inputs.learning_rate,
            weight_decay=inputs.weight_decay,
        )
        train_step = self.example().make_train_step(model, spread(optimizer))
        train_step = train_step if jit else train_step.__wrapped__
        batches = cycle([(Tensor(x).realize(), Tensor(y).realize()) for x, y in inputs.batches])
        device = Device[Device.DEFAULT]

        def step() -> float:
            loss = float(train_step(*next(batches)).item())
            device.synchronize()
            return loss

        return step

    def twin_step(self, inputs: TrainingInputs, engine: Engine, spread: Spread = _as_it_is) -> Step:
        import torch

        weights = {name: torch.from_numpy(array) for name, array in inputs.weights.items()}
        model = self.twin(weights, inputs.sizes)
        model.load_state_dict(weights)
        # On a CPU, PyTorch advises channels last for convolutions and pooling.
        layout = torch.preserve_format if engine.device else torch.channels_last
        model.to(engine.device, memory_format=layout)
        model = spread(model)
        optimizer = torch.optim.AdamW(
            model.parameters(), inputs.learning_rate, weight_decay=inputs.weight_decay, fused=True
        )
        put = partial(torch.tensor, device=engine.device)
        batches = cycle([(put(x), put(y).long()) for x, y in inputs.batches])

        def eager_loss(x: Any, y: Any) -> Any:
            return torch.nn.functional.cross_entropy(model(x).flatten(0, -2), y.flatten())

        if engine.compiled:
            torch.compiler.reset()  # past a few models in one function, it falls back to eager
        loss_of = torch.compile(eager_loss, dynamic=False) if engine.compiled else eager_loss

        def step() -> float:
            optimizer.zero_grad()
            loss = loss_of(*next(batches))
            loss.backward()
            optimizer.step()
            return float(loss.item())  # on a GPU, this waits for all that was launched before it

        return step
