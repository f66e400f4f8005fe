"""The product of an (m, k) and a (k, n) matrix."""

from dataclasses import dataclass
from typing import ClassVar

from extra.bench.engines import CPU, PEERS
from extra.bench.rows.base import C_KEEPS_UP, CUDA_KEEPS_UP, Goal
from extra.bench.rows.kernel import Function, KernelRow, Shape


@dataclass(frozen=True)
class Matmul(KernelRow):
    m: int
    k: int
    n: int

    libraries = ("tinygrad", "numpy", "torch", "jax")
    goals: ClassVar[tuple[Goal, ...]] = (Goal(CPU, 0.85, PEERS), C_KEEPS_UP, CUDA_KEEPS_UP)

    @property
    def name(self) -> str:
        return f"matmul {self.m}x{self.k}x{self.n}"

    def shapes(self) -> list[Shape]:
        return [(self.m, self.k), (self.k, self.n)]

    def function(self, library: str) -> Function:
        return lambda a, b: a @ b

    def flops_and_bytes(self) -> tuple[int, int]:
        m, k, n = self.m, self.k, self.n
        return 2 * m * k * n, 4 * (m * k + k * n + m * n)
