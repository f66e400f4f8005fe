"""Let a capture serve other values of the variables in its arguments."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

from tinygrad.dtype import DType, to_bits
from tinygrad.jit import trees
from tinygrad.jit.replay import Capture, Place
from tinygrad.uop.symbol import Binding, Symbol, expression_of, is_symbolic, rebound, value_of


class Rebinder:
    """Every layer of a model repeats the same few expressions, so each is worked out once."""

    def __init__(self, capture: Capture) -> None:
        effects = capture.effects
        conditions = {(expression_of(c.difference), *c[1:]): c for c in capture.conditions}
        self._conditions = list(conditions.values())
        uses: dict[Hashable, tuple[Symbol, DType, list[int]]] = {}
        for position, (symbol, dtype) in capture.launch.symbols.items():
            uses.setdefault((expression_of(symbol), dtype), (symbol, dtype, []))[2].append(position)
        self._scalars = list(uses.values())
        shapes = [output.shape for output in capture.outputs]
        self._hands_out_symbols = _has_symbol((shapes, effects.result, effects.grads))

    def rebind(self, bindings: Iterable[Binding], capture: Capture) -> Capture | None:
        """None if the body would have taken another path with these values."""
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


def _has_symbol(tree: Any) -> bool:
    return any(
        _has_symbol(leaf.steps) if type(leaf) is Place else isinstance(leaf, Symbol)
        for leaf in trees.leaves(tree)
    )
