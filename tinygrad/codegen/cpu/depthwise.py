"""A depthwise convolution, with the channels across the lanes whatever the image's layout.

    for each work item (a vector of channels, a band of output rows):
        copy the padded input of the band to scratch memory, transposing it if need be
        for each tile of outputs, for each tap: multiply in registers
        run the epilogue, transposing back if need be

So stride, padding and a narrow image cost the innermost loop nothing.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from tinygrad.codegen.builder import Value, Values
from tinygrad.codegen.cpu.epilogue import is_one_run, transposed_epilogue
from tinygrad.codegen.cpu.lanes import transpose
from tinygrad.codegen.cpu.tuning import MAX_SEARCHED_UNROLL
from tinygrad.codegen.emitter import Count, Emitter, Site
from tinygrad.codegen.family import Family
from tinygrad.codegen.ir import Memory
from tinygrad.codegen.loops import (
    Blocks,
    Piece,
    Position,
    Span,
    block_sizes,
    clamped,
    for_items,
    for_vectors,
    nest,
    point_of,
    repeat,
)
from tinygrad.dtype import FLOAT32, widened
from tinygrad.errors import CompilerError
from tinygrad.schedule.spec import Anchor, Expr, Kernel, Kind, extent, walk
from tinygrad.target import CpuTarget
from tinygrad.uop.extent import is_fixed, typical
from tinygrad.uop.index import ZERO, Index, Var, dot, row_major
from tinygrad.uop.ops import Op

MAX_TRANSPOSED_LOADS = 2
MAX_TAPS = 32  # in a row of the filter, which is unrolled


@dataclass(frozen=True)
class DepthwisePlan:
    """A work item is one vector of channels, and a band of rows of the output."""

    lanes: int
    band: int  # all the rows, or so many that their outputs are a multiple of `lanes`
    tile: int  # outputs in registers


class Windows(NamedTuple):
    """image[channel, place * stride + tap] * filters[channel, tap], along one or two axes."""

    image: Expr
    filters: Expr
    channel: Var
    places: list[Var]
    strides: list[int]

    def patch(self, taps: tuple[Var, ...], band: int) -> list[int]:
        """The size of the input for a band of outputs."""
        counts = [band, *(axis.extent for axis in self.places[1:])]
        return [(n - 1) * s + t.extent for n, s, t in zip(counts, self.strides, taps, strict=True)]


def find_windows(kernel: Kernel) -> Windows | None:
    if len(kernel.reductions) != 1 or len(kernel.inner) > 2:
        return None
    (total,) = kernel.reductions
    is_product = total.src[0].kind is Kind.APPLY and total.src[0].arg[0] is Op.MUL
    if not (is_product and total.arg is Op.ADD and total.dtype is FLOAT32):
        return None
    for image, filters in (total.src[0].src, total.src[0].src[::-1]):
        indices = [expr.index for expr in walk([image]) if expr.has_index]
        shared = [x for x in kernel.outer if x in kernel.depends[image] & kernel.depends[filters]]
        free = [x for x in kernel.outer if x in kernel.depends[image] - kernel.depends[filters]]
        places = free[-len(kernel.inner) :]
        if not shared or len(places) != len(kernel.inner) or not all(i.is_affine for i in indices):
            continue
        strides = [_stride(indices, *pair) for pair in zip(places, kernel.inner, strict=True)]
        if all(strides) and not any(map(kernel.is_per_element, kernel.stores)):
            return Windows(
                image, filters, max(shared, key=lambda x: typical(x.extent)), places, strides
            )
    return None


def _stride(indices: list[Index], place: Var, tap: Var) -> int:
    """How many taps one step of `place` is worth in every index, or 0 if they do not overlap."""
    steps = [(index.terms.get(place, 0), index.terms.get(tap, 0)) for index in indices]
    stride = next((far // near for far, near in steps if near > 0), 0)
    is_even = all(far == stride * near and near >= 0 for far, near in steps)
    return stride if is_even and 0 < stride <= tap.extent else 0


def transposed_loads(windows: Windows, taps: tuple[Var, ...]) -> list[Expr]:
    """Those that run along the image, and not along the channels."""
    loads = (expr for expr in walk([windows.image]) if expr.kind is Kind.LOAD)
    return [
        e
        for e in loads
        if e.index.stride(taps[-1]) == 1
        and e.index.stride(windows.channel) not in (0, 1)
        and e.dtype.is_float
    ]


def plan_depthwise(kernel: Kernel, target: CpuTarget) -> DepthwisePlan | None:
    windows, lanes = find_windows(kernel), target.vector_bytes // 4
    if windows is None or 2 * windows.channel.extent < lanes:
        return None
    first, width = windows.places[0], extent(windows.places[1:])
    row_bytes = windows.strides[0] * math.prod(windows.patch(kernel.inner, 1)[1:]) * lanes * 4
    # A band has whole vectors of outputs, and far more rows than it shares with the next.
    rows = max(target.l1_bytes // row_bytes, 4 * kernel.inner[0].extent // windows.strides[0])
    (band,) = block_sizes([first], rows, lanes // math.gcd(width, lanes))
    patch, loads = windows.patch(kernel.inner, band), transposed_loads(windows, kernel.inner)
    reach = max(
        [math.prod(patch), *(patch[0] * e.index.terms.get(kernel.inner[0], 0) for e in loads)]
    )
    fits = reach * lanes * 4 <= target.l2_bytes // 2 and len(loads) <= MAX_TRANSPOSED_LOADS
    (tile,) = block_sizes(windows.places[-1:], target.registers // 2)
    return (
        DepthwisePlan(lanes, band, tile) if fits and kernel.inner[-1].extent <= MAX_TAPS else None
    )


def fit(kernel: Kernel, plan: DepthwisePlan) -> DepthwisePlan | None:
    """Scratch memory holds whole rows of the image, so only the batch may change."""
    if not is_fixed(*(x for index in kernel.indices for x in index.terms.values())):
        return None
    windows = find_windows(kernel)
    own = windows and extent([windows.channel, *windows.places, *kernel.inner])
    return plan if windows and is_fixed(own) else None


def neighbours(kernel: Kernel, plan: DepthwisePlan, target: CpuTarget) -> list[DepthwisePlan]:
    tiles = plan.tile - 2, plan.tile + 2
    return [replace(plan, tile=tile) for tile in tiles if 0 < tile < MAX_SEARCHED_UNROLL]


def emit(em: Emitter, plan: DepthwisePlan) -> int:
    if (windows := find_windows(em.kernel)) is None:
        raise CompilerError(f"{plan} is for a depthwise convolution")
    convolution = _Convolution(em, plan, windows)
    return for_items(em, convolution.items.count, convolution.item)


class _Convolution:
    def __init__(self, em: Emitter, plan: DepthwisePlan, windows: Windows) -> None:
        kernel, b, lanes = em.kernel, em.builder, plan.lanes
        self.em, self.b, self.plan, self.windows, self.taps = em, b, plan, windows, kernel.inner
        channel, first = windows.channel, windows.places[0]
        batch = [x for x in kernel.outer if x is not channel and x not in windows.places]
        sizes = [*[1] * len(batch), min(lanes, channel.extent), plan.band]
        self.items = Blocks([*batch, channel, first], sizes)
        self.patch, self.width = windows.patch(self.taps, plan.band), extent(windows.places[1:])
        self.inputs = b.scratch(
            FLOAT32, (math.prod(self.patch) + plan.tile * windows.strides[-1]) * lanes
        )
        self.filters = b.scratch(FLOAT32, extent(self.taps) * lanes)
        self.sums = b.scratch(FLOAT32, (plan.band * self.width + plan.tile + lanes) * lanes)

    def item(self, number: Index) -> None:
        em, windows = self.em, self.windows
        *batch_spans, channels, band = self.items.spans(number)
        batch = {span.axis: span.start for span in batch_spans} | {channels.axis: channels.start}
        corner = (
            batch | dict.fromkeys([*windows.places, *self.taps], ZERO) | {band.axis: band.start}
        )
        rows = (band.length(em) - 1) * windows.strides[0] + self.taps[0].extent
        transposed = {
            e: self._transpose(e, corner, rows) for e in transposed_loads(windows, self.taps)
        }

        def stage(pieces: list[Piece], _: Values) -> None:
            self._stage(corner, rows, pieces[0][1], transposed)

        for_vectors(em, channels, self.plan.lanes, 1, stage)
        count, most = band.length(em) * self.width, self.plan.band * self.width
        is_line, tile = len(self.taps) == 1, self.plan.tile
        length = count if is_line else self.b.index(self.width)

        def row(i: Index) -> None:
            repeat(em, (length + (tile - 1)) / tile, most, lambda j: self._multiply(i, j * tile))

        repeat(em, 1 if is_line else band.length(em), band.size, row)
        places = Span(Var(extent(windows.places)), band.start * self.width, most)
        if is_one_run(em.kernel, windows.places):
            transposed_epilogue(
                em, self._sum, batch, windows.places, places, channels, self.plan.lanes
            )
        else:
            repeat(em, count, most, lambda i: self._finish(batch, places.start, i, channels))

    def _transpose(self, load: Expr, corner: Position, rows: Value) -> Memory:
        """Transpose the run of memory that holds the patch, for each channel."""
        em, lanes, channel = self.em, self.plan.lanes, self.windows.channel
        step, *_ = steps = [load.index.terms.get(tap, 0) for tap in self.taps]
        last_row = sum((n - 1) * s for n, s in zip(self.patch[1:], steps[1:], strict=True))
        squares = ((self.patch[0] - 1) * step + last_row) // lanes + 1
        memory = self.b.scratch(widened(load.dtype), squares * lanes * lanes)
        own = [clamped(em, corner[channel] + i, channel.extent) for i in range(lanes)]
        # The run may go beyond the patch, so the index that bounds it is widened.
        along = Var(squares * lanes)
        index = load.index + Index.of(along)

        def square(i: Index) -> None:
            sites = (Site(em, corner | {channel: c, along: i * lanes}, along, lanes) for c in own)
            for j, vector in enumerate(transpose([site.load(load.arg, index) for site in sites])):
                self.b.store(memory, em.index((i * lanes + j) * lanes), vector)

        repeat(em, ((rows - 1) * step + last_row) / lanes + 1, squares, square)
        return memory

    def _stage(
        self, corner: Position, rows: Value, count: Count, transposed: dict[Expr, Memory]
    ) -> None:
        """A point of the patch is reached by letting the taps run on beyond their ends."""
        em, b, lanes, windows = self.em, self.b, self.plan.lanes, self.windows

        def copy(expr: Expr, memory: Memory, sizes: list[int], point: list[Index]) -> None:
            site = Site(
                em, corner | dict(zip(self.taps, point, strict=True)), windows.channel, lanes, count
            )
            for load, run in transposed.items() if expr is windows.image else ():
                place = dot(point, [load.index.terms.get(tap, 0) for tap in self.taps])
                site.known[load] = b.load(run, em.index(place * lanes), lanes)
            b.store(memory, em.index(dot(point, row_major(sizes)) * lanes), site.vector(expr))

        def filters(position: Position, _: Values) -> None:
            sizes = [tap.extent for tap in self.taps]
            copy(windows.filters, self.filters, sizes, [position[tap] for tap in self.taps])

        def row(i: Index) -> None:
            def inputs(position: Position, _: Values) -> None:
                copy(windows.image, self.inputs, self.patch, [i, *position.values()])

            nest(em, [Span.whole(Var(size)) for size in self.patch[1:]], inputs)

        nest(em, [Span.whole(tap) for tap in self.taps], filters)
        repeat(em, rows, self.patch[0], row)

    def _multiply(self, row: Index, first: Index) -> None:
        """A tile lies along a row, so each input serves several outputs. What hangs over the end is
        junk, which the next row's sums replace."""
        em, b, lanes, tile = self.em, self.b, self.plan.lanes, self.plan.tile
        taps, stride = self.taps[-1].extent, self.windows.strides[-1]
        corner = row * (self.windows.strides[0] * self.patch[-1]) + first * stride

        def line(counter: Value, carried: Values) -> Values:
            down, sums = em.bind(counter, extent(self.taps[:-1])), list(carried)
            places = (em.index((down * taps + tap) * lanes) for tap in range(taps))
            weights = [b.load(self.filters, place, lanes) for place in places]
            for step in range((tile - 1) * stride + taps):
                x = b.load(
                    self.inputs, em.index((corner + down * self.patch[-1] + step) * lanes), lanes
                )
                for i in range(tile):
                    if 0 <= step - i * stride < taps:
                        sums[i] = b.fma(x, weights[step - i * stride], sums[i])
            return sums

        zeros = [b.const(0, FLOAT32, lanes)] * tile
        for i, total in enumerate(b.loop(0, extent(self.taps[:-1]), line, zeros)):
            b.store(self.sums, em.index((row * self.width + first + i) * lanes), total)

    def _sum(self, place: Index, channel: Index) -> Value:
        return self.b.load(self.sums, self.em.index(place * self.plan.lanes), self.plan.lanes)

    def _finish(self, batch: Position, first: Index, i: Index, channels: Span) -> None:
        em, places, (total,) = self.em, self.windows.places, self.em.kernel.reductions
        here = batch | point_of(first + i, places)

        def store(pieces: list[Piece], _: Values) -> None:
            known = {total: self._sum(i, ZERO)}
            Site(em, here, channels.axis, self.plan.lanes, pieces[0][1], known).store(
                em.kernel.stores
            )

        for_vectors(em, channels, self.plan.lanes, 1, store)


DEPTHWISE = Family({Anchor.REDUCE}, DepthwisePlan, plan_depthwise, neighbours, emit, fit=fit)
