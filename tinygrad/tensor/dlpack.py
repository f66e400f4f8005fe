"""DLPack, by way of NumPy. NumPy lacks bfloat16, so those capsules are relabelled as uint16."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from tinygrad.dtype import BFLOAT16, DType, to_dtype
from tinygrad.errors import DeviceError, DTypeError

HOST = (1, 0)  # DLPack's code for the CPU, and its index
_UINT, _BFLOAT = 1, 4  # its codes for kinds of element
_TYPE_CODE_OFFSET = {b"dltensor": 20, b"dltensor_versioned": 52}  # in each managed tensor

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _type_code(capsule: Any) -> ctypes.c_uint8:
    name = _name_of(capsule)
    return ctypes.c_uint8.from_address(_pointer_in(capsule, name) + _TYPE_CODE_OFFSET[name])


def to_capsule(array: np.ndarray[Any, Any], dtype: DType, max_version: Any) -> Any:
    capsule = array.__dlpack__(**({"max_version": max_version} if max_version else {}))
    if dtype is BFLOAT16:
        _type_code(capsule).value = _BFLOAT
    return capsule


class _Relabelled:
    def __init__(self, source: Any) -> None:
        self.source, self.is_bfloat16 = source, False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.source.__dlpack__(**options)
        if (code := _type_code(capsule)).value == _BFLOAT:
            code.value, self.is_bfloat16 = _UINT, True
        return capsule


def borrow(op: str, source: Any) -> tuple[np.ndarray[Any, Any], DType]:
    """An array over the memory of `source`, in the storage type of the dtype."""
    if not hasattr(source, "__dlpack__"):
        raise TypeError(f"{op}: {type(source).__name__} does not support DLPack")
    if (kind := source.__dlpack_device__()[0]) != HOST[0]:
        raise DeviceError(f"{op}: expected memory on the CPU, got DLPack device type {kind}")
    # PyTorch exports only what needs no gradient.
    exporter: Any = _Relabelled(source.detach() if getattr(source, "requires_grad", 0) else source)
    try:
        array = np.from_dlpack(exporter)
        return array, BFLOAT16 if exporter.is_bfloat16 else to_dtype(array.dtype)
    except (BufferError, RuntimeError) as error:
        found = getattr(source, "dtype", "the data")
        raise DTypeError(f"{op}: cannot take {found} through DLPack: {error}") from None
