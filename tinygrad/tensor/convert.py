"""Turn what users pass into the arrays, numbers and options that we have, or say why not."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeVar, cast

import numpy as np

from tinygrad.dtype import DType, DTypeLike, Number, dtypes, storage, to_bfloat16, to_dtype
from tinygrad.errors import DTypeError, RangeError, ShapeError
from tinygrad.jit.trees import map_leaves
from tinygrad.uop.symbol import Symbol, is_symbolic

T = TypeVar("T")

# The arrays that need no conversion. Looking one up is quicker than asking NumPy for its name.
_STORED = {np.dtype(code): to_dtype(np.dtype(code)) for code in "?bhiqBHIQefd"}


def real(
    op: str, value: Any, what: str, least: float | None = None, most: float = math.inf
) -> Number:
    """A Python or NumPy number as a Python one, checked to lie within the bounds if given."""
    number = value.item() if isinstance(value, np.generic) else value
    if not isinstance(number, int | float | Symbol):
        raise TypeError(f"{op}: {what} must be a number, not {value!r}")
    if least is not None and not least <= number <= most:
        bounds = f"at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{op}: {what} must be {bounds}, not {number}")
    return cast(Number, number)


def flag(op: str, value: Any, what: str) -> bool:
    """This catches `x.sum(1, 2)`, which would otherwise take an axis for `keepdim`."""
    if not (isinstance(value, int | np.bool_ | np.integer) and value in (0, 1)):
        raise TypeError(f"{op}: {what} must be True or False, not {value!r}")
    return bool(value)


def choice(op: str, value: Any, what: str, known: Sequence[str]) -> str:
    if not (isinstance(value, str) and value in known):
        raise ValueError(f"{op}: unknown {what} {value!r}. Choose from: {', '.join(known)}")
    return value


def known_dtype(op: str, dtype: DTypeLike) -> DType:
    try:
        return to_dtype(dtype)
    except DTypeError as error:
        raise DTypeError(f"{op}: {error}") from None


def representable(op: str, value: T, dtype: DType) -> T:
    """A value to fill with must fit. As in PyTorch, -1 may stand for the largest unsigned one."""
    number: Any = value.item() if isinstance(value, np.generic) else value
    is_checked = dtype.is_int and isinstance(number, int | float)
    if is_checked and not min(dtype.min, -dtype.max) - 1 < number < dtype.max + 1:
        raise RangeError(f"{op}: {dtype} cannot hold {value}")
    return value


def as_array(data: Any, dtype: DType | None) -> tuple[np.ndarray[Any, Any], DType]:
    """Python floats make the default float, and ints int32 where they fit. Arrays keep theirs."""
    if type(data) is np.ndarray and (own := _STORED.get(data.dtype)) and dtype in (None, own):
        return data, own
    if isinstance(data, bytes | bytearray):
        dtype = dtype or dtypes.uint8
        if len(data) % dtype.itemsize:
            raise ShapeError(f"Tensor: {len(data)} bytes are not a whole number of {dtype} values")
        array = np.frombuffer(data, np.uint8)
        return (array != 0 if dtype is dtypes.bool else array.view(storage(dtype))), dtype
    array = _read(data, dtype)
    if array.dtype.name == "bfloat16":  # as JAX has it
        array, dtype = array.astype(np.float32), dtype or dtypes.bfloat16
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        found = {"U": "text", "S": "text", "c": "complex numbers"}.get(array.dtype.kind)
        raise DTypeError(
            f"Tensor: expected real numbers of up to 64 bits, got {found or _culprit(array)}"
        )
    if dtype is None:
        dtype = to_dtype(array.dtype)
        if not isinstance(data, np.generic) and _is_python(data):
            usual = dtypes.int32
            fits = dtype.is_int and array.min() >= usual.min and array.max() <= usual.max
            dtype = dtypes.default_float if dtype.is_float else usual if fits else dtype
    elif dtype.is_int and array.size and not isinstance(data, np.generic) and _is_python(data):
        is_rounded = dtype.itemsize == 8 and array.dtype.kind == "f"  # large ints among floats
        exact = np.array(data, object) if is_rounded and np.isfinite(array).all() else array
        for extreme in (exact.min(), exact.max()):
            representable("Tensor", extreme, dtype)
        array = exact if exact.min() >= dtype.min else array
    with np.errstate(all="ignore"):
        if dtype is dtypes.bfloat16:
            return to_bfloat16(array), dtype
        return array.astype(storage(dtype), copy=False), dtype


def _read(data: Any, dtype: DType | None) -> np.ndarray[Any, Any]:
    try:
        array = np.asarray(data)
    except ValueError:
        if hasattr(data, "__array__"):
            raise
        raise ShapeError(
            "Tensor: the nested lists are ragged: they differ in length or depth"
        ) from None
    if array.dtype.kind == "O" and hasattr(data, "columns") and array.ndim == 2 and array.size:
        # pandas makes objects of a table that mixes bools with numbers, or has nullable columns.
        return np.stack([np.asarray(column) for _, column in data.items()], 1)
    if array.dtype.kind == "O" and is_symbolic(array.flat):
        return _read(map_leaves(data, lambda x: int(x) if isinstance(x, Symbol) else x), dtype)
    if array.dtype.kind in "fO" and not isinstance(data, np.generic) and _is_python(data):
        return _with_huge_ints(data, array, dtype)
    return array


def _with_huge_ints(
    data: Any, array: np.ndarray[Any, Any], dtype: DType | None
) -> np.ndarray[Any, Any]:
    """NumPy turns ints that no signed type holds into floats or objects, whatever was meant."""
    if array.dtype.kind == "f" and not (array >= 2.0**63).any():
        return array
    items = np.array(data, object)
    if not all(isinstance(item, int | float) for item in items.flat):
        return array
    if (dtype and dtype.is_float) or any(isinstance(item, float) for item in items.flat):
        return items.astype(np.float64)
    if not 0 <= items.min() <= items.max() <= dtypes.uint64.max:
        raise RangeError(f"Tensor: no integer dtype holds all of {items.min()} to {items.max()}")
    return items.astype(np.uint64)


def _is_python(data: Any) -> bool:
    while isinstance(data, list | tuple | range) and len(data):
        data = data[0]
    return isinstance(data, int | float | Symbol | list | tuple | range)


def _culprit(array: np.ndarray[Any, Any]) -> str:
    if array.dtype.kind != "O":
        return str(array.dtype)
    odd = (repr(x)[:60] for x in array.flat if not isinstance(x, int | float))
    return next(odd, "an array of objects. Convert it with astype")
