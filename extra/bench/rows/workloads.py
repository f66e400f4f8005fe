"""Training as a user writes it, with no TinyJit, on batches whose sizes keep changing.

A row is a whole run in a new process with an empty kernel cache, so compiles count. `steps` is set
so that PyTorch takes about 10 s. Where both libraries spell a loss alike, they share its code.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from extra.bench.engines import CPU, TORCH, Engine
from extra.bench.rows.base import Array, Goal, Prepared, Row
from extra.bench.rows.models import MiniLM
from extra.bench.rows.overheads import write_our_bytecode

RATE, WEIGHT_DECAY = 1e-4, 0.01
COMPARED_STEPS = 50  # long after sizes come at launch, and before rounding differences add up

Batch = tuple[Array, ...]
Weights = dict[str, Array]
Step = Callable[[Batch], float]


def cross_entropy(logits: Any, labels: Any) -> Any:
    if hasattr(logits, "sparse_categorical_crossentropy"):
        return logits.sparse_categorical_crossentropy(labels)
    from torch.nn import functional

    return functional.cross_entropy(logits.flatten(0, -2), labels.flatten())


@dataclass(frozen=True)
class Workload(Row):
    steps: int

    title: ClassVar[str]
    sizes: ClassVar[range]
    widths: ClassVar[tuple[int, ...]]  # of the MLP that is the model, unless a row has another
    threads: ClassVar[int | None] = None
    in_training_mode: ClassVar[bool] = True  # whether the model's forward pass is
    group = "whole runs"
    libraries = ("tinygrad", "torch")
    default_engines = (CPU, TORCH)
    goals: ClassVar[tuple[Goal, ...]] = (Goal(CPU, 0.8, (TORCH,)),)
    tolerance = 1e-4
    rounds = 3
    is_cold = True

    @property
    def name(self) -> str:
        return f"sizes run {self.title}, {self.steps} steps"

    @abstractmethod
    def batch(self, size: int, rng: np.random.Generator) -> Batch: ...

    def loss(self, model: Any, *batch: Any) -> Any:
        return cross_entropy(model(batch[0]), batch[1])

    def model(self) -> Any:
        from extra.bench.networks import MLP

        return MLP(self.widths)

    def twin(self, weights: dict[str, Any]) -> Any:
        from extra.bench.twins.mlp import MLP

        return MLP(weights)

    def weights(self) -> Weights:
        from tinygrad import Tensor, nn

        Tensor.manual_seed(0)
        return {name: x.numpy() for name, x in nn.state.get_state_dict(self.model()).items()}

    def make_inputs(self) -> tuple[Weights, list[Batch]]:
        write_our_bytecode()
        rng = np.random.default_rng(0)
        sizes = rng.choice(self.sizes, self.steps).tolist()
        return self.weights(), [self.batch(size, rng) for size in sizes]

    def prepare(self, engine: Engine, inputs: tuple[Weights, list[Batch]]) -> Prepared:
        weights, batches = inputs
        step = self.make_step(engine, weights)
        return Prepared(lambda: np.array(list(map(step, batches)))[:COMPARED_STEPS], np.empty(0))

    def make_step(self, engine: Engine, weights: Weights) -> Step:
        return self.twin_step(weights) if engine.library == "torch" else self.our_step(weights)

    def our_step(self, weights: Weights, jit: bool = False) -> Step:
        from tinygrad import Tensor, TinyJit, nn
        from tinygrad.config import settings

        if self.threads:
            settings().change("THREADS", self.threads)
        model = self.model()
        nn.state.load_state_dict(model, {k: Tensor(x) for k, x in weights.items()}, verbose=False)
        optimizer = nn.optim.AdamW(nn.state.get_parameters(model), RATE, weight_decay=WEIGHT_DECAY)

        @Tensor.train()
        def train(*batch: Tensor) -> Any:
            optimizer.zero_grad()
            with Tensor.train(self.in_training_mode):
                loss = self.loss(model, *batch)
            loss.backward()
            optimizer.step()
            return loss

        step = TinyJit(train) if jit else train
        return lambda batch: float(step(*map(Tensor, batch)).item())

    def twin_step(self, weights: Weights) -> Step:
        import torch

        if self.threads:
            torch.set_num_threads(self.threads)
        state = {name: torch.tensor(array) for name, array in weights.items()}
        model = self.twin(state)
        if state.keys() == model.state_dict().keys():  # else it has its own names, and took them
            model.load_state_dict(state)
        optimizer = torch.optim.AdamW(
            model.parameters(), RATE, weight_decay=WEIGHT_DECAY, fused=True
        )

        def step(batch: Batch) -> float:
            optimizer.zero_grad()
            loss = self.loss(model, *map(torch.from_numpy, batch))
            loss.backward()
            optimizer.step()
            return float(loss.item())

        return step


class Transformer(Workload):
    title = "transformer on 20 to 180 tokens"
    sizes = range(20, 181)
    vocabulary, heads = 1000, 4

    def batch(self, size: int, rng: np.random.Generator) -> Batch:
        return tuple(rng.integers(self.vocabulary, size=(2, 16, size)))

    def model(self) -> Any:
        from extra.bench import networks

        return networks.Transformer(self.vocabulary, self.sizes[-1], 128, self.heads, layers=2)

    def twin(self, weights: dict[str, Any]) -> Any:
        from extra.bench.twins.gpt import GPT

        return GPT(weights, self.heads)


class GraphNetwork(Workload):
    """Classifies nodes. Each layer first takes the mean of a node and its neighbours."""

    title = "graph network on 2,000 to 9,000 nodes"
    sizes = range(2000, 9001)
    widths = (32, 64, 64, 64, 7)

    def batch(self, size: int, rng: np.random.Generator) -> Batch:
        sources, targets = rng.integers(size, size=(2, rng.integers(3 * size, 7 * size)))
        degrees = (1 + np.bincount(targets, minlength=size)).astype(np.float32)[:, None]
        features = rng.standard_normal((size, self.widths[0]), np.float32)
        return features, sources, targets, degrees, rng.integers(self.widths[-1], size=size)

    def loss(self, model: Any, *batch: Any) -> Any:
        x, sources, targets, degrees, labels = batch
        *hidden, last = model.layers
        for layer in hidden:
            total = x.index_add(0, targets, x.index_select(0, sources))
            x = layer(total / degrees).relu()
        return cross_entropy(last(x), labels)


class Policy(Workload):
    """REINFORCE, with one update for each episode, its returns normalised and an entropy bonus.

    Without that the loss is a sum that nearly cancels, and no two libraries agree on its digits.
    """

    title = "policy on episodes of 10 to 500 moves"
    sizes = range(10, 501)
    widths = (8, 128, 128, 4)

    def batch(self, size: int, rng: np.random.Generator) -> Batch:
        states = rng.standard_normal((size, self.widths[0]), np.float32)
        returns = rng.random(size, np.float32)[::-1].cumsum()[::-1].copy()
        return states, rng.integers(self.widths[-1], size=(size, 1)), returns

    def loss(self, model: Any, *batch: Any) -> Any:
        states, actions, returns = batch
        advantages = (returns - returns.mean()) / (returns.std() + 1e-8)
        logs = model(states).log_softmax(-1)
        gain = (logs.gather(1, actions).squeeze(1) * advantages).mean()
        return 0.1 * (logs.exp() * logs).mean() - gain


class FineTuning(Workload):
    """Each batch is padded to its longest text. Dropout is off, so that the losses can agree."""

    title = "minilm on one thread, padded to 16 to 128 tokens"
    sizes = range(16, 129)
    threads = 1
    in_training_mode = False
    texts, classes = 8, 4

    def batch(self, size: int, rng: np.random.Generator) -> Batch:
        lengths = np.append(rng.integers(4, size, self.texts - 1), size)
        mask = (np.arange(size) < lengths[:, None]).astype(np.int64)
        ids = rng.integers(2000, 30000, mask.shape) * mask
        return ids, mask, rng.integers(self.classes, size=self.texts)

    def loss(self, model: Any, *batch: Any) -> Any:
        ids, mask, labels = batch
        states = model["encoder"](ids, mask) * mask[..., None]
        return cross_entropy(model["head"](states.sum(1) / mask.sum(1)[:, None]), labels)

    def model(self) -> Any:
        from tinygrad import nn
        from tinygrad.models import from_pretrained

        return {"encoder": from_pretrained(MiniLM.checkpoint), "head": nn.Linear(384, self.classes)}

    def twin(self, weights: dict[str, Any]) -> Any:
        from torch import nn

        from extra.bench.twins.pretrained import Encoder

        head = nn.Linear(384, self.classes)
        head.load_state_dict({name: weights[f"head.{name}"] for name in ("weight", "bias")})
        return nn.ModuleDict({"encoder": Encoder(MiniLM.checkpoint, "sdpa").eval(), "head": head})
