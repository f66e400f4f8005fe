"""Recognise the depthwise convolutions that should stay reductions, however few their taps.

Lowering writes any other short sum out as a map. These get a plan of their own on a CPU.
"""

from __future__ import annotations

import math

from tinygrad.dtype import FLOAT32
from tinygrad.uop import build
from tinygrad.uop.extent import is_fixed, typical
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import Op

MIN_CHANNELS = 16  # which that plan lays across the lanes
MIN_ROW = 12  # fills most of a vector
STREAMED_BYTES = 4 << 20  # of a result. A map reads such an image in order, with channels innermost


def is_depthwise(node: UOp, innermost: int) -> bool:
    """Whether a short reduction is a depthwise convolution that a map would compute slowly.

    `innermost` is the length of the axis along which its image lies. A map is fast along wide rows.
    """
    if node.arg[0] is not Op.ADD or node.src[0].op is not Op.MUL or node.dtype is not FLOAT32:
        return False
    for windows, filters in (node.src[0].src, node.src[0].src[::-1]):
        while windows.op in (Op.RESHAPE, Op.PERMUTE):
            windows = windows.src[0]
        if windows.op is Op.WINDOW and len(windows.arg) <= 2:
            counts, taps = build.window_sizes(windows.shape, windows.arg)
            if not is_fixed(*counts, *taps, filters.size, *(step[0] for step in windows.arg)):
                return False
            steps = zip(windows.arg, taps, strict=True)
            is_plain = all(dilation == 1 and stride <= n for (stride, dilation, _), n in steps)
            has_rows = windows.arg[-1][0] == 1 and innermost == counts[-1] >= MIN_ROW
            has_channels = filters.size >= MIN_CHANNELS * math.prod(taps)
            is_large = typical(node.nbytes) >= STREAMED_BYTES
            has_rows |= is_large and innermost * math.prod(taps) == filters.size
            return is_plain and has_channels and min(counts + taps) > 1 and not has_rows
    return False
