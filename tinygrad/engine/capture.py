"""A finished trace, compiled: one program, and how its inputs and outputs meet real tensors.

The first call of a jitted function is a replay like every later one, so they cannot differ.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import ref

from tinygrad.config import Scope
from tinygrad.dtype import DType
from tinygrad.engine import history, trees
from tinygrad.engine.cell import Cell, realize_cells
from tinygrad.engine.overwrite import has_readers
from tinygrad.engine.program import Program, program_for
from tinygrad.engine.realize import buffer_node, buffer_of, lock, realize
from tinygrad.engine.rng import stream
from tinygrad.engine.structure import pending, structure_of
from tinygrad.engine.trace import Draw, Input, Trace, signature
from tinygrad.engine.views import Reshape, Step
from tinygrad.errors import JitError
from tinygrad.runtime.interface import Buffer
from tinygrad.uop.node import Shape, UOp
from tinygrad.uop.ops import Op


@dataclass(frozen=True)
class _Source:
    """How a replay finds one input tensor, and what must be true of it."""

    argument: int | None
    grad_of: int | None
    captured: ref[Cell] | None
    signature: tuple[object, ...]
    had_grad: bool | None


@dataclass(frozen=True)
class _Tensor:
    """A tensor that a replay hands out: an input or an output, seen through some view steps."""

    is_input: bool
    position: int
    steps: tuple[Step, ...] = ()


@dataclass(frozen=True)
class _Output:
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


@dataclass(frozen=True)
class _Stage:
    """The part of the body that runs on one device."""

    program: Program
    params: list[Any]  # scalars and the body's own buffers are filled in; the rest come at replay
    reads: list[tuple[int, int]]  # (parameter, input)
    keys: list[tuple[int, int]]  # (parameter, word among the replay's random keys)
    overwrites: list[tuple[int, int]]  # (parameter, input)
    outputs: list[int]


class Capture:
    def __init__(self, trace: Trace, run_body: Callable[[], Any]) -> None:
        self._outputs: list[_Output] = []
        self._nodes: list[UOp] = []
        with trace:
            placeholders, proxies = self._record(trace, run_body())
        self.first_inputs = [entry.original for entry in trace.inputs.values()]
        self.used = [entry.original for entry in trace.inputs.values() if entry.argument is None]
        trace.release()
        # Whatever is still alive, the body has stored somewhere. The first replay fills it in.
        alive = [
            cell for link in trace.born if (cell := link()) is not None and cell._parent is None
        ]
        self._stored = [
            (cell, _Tensor(True, proxies[id(cell)]) if id(cell) in proxies else self._output(cell))
            for cell in alive
        ]
        self.stores_tensors = bool(alive)
        self._random, self._differentiates = trace.random, trace.differentiates
        self._stages = self._compile(placeholders)
        self._read = sorted({i for stage in self._stages for _, i in stage.reads})
        self._nodes = []

    def _output(self, cell: Cell) -> _Tensor:
        node = cell._value
        self._nodes.append(node)
        has_history = bool(node.src) and not (node.cut or node.leaf)
        self._outputs.append(
            _Output(
                type(cell),
                node.shape,
                node.dtype,
                node.device,
                has_history,
                node.marked,
                cell._requires_grad,
            )
        )
        return _Tensor(False, len(self._outputs) - 1)

    def _record(self, trace: Trace, result: Any) -> tuple[dict[UOp, int], dict[int, int]]:
        """Note the results and effects. Gives each placeholder's input, and each stand-in's."""
        result = trees.map_leaves(result, lambda x: x._here() if isinstance(x, Cell) else x)
        leaves = trees.leaves(result)
        entries = list(trace.inputs.values())
        numbers = {id(entry.proxy): i for i, entry in enumerate(entries)}
        grads = [entry.proxy._grad for entry in entries if entry.sets_grad]
        handed = {id(x): x for x in (*leaves, *grads) if isinstance(x, Cell)}
        sharing = Counter(id(cell._root) for cell in handed.values())
        made: dict[int, _Tensor] = {}

        def hand_out(cell: Cell) -> _Tensor:
            """A view stays one if its base can be reached some other way."""
            steps: list[Step] = []
            is_reachable = id(cell._root) in numbers or sharing[id(cell._root)] > 1
            while is_reachable and id(cell) not in numbers and cell._parent is not None:
                steps.insert(0, cell._step)
                cell = cell._parent
            if id(cell) not in made:
                made[id(cell)] = (
                    _Tensor(True, numbers[id(cell)]) if id(cell) in numbers else self._output(cell)
                )
            return _Tensor(made[id(cell)].is_input, made[id(cell)].position, tuple(steps))

        self._result = trees.map_leaves(
            result, lambda x: _Box(hand_out(x)) if isinstance(x, Cell) else x
        )
        self.returns_objects = any(not isinstance(x, (Cell, *trees.PLAIN)) for x in leaves)
        self._sources = [_source(entry, entries) for entry in entries]
        self._writes: list[tuple[int, int]] = []  # (input, output)
        self._grads: list[tuple[int, _Tensor | None]] = []
        self._marks: list[tuple[int, bool | None]] = []
        for i, entry in enumerate(entries):
            proxy = entry.proxy
            if proxy._parent is None and proxy._node is not entry.placeholder:
                self._writes.append((i, self._output(proxy).position))
            if entry.sets_grad:
                self._grads.append((i, None if proxy._grad is None else hand_out(proxy._grad)))
            if proxy._requires_grad is not entry.original._requires_grad:
                self._marks.append((i, proxy._requires_grad))
        self._bases = [i for i, entry in enumerate(entries) if entry.proxy._parent is None]
        return {entries[i].placeholder: i for i in self._bases}, numbers

    def _compile(self, placeholders: dict[UOp, int]) -> list[_Stage]:
        by_input = {i: node for node, i in placeholders.items()}
        donors = {self._nodes[output]: by_input[i] for i, output in self._writes}
        draws = (event for event in self._random if isinstance(event, Draw))
        words = {node: n for n, node in enumerate(word for draw in draws for word in draw.key)}
        stages = []
        for device in dict.fromkeys(node.device or "" for node in self._nodes):
            positions = [j for j, node in enumerate(self._nodes) if node.device == device]
            outputs = [self._nodes[j] for j in positions]
            # Only the output that is written back may take the buffer, not a twin that is returned.
            written = {output for _, output in self._writes}
            outputs = [
                node.alias() if j in written else node
                for j, node in zip(positions, outputs, strict=True)
            ]
            own = {
                new: donors[self._nodes[j]]
                for j, new in zip(positions, outputs, strict=True)
                if j in written
            }
            structure, inputs = structure_of(device, pending(outputs), outputs, own)
            if any(
                n.op is Op.BUFFER and n.buffer is None and n not in placeholders for n in inputs
            ):
                raise JitError(
                    "TinyJit: the body uses a tensor that was made inside a call that failed"
                )
            with lock:
                program = program_for(structure)
            stages.append(
                _Stage(
                    program,
                    [node.buffer or node.arg for node in inputs],
                    [
                        (p, placeholders[node])
                        for p, node in enumerate(inputs)
                        if node in placeholders
                    ],
                    [(p, words[node]) for p, node in enumerate(inputs) if node in words],
                    [(p, placeholders[inputs[p]]) for p in program.in_place.values()],
                    positions,
                )
            )
        return stages

    def bind(self, arguments: Sequence[Cell]) -> list[Cell] | None:
        """The real tensor for each input, or None if the trace does not hold for them."""
        cells: list[Cell] = []
        for source in self._sources:
            if source.captured is not None:
                cell = source.captured()
            elif source.argument is not None:
                cell = arguments[source.argument]
            else:
                cell = cells[source.grad_of or 0]._grad
            if cell is None or signature(cell) != source.signature:
                return None
            if source.had_grad is not None and source.had_grad is (cell._grad is None):
                return None
            cells.append(cell)
        return cells

    def is_confused_by(self, cells: Sequence[Cell]) -> bool:
        """The trace took its inputs to be separate. Says if they overlap where that matters."""
        bases = [id(cells[i]._root) for i in self._bases]
        if len(set(bases)) == len(bases):
            return False
        repeated = {base for base, count in Counter(bases).items() if count > 1}
        changed = [i for i, _ in (*self._writes, *self._grads, *self._marks)]
        if self._differentiates:
            changed += [
                i for i, cell in enumerate(cells) if cell._node.dtype.is_float and not cell._base
            ]
        return any(id(cells[i]._root) in repeated for i in changed)

    def replay(self, cells: Sequence[Cell]) -> Any:
        with lock:
            buffers = self._run(cells)
            for i, requires_grad in self._marks:
                cells[i]._mark(requires_grad)
            for i, output in self._writes:
                cells[i]._install(self._outputs[output].node(buffers[output]))
        made: dict[int, Cell] = {}
        for cell, place in self._stored:
            if place.is_input:
                cell._become_view(cells[place.position], Reshape(cell._node.shape))
            else:
                cell._hold(self._outputs[place.position].node(buffers[place.position]))
        self._stored, self.used, self.first_inputs = [], [], []

        def tensor(place: _Tensor) -> Cell:
            if place.is_input:
                cell = cells[place.position]
            elif (cell := made.get(place.position)) is None:  # type: ignore[assignment]
                output = self._outputs[place.position]
                cell = made[place.position] = output.kind._of(output.node(buffers[place.position]))
                if output.requires_grad is not None:
                    cell._mark(output.requires_grad)
            for step in place.steps:
                with Scope(recording=True):
                    cell = cell._child(step)
            return cell

        for i, grad in self._grads:
            cells[i]._grad = None if grad is None else tensor(grad)
        return trees.map_leaves(
            self._result, lambda x: tensor(x.place) if type(x) is _Box else x, always_copy=True
        )

    def _run(self, cells: Sequence[Cell]) -> dict[int, Buffer]:
        values = {i: cells[i]._value for i in self._read}
        if late := [i for i, node in values.items() if node.buffer is None]:
            realize_cells(cells[i] for i in late if cells[i]._parent is None)
            realize([values[i] for i in late])
        keys: list[int] = []
        for event in self._random:
            if isinstance(event, Draw):
                keys += stream.next_key(event.words)
            else:
                stream.state = event

        launches, taken = [], []
        for stage in self._stages:
            params = stage.params.copy()
            for position, i in stage.reads:
                params[position] = values[i].buffer or buffer_of(values[i])
            for position, word in stage.keys:
                params[position] = keys[word]
            for position, i in stage.overwrites:
                node = values[i]
                if (
                    node.buffer.is_shared
                    or cells[i]._parent is not None
                    or (node.readers and has_readers(node))
                ):
                    params[position] = node.buffer.copy()
                else:
                    taken.append(node)
            launches.append((stage, params, stage.program.allocate(params)))
        for node in taken:  # first, so that an interruption leaves no lie
            node.buffer = None
            history.forget(node)
        buffers: dict[int, Buffer] = {}
        for stage, params, outputs in launches:
            stage.program.run(params, outputs)
            buffers.update(zip(stage.outputs, outputs, strict=True))
        return buffers


class _Box:
    """Marks where a tensor goes in the result. Unlike a dataclass, it is a leaf of the tree."""

    def __init__(self, place: _Tensor) -> None:
        self.place = place


def _source(entry: Input, entries: list[Input]) -> _Source:
    grad_of = None if entry.grad_of is None else entries.index(entry.grad_of)
    captured = ref(entry.original) if entry.argument is None and grad_of is None else None
    return _Source(entry.argument, grad_of, captured, signature(entry.original), entry.had_grad)
