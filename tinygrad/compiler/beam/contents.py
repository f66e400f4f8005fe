"""Invent valid contents for a kernel's arguments, from its spec alone.

Integers that become addresses are kept in range. Floats are short binary fractions, so that plain
sums and products of them are exact in any order, and are positive wherever an op needs that.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any, cast

import numpy as np

from tinygrad.dtype import BFLOAT16, BOOL, from_bits, storage, to_bfloat16, to_bits
from tinygrad.schedule.inline import checked_index
from tinygrad.schedule.spec import Anchor, Expr, Kernel, Kind, Slot, extent, walk
from tinygrad.schedule.stencil import find_stencil
from tinygrad.schedule.tiles import TileParts
from tinygrad.uop.index import Data, Index
from tinygrad.uop.ops import COMPARISONS, Op

Array = np.ndarray[Any, Any]
Range = tuple[int, int]  # with both ends

PERIOD = 262_139  # a large buffer repeats after this prime, which no stride is likely to share
STEPS = 64  # floats are multiples of one over this, which bfloat16 holds exactly
SORTED_VALUES = 1 << 16
SMALL_INTS = (1, 7)  # good as divisors, shifts and exponents
BYTES = (48, 63)  # and bytes may be read as floats, which these keep normal and below 2
_MONOTONIC: dict[Op | None, Any] = {Op.ADD: sum, Op.MIN: min, Op.MAX: max}
WORDS = (0x3E003D00, 0x3E003D7F)  # whose halves are small as bfloat16
_POSITIVE_OPERAND = {Op.LOG: 0, Op.SQRT: 0, Op.POW: 0, Op.DIV: 1}


class CannotSearch(Exception):
    """The kernel keeps its default plan, for the reason given."""


class Contents:
    def __init__(self, kernel: Kernel) -> None:
        self._rng, self._kernel = np.random.default_rng(0), kernel
        self._ranges = _integer_ranges(kernel)
        operands = [e.src[_POSITIVE_OPERAND[op]] for e, op in _ops(kernel.exprs, _POSITIVE_OPERAND)]
        self._positive = _slots_in(operands)
        self._subtracted = _slots_in(e.src[1] for e, _ in _ops(walk(operands), [Op.SUB]))
        folds = [e for e in kernel.exprs if e.kind in (Kind.REDUCE, Kind.SCAN)]
        products = [e for e in folds if e.arg is Op.MUL]
        self._near_one = _slots_in(
            products + [s.value for s in kernel.stores if s.combiner is Op.MUL]
        )

    def scalar(self, slot: Slot) -> int:
        """Its bits. A size is as large as it can be, so that all of the work is done."""
        if slot.immediate is not None:
            return slot.immediate
        if slot.dtype.is_float:
            value = int(self._rng.integers(STEPS // 2, STEPS)) / STEPS
            return to_bits(value / 4 if slot in self._subtracted else value, slot.dtype)
        return to_bits(self._ranges[slot][1], slot.dtype)

    def array(self, slot: Slot) -> Array:
        dtype, count = storage(slot.dtype), min(slot.size, PERIOD)
        if slot.dtype.is_float:
            floats = self._rng.choice(self._floats(slot), count)
            drawn = to_bfloat16(floats) if slot.dtype is BFLOAT16 else floats.astype(dtype)
        else:
            drawn = self._rng.integers(*self._ranges[slot], count, dtype, endpoint=True)
        return np.resize(drawn, slot.size)

    def _floats(self, slot: Slot) -> Array:
        """The values that a buffer draws from."""
        if slot in self._near_one:
            return 1 + np.arange(-1, 2) / (2 * STEPS)
        if slot in self._positive:
            return np.arange(STEPS // 2, STEPS + 1) / STEPS / (4 if slot in self._subtracted else 1)
        if self._kernel.anchor is Anchor.SORT:  # ties and empty digits would change its time
            return self._rng.standard_normal(SORTED_VALUES)
        # The factors of a contraction shrink, so that its sums are near 1 whatever their length.
        is_product = self._kernel.anchor is Anchor.CONTRACT
        shrinking = 1 << extent(self._kernel.inner).bit_length() // 4 if is_product else 1
        floats: Array = np.arange(-STEPS, STEPS + 1) / (STEPS * shrinking)
        if (stencil := find_stencil(self._kernel)) and slot is stencil.filters.arg:
            floats = floats[floats != 0]  # or Winograd's plans would be timed on direct sums
        return floats


def _ops(exprs: Iterable[Expr], wanted: Container[Op]) -> list[tuple[Expr, Op]]:
    return [(e, e.arg[0]) for e in exprs if e.kind is Kind.APPLY and e.arg[0] in wanted]


def _slots_in(roots: Iterable[Expr]) -> set[Slot]:
    """Whose values reach the roots. Those that only choose an address do not."""
    exprs = walk(roots, lambda expr: expr.kind is not Kind.LOAD)
    return {expr.arg for expr in exprs if expr.kind in (Kind.LOAD, Kind.SCALAR)}


def _integer_ranges(kernel: Kernel) -> dict[Slot, Range]:
    """Raises unless it can prove that every value that the kernel trusts is then in range."""
    leaves = (leaf for index in kernel.indices for leaf in index.leaves)
    places = [leaf for leaf in leaves if isinstance(leaf, Data)]
    wanted = [(cast(Expr, place.source), place.high) for place in places]
    trusted = [(cast(Expr, place.source), place.high) for place in places if not _is_checked(place)]
    if kernel.anchor is Anchor.ATTEND:  # how many keys a query sees
        trusted.append((kernel.stores[0].value.src[2], kernel.inner[0].extent))

    highs: dict[Slot, int] = {}
    for expr, high in (*wanted, *trusted):
        for slot in _slots_in([expr]):
            highs[slot] = min(high, highs.get(slot, high))
    highs = dict(_compared_with_positions(kernel)) | highs
    if kernel.anchor is Anchor.TILE:  # whose loops clamp their stops
        parts = TileParts(kernel)
        longest = max(parts.lengths, default=0)
        highs = dict.fromkeys(_slots_in(parts.stops), longest) | highs
    if kernel.anchor is Anchor.SORT:
        highs = {slot: SORTED_VALUES for slot, _ in kernel.loads} | highs
    ranges = {s: _range(s, highs.get(s)) for s in kernel.slots if not s.dtype.is_float}
    pairs = (e for e in kernel.exprs if e.kind is Kind.APPLY and e.arg[0] is Op.MUL_PAIRS)
    ranges |= dict.fromkeys(_slots_in(x for pair in pairs for x in pair.src), WORDS)
    for expr, high in trusted:
        least, most = _bounds(expr, ranges)
        if least < 0 or most > high:
            raise CannotSearch("it computes an offset that scratch data might put out of range")
    return ranges


def _range(slot: Slot, high: int | None) -> Range:
    if slot.immediate is not None:
        value = int(from_bits(slot.immediate, slot.dtype))
        return value, value
    if slot.dtype is BOOL:
        return 0, 1
    if high is None:
        return BYTES if slot.dtype.itemsize == 1 else SMALL_INTS
    return 0, max(0, min(high, int(slot.dtype.max)))


def _is_checked(place: Data) -> bool:
    """Whether it is the index of a gather or a scatter, which the kernel itself keeps in range."""
    source = cast(Expr, place.source)
    if len(source.src) != 3 or len(source.src[1].src) != 3:
        return False
    return checked_index(source.src[1].src[2], place.high + 1)[0] == Index.of(place)


def _compared_with_positions(kernel: Kernel) -> Iterator[tuple[Slot, int]]:
    """Such a scalar is a size, and such a buffer holds labels."""
    for expr, _ in _ops(kernel.exprs, COMPARISONS):
        for position, other in (expr.src, expr.src[::-1]):
            if position.kind is Kind.POSITION:
                yield from ((s, position.index.high + s.by_value) for s in _slots_in([other]))


def _bounds(root: Expr, ranges: Mapping[Slot, Range]) -> tuple[float, float]:
    """Of an integer expression."""
    found: dict[Expr, tuple[float, float]] = {}
    for expr in walk([root]):
        op = expr.arg[0] if expr.kind is Kind.APPLY else None
        ends = [found[source] for source in expr.src]
        low, high = -math.inf, math.inf
        if expr.dtype.is_float:
            pass
        elif expr.kind is Kind.CONST:
            low = high = from_bits(expr.arg, expr.dtype)
        elif expr.kind in (Kind.LOAD, Kind.SCALAR):
            low, high = ranges[expr.arg]
        elif expr.kind is Kind.POSITION:
            low, high = expr.index.low, expr.index.high
        elif op is Op.CAST:
            low, high = ends[0]
        elif op is Op.WHERE:
            low, high = min(ends[1][0], ends[2][0]), max(ends[1][1], ends[2][1])
        elif op in _MONOTONIC:
            low, high = map(_MONOTONIC[op], zip(*ends, strict=True))
        may_wrap = low < expr.dtype.min or high > expr.dtype.max
        found[expr] = (expr.dtype.min, expr.dtype.max) if may_wrap else (low, high)
    return found[root]
