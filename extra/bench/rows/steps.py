"""Whole training steps of the most common kinds of model, with goals near the machine's limit."""

from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from extra.bench import designs
from extra.bench.engines import CPU, PEERS
from extra.bench.rows.base import Goal
from extra.bench.rows.examples import TrainGPT
from extra.bench.rows.kernel import spell
from extra.bench.rows.networks import TrainMLP, TrainTransformer
from extra.bench.rows.training import BATCHES, RATE_SHARE, Batch, TrainingRow
from extra.bench.twins import kits

CLASSES = 16


class Step(TrainingRow):
    group = "steps"
    default_engines = (CPU, *PEERS)
    goals = (Goal(CPU, 1.3, PEERS),)
    rounds = 5


class MLPStep(Step, TrainMLP):
    @property
    def name(self) -> str:
        return super().name.replace("train", "step", 1)

    def flops_and_bytes(self) -> tuple[int, int]:
        """The first layer needs no gradient of its input."""
        first, *others = (a * b for a, b in zip(self.widths, self.widths[1:], strict=False))
        return self.batch * (4 * first + 6 * sum(others)), 0


class TransformerStep(Step, TrainTransformer):
    @property
    def name(self) -> str:
        return f"step transformer {self.layers} of {spell((self.batch, self.length, self.width))}"

    def flops_and_bytes(self) -> tuple[int, int]:
        """Of attention, only the products that the causal mask keeps, and none that is repeated."""
        per_layer = 12 * self.width + self.length
        each = 6 * self.width * (self.layers * per_layer + self.vocabulary)
        return self.batch * self.length * each, 0


@dataclass(frozen=True)
class DesignStep(Step):
    design: str  # in designs.py
    shape: tuple[int, ...]  # of a batch of images, or of tokens
    sizes: tuple[Any, ...]

    # In float32, a deep network's ReLUs flip, and PyTorch's own gradient is off by 0.2%.
    rate_share = RATE_SHARE / 10

    @property
    def name(self) -> str:
        return f"step {self.design}, {spell(self.shape)}"

    def example(self) -> ModuleType:
        return TrainGPT().example()

    def _built(self, kit: Any) -> Any:
        return getattr(designs, self.design)(kit, *self.sizes)

    def make_data(self, rng: np.random.Generator) -> tuple[list[Batch], dict[str, int]]:
        integers: Any = partial(rng.integers, self.sizes[-1], dtype=np.int32)
        if len(self.shape) == 2:
            return [(integers(size=self.shape), integers(size=self.shape))] * BATCHES, {}
        labels = self.shape[:1] + self.shape[2:] * (self.design == "unet")
        images = rng.standard_normal((BATCHES, *self.shape), np.float32)
        return [(x, integers(size=labels)) for x in images], {}

    def model(self, sizes: dict[str, int]) -> Any:
        return kits.Ours(self._built)

    def twin(self, weights: dict[str, Any], sizes: dict[str, int]) -> Any:
        return kits.in_torch(self._built)

    def jax_twin(self, sizes: dict[str, int]) -> Any:
        return kits.InJax(self._built)


STEP_ROWS: tuple[TrainingRow, ...] = (
    MLPStep(256, (768, 1536, 1536, 768, 100)),
    TransformerStep(16, 128, width=256, heads=8, layers=2, vocabulary=1024),
    TransformerStep(1, 2304, width=256, heads=4, layers=2, vocabulary=1024),
    DesignStep("llama", (4, 256), (256, 512, 8, 2, 1024)),
    DesignStep("resnet", (32, 3, 32, 32), ((32, 64, 128), CLASSES)),
    DesignStep("mobilenet", (16, 3, 96, 96), ((16, 24, 32, 64), CLASSES)),
    DesignStep("unet", (4, 3, 64, 64), ((32, 64, 128), CLASSES)),
)
