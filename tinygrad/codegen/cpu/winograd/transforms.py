"""The transforms of Winograd's F(2, 3), and the scratch memory that holds their results.

collect(spread_input(d) * spread_filter(g))   ->   [d[0:3] . g, d[1:4] . g]
"""

from __future__ import annotations

import math
from collections.abc import Callable

from tinygrad.codegen.builder import Value, Values
from tinygrad.codegen.cpu.winograd.plan import PRODUCTS
from tinygrad.codegen.emitter import Emitter
from tinygrad.codegen.loops import ceil_div, repeat
from tinygrad.dtype import FLOAT32
from tinygrad.uop.index import ZERO, Index


def spread_filter(g: Values) -> Values:
    outer = g[0] + g[2]
    return [g[0], outer + g[1], outer - g[1], g[2]]


def spread_input(d: Values) -> Values:
    return [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1]]


def collect(m: Values) -> Values:
    """The halving is usually the filter's. Here it is part of an addition, and costs nothing."""
    b = m[0].builder
    return [b.fma(m[1] + m[2], 0.5, m[0]), b.fma(m[1] - m[2], 0.5, m[3])]


def both_ways(transform: Callable[[Values], Values], square: Values) -> Values:
    """Apply a transform to the rows of a square and then to its columns."""
    side = math.isqrt(len(square))
    rows = [transform(square[i : i + side]) for i in range(0, len(square), side)]
    columns = [transform(column) for column in zip(*rows, strict=True)]
    return [value for row in zip(*columns, strict=True) for value in row]


class Matrices:
    """Sixteen matrices in scratch memory. A gap between them spreads them over the cache's sets."""

    def __init__(self, em: Emitter, rows: int, columns: int, lanes: int) -> None:
        self.em, self.lanes, self.columns = em, lanes, ceil_div(columns, lanes) * lanes
        self.stride = (rows * self.columns // lanes | 1) * lanes
        self.memory = em.builder.scratch(FLOAT32, PRODUCTS * self.stride)

    def _address(self, matrix: Index | int, row: Index | int, column: Index | int) -> Value:
        return self.em.index(ZERO + matrix * self.stride + row * self.columns + column)

    def load(self, matrix: Index | int, row: Index | int, column: Index | int, lanes: int) -> Value:
        return self.em.builder.load(self.memory, self._address(matrix, row, column), lanes)

    def store(self, matrix: Index | int, row: Index | int, column: Index | int, x: Value) -> None:
        self.em.builder.store(self.memory, self._address(matrix, row, column), x)

    def clear(self) -> None:
        zero, count = self.em.builder.const(0, FLOAT32, self.lanes), self.memory.size // self.lanes
        repeat(self.em, count, count, lambda i: self.store(0, 0, i * self.lanes, zero))
