"""Small work on one image after another, whose shapes are random or depend on the data."""

from abc import abstractmethod
from importlib import import_module
from itertools import cycle
from typing import Any

import numpy as np

from extra.bench.engines import CPU, TORCH, Engine
from extra.bench.rows.base import Array, Goal, Prepared, Row

FIRST_IMAGES = 8  # these are compared, and not timed


class PerImage(Row):
    group = "sizes"
    libraries = ("tinygrad", "torch")
    default_engines = (CPU, TORCH)
    goals = (Goal(CPU, 1 / 3, (TORCH,)),)
    tolerance = 1e-4

    @abstractmethod
    def work(self, library: str, tensor: Any, choice: Any) -> Array: ...

    def prepare(self, engine: Engine, inputs: tuple[list[Array], list[Any]]) -> Prepared:
        """The inputs are arrays, and what else changes from call to call. Both go round."""
        make = import_module(engine.library).Tensor
        tensors, choices = cycle(list(map(make, inputs[0]))), cycle(inputs[1])

        def run() -> Array:
            return self.work(engine.library, next(tensors), next(choices))

        return Prepared(run, np.concatenate([run() for _ in range(FIRST_IMAGES)]))


class Crop(PerImage):
    name = "sizes random resized crop of 3x256x256 to 64x64"

    def make_inputs(self) -> tuple[list[Array], list[Any]]:
        rng = np.random.default_rng(0)
        sizes = rng.integers(72, 257, (50_000, 2))  # so many that no turn repeats a crop
        crops = np.hstack([rng.integers(257 - sizes), sizes]).tolist()
        return list(rng.random((FIRST_IMAGES, 1, 3, 256, 256), np.float32)), crops

    def work(self, library: str, tensor: Any, choice: Any) -> Array:
        top, left, height, width = choice
        crop = tensor[:, :, top : top + height, left : left + width]
        if library == "torch":
            from torch.nn.functional import interpolate

            return np.asarray(interpolate(crop, (64, 64), mode="bilinear").numpy())
        return np.asarray(crop.interpolate((64, 64)).numpy())


class Suppression(PerImage):
    """Keep the best box, drop those that overlap it by a boolean mask, and go on with the rest."""

    name = "sizes suppression of 100 to 300 boxes"
    tolerance = 0

    def make_inputs(self) -> tuple[list[Array], list[Any]]:
        rng = np.random.default_rng(0)

        def detections(count: int) -> Array:
            corners, sizes = rng.uniform(0, 100, (count, 2)), rng.uniform(30, 60, (count, 2))
            return np.hstack([corners, corners + sizes, rng.random((count, 1))], dtype=np.float32)

        return list(map(detections, rng.integers(100, 301, 500))), [0.3]

    def work(self, library: str, tensor: Any, choice: Any) -> Array:
        boxes, order, kept = tensor[:, :4], tensor[:, 4].argsort(descending=True), []
        areas = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
        while order.shape[0]:
            kept.append(best := order[0].item())
            rest = order[1:]
            box, others = boxes[best], boxes[rest]
            sides = (others[:, 2:].minimum(box[2:]) - others[:, :2].maximum(box[:2])).clamp(0)
            shared = sides[:, 0] * sides[:, 1]
            order = rest[shared / (areas[best] + areas[rest] - shared) <= choice]
        return np.array(kept)
