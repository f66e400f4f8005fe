"""Element types: their ranges, their promotion rules and their bit patterns."""

from __future__ import annotations

import builtins
import math
import struct
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from tinygrad.config import settings
from tinygrad.errors import DTypeError

Number: TypeAlias = bool | int | float
Kind: TypeAlias = Literal["bool", "int", "uint", "float"]
DTypeLike: TypeAlias = "DType | str | np.dtype[Any] | type"

_BY_NAME: dict[str, DType] = {}


class DType:
    """One element type. There is one object per type, so `is` compares them.

    It has a `name`, an `itemsize` in bytes, and the `min` and `max` of its values.

    >>> dtypes.int8.itemsize, dtypes.int8.min, dtypes.int8.max
    (1, -128, 127)
    """

    __slots__ = ("bits", "is_float", "is_half", "is_int", "itemsize", "kind", "max", "min", "name")

    def __init__(self, name: str, kind: Kind, itemsize: int) -> None:
        self.name, self.kind, self.itemsize, self.bits = name, kind, itemsize, 8 * itemsize
        self.is_float = kind == "float"
        self.is_half = self.is_float and itemsize == 2
        self.is_int = kind in ("int", "uint")
        ranges: dict[str, tuple[Number, Number]] = {
            "bool": (False, True),
            "int": (-(1 << self.bits - 1), (1 << self.bits - 1) - 1),
            "uint": (0, (1 << self.bits) - 1),
            "float": (-math.inf, math.inf),
        }
        self.min, self.max = ranges[kind]
        _BY_NAME[name] = self

    def __repr__(self) -> str:
        return f"dtypes.{self.name}"

    def __str__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return to_dtype, (self.name,)


BOOL = DType("bool", "bool", 1)
INT8, INT16, INT32, INT64 = (DType(f"int{8 * n}", "int", n) for n in (1, 2, 4, 8))
UINT8, UINT16, UINT32, UINT64 = (DType(f"uint{8 * n}", "uint", n) for n in (1, 2, 4, 8))
FLOAT16, FLOAT32, FLOAT64 = (DType(f"float{8 * n}", "float", n) for n in (2, 4, 8))
BFLOAT16 = DType("bfloat16", "float", 2)

SIGNED = {1: INT8, 2: INT16, 4: INT32, 8: INT64}
UNSIGNED = {1: UINT8, 2: UINT16, 4: UINT32, 8: UINT64}
MANTISSA_BITS = {FLOAT16: 10, BFLOAT16: 7, FLOAT32: 23, FLOAT64: 52}
MAX_EXPONENT = {FLOAT16: 15, BFLOAT16: 127, FLOAT32: 127, FLOAT64: 1023}


class _Defaults(type):
    """Makes `dtypes.default_float` follow the DEFAULT_FLOAT setting."""

    @property
    def default_float(cls) -> DType:
        """The dtype of Python floats. Setting it changes DEFAULT_FLOAT for the process.

        >>> dtypes.default_float
        dtypes.float32
        """
        return _BY_NAME[settings().DEFAULT_FLOAT]

    @default_float.setter
    def default_float(cls, dtype: DTypeLike) -> None:
        settings().change("DEFAULT_FLOAT", to_dtype(dtype))


class dtypes(metaclass=_Defaults):
    """Every dtype, by its NumPy name and by its C name.

    They are bool, int8 to int64 (char, short, int, long), uint8 to uint64 (uchar, ushort, uint,
    ulong), float16 (half), bfloat16, float32 (float) and float64 (double). Each has an `itemsize`
    in bytes, and the `min` and `max` of its values.

    Wherever a dtype is expected, its name or a NumPy dtype will do. `default_int` is int32, and
    `default_float` follows the DEFAULT_FLOAT setting.

    >>> Tensor([1], dtype="half").dtype is dtypes.float16
    True
    """

    bool = BOOL
    int8 = char = INT8
    int16 = short = INT16
    int32 = int = default_int = INT32
    int64 = long = INT64
    uint8 = uchar = UINT8
    uint16 = ushort = UINT16
    uint32 = uint = UINT32
    uint64 = ulong = UINT64
    float16 = half = FLOAT16
    bfloat16 = BFLOAT16
    float32 = float = FLOAT32
    float64 = double = FLOAT64

    @staticmethod
    def is_float(dtype: DTypeLike) -> builtins.bool:
        """Whether it is float16, bfloat16, float32 or float64.

        >>> dtypes.is_float(dtypes.bfloat16), dtypes.is_float("int8")
        (True, False)
        """
        return to_dtype(dtype).is_float

    @staticmethod
    def is_int(dtype: DTypeLike) -> builtins.bool:
        """Whether it is a signed or an unsigned integer, which bool is not.

        >>> dtypes.is_int(dtypes.uint8), dtypes.is_int(dtypes.bool)
        (True, False)
        """
        return to_dtype(dtype).is_int

    @staticmethod
    def is_unsigned(dtype: DTypeLike) -> builtins.bool:
        """Whether it is an unsigned integer.

        >>> dtypes.is_unsigned(dtypes.uint8), dtypes.is_unsigned(dtypes.int8)
        (True, False)
        """
        return to_dtype(dtype).kind == "uint"


def _name_by_size(dtype: np.dtype[np.generic]) -> str:
    """Some integers are named after C's, and which ones depends on the system. `.name` is slow."""
    if dtype.kind in "iu":
        return f"{'u' * (dtype.kind == 'u')}int{8 * dtype.itemsize}"
    return dtype.type.__name__


def to_dtype(dtype: DTypeLike) -> DType:
    """The DType meant by a DType, a name, a NumPy dtype or a Python number type."""
    if isinstance(dtype, DType):
        return dtype
    if isinstance(dtype, str):
        name = dtype.lower()
    elif dtype is int or dtype is float:
        name = f"default_{dtype.__name__}"
    else:
        try:
            name = _name_by_size(np.dtype(dtype))
        except TypeError:
            name = ""
    found = getattr(dtypes, name, None)
    if not isinstance(found, DType):
        raise DTypeError(f"unknown dtype {dtype!r}. Choose from: {', '.join(_BY_NAME)}")
    return found


def storage(dtype: DType) -> np.dtype[Any]:
    """The NumPy dtype that holds our bytes. NumPy lacks bfloat16, which is kept as uint16."""
    return np.dtype("uint16" if dtype is BFLOAT16 else dtype.name)


def widened(dtype: DType) -> DType:
    """The type that arithmetic runs in: float32 for the two 16-bit floats."""
    return FLOAT32 if dtype.is_half else dtype


def as_float(dtype: DType) -> DType:
    """The result type of a float op, which also takes ints and bools."""
    return dtype if dtype.is_float else dtypes.default_float


def index_dtype(size: int) -> DType:
    """The type of a position among `size` elements."""
    return INT32 if size <= INT32.max else INT64


def promote(a: DType, b: DType) -> DType:
    """The type that two operands meet in, by PyTorch's rules."""
    if a is b or b is BOOL:
        return a
    if a is BOOL:
        return b
    if a.is_float != b.is_float:
        return a if a.is_float else b
    if a.kind == b.kind:
        return FLOAT32 if a.itemsize == b.itemsize else max(a, b, key=lambda d: d.itemsize)
    signed, unsigned = (a, b) if a.kind == "int" else (b, a)
    return SIGNED[min(8, max(signed.itemsize, 2 * unsigned.itemsize))]


def sum_dtype(dtype: DType, count: int, factors: Sequence[DType] = ()) -> DType:
    """The type in which `count` terms add up. Each is a `dtype`, or a product of `factors`.

    Integer totals are signed, so that one can be taken from another, and have 64 bits unless no
    values could make them overflow 32. Only uint64 stays unsigned, since nothing else holds it.
    """
    if dtype.is_float or dtype.itemsize == 8:
        return widened(dtype)
    largest_term = math.prod(max(x.max, -x.min) for x in factors or [dtype])
    return INT32 if max(count, 1) * largest_term <= INT32.max else INT64


def dtype_of(value: Number) -> DType:
    """The dtype that a Python number takes when no tensor decides."""
    if isinstance(value, bool):
        return BOOL
    if isinstance(value, float):
        return dtypes.default_float
    for dtype in (INT32, INT64, UINT64):
        if dtype.min <= value <= dtype.max:
            return dtype
    raise OverflowError(f"the integer {value} does not fit in 64 bits")


def largest_finite(dtype: DType) -> float:
    return math.ldexp(2 - 2.0 ** -MANTISSA_BITS[dtype], MAX_EXPONENT[dtype])


def rounded_down(value: float, dtype: DType) -> float:
    """The largest value of a float `dtype` that does not exceed `value`, which is in its range."""
    exponent = max(math.frexp(value)[1] - 1, 1 - MAX_EXPONENT[dtype])
    step = math.ldexp(1, exponent - MANTISSA_BITS[dtype])
    return value // step * step


def to_bfloat16(values: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Round to the nearest bfloat16, ties to even, and give its bits."""
    single = np.asarray(values, np.float32)
    bits = single.view(np.uint32).astype(np.uint64)
    rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    top = bits >> 16  # a NaN keeps the payload that fits, and must not become inf
    nan = np.where(top & 0x7F, top, top | 0x40)
    return np.where(np.isnan(single), nan, rounded).astype(np.uint16)


def from_bfloat16(bits: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return np.asarray(bits.astype(np.uint32) << 16).view(np.float32)


_FLOAT_FORMATS = {
    4: (struct.Struct("f"), struct.Struct("I")),
    8: (struct.Struct("d"), struct.Struct("Q")),
}


def to_bits(value: Number, dtype: DType) -> int:
    """`value` rounded or wrapped to `dtype`, as the bits of `widened(dtype)`.

    Constants are kept as bits so that 0.0 and -0.0 differ and a NaN equals itself.
    """
    if not dtype.is_float:
        return int(bool(value)) if dtype is BOOL else int(value) & (1 << dtype.bits) - 1
    if isinstance(value, int) and value.bit_length() > 1023:
        value = math.inf if value > 0 else -math.inf
    if dtype.is_half:
        with np.errstate(over="ignore"):
            if dtype is BFLOAT16:
                return int(to_bfloat16(np.array(float(value)))) << 16
            value = float(np.float16(float(value)))
    number, word = _FLOAT_FORMATS[max(4, dtype.itemsize)]
    try:
        packed = number.pack(value)
    except OverflowError:
        packed = number.pack(math.copysign(math.inf, value))
    return int(word.unpack(packed)[0])


def from_bits(bits: int, dtype: DType) -> Number:
    """The inverse of `to_bits`."""
    if dtype.is_float:
        number, word = _FLOAT_FORMATS[max(4, dtype.itemsize)]
        return float(number.unpack(word.pack(bits))[0])
    if dtype is BOOL:
        return bool(bits)
    return bits - (1 << dtype.bits) if bits > dtype.max else bits
