"""Ask for a value in a layout. A sharded tensor keeps its own through every write."""

from __future__ import annotations

from tinygrad.mesh import Layout, Mesh
from tinygrad.runtime.sharded import ShardedBuffer
from tinygrad.uop import build
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import Op


def sharded(x: UOp, mesh: Mesh, layout: Layout) -> UOp:
    return UOp(Op.SHARD, (x,), layout, x.shape, x.dtype, mesh)


def laid_out_like(x: UOp, model: UOp) -> UOp:
    """`x` on the device of `model`, and in its layout if that is a mesh."""
    if not isinstance(mesh := model.device, Mesh):
        return x if x.device == mesh else build.copy(x, mesh)
    while model.buffer is None and model.op in (Op.ALIAS, Op.SHARD):
        if model.op is Op.SHARD and len(model.src) == 1:
            return sharded(x, mesh, model.arg)
        if model.src[-1].device != mesh:
            return sharded(x, mesh, None)
        model = model.src[-1]
    if isinstance(model.buffer, ShardedBuffer):
        return sharded(x, mesh, model.buffer.layout)
    if model.op is Op.BUFFER and model.arg:  # its buffer was lost: see donation.py
        return sharded(x, mesh, *model.arg)
    # Its layout is not known yet. The second operand is not computed for the sake of this.
    return UOp(Op.SHARD, (x, model.detach()), None, x.shape, x.dtype, mesh)


def layout_of(realized: UOp) -> Layout:
    return realized.buffer.layout if isinstance(realized.buffer, ShardedBuffer) else None
