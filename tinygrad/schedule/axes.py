"""Put a kernel's axes in normal form: as few as possible, with no division, outermost first.

for i < 24: x[i // 6 + 4 * (i % 6)]   ->   for a < 4, b < 6: x[a + 4 * b]
for i < 4, j < 6: x[6 * i + j]        ->   for a < 24: x[a]
"""

from __future__ import annotations

import itertools
from dataclasses import replace

from tinygrad.schedule.spec import Anchor, Kernel, axes_in, extent
from tinygrad.uop.extent import typical
from tinygrad.uop.index import ZERO, Div, Index, Mod, Var

# Each inner axis of these has a meaning of its own, so it stays as it is.
_ORDERED = (Anchor.SCAN, Anchor.SCATTER, Anchor.SORT, Anchor.ATTEND)


def normalize(kernel: Kernel) -> Kernel:
    if kernel.anchor is Anchor.PACKED:  # all of its axes have a meaning
        return kernel
    if len(kernel.axes) < 2 and all(index.is_affine for index in kernel.indices):
        return kernel if kernel.inner or extent(kernel.outer) != 1 else replace(kernel, outer=())
    while found := _find_split(kernel):
        axis, low_extent = found
        high, low = Var(axis.extent // low_extent), Var(low_extent)
        kernel = _swap(kernel, axis, (high, low), {axis: Index({high: low_extent, low: 1})})
    steps = axis_steps(kernel)
    outer, inner = (
        tuple(sorted((axis for axis in axes if axis.extent != 1), key=lambda a: -steps[a]))
        for axes in (kernel.outer, kernel.inner)
    )
    if kernel.anchor in _ORDERED:
        inner = kernel.inner
    elif kernel.inner and not inner:
        inner = (Var(1),)
    if (outer, inner) != (kernel.outer, kernel.inner):
        kernel = replace(kernel, outer=outer, inner=inner)
    while pair := _find_merge(kernel):
        merged = Var(extent(pair))
        values = {pair[0]: ZERO, pair[1]: Index.of(merged)}
        kernel = _swap(_swap(kernel, pair[0], (), None), pair[1], (merged,), values)
    return kernel


def distances(index: Index) -> dict[Var, float]:
    """How far the index moves, on average, for one step along each axis that it uses."""
    if index.is_affine:
        return {axis: abs(typical(step)) or 1 for axis, step in index.terms.items()}  # type: ignore[misc]
    origin = index.evaluate(lambda leaf: leaf.low)
    result = {}
    for axis in axes_in(index):
        end = index.evaluate(lambda leaf, axis=axis: leaf.high if leaf is axis else leaf.low)  # type: ignore[misc]
        result[axis] = abs(typical(end - origin)) / max(1, typical(axis.high)) or 1
    return result


def axis_steps(kernel: Kernel) -> dict[Var, float]:
    """Each axis's distance in the access that covers the most points, among those that use it."""
    steps: dict[Var, float] = {}
    indices = dict.fromkeys(index for _, index in kernel.accesses)
    for index in sorted(indices, key=lambda index: -typical(extent(axes_in(index)))):
        steps = distances(index) | steps
    return dict.fromkeys(kernel.axes, 0.0) | steps


def runs_along_rows(kernel: Kernel) -> bool:
    """Whether the elements that a reduction combines lie next to each other in memory."""
    steps = axis_steps(kernel)
    return min(kernel.axes[::-1], key=lambda axis: steps[axis] or float("inf")) in kernel.inner


def _swap(
    kernel: Kernel, old: Var, new: tuple[Var, ...], values: dict[Var, Index] | None
) -> Kernel:
    outer, inner = (
        tuple(itertools.chain.from_iterable(new if axis is old else (axis,) for axis in axes))
        for axes in (kernel.outer, kernel.inner)
    )
    if values is None:
        return replace(kernel, outer=outer, inner=inner)
    return kernel.rewritten(values, outer=outer, inner=inner)


def _find_split(kernel: Kernel) -> tuple[Var, int] | None:
    """An axis, and the extent of a low digit that would take it out of a division."""
    fixed = kernel.inner if kernel.anchor in _ORDERED else ()
    divided = (index for index in kernel.indices if not index.is_affine)
    for atom in (a for index in divided for part in index.sums() for a in part.terms):
        if isinstance(atom, Div | Mod):
            for axis, factor in atom.value.terms.items():
                if not isinstance(axis, Var) or axis in fixed or atom.divisor % abs(factor) != 0:
                    continue
                digit = atom.divisor // abs(factor)
                if digit not in (1, axis.extent) and axis.extent % digit == 0:
                    return axis, digit
    return None


def _find_merge(kernel: Kernel) -> tuple[Var, Var] | None:
    """Two axes that every index steps through as if they were one."""
    sums = [part.terms for index in kernel.indices for part in index.sums()]
    for axes in (kernel.outer, () if kernel.anchor in _ORDERED else kernel.inner):
        for high, low in itertools.permutations(axes, 2):
            if all(terms.get(high, 0) == terms.get(low, 0) * low.extent for terms in sums):
                return high, low
    return None
