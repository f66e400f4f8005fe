"""Kernels along one axis of a matrix: sums, running sums and sorting."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from extra.bench.rows.base import Array
from extra.bench.rows.kernel import Function, KernelRow, Shape


@dataclass(frozen=True)
class AlongAxis(KernelRow):
    rows: int
    columns: int
    axis: int = 1

    @property
    def operand(self) -> str:
        return f"{'rows' if self.axis else 'columns'} {self.rows}x{self.columns}"

    def shapes(self) -> list[Shape]:
        return [(self.rows, self.columns)]


class Sum(AlongAxis):
    @property
    def name(self) -> str:
        return f"sum {self.operand}"

    def function(self, library: str) -> Function:
        axis = self.axis
        return lambda x: x.sum(axis)

    def flops_and_bytes(self) -> tuple[int, int]:
        size = self.rows * self.columns
        return size, 4 * (size + (self.rows if self.axis else self.columns))


class Cumsum(AlongAxis):
    @property
    def name(self) -> str:
        return f"cumsum {self.operand}"

    def function(self, library: str) -> Function:
        axis = self.axis
        return lambda x: x.cumsum(axis)

    def flops_and_bytes(self) -> tuple[int, int]:
        size = self.rows * self.columns
        return size, 2 * 4 * size


class Sort(AlongAxis):
    """Stable, and gives both the values and where they came from."""

    tolerance = 0

    @property
    def name(self) -> str:
        return f"sort {self.operand}"

    def function(self, library: str) -> Function:
        axis = self.axis

        def on_numpy(x: Array) -> tuple[Array, Array]:
            order = x.argsort(axis, kind="stable")
            return np.take_along_axis(x, order, axis), order

        def on_jax(x: Any) -> tuple[Any, ...]:
            from jax import lax

            places = lax.broadcasted_iota("int32", x.shape, axis)
            return tuple(lax.sort((x, places), axis, is_stable=True, num_keys=1))

        functions: dict[str, Function] = {
            "numpy": on_numpy,
            "jax": on_jax,
            "torch": lambda x: tuple(x.sort(dim=axis, stable=True)),
            "tinygrad": lambda x: x.sort(axis),
        }
        return functions[library]

    def flops_and_bytes(self) -> tuple[int, int]:
        return 0, 3 * 4 * self.rows * self.columns
