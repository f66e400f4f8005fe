"""Turn a finished trace into a capture: one program, and how it meets real tensors.

The program's outputs are all that the body left behind: its results, the new values of the tensors
that it wrote, the gradients that it set, and any tensor that it stored somewhere.
"""

from __future__ import annotations

import gc
from collections import Counter
from typing import Any
from weakref import ref

from tinygrad.errors import JitError
from tinygrad.jit import trees
from tinygrad.jit.replay import BoundProgram, Capture, Effects, Output, Place
from tinygrad.jit.sources import Source, Sources, signature
from tinygrad.jit.trace import Draw, Input, Trace
from tinygrad.lazy.cell import Cell
from tinygrad.lazy.realize import Job, planned
from tinygrad.lazy.views import Step
from tinygrad.program.cache import program_for
from tinygrad.program.sizes import History
from tinygrad.uop import blocks, build
from tinygrad.uop.graph_key import key_of, origins_in, pending
from tinygrad.uop.node import SymbolScalar, UOp, built
from tinygrad.uop.ops import Op
from tinygrad.uop.symbol import Binding, Condition


class CaptureBuilder:
    """`inputs`, `stored` and `views` are for the replay that follows at once.

    `results` holds the body's result, and is emptied. `collect_garbage` keeps tensors that nothing
    can reach from becoming outputs.
    """

    def __init__(
        self,
        trace: Trace,
        results: list[Any],
        bindings: tuple[Binding, ...],
        conditions: list[Condition],
        collect_garbage: bool,
        sizes: History,
    ) -> None:
        self._nodes: list[UOp] = []
        self._outputs: list[Output] = []
        sources, effects = trace.within(conditions, lambda: self._note(trace, results.pop()))
        self.inputs = [entry.original for entry in trace.inputs.values()]
        trace.release()
        if collect_garbage and any(link() is not None for link in trace.born):
            gc.collect()
        # No local refers to the body's tensors now, so any that is alive has been stored somewhere.
        alive = [
            x for link in trace.born if (x := link()) is not None and x._node.op is not Op.FORMAL
        ]
        self.views = [x for x in alive if x._parent is not None]  # each after its parent
        self.stored = [(x, self._place(x)) for x in sorted(alive, key=_age) if x._parent is None]
        changed = [i for i, _ in (*effects.writes, *effects.grads, *effects.marks)]
        launch = self._compile(trace, effects, sizes)
        found = Sources(sources, changed, trace.gradients)
        self.capture = Capture(
            found, self._outputs, effects, launch, bindings, conditions, self._shared, trace.checks
        )

    def _place(self, cell: Cell) -> Place:
        number = self._numbers.get(id(cell))
        return self._output(cell) if number is None else Place(True, number)

    def _output(self, cell: Cell) -> Place:
        node = cell._value
        self._nodes.append(node.alias())  # one value may be two outputs, of which one is in place
        has_history = bool(node.src) and not (node.stops_gradient or node.leaf)
        kind = type(cell), node.shape, node.dtype, node.device
        self._outputs.append(Output(*kind, has_history, node.needs_gradient, cell._requires_grad))
        return Place(False, len(self._outputs) - 1)

    def _note(self, trace: Trace, result: Any) -> tuple[list[Source], Effects]:
        result = trees.map_leaves(result, lambda x: x._traced() if isinstance(x, Cell) else x)
        self._shared = trace.accesses.finish(trace.exchanges)
        leaves, entries = trees.leaves(result), list(trace.inputs.values())
        self._numbers = {id(entry.proxy): i for i, entry in enumerate(entries)}
        self._placeholders = {
            e.placeholder: i for i, e in enumerate(entries) if e.proxy._parent is None
        }
        self._captured = {i for i, e in enumerate(entries) if e.argument is None and not e.grad_of}
        # Results come last and by age, as they do when they count as stored. So a trace has the
        # same key whether or not it will be replayed.
        writes = [
            (i, self._output(entry.proxy).position)
            for i, entry in enumerate(entries)
            if entry.proxy._parent is None and entry.proxy._node is not entry.placeholder
        ]
        grads = [grad for e in entries if e.sets_grad and (grad := e.proxy._grad) is not None]
        place_of = self._places(
            grads + sorted((x for x in leaves if isinstance(x, Cell)), key=_age)
        )

        effects = Effects(
            trees.map_leaves(result, lambda x: place_of.get(id(x), x)), writes, [], []
        )
        for i, entry in enumerate(entries):
            proxy = entry.proxy
            if entry.sets_grad:
                effects.grads.append((i, place_of.get(id(proxy._grad))))
            if proxy._requires_grad is not entry.original._requires_grad:
                effects.marks.append((i, proxy._requires_grad))
        return [_source(entry, entries) for entry in entries], effects

    def _places(self, cells: list[Cell]) -> dict[int, Place]:
        """By id. A view stays a view if its base can be reached in some other way."""
        handed = {id(cell): cell for cell in cells}
        sharing = Counter(id(cell._root) for cell in handed.values())
        bases = {key: Place(True, number) for key, number in self._numbers.items()}
        places = {}
        for key, cell in handed.items():
            steps: list[Step] = []
            is_reachable = id(cell._root) in self._numbers or sharing[id(cell._root)] > 1
            while is_reachable and id(cell) not in self._numbers and cell._parent is not None:
                steps.insert(0, cell._step)
                cell = cell._parent
            if id(cell) not in bases:
                bases[id(cell)] = self._output(cell)
            places[key] = Place(bases[id(cell)].is_input, bases[id(cell)].position, tuple(steps))
        return places

    def _compile(self, trace: Trace, effects: Effects, sizes: History) -> BoundProgram:
        placeholders = self._placeholders
        by_input = {i: node for node, i in placeholders.items()}
        donors = {self._nodes[output]: by_input[i] for i, output in effects.writes}
        if trace.exchanges:  # an empty output keeps one that no result depends on
            used = set(pending(self._nodes))
            flat = (build.reshape(x, (x.size,)) for x in trace.exchanges if x not in used)
            self._nodes += [build.narrow(x, 0, 0, 0) for x in flat]
        nodes = pending(self._nodes)
        graph_key, inputs = key_of(nodes, self._nodes, donors)
        if any(n.op is Op.BUFFER and n.buffer is None and n not in placeholders for n in inputs):
            raise JitError("TinyJit: the body uses a tensor that was made in a call that failed")
        draws = (event for event in trace.random if isinstance(event, Draw))
        words = {node: n for n, node in enumerate(word for draw in draws for word in draw.key)}
        unchanged = self._captured.difference(i for i, _ in effects.writes)

        def is_constant(node: UOp) -> bool:
            """Constants, and tensors that the body neither is passed nor changes."""
            if node not in placeholders:
                return node not in words and not isinstance(node, SymbolScalar)
            return placeholders[node] in unchanged

        constant_inputs = tuple(p for p, node in enumerate(inputs) if is_constant(node))
        self.graph_key = graph_key._replace(constant_inputs=constant_inputs)
        program = program_for(self.graph_key, sizes).private()
        planned.emit(job := Job(program, inputs, nodes, self._nodes, self._nodes))
        program, inputs = job.program, job.inputs
        return BoundProgram(
            program,
            [node.buffer or node.arg for node in inputs],
            {p: placeholders[node] for p, node in enumerate(inputs) if node in placeholders},
            {p: words[node] for p, node in enumerate(inputs) if node in words},
            [event.words if isinstance(event, Draw) else event for event in trace.random],
            {p: (x.symbol, x.dtype) for p, x in enumerate(inputs) if isinstance(x, SymbolScalar)},
            blocks.names_in(nodes),
            origins_in(nodes, self._nodes) if built else (),
        )


def _age(cell: Cell) -> int:
    return cell._node.serial


def _source(entry: Input, entries: list[Input]) -> Source:
    grad_of = None if entry.grad_of is None else entries.index(entry.grad_of)
    captured = ref(entry.original) if entry.argument is None and grad_of is None else None
    is_base = entry.proxy._parent is None
    return Source(grad_of, captured, signature(entry.original), entry.had_grad, is_base)
