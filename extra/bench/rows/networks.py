"""Training rows of any size, on random data: an MLP, a CNN with batch norm and a transformer."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from extra.bench.engines import CPU, PEERS
from extra.bench.rows.examples import TrainCNN, TrainGPT
from extra.bench.rows.kernel import spell
from extra.bench.rows.training import BATCHES, Batch, TrainingRow


@dataclass(frozen=True)
class TrainMLP(TrainingRow):
    batch: int
    widths: tuple[int, ...]  # from the features to the classes

    default_engines = (CPU, *PEERS)

    @property
    def name(self) -> str:
        return f"train mlp {'-'.join(map(str, self.widths))}, batch {self.batch}"

    def example(self) -> ModuleType:
        return TrainCNN().example()

    def make_data(self, rng: np.random.Generator) -> tuple[list[Batch], dict[str, int]]:
        features = rng.standard_normal((BATCHES, self.batch, self.widths[0]), np.float32)
        labels = rng.integers(self.widths[-1], size=(BATCHES, self.batch), dtype=np.int32)
        return list(zip(features, labels, strict=True)), {}

    def model(self, sizes: dict[str, int]) -> Any:
        from extra.bench.networks import MLP

        return MLP(self.widths)

    def twin(self, weights: dict[str, Any], sizes: dict[str, int]) -> Any:
        from extra.bench.twins.mlp import MLP

        return MLP(weights)

    def jax_twin(self, sizes: dict[str, int]) -> Any:
        from extra.bench.twins.in_jax import mlp

        return mlp


@dataclass(frozen=True)
class TrainConvNet(TrainCNN):
    batch: int
    image: tuple[int, int, int]
    widths: tuple[int, int, int]
    classes: int

    default_engines = (CPU, *PEERS)

    @property
    def name(self) -> str:
        widths = "-".join(map(str, self.widths))
        return f"train convnet {widths}, {spell((self.batch, *self.image))}"

    def make_data(self, rng: np.random.Generator) -> tuple[list[Batch], dict[str, int]]:
        images = rng.integers(256, size=(BATCHES, self.batch, *self.image), dtype=np.uint8)
        labels = rng.integers(self.classes, size=(BATCHES, self.batch), dtype=np.int32)
        return list(zip(images, labels, strict=True)), {}

    def model(self, sizes: dict[str, int]) -> Any:
        from extra.bench.networks import CNN

        return CNN(self.image, self.widths, self.classes)


@dataclass(frozen=True)
class TrainTransformer(TrainGPT):
    batch: int
    length: int
    width: int
    heads: int
    layers: int
    vocabulary: int

    default_engines = (CPU, *PEERS)

    @property
    def name(self) -> str:
        return f"train transformer {self.layers} of {spell((self.batch, self.length, self.width))}"

    def make_data(self, rng: np.random.Generator) -> tuple[list[Batch], dict[str, int]]:
        shape = (BATCHES, 2, self.batch, self.length)
        tokens = rng.integers(self.vocabulary, size=shape, dtype=np.int32)
        return [(inputs, targets) for inputs, targets in tokens], {"heads": self.heads}

    def model(self, sizes: dict[str, int]) -> Any:
        from extra.bench.networks import Transformer

        return Transformer(self.vocabulary, self.length, self.width, self.heads, self.layers)
