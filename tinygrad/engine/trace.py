"""Run the body of a jitted function without running any kernel, and note all that it does.

Each tensor from outside gets a stand-in with a placeholder for a value. The body reads and writes
the stand-ins, so the real tensors stay untouched until a replay applies the result to them.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import cast
from weakref import ref

from tinygrad.config import Scope
from tinygrad.dtype import UINT32
from tinygrad.engine import history, trees
from tinygrad.engine.cell import C, Cell
from tinygrad.engine.external_jit import Accesses, kind_of
from tinygrad.engine.realize import buffer_node
from tinygrad.uop.node import UOp, scalar
from tinygrad.uop.symbol import Symbol, pin


def signature(cell: Cell) -> tuple[object, ...]:
    """What a trace may have learnt about a tensor."""
    node = cell._node
    return node.shape, node.dtype, node.device, cell._requires_grad, node.marked, kind_of(cell)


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
        self.gradients: list[tuple[set[UOp], set[UOp]]] = []
        self.exchanges: list[UOp] = []
        self.accesses = Accesses()
        self.inputs: dict[int, Input] = {}  # by the id of the stand-in
        self.random: list[Draw | tuple[int, int]] = []
        self._stand_ins: dict[int, tuple[Cell, Cell]] = {}  # by the id of the original

    def new_input(
        self, original: Cell, argument: int | None = None, grad_of: Input | None = None
    ) -> Cell:
        node = original._node
        placeholder = buffer_node(None, node.shape, node.dtype, node.device)
        proxy = original._of(placeholder)
        if node.marked and not original._requires_grad:
            placeholder.marked, placeholder.lost = True, history.ACROSS_JIT
        proxy._mark(original._requires_grad)
        self.accesses.add_input(len(self.inputs), original, proxy)
        self.inputs[id(proxy)] = Input(original, proxy, placeholder, argument, grad_of)
        return proxy

    def stand_in(self, cell: C) -> C:
        """A view from outside stays a view, of the stand-in for its base."""
        for original in (cell._root, *reversed(cell._chain())):
            if id(original) in self._stand_ins:
                continue
            if Symbol.in_use:  # it is no argument, so a replay will find the same values in it
                for leaf in trees.leaves((original._node.shape, getattr(original, "_step", ()))):
                    pin(leaf)
            if original._parent is None:
                proxy = self.new_input(original)
            else:
                with Scope(recording=True):
                    proxy = self._stand_ins[id(original._parent)][1]._child(original._step)
                proxy._mark(original._requires_grad)
                self.inputs[id(proxy)] = Input(original, proxy, proxy._node)
            self._stand_ins[id(original)] = (original, proxy)
        return cast(C, self._stand_ins[id(cell)][1])

    def touch_grad(self, cell: Cell, is_write: bool) -> None:
        if (entry := self.inputs.get(id(cell))) is None:
            return
        if is_write:
            entry.sets_grad = True
        elif not entry.sets_grad and entry.had_grad is None:
            grad = entry.original._grad
            entry.had_grad = grad is not None
            cell._grad = None if grad is None else self.new_input(grad, grad_of=entry)

    def draw(self, words: int) -> tuple[UOp, UOp]:
        key = scalar(0, UINT32), scalar(0, UINT32)
        self.random.append(Draw(key, words))
        return key

    def reseed(self, state: tuple[int, int]) -> None:
        self.random.append(state)

    def release(self) -> None:
        """Let go of the stand-ins, so that only those that the body stored somewhere stay alive."""
        self.inputs, self._stand_ins = {}, {}
