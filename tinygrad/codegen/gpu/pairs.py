"""64-bit integer arithmetic on pairs of uint32, for devices that have nothing wider."""

from __future__ import annotations

from typing import NamedTuple

from tinygrad.codegen import bits
from tinygrad.codegen.builder import Value, Values
from tinygrad.codegen.ir import Code
from tinygrad.dtype import FLOAT32, INT32, UINT32


class Pair(NamedTuple):
    low: Value
    high: Value


def select(test: Value, yes: Pair, no: Pair) -> Pair:
    return Pair(test.select(yes.low, no.low), test.select(yes.high, no.high))


def extended(x: Value) -> Pair:
    """From an int32 or a uint32."""
    high = (x >> 31).bitcast(UINT32) if x.dtype is INT32 else x.like(0)
    return Pair(x.bitcast(UINT32), high)


def _add(a: Pair, b: Pair) -> Pair:
    low = a.low + b.low
    return Pair(low, a.high + b.high + (low < a.low).to(UINT32))


def _subtract(a: Pair, b: Pair) -> Pair:
    return Pair(a.low - b.low, a.high - b.high - (a.low < b.low).to(UINT32))


def _negated_if(test: Value, x: Pair) -> Pair:
    return select(test, _subtract(extended(x.low.like(0)), x), x)


def _is_negative(x: Pair, signed: bool) -> Value:
    return x.high > 0x7FFFFFFF if signed else x.high.builder.const(0, UINT32).eq(1)


def _multiply(a: Pair, b: Pair) -> Pair:
    (a0, a1), (b0, b1) = ((x & 0xFFFF, x >> 16) for x in (a.low, b.low))
    middle = a1 * b0 + (a0 * b0 >> 16)
    carry = a1 * b1 + (middle >> 16) + (a0 * b1 + (middle & 0xFFFF) >> 16)
    return Pair(a.low * b.low, carry + a.low * b.high + a.high * b.low)


def _shift_left(x: Pair, amount: Value) -> Pair:
    within = amount & 31
    near = Pair(x.low << within, x.high << within | x.low >> 1 >> 31 - within)
    return select(amount < 32, near, Pair(x.low.like(0), near.low))


def _shift_right(x: Pair, amount: Value, signed: bool) -> Pair:
    within, top = amount & 31, x.high.bitcast(INT32 if signed else UINT32)
    near = Pair(
        x.low >> within | x.high << 1 << 31 - within, (top >> within.to(top.dtype)).bitcast(UINT32)
    )
    return select(amount < 32, near, Pair(near.high, extended(top).high))


def _less(a: Pair, b: Pair, signed: bool) -> Value:
    x, y = (pair.high.bitcast(INT32 if signed else UINT32) for pair in (a, b))
    return (x < y) | (x.eq(y) & (a.low < b.low))


def _divide(a: Pair, b: Pair, signed: bool) -> tuple[Pair, Pair]:
    """Long division of the magnitudes, one bit a turn. Gives the quotient and the remainder."""
    a_sign, b_sign = _is_negative(a, signed), _is_negative(b, signed)
    divisor, one = _negated_if(b_sign, b), a.low.like(1)

    def step(_: Value, carried: Values) -> Values:
        digits, rest = Pair(*carried[:2]), Pair(*carried[2:])
        overflows = rest.high > 0x7FFFFFFF
        rest, moved = _shift_left(rest, one), _shift_left(digits, one)
        rest = Pair(rest.low | digits.high >> 31, rest.high)
        fits = overflows | ~_less(rest, divisor, signed=False)
        return [
            moved.low | fits.to(UINT32),
            moved.high,
            *select(fits, _subtract(rest, divisor), rest),
        ]

    words = one.builder.loop(0, 64, step, [*_negated_if(a_sign, a), *extended(one.like(0))])
    return _negated_if(a_sign ^ b_sign, Pair(*words[:2])), _negated_if(a_sign, Pair(*words[2:]))


def binary(code: Code, a: Pair, b: Pair, signed: bool) -> Pair | Value:
    match code:
        case Code.ADD | Code.SUB | Code.MUL:
            return {Code.ADD: _add, Code.SUB: _subtract, Code.MUL: _multiply}[code](a, b)
        case Code.DIV | Code.REM:
            return _divide(a, b, signed)[code is Code.REM]
        case Code.SHL:
            return _shift_left(a, b.low)
        case Code.SHR:
            return _shift_right(a, b.low, signed)
        case Code.LT | Code.LE:
            return _less(a, b, signed) if code is Code.LT else ~_less(b, a, signed)
    low, high = (x.builder.binary(code, x, y) for x, y in zip(a, b, strict=True))
    return low & high if code is Code.EQ else low | high if code is Code.NE else Pair(low, high)


def to_float(x: Pair, signed: bool) -> Value:
    """Keeps the top 27 to 32 bits, and whether any below is set, so that it rounds only once."""
    sign = _is_negative(x, signed)
    size = _negated_if(sign, x)
    amount = sum(((size.high >= 1 << n).to(UINT32) * 6 for n in range(0, 32, 6)), size.low.like(0))
    top = _shift_right(size, amount, signed=False)
    back = _shift_left(top, amount)
    word = top.low | (back.low.ne(size.low) | back.high.ne(size.high)).to(UINT32)
    result = word.to(FLOAT32) * (amount + 127 << 23).bitcast(FLOAT32)
    return sign.select(bits.negate(result), result)


def from_float(x: Value) -> Pair:
    size = bits.absolute(x)
    high = (size * 2.0**-32).to(UINT32)
    return _negated_if(x < 0, Pair((size - high.to(x.dtype) * 2.0**32).to(UINT32), high))
