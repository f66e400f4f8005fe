"""The training rows of the two examples: their models, their twins and their data."""

from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from extra.bench.rows.training import BATCHES, Batch, TrainingRow


class TrainGPT(TrainingRow):
    @property
    def name(self) -> str:
        return "train gpt"

    def example(self) -> ModuleType:
        from examples import train_gpt

        return train_gpt

    def make_data(self, rng: np.random.Generator) -> tuple[list[Batch], dict[str, int]]:
        example = self.example()
        alphabet, tokens = example.encode(example.python_reference())
        starts = rng.integers(len(tokens) - example.CONTEXT, size=(BATCHES, example.BATCH))
        batches = [(x.numpy(), y.numpy()) for x, y in (example.windows(tokens, s) for s in starts)]
        return batches, {"vocabulary": len(alphabet), "heads": example.HEADS}

    def model(self, sizes: dict[str, int]) -> Any:
        return self.example().GPT(sizes["vocabulary"])

    def twin(self, weights: dict[str, Any], sizes: dict[str, int]) -> Any:
        from extra.bench.twins.gpt import GPT

        return GPT(weights, sizes["heads"])

    def jax_twin(self, sizes: dict[str, int]) -> Any:
        from extra.bench.twins.in_jax import gpt

        return partial(gpt, heads=sizes["heads"])


class TrainCNN(TrainingRow):
    """Trains on random pixels and labels, so that the benchmark needs no download."""

    @property
    def name(self) -> str:
        return "train cnn"

    def example(self) -> ModuleType:
        from examples import mnist

        return mnist

    def make_data(self, rng: np.random.Generator) -> tuple[list[Batch], dict[str, int]]:
        size = self.example().BATCH
        images = rng.integers(256, size=(BATCHES, size, 1, 28, 28), dtype=np.uint8)
        labels = rng.integers(10, size=(BATCHES, size), dtype=np.uint8)
        return list(zip(images, labels, strict=True)), {}

    def model(self, sizes: dict[str, int]) -> Any:
        return self.example().CNN()

    def twin(self, weights: dict[str, Any], sizes: dict[str, int]) -> Any:
        from extra.bench.twins.cnn import CNN

        return CNN(weights)

    def jax_twin(self, sizes: dict[str, int]) -> Any:
        from extra.bench.twins.in_jax import cnn

        return cnn
