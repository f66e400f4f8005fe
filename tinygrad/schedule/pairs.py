"""Multiply 16-bit operands two at a time, on a CPU that has an instruction for it.

    contract(float32(a), float32(b))   ->   contract(words(a), words(b))

A word holds two neighbours along the summed axis. The product of two words is the sum of the two
exact products of their halves. Smaller integers take part as 16-bit ones.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tinygrad.dtype import BFLOAT16, FLOAT32, INT8, INT16, INT32, UINT8, UINT16, UINT32, DType
from tinygrad.target import Limits
from tinygrad.uop import build
from tinygrad.uop.extent import is_fixed
from tinygrad.uop.node import UOp, toposort
from tinygrad.uop.ops import VIEWS, Op
from tinygrad.uop.rewrite import Rules, rewrite

# By the type of the sums: the type of a half, and the operands that it holds exactly.
HALVES: dict[DType, tuple[DType, tuple[DType, ...]]] = {
    FLOAT32: (BFLOAT16, (BFLOAT16,)),
    INT32: (INT16, (INT8, UINT8, INT16)),
}
MIN_SIZE = 32  # rows, columns and terms: fewer do not repay making the words


def multiply_in_pairs(outputs: Sequence[UOp], limits: Limits) -> list[UOp]:
    def pays(node: UOp) -> bool:
        if node.op is not Op.CONTRACT or node.dtype.name not in limits.pair_sums:
            return False
        summed = set(node.arg[0]) - set(node.arg[2])
        may_round = limits.rounds_activations and node.dtype is FLOAT32
        is_narrow = (any if may_round else all)(map(_is_widened, node.src))
        return (
            min(build.product_sizes(node)) >= MIN_SIZE
            and len(summed) == 1
            and is_fixed(node.src[0].shape[node.arg[0].index(min(summed))])
            and is_narrow
            and not any(x.op is Op.WINDOW for x in node.src)
        )

    if not any(map(pays, toposort(outputs))):
        return list(outputs)
    rules = Rules()

    @rules.on(Op.CONTRACT)
    def as_words(node: UOp, *src: UOp) -> UOp | None:
        """16-bit operands are multiplied two terms at a time."""
        if not pays(node):
            return None
        (summed,) = set(node.arg[0]) - set(node.arg[2])
        words = (_words(x, labels.index(summed)) for x, labels in zip(src, node.arg, strict=False))
        return UOp(Op.CONTRACT, tuple(words), node.arg, node.shape, node.dtype)

    return rewrite(outputs, rules)


def _is_widened(x: UOp) -> bool:
    wide = x.dtype
    while x.op in VIEWS and x.op not in (Op.PAD, Op.WINDOW):
        x = x.src[0]
    return x.op is Op.CAST and x.dtype is wide and x.src[0].dtype in HALVES[wide][1]


def _narrow(x: UOp, half: DType) -> UOp:
    """The same views, of the operand as it was before it was widened."""
    views = []
    while x.op in VIEWS:
        views.append(x)
        x = x.src[0]
    x = x.src[0].cast(half).bitcast(UINT16)
    for view in reversed(views):
        x = UOp(view.op, (x, *view.src[1:]), view.arg, view.shape, UINT16)
    return x


def _words_in_place(x: UOp, axis: int, half: DType) -> UOp | None:
    """An input whose rows are summed along is words already, and needs no copy."""
    shape = build.replaced(x.shape, axis, x.shape[axis] // 2)
    is_last = axis == len(shape) - 1
    if x.op is Op.PARAM:
        is_whole = is_last and x.dtype is half and x.shape[axis] % 2 == 0
        return UOp(Op.PARAM, (), x.arg, shape, UINT32, x.device) if is_whole else None
    if x.op is Op.PERMUTE:
        words = _words_in_place(x.src[0], x.arg[axis], half)
        return words and build.permute(words, x.arg)
    if x.op is Op.CAST:
        return _words_in_place(x.src[0], axis, half) if x.src[0].dtype is half else None
    if x.op is not Op.RESHAPE:
        return None
    # A reshape may only add or drop axes around this one.
    source, after = x.src[0].shape, math.prod(x.shape[axis + 1 :])
    for place, size in enumerate(source):
        if size == x.shape[axis] and math.prod(source[place + 1 :]) == after:
            words = _words_in_place(x.src[0], place, half)
            return words and build.reshape(words, shape)
    return None


def _words(x: UOp, axis: int) -> UOp:
    rank, size = len(x.shape), x.shape[axis]
    half = HALVES[x.dtype][0]
    if _is_widened(x) and (words := _words_in_place(x, axis, half)):
        return words
    x = _narrow(x, half) if _is_widened(x) else x.cast(half).bitcast(UINT16)
    x = build.pad(x, [(0, size % 2 * (a == axis)) for a in range(rank)])
    shape = build.replaced(x.shape, axis, x.shape[axis] // 2)
    low, high = (
        build.take(x, [(first, 2) if a == axis else (0, 1) for a in range(rank)], shape).cast(
            UINT32
        )
        for first in (0, 1)
    )
    return low | high.apply(Op.SHL, 16)
