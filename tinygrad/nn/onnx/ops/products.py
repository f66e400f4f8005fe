"""Matrix products."""

from __future__ import annotations

from typing import Any

from tinygrad.nn.onnx.ops.table import op
from tinygrad.tensor import Tensor


@op("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return (a @ b).cast(a.dtype)


def scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor


@op("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    y = scaled((a.mT if transA and a.ndim > 1 else a) @ (b.T if transB else b), alpha)
    return (y if c is None or beta == 0 else y + scaled(c, beta)).cast(a.dtype)


@op("Einsum")
def einsum(*operands: Tensor, equation: str) -> Any:
    return Tensor.einsum(equation, *operands).cast(operands[0].dtype)


@op("Det")
def det(x: Tensor) -> Tensor:
    return x.det()
