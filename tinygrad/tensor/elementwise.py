"""Apply a formula to operands that broadcast, in the dtype to which they promote."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygrad.dtype import BOOL, UINT64, DType, Number, dtype_of, promote, widened
from tinygrad.errors import DTypeError, RangeError, ShapeError
from tinygrad.lazy.cell import Cell
from tinygrad.tensor import arguments
from tinygrad.tensor.base import NUMBERS, Base, Operand, T
from tinygrad.tensor.convert import flag
from tinygrad.uop.node import UOp, scalar
from tinygrad.uop.ops import COMPARISONS, Op
from tinygrad.uop.symbol import Symbol

Formula = Callable[[UOp, UOp], UOp]
_SCALARS: tuple[type[Any], ...] = (int, float, Symbol)
_RANK = {"bool": 0, "int": 1, "uint": 1, "float": 2}


def _meet(strong: DType, weak: DType) -> DType:
    """A number or a tensor of shape () decides the dtype only if it is of a higher kind."""
    return weak if _RANK[weak.kind] > _RANK[strong.kind] else strong


def result_type(a: UOp, b: UOp) -> DType:
    if bool(a.shape) == bool(b.shape):
        return promote(a.dtype, b.dtype)
    return _meet(a.dtype, b.dtype) if a.shape else _meet(b.dtype, a.dtype)


def _holding(dtype: DType, number: Number) -> DType:
    """The dtype to compute in. A number may be beyond `dtype` although the result is not."""
    fits = dtype.min <= number <= dtype.max or dtype is UINT64
    return widened(dtype) if fits or dtype.is_float else promote(dtype, dtype_of(number))


def _holding_both(dtype: DType, a: DType, b: DType, is_comparison: bool) -> DType:
    """The same for two tensors. A count or a total may be beyond the `dtype` that it meets."""
    if dtype.is_float:
        is_rounded = a.is_float and b.is_float and is_comparison  # so that `x == 0.1` can be true
        return dtype if a is b is dtype or is_rounded else widened(dtype)
    return dtype if dtype is UINT64 else promote(a, b)


def unwrapped(value: Any) -> Any:
    """A NumPy scalar acts as the Python number of the same value."""
    return value.item() if isinstance(value, np.generic) else value


def at_least(x: UOp, low: UOp) -> UOp:
    if x.dtype.is_int:  # a form whose range can be seen, which spares a check of an index
        return x.apply(Op.MAX, low)
    return ((x < low) | low.ne(low)).where(low, x)


def at_most(x: UOp, high: UOp) -> UOp:
    if x.dtype.is_int:
        return x.apply(Op.MIN, high)
    return ((x > high) | high.ne(high)).where(high, x)


def _would_wrap(formula: Op | Formula, number: Number, dtype: DType, is_first: bool) -> bool:
    """Whether `number` is beyond `dtype` and takes the result along, unlike a divisor."""
    if dtype.min <= number <= dtype.max:
        return False
    if formula in (Op.MAX, at_least, Op.MIN, at_most):
        return (number > 0) == (formula in (Op.MAX, at_least))
    if formula in (Op.OR, Op.XOR):
        return abs(number) >= 1 << dtype.bits  # anything less is a pattern of bits
    if formula in (Op.ADD, Op.SUB, Op.MUL):
        return abs(number) > dtype.max  # so that an unsigned `x + -1` is `x - 1`
    return bool(is_first) and formula is not Op.AND


def binary(
    tensor: T,
    name: str,
    formula: Op | Formula,
    other: Operand,
    reverse: bool = False,
    allow: Callable[[DType], DType | None] | None = None,
) -> T:
    """`allow` gives the dtype to compute in, or None if the op is not defined on this one."""
    a = tensor._value
    if type(formula) is Op and isinstance(other, Cell) and reverse is False:
        b, own = other._node, a.dtype
        is_alike = b.dtype is own and b.shape == a.shape and b.device == a.device
        if is_alike and (allow is None or allow(own) is own):  # the usual case, kept short
            gives = BOOL if formula in COMPARISONS else own
            return tensor._of(UOp(formula, (a, other._value), None, a.shape, gives))
    number = unwrapped(other)
    if is_number := isinstance(number, _SCALARS):
        if isinstance(number, int) and number.bit_length() > (1023 if a.dtype.is_float else 64):
            raise OverflowError(f"{name}: the integer {number} does not fit in 64 bits")
        met = a.dtype if a.dtype.is_float else _meet(a.dtype, dtype_of(number))
    else:
        b = tensor._operand(name, other)
        arguments.common_shape(name, a, b)
        met = result_type(a, b)
    if (dtype := allow(met) if allow else met) is None:
        raise DTypeError(f"{name}: not defined for {met}")
    if not is_number:
        working = _holding_both(dtype, a.dtype, b.dtype, formula in COMPARISONS)
    else:
        if dtype.is_int and _would_wrap(formula, number, dtype, reverse):
            raise RangeError(f"{name}: {dtype} cannot hold {number}. Cast the tensor first")
        working = dtype if formula in COMPARISONS else _holding(dtype, number)
    working = working if isinstance(formula, Op) else widened(working)
    a, b = a.cast(working), scalar(number, working) if is_number else b.cast(working)
    if reverse is not False and flag(name, reverse, "reverse"):
        a, b = b, a
    result = a.apply(formula, b) if isinstance(formula, Op) else formula(a, b)
    return tensor._of(result.cast(dtype) if result.dtype is working else result)


def promoted(tensor: Base, op: str, operands: Sequence[Operand]) -> tuple[list[UOp], DType]:
    """Nodes that broadcast with the tensor, and the dtype in which they meet."""
    nodes = [tensor._operand(op, operand) for operand in operands]
    arguments.common_shape(op, tensor._node, *nodes)
    tiers: list[list[DType]] = [[], [], []]  # tensors, those of shape (), numbers
    for operand, node in zip(operands, nodes, strict=True):
        tiers[2 if isinstance(operand, NUMBERS) else not node.shape].append(node.dtype)
    return nodes, functools.reduce(_meet, [functools.reduce(promote, t) for t in tiers if t])


def operand_as(tensor: Base, op: str, operand: Operand, node: UOp, dtype: DType) -> UOp:
    """A number is rounded only once, straight to `dtype`."""
    return tensor._operand(op, operand, dtype) if isinstance(operand, NUMBERS) else node.cast(dtype)


def update(tensor: T, name: str, result: T) -> T:
    if result.shape != tensor.shape:
        raise ShapeError(f"{name}: the result's shape {result.shape} is not {tensor.shape}")
    if _RANK[result.dtype.kind] > _RANK[tensor.dtype.kind]:
        raise DTypeError(
            f"{name}: a {result.dtype} result cannot be written to a {tensor.dtype} tensor"
        )
    tensor._write(result._value.cast(tensor.dtype))
    return tensor
