"""The base of the derived families, and what they share.

At run time it is `Base`, so no family inherits from another, and `Tensor` brings them together.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from tinygrad.dtype import DType, as_float, index_dtype, promote, widened
from tinygrad.errors import ShapeError
from tinygrad.tensor import (
    activations,
    arithmetic,
    creation,
    diagonals,
    functions,
    gathering,
    indexing,
    logic,
    losses,
    movement,
    padding,
    products,
    random,
    reading,
    reductions,
    reshaping,
    scans,
    transcendental,
    writing,
)
from tinygrad.tensor.arguments import same_device
from tinygrad.tensor.base import Base, Operand, T
from tinygrad.uop import build
from tinygrad.uop.node import UOp

if TYPE_CHECKING:

    class Basic(
        activations.Activations, arithmetic.Arithmetic, creation.Creation, diagonals.Diagonals,
        functions.Functions, gathering.Gathering, indexing.Indexing, logic.Logic, losses.Losses,
        movement.Movement, padding.Padding, products.Products, random.Random, reading.Reading,
        reductions.Reductions, reshaping.Reshaping, scans.Scans, transcendental.Transcendental,
        writing.Writing,
    ): ...  # fmt: skip

else:
    Basic = Base


def beside(x: T, node: UOp) -> T:
    """A tensor of a node, which is put on the device of `x` if it has none."""
    return x._of(node if node.device else build.on_device(node, x._device))


def operand(x: T, op: str, other: Operand, number_type: DType | None = None) -> T:
    same_device(op, x._node, node := x._operand(op, other, number_type))
    return beside(x, node)


def places(x: T, count: int, dtype: DType | None = None) -> T:
    """0 up to `count`."""
    return beside(x, build.iota(count, dtype or index_dtype(count)))


def in_common_float(op: str, x: Any, *others: Operand) -> tuple[DType, list[Any]]:
    """The dtype of a result, and all the tensors in the one to compute it in."""
    given = [x, *(operand(x, op, other) for other in others)]
    dtype = as_float(functools.reduce(promote, (own.dtype for own in given)))
    return dtype, [own.cast(widened(dtype)) for own in given]


def require(op: str, is_met: object, expected: str, *tensors: Base) -> None:
    if not is_met:
        shapes = " and ".join(str(x.shape) for x in tensors)
        raise ShapeError(f"{op}: expected {expected}" + f", got {shapes}" * bool(tensors))
