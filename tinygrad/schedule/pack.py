"""Copy a contraction's weights once, in a kernel of its own, into the order in which it reads them.

    y[m, n] = sum(x[m, k] * w[n, k])   ->   p[n // 64, k, n % 64] = w[n, k]
                                            y[m, n] = sum(x[m, k] * p[n // 64, k, n % 64])

That pays for a convolution's filters, which every work item would pack again, and for weights that
stay the same from run to run, whose copy is then kept (see prepare.py).
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tinygrad.schedule.axes import normalize
from tinygrad.schedule.spec import Anchor, Expr, Kernel, Kind, Slot, Store, extent, load
from tinygrad.schedule.stencil import find_stencil
from tinygrad.target import CACHE_LINE, Limits
from tinygrad.uop.extent import is_fixed, typical
from tinygrad.uop.index import Index, Var, dot, row_major

MAX_CONSTANT_BYTES = 128 << 20  # of a program's copies: a large model must not take twice its size
MIN_FEATURES = 16
MIN_IMAGE_RATIO = 4  # filters are packed if the image is this many times their size


def can_keep_copies(kernels: Sequence[Kernel], constant_inputs: Collection[int]) -> bool:
    wanted = {found[0].arg for kernel in kernels if (found := _weights_of(kernel, constant_inputs))}
    return (
        sum(slot.nbytes for slot in wanted if slot.param in constant_inputs) <= MAX_CONSTANT_BYTES
    )


def pack_weights(
    kernels: Sequence[Kernel], constant_inputs: Collection[int], limits: Limits
) -> list[Kernel]:
    """`constant_inputs` are the parameters that are expected to stay the same."""
    done = []
    copies: dict[tuple[object, ...], Slot] = {}  # a recurrent layer packs its weights once
    for kernel in kernels:
        found = _weights_of(kernel, constant_inputs)
        if found is None:
            done.append(kernel)
            continue
        weights, other, feature = found
        width = limits.panel_bytes // weights.dtype.itemsize
        axes, index = _packed_index(kernel, weights, other, feature, width)
        steps = ((axis.extent, weights.index.stride(axis), index.stride(axis)) for axis in axes)
        key = (weights.arg, weights.index.const, *steps)
        if key not in copies:
            copies[key] = Slot(weights.dtype, index.high + 1)
            copy = Kernel(Anchor.MAP, axes, (), (Store(copies[key], index, weights),))
            done.append(normalize(copy).derived_from("pack", "copy_weights", kernel))
        reader = _replacing(kernel, weights, load(copies[key], index))
        done.append(normalize(reader).derived_from("pack", "read_packed_weights", kernel))
    return done


def _replacing(kernel: Kernel, old: Expr, new: Expr) -> Kernel:
    return kernel.rewritten({}, lambda expr: new if expr is old else expr)


def _weights_of(kernel: Kernel, constant_inputs: Collection[int]) -> tuple[Expr, Expr, Var] | None:
    """The factor to pack, the other one, and the axis that is to lie across the lanes."""
    if kernel.anchor is not Anchor.CONTRACT:
        return None
    factors, stencil = kernel.reductions[0].src[0].src, find_stencil(kernel)
    if not all(factor.kind is Kind.LOAD and factor.index.is_affine for factor in factors):
        return None
    for weights, other in (factors, factors[::-1]):
        own = kernel.depends[weights].difference(kernel.depends[other], kernel.inner)
        features = [axis for axis in kernel.outer if axis in own]
        if not is_fixed(weights.arg.size, extent(kernel.depends[weights])):
            continue
        if not features or (stencil and weights is not stencil.filters):
            continue
        feature = min(
            features, key=lambda axis: abs(typical(kernel.stores[0].index.terms.get(axis, 0)))
        )
        is_constant = (
            weights.arg.param in constant_inputs and other.arg.param not in constant_inputs
        )
        is_filter = len(kernel.inner) > 1 and MIN_IMAGE_RATIO * weights.arg.size <= typical(
            other.arg.size
        )
        is_column = kernel.stores[0].index.stride(feature) == 1 or len(kernel.inner) > 1
        is_whole = extent(kernel.depends[weights]) <= weights.arg.size  # no window repeats it
        pays = (is_constant or is_filter) and is_column and feature.extent >= MIN_FEATURES
        if is_whole and (stencil or pays):
            return weights, other, feature
    return None


def _packed_index(
    kernel: Kernel, weights: Expr, other: Expr, feature: Var, width: int
) -> tuple[tuple[Var, ...], Index]:
    """The copy's axes and its index. The terms are in the order of the other factor's memory."""
    if stencil := find_stencil(kernel):
        terms = [stencil.channel, *stencil.taps]
    else:
        terms = sorted(kernel.inner, key=lambda axis: -abs(typical(other.index.terms.get(axis, 0))))
    terms = [axis for axis in terms if axis in kernel.depends[weights]]
    batch = [x for x in kernel.outer if x in kernel.depends[weights] and x is not feature]
    if feature.extent % width:
        width = feature.extent
    column = Index.of(feature)
    point = [*map(Index.of, batch), column // width, *map(Index.of, terms), column % width]
    shape = [*(x.extent for x in batch), feature.extent // width, *(x.extent for x in terms), width]
    line = CACHE_LINE // weights.dtype.itemsize
    shape[-1] = width if width < line else -(-width // line) * line  # no load spans two lines
    return (*batch, *terms, feature), dot(point, row_major(shape))
