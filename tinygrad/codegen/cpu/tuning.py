"""What the CPU families share as they plan: costs, limits, and the steps of a search."""

from __future__ import annotations

from collections.abc import Iterator

from tinygrad.codegen.loops import ceil_div
from tinygrad.dtype import FLOAT64
from tinygrad.schedule.materialize import cost_of
from tinygrad.schedule.spec import Expr, Kernel, Kind, axes_in
from tinygrad.schedule.split import longest_unsplit
from tinygrad.target import CACHE_LINE, CpuTarget
from tinygrad.uop.index import Index, Var

ITEM_COST = 16384  # lane operations in a work item: enough to hide finding its place
BUFFERED_COST = 6  # cycles for a vector to go through a transposition and scratch memory
LINE_ELEMENTS = CACHE_LINE // 4  # 32-bit elements: threads should not write to the same line
# In one accumulator. It is what the scheduler allows down a column, and bounds rounding error.
MAX_SERIAL_TERMS = longest_unsplit(along_rows=False)
MIN_LANES = 4  # no target has narrower vectors of float32
MAX_SEARCHED_UNROLL = 16


def body_cost(kernel: Kernel) -> int:
    """Roughly, the instructions for one point."""
    return arithmetic(kernel.exprs) + len(kernel.accesses) + len(kernel.reductions)


def arithmetic(exprs: list[Expr]) -> int:
    return sum(cost_of(expr.arg[0]) for expr in exprs if expr.kind is Kind.APPLY)


def widest_lanes(kernel: Kernel, target: CpuTarget) -> int:
    """Each vector of the kernel's floats then fits one register."""
    return target.vector_bytes // (8 if any(e.dtype is FLOAT64 for e in kernel.exprs) else 4)


def spare_registers(target: CpuTarget) -> int:
    """For a tile's sums and its row of B. An element of A takes one, as does an unfused product."""
    return target.registers - (1 if target.has_fma else 2)


def access_cost(index: Index, axis: Var, lanes: int) -> float:
    """The cycles that a vector along `axis` takes to load or store."""
    stride = index.stride(axis)
    return 2 * lanes if stride is None else {0: 0.5, 1: 1, -1: 2, 2: 3}.get(stride, lanes)


def moving_cost(kernel: Kernel, axis: Var, lanes: int) -> float:
    """The same for all the loads and stores of one vector of points."""
    used = min(axis.extent, lanes)
    return sum(access_cost(i, axis, used) for _, i in kernel.accesses if axis in axes_in(i))


def scaled(value: int, most: int, least: int = 1, factor: int = 2) -> list[int]:
    """A step up and a step down, as far as the bounds allow."""
    steps = min(value * factor, most), max(ceil_div(value, factor), least)
    return [step for step in steps if step != value and least <= step <= most]


def lane_widths(kernel: Kernel, lanes: int, target: CpuTarget) -> list[int]:
    return scaled(lanes, widest_lanes(kernel, target), MIN_LANES)


def register_tiles(rows: int, vectors: int, target: CpuTarget) -> Iterator[tuple[int, int]]:
    """A tile that widens gives up the rows that no longer fit, and one that narrows gains some."""
    spare = spare_registers(target)
    tiles = [(spare // wide - 1, wide) for wide in (vectors - 1, vectors + 1) if wide]
    tiles += [(rows + 1, vectors), (rows - 1, vectors), (rows // 2, vectors), (rows, vectors - 1)]
    yield from ((r, v) for r, v in tiles if r > 0 and v > 0 and (r + 1) * v <= spare)
