"""ONNX files beside ONNX Runtime with all its optimisations, and exports to C beside device CPU."""

import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from extra.bench import store
from extra.bench.engines import CPU, EXPORTED, ONNX, TORCH, Engine
from extra.bench.rows.base import Array, Goal, Prepared, Row
from extra.bench.rows.kernel import Shape, spell
from extra.bench.rows.models import ModelRow, load_ours, on_onnx_runtime
from extra.bench.worker import Worker

Feed = dict[str, Array]

VOICES, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_PHONEMES = "ðə kwˈɪk bɹˈaʊn fˈɒks dʒˈʌmps ˌəʊvə ðə lˈeɪzi dˈɒɡ, and ɹˈʌnz."  # noqa: RUF001


def _export(*arguments: Any) -> None:
    from extra.bench.twins.exports import export

    export(*arguments)


def _words(rng: np.random.Generator, shape: Shape) -> Feed:
    return {
        "input_ids": rng.integers(2000, 30000, shape),
        "attention_mask": np.ones(shape, np.int64),
    }


def _sentence() -> Feed:
    """Random ids make the voice so unstable that ONNX Runtime disagrees with itself by 1e-4."""
    from huggingface_hub import hf_hub_download

    config = json.loads(Path(hf_hub_download(VOICES, f"{VOICE}.json")).read_bytes())
    ids = [n for symbol in "_".join(f"^{_PHONEMES}$") for n in config["phoneme_id_map"][symbol]]
    no_noise = np.array([0, 1, 0], np.float32)
    return {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": no_noise}


_FEEDS: dict[str, Callable[[np.random.Generator, Any], Feed]] = {
    "pixels": lambda rng, shape: {"pixel_values": rng.standard_normal(shape, np.float32)},
    "sound": lambda rng, shape: {"input_values": rng.standard_normal(shape, np.float32)},
    "words": lambda rng, shape: _words(rng, shape) | {"token_type_ids": np.zeros(shape, np.int64)},
    "pairs": lambda rng, shape: (
        _words(rng, shape)
        | {"decoder_input_ids": rng.integers(2000, 30000, (shape[0], shape[1] // 2))}
    ),
    "phonemes": lambda rng, shape: _sentence(),
}


@dataclass(frozen=True)
class Imported(Row):
    label: str
    checkpoint: str
    feed: str
    shape: Shape
    file: str = ""  # in the checkpoint. Without one, PyTorch exports it
    axes: tuple[int, ...] = (0,)  # those of an export whose sizes may change

    group = "onnx"
    libraries = ("tinygrad", "onnxruntime")
    default_engines = (CPU, ONNX)
    goals = (Goal(CPU, 0.85, (ONNX,)),)
    tolerance = 1e-4

    @property
    def name(self) -> str:
        return f"onnx {self.label} {spell(self.shape)}"

    def make_inputs(self) -> tuple[Feed, Path]:
        from huggingface_hub import hf_hub_download

        feed = _FEEDS[self.feed](np.random.default_rng(0), self.shape)
        if self.file:
            return feed, Path(hf_hub_download(self.checkpoint, self.file))
        if not (path := store.folder() / f"{self.label}.onnx").exists():
            with Worker(TORCH) as worker:
                store.write_whole(
                    path, lambda file: worker.call(_export, self.checkpoint, feed, self.axes, file)
                )
        return feed, path

    def prepare(self, engine: Engine, inputs: tuple[Feed, Path]) -> Prepared:
        feed, path = inputs
        if engine == ONNX:
            return on_onnx_runtime(path, list(feed.values()))

        from tinygrad.nn.onnx import OnnxRunner

        runner = OnnxRunner(path)

        def run() -> list[Array]:
            return [x.numpy() for x in runner(feed).values()]

        return Prepared(run, run()[0])

    def make_step(self, engine: Engine, inputs: tuple[Feed, Path]) -> Any:
        return self.prepare(engine, inputs).run


@dataclass(frozen=True)
class Exported(Row):
    """The time includes sending the tensors to and from the C program, through pipes."""

    model: ModelRow

    group = "export"
    libraries = ("tinygrad",)
    default_engines = (CPU, EXPORTED)
    goals = (Goal(EXPORTED, 0.9, (CPU,)),)
    tolerance = 1e-4

    @property
    def name(self) -> str:
        return f"export {self.model.name}"

    def runs_on(self, engine: Engine) -> bool:
        return engine in self.default_engines

    def make_inputs(self) -> tuple[list[Array], Path]:
        return self.model.make_inputs()

    def prepare(self, engine: Engine, inputs: tuple[list[Array], Path]) -> Prepared:
        if engine == CPU:
            return self.model.prepare(engine, inputs)

        from extra.run_export import Running, build
        from tinygrad import Tensor, export_c, no_grad
        from tinygrad.config import settings

        model, arguments = load_ours(self.model.checkpoint), inputs[0]
        with no_grad(), tempfile.TemporaryDirectory() as folder:
            like = [model(*map(Tensor, arguments)).numpy()]
            export_c(model, arguments, folder)
            program = Running(build(Path(folder), "cc"), settings().THREADS)
            return Prepared(lambda: program(arguments, like), program(arguments, like)[0])


IMPORTED_ROWS = (
    Imported("minilm", "Xenova/all-MiniLM-L6-v2", "words", (8, 128), "onnx/model.onnx"),
    Imported("piper", VOICES, "phonemes", (1, 127), VOICE),
    Imported("resnet50", "microsoft/resnet-50", "pixels", (1, 3, 224, 224)),
    Imported("vit", "google/vit-base-patch16-224", "pixels", (1, 3, 224, 224)),
    Imported("detr", "facebook/detr-resnet-50", "pixels", (1, 3, 480, 640), axes=(0, 2, 3)),
    Imported("wav2vec2", "facebook/wav2vec2-base-960h", "sound", (1, 64000), axes=(0, 1)),
    Imported("t5", "google-t5/t5-small", "pairs", (4, 64), axes=(0, 1)),
)
