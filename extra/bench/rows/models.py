"""Whole pretrained models, against ONNX Runtime with all of its graph optimisations.

Each shape is exported from PyTorch once, with fixed sizes, which suits ONNX Runtime best.
"""

import os
from abc import abstractmethod
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from extra.bench import store
from extra.bench.engines import CPU, ONNX, TORCH, Engine
from extra.bench.rows.base import Array, Goal, Prepared, Row
from extra.bench.rows.kernel import Shape, run_on_tinygrad, spell
from extra.bench.worker import Worker


@cache
def load_ours(name: str) -> Any:
    from tinygrad.models import from_pretrained

    return from_pretrained(name)


@dataclass(frozen=True)
class ModelRow(Row):
    shape: Shape  # of the input

    checkpoint: ClassVar[str]
    group = "models"
    libraries = ("tinygrad", "onnxruntime")
    default_engines = (CPU, ONNX)
    tolerance = 1e-4

    @abstractmethod
    def arguments(self, rng: np.random.Generator) -> list[Array]: ...

    @abstractmethod
    def twin(self) -> Any:
        """The model in PyTorch."""

    def make_inputs(self) -> tuple[list[Array], Path]:
        file = f"{self.checkpoint.rpartition('/')[2]}-{spell(self.shape)}.onnx"
        return self.arguments(np.random.default_rng(0)), store.folder() / file

    def prepare(self, engine: Engine, inputs: tuple[list[Array], Path]) -> Prepared:
        arguments, path = inputs
        if engine == ONNX:
            if not path.exists():
                with Worker(TORCH) as worker:
                    worker.call(self._export, arguments, path)
            return on_onnx_runtime(path, arguments)

        from tinygrad import no_grad

        model = load_ours(self.checkpoint)
        return run_on_tinygrad(engine, no_grad()(lambda *tensors: model(*tensors)), arguments)

    def _export(self, arguments: list[Array], path: Path) -> None:
        import torch

        tensors = tuple(map(torch.tensor, arguments))
        program = torch.onnx.export(self.twin().eval(), tensors, verbose=False)
        store.write_whole(path, lambda file: program.save(file, external_data=False))


def on_onnx_runtime(path: Path, arguments: list[Array]) -> Prepared:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = int(os.environ["THREADS"])
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    feed = {slot.name: array for slot, array in zip(session.get_inputs(), arguments, strict=True)}
    return Prepared(lambda: session.run(None, feed), session.run(None, feed)[0])


class ResNet18(ModelRow):
    checkpoint = "timm/resnet18.a1_in1k"
    goals = (Goal(CPU, 0.9, (ONNX,)),)

    @property
    def name(self) -> str:
        return f"resnet18 {spell(self.shape)}"

    def arguments(self, rng: np.random.Generator) -> list[Array]:
        return [rng.standard_normal(self.shape, np.float32)]

    def twin(self) -> Any:
        from extra.bench.twins.pretrained import ResNet

        return ResNet(self.checkpoint)


class MiniLM(ModelRow):
    checkpoint = "sentence-transformers/all-MiniLM-L6-v2"
    goals = (Goal(CPU, 1, (ONNX,)),)

    @property
    def name(self) -> str:
        return f"minilm {spell(self.shape)}"

    def arguments(self, rng: np.random.Generator) -> list[Array]:
        """The ids of ordinary words, and an attention mask without padding."""
        return [rng.integers(2000, 30000, self.shape, np.int32), np.ones(self.shape, np.int32)]

    def twin(self) -> Any:
        from extra.bench.twins.pretrained import Encoder

        return Encoder(self.checkpoint)
