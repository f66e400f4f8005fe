"""Find the channels that Winograd's algorithm would get wrong, and sum those directly.

    x0 * g0 + x1 * g1 + x2 * g2   is computed from   (x1 + x2) * (g0 + g1 + g2) / 2,  ...

So every pixel meets every tap of a 3x3 filter, and the products that do not belong cancel only up
to rounding. That is harmless among taps of like size. But a pixel under a zero tap would still
change the result, and under a tiny tap could give it the wrong sign.

The taps are known only when the kernel runs, so it looks at each as it transforms it. The choice
never depends on the image, or it would itself let a masked pixel show.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import reduce

from tinygrad.codegen import bits
from tinygrad.codegen.builder import Value, Values
from tinygrad.codegen.cpu.microkernel import multiply
from tinygrad.codegen.cpu.tuning import MAX_SERIAL_TERMS
from tinygrad.codegen.cpu.winograd.plan import WinogradPlan
from tinygrad.codegen.emitter import Emitter, Site
from tinygrad.codegen.loops import Piece, Position, Span, ceil_div, for_vectors, point_of, repeat
from tinygrad.dtype import FLOAT32, INT32
from tinygrad.schedule.stencil import TAPS, Stencil
from tinygrad.uop.index import Index, dot

AREA = TAPS * TAPS
# Ratios of a filter's largest tap to its smallest. Up to the first, the smallest is worth 64
# roundings of the largest and keeps its sign. One random filter in 20,000 is over it: uneven.
MAX_RATIO = 2.0**18
# One random filter in 80 is steep. Where a feature has many, as under a soft mask or in a narrow
# Gaussian, their errors add up, so the whole block is summed directly.
STEEP_RATIO = 2.0**10
MAX_STEEP, MAX_STEEP_SHARE = 16, 1 / 4  # of a feature's filters in a block that are not all zeros


class DirectChannels:
    """Those of one cache block and one panel of features. Each has a step for each of its taps."""

    def __init__(self, em: Emitter, plan: WinogradPlan, stencil: Stencil) -> None:
        self.em, self.b, self.plan, self.stencil = em, em.builder, plan, stencil
        self.width, self.most_steps = plan.vectors * plan.lanes, plan.depth * AREA
        self.offsets = range(0, self.width, plan.lanes)
        self.uneven = self.b.scratch(self.b.index_dtype, plan.depth)  # a list of channels
        self.margins = self.b.scratch(INT32, self.width)  # below 0 if a feature is too steep
        self.windows = self.b.scratch(self.b.index_dtype, plan.rows)  # addresses in the image
        self.pixels = self.b.scratch(self.b.index_dtype, self.most_steps)  # offsets from those
        self.taps = self.b.scratch(FLOAT32, self.most_steps * self.width)

    def choose(self, channels: Span, visit: Callable[[Index], Value]) -> tuple[Value, Value]:
        """How many channels are summed directly, and whether that is all of them.

        `visit` passes a channel's filters to `inspect`, and says whether any was uneven.
        """
        em, b, lanes, length = self.em, self.b, self.plan.lanes, channels.length(self.em)
        for offset in self.offsets:
            b.store(self.margins, b.index(offset), b.const(0, INT32, lanes))

        def channel(counter: Value, counts: Values) -> Values:
            b.store(self.uneven, counts[0], counter)
            return [counts[0] + visit(em.bind(counter, channels.size)).to(b.index_dtype)]

        (count,) = b.loop(0, length, channel, [b.index(0)])
        margins = (b.load(self.margins, b.index(offset), lanes) for offset in self.offsets)
        is_steep = b.any(reduce(Value.min, margins) < 0)
        # Winograd's products cost as much as half of the channels do here.
        is_all = is_steep | (count * 2 > length)
        return is_all.select(length, count), is_all

    def inspect(self, taps: Values, offset: Index) -> Value:
        """Whether any filter of a vector is uneven. One that is all zeros is not: it stays so."""
        b, address = self.b, self.em.index(offset)
        sizes = [bits.absolute(tap).bitcast(INT32) for tap in taps]  # they order as the floats do
        least, most = (reduce(pick, sizes).bitcast(FLOAT32) for pick in (Value.min, Value.max))
        penalty = max(round(1 / MAX_STEEP_SHARE), ceil_div(self.plan.depth, MAX_STEEP)) - 1
        change = (least * STEEP_RATIO < most).select(-penalty, most.bitcast(INT32).min(1))
        b.store(self.margins, address, b.load(self.margins, address, self.plan.lanes) + change)
        return b.any(least * MAX_RATIO < most)

    def take(
        self, number: Index, is_all: Value, batch: Position, channels: Span, columns: Span
    ) -> Index:
        """Write down the steps of the chosen channel with this number, and say which it is."""
        em, b, stencil, lanes = self.em, self.b, self.stencil, self.plan.lanes
        place = em.index(number)
        local = em.bind(is_all.select(place, b.load(self.uneven, place)), channels.size)

        def tap(which: Index) -> None:
            inner = point_of(which, stencil.taps) | {channels.axis: channels.start + local}
            step = number * AREA + which
            pixel = dot(list(inner.values()), [stencil.image.index.terms[axis] for axis in inner])
            b.store(self.pixels, em.index(step), em.index(pixel))

            def vector(pieces: Sequence[Piece], _: Values) -> None:
                ((offset, count),) = pieces
                here = batch | inner | {columns.axis: columns.start + offset}
                value = Site(em, here, columns.axis, lanes, count).vector(stencil.filters)
                b.store(self.taps, em.index(step * self.width + offset), value)

            if columns.is_ragged:  # stale bits in the unused vectors could be slow subnormals
                for offset in self.offsets:
                    b.store(self.taps, em.index(step * self.width + offset), self._zero())
            for_vectors(em, columns, lanes, 1, vector)

        repeat(em, AREA, AREA, tap)
        return local

    def set_window(self, row: Index, start: Position) -> None:
        """Say where the pixels for a row of the register tile begin."""
        address = self.em.index(self.stencil.image.index.substitute(start))
        self.b.store(self.windows, self.em.index(row), address)

    def multiply(self, count: Value, add: Callable[[list[Values]], None]) -> None:
        """Sum `count` channels. `add` gets the register tile after each part of that sum."""
        em, b, plan = self.em, self.b, self.plan
        windows = [b.load(self.windows, b.index(row)) for row in range(plan.rows)]
        image, parts = (
            em.memory[self.stencil.image.arg],
            ceil_div(self.most_steps, MAX_SERIAL_TERMS),
        )
        size = ceil_div(self.most_steps, parts)

        def part(number: Index) -> None:
            first = number * size

            def pixels(at: Index) -> Iterator[Value]:
                offset = b.load(self.pixels, em.index(first + at))
                return (b.load(image, window + offset) for window in windows)

            def taps(at: Index) -> Values:
                starts = (em.index((first + at) * self.width + offset) for offset in self.offsets)
                return [b.load(self.taps, start, plan.lanes) for start in starts]

            zeros: list[Values] = [[self._zero()] * plan.vectors] * plan.rows
            add(multiply(em, (count * AREA - em.index(first)).min(size), size, zeros, pixels, taps))

        repeat(em, (count * AREA + (size - 1)) / size, parts, part)

    def _zero(self) -> Value:
        return self.b.const(0, FLOAT32, self.plan.lanes)
