"""Give each device of a mesh a loop of its own.

If no step would have to send anything, as in an RNN over a split batch, each runs on its pieces.
Otherwise every device gets all of the operands, and runs the whole loop.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tinygrad.mesh import Layout, Mesh, Split
from tinygrad.schedule.partition.values import Sharded
from tinygrad.uop import build
from tinygrad.uop.formal import substituted
from tinygrad.uop.loop import Loop
from tinygrad.uop.node import UOp, toposort
from tinygrad.uop.ops import Op

Partition = Callable[[Sequence[UOp], Sequence[UOp], Mapping[int, Layout]], Any]


def sharded_results(
    node: UOp, mesh: Mesh, operands: Sequence[Sharded], results: Sequence[UOp], partition: Partition
) -> dict[UOp, Sharded]:
    carries, arrays = node.arg.carries, node.arg.carries + node.arg.arrays
    stacked = [y for y in results if y.arg.is_stack]
    layouts = [_moved(x.layout, -(carries <= i < arrays)) for i, x in enumerate(operands)]
    if (body := _split_body(node, stacked, layouts, partition)) is None:
        body = _split_body(node, stacked, layouts := [None] * len(operands), partition)
    wholes = [_moved(x, carries <= i < arrays) for i, x in enumerate(layouts)]
    given = [x.laid_out(layout, mesh) for x, layout in zip(operands, wholes, strict=True)]

    pieces: dict[UOp, list[UOp]] = {y: [] for y in results}
    for number, device in enumerate(mesh.devices):
        inputs = [x.pieces[number] for x in body.inputs]
        own = [build.on_device(x.pieces[number], device) for x in given]
        captured = dict(zip(inputs[arrays:], own[arrays:], strict=True))
        outputs = substituted([y.pieces[number] for y in body.outputs], captured)
        loop = Loop(node.shape[0] if node.shape else None, node.arg.reverse)
        loop.firsts = dict(zip(inputs[:carries], own, strict=False))
        loop.nexts = dict(zip(inputs[:carries], outputs, strict=False))
        loop.arrays = dict(zip(inputs[carries:arrays], own[carries:], strict=False))
        closed, rows = (
            loop.close(outputs[carries:]),
            dict(zip(stacked, outputs[carries:], strict=True)),
        )
        for y in results:
            pieces[y].append(closed.of(rows.get(y) or inputs[y.arg.position], y.arg.is_stack))
    of_stacks = {
        y: _moved(x.layout, 1) for y, x in zip(stacked, body.outputs[carries:], strict=True)
    }
    return {
        y: Sharded(mesh, y.shape, own, of_stacks[y] if y in of_stacks else layouts[y.arg.position])
        for y, own in pieces.items()
    }


def _split_body(node: UOp, stacked: Sequence[UOp], layouts: list[Any], partition: Partition) -> Any:
    """None if it would send. A carry that is whole takes on the layout of its next value."""
    nodes, nexts = node.arg.body.all_nodes()
    for x in nodes:
        x.device = node.device
    outputs = [*nexts, *(nodes[y.arg.position] for y in stacked)]
    while True:
        body = partition(nodes, outputs, dict(enumerate(layouts)))
        changed = [i for i in range(len(nexts)) if body.outputs[i].layout != layouts[i]]
        sent = toposort(piece for y in body.outputs for piece in y.pieces)
        if any(layouts[i] for i in changed) or any(x.op is Op.COPY for x in sent):
            return None
        if not changed:
            return body
        for i in changed:
            layouts[i] = body.outputs[i].layout


def _moved(layout: Layout, axes: int) -> Layout:
    """Where so many axes come in front. A split of one that goes ends with it."""
    return Split(layout.axis + axes, layout.bounds) if layout and layout.axis + axes >= 0 else None
