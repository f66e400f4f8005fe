"""Replay a capture: find its input tensors, run its program, and apply what the body did.

The first call of a jitted function is a replay like every later one, so they cannot differ.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import ref

from tinygrad.config import Scope, settings
from tinygrad.dtype import DType
from tinygrad.engine import debug, history, trees
from tinygrad.engine.cell import Cell, realize_cells
from tinygrad.engine.program import Program
from tinygrad.engine.realize import buffer_node, buffer_of, realize
from tinygrad.engine.rng import stream
from tinygrad.engine.trace import signature
from tinygrad.engine.views import Reshape, Step
from tinygrad.runtime.interface import Buffer
from tinygrad.uop.node import Shape, UOp, next_serial, toposort
from tinygrad.uop.symbol import Binding, Condition, Symbol


class Source(NamedTuple):
    """Where one input tensor is found, and what must be true of it."""

    argument: int | None
    grad_of: int | None
    captured: ref[Cell] | None
    signature: tuple[object, ...]
    had_grad: bool | None
    is_base: bool  # false for a view of another input


class Place:
    """A tensor that a replay hands out: an input or an output, seen through some view steps."""

    def __init__(self, is_input: bool, position: int, steps: tuple[Step, ...] = ()) -> None:
        self.is_input, self.position, self.steps = is_input, position, steps


@dataclass(frozen=True)
class Output:
    kind: type[Cell]
    shape: Shape
    dtype: DType
    device: str | None
    has_history: bool
    marked: bool
    requires_grad: bool | None

    def node(self, buffer: Buffer) -> UOp:
        node = buffer_node(buffer, self.shape, self.dtype, self.device)
        if self.has_history:
            node.marked, node.lost = self.marked, history.ACROSS_JIT
        return node


class Effects(NamedTuple):
    result: Any  # with a Place for each tensor
    writes: list[tuple[int, int]]  # (input, the output that is its new value)
    grads: list[tuple[int, Place | None]]
    marks: list[tuple[int, bool | None]]


class Differentiated(NamedTuple):
    """The inputs that one gradient in the body reached, and those that it was taken by."""

    reached: list[int]
    targets: list[int]

    def misses_a_path(self, cells: Sequence[Cell]) -> bool:
        """Whether an input was computed from a target, which the trace could not see."""
        values = (cells[i]._value for i in self.reached)
        derived = [node for node in values if node.src and not (node.cut or node.leaf)]
        if not (derived and self.targets):
            return False
        targets = {cells[i]._value for i in self.targets}
        oldest = min(target.serial for target in targets)
        sources = (source for node in derived for source in node.src)
        behind = toposort(sources, lambda node: not node.cut and node.serial > oldest)
        return not targets.isdisjoint(behind)


class Launch(NamedTuple):
    program: Program
    params: list[Any]  # scalars and the body's own buffers are filled in; the rest come at replay
    reads: dict[int, int]  # parameter -> input
    keys: dict[int, int]  # parameter -> a word among the replay's random keys
    random: list[int | tuple[int, int]]  # draws of so many words, and new states of the stream
    symbols: dict[int, tuple[Symbol, DType]]  # the parameters that variables decide
    blocks: list[str]  # the named functions that it was built in


@dataclass(frozen=True)
class Capture:
    sources: list[Source]
    outputs: list[Output]
    effects: Effects
    launch: Launch
    gradients: list[Differentiated]
    bindings: tuple[Binding, ...]  # of the variables in the arguments, when it was traced
    conditions: list[Condition]  # what the body learnt about their values

    def bind(self, arguments: Sequence[Cell]) -> list[Cell] | None:
        """The real tensor for each input, or None if the trace does not hold for them."""
        cells: list[Cell] = []
        for argument, grad_of, captured, expected, had_grad, _ in self.sources:
            if captured is not None:
                cell = captured()
            else:
                cell = cells[grad_of or 0]._grad if argument is None else arguments[argument]
            if cell is None or had_grad is (cell._grad is None):
                return None
            if argument is None and signature(cell) != expected:  # an argument's is in the key
                return None
            cells.append(cell)
        return cells

    def is_confused_by(self, cells: Sequence[Cell]) -> bool:
        """The trace took its inputs to be separate. Says if they are not, where that matters."""
        if self.gradients and any(gradient.misses_a_path(cells) for gradient in self.gradients):
            return True
        bases = [
            id(c._root) for c, source in zip(cells, self.sources, strict=True) if source.is_base
        ]
        if len(set(bases)) == len(bases):
            return False
        repeated = {base for base, count in Counter(bases).items() if count > 1}
        changed = [
            cells[i] for i, _ in (*self.effects.writes, *self.effects.grads, *self.effects.marks)
        ]
        if self.gradients:
            changed += [cell for cell in cells if cell._node.dtype.is_float and cell._base is None]
        return any(id(cell._root) in repeated for cell in changed)

    def replay(self, cells: Sequence[Cell], stored: Sequence[tuple[Cell, Place]] = ()) -> Any:
        """`stored` holds the tensors that the traced call stored, which are still to get values."""
        buffers, reused = self._run(cells)
        for i, requires_grad in self.effects.marks:
            cells[i]._mark(requires_grad)
        for i, position in self.effects.writes:
            output, node = self.outputs[position], cells[i]._node
            if node in reused and not (output.has_history or node.lost):
                node.buffer, node.serial = buffers[position], next_serial()
            else:
                cells[i]._install(output.node(buffers[position]))
        for cell, place in stored:
            if place.is_input:
                cell._become_view(cells[place.position], Reshape(cell._node.shape))
            else:
                cell._hold(self.outputs[place.position].node(buffers[place.position]))
        made: dict[int, Cell] = {}

        def tensor(place: Any) -> Any:
            if type(place) is not Place:
                return place
            cell = cells[place.position] if place.is_input else made.get(place.position)
            if cell is None:
                output = self.outputs[place.position]
                cell = made[place.position] = output.kind._of(output.node(buffers[place.position]))
                if output.requires_grad is not None:
                    cell._mark(output.requires_grad)
            for step in place.steps:
                with Scope(recording=True):
                    cell = cell._child(step)
            return cell

        for i, grad in self.effects.grads:
            cells[i]._grad = tensor(grad)
        return trees.map_leaves(self.effects.result, tensor, always_copy=True)

    def _run(self, cells: Sequence[Cell]) -> tuple[list[Buffer], set[UOp]]:
        """Gives the outputs, and the input nodes that gave up their buffers for them."""
        program, params, reads, keys, random, _, blocks = self.launch
        params, values = params.copy(), {p: cells[i]._value for p, i in reads.items()}
        if late := [p for p, node in values.items() if node.buffer is None]:
            realize_cells(cell for p in late if (cell := cells[reads[p]])._parent is None)
            realize([values[p] for p in late])
        for position, node in values.items():
            params[position] = node.buffer or buffer_of(node)
        words: list[int] = []
        for event in random:
            if isinstance(event, tuple):
                stream.state = event
            else:
                words += stream.next_key(event)
        for position, word in keys.items():
            params[position] = words[word]

        reused = set()
        for position in program.in_place.values():
            node = values[position]
            is_read = node.readers and any(link() is not None for link in node.readers)
            if is_read or node.buffer.is_shared or cells[reads[position]]._parent is not None:
                params[position] = node.buffer.copy()
            else:
                reused.add(node)
        if blocks and settings().DEBUG >= 2:
            debug.show_blocks(blocks)
        buffers = program.allocate(params)
        for node in reused:  # first, so that an interruption leaves no lie
            node.buffer = None
            if node.src:
                history.forget(node, None if node.leaf else history.ACROSS_JIT)
        program.run(params, buffers)
        return buffers, reused
