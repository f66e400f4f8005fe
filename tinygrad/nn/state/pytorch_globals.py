"""The allow-list: each name that a PyTorch pickle may use, and what of ours stands in for it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tinygrad.dtype import DType, dtypes, to_dtype
from tinygrad.errors import FileFormatError
from tinygrad.nn.state import pickles
from tinygrad.nn.state.files import WeightFile, checked_shape, is_count, shown
from tinygrad.tensor import Tensor

_STORAGE_DTYPES = {
    "torch.BoolStorage": dtypes.bool,
    "torch.ByteStorage": dtypes.uint8,
    "torch.CharStorage": dtypes.int8,
    "torch.ShortStorage": dtypes.int16,
    "torch.IntStorage": dtypes.int32,
    "torch.LongStorage": dtypes.int64,
    "torch.HalfStorage": dtypes.float16,
    "torch.BFloat16Storage": dtypes.bfloat16,
    "torch.FloatStorage": dtypes.float32,
    "torch.DoubleStorage": dtypes.float64,
    "torch.storage.UntypedStorage": dtypes.uint8,
}
_DTYPES = [*_STORAGE_DTYPES.values(), *map(to_dtype, ("uint16", "uint32", "uint64"))]


@dataclass(frozen=True)
class Storage:
    """Bytes of a file, in which any number of tensors lie."""

    file: WeightFile
    offset: int
    nbytes: int
    dtype: DType


def _strided(storage: Any, dtype: Any, start: Any, sizes: Any, strides: Any) -> Tensor:
    """Element `i` is at `start + sum(i * strides)`. Built of views, so nothing is read yet."""
    if not (isinstance(storage, Storage) and isinstance(dtype, DType)):
        raise FileFormatError("a tensor has no storage or no dtype")
    shape = checked_shape("a tensor", sizes, dtype)
    is_listed = isinstance(strides, list | tuple) and len(strides) == len(shape)
    if not (is_listed and all(map(is_count, (start, *strides)))):
        raise FileFormatError(
            f"a tensor of shape {shape} has the impossible offset {shown(start)} "
            f"or strides {shown(strides)}"
        )
    if storage.nbytes % dtype.itemsize:
        raise FileFormatError(f"a storage of {storage.nbytes} bytes is not aligned to {dtype}")
    if 0 in shape:
        return storage.file.tensor(storage.offset, shape, dtype)
    extent = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if (start + extent) * dtype.itemsize > storage.nbytes:
        raise FileFormatError(f"a tensor of shape {shape} reaches past the end of its storage")

    offset = storage.offset + start * dtype.itemsize
    moving = [axis for axis, size in enumerate(shape) if size > 1 and strides[axis]]
    order = sorted(moving, key=lambda axis: -strides[axis])
    unrepeated = tuple(size if axis in moving else 1 for axis, size in enumerate(shape))
    steps = [(shape[axis], strides[axis]) for axis in order]
    if _is_dense(steps) and order == moving:
        values = storage.file.tensor(offset, unrepeated, dtype)
    else:
        values = _windows(storage.file.tensor(offset, (extent,), dtype), steps)
        values = values.permute([order.index(axis) for axis in moving]).reshape(unrepeated)
    return values if unrepeated == shape else values.expand(shape)


def _is_dense(steps: list[tuple[int, int]]) -> bool:
    expected = 1
    for size, stride in reversed(steps):
        if stride != expected:
            return False
        expected *= size
    return True


def _windows(flat: Tensor, steps: list[tuple[int, int]]) -> Tensor:
    """An axis for each size and stride. Each is a row of windows, which hold the later axes."""
    if not _is_dense(steps):
        for size, stride in steps:
            flat = flat.unfold(-1, int(flat.shape[-1]) - (size - 1) * stride, stride)
    return flat.reshape([size for size, _ in steps])


def _tensor_v3(
    storage: Any,
    start: Any,
    sizes: Any,
    strides: Any,
    _mark: Any,
    _hooks: Any,
    dtype: Any,
    flags: Any = None,
) -> Tensor:
    tensor = _strided(storage, dtype, start, sizes, strides)
    if not isinstance(flags, dict | None) or any(flag != "neg" for flag in flags or ()):
        raise FileFormatError(f"a tensor has the unsupported flags {shown(flags)}")
    return -tensor if flags and flags["neg"] is True and dtype is not dtypes.bool else tensor


def _tensor_v2(
    storage: Any,
    start: Any,
    sizes: Any,
    strides: Any,
    _mark: Any = None,
    _hooks: Any = None,
    flags: Any = None,
) -> Tensor:
    dtype = storage.dtype if isinstance(storage, Storage) else None
    return _tensor_v3(storage, start, sizes, strides, None, None, dtype, flags)


def _parameter(data: Any, *_marks_and_attributes: Any) -> Any:
    return data


def _with_attributes(rebuild: Any, _class: Any, arguments: Any, _attributes: Any) -> Any:
    if not any(rebuild is known for known in (_tensor_v2, _tensor_v3)):
        raise FileFormatError("a tensor with attributes is not a dense one")
    return rebuild(*_sequence(arguments))


def _sequence(items: Any) -> tuple[Any, ...]:
    if not isinstance(items, list | tuple):
        raise TypeError("expected a list")
    return tuple(items)


def _dict(pairs: Any = ()) -> dict[Any, Any]:
    return pickles.with_items({}, pairs.items() if isinstance(pairs, dict) else _sequence(pairs))


def _set(items: Any = ()) -> set[Any]:
    return set(map(pickles.key, _sequence(items)))


def _bytes(text: Any = "", encoding: Any = "latin1") -> bytes:
    """How protocol 2 spells bytes."""
    if not (isinstance(text, str) and isinstance(encoding, str) and encoding == "latin1"):
        raise TypeError("expected Latin-1 text")
    return text.encode("latin1")


def _device(kind: Any, index: Any = None) -> str:
    if not (isinstance(kind, str) and isinstance(index, int | None)):
        raise TypeError("expected the name of a device")
    return kind if index is None else f"{kind}:{index}"


_TENSOR_BUILDERS: dict[str, Callable[..., Any]] = {
    "torch._utils._rebuild_tensor": _tensor_v2,
    "torch._utils._rebuild_tensor_v2": _tensor_v2,
    "torch._utils._rebuild_tensor_v3": _tensor_v3,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch._tensor._rebuild_from_type_v2": _with_attributes,
}
ALLOWED: dict[str, Any] = {
    **_TENSOR_BUILDERS,
    **_STORAGE_DTYPES,
    **{f"torch.{dtype}": dtype for dtype in _DTYPES},
    "torch.Tensor": "torch.Tensor",
    "torch.Size": _sequence,
    "torch.device": _device,
    "collections.OrderedDict": _dict,
    "collections.Counter": _dict,
    "builtins.set": _set,
    "__builtin__.set": _set,
    "__builtin__.bytes": _bytes,
    "_codecs.encode": _bytes,
}
# For a first pass, which only finds the storages.
WITHOUT_TENSORS = ALLOWED | dict.fromkeys(_TENSOR_BUILDERS, lambda *arguments: None)
