"""Products with packed weights: see `uop/packed.py`. The lanes go across the rows of a panel.

For one row of the other factor, a code costs a mask, a conversion and an FMA. It is not shifted
down: that row is scaled by the matching power of two beforehand, and a group's scale is applied
once to its sum. For more rows, blocks are unpacked to scratch memory for the register tile.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from tinygrad.codegen.builder import Value, Values
from tinygrad.codegen.cpu.lanes import fold_lanes
from tinygrad.codegen.cpu.microkernel import multiply
from tinygrad.codegen.cpu.tuning import scaled
from tinygrad.codegen.elementwise import add_product
from tinygrad.codegen.emitter import Emitter, Site
from tinygrad.codegen.family import Family
from tinygrad.codegen.ir import Code, Locality
from tinygrad.codegen.loops import Blocks, Position, Span, ceil_div, clamped, for_items, repeat
from tinygrad.dtype import FLOAT32, INT32, UINT32
from tinygrad.schedule.spec import Anchor, Expr, Kernel, Kind, extent
from tinygrad.target import CACHE_LINE, SCRATCH_BYTES, CpuTarget
from tinygrad.uop.extent import is_fixed
from tinygrad.uop.index import ZERO, Index
from tinygrad.uop.ops import Op
from tinygrad.uop.packed import BLOCK, PANEL, WORD_BITS, Coding
from tinygrad.uop.symbol import bounds

PREFETCH_BYTES, MAX_PREFETCH = 4096, 1 << 15
TILES_PER_ITEM = 32  # of rows, which share the unpacking of a panel
UNPACKED_BLOCKS = 8  # at a time: they stay in L1, and bound the terms of one sum


@dataclass(frozen=True)
class PackedPlan:
    lanes: int
    vectors: int  # of a panel, at a time
    rows: int  # of the register tile. With 0, the lone row is multiplied in registers
    prefetch: int  # bytes ahead
    bypasses: bool


def plan_packed(kernel: Kernel, target: CpuTarget) -> PackedPlan:
    lanes, count = target.vector_bytes // 4, kernel.outer[0].extent
    rows, vectors = 0, min(4, PANEL // lanes)
    if count > 1:
        rows, vectors = ceil_div(count, ceil_div(count, target.registers * 3 // 8)), 2
    return PackedPlan(lanes, vectors, rows, PREFETCH_BYTES, target.cpu.startswith("znver"))


def cycles(kernel: Kernel, plan: PackedPlan) -> float:
    return extent(kernel.outer) * kernel.inner[0].extent * BLOCK // plan.lanes


def neighbours(kernel: Kernel, plan: PackedPlan, target: CpuTarget) -> Iterator[PackedPlan]:
    yield from (replace(plan, prefetch=n) for n in scaled(plan.prefetch, MAX_PREFETCH))
    yield replace(plan, bypasses=not plan.bypasses)


class _Product:
    def __init__(self, em: Emitter, plan: PackedPlan) -> None:
        self.em, self.b, self.plan, (self.store,) = em, em.builder, plan, em.kernel.stores
        self.row, self.panel, self.lane = em.kernel.outer
        self.block, self.code, self.word, self.group = em.kernel.inner
        self.x, self.words, self.scale, *self.minimum = self.store.value.src
        self.coding: Coding = self.store.value.arg
        self.width, self.per_group = plan.vectors * plan.lanes, BLOCK // self.group.extent

    def _sites(self, position: Position, start: int) -> list[Site]:
        """For the vectors of a panel from one of its rows on."""
        firsts = range(start, start + self.width, self.plan.lanes)
        places = (position | {self.lane: Index(const=first)} for first in firsts)
        return [Site(self.em, place, self.lane, self.plan.lanes) for place in places]

    def _of_group(self, site: Site, value: Expr, group: int) -> Value:
        return site.at({self.group: Index(const=group)}).vector(value)

    def _prefetch(self, sites: list[Site], word: int) -> None:
        locality = Locality.ONCE if self.plan.bypasses else Locality.L1
        for site in (
            sites[:: CACHE_LINE // (4 * self.plan.lanes)] if self.words.kind is Kind.LOAD else ()
        ):
            site.at({self.word: Index(const=word)}).prefetch(
                self.words, self.plan.prefetch // 4, locality
            )

    def _shift(self, code: int) -> int:
        """How far up its word `_field` leaves a code. None is left in the sign bit."""
        bits = 8 if self.coding.table else self.coding.bits
        shift = (code % 8 // 2 if self.coding.table else code) * bits % WORD_BITS
        return shift if shift + bits < WORD_BITS else 0

    def _field(self, site: Site, loaded: dict[int, Value], code: int) -> Value:
        """A code times 2 ** `_shift`, as a float. `loaded` keeps the words for the next ones."""

        def word(number: int) -> Value:
            if number not in loaded:
                loaded[number] = site.at({self.word: Index(const=number)}).vector(self.words)
            return loaded[number]

        bits = self.coding.bits
        number, shift = divmod(code * bits, WORD_BITS)
        own = word(number)
        if self.coding.table:
            own, bits, shift = self._looked_up(own >> 4 if code % 2 else own), 8, shift // 8 * 8
        if shift + bits < WORD_BITS:
            own = own & (2**bits - 1 << shift)
        elif shift + bits == WORD_BITS:
            own = own >> shift
        else:
            own = (own >> shift | word(number + 1) << WORD_BITS - shift) & (2**bits - 1)
        return own.bitcast(INT32).to(FLOAT32)

    def _looked_up(self, words: Value) -> Value:
        """Each byte is replaced by the table's entry for its low four bits."""
        b, table, lanes = self.b, self.coding.table, self.plan.lanes
        if b.has_native(name := "look_up_bytes", lanes):
            quarters = [
                b.const(int.from_bytes(table[i : i + 4], "little"), UINT32) for i in (0, 4, 8, 12)
            ]
            return b.native(
                name,
                UINT32,
                b.pure(Code.PACK, UINT32, lanes, *quarters * (lanes // 4)),
                words & 0x0F0F0F0F,
            )
        memory, every = b.table(table, UINT32), b.first_lanes(lanes, lanes)
        places = [(words >> shift & 15).bitcast(INT32) for shift in range(0, WORD_BITS, 8)]
        entries = [
            b.gather(memory, b.index(0), own, every) << 8 * k for k, own in enumerate(places)
        ]
        return entries[0] | entries[1] | entries[2] | entries[3]

    def for_one_row(self) -> int:
        em, b, lanes, groups = self.em, self.b, self.plan.lanes, self.group.extent
        blocks = self.block.extent
        room = min(bounds(blocks)[1], SCRATCH_BYTES // 8 // BLOCK)
        scaled_row, sums = b.scratch(FLOAT32, room * BLOCK), b.scratch(FLOAT32, room * groups)

        def prepare(block: Index) -> None:
            place, vectors = {self.row: ZERO, self.block: block}, []
            for first in range(0, BLOCK, lanes):
                x = Site(em, place | {self.code: Index(const=first)}, self.code, lanes).vector(
                    self.x
                )
                powers = (b.const(0.5 ** self._shift(first + k), FLOAT32) for k in range(lanes))
                b.store(
                    scaled_row,
                    em.index(block * BLOCK + first),
                    x * b.pure(Code.PACK, FLOAT32, lanes, *powers),
                )
                vectors.append(x)
            for group in range(groups):
                own = vectors[group * len(vectors) // groups :][: len(vectors) // groups]
                b.store(sums, em.index(block * groups + group), fold_lanes(Op.ADD, own))

        def add_block(panel: Index, start: int, counter: Value, totals: Values) -> Values:
            block = em.bind(counter, blocks)
            sites = self._sites({self.panel: panel, self.block: block}, start)
            loaded: list[dict[int, Value]] = [{} for _ in sites]
            for word in range(self.word.extent):
                self._prefetch(sites, word)
            for group in range(groups):
                total = b.load(sums, em.index(block * groups + group))
                parts = [b.splat(total * -float(self.coding.zero), lanes)] * len(sites)
                for code in range(group * self.per_group, (group + 1) * self.per_group):
                    x = b.load(scaled_row, em.index(block * BLOCK + code))
                    fields = (self._field(*pair, code) for pair in zip(sites, loaded, strict=True))
                    parts = [
                        add_product(own, x, field) for own, field in zip(parts, fields, strict=True)
                    ]
                rows = zip(totals, parts, sites, strict=True)
                totals = [
                    add_product(own, part, self._of_group(site, self.scale, group))
                    for own, part, site in rows
                ]
                for minimum in self.minimum:
                    pairs = zip(totals, sites, strict=True)
                    totals = [
                        add_product(own, total * -1.0, self._of_group(site, minimum, group))
                        for own, site in pairs
                    ]
            return totals

        def item(panel: Index) -> None:
            for start in range(0, PANEL, self.width):
                zeros = [b.const(0.0, FLOAT32, lanes)] * self.plan.vectors
                totals = b.loop(0, blocks, partial(add_block, panel, start), zeros)
                sites = self._sites({self.row: ZERO, self.panel: panel}, start)
                for site, total in zip(sites, totals, strict=True):
                    site.write(self.store.slot, self.store.index, total)

        repeat(em, blocks, blocks, prepare)
        return for_items(em, self.panel.extent, item)

    def for_many_rows(self) -> int:
        em, b, plan, blocks = self.em, self.b, self.plan, self.block.extent
        depth, count, most = UNPACKED_BLOCKS * BLOCK, self.row.extent, TILES_PER_ITEM * plan.rows
        if is_fixed(count):
            most = ceil_div(ceil_div(count, ceil_div(count, most)), plan.rows) * plan.rows
        weights, totals = b.scratch(FLOAT32, depth * PANEL), b.scratch(FLOAT32, most * PANEL)
        items, zero = Blocks([self.row, self.panel], [most, 1]), b.const(0.0, FLOAT32, plan.lanes)

        def unpack(panel: Index, first: Index, number: Index) -> None:
            place = {self.panel: panel, self.block: em.bind(em.index(first + number), blocks)}
            for start in range(0, PANEL, self.width):
                sites = self._sites(place, start)
                for word in range(self.word.extent):
                    self._prefetch(sites, word)
                for vector, site in enumerate(sites):
                    base = (number * BLOCK + start // self.width * depth) * self.width
                    for code, value in enumerate(self._unpacked(site)):
                        b.store(
                            weights, em.index(base + code * self.width + vector * plan.lanes), value
                        )

        def tile(rows: Span, first: Index, steps: Value, start: int, number: Index) -> None:
            own = [
                clamped(em, rows.start + number * plan.rows + r, count) for r in range(plan.rows)
            ]

            def narrow(k: Index) -> Iterator[Value]:
                place = {self.block: first, self.code: k}  # a row's blocks are one run of memory
                return (Site(em, place | {self.row: row}).value(self.x) for row in own)

            def wide(k: Index) -> Values:
                base = (k + start // self.width * depth) * self.width
                return [
                    b.load(weights, em.index(base + v * plan.lanes), plan.lanes)
                    for v in range(plan.vectors)
                ]

            sums = multiply(em, steps, depth, [[zero] * plan.vectors] * plan.rows, narrow, wide)
            for r, row in enumerate(sums):
                for v, value in enumerate(row):
                    at = em.index((number * plan.rows + r) * PANEL + start + v * plan.lanes)
                    b.store(totals, at, b.load(totals, at, plan.lanes) + value)

        def stretch(rows: Span, panel: Index, number: Index) -> None:
            first = number * UNPACKED_BLOCKS
            length = (blocks - em.index(first)).min(UNPACKED_BLOCKS)
            repeat(em, length, UNPACKED_BLOCKS, partial(unpack, panel, first))
            tiles = (rows.length(em) + (plan.rows - 1)) / plan.rows
            for start in range(0, PANEL, self.width):
                repeat(
                    em, tiles, most // plan.rows, partial(tile, rows, first, length * BLOCK, start)
                )

        def write(rows: Span, panel: Index, r: Index) -> None:
            place = {self.row: em.bind(em.index(rows.start + r), count), self.panel: panel}
            sites = (x for start in range(0, PANEL, self.width) for x in self._sites(place, start))
            for vector, site in enumerate(sites):
                total = b.load(totals, em.index(r * PANEL + vector * plan.lanes), plan.lanes)
                site.write(self.store.slot, self.store.index, total)

        def item(number: Index) -> None:
            rows, panel = items.spans(number)
            vectors, stretches = most * PANEL // plan.lanes, ceil_div(blocks, UNPACKED_BLOCKS)
            repeat(em, vectors, vectors, lambda v: b.store(totals, em.index(v * plan.lanes), zero))
            repeat(em, stretches, stretches, partial(stretch, rows, panel.start))
            repeat(em, rows.length(em), most, partial(write, rows, panel.start))

        return for_items(em, items.count, item)

    def _unpacked(self, site: Site) -> Iterator[Value]:
        """The weights of a block."""
        loaded: dict[int, Value] = {}
        for group in range(self.group.extent):
            scale = self._of_group(site, self.scale, group)
            offset = scale * -float(self.coding.zero)
            for minimum in self.minimum:
                offset = offset - self._of_group(site, minimum, group)
            for code in range(group * self.per_group, (group + 1) * self.per_group):
                own = scale * 0.5 ** self._shift(code) if self._shift(code) else scale
                yield add_product(offset, self._field(site, loaded, code), own)


def emit(em: Emitter, plan: PackedPlan) -> int:
    product = _Product(em, plan)
    return product.for_many_rows() if plan.rows else product.for_one_row()


def fit(kernel: Kernel, plan: PackedPlan) -> PackedPlan:
    is_lone = is_fixed(count := kernel.outer[0].extent) and count == 1
    return plan if plan.rows or is_lone else replace(plan, rows=2, vectors=2)


PACKED = Family(
    {Anchor.PACKED}, PackedPlan, plan_packed, neighbours, emit, plan_packed, cycles, fit
)
