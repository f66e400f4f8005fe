"""Tell one kind of call of a jitted function from another."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from tinygrad.jit import trees
from tinygrad.jit.sources import signature
from tinygrad.lazy.cell import Cell
from tinygrad.uop.symbol import Binding, Symbol, form_of, is_symbolic


def describe_call(
    args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Hashable, list[Cell], tuple[Binding, ...]]:
    """A key that leaves out the values of the tensors and bindings, and those two in order."""
    # The usual call has distinct tensors of fixed shapes and nothing else, and gets a flat key.
    facts: list[object] = []  # as in `signature`, whose call would cost a tenth of a replay
    for arg in args:
        if not isinstance(arg, Cell) or arg._storage is not None:
            break
        node, base = arg._node, arg._base
        if (base is not None and base._storage) or (Symbol.in_use and is_symbolic(node.shape)):
            break
        facts += node.shape, node.dtype, node.device, arg._requires_grad, node.needs_gradient
    else:
        if not kwargs and (len(args) < 2 or len({*map(id, args)}) == len(args)):
            return tuple(facts), [*args], ()
    given = _Arguments((args, kwargs) if kwargs else args)
    return (bool(kwargs), given.key), given.cells, tuple(given.bindings)


class _Arguments:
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
