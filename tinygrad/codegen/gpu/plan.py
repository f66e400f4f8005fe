"""Plans for GPU kernels, as plain values, and the rules that choose them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from tinygrad.codegen.loops import ceil_div
from tinygrad.dtype import widened
from tinygrad.schedule.axes import distances, runs_along_rows
from tinygrad.schedule.spec import Anchor, Expr, Kernel, Kind, extent, walk
from tinygrad.target import GpuTarget
from tinygrad.uop.index import Var

GROUP_SIZE = 256
BUSY_THREADS = 1 << 16  # about what it takes to fill a large GPU
MAX_PER_THREAD = 8
MAX_SERIAL_TERMS = 1024  # in one thread's sum, which bounds its rounding error
MAX_TURNS = 60_000  # of all of one thread's loops. lavapipe silently stops at 65,535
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
class TilePlan:
    """A workgroup of `threads` computes a block of C, each thread a register tile of it.

    Pairs are (rows, columns). Blocks of A and B pass through shared memory, `depth` terms deep.
    """

    wide_factor: int  # which factor of the product has the column axes
    row_axes: tuple[int, ...]
    column_axes: tuple[int, ...]
    threads: tuple[int, int]
    registers: tuple[int, int]
    depth: int


Plan: TypeAlias = MapPlan | RowPlan | TilePlan


def _floor_power(n: int) -> int:
    return 1 << max(n, 1).bit_length() - 1


def _ceil_power(n: int) -> int:
    return 1 << (n - 1).bit_length()


def default_plan(kernel: Kernel, target: GpuTarget) -> Plan:
    size = _floor_power(min(GROUP_SIZE, target.group_size))
    if kernel.anchor is Anchor.CONTRACT and (tiled := _plan_tiles(kernel, size, target)):
        return tiled
    if kernel.anchor in (Anchor.MAP, Anchor.SCATTER, Anchor.SORT):
        points = extent(kernel.axes if kernel.anchor is Anchor.SORT else kernel.outer)
        each = 1 if kernel.inner else min(MAX_PER_THREAD, _floor_power(points // BUSY_THREADS))
        return MapPlan(min(size, max(COALESCED, _ceil_power(points))), each)
    # A team passes values through shared memory, in one array for each type.
    types = {widened(e.dtype) for e in kernel.exprs if e.kind in (Kind.REDUCE, Kind.SCAN)}
    thread_bytes = max(4, sum(max(4, dtype.itemsize) for dtype in types))
    return _plan_rows(kernel, min(size, _floor_power(target.shared_bytes // thread_bytes)))


def _plan_rows(kernel: Kernel, size: int) -> RowPlan:
    rows, length, along_rows = extent(kernel.outer), extent(kernel.inner), runs_along_rows(kernel)
    # Threads share a row to read it together, to fill the device, or to keep each sum short.
    wanted = max(COALESCED * along_rows, BUSY_THREADS // rows, ceil_div(length, MAX_SERIAL_TERMS))
    room = size if along_rows else max(1, size // min(COALESCED, _ceil_power(rows)))
    team = min(_ceil_power(wanted), room, _floor_power(length // 2))
    return RowPlan(min(size // team, max(_ceil_power(rows), COALESCED // team)), team, along_rows)


def nearest_step(expr: Expr, axes: list[Var]) -> float:
    """The shortest distance in memory that `expr` reads at, for a step along any of `axes`."""
    loads = (distances(e.index) for e in walk([expr]) if e.kind is Kind.LOAD)
    return min((steps[a] for steps in loads for a in axes if a in steps), default=float("inf"))


def _plan_tiles(kernel: Kernel, size: int, target: GpuTarget) -> TilePlan | None:
    (total,) = kernel.reductions
    first, second = (kernel.depends[factor] for factor in total.src[0].src)
    free = [
        [x for x in kernel.outer if x not in second],
        [x for x in kernel.outer if x in second - first],
    ]
    if not all(free):
        return None
    # Neighbouring threads go along the columns, so those are the axes that the result is dense in.
    steps = distances(kernel.stores[0].index)
    wide = min((1, 0), key=lambda side: min(steps[axis] for axis in free[side]))
    groups = free[1 - wide], free[wide]
    sizes, side = [extent(axes) for axes in groups], _floor_power(int(size**0.5))

    threads = [min(side, _ceil_power(n)) for n in sizes]
    for i in (0, 1):  # a short side leaves its threads to the other
        spare = side * side // threads[1 - i]
        threads[i] = max(threads[i], min(spare, _ceil_power(ceil_div(sizes[i], 4))))
    most = 8 if extent(kernel.outer) >= 8 * BUSY_THREADS and total.dtype.itemsize <= 4 else 4
    registers = [min(most, ceil_div(n, t)) for n, t in zip(sizes, threads, strict=True)]
    blocks = [t * r for t, r in zip(threads, registers, strict=True)]
    fitting = target.shared_bytes // ((sum(blocks) + 2) * total.dtype.itemsize)
    depth = min(16, _floor_power(fitting), extent(kernel.inner))
    # Each of the four loops also takes a turn to find that it is over.
    turns = depth + sum(ceil_div(n * depth, threads[0] * threads[1]) for n in blocks) + 4
    if not fitting or turns * ceil_div(extent(kernel.inner), depth) > MAX_TURNS:
        return None
    rows, columns = (tuple(map(kernel.axes.index, axes)) for axes in groups)
    return TilePlan(
        wide, rows, columns, (threads[0], threads[1]), (registers[0], registers[1]), depth
    )
