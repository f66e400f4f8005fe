"""Floats seen as bits: signs, rounding, and the two 16-bit formats.

Conversions to and from 16 bits use integer instructions alone, since few targets have them all.
"""

from __future__ import annotations

from tinygrad.codegen.builder import Value
from tinygrad.dtype import (
    BFLOAT16,
    BOOL,
    FLOAT32,
    FLOAT64,
    MANTISSA_BITS,
    UINT8,
    UINT16,
    UINT32,
    UNSIGNED,
    DType,
)


def as_bits(x: Value) -> Value:
    return x.bitcast(UNSIGNED[x.dtype.itemsize])


def sign_bit(x: Value) -> Value:
    return as_bits(x) & 1 << x.dtype.bits - 1


def absolute(x: Value) -> Value:
    return (as_bits(x) & (1 << x.dtype.bits - 1) - 1).bitcast(x.dtype)


def negate(x: Value) -> Value:
    return (as_bits(x) ^ 1 << x.dtype.bits - 1).bitcast(x.dtype)


def flip_sign(x: Value, sign: Value) -> Value:
    """Negate `x` where the top bit of `sign`, and no other, is set."""
    return (as_bits(x) ^ sign).bitcast(x.dtype)


def floor(x: Value) -> Value:
    """Adding and taking away 2^mantissa rounds to a whole number; larger floats are whole."""
    limit = 2.0 ** MANTISSA_BITS[x.dtype]
    size = absolute(x)
    nearest = (size < limit).select(flip_sign(size + limit - limit, sign_bit(x)), x)
    return (x < nearest).select(nearest - 1, nearest)


def memory_dtype(dtype: DType) -> DType:
    return UINT8 if dtype is BOOL else UINT16 if dtype.is_half else dtype


def from_memory(stored: Value, dtype: DType) -> Value:
    """The value in registers of what was loaded from a buffer of `dtype`."""
    if not dtype.is_half:
        return stored.to(dtype)
    word = stored.to(UINT32)
    if dtype is BFLOAT16:
        return (word << 16).bitcast(FLOAT32)
    size = word & 0x7FFF
    rebiased = (size << 13) + (size >= 0x7C00).select(size.like(224 << 23), 112 << 23)
    subnormal = (size | 0x3F000000).bitcast(FLOAT32) - 0.5  # 0.5 has the ulp 2^-24
    return flip_sign(
        (size < 0x400).select(subnormal, rebiased.bitcast(FLOAT32)), (word & 0x8000) << 16
    )


def _narrow_nan(top: Value, mantissa_bits: int) -> Value:
    """Keeps the payload that fits, so that a bitcast can be undone. With none it would be inf."""
    return (top & (1 << mantissa_bits) - 1).eq(0).select(top | 1 << mantissa_bits - 1, top)


def to_memory(x: Value, dtype: DType) -> Value:
    """What to store in a buffer of `dtype`. Rounds to nearest, ties to even."""
    if not dtype.is_half:
        return x.to(memory_dtype(dtype))
    word = as_bits(x)
    if dtype is BFLOAT16:
        return (
            x.ne(x)
            .select(_narrow_nan(word >> 16, 7), word + 0x7FFF + (word >> 16 & 1) >> 16)
            .to(UINT16)
        )
    size = word & 0x7FFFFFFF
    normal = (size + (0xFFF - (112 << 23)) + (size >> 13 & 1) >> 13).min(0x7C00)
    subnormal = as_bits(absolute(x) + 0.5) - 0x3F000000
    magnitude = x.ne(x).select(
        _narrow_nan(size >> 13 & 0x7FFF, 10), (size < 113 << 23).select(subnormal, normal)
    )
    return (magnitude | word >> 16 & 0x8000).to(UINT16)


def round_to(x: Value, dtype: DType) -> Value:
    """A float of any width, rounded to `dtype`."""
    if not dtype.is_half:
        return x.to(dtype)
    return from_memory(to_memory(x.to(FLOAT32) if x.dtype is FLOAT64 else x, dtype), dtype)
