"""What every tensor has: making it from data, and asking about it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np

from tinygrad.config import Scope, override, settings
from tinygrad.device import Device
from tinygrad.dtype import (
    BFLOAT16,
    UINT8,
    DType,
    DTypeLike,
    Number,
    as_float,
    dtype_of,
    from_bfloat16,
    index_dtype,
    to_dtype,
    widened,
)
from tinygrad.errors import ShapeError
from tinygrad.lazy.cell import Cell, realize_cells, refuse_in_trace, tracing
from tinygrad.lazy.files import open_shared, read_now, refuse_loaded
from tinygrad.lazy.indices import check_range
from tinygrad.lazy.realize import buffer_node, from_array, lock, to_array
from tinygrad.lazy.views import Detach
from tinygrad.mesh import DeviceLike, Mesh
from tinygrad.tensor import arguments, dlpack
from tinygrad.tensor.convert import as_array, known_dtype, representable
from tinygrad.tiling.blocks import Block
from tinygrad.uop import build
from tinygrad.uop.node import Shape, UOp, scalar
from tinygrad.uop.ops import Op
from tinygrad.uop.symbol import Symbol

# A tensor, or anything that `Tensor(...)` takes.
Operand: TypeAlias = "Base | Number | Symbol | np.ndarray[Any, Any] | np.generic | Sequence[Any]"
T = TypeVar("T", bound="Base")

NUMBERS = (int, float, np.generic, Symbol)


class _Modes(type):
    """`Tensor.training` and `Tensor.no_grad` are flags that each thread has for itself."""

    @property
    def training(cls) -> bool:
        """Whether this thread is in training mode. It can be set.

        >>> Tensor.training
        False
        """
        return bool(settings().TRAINING)

    @training.setter
    def training(cls, mode: bool) -> None:
        override(TRAINING=int(bool(mode)))

    @property
    def no_grad(cls) -> bool:
        """Whether this thread keeps no history for gradients. It can be set.

        >>> with no_grad():
        ...     Tensor.no_grad
        True
        """
        return not settings().recording

    @no_grad.setter
    def no_grad(cls, mode: bool) -> None:
        override(recording=not mode)


def _node_of(data: Any, dtype: DType | None, device: str) -> UOp:
    """A value of its own, with no history."""
    if isinstance(data, Base):
        node = data._value if data._device == device else build.copy(data._value, device)
        return read_now(node.cast(dtype or data.dtype).detach())
    is_number = type(data) in (bool, int, float) and (dtype is None or dtype.is_float)
    if is_number or isinstance(data, Symbol):
        return scalar(data, dtype or dtype_of(data), device)
    if hasattr(data, "__dlpack__") and not isinstance(data, np.ndarray):
        array, own = dlpack.borrow("Tensor", data)
        data, dtype = from_bfloat16(array) if own is BFLOAT16 else array, dtype or own
    return from_array(*as_array(data, dtype), device)


class Base(Cell, metaclass=_Modes):
    __array_priority__ = 1000  # so that `array + tensor` is ours to compute
    __pandas_priority__ = 5000  # above a DataFrame's, for `series + tensor`

    def __init__(
        self,
        data: Any,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
        requires_grad: bool | None = None,
    ) -> None:
        """Copies `data` at once: a number, nested lists, bytes, an array or a tensor.

        A `Path` gives the file's contents, which stay on disk unless a device is named.
        """
        wanted = None if dtype is None else to_dtype(dtype)
        stored: Any = None  # a tensor on disk, whose file this one takes over
        if isinstance(data, Path):
            data = self._in_file(data, None, wanted or UINT8)
            stored = data if device is None else None
        elif isinstance(data, Base) and device is None and not data._device.startswith("DISK:"):
            device = data._device
        if stored is None and (name := Device._name(device)).startswith("DISK:"):
            stored = self._placed(_node_of(data, wanted, "CPU"), name)
        if stored is None:
            self._start(_node_of(data, wanted, name))
        else:
            self._start(buffer_node(None, stored.shape, stored.dtype, stored._device))
            self._move_to_storage(stored._storage)
        self._requires_grad = None
        if requires_grad is not None:
            self._marked(requires_grad)

    @staticmethod
    def train(mode: bool = True) -> Scope:
        """Training mode for this thread, as a context manager or a decorator.

        >>> with Tensor.train():
        ...     Tensor.training
        True
        """
        return Scope(TRAINING=int(bool(mode)))

    @staticmethod
    def test(mode: bool = True) -> Scope:
        """Evaluation mode for this thread, as a context manager or a decorator.

        >>> with Tensor.train(), Tensor.test():
        ...     Tensor.training
        False
        """
        return Scope(TRAINING=int(not mode))

    # Asking

    @property
    def shape(self) -> Shape:
        """The size of each axis.

        >>> Tensor.zeros(2, 3).shape
        (2, 3)
        """
        return self._node.shape

    @property
    def dtype(self) -> DType:
        """The type of the elements.

        >>> Tensor([1, 2]).dtype
        dtypes.int32
        """
        return self._node.dtype

    @property
    def device(self) -> str | tuple[str, ...]:
        """The name of the device that the tensor is on, or a tuple of them if it is sharded.

        >>> Tensor([1], device="numpy").device
        'NUMPY'
        """
        device = self._node.device
        return device.devices if isinstance(device, Mesh) else device or ""

    @property
    def _device(self) -> str:
        return self._node.device or ""

    @property
    def _home_device(self) -> str:
        """Where a copy goes. One on disk would write over the original's file."""
        return "CPU" if self._device.startswith("DISK:") else self._device

    @property
    def ndim(self) -> int:
        """The number of axes.

        >>> Tensor.zeros(2, 3).ndim
        2
        """
        return len(self._node.shape)

    @property
    def uop(self) -> UOp:
        """The graph node of the tensor's present value.

        >>> (Tensor([1, 2]) + 1).uop
        <UOp ADD (2,) int32>
        """
        return self._value

    @property
    def lazydata(self) -> UOp:
        """The same as `uop`.

        >>> Tensor([1, 2]).lazydata.shape
        (2,)
        """
        return self.uop

    @classmethod
    def from_uop(cls, node: UOp, device: DeviceLike | None = None) -> Self:
        """A tensor that holds a graph node, or the value of a bound `Variable`.

        >>> Tensor.from_uop((Tensor([1, 2]) * 2).uop).tolist()
        [2, 4]
        """
        if isinstance(node, Symbol):
            return cls(node, device)
        if not isinstance(node, UOp):
            raise TypeError(f"from_uop: expected a UOp, got {type(node).__name__}")
        if device is None and node.device is not None:
            return cls._of(node.alias())
        return cls._placed(node.alias(), Device._name(device))

    def dim(self) -> int:
        """The number of axes.

        >>> Tensor.zeros(2, 3).dim()
        2
        """
        return self.ndim

    @arguments.either_spelling
    def size(self, dim: int | None = None) -> Any:
        """The shape, or the size of one axis.

        >>> Tensor.zeros(2, 3).size(-1)
        3
        """
        shape = self.shape
        return shape if dim is None else shape[arguments.one_axis("size", dim, shape)]

    def numel(self) -> int:
        """The number of elements.

        >>> Tensor.zeros(2, 3).numel()
        6
        """
        return math.prod(self.shape)

    def element_size(self) -> int:
        """The bytes in one element.

        >>> Tensor.zeros(2, 3).element_size()
        4
        """
        return self.dtype.itemsize

    def nbytes(self) -> int:
        """The bytes in all the elements.

        >>> Tensor.zeros(2, 3).nbytes()
        24
        """
        return self.numel() * self.dtype.itemsize

    def is_floating_point(self) -> bool:
        """Whether the dtype is a float.

        >>> Tensor([1]).is_floating_point()
        False
        """
        return self.dtype.is_float

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len: a tensor of shape () has no length")
        return int(self.shape[0])

    def __repr__(self) -> str:
        return f"<Tensor {self.shape} {self.dtype} on {self._device}>"

    def __hash__(self) -> int:
        return id(self)

    # New values from old

    def clone(self, device: DeviceLike | None = None) -> Self:
        """The same value in a tensor of its own, by default on its device. Gradients flow through.

        >>> x = Tensor([1, 2])
        >>> x.clone().add_(1).tolist(), x.tolist()
        ([2, 3], [1, 2])
        """
        node = read_now(self._value.alias())
        return self._of(node) if device is None else self._placed(node, Device._name(device))

    def contiguous(self) -> Self:
        """The same value, computed into memory once instead of inside each kernel that reads it.

        >>> len(((Tensor([1.0, 2.0]) + 1).contiguous().flip(0) * 2).schedule())
        2
        """
        return self._of(build.contiguous(self._value))

    def detach(self) -> Self:
        """A view through which no gradient flows.

        >>> x = Tensor([3.0])
        >>> (x * x.detach()).gradient(x)[0].tolist()
        [3.0]
        """
        return self._view(Detach())

    def cast(self, dtype: DTypeLike) -> Self:
        """The values in another dtype, or this very tensor if it has that dtype. Floats truncate.

        >>> Tensor([1.7, -1.7]).cast(dtypes.int32).tolist()
        [1, -1]
        """
        wanted = known_dtype("cast", dtype)
        return self if wanted is self.dtype else self._of(self._value.cast(wanted))

    @classmethod
    def _placed(cls, node: UOp, device: str) -> Self:
        """A tensor of `node`'s value on a device. On disk, it is written to the file at once."""
        moved = node if node.device == device else build.copy(node, device)
        if not device.startswith("DISK:"):
            return cls._of(moved)
        refuse_loaded(device[5:])
        tensor = cls._in_file(Path(device[5:]), tuple(map(int, node.shape)), node.dtype)
        tensor._write(build.on_device(build.reshape(moved, tensor.shape), tensor._device))
        return tensor

    @classmethod
    def _in_file(cls, path: Path, shape: Shape | None, dtype: DType) -> Self:
        refuse_in_trace(f"cannot open {path} inside a TinyJit function. Open it outside")
        node, shared = open_shared(path, shape, dtype)
        return cls._of(node)._move_to_storage(shared)

    def _marked(self, requires_grad: bool | None) -> Self:
        """`requires_grad_` for a new tensor."""
        self._mark(None if requires_grad is None else bool(requires_grad) and self.dtype.is_float)
        return self

    # What the families of ops share

    def _operand(self, op: str, other: Operand, number_type: DType | None = None) -> UOp:
        """A number becomes a launch argument, so a new one compiles nothing."""
        if isinstance(other, Base):
            return other._value
        if isinstance(other, NUMBERS):
            value = other.item() if isinstance(other, np.generic) else other
            if isinstance(value, Symbol):
                return scalar(value, number_type or index_dtype(max(value.high, -value.low)))
            if isinstance(value, int | float):
                dtype = number_type or dtype_of(value)
                return scalar(representable(op, value, dtype), dtype)
        elif isinstance(other, list | tuple) or hasattr(other, "__array__"):
            # A list goes straight to a dtype that its own default would round or wrap it for.
            is_direct = number_type and (number_type.is_int or number_type.itemsize == 8)
            listed = number_type if is_direct and isinstance(other, list | tuple) else None
            return _node_of(other, listed, self._device)
        elif isinstance(other, Block):
            return other._value
        raise TypeError(f"{op}: expected a tensor or a number, got {type(other).__name__}")

    def _beside(self, op: str, node: UOp) -> UOp:
        """An index or a value to write. For a tensor on disk, it may come from any device."""
        if self._device.startswith("DISK:") and node.device not in (None, self._device):
            node = build.copy(node, self._device)
        arguments.same_device(op, self._node, node)
        return node

    def _filler(self, op: str, value: Number | Base) -> UOp:
        """One value in this tensor's dtype. A number becomes a launch argument."""
        if isinstance(value, Base) and not value.shape:
            arguments.same_device(op, self._node, value._node)
            return value._value.cast(self.dtype)
        if not isinstance(value, NUMBERS):
            raise TypeError(f"{op}: the value must be a number, not {value!r}")
        if self.dtype.is_int and not self.dtype.min <= value <= self.dtype.max:
            raise ValueError(f"{op}: a tensor of {self.dtype} cannot hold the value {value}")
        return self._operand(op, value, self.dtype)

    def _axis(self, op: str, axis: int) -> int:
        """For the ops that a scalar has no axis for."""
        if not self.shape:
            raise IndexError(f"{op}: a tensor of shape () has no axis {axis}")
        return arguments.one_axis(op, axis, self.shape)

    def _in_float(self, formula: Op | Callable[[UOp], UOp]) -> Self:
        """Ints and bools become the default float. 16-bit floats are computed in float32."""
        dtype = as_float(self.dtype)
        x = self._value.cast(widened(dtype))
        return self._of((x.apply(formula) if isinstance(formula, Op) else formula(x)).cast(dtype))

    def _check_labels(self, op: str, classes: int) -> None:
        check_range(op, self._value, classes, are_labels=True)

    def _check_readable(self, op: str) -> None:
        if (body := tracing.body) is not None and body.varies(self._unread):
            how = "bool, as `if` does" if op == "bool" else op
            body.refuse(f"reads a value, or a shape that depends on one, with {how}")
        if tracing.active is not None:
            refuse_in_trace(
                f"{op}: cannot read a tensor's value inside a TinyJit function, whose body is not "
                "run again on later calls. Return the tensor and read it outside"
            )

    def _read(self, op: str) -> np.ndarray[Any, Any]:
        self._check_readable(op)
        with lock:
            if self._parent is None or self._root._pending_writes:
                realize_cells([self])
            return to_array(self._value)

    def _item(self, op: str) -> Any:
        if int(self.numel()) != 1:
            raise ShapeError(f"{op}: expected one element, but the shape is {self.shape}")
        return self._read(op).item()


def checked_tensors(op: str, values: Sequence[Any]) -> Sequence[Base]:
    for value in values:
        if not isinstance(value, Base):
            raise TypeError(f"{op}: expected tensors, got {type(value).__name__}")
    return values
