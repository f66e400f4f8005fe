"""Recognise the convolutions for Winograd's algorithm: 3x3, at stride 1, over many channels.

The scheduler gives such a convolution an image with its channels innermost and packed filters, and
keeps it in one kernel. The code generator finds the same pattern again in that kernel's indices.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from tinygrad.dtype import FLOAT32
from tinygrad.schedule.spec import Anchor, Expr, Kernel, Kind, extent
from tinygrad.uop import build
from tinygrad.uop.extent import is_fixed, typical
from tinygrad.uop.index import Var
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import Op

TAPS = 3
MIN_CHANNELS = 16  # in and out. With fewer, the transforms cost what the products save
MIN_SIDE = 4
MIN_PLACES = 49  # outputs for each filter, which repay transforming it


class Stencil(NamedTuple):
    """image[..., place + tap, channel] * filters[feature, channel, tap]"""

    image: Expr
    filters: Expr
    places: tuple[Var, ...]
    taps: tuple[Var, ...]
    channel: Var


def image_of(node: UOp) -> tuple[UOp, int] | None:
    """If a node is such a convolution: the image under its windows, and that one's channel axis."""
    if node.op is not Op.CONTRACT or node.dtype is not FLOAT32:
        return None
    for windows, labels in zip(node.src, node.arg, strict=False):
        if windows.op is not Op.WINDOW or windows.arg != ((1, 1, 0),) * 2:
            continue
        counts, taps = build.window_sizes(windows.shape, windows.arg)
        summed = [axis for axis, label in enumerate(labels[:-4]) if label not in node.arg[2]]
        if taps != (TAPS, TAPS) or len(summed) != 1 or not set(labels[-4:-2]) <= set(node.arg[2]):
            continue
        sizes = zip(node.arg[2], node.shape, strict=True)
        features = math.prod(size for label, size in sizes if label not in labels)
        if _pays(windows.shape[summed[0]], features, counts, node.size // features):
            return windows.src[0], summed[0]
    return None


def _pays(channels: int, features: int, sides: Iterable[int], places: int) -> bool:
    is_wide = is_fixed(channels, features) and min(channels, features) >= MIN_CHANNELS
    return is_wide and min(map(typical, sides)) >= MIN_SIDE and typical(places) >= MIN_PLACES


def find_stencil(kernel: Kernel) -> Stencil | None:
    if kernel.anchor is not Anchor.CONTRACT or len(kernel.inner) != 3:
        return None
    factors = kernel.reductions[0].src[0].src
    if not all(x.kind is Kind.LOAD and x.dtype is FLOAT32 and x.index.is_affine for x in factors):
        return None
    for image, filters in (factors, factors[::-1]):
        *taps, channel = sorted(
            kernel.inner, key=lambda axis: -typical(image.index.terms.get(axis, 0))
        )
        rows = [axis for axis in kernel.outer if axis not in kernel.depends[filters]]
        features = [axis for axis in kernel.outer if axis not in kernel.depends[image]]
        stride = image.index.stride
        places = tuple(axis for tap in taps for axis in rows if stride(axis) == stride(tap))
        if len(set(places)) != 2 or any(tap.extent != TAPS for tap in taps) or stride(channel) != 1:
            continue
        pays = _pays(channel.extent, extent(features), (x.extent for x in places), extent(rows))
        if pays and list(map(stride, places)) == list(map(stride, taps)):
            return Stencil(image, filters, places, tuple(taps), channel)
    return None
