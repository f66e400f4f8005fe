"""On a CPU, give a product with packed weights its own kernel. Elsewhere it becomes its body."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tinygrad.target import SCRATCH_BYTES
from tinygrad.uop import build
from tinygrad.uop.composite import composite_of
from tinygrad.uop.extent import at_most
from tinygrad.uop.node import UOp, toposort
from tinygrad.uop.ops import Op
from tinygrad.uop.packed import BLOCK, packed_product
from tinygrad.uop.rewrite import Rules, rewrite

MAX_COLUMNS = SCRATCH_BYTES // 8  # a row of the other factor is copied to scratch memory

_rules = Rules()


@_rules.on(Op.COMPOSITE)
def fuse_unpacking(node: UOp, x: UOp, *weight: UOp) -> UOp | None:
    """The codes are unpacked in registers, or a block at a time."""
    if node.arg[0] is not packed_product or not node.size:
        return None
    blocks, count = weight[0].shape[1], math.prod(x.shape[:-1])
    if not at_most(blocks * BLOCK, MAX_COLUMNS):
        return None
    src = (build.reshape(x, (count, blocks, BLOCK)), *weight)
    coding = dict(node.arg[1])["coding"]
    return UOp(Op.PACKED, src, coding, node.shape, x.dtype)


def fuse_packed_products(outputs: Sequence[UOp]) -> list[UOp]:
    has_any = any(composite_of(node) is packed_product for node in toposort(outputs))
    return rewrite(outputs, _rules) if has_any else list(outputs)
