"""Keep the channels of an image one run across the lanes, where they lie innermost.

Group norm's reshape would cut that run into short pieces, in every kernel that it is fused with:

    sum(x[n, g, c, h, w] over c, h, w)   ->   sum(sum(x over h, w) over c)
    x[n, g, c, h, w] * scale[n, g]       ->   x * a copy of the scale for each channel

And a depthwise filter has its taps innermost, so it gets a copy that has its channels there.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tinygrad.schedule.axes import axis_steps, normalize
from tinygrad.schedule.spec import Anchor, Expr, Kernel, Kind, Slot, Store, extent, load
from tinygrad.uop import build
from tinygrad.uop.extent import is_fixed, typical
from tinygrad.uop.index import Index, Var
from tinygrad.uop.node import UOp, toposort
from tinygrad.uop.ops import ELEMENTWISE, Op
from tinygrad.uop.rewrite import Rules, rewrite

MAX_SHORT_GROUP = 32  # channels. A longer group fills the vectors of a register tile
MIN_PIXELS = 64
MIN_READS = 64  # of each element of a filter, to repay its copy
MIN_CHANNELS = 8
MEMBER = 2  # the axis along a group, in (batch, group, member, *image)


def keep_channels_whole(outputs: Sequence[UOp]) -> list[UOp]:
    nodes = toposort(outputs)
    convolved = (x for x in nodes if x.op is Op.CONTRACT and any(y.op is Op.WINDOW for y in x.src))
    images = {_squeezed(x.shape) for x in convolved}
    grouped = {x.shape for x in nodes if x.op is Op.RESHAPE and _groups(x, images)}
    if not grouped:
        return list(outputs)
    rules = Rules()

    @rules.on(Op.REDUCE)
    def reduce_each_channel_first(node: UOp, x: UOp) -> UOp | None:
        """The pixels of all channels are reduced side by side, and then each group."""
        combiner, axes = node.arg
        if x.shape not in grouped or MEMBER not in axes or max(axes) == MEMBER:
            return None
        partial = build.reduce(x, combiner, set(axes) - {MEMBER})
        return build.reduce(partial, combiner, [MEMBER])

    @rules.on(*ELEMENTWISE, Op.EXPAND)
    def spread_over_group(node: UOp, *src: UOp) -> UOp | None:
        """What a group has in common is copied for each of its channels."""
        per_group = (*node.shape[:MEMBER], *[1] * (len(node.shape) - MEMBER))
        if node.shape not in grouped or all(x.shape != per_group for x in src):
            return None
        shape = build.replaced(per_group, MEMBER, node.shape[MEMBER])

        def spread(x: UOp) -> UOp:
            return build.contiguous(build.expand(x, shape))

        return node.with_sources(spread(x) if x.shape == per_group else x for x in src)

    return rewrite(outputs, rules)


def _squeezed(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def _groups(x: UOp, images: set[tuple[int, ...]]) -> bool:
    if len(x.shape) <= MEMBER + 1 or not is_fixed(*x.shape[1 : MEMBER + 1]):
        return False
    batch, groups, members, *pixels = x.shape
    is_split = _squeezed((batch, groups * members, *pixels)) in images and groups > 1
    is_large = typical(math.prod(pixels)) >= MIN_PIXELS
    return is_split and 1 < members <= MAX_SHORT_GROUP and is_large


def transpose_filters(kernels: Sequence[Kernel]) -> list[Kernel]:
    done: list[Kernel] = []
    for kernel in kernels:
        if kernel.anchor in (Anchor.MAP, Anchor.REDUCE) and kernel.outer:
            kernel = _with_transposed_filters(kernel, done)
        done.append(kernel)
    return done


def _with_transposed_filters(kernel: Kernel, before: list[Kernel]) -> Kernel:
    channel, copies = kernel.outer[-1], dict[Slot, Slot]()
    count, points = channel.extent, typical(extent(kernel.axes))
    small = [(x, i) for x, i in kernel.loads if is_fixed(x.size) and x.size * MIN_READS <= points]
    if not (is_fixed(count) and count >= MIN_CHANNELS and any(_taps(*x, channel) for x in small)):
        return kernel
    if axis_steps(kernel)[channel] != 1:
        return kernel

    def swap(expr: Expr) -> Expr:
        if expr.kind is not Kind.LOAD or (expr.arg, expr.index) not in small:
            return expr
        if not (taps := _taps(expr.arg, expr.index, channel)):
            return expr
        if expr.arg not in copies:
            copies[expr.arg], t, c = Slot(expr.dtype, expr.arg.size), Var(taps), Var(count)
            value = load(expr.arg, Index({c: taps, t: 1}))
            store = Store(copies[expr.arg], Index({t: count, c: 1}), value)
            copy = Kernel(Anchor.MAP, (t, c), (), (store,), is_pinned=kernel.is_pinned)
            before.append(normalize(copy).derived_from("channels", "transpose_filters"))
        tap = expr.index - Index({channel: taps})
        return load(copies[expr.arg], tap * count + Index.of(channel))

    return kernel.rewritten({}, swap).derived_from("channels", "read_copy", kernel)


def _taps(slot: Slot, index: Index, channel: Var) -> int:
    """How many, if the index is that of a channel's tap."""
    taps = index.stride(channel) or 0
    if not (is_fixed(taps) and taps > 1 and taps * channel.extent == slot.size):
        return 0
    rest = index - Index({channel: taps})
    return taps if is_fixed(rest.low, rest.high) and rest.low >= 0 and rest.high < taps else 0
