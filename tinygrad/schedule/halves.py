"""Keep the operands of a contraction in 16 bits, for a device that multiplies them as they are.

contract(window(pad(cast(x))), cast(w))   ->   contract(cast(window(pad(x))), cast(w))
"""

from __future__ import annotations

from collections.abc import Sequence

from tinygrad.dtype import FLOAT32
from tinygrad.uop.node import UOp, toposort
from tinygrad.uop.ops import VIEWS, Op
from tinygrad.uop.rewrite import Rules, rewrite

rules = Rules()


def is_widened_half(node: UOp) -> bool:
    return node.op is Op.CAST and node.dtype is FLOAT32 and node.src[0].dtype.is_half


def widen_late(outputs: Sequence[UOp]) -> list[UOp]:
    return (
        rewrite(outputs, rules) if any(map(is_widened_half, toposort(outputs))) else list(outputs)
    )


@rules.on(*VIEWS)
def view_before_widening(node: UOp, x: UOp, *offsets: UOp) -> UOp | None:
    if not is_widened_half(x) or (node.op is Op.PAD and node.arg[1]):  # a fill may not fit
        return None
    return UOp(node.op, (*x.src, *offsets), node.arg, node.shape, x.src[0].dtype).cast(FLOAT32)
