"""Ask for a value in a layout. A sharded tensor keeps its own through every write."""

from __future__ import annotations

import math

from tinygrad.lazy.realize import Blank
from tinygrad.mesh import Layout, Mesh, fitted, piece_shapes
from tinygrad.program.donation import Lost
from tinygrad.runtime.registry import runtime_for
from tinygrad.runtime.sharded import ShardedBuffer
from tinygrad.uop import build
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import ELEMENTWISE, Op
from tinygrad.uop.symbol import largest

MAX_LOOKED_BEHIND = 64  # nodes, so that a long chain of writes costs linear time


def sharded(x: UOp, mesh: Mesh, layout: Layout) -> UOp:
    node = UOp(Op.SHARD, (x,), layout, x.shape, x.dtype, mesh)
    if isinstance(x.arg, Blank) and x.buffer and x.buffer.version == x.arg.version:
        node.buffer = _blank(node, mesh)  # a copy would touch every page
    return node


def _blank(node: UOp, mesh: Mesh) -> ShardedBuffer | None:
    shape, pieces = largest(node.shape), []
    layout = fitted(node.arg, shape, len(mesh.devices))
    for device, own in zip(
        mesh.devices, piece_shapes(shape, layout, len(mesh.devices)), strict=True
    ):
        runtime, nbytes = runtime_for(device), math.prod(own) * node.dtype.itemsize
        if (piece := runtime.allocate_zeros(nbytes) if nbytes else runtime.allocate(0)) is None:
            return None
        pieces.append(piece)
    return ShardedBuffer(pieces, layout, shape)


def laid_out_like(x: UOp, model: UOp) -> UOp:
    """`x` on the device of `model`, and in its layout if that is a mesh."""
    if not isinstance(mesh := model.device, Mesh):
        return x if x.device == mesh else build.copy(x, mesh)
    for _ in range(MAX_LOOKED_BEHIND):
        if isinstance(model.buffer, ShardedBuffer):
            return sharded(x, mesh, model.buffer.layout)
        if model.op is Op.SHARD and len(model.src) == 1:
            return sharded(x, mesh, model.arg)
        if isinstance(model.arg, Lost):
            return sharded(x, mesh, model.arg.layout)
        if (source := _with_same_layout(model)) is None:
            break
        model = source
    # Its layout is not known yet. The second operand is not computed for the sake of this.
    return UOp(Op.SHARD, (x, model.detach()), None, x.shape, x.dtype, mesh)


def _with_same_layout(node: UOp) -> UOp | None:
    if node.op is Op.SHARD:
        return node.src[1]
    sources = {source for source in node.src if source.device == node.device}
    is_map = node.op in ELEMENTWISE and [source.shape for source in sources] == [node.shape]
    return sources.pop() if is_map else None


def layout_of(realized: UOp) -> Layout:
    return realized.buffer.layout if isinstance(realized.buffer, ShardedBuffer) else None
