"""Quotients that are rounded to whole numbers, and their remainders, for integers and floats."""

from __future__ import annotations

from tinygrad.uop import floats
from tinygrad.uop.composite import Elementwise
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import Op


def truncated_quotient(a: UOp, b: UOp) -> UOp:
    return truncated_float_quotient(a, b) if a.dtype.is_float else a / b


def truncated_remainder(a: UOp, b: UOp) -> UOp:
    return floats.fmod(a, b) if a.dtype.is_float else a.apply(Op.REM, b)


def _was_rounded_up(rest: UOp, b: UOp) -> UOp:
    """Whether the truncated quotient that leaves `rest` is above the true one."""
    return rest.ne(0) & (rest < 0).ne(b < 0)


def floored_quotient(a: UOp, b: UOp) -> UOp:
    if a.dtype.is_float:
        return floored_float_quotient(a, b)
    return a / b - _was_rounded_up(truncated_remainder(a, b), b).cast(a.dtype)


def floored_remainder(a: UOp, b: UOp) -> UOp:
    rest = truncated_remainder(a, b)
    return _was_rounded_up(rest, b).where(rest + b, rest)


@Elementwise
def truncated_float_quotient(a: UOp, b: UOp) -> UOp:
    return floats.trunc(a / b)


@Elementwise
def floored_float_quotient(a: UOp, b: UOp) -> UOp:
    """As Python's. floor(a / b) would make 1 // 0.1 ten, though ten times that float exceeds 1."""
    rest = floats.fmod(a, b)
    nearly = (a - rest) / b - _was_rounded_up(rest, b).cast(a.dtype)
    whole = floats.floor(nearly)
    whole = (nearly - whole > 0.5).where(whole + 1, whole)
    return b.eq(0).where(a / b, nearly.eq(0).where(floats.with_sign_of(a.like(0), a / b), whole))
