"""Recognise a depthwise convolution in a kernel, and choose its bands and its register tile."""

from __future__ import annotations

import math
from typing import NamedTuple

from tinygrad.codegen.cpu.plan import DepthwisePlan
from tinygrad.codegen.loops import block_sizes
from tinygrad.dtype import FLOAT32
from tinygrad.schedule.spec import Anchor, Expr, Kernel, Kind, extent, walk
from tinygrad.target import CpuTarget
from tinygrad.uop.index import Index, Var
from tinygrad.uop.ops import Op

MAX_TURNED_LOADS = 2
MAX_TAPS = 32  # in a row of the filter, which is unrolled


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
    if kernel.anchor is not Anchor.REDUCE or len(kernel.reductions) != 1 or len(kernel.inner) > 2:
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
            return Windows(image, filters, max(shared, key=lambda x: x.extent), places, strides)
    return None


def _stride(indices: list[Index], place: Var, tap: Var) -> int:
    """How many taps one step of `place` is worth in every index, or 0 if they do not overlap."""
    steps = [(index.terms.get(place, 0), index.terms.get(tap, 0)) for index in indices]
    stride = next((far // near for far, near in steps if near > 0), 0)
    is_even = all(far == stride * near and near >= 0 for far, near in steps)
    return stride if is_even and 0 < stride <= tap.extent else 0


def turned_loads(windows: Windows, taps: tuple[Var, ...]) -> list[Expr]:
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
    patch, loads = windows.patch(kernel.inner, band), turned_loads(windows, kernel.inner)
    reach = max(
        [math.prod(patch), *(patch[0] * e.index.terms.get(kernel.inner[0], 0) for e in loads)]
    )
    fits = reach * lanes * 4 <= target.l2_bytes // 2 and len(loads) <= MAX_TURNED_LOADS
    (tile,) = block_sizes(windows.places[-1:], target.registers // 2)
    return (
        DepthwisePlan(lanes, band, tile) if fits and kernel.inner[-1].extent <= MAX_TAPS else None
    )
