"""Turn Python data into an array of a dtype that we have, or say why it cannot be."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad.dtype import BFLOAT16, INT32, DType, dtypes, storage, to_bfloat16, to_dtype
from tinygrad.errors import DTypeError, ShapeError


def as_array(data: Any, dtype: DType | None) -> tuple[np.ndarray[Any, Any], DType]:
    """Python floats make the default float, and ints int32 where they fit. Arrays keep theirs."""
    if isinstance(data, bytes | bytearray):
        dtype = dtype or dtypes.uint8
        if len(data) % dtype.itemsize:
            raise ShapeError(f"Tensor: {len(data)} bytes are not a whole number of {dtype} values")
        return np.frombuffer(data, storage(dtype)), dtype
    try:
        array = np.asarray(data)
    except ValueError:
        raise ShapeError(
            "Tensor: the nested lists are ragged: they differ in length or depth"
        ) from None
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        found = {"U": "text", "S": "text", "c": "complex numbers"}.get(array.dtype.kind)
        raise DTypeError(
            f"Tensor: expected real numbers of up to 64 bits, got {found or _culprit(array)}"
        )
    if dtype is None:
        dtype = to_dtype(array.dtype)
        if not isinstance(data, np.generic) and _is_python(data):
            fits = dtype.is_int and array.min() >= INT32.min and array.max() <= INT32.max
            dtype = dtypes.default_float if dtype.is_float else INT32 if fits else dtype
    elif dtype.is_int and dtype.itemsize == 8 and array.dtype.kind == "f" and _is_python(data):
        # NumPy reads a mix of small and very large ints as floats, which rounds them.
        array = np.array(data, storage(dtype))
    with np.errstate(all="ignore"):
        return (
            to_bfloat16(array) if dtype is BFLOAT16 else array.astype(storage(dtype), copy=False)
        ), dtype


def _is_python(data: Any) -> bool:
    while isinstance(data, list | tuple | range) and len(data):
        data = data[0]
    return isinstance(data, int | float | list | tuple | range)


def _culprit(array: np.ndarray[Any, Any]) -> str:
    if array.dtype.kind != "O":
        return str(array.dtype)
    odd = (x for x in array.flat if not isinstance(x, int | float) or not -(2**63) <= x < 2**64)
    return repr(next(odd, array))[:60]
