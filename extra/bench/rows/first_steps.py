"""First steps that give the compiler much to do. No peer compiles them, so the goal is a time."""

from contextlib import nullcontext
from typing import Any

import numpy as np

from extra.bench.engines import Engine
from extra.bench.rows.base import Array, Prepared, Row
from extra.bench.rows.models import ResNet18
from extra.bench.rows.overheads import write_our_bytecode
from extra.bench.rows.workloads import WEIGHT_DECAY, Batch, Transformer, Workload, cross_entropy


class FirstStepOf(Workload):
    """From a model and a batch in memory to the first loss. PyTorch only checks the answer."""

    group = "sizes"
    goals = ()

    @property
    def name(self) -> str:
        return f"sizes first step of {self.title}"


class FirstOfTransformer(FirstStepOf, Transformer):
    title, sizes, most_seconds = "a transformer", range(128, 129), 0.7


class FirstOfDeepMLP(FirstStepOf):
    """Residual, so that the first layers still count in the loss."""

    title, sizes, most_seconds = "200 layers", range(32, 33), 4.6
    widths = (64,) * 201

    def batch(self, size: int, rng: np.random.Generator) -> Batch:
        return rng.standard_normal((size, 64), np.float32), rng.integers(64, size=size)

    def loss(self, model: Any, *batch: Any) -> Any:
        x, labels = batch
        for layer in model.layers:
            x = x + 0.1 * layer(x).tanh()
        return cross_entropy(x, labels)


class FirstOfResNet(FirstStepOf):
    title, sizes, most_seconds = "resnet18", range(8, 9), 1.5

    def batch(self, size: int, rng: np.random.Generator) -> Batch:
        return rng.standard_normal((size, 3, 64, 64), np.float32), rng.integers(1000, size=size)

    def model(self) -> Any:
        from tinygrad.models import from_pretrained

        return from_pretrained(ResNet18.checkpoint)

    def twin(self, weights: dict[str, Any]) -> Any:
        from extra.bench.twins.pretrained import TrainedResNet

        return TrainedResNet(weights)


class FirstOfAdamW(Row):
    """The update alone, from given gradients. The answer is how far some of the tensors moved."""

    name = "sizes first step of AdamW over 5,000 tensors"
    group, most_seconds = "sizes", 10.4
    libraries, default_engines = Workload.libraries, Workload.default_engines
    goals, tolerance, rounds, is_cold = (), 1e-4, 3, True

    def make_inputs(self) -> list[Array]:
        write_our_bytecode()
        rng, shapes = np.random.default_rng(0), [(16, 16), (16,), (32, 16), (32,)] * 1250
        return [rng.standard_normal((2, *shape), np.float32) for shape in shapes]

    def prepare(self, engine: Engine, inputs: list[Array]) -> Prepared:
        make: Any
        kind: Any
        training: Any
        if engine.library == "torch":
            import torch

            make, kind, training = torch.tensor, torch.optim.AdamW, nullcontext
        else:
            from tinygrad import Tensor, nn

            make, kind, training = Tensor, nn.optim.AdamW, Tensor.train
        tensors = [make(value, requires_grad=True) for value, _ in inputs]
        optimizer = kind(tensors, 0.1, weight_decay=WEIGHT_DECAY)
        for tensor, (_, gradient) in zip(tensors, inputs, strict=True):
            tensor.grad = make(gradient)

        def run() -> Array:
            with training():
                optimizer.step()
            moves = (tensors[i].detach().numpy() - inputs[i][0] for i in (0, 1, 2502, 4999))
            return np.concatenate(list(moves), axis=None)

        return Prepared(run, np.empty(0))
