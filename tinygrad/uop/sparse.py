"""Add a value that is mostly zeros to a total, at the cost of what it touches.

    total + pad(part)   ->   scatter_add(total, the part's positions, part)

The gradient of a slice or of a gather is such a value. A chain of scatters shares one buffer.
"""

from __future__ import annotations

from tinygrad.dtype import index_dtype
from tinygrad.uop import build
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import Op
from tinygrad.uop.symbol import is_symbolic


def is_sparse(x: UOp) -> bool:
    if x.op is Op.PAD:
        part = x.src[0]
        is_plain = not (x.arg[1] or is_symbolic(x.shape + part.shape))
        return is_plain and 0 < part.size < x.size
    return x.op is Op.SCATTER and x.arg[1] is Op.ADD and _is_zero(x.src[0])


def add_sparse(total: UOp, x: UOp) -> UOp:
    if x.op is Op.SCATTER:
        return build.scatter(total, *x.src[1:], x.arg[0], Op.ADD)  # type: ignore[call-arg, arg-type]
    part, region = x.src[0], list(build.region_of(x))
    axis = min(range(len(x.shape)), key=lambda axis: part.shape[axis] / x.shape[axis])
    (start, step), region[axis] = region[axis], (0, 1)
    part = build.place(part, region, build.replaced(x.shape, axis, part.shape[axis]))
    dtype = index_dtype(x.shape[axis])
    first = start.cast(dtype) if isinstance(start, UOp) else build.immediate(start, dtype)
    index = build.positions(part.shape, axis, dtype) * step + first
    return build.scatter(total, build.expand(index, part.shape), part, axis, Op.ADD)


def _is_zero(x: UOp) -> bool:
    return x.op is Op.EXPAND and (x.src[0].op, x.src[0].arg) == (Op.CONST, 0)
