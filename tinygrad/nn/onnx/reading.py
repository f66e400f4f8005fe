"""Parse a model's file, and read its tensors, which may lie in other files beside it."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from tinygrad.dtype import DType, to_dtype
from tinygrad.errors import FileFormatError
from tinygrad.nn.onnx.graph import ValueInfo
from tinygrad.nn.onnx.lifting import DamagedError, without_weights
from tinygrad.nn.onnx.ops.table import Host
from tinygrad.nn.state.files import refuse_stand_in
from tinygrad.support.extras import need

MAX_FILE_BYTES = 2**31 - 1  # protobuf's own limit. Larger weights go into external data

_OWN_FILE = "."  # as the location of external data: see lifting.py
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_DTYPES = {name.upper(): name for name in ("bool", "float16", "bfloat16", *_INTEGERS)}
_DTYPES |= {"FLOAT": "float32", "DOUBLE": "float64"}


class UnsupportedError(Exception):
    """One thing that we cannot do. They are collected, and listed together."""


def package() -> Any:
    return need("onnx", "OnnxRunner", "onnx")


def parse(path: Path) -> Any:
    onnx = package()

    def pointer(offset: int, length: int) -> bytes:
        fields = {"location": _OWN_FILE, "offset": str(offset), "length": str(length)}
        entries = [{"key": key, "value": value} for key, value in fields.items()]
        return bytes(
            onnx.TensorProto(data_location="EXTERNAL", external_data=entries).SerializeToString()
        )

    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                raise FileFormatError("it has over 2 GiB. Save the weights as external data")
            refuse_stand_in(file.read(1024))
            model = onnx.ModelProto.FromString(without_weights(file, pointer))
    except (DamagedError, need("google.protobuf.message", "OnnxRunner", "onnx").DecodeError):
        raise FileFormatError("it is cut short, nested too deeply, or no ONNX model") from None
    if not (model.HasField("graph") and model.opset_import):
        raise FileFormatError("it has no graph or no opset, so it is cut short or no ONNX model")
    return model


def type_name(code: int) -> str:
    names = package().TensorProto.DataType
    return str(names.Name(code)) if code in names.values() else str(code)


def dtype_for(code: int) -> DType:
    if (name := type_name(code)) not in _DTYPES:
        raise UnsupportedError(f"the type {name}")
    return to_dtype(_DTYPES[name])


def is_narrow(code: int) -> bool:
    """Whether it is a number type that we lack, and that only quantised weights come in."""
    name = type_name(code)
    return name not in _DTYPES and name.startswith(("INT", "UINT", "FLOAT"))


def value_info(kind: Any) -> ValueInfo:
    match kind.WhichOneof("value"):
        case None:
            return ValueInfo(None, None)
        case "sequence_type":
            return value_info(kind.sequence_type.elem_type)._replace(is_sequence=True)
        case "optional_type":
            return value_info(kind.optional_type.elem_type)._replace(is_optional=True)
        case "tensor_type":
            own = kind.tensor_type
            shape = tuple(
                dim.dim_value
                if dim.HasField("dim_value") and dim.dim_value >= 0
                else dim.dim_param or None
                for dim in own.shape.dim
            )
            dtype = dtype_for(own.elem_type) if own.elem_type else None
            return ValueInfo(shape if own.HasField("shape") else None, dtype)
        case other:
            raise UnsupportedError(f"the type {other.removesuffix('_type')}")


def array_of(tensor: Any, model_path: Path) -> Host:
    """Narrow integers are widened to int8, and narrow floats to float32."""
    onnx, name = package(), type_name(tensor.data_type)
    if not is_narrow(tensor.data_type):
        dtype_for(tensor.data_type)
    try:
        if min(tensor.dims, default=0) < 0:
            raise ValueError("a size is negative")
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            data = _external_bytes(tensor, model_path)
            if name in _DTYPES:
                own = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
                return np.reshape(data.view(own), tuple(tensor.dims))
            tensor = onnx.TensorProto(
                dims=tensor.dims, data_type=tensor.data_type, raw_data=data.tobytes()
            )
        array: Host = onnx.numpy_helper.to_array(tensor)
    except FileFormatError:
        raise
    except (ValueError, OverflowError) as error:
        raise FileFormatError(f"the tensor {tensor.name!r} is damaged: {error}") from None
    return array if name in _DTYPES else array.astype(np.int8 if "INT" in name else np.float32)


def _external_bytes(tensor: Any, model_path: Path) -> Host:
    fields = {entry.key: entry.value for entry in tensor.external_data}
    location = fields.get("location", "")
    path = (model_path if location == _OWN_FILE else model_path.parent / location).resolve()
    # In the cache of a model hub, both files are links into one other folder.
    is_beside = path.parent == model_path.resolve().parent and ".." not in Path(location).parts
    is_inside = is_beside or path.is_relative_to(model_path.parent.resolve())
    if Path(location).is_absolute() or not is_inside:
        raise FileFormatError(f"its external data {location!r} lies outside the model's folder")
    if not path.is_file():
        raise FileFormatError(f"its external data {location!r} is missing. Put that beside it")
    own = package().helper.tensor_dtype_to_np_dtype(tensor.data_type)
    offset, most = int(fields.get("offset", 0)), math.prod(tensor.dims) * own.itemsize
    left = path.stat().st_size - offset
    length = int(fields.get("length", min(most, left) if is_narrow(tensor.data_type) else most))
    if offset < 0 or not 0 <= length <= most:
        raise ValueError(f"{length} bytes at {offset} do not fit the shape {tuple(tensor.dims)}")
    with path.open("rb") as file:
        try:
            refuse_stand_in(file.read(1024))
            if length > left:
                raise FileFormatError("it is cut short")
        except FileFormatError as error:
            raise FileFormatError(f"its external data {location!r}: {error}") from None
        file.seek(offset)
        return np.fromfile(file, np.uint8, length)
