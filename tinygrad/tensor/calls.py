"""Run a pure formula of tensors as one call node, so that its ops are built only once."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from tinygrad.config import settings
from tinygrad.dtype import INT32, DType
from tinygrad.lazy.cell import Cell, tracing
from tinygrad.lazy.realize import buffer_node
from tinygrad.uop import build
from tinygrad.uop.call import Subgraph, subgraph_of
from tinygrad.uop.node import Shape, UOp, built, scalar
from tinygrad.uop.ops import SCALAR
from tinygrad.uop.symbol import is_symbolic

MAX_TRACED = 1024  # kinds of arguments

C = TypeVar("C", bound=Cell)


def as_call(formula: Callable[..., list[C]]) -> Callable[..., list[C]]:
    """`formula` takes a tensor, and then tensors and numbers. It reads nothing else.

    Its ops are built one by one where a gradient may have to pass them, or a tool watches them.
    """

    @functools.wraps(formula)
    def call(*args: Any) -> list[C]:
        if built or settings().recording or tracing.body is not None:
            return formula(*args)
        nodes, kinds = {}, list(args)
        for position, arg in enumerate(args):
            if isinstance(arg, Cell) and not is_symbolic((node := arg._value).shape):
                nodes[position] = node
                kinds[position] = node.shape, node.dtype, node.device, node.op is SCALAR
            elif type(arg) not in (int, float, bool):
                return formula(*args)
        body, wanted = _traced(formula, args[0].__class__, *kinds)
        operands = [nodes[x] if isinstance(x, int) else x for x in wanted]
        return list(map(args[0]._of, body.call(operands)))

    return call


@functools.lru_cache(maxsize=MAX_TRACED, typed=True)
def _traced(
    formula: Callable[..., list[C]], cls: type[C], *kinds: Any
) -> tuple[Subgraph, list[UOp | int]]:
    """Each operand is a scalar of the formula's own, or the position of an argument."""
    args = [cls._of(_stand_in(*x)) if type(x) is tuple else x for x in kinds]
    positions = {x._node: i for i, x in enumerate(args) if isinstance(x, Cell)}
    body, inputs = subgraph_of([result._value for result in formula(*args)])
    return body, [positions.get(node, node) for node in inputs]


def _stand_in(shape: Shape, dtype: DType, device: str | None, is_scalar: bool) -> UOp:
    return scalar(0, dtype, device) if is_scalar else buffer_node(None, shape, dtype, device)


def index_for(matrix: C, number: int) -> C:
    """A row's number as a tensor, so that a formula is built once for all rows."""
    return matrix._of(scalar(number, INT32))


def row_of(matrix: C, index: C) -> C:
    """`matrix[index]`, for what `index_for` gave."""
    row = build.narrow(matrix._value, 0, index._value, 1)
    return matrix._of(build.reshape(row, row.shape[1:]))
