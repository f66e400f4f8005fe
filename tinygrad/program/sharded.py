"""Run a graph over meshes. It is partitioned anew for each set of layouts that its inputs have."""

from __future__ import annotations

import bisect
import copy
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tinygrad.config import Scope
from tinygrad.events import Event
from tinygrad.mesh import Layout, Mesh
from tinygrad.program.base import Program
from tinygrad.program.counters import GlobalCounters
from tinygrad.runtime.interface import Buffer, Param
from tinygrad.runtime.sharded import ShardedBuffer
from tinygrad.uop import build
from tinygrad.uop.graph_key import GraphKey, key_of, pending
from tinygrad.uop.node import Shape, UOp
from tinygrad.uop.ops import PARAM, SOURCES

if TYPE_CHECKING:
    from tinygrad.schedule.partition.values import Collective

MAX_VARIANTS = 16

collected = Event[[str, int]]()  # a collective's name and bytes


class _Result(NamedTuple):
    pieces: slice  # among the outputs of the program over single devices
    is_sharded: bool
    layout: Layout
    shape: Shape


class _Variant(NamedTuple):
    program: Program
    reads: list[tuple[int, int | None]]  # for each of its inputs: our input, and which piece
    results: list[_Result]
    collectives: list[Collective]
    positions: list[int]  # where each of its nodes comes from in our key


class ShardedProgram(Program):
    """It claims every donor, and reuses those pieces whose layout stays as it is."""

    def __init__(self, graph_key: GraphKey, program_for: Callable[[GraphKey], Program]) -> None:
        super().__init__(graph_key, dict(graph_key.donors))
        self._program_for, self._is_private = program_for, False
        self._variants: dict[tuple[Layout, ...], _Variant] = {}
        self._sharded = [
            arg[0]
            for op, arg, _, _, device, *_ in graph_key.nodes
            if op is PARAM and not arg[1] and isinstance(device, Mesh)
        ]

    def private(self) -> ShardedProgram:
        twin = copy.copy(self)
        twin._variants, twin._is_private = {}, True
        return twin

    def specialized(self, inputs: Sequence[Any]) -> Program:
        return self._variant(inputs).program

    def untouched(self, inputs: Sequence[Any]) -> set[int]:
        program, reads, *_ = self._variant(inputs)
        written = set(program.in_place.values()) - program.untouched(())
        return set(self.in_place.values()) - {reads[piece][0] for piece in written}

    def positions_for(self, inputs: Sequence[Any]) -> list[list[int]]:
        return [self._variant(inputs).positions]

    def _variant(self, inputs: Sequence[Any]) -> _Variant:
        layouts = tuple([inputs[i].layout for i in self._sharded])
        if (found := self._variants.get(layouts)) is None:
            if len(self._variants) >= MAX_VARIANTS:
                del self._variants[next(iter(self._variants))]
            found = self._variants[layouts] = self._partition(layouts)
        return found

    @Scope(recording=False)
    def _partition(self, layouts: tuple[Layout, ...]) -> _Variant:
        from tinygrad.schedule.partition.driver import partition, pieces_of
        from tinygrad.schedule.partition.values import Sharded

        nodes, outputs = self.graph_key.all_nodes()
        made = partition(nodes, outputs, dict(zip(self._sharded, layouts, strict=True)))
        places = {
            piece: (i, k if isinstance(value, Sharded) else None)
            for i, value in enumerate(made.inputs)
            for k, piece in enumerate(pieces_of(value))
        }
        flat: dict[UOp, None] = {}
        donors, results = {}, []
        for j, (node, value) in enumerate(zip(outputs, made.outputs, strict=True)):
            devices = node.device.devices if isinstance(node.device, Mesh) else [node.device]
            first, old = len(flat), made.inputs[self.in_place[j]] if j in self.in_place else None
            layout = getattr(value, "layout", None)
            for k, (piece, device) in enumerate(zip(pieces_of(value), devices, strict=True)):
                if piece in flat or piece.op in SOURCES or piece.device != device:
                    piece = build.on_device(piece, device)
                flat[piece] = None
                if old is not None and getattr(old, "layout", None) == layout:
                    donors[piece] = pieces_of(old)[k]
            span = slice(first, len(flat))
            results.append(_Result(span, isinstance(value, Sharded), layout, node.shape))

        members = pending(list(flat))
        graph_key, inputs = key_of(members, list(flat), donors)
        reads = [places[node] for node in inputs]
        constant_inputs = set(self.graph_key.constant_inputs)
        constant_pieces = tuple(p for p, (i, _) in enumerate(reads) if i in constant_inputs)
        program = self._program_for(graph_key._replace(constant_inputs=constant_pieces))
        positions = [bisect.bisect(made.serials, node.serial) for node in members]
        program = program.private() if self._is_private else program
        return _Variant(program, reads, results, made.collectives, positions)

    def allocate(self, inputs: Sequence[Any]) -> list[Buffer]:
        variant = self._variant(inputs)
        flat = variant.program.allocate(_pieces(variant, inputs))
        return [
            ShardedBuffer(flat[span], layout, shape) if is_sharded else flat[span.start]
            for span, is_sharded, layout, shape in variant.results
        ]

    def _run(self, inputs: Sequence[Param], outputs: Sequence[Buffer]) -> None:
        variant = self._variant(inputs)
        flat = [p for x in outputs for p in (x.pieces if isinstance(x, ShardedBuffer) else [x])]
        variant.program.run(_pieces(variant, inputs), flat)
        for name, nbytes in variant.collectives:
            GlobalCounters.collectives += 1
            GlobalCounters.collective_bytes += nbytes
            collected.emit(name, nbytes)


def _pieces(variant: _Variant, inputs: Sequence[Any]) -> list[Param]:
    return [inputs[i] if k is None else inputs[i].pieces[k] for i, k in variant.reads]
