"""Factorisations, Fourier transforms, and the ops on images and statistics, beside their rivals."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from extra.bench.engines import CPU, NUMPY, TORCH, Engine
from extra.bench.rows.base import Array, Goal, Prepared
from extra.bench.rows.kernel import Function, KernelRow, Shape, spell


@dataclass(frozen=True)
class OpRow(KernelRow):
    """The engine `numpy` runs SciPy."""

    op: str
    shape: Shape
    ratio: float = 0.5

    group = "ops"
    libraries: ClassVar[tuple[str, ...]] = ("tinygrad", "numpy", "torch")
    default_engines: ClassVar[tuple[Engine, ...]] = (CPU, NUMPY, TORCH)
    rounds = 5

    @property
    def goals(self) -> tuple[Goal, ...]:  # type: ignore[override]
        return (Goal(CPU, self.ratio, (NUMPY, TORCH)),)

    @property
    def name(self) -> str:
        return f"{self.op} {spell(self.shape)}"

    def shapes(self) -> list[Shape]:
        return [self.shape]


class Factorisation(OpRow):
    tolerance = 1e-3

    def make_inputs(self) -> list[Array]:
        (a,), size = super().make_inputs(), self.shape[-1]
        # SciPy would notice a symmetric matrix, and solve it by Cholesky's method.
        a = (
            a @ a.swapaxes(-1, -2) / size
            if self.op in ("cholesky", "eigh")
            else a / (3 * size**0.5)
        )
        a = a + np.eye(size, dtype=np.float32)
        return [a, a[..., :1] + 1] if self.op == "solve" else [a]

    def function(self, library: str) -> Function:
        def run(a: Any, *others: Any) -> Any:
            if library == "tinygrad":
                found = getattr(a, self.op)(*others)
            elif library == "torch":
                import torch

                found = getattr(torch.linalg, self.op)(a, *others)
            else:
                from scipy import linalg

                options = {"lower": True} if self.op == "cholesky" else {}
                module = np.linalg if a.ndim > 2 else linalg  # SciPy loops over a batch
                found = getattr(module, self.op)(a, *others, **options if a.ndim == 2 else {})
            # The signs of vectors are anyone's choice, so the answer is the matrix again.
            if self.op == "eigh":
                return (found[1] * found[0]) @ found[1].T
            if self.op == "svd":
                return (found[0] * found[1]) @ found[2]
            return found[0] @ found[1] if self.op == "qr" else found

        return run


class Fourier(OpRow):
    def function(self, library: str) -> Function:
        if library == "numpy":
            from scipy import fft

            return lambda x: fft.rfft(x, workers=-1).view(np.float32).reshape(len(x), -1, 2)
        if library == "tinygrad":
            return lambda x: x.rfft()
        import torch

        return lambda x: torch.view_as_real(torch.fft.rfft(x))


class TorchOp(OpRow):
    """Only PyTorch is a rival."""

    libraries = ("tinygrad", "torch")
    default_engines = (CPU, TORCH)


class Spectrogram(TorchOp):
    """The shape is that of the signals, and then the size of a frame."""

    def make_inputs(self) -> list[Array]:
        return [*super().make_inputs(), np.hanning(self.shape[-1]).astype(np.float32)]

    def shapes(self) -> list[Shape]:
        return [self.shape[:-1]]

    def function(self, library: str) -> Function:
        if library == "tinygrad":
            return lambda x, window: x.stft(len(window), window=window)
        import torch

        return lambda x, w: torch.view_as_real(x.stft(len(w), window=w, return_complex=True))


class Everyday(TorchOp):
    def make_inputs(self) -> list[Array]:
        (x,), rng = super().make_inputs(), np.random.default_rng(1)
        if self.op == "grid_sample":
            return [x, rng.uniform(-1, 1, (len(x), *x.shape[2:], 2)).astype(np.float32)]
        if self.op == "ctc_loss":
            steps, batch, classes = x.shape
            lengths = [np.full(batch, n) for n in (steps, steps // 5)]
            return [x - 4, rng.integers(1, classes, (batch, steps // 5)), *lengths]
        if self.op == "searchsorted":
            return [np.sort(x[::10]), x]
        return [(x * 1000).astype(np.int32) if self.op == "unique" else x]

    def function(self, library: str) -> Function:
        def run(x: Any, *others: Any) -> Any:
            options: dict[str, Any] = {"dim": -1} if self.op == "median" else {}
            if self.op == "interpolate":
                options = {"scale_factor": 1.5, "mode": "bicubic"}
            if self.op == "grid_sample":
                options = {"align_corners": False}
            if library == "tinygrad":
                return getattr(x, self.op)(*others, **options)
            import torch

            module = torch.nn.functional if hasattr(torch.nn.functional, self.op) else torch
            found = getattr(module, self.op)(x, *others, **options)
            return found.values if self.op == "median" else found

        return run

    def prepare(self, engine: Engine, inputs: list[Array]) -> Prepared:
        if (self.op, engine.library) != ("unique", "tinygrad"):
            return super().prepare(engine, inputs)
        from tinygrad import Tensor

        x = Tensor(inputs[0]).realize()  # its size depends on the values, so it cannot be jitted
        return Prepared(lambda: x.unique().realize(), x.unique().numpy())


class Suppress(OpRow):
    """PyPI's torchvision does not load beside a PyTorch for CPUs, so the rival is a NumPy loop."""

    libraries = ("tinygrad", "numpy")
    default_engines = (CPU, NUMPY)
    tolerance = 0

    def make_inputs(self) -> list[Array]:
        x = np.random.default_rng(0).random(self.shape, np.float32)
        return [np.hstack([x[:, :2], x[:, :2] + x[:, 2:] / 4]), x[:, 0].argsort().astype("f")]

    def function(self, library: str) -> Function:
        if library == "tinygrad":
            return lambda boxes, scores: boxes.nms(scores, 0.5, len(boxes))

        def greedy(boxes: Any, scores: Any) -> Array:
            left, top, right, bottom = boxes.T.copy()
            areas, rest, kept = (right - left) * (bottom - top), np.argsort(-scores), []
            while len(rest):
                i, rest = rest[0], rest[1:]
                width = np.minimum(right[i], right[rest]) - np.maximum(left[i], left[rest])
                height = np.minimum(bottom[i], bottom[rest]) - np.maximum(top[i], top[rest])
                shared = np.maximum(width, 0) * np.maximum(height, 0)
                rest = rest[shared / (areas[i] + areas[rest] - shared) <= 0.5]
                kept.append(i)
            return np.pad(kept, (0, len(boxes) - len(kept)), constant_values=-1)

        return greedy


OP_ROWS: tuple[OpRow, ...] = (
    *(
        Factorisation(op, shape, 1.5 if len(shape) > 2 else 0.7)
        for op in ("cholesky", "solve", "inv")
        for shape in ((1024, 1024), (2048, 2048), (10_000, 8, 8))
    ),
    *(Factorisation(op, (512, 512), 0.3) for op in ("qr", "eigh", "svd")),
    *(Fourier("rfft", (2**20 // size, size), 0.6) for size in (400, 512, 4096)),
    Fourier("rfft", (1024, 1009), 0.3),
    *(Spectrogram("stft", (4, 160_000, size), 0.6) for size in (400, 512, 4096)),
    Everyday("grid_sample", (8, 16, 128, 128)),
    Everyday("interpolate", (8, 3, 256, 256)),
    Suppress("nms", (3000, 4)),
    Everyday("unique", (1_000_000,)),
    Everyday("searchsorted", (1_000_000,)),
    Everyday("median", (1000, 1001)),
    Everyday("ctc_loss", (200, 32, 40)),
)
