"""Attention with its gradient, and kernels that a user writes in `tile` beside our own."""

from dataclasses import dataclass
from typing import Any

from extra.bench.engines import CPU, CPU_STEADY, JAX, PEERS, TORCH, Engine
from extra.bench.rows.base import Array, Goal, Prepared
from extra.bench.rows.kernel import Function, KernelRow, Shape, run_on_tinygrad
from extra.bench.rows.layers import CausalAttention, Softmax
from extra.bench.rows.matmul import Matmul


class AttentionAndGradient(CausalAttention):
    group = "tiles"
    libraries = ("tinygrad", "torch", "jax")
    default_engines = (CPU, TORCH, JAX)  # torch.compile calls eager's kernels here
    goals = (Goal(CPU, 1.5, PEERS),)
    rounds = 5

    @property
    def name(self) -> str:
        return f"{super().name}, with its gradient"

    def shapes(self) -> list[Shape]:
        return super().shapes()[:1] * 4

    def function(self, library: str) -> Function:
        attend = super().function(library)

        def both(q: Any, k: Any, v: Any, g: Any) -> tuple[Any, ...]:
            if library == "jax":
                import jax

                y, back = jax.vjp(attend, q, k, v)
                return y, *back(g)
            if library == "torch":
                import torch

                given = [x.detach().requires_grad_() for x in (q, k, v)]
                return (y := attend(*given)).detach(), *torch.autograd.grad(y, given, g)
            return (y := attend(q, k, v)), *y.gradient(q, k, v, gradient=g)

        return both

    def flops_and_bytes(self) -> tuple[int, int]:
        flops, nbytes = super().flops_and_bytes()
        return 7 * flops // 2, 2 * nbytes


@dataclass(frozen=True)
class Tiled(KernelRow):
    """`CPU` runs the kernel of examples/tile_kernels.py, and `CPU.steady` the built-in op."""

    kernel: str
    row: KernelRow

    group = "tiles"
    default_engines = (CPU, CPU_STEADY)
    goals = (Goal(CPU, 0.85, (CPU_STEADY,)),)

    @property
    def name(self) -> str:
        return f"tile {self.row.name}"

    def runs_on(self, engine: Engine) -> bool:
        return engine in self.default_engines

    def shapes(self) -> list[Shape]:
        return self.row.shapes()

    def function(self, library: str) -> Function:
        from examples import tile_kernels

        function: Function = getattr(tile_kernels, self.kernel)
        return function

    def prepare(self, engine: Engine, inputs: list[Array]) -> Prepared:
        row = self.row if engine.steady else self
        return run_on_tinygrad(engine, row.function(engine.library), inputs)


TILE_ROWS: tuple[KernelRow, ...] = (
    AttentionAndGradient(4, 8, 512, 64),
    AttentionAndGradient(1, 8, 2048, 64),
    AttentionAndGradient(1, 2, 8192, 64),
    Tiled("matmul", Matmul(1024, 1024, 1024)),
    Tiled("matmul", Matmul(500, 1000, 777)),
    Tiled("softmax", Softmax(4096, 1024)),
    Tiled("softmax", Softmax(16384, 64)),
    Tiled("attention", CausalAttention(8, 8, 128, 64)),
    Tiled("attention", CausalAttention(1, 8, 1024, 64)),
)
