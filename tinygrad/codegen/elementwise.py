"""The meaning of each elementwise op, in instructions that never trap and are never undefined."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tinygrad.codegen import bits, maths, trig
from tinygrad.codegen.builder import Value
from tinygrad.codegen.ir import Code
from tinygrad.dtype import BOOL, INT32, INT64, UINT8, UINT64, UNSIGNED, DType, widened
from tinygrad.uop.ops import Op
from tinygrad.uop.threefry import threefry


def _divide(a: Value, b: Value, remainder: bool) -> Value:
    """x / 0 and the smallest integer over -1 trap in hardware, so both divide by 1 instead."""
    if a.dtype.is_float:
        return a / b
    is_zero = b.eq(0)
    is_minus_one = b.eq(-1) if a.dtype.kind == "int" else is_zero.like(False)
    safe = (is_zero | is_minus_one).select(1, b)
    if remainder:
        return a % safe
    return is_zero.select(0, is_minus_one.select(0 - a, a / safe))


def _shift(a: Value, amount: Value, left: bool) -> Value:
    is_whole = amount.bitcast(UNSIGNED[a.dtype.itemsize]) >= a.dtype.bits
    safe = is_whole.select(a.dtype.bits - 1, amount)
    if not left and a.dtype.kind == "int":
        return a >> safe
    return is_whole.select(0, a << safe if left else a >> safe)


def _extremum(a: Value, b: Value, largest: bool) -> Value:
    result = a.max(b) if largest else a.min(b)
    can_be_nan = a.dtype.is_float and (b.constant is None or b.constant != b.constant)
    return b.ne(b).select(b, result) if can_be_nan else result


_OPS: dict[Op, Callable[..., Value]] = {
    Op.NEG: lambda x: bits.negate(x) if x.dtype.is_float else 0 - x,
    Op.ABS: lambda x: bits.absolute(x) if x.dtype.is_float else (x < 0).select(0 - x, x),
    Op.FLOOR: bits.floor,
    Op.SQRT: lambda x: x.builder.pure(Code.SQRT, x.dtype, x.lanes, x),
    Op.EXP: maths.exp,
    Op.LOG: maths.log,
    Op.SIN: trig.sin,
    Op.COS: trig.cos,
    Op.TANH: maths.tanh,
    Op.ERF: maths.erf,
    Op.POW: maths.power,
    Op.LOGADDEXP: maths.logaddexp,
    Op.ADD: Value.__add__,
    Op.SUB: Value.__sub__,
    Op.MUL: Value.__mul__,
    Op.DIV: lambda a, b: _divide(a, b, remainder=False),
    Op.REM: lambda a, b: _divide(a, b, remainder=True),
    Op.MAX: lambda a, b: _extremum(a, b, largest=True),
    Op.MIN: lambda a, b: _extremum(a, b, largest=False),
    Op.AND: Value.__and__,
    Op.OR: Value.__or__,
    Op.XOR: Value.__xor__,
    Op.SHL: lambda a, b: _shift(a, b, left=True),
    Op.SHR: lambda a, b: _shift(a, b, left=False),
    Op.LT: Value.__lt__,
    Op.LE: Value.__le__,
    Op.EQ: Value.eq,
    Op.NE: Value.ne,
    Op.WHERE: Value.select,
}
_ON_BOOLS = {Op.ADD: Op.OR, Op.MAX: Op.OR, Op.MUL: Op.AND, Op.MIN: Op.AND, Op.NE: Op.XOR}
_EXACT = frozenset({Op.NEG, Op.ABS, Op.FLOOR, Op.MAX, Op.MIN, Op.WHERE})


def apply(op: Op, dtype: DType, operands: Sequence[Value]) -> Value:
    """`dtype` is that of the result. A 16-bit one is rounded, so fusion does not change it."""
    if op is Op.MUL_PAIRS:
        return add_product(operands[0].builder.const(0, dtype), *operands)
    if operands[-1].dtype is BOOL:
        op = _ON_BOOLS.get(op, op)
        if op not in (Op.AND, Op.OR, Op.XOR, Op.WHERE):
            return _OPS[op](*(operand.to(UINT8) for operand in operands)).to(BOOL)
    result = _OPS[op](*operands)
    return result if op in _EXACT else bits.round_to(result, dtype)


def add_product(total: Value, a: Value, b: Value) -> Value:
    """Factors of another type than the total are words, of two 16-bit numbers each."""
    builder, is_float = total.builder, total.dtype.is_float
    if a.dtype is total.dtype:
        return builder.fma(a, b, total)
    name = "add_bfloat16_pairs" if is_float else "add_int16_pairs"
    if builder.has_native(name, total.lanes):
        return builder.native(name, total.dtype, total, a, b)
    for halves in ((a & 0xFFFF0000, b & 0xFFFF0000), (a << 16, b << 16)):
        x, y = (half.bitcast(total.dtype) for half in halves)
        total = builder.fma(x, y, total) if is_float else (x >> 16) * (y >> 16) + total
    return total


def random_word(which: int, operands: Sequence[Value]) -> Value:
    words: tuple[Value, Value] = threefry(*operands)  # type: ignore[arg-type]
    return words[which]


def cast(x: Value, dtype: DType) -> Value:
    """A float that an integer type cannot hold becomes the smallest int32 or int64, wrapped."""
    if not (x.dtype.is_float and dtype.is_int):
        return bits.round_to(x.to(widened(dtype)), dtype)
    through = INT32 if INT32.min <= dtype.min and dtype.max <= INT32.max else INT64
    limit = -float(through.min)
    fits = bits.absolute(x) < limit
    result = fits.select(fits.select(x, 0).to(through), through.min).to(dtype)
    if dtype is UINT64:
        is_upper = (x >= limit) & (x < 2 * limit)
        result = is_upper.select(is_upper.select(x, 0).to(UINT64), result)
    return result


def bitcast(x: Value, source: DType, dtype: DType) -> Value:
    return bits.from_memory(bits.to_memory(x, source).bitcast(bits.memory_dtype(dtype)), dtype)
