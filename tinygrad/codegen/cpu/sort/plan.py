"""The plans for sorts and top-k: which keys of a row to order, and by what method."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from tinygrad.codegen.cpu.loops.plan import plain_loops
from tinygrad.codegen.cpu.tuning import ITEM_COST, LINE_ELEMENTS, scaled
from tinygrad.codegen.loops import block_sizes, ceil_div
from tinygrad.schedule.axes import runs_along_rows
from tinygrad.schedule.sorting import kept_by, key_dtype
from tinygrad.schedule.spec import Kernel, extent
from tinygrad.target import CpuTarget
from tinygrad.uop.extent import is_fixed

SORT_CYCLES = 16  # for one element, roughly
RANKED_PER_LANE = 24  # up to here, comparing all pairs takes fewer instructions than four digits
NARROW_DIGIT, WIDE_DIGIT = 8, 11  # bits: four passes for a 32-bit key, or three
WIDE_DIGITS_FROM = 1 << 15  # elements: a shorter row gains more from buckets that fit the L1 cache
HALVES_FROM = 1 << 13  # elements: a shorter row does not repay the search for its median
MEDIAN_SAMPLE = 1024  # leaves the halves within a few percent of each other
GROUPS_PER_KEPT = 2  # top-k then orders about 1.4 k elements of a random row
FEWEST_GROUP_VECTORS = 4  # covers the latency of updating a minimum in memory
MOST_GROUPS = 1 << 16  # they have to fit in scratch memory
MAX_RANKED = 2048  # keys; the work of comparing them in pairs is quadratic
DIGIT_BITS = (8, 11, 7, 6)  # the narrowest digits that take 4, 3, 5 and 6 passes over a word


@dataclass(frozen=True)
class SortPlan:
    """A work item orders all of each row, only what may be among the top, or one of two halves."""

    block: tuple[int, ...]  # the size of one work item along each outer axis
    lanes: int
    choice: Literal["all", "top", "halves"]
    sample: int  # how many keys the bound of a choice is found from; a multiple of `lanes`
    most_ranked: int  # up to this many keys are compared in pairs, and more are sorted by digits
    digit_bits: int


def plan_sort(kernel: Kernel, target: CpuTarget) -> SortPlan:
    size, kept = extent(kernel.inner), kept_by(kernel)
    lanes = target.vector_bytes // key_dtype(kernel.stores[0].value.src[0].dtype).itemsize
    most_ranked = RANKED_PER_LANE * target.vector_bytes // 4
    rows = ITEM_COST // (SORT_CYCLES * size)
    block = block_sizes(kernel.outer, rows, 1 if runs_along_rows(kernel) else LINE_ELEMENTS)
    groups = lanes * max(FEWEST_GROUP_VECTORS, ceil_div(GROUPS_PER_KEPT * kept, lanes))

    def digit_bits(count: int) -> int:
        return WIDE_DIGIT if count >= WIDE_DIGITS_FROM else NARROW_DIGIT

    # A very short row is ranked in less time than it takes to find a bound.
    if groups <= min(size // 2, MOST_GROUPS) and size > most_ranked // 2:
        return SortPlan(block, lanes, "top", groups, most_ranked, digit_bits(kept))
    if not kernel.outer and size >= HALVES_FROM and target.threads > 1:
        return SortPlan(block, lanes, "halves", MEDIAN_SAMPLE, most_ranked, digit_bits(size // 2))
    return SortPlan(block, lanes, "all", 0, most_ranked, digit_bits(size))


def plain(kernel: Kernel, target: CpuTarget) -> SortPlan:
    block = plain_loops(kernel, target).block
    return SortPlan(block, 1, "all", sample=0, most_ranked=0, digit_bits=NARROW_DIGIT)


def fit(kernel: Kernel, plan: SortPlan) -> SortPlan:
    is_top = plan.choice == "top" and not is_fixed(kept_by(kernel))
    return replace(plan, choice="all", sample=0) if is_top else plan


def cycles(kernel: Kernel, plan: SortPlan) -> int:
    return extent(kernel.axes) * SORT_CYCLES


def neighbours(kernel: Kernel, plan: SortPlan, target: CpuTarget) -> Iterator[SortPlan]:
    size = extent(kernel.inner)
    if size > plan.most_ranked:
        yield from (replace(plan, digit_bits=bits) for bits in DIGIT_BITS)
    if plan.choice == "top":  # there is a group for each key that is kept, at least
        fewest, most = ceil_div(kept_by(kernel), plan.lanes), min(size, MOST_GROUPS) // plan.lanes
        for vectors in scaled(plan.sample // plan.lanes, most, fewest):
            yield replace(plan, sample=vectors * plan.lanes)
    if plan.choice != "all":
        yield replace(plan, choice="all", sample=0)
    if size <= MAX_RANKED:
        yield replace(plan, most_ranked=1 if size <= plan.most_ranked else size)
    for rows in scaled(math.prod(plan.block), extent(kernel.outer), factor=4):
        yield replace(plan, block=block_sizes(kernel.outer, rows))
