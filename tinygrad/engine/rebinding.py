"""Let a capture serve other values of the variables in its arguments."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from tinygrad.dtype import to_bits
from tinygrad.engine import trees
from tinygrad.engine.cell import Cell
from tinygrad.engine.replay import Capture, Place
from tinygrad.engine.trace import signature
from tinygrad.uop.symbol import Binding, Symbol, form_of, is_symbolic, rebound, value_of


class Arguments:
    """The tensors and bindings in one call, in order, and a key that leaves out their values."""

    def __init__(self, tree: Any) -> None:
        self.cells: list[Cell] = []
        self.bindings: dict[Binding, int] = {}
        self._numbers: dict[int, int] = {}
        self.key = trees.describe(tree, self._describe)

    def _number(self, binding: Binding) -> int:
        return self.bindings.setdefault(binding, len(self.bindings))

    def _describe(self, leaf: Cell | Symbol) -> Hashable:
        if not isinstance(leaf, Cell):
            return form_of(leaf, self._number)
        if id(leaf) not in self._numbers:
            self._numbers[id(leaf)] = len(self.cells)
            self.cells.append(leaf)
        facts = signature(leaf)
        if Symbol.in_use and is_symbolic(shape := leaf._node.shape):
            facts = (tuple(form_of(size, self._number) for size in shape), *facts[1:])
        return self._numbers[id(leaf)], facts


def rebind(capture: Capture, bindings: dict[Binding, int]) -> Capture | None:
    """None if the body would have taken another path with these values."""
    swaps = dict(zip(capture.bindings, bindings, strict=True))
    if not all(condition.holds(swaps) for condition in capture.conditions):
        return None

    def swapped(leaf: Any) -> Any:
        if type(leaf) is Place and leaf.steps:
            return Place(leaf.is_input, leaf.position, trees.map_leaves(leaf.steps, swapped))
        return rebound(leaf, swaps)

    params = capture.launch.params.copy()
    for position, (symbol, dtype) in capture.launch.symbols.items():
        params[position] = to_bits(value_of(symbol, swaps), dtype)
    outputs = [trees.map_leaves(o, swapped) if is_symbolic(o.shape) else o for o in capture.outputs]
    effects = capture.effects._replace(
        result=trees.map_leaves(capture.effects.result, swapped),
        grads=trees.map_leaves(capture.effects.grads, swapped),
    )
    launch = capture.launch._replace(
        params=params, random=list(map(swapped, capture.launch.random))
    )
    return replace(capture, outputs=outputs, effects=effects, launch=launch)
