"""Compute pending nodes, and attach a buffer to each. Scheduling stops at nodes that have one."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from tinygrad.compiler.kernels import KernelInfo
from tinygrad.dtype import BFLOAT16, DType, from_bfloat16, storage
from tinygrad.events import Event
from tinygrad.lazy import history
from tinygrad.lazy.keeping import ahead_of_step, other_results, worth_keeping
from tinygrad.lazy.overwrite import plan_overwrites
from tinygrad.mesh import Mesh
from tinygrad.program.base import Program
from tinygrad.program.cache import program_for
from tinygrad.program.donation import run_over
from tinygrad.runtime.interface import Buffer, Param
from tinygrad.runtime.registry import runtime_for
from tinygrad.support import system
from tinygrad.support.interrupts import uninterrupted
from tinygrad.uop import blocks
from tinygrad.uop.graph_key import key_of, pending
from tinygrad.uop.node import Shape, UOp, by_age
from tinygrad.uop.ops import BUFFER, LOOP, SCALAR, Op
from tinygrad.uop.symbol import bindings_in, is_symbolic, largest

# Held while anything is compiled or run. The GIL is free while kernels run.
lock = threading.RLock()
system.at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

MIN_UNTOUCHED_BYTES = 1 << 16
_SAME_BYTES = {Op.ALIAS, Op.RESHAPE, Op.CONTIGUOUS, Op.COPY}
_REGIONS = {Op.SLICE, Op.PAD}
_visits, _op = attrgetter("visits"), attrgetter("op")


@dataclass
class Job:
    """A program for a graph. A listener may put another in its place, with more inputs."""

    program: Program
    inputs: list[UOp]
    nodes: Sequence[UOp]
    outputs: Sequence[UOp]
    results: Sequence[UOp]  # the first outputs, which were asked for


planned = Event[[Job]]()


def buffer_node(buffer: Buffer | None, shape: Shape, dtype: DType, device: str | None) -> UOp:
    node = UOp(BUFFER, (), None, shape, dtype, device)
    node.buffer = buffer
    return node


def from_array(array: np.ndarray[Any, Any], dtype: DType, device: str) -> UOp:
    """A copy of `array`, which has the storage type of `dtype`."""
    with lock:
        buffer = runtime_for(device).allocate(array.nbytes)
        buffer.write(array)
    return buffer_node(buffer, array.shape, dtype, device)


class Blank(NamedTuple):
    """The `arg` of a node whose buffer holds only zeros for as long as it has this version."""

    version: int


def untouched(shape: Shape, dtype: DType, device: str) -> UOp | None:
    """Zeros that cost nothing until they are written, where they are large and that can be."""
    node = buffer_node(None, shape, dtype, device)
    if node.nbytes >= MIN_UNTOUCHED_BYTES:
        node.buffer = runtime_for(device).allocate_zeros(node.nbytes)
    if node.buffer is None:
        return None
    node.arg = Blank(node.buffer.version)
    return node


def to_array(node: UOp) -> np.ndarray[Any, Any]:
    with lock:
        if node.buffer is None:
            realize([node])
        stored = buffer_of(node).read().view(storage(node.dtype))
    array: np.ndarray[Any, Any] = stored.reshape(largest(node.shape))
    if is_symbolic(node.shape):
        array = array[tuple(map(slice, node.shape))].copy()
    return from_bfloat16(array) if node.dtype is BFLOAT16 else array


def buffer_of(node: UOp) -> Buffer:
    if node.buffer is None:
        raise RuntimeError(
            f"the value of a {node.shape} tensor was lost when an update was interrupted. "
            "Assign it again, or load a checkpoint"
        )
    buffer: Buffer = node.buffer
    return buffer


def params_of(inputs: Sequence[UOp]) -> list[Param]:
    return [node.buffer or (node.arg if node.op is SCALAR else buffer_of(node)) for node in inputs]


def realize(nodes: Sequence[UOp], replaced: Mapping[UOp, UOp] | None = None) -> None:
    """`replaced` maps a node to the realized value that it took the place of in its tensor."""
    with lock:
        roots: dict[UOp, None] = {}
        for node in nodes:
            if node.buffer is None and not (_has_same_bytes(node) and _share_or_copy(node)):
                roots[node] = None
        writes = replaced and {n: old for n, old in replaced.items() if n in roots and old.buffer}
        if writes:
            overwrites = plan_overwrites(roots, writes)
            _run([*roots, *overwrites.readers], overwrites.donors)
            for node in overwrites.ended:
                history.forget(node, history.OVERWRITTEN)
        elif roots:
            _run(list(roots), {})


def plan(roots: Sequence[UOp]) -> tuple[list[KernelInfo], dict[str, int]]:
    """The kernels that would compute `roots`, and the values of their variables."""
    with lock:
        outputs = list({node: None for node in roots if node.buffer is None})
        nodes = pending(outputs)
        symbols = [x for n in nodes for x in (*n.shape, getattr(n, "symbol", None))]
        values = {b.name: b.value for x in symbols for b in bindings_in(x)}
        if not outputs:
            return [], values
        graph_key, inputs = key_of(nodes, outputs, {})
        program = program_for(graph_key).specialized([node.buffer for node in inputs])
        return [kernel.record for kernel in program.kernels], values


def _has_same_bytes(node: UOp) -> bool:
    return node.op in _SAME_BYTES or (node.op in _REGIONS and node.shape == node.src[0].shape)


def _share_or_copy(node: UOp) -> bool:
    """A realized value under another name or shape, or on another device, needs no kernel."""
    source, has_moved, is_mesh = node, False, type(node.device) is Mesh
    while source.buffer is None and _has_same_bytes(source):
        if source.op is Op.RESHAPE and (
            type(source.device) is Mesh or is_symbolic(source.shape + source.src[0].shape)
        ):
            return False
        source = source.src[0]
        has_moved |= source.device != node.device
    if source.buffer is None or (source.device == node.device and has_moved and is_mesh):
        return False
    if source.buffer.is_external or source.device != node.device:
        buffer = runtime_for(node.device).allocate(node.nbytes)
        source.buffer.copy_to(buffer)
        node.buffer = buffer
    else:
        node.buffer, source.buffer.is_shared = source.buffer, True
    node.before = None
    history.trim_history([node], [node], [source])
    return True


def _run(roots: list[UOp], donors: Mapping[UOp, UOp]) -> None:
    nodes, outputs = pending(roots), roots
    waiting = [node for node in nodes if node.buffer is None and node.op is not SCALAR]
    if donors and (early := ahead_of_step(waiting, roots)):
        realize(early)
        late = [node for node in roots if node.buffer is None]
        return _run(late, {new: old for new, old in donors.items() if new.buffer is None})
    if LOOP in map(_op, waiting) and not donors:
        outputs = list(dict.fromkeys([*roots, *other_results(waiting)]))
        nodes = pending(outputs)
    if any(map(_visits, waiting)):
        # A value that is kept would remember its sources, some of which are to be overwritten.
        kept = [
            n for n in worth_keeping(waiting).difference(outputs) if n.stops_gradient or not donors
        ]
        outputs = outputs + sorted(kept, key=by_age)
    for node in waiting:
        node.visits += 1
    graph_key, inputs = key_of(nodes, outputs, donors)
    program = program_for(graph_key)
    if planned:
        planned.emit(job := Job(program, inputs, nodes, outputs, roots))
        program, inputs = job.program, job.inputs
    params = params_of(inputs)
    if blocks.computing:
        blocks.computing.emit(blocks.names_in(nodes))
    buffers = program.allocate(params)
    if program.in_place:
        _overwrite(program, inputs, params, outputs, buffers)
    else:
        program.run(params, buffers)
        _attach(outputs, buffers)
    history.trim_history(outputs, nodes, inputs)


@uninterrupted
def _overwrite(
    program: Program,
    inputs: Sequence[UOp],
    params: Sequence[Param],
    outputs: Sequence[UOp],
    buffers: Sequence[Buffer],
) -> None:
    donors = {position: inputs[position] for position in program.in_place.values()}
    for node in donors.values():
        history.forget(node)
    run_over(donors, program, params, buffers)
    _attach(outputs, buffers)


def _attach(outputs: Sequence[UOp], buffers: Sequence[Buffer]) -> None:
    for j, node in enumerate(outputs):
        node.buffer, node.visits, node.before = buffers[j], 0, None
        if node.op is SCALAR:
            history.forget(node)
