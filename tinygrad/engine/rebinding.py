"""Let a capture serve other values of the variables in its arguments."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

from tinygrad.dtype import DType, to_bits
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


def plain_key(args: tuple[Any, ...]) -> tuple[object, ...] | None:
    """A quicker key for the usual call: distinct tensors of fixed shapes, and nothing else."""
    facts = {}
    for cell in args:
        if not isinstance(cell, Cell) or (Symbol.in_use and is_symbolic(cell._node.shape)):
            return None
        facts[id(cell)] = signature(cell)
    return tuple(facts.values()) if len(facts) == len(args) else None


class Rebinder:
    """Every layer of a model repeats the same few expressions, so each is worked out once."""

    def __init__(self, capture: Capture) -> None:
        self._capture, effects = capture, capture.effects
        conditions = {(_expression(c.difference), *c[1:]): c for c in capture.conditions}
        self._conditions = list(conditions.values())
        uses: dict[Hashable, tuple[Symbol, DType, list[int]]] = {}
        for position, (symbol, dtype) in capture.launch.symbols.items():
            uses.setdefault((_expression(symbol), dtype), (symbol, dtype, []))[2].append(position)
        self._scalars = list(uses.values())
        shapes = [output.shape for output in capture.outputs]
        self._hands_out_symbols = _has_symbol((shapes, effects.result, effects.grads))

    def rebind(self, bindings: Iterable[Binding]) -> Capture | None:
        """None if the body would have taken another path with these values."""
        capture = self._capture
        swaps = dict(zip(capture.bindings, bindings, strict=True))
        if not all(condition.holds(swaps) for condition in self._conditions):
            return None

        def swapped(leaf: Any) -> Any:
            if type(leaf) is Place and leaf.steps:
                return Place(leaf.is_input, leaf.position, trees.map_leaves(leaf.steps, swapped))
            return rebound(leaf, swaps)

        params = capture.launch.params.copy()
        for symbol, dtype, positions in self._scalars:
            bits = to_bits(value_of(symbol, swaps), dtype)
            for position in positions:
                params[position] = bits
        random = list(map(swapped, capture.launch.random))
        launch = replace(capture.launch, params=params, random=random)
        if not self._hands_out_symbols:
            return replace(capture, launch=launch)
        outputs = [
            trees.map_leaves(output, swapped) if is_symbolic(output.shape) else output
            for output in capture.outputs
        ]
        result, grads = trees.map_leaves((capture.effects.result, capture.effects.grads), swapped)
        effects = replace(capture.effects, result=result, grads=grads)
        return replace(capture, outputs=outputs, effects=effects, launch=launch)


def _expression(symbol: Symbol) -> Hashable:
    """A symbol itself compares by its value."""
    return frozenset(symbol.terms.items())


def _has_symbol(tree: Any) -> bool:
    return any(
        _has_symbol(leaf.steps) if type(leaf) is Place else isinstance(leaf, Symbol)
        for leaf in trees.leaves(tree)
    )
