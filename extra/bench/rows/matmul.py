"""The product of an (m, k) and a (k, n) matrix, its variants, and products with a vector."""

from dataclasses import dataclass
from typing import ClassVar

from extra.bench.engines import CPU, CPU_ENGINES, PEERS, Engine
from extra.bench.rows.base import C_KEEPS_UP, CUDA_KEEPS_UP, Goal
from extra.bench.rows.kernel import KEEPS_UP, Function, KernelRow, Shape, spell


@dataclass(frozen=True)
class Matmul(KernelRow):
    m: int
    k: int
    n: int

    default_engines: ClassVar[tuple[Engine, ...]] = CPU_ENGINES
    goals: ClassVar[tuple[Goal, ...]] = (KEEPS_UP, C_KEEPS_UP, CUDA_KEEPS_UP)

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


class SkinnyMatmul(Matmul):
    """One of the three sizes is far below the others."""

    default_engines = (CPU, *PEERS)

    @property
    def name(self) -> str:
        return f"matmul skinny {spell((self.m, self.k, self.n))}"


@dataclass(frozen=True)
class BatchedMatmul(Matmul):
    batch: int

    default_engines = (CPU, *PEERS)

    @property
    def name(self) -> str:
        return f"matmul batched {self.batch} of {spell((self.m, self.k, self.n))}"

    def shapes(self) -> list[Shape]:
        return [(self.batch, *shape) for shape in super().shapes()]

    def flops_and_bytes(self) -> tuple[int, int]:
        flops, nbytes = super().flops_and_bytes()
        return self.batch * flops, self.batch * nbytes


@dataclass(frozen=True)
class TransposedMatmul(Matmul):
    """A linear layer's forward pass or, with `left`, the gradient of its weight."""

    left: bool = False

    default_engines = (CPU, *PEERS)

    @property
    def name(self) -> str:
        form = "x.T @ y" if self.left else "x @ w.T"
        return f"matmul transposed {form} {spell((self.m, self.k, self.n))}"

    def shapes(self) -> list[Shape]:
        first, second = super().shapes()
        return [first[::-1], second] if self.left else [first, second[::-1]]

    def function(self, library: str) -> Function:
        return (lambda x, y: x.T @ y) if self.left else (lambda x, w: x @ w.T)


@dataclass(frozen=True)
class MatVec(KernelRow):
    rows: int
    columns: int
    vector_first: bool = False

    @property
    def name(self) -> str:
        return f"matvec {'v @ A' if self.vector_first else 'A @ v'} {self.rows}x{self.columns}"

    def shapes(self) -> list[Shape]:
        matrix = (self.rows, self.columns)
        return [(self.rows,), matrix] if self.vector_first else [matrix, (self.columns,)]

    def function(self, library: str) -> Function:
        return lambda a, b: a @ b

    def flops_and_bytes(self) -> tuple[int, int]:
        size = self.rows * self.columns
        return 2 * size, 4 * (size + self.rows + self.columns)
