"""Run the body of a jitted function without running any kernel, and note all that it does.

Each tensor from outside gets a stand-in with a placeholder for a value. The body reads and writes
the stand-ins, so the real tensors stay untouched until a replay applies the result to them.

Stand-ins are separate from each other, and other threads do not see them. Where the body is about
to depend on that, the trace is *abandoned*: what it has noted so far is done to the real tensors,
and the rest of the body runs as it would without TinyJit.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TypeVar, cast
from weakref import ref

from tinygrad.config import Scope
from tinygrad.dtype import UINT32
from tinygrad.errors import JitError
from tinygrad.jit import trees
from tinygrad.jit.accesses import Accesses
from tinygrad.jit.obstacle import Obstacle, users_line
from tinygrad.jit.sources import Differentiated
from tinygrad.lazy import history
from tinygrad.lazy.cell import C, Cell, tracing
from tinygrad.lazy.realize import buffer_node, realize
from tinygrad.lazy.rng import stream
from tinygrad.lazy.views import Reshape
from tinygrad.uop.node import UOp, by_age, scalar
from tinygrad.uop.ops import Op
from tinygrad.uop.symbol import Condition, Symbol, observed, pin

T = TypeVar("T")

# The abandoned traces whose bodies still run. What those call, on any thread, is not jitted either.
abandoned: set[Trace] = set()


@dataclass(eq=False)
class Input:
    """A tensor from outside: argument number `argument`, the grad of another input, or captured."""

    original: Cell
    proxy: Cell
    placeholder: UOp
    argument: int | None = None
    grad_of: Input | None = None
    had_grad: bool | None = None  # None if the body never looked before it set the grad
    sets_grad: bool = False


@dataclass(frozen=True)
class Draw:
    key: tuple[UOp, UOp]
    words: int


class Trace:
    def __init__(self) -> None:
        self.token = object()
        self.born: list[ref[Cell]] = []
        self.gradients: list[Differentiated] = []
        self.exchanges: list[UOp] = []
        self.checks: list[tuple[int, Callable[[UOp], None]]] = []  # by the number of the input
        self.checks_ahead = True  # whether it takes any
        self.accesses = Accesses()
        self.inputs: dict[int, Input] = {}  # by the id of the stand-in
        self.random: list[Draw | tuple[int, int]] = []
        self.refusal: JitError | None = None
        self.abandoned: Obstacle | None = None
        self.viewed: set[int] = set()  # the ids of the tensors above the views from outside
        self._stand_ins: dict[int, tuple[Cell, Cell]] = {}  # by the id of the original
        self._bases: Counter[int] = Counter()  # how many inputs lie in each real base, by its id
        self._changed: set[int] = set()  # among those bases

    def add_arguments(self, cells: Sequence[Cell]) -> None:
        """A view is traced as a tensor of its own, so that any other can take its place."""
        for number, cell in enumerate(cells):
            self._stand_ins[id(cell)] = cell, self._new_input(cell, argument=number)

    def uses(self, cell: Cell) -> bool:
        return id(cell) in self._stand_ins

    def within(self, conditions: list[Condition], function: Callable[[], T]) -> T:
        """Call it under this trace. What it learns about variables is added to `conditions`."""
        outer = observed.get()
        try:  # no `with`, whose exit Ctrl-C could skip
            observed.set(conditions)
            tracing.active = self
            return function()
        finally:
            tracing.active = None
            observed.set(outer)
            abandoned.discard(self)

    def _outside(self, function: Callable[[], T]) -> T:
        try:
            tracing.active = None
            return function()
        finally:
            tracing.active = self

    def _new_input(
        self, original: Cell, argument: int | None = None, grad_of: Input | None = None
    ) -> Cell:
        node = original._node if original._base is None else self._derived(original)
        placeholder = buffer_node(None, node.shape, node.dtype, node.device)
        proxy = original._of(placeholder)
        if node.needs_gradient and not original._requires_grad:
            placeholder.needs_gradient, placeholder.gradient_error = True, history.ACROSS_JIT
        proxy._set_mark(original._requires_grad)
        self.accesses.add_input(len(self.inputs), original, proxy)
        self.inputs[id(proxy)] = Input(original, proxy, placeholder, argument, grad_of)
        self._bases[id(original._root)] += 1
        return proxy

    def _derived(self, view: Cell) -> UOp:
        """Before its stand-in is made, since a node has to be younger than its sources."""
        return self._outside(lambda: view._unread)

    def stand_in(self, cell: C) -> C:
        """A view from outside stays a view, of the stand-in for its base."""
        if id(cell) not in self._stand_ins and self.abandoned is None:
            self._add_captured(cell)
        return cell if self.abandoned else cast(C, self._stand_ins[id(cell)][1])

    def _add_captured(self, cell: Cell) -> None:
        missing = [cell]
        while (parent := missing[-1]._parent) is not None and not self.uses(parent):
            missing.append(parent)
        self.viewed.update(id(view._parent) for view in missing if view._parent is not None)
        if parent is None and id(cell._root) in self._changed:
            return self._abandon_for_aliases()
        if cell._parent is not None:
            self._derived(cell)
        for original in reversed(missing):
            if Symbol.in_use:  # it is no argument, so a replay will find the same values in it
                for leaf in trees.leaves((original._node.shape, getattr(original, "_step", ()))):
                    pin(leaf)
            if original._parent is None:
                proxy = self._new_input(original)
            else:
                with Scope(recording=True):
                    proxy = self._stand_ins[id(original._parent)][1]._child(original._step)
                proxy._set_mark(original._requires_grad)
                self.inputs[id(proxy)] = Input(original, proxy, proxy._node)
            self._stand_ins[id(original)] = (original, proxy)

    def before_change(self, cell: Cell) -> None:
        if (entry := self.inputs.get(id(cell._root))) is not None:
            self._changed.add(base := id(entry.original._root))
            if self._bases[base] > 1:
                self._abandon_for_aliases()

    def before_gradient(self, history: Collection[UOp], targets: Collection[UOp]) -> None:
        entries = list(self.inputs.values())
        bases = [(n, e) for n, e in enumerate(entries) if e.proxy._parent is None]
        gradient = Differentiated(
            *([n for n, e in bases if e.placeholder in x] for x in (set(history), set(targets)))
        )
        self.gradients.append(gradient)
        floats = (e.original for _, e in bases if e.placeholder.dtype.is_float)
        originals = [entry.original for entry in entries]
        if any(self._bases[id(cell._root)] > 1 for cell in floats) or self._outside(
            lambda: gradient.misses_a_path(originals)
        ):
            self._abandon_for_aliases()

    def check_input(self, node: UOp, check: Callable[[UOp], None]) -> bool:
        """If `node` stands for an input, each replay will first call `check` with its value."""
        for number, entry in enumerate(self.inputs.values() if self.checks_ahead else ()):
            if entry.placeholder is node and node.op is Op.BUFFER and entry.proxy._storage is None:
                self.checks.append((number, check))
                return True
        return False

    def touch_grad(self, cell: Cell, is_write: bool) -> None:
        if (entry := self.inputs.get(id(cell))) is None:
            return
        if is_write:
            entry.sets_grad = True
        elif not entry.sets_grad and entry.had_grad is None:
            grad = entry.original._grad
            if grad is not None and id(grad._root) in self._changed:
                return self._abandon_for_aliases()
            entry.had_grad = grad is not None
            cell._grad = None if grad is None else self._new_input(grad, grad_of=entry)

    def draw(self, words: int) -> tuple[UOp, UOp]:
        k0, k1 = stream.next_key(words) if self.abandoned else (0, 0)
        key = scalar(k0, UINT32), scalar(k1, UINT32)
        self.random.append(Draw(key, words))
        return key

    def reseed(self, state: tuple[int, int]) -> None:
        self.random.append(state)

    def release(self) -> None:
        """Let go of the stand-ins, so that only those that the body stored somewhere stay alive."""
        self.inputs, self._stand_ins = {}, {}

    def _abandon_for_aliases(self) -> None:
        cause = "writes to, or differentiates, inputs that are views of or computed from each other"
        self.abandon(Obstacle(cause, "Pass a clone", users_line(sys._getframe())))

    def abandon(self, reason: Obstacle) -> None:
        if self.abandoned is not None:
            return
        self.abandoned = reason
        abandoned.add(self)
        tracing.active = None
        entries = list(self.inputs.values())
        self.release()
        for event in self.random:
            if isinstance(event, Draw):
                event.key[0].arg, event.key[1].arg = stream.next_key(event.words)
            else:
                stream.state = event
        shared = self.accesses.finish(self.exchanges)
        for entry in entries:
            _connect(entry.placeholder, entry.original._unread)
        for number, check in self.checks:
            check(entries[number].original._value)
        # What has been read from shared memory, or exchanged, cannot wait.
        due = sorted((*self.exchanges, *self.accesses.reads), key=by_age)
        if shared is None:
            realize(due)
        else:
            shared.replay(lambda cells: realize(due), [entry.original for entry in entries])
        _hand_over(entries, [cell for link in self.born if (cell := link()) is not None])


def check_inputs_by_kernel() -> None:
    """For the trace that is running, whose program is to run without Python."""
    cast(Trace, tracing.active).checks_ahead = False


def _connect(placeholder: UOp, real: UOp) -> None:
    placeholder.op, placeholder.src, placeholder.arg = Op.ALIAS, (real,), None
    placeholder.leaf = False
    if placeholder.gradient_error is history.ACROSS_JIT:
        placeholder.gradient_error = None
    real.readers.append(ref(placeholder))


def _hand_over(entries: Sequence[Input], born: Sequence[Cell]) -> None:
    """Give the real tensors what their stand-ins hold. The stand-ins become views of them."""
    fresh = [cell for cell in born if cell._base_node is cell._root._node]
    for entry in entries:
        original, proxy = entry.original, entry.proxy
        if proxy._requires_grad is not original._requires_grad:
            original._mark(proxy._requires_grad)
        if proxy._parent is None and proxy._node is not entry.placeholder:
            proxy._node.owner = None
            original._install(proxy._node)
        if entry.sets_grad:
            original._grad = proxy._grad
        proxy._requires_grad = entry.placeholder.owner = None
        proxy._become_view(original, Reshape(original._node.shape))
    for cell in born:
        if cell._parent is not None:
            cell._base = cell._parent._root
    for cell in fresh:
        cell._base_node = cell._root._node
