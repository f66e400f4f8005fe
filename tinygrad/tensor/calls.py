"""Run a pure formula of tensors as one call node, so that its ops are built only once."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from tinygrad.config import settings
from tinygrad.lazy.cell import Cell
from tinygrad.lazy.realize import buffer_node
from tinygrad.lazy.views import Slice
from tinygrad.uop.call import Subgraph, subgraph_of
from tinygrad.uop.node import UOp, built
from tinygrad.uop.symbol import is_symbolic

MAX_TRACED = 1024  # kinds of arguments, for each formula

C = TypeVar("C", bound=Cell)


def as_call(formula: Callable[..., list[C]]) -> Callable[..., list[C]]:
    """`formula` takes a tensor, and then tensors and numbers. It reads nothing else.

    Its ops are built one by one where a gradient may have to pass them, or a tool watches them.
    """

    @functools.lru_cache(maxsize=MAX_TRACED, typed=True)
    def traced(cls: type[C], *kinds: Any) -> tuple[Subgraph, list[UOp | int]]:
        """Each operand is a scalar of the formula's own, or the position of an argument."""
        args = [cls._of(buffer_node(None, *x)) if type(x) is tuple else x for x in kinds]
        positions = {x._node: i for i, x in enumerate(args) if isinstance(x, Cell)}
        body, inputs = subgraph_of([result._value for result in formula(*args)])
        return body, [positions.get(node, node) for node in inputs]

    @functools.wraps(formula)
    def call(*args: Any) -> list[C]:
        if built or settings().recording:
            return formula(*args)
        nodes, kinds = {}, list(args)
        for position, arg in enumerate(args):
            if isinstance(arg, Cell) and not is_symbolic((node := arg._value).shape):
                nodes[position], kinds[position] = node, (node.shape, node.dtype, node.device)
            elif type(arg) not in (int, float, bool):
                return formula(*args)
        body, operands = traced(args[0].__class__, *kinds)
        return list(map(args[0]._of, body.call([nodes.get(x, x) for x in operands])))  # type: ignore[arg-type]

    return call


def row_of(matrix: C, number: int) -> C:
    """The value of `matrix[number : number + 1]`, in a tenth of the time that indexing takes."""
    node = matrix._value
    return matrix._of(Slice(((number, 1), (0, 1)), (1, node.shape[1]), at_launch=True).read(node))
