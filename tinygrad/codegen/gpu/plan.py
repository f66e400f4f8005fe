"""Plans for GPU kernels, as plain values, and the rules that choose those without tiles."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from tinygrad.codegen.loops import ceil_div
from tinygrad.dtype import widened
from tinygrad.schedule.axes import runs_along_rows
from tinygrad.schedule.spec import Anchor, Kernel, Kind, extent
from tinygrad.target import GpuTarget

GROUP_SIZE = 256
BUSY_THREADS = 1 << 16  # about what it takes to fill a large GPU
MAX_PER_THREAD = 8
MAX_SERIAL_TERMS = 1024  # in one thread's sum, which bounds its rounding error
COALESCED = 32  # neighbouring threads that read one run of memory


@dataclass(frozen=True)
class MapPlan:
    """Neighbouring threads take neighbouring points, and each thread takes several."""

    group_size: int
    per_thread: int


@dataclass(frozen=True)
class RowPlan:
    """A workgroup takes `rows` points of the outer axes, and `team` threads share each."""

    rows: int
    team: int
    team_is_adjacent: bool  # else neighbouring threads take neighbouring rows


@dataclass(frozen=True)
class Product:
    """A contraction read as a matrix product. Other outer axes are a batch."""

    wide_factor: int  # which factor has the column axes
    row_axes: tuple[int, ...]
    column_axes: tuple[int, ...]


@dataclass(frozen=True)
class TilePlan:
    """A workgroup of `threads` computes a block of C, each thread a register tile of it.

    Pairs are (rows, columns). Blocks of A and B pass through shared memory, `depth` terms deep.
    """

    product: Product
    threads: tuple[int, int]
    registers: tuple[int, int]
    depth: int


@dataclass(frozen=True)
class MatrixPlan:
    """The same on tensor cores: each of the group's `warps` computes a `tile` of C."""

    product: Product
    warps: tuple[int, int]
    tile: tuple[int, int]
    depth: int


Plan: TypeAlias = MapPlan | RowPlan | TilePlan | MatrixPlan


def floor_power(n: int) -> int:
    return 1 << max(n, 1).bit_length() - 1


def ceil_power(n: int) -> int:
    return 1 << (n - 1).bit_length()


def plan_loops(kernel: Kernel, size: int, target: GpuTarget) -> MapPlan | RowPlan:
    """For every kernel but a tiled contraction. `size` is the most threads in a group."""
    if kernel.anchor in (Anchor.MAP, Anchor.SCATTER, Anchor.SORT):
        points = extent(kernel.axes if kernel.anchor is Anchor.SORT else kernel.outer)
        each = 1 if kernel.inner else min(MAX_PER_THREAD, floor_power(points // BUSY_THREADS))
        return MapPlan(min(size, max(COALESCED, ceil_power(points))), each)
    # A team passes values through shared memory, in one array for each type.
    types = {widened(e.dtype) for e in kernel.exprs if e.kind in (Kind.REDUCE, Kind.SCAN)}
    thread_bytes = max(4, sum(max(4, dtype.itemsize) for dtype in types))
    return _plan_rows(kernel, min(size, floor_power(target.shared_bytes // thread_bytes)))


def _plan_rows(kernel: Kernel, size: int) -> RowPlan:
    rows, length, along_rows = extent(kernel.outer), extent(kernel.inner), runs_along_rows(kernel)
    # Threads share a row to read it together, to fill the device, or to keep each sum short.
    wanted = max(COALESCED * along_rows, BUSY_THREADS // rows, ceil_div(length, MAX_SERIAL_TERMS))
    room = size if along_rows else max(1, size // min(COALESCED, ceil_power(rows)))
    team = min(ceil_power(wanted), room, floor_power(length // 2))
    return RowPlan(min(size // team, max(ceil_power(rows), COALESCED // team)), team, along_rows)
