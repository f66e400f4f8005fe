"""Cut long reductions into partial results and a second kernel that combines them.

    y[c] = sum(x[r, c] for r < 100000)   ->   p[s, c] = sum(x[250 * s + r, c] for r < 250)
                                              y[c] = sum(p[s, c] for s < 400)

This gives the threads work when there are few outputs, and keeps rounding error from growing with
the length. The cuts depend on shapes alone, so results do not depend on the number of threads.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from tinygrad.schedule.axes import distances, normalize, runs_along_rows
from tinygrad.schedule.spec import Anchor, Expr, Kernel, Kind, Slot, Store, extent, load
from tinygrad.schedule.stencil import find_stencil
from tinygrad.target import Limits
from tinygrad.uop.extent import at_most, is_fixed, typical
from tinygrad.uop.index import Index, Var, dot, row_major
from tinygrad.uop.symbol import bounds, terms_of

# Along a row some 64 lanes share the terms; down a column one accumulator takes them all.
ROW_CHUNK = 4096
COLUMN_CHUNK = 256
# A contraction's partial sums cost a write and a read each, against this many FMAs.
CONTRACT_CHUNK = 1024
MAX_CONTRACT_PARTIALS = 1 << 19  # elements: they should stay in cache
MAX_CONTRACT_SPLITS = 64  # unless the result is tiny


def longest_unsplit(along_rows: bool) -> int:
    """For a kernel of several passes, which cannot be split. Its row should stay in cache."""
    return 8 * ROW_CHUNK if along_rows else 2 * COLUMN_CHUNK


def is_long(kernel: Kernel, limit: int) -> bool:
    """At the largest sizes that it may be launched with, since rounding error follows those."""
    return bounds(extent(kernel.inner))[1] > limit


def split_long_reductions(kernels: Sequence[Kernel], limits: Limits) -> list[Kernel]:
    done, pending = [], list(reversed(kernels))
    while pending:
        kernel = pending.pop()
        if chunk := _chunk_size(kernel, limits):
            *partials, final = _split(kernel, chunk)
            done += partials
            pending.append(final)
        else:
            done.append(kernel)
    return done


def _chunk_size(kernel: Kernel, limits: Limits) -> int | None:
    length = typical(extent(kernel.inner))
    if limits.panel_bytes and find_stencil(kernel):
        return None
    if kernel.anchor is Anchor.CONTRACT:
        room = MAX_CONTRACT_PARTIALS // max(1, typical(extent(kernel.outer)))
        splits = min(length // CONTRACT_CHUNK, room, max(MAX_CONTRACT_SPLITS, room // 8))
        if splits >= 4:
            return min(-(-length // splits), limits.terms or length)
        return (
            None
            if not limits.terms or at_most(extent(kernel.inner), limits.terms)
            else limits.terms
        )
    if kernel.anchor is Anchor.REDUCE and kernel.passes == 1 and kernel.reductions:
        chunk = ROW_CHUNK if runs_along_rows(kernel) else COLUMN_CHUNK
        return chunk if is_long(kernel, 2 * chunk) else None
    return None


def _divisor(size: int, most: int) -> int:
    """One near `most`, or else `most`."""
    unit = size if is_fixed(size) else math.gcd(*terms_of(size).values())
    return next((n for n in range(most, most // 2, -1)[:ROW_CHUNK] if unit % n == 0), most)


def _split(kernel: Kernel, chunk: int) -> list[Kernel]:
    """The kernel for whole chunks, one for the remainder if there is any, and the final one."""
    place = len(kernel.inner) - 1
    length = typical if kernel.anchor is Anchor.CONTRACT else lambda size: bounds(size)[1]
    while place and length(extent(kernel.inner[place:])) <= chunk:
        place -= 1
    lifted, axis, kept = kernel.inner[:place], kernel.inner[place], kernel.inner[place + 1 :]
    most = max(1, chunk // max(1, length(extent(kept))))
    step = _divisor(axis.extent, most)
    whole, rest = divmod(axis.extent, step)
    if not is_fixed(rest):  # which may then not be empty
        whole, rest = (axis.extent - 1) // step, (axis.extent - 1) % step + 1
    turns = whole + (rest != 0)

    # Partial results lie as the result does.
    steps = distances(kernel.stores[0].index)
    ordered = sorted(kernel.outer, key=lambda a: -steps.get(a, 0))
    shape = [*(a.extent for a in lifted), turns, *(a.extent for a in ordered)]
    count = extent(lifted) * turns
    slots = {e: Slot(e.dtype, count * extent(kernel.outer)) for e in kernel.reductions}
    outer = [Index.of(a) for a in ordered]

    def partial(turns: int, first: int, length: int) -> Kernel:
        turn, within = Var(turns), Var(length)
        number = Index.of(turn) + first
        index = dot([*map(Index.of, lifted), number, *outer], row_major(shape))
        stores = [Store(slot, index, expr) for expr, slot in slots.items()]
        stores += filter(kernel.is_per_element, kernel.stores)
        return replace(kernel, stores=tuple(stores)).rewritten(
            {axis: number * step + Index.of(within)},
            outer=(*lifted, turn, *kernel.outer),
            inner=(within, *kept),
        )

    across = Var(count)
    source = dot([Index.of(across), *outer], row_major([count, *shape[place + 1 :]]))

    def combined(expr: Expr) -> Expr:
        if expr not in slots:
            return expr
        return Expr(Kind.REDUCE, expr.dtype, [load(slots[expr], source)], expr.arg)

    final = replace(kernel, stores=tuple(s for s in kernel.stores if not kernel.is_per_element(s)))
    parts = [partial(*part) for part in ((whole, 0, step), (1, whole, rest)) if 0 not in part[::2]]
    parts.append(final.rewritten({}, combined, anchor=Anchor.REDUCE, inner=(across,)))
    rules = ["partial_results"] * (len(parts) - 1) + ["combine_partial_results"]
    return [
        normalize(part).derived_from("split", rule, kernel)
        for part, rule in zip(parts, rules, strict=True)
    ]
