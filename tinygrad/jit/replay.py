"""Replay a capture: run its program on real tensors, and apply what the body did.

The first call of a jitted function is a replay like every later one, so they cannot differ.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from tinygrad.config import Scope
from tinygrad.dtype import DType
from tinygrad.jit import trees
from tinygrad.jit.accesses import SharedInputs
from tinygrad.jit.sources import Sources
from tinygrad.lazy import history
from tinygrad.lazy.cell import Cell, realize_cells
from tinygrad.lazy.realize import buffer_of, realize
from tinygrad.lazy.rng import stream
from tinygrad.lazy.views import Reshape, Step
from tinygrad.program.base import Program
from tinygrad.program.donation import run_over
from tinygrad.runtime.interface import Buffer
from tinygrad.support.interrupts import uninterrupted
from tinygrad.uop import blocks
from tinygrad.uop.node import Shape, UOp, next_serial
from tinygrad.uop.ops import BUFFER
from tinygrad.uop.symbol import Binding, Condition, Symbol

_new = object.__new__

Update: TypeAlias = Callable[[list[Buffer], Collection[UOp]], None]


class Place:
    """A tensor that a replay hands out: an input or an output, seen through some view steps."""

    def __init__(self, is_input: bool, position: int, steps: tuple[Step, ...] = ()) -> None:
        self.is_input, self.position, self.steps = is_input, position, steps
        self.is_output = not (is_input or steps)  # an output just as it is


@dataclass(frozen=True)
class Output:
    kind: type[Cell]
    shape: Shape
    dtype: DType
    device: str | None
    has_history: bool
    needs_gradient: bool
    requires_grad: bool | None

    def node(self, buffer: Buffer) -> UOp:
        node = UOp(BUFFER, (), None, (), self.dtype, self.device)
        node.buffer, node.shape = buffer, self.shape  # which the trace has checked
        if self.has_history:
            node.needs_gradient, node.gradient_error = self.needs_gradient, history.ACROSS_JIT
        return node

    def tensor(self, buffer: Buffer) -> Cell:
        cell = _new(self.kind)._start(self.node(buffer))
        if self.requires_grad is not None:
            cell._mark(self.requires_grad)
        return cell


@dataclass(frozen=True)
class Effects:
    result: Any  # with a Place for each tensor
    writes: list[tuple[int, int]]  # (input, the output that is its new value)
    grads: list[tuple[int, Place | None]]
    marks: list[tuple[int, bool | None]]


@dataclass(frozen=True)
class BoundProgram:
    program: Program
    params: list[Any]  # scalars and the body's own buffers are filled in; the rest come at replay
    reads: dict[int, int]  # parameter -> input
    keys: dict[int, int]  # parameter -> a word among the replay's random keys
    random: list[int | tuple[int, int]]  # draws of so many words, and new states of the stream
    symbols: dict[int, tuple[Symbol, DType]]  # the parameters that variables decide
    blocks: list[str]  # the named functions that it was built in
    origins: tuple[Any, ...]  # by position in the key; empty unless they were being noted

    def run(self, cells: Sequence[Cell], update: Update | None) -> list[Buffer]:
        """Gives the outputs. `update` gets them too, and the nodes that gave up their buffers."""
        program, params = self.program, self.params.copy()
        for position, i in self.reads.items():
            cell = cells[i]
            params[position] = buffer = (cell._node if cell._base is None else cell._value).buffer
            if buffer is None:
                self._realize_inputs(cells, params)
                break
        if self.random:
            self._draw(params)
        reused = self._find_reusable(cells, params) if program.in_place else {}
        if self.blocks:
            blocks.computing.emit(self.blocks)
        buffers = program.allocate(params)
        if update is None:
            program.run(params, buffers)
        else:
            self._run_and_update(params, buffers, reused, update)
        return buffers

    @uninterrupted
    def _run_and_update(
        self, params: list[Any], buffers: list[Buffer], reused: dict[int, UOp], update: Update
    ) -> None:
        for node in reused.values():
            if node.src:
                history.forget(node, None if node.leaf else history.ACROSS_JIT)
        run_over(reused, self.program, params, buffers)
        update(buffers, set(reused.values()))

    def _realize_inputs(self, cells: Sequence[Cell], params: list[Any]) -> None:
        inputs = [cells[i] for i in self.reads.values()]
        values = [cell._node if cell._base is None else cell._value for cell in inputs]
        late = [k for k, node in enumerate(values) if node.buffer is None]
        realize_cells([inputs[k] for k in late if inputs[k]._parent is None])
        realize([values[k] for k in late])
        for position, node in zip(self.reads, values, strict=True):
            params[position] = node.buffer or buffer_of(node)

    def _draw(self, params: list[Any]) -> None:
        words: list[int] = []
        for event in self.random:
            if isinstance(event, tuple):
                stream.state = event
            else:
                words += stream.next_key(event)
        for position, word in self.keys.items():
            params[position] = words[word]

    def _find_reusable(self, cells: Sequence[Cell], params: list[Any]) -> dict[int, UOp]:
        """The program overwrites some inputs. It gets a copy of each that is still needed."""
        reused = {}
        for position in self.program.in_place.values():
            cell, buffer = cells[self.reads[position]], params[position]
            node = cell._node
            if buffer.is_shared or cell._parent is not None or (node.readers and node.is_read()):
                params[position] = buffer.copy()
            else:
                reused[position] = node
        return reused


@dataclass(frozen=True)
class Capture:
    sources: Sources
    outputs: list[Output]
    effects: Effects
    launch: BoundProgram
    bindings: tuple[Binding, ...]  # of the variables in the arguments, when it was traced
    conditions: list[Condition]  # what the body learnt about their values
    shared: SharedInputs | None
    checks: list[tuple[int, Callable[[UOp], None]]]  # of the inputs' values, such as indices

    def replay(self, cells: Sequence[Cell], stored: Sequence[tuple[Cell, Place]] = ()) -> Any:
        """`stored` holds the tensors that the traced call stored, which are still to get values."""
        for i, check in self.checks:
            check(cells[i]._value)
        effects = self.effects
        changes = effects.marks or effects.writes or stored
        update = partial(self._update, cells, stored) if changes else None
        if self.shared is None:
            buffers = self.launch.run(cells, update)
        else:
            buffers = self.shared.replay(self.launch.run, cells, update)
        if type(place := effects.result) is Place and place.is_output and not effects.grads:
            return self.outputs[place.position].tensor(buffers[place.position])
        return self._hand_out(cells, buffers)

    def _update(
        self,
        cells: Sequence[Cell],
        stored: Sequence[tuple[Cell, Place]],
        buffers: list[Buffer],
        reused: Collection[UOp],
    ) -> None:
        for i, requires_grad in self.effects.marks:
            cells[i]._mark(requires_grad)
        for i, position in self.effects.writes:
            output, node = self.outputs[position], cells[i]._node
            if node in reused and not (output.has_history or node.gradient_error):
                node.buffer, node.serial = buffers[position], next_serial()
            else:
                cells[i]._install(output.node(buffers[position]))
        for cell, place in stored:
            if place.is_input:
                cell._become_view(cells[place.position], Reshape(cell._node.shape))
            else:
                cell._hold(self.outputs[place.position].node(buffers[place.position]))

    def _hand_out(self, cells: Sequence[Cell], buffers: list[Buffer]) -> Any:
        """Set the gradients, and give the result. An output that comes twice is one tensor."""
        made: dict[int, Cell] = {}

        def tensor(place: Any) -> Any:
            if type(place) is not Place:
                return place
            position = place.position
            cell = cells[position] if place.is_input else made.get(position)
            if cell is None:
                cell = made[position] = self.outputs[position].tensor(buffers[position])
            for step in place.steps:
                cell = Scope(recording=True)._run(cell._child, step)
            return cell

        for i, grad in self.effects.grads:
            cells[i]._grad = tensor(grad)
        return trees.map_leaves(self.effects.result, tensor, always_copy=True)
