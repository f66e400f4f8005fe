"""Give each device of a mesh a graph of its own, with copies where they have to meet.

    x split on k  @  w split on k   ->   CPU:    x0 @ w0 + copy(x1 @ w1)
                                         CPU:1:  copy(x0 @ w0) + x1 @ w1

It runs after gradients and before fusion. Layouts flow from the inputs to the outputs, and a value
is moved only when an op cannot work on it as it lies.
"""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from tinygrad.mesh import Layout, Mesh, fitted, piece_shapes
from tinygrad.schedule.partition import pieces
from tinygrad.schedule.partition.loops import sharded_results
from tinygrad.schedule.partition.values import Collective, Sharded, nothing, replicated
from tinygrad.uop import build, composite
from tinygrad.uop.attention import Attention
from tinygrad.uop.loop import outputs_by_loop
from tinygrad.uop.node import UOp, next_serial, toposort
from tinygrad.uop.ops import Op
from tinygrad.uop.rewrite import evaluate

Value: TypeAlias = Sharded | UOp

_REARRANGING = {Op.ALIAS, Op.RESHAPE, Op.PERMUTE}


class Partitioned(NamedTuple):
    inputs: list[Value]  # BUFFER and SCALAR nodes, in the order of the parameters
    outputs: list[Value]
    collectives: list[Collective]
    serials: list[int]  # the new nodes of each old one are those made before its entry here


def partition(
    nodes: Sequence[UOp], outputs: Sequence[UOp], layouts: Mapping[int, Layout]
) -> Partitioned:
    """`nodes` is in program order. `layouts` has that of each parameter that is on a mesh."""
    values: dict[UOp, Value] = {}
    is_output, outputs_of = set(outputs).__contains__, outputs_by_loop(nodes)
    results: dict[UOp, Sharded] = {}  # of loops

    def step(node: UOp) -> Generator[UOp, Value, Value]:
        if node.op is Op.PARAM:
            return _parameter(node, layouts.get(node.arg[0]))
        if node in results:
            return results[node]
        src = []
        for source in node.src:
            src.append((yield source))
        if (other := _in_other_terms(node, src)) is not None:
            return (yield other)
        if not isinstance(mesh := node.device, Mesh):
            return node.with_sources(_plain(x, node.device) for x in src)
        operands = [x if isinstance(x, Sharded) else replicated(x, mesh) for x in src]
        if node.op is Op.LOOP:
            results.update(sharded_results(node, mesh, operands, outputs_of[node], partition))
            return node
        is_last_use = all(len(x.readers) == 1 and not is_output(x) for x in node.src)
        return (is_last_use and _still_partial(node, operands)) or _sharded(node, mesh, operands)

    serials = []
    for node in nodes:
        evaluate(step, node, values)
        serials.append(next_serial())
    finished = [_finished(node, values[node]) for node in outputs]
    inputs = [values[node] for node in nodes if node.op is Op.PARAM]
    return Partitioned(inputs, finished, _collectives(list(values.values()), finished), serials)


def pieces_of(value: Value) -> Sequence[UOp]:
    return value.pieces if isinstance(value, Sharded) else [value]


def _parameter(node: UOp, layout: Layout) -> Value:
    if node.arg[1]:
        return UOp(Op.SCALAR, (), 0, (), node.dtype)
    if not isinstance(mesh := node.device, Mesh):
        return UOp(Op.BUFFER, (), None, node.shape, node.dtype, mesh)
    shapes = piece_shapes(node.shape, layout, len(mesh.devices))
    own = [
        UOp(Op.BUFFER, (), None, shape, node.dtype, device)
        for shape, device in zip(shapes, mesh.devices, strict=True)
    ]
    return Sharded(mesh, node.shape, own, layout)


def _plain(value: Value, device: str | None) -> UOp:
    if isinstance(value, UOp):
        return value
    return value.laid_out(None, Mesh([device or ""])).pieces[0]


def _in_other_terms(node: UOp, src: Sequence[Value]) -> UOp | None:
    """An equal node whose ops have rules of their own."""
    if node.op is Op.COMPOSITE and not isinstance(node.arg[0], Attention):
        return composite.expand(node) if any(isinstance(x, Sharded) for x in src) else None
    if node.op is Op.SLICE and isinstance(x := src[0], Sharded) and x.layout and node.size:
        axis = x.layout.axis
        is_known = node.arg[axis][0] is not None and node.shape[axis] > 1
        if not is_known and 2 * node.shape[axis] <= x.shape[axis]:
            return pieces.slice_as_gather(node, axis)
    if node.op is Op.UPDATE and isinstance(x := src[0], Sharded) and x.layout and node.src[1].size:
        axis = x.layout.axis
        if 2 * node.src[1].shape[axis] <= x.shape[axis]:
            return pieces.update_as_scatter(node, axis)
    return None


def _still_partial(node: UOp, operands: Sequence[Sharded]) -> Sharded | None:
    """Combining waits until it is known whether each device needs all of the value or a part.

    It does not wait across arithmetic, or the order of a sum would depend on what is realized.
    """
    if node.op not in _REARRANGING or not (x := operands[0]).combiner or x.mesh != node.device:
        return None
    places = zip(x.pieces, x.mesh.devices, strict=True)
    own = [pieces.piece_of(node, [piece], node.shape, device) for piece, device in places]
    return Sharded(x.mesh, node.shape, own, None, x.combiner)


def _sharded(node: UOp, mesh: Mesh, operands: Sequence[Sharded]) -> Sharded:
    if node.size == 0:
        return Sharded(mesh, node.shape, [nothing(node.shape, node, d) for d in mesh.devices])
    match node.op:
        case Op.SHARD:
            wanted = operands[1].layout if operands[1:] else node.arg
            return operands[0].laid_out(fitted(wanted, node.shape, len(mesh.devices)), mesh)
        case Op.COPY | Op.ALIAS if operands[0].mesh != mesh:
            return operands[0].laid_out(None, mesh)
        case Op.EXCHANGE:
            first = mesh.devices[0]
            sent = build.on_device(operands[0].on(first), first)
            return replicated(pieces.piece_of(node, [sent], node.shape, first), mesh)
        case Op.COPY:
            return operands[0]
        case Op.RESHAPE:
            return pieces.reshape(node, operands[0])
        case Op.SLICE if found := pieces.slice_in_place(node, operands[0], operands[1:]):
            return found
    return pieces.apply(node, mesh, operands)


def _finished(node: UOp, value: Value) -> Value:
    """An output is on its own device, and is not partial."""
    if not isinstance(mesh := node.device, Mesh):
        return _plain(value, mesh)
    return value.laid_out(value.layout) if isinstance(value, Sharded) else replicated(value, mesh)


def _collectives(values: Sequence[Value], results: Sequence[Value]) -> list[Collective]:
    """Those that some result depends on."""
    used = set(toposort(piece for result in results for piece in pieces_of(result)))
    made = dict.fromkeys(y for x in values if isinstance(x, Sharded) for y in x.others.values())
    return [x.made_by for x in made if x.made_by and not used.isdisjoint(x.pieces)]
