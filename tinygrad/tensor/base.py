"""What every tensor has: making it from data, asking about it, reading it and writing it."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from tinygrad.config import GPU_DEVICES, Scope, override, settings
from tinygrad.device import Device
from tinygrad.dtype import DType, DTypeLike, Number, dtype_of, to_dtype
from tinygrad.engine.cell import Cell, realize_cells, tracer
from tinygrad.engine.realize import from_array, lock, to_array
from tinygrad.engine.views import Detach
from tinygrad.errors import DeviceError, JitError, ShapeError
from tinygrad.tensor import arguments
from tinygrad.tensor.convert import as_array
from tinygrad.uop import build
from tinygrad.uop.node import Shape, UOp, scalar
from tinygrad.uop.ops import Op

# A tensor, or anything that `Tensor(...)` takes.
Operand: TypeAlias = "Base | Number | np.ndarray[Any, Any] | np.generic | Sequence[Any]"

NUMBERS = (int, float, np.generic)


class _Modes(type):
    """`Tensor.training` and `Tensor.no_grad` are flags that each thread has for itself."""

    @property
    def training(cls) -> bool:
        return bool(settings().TRAINING)

    @training.setter
    def training(cls, mode: bool) -> None:
        override(TRAINING=int(bool(mode)))

    @property
    def no_grad(cls) -> bool:
        return not settings().recording

    @no_grad.setter
    def no_grad(cls, mode: bool) -> None:
        override(recording=not mode)


class Base(Cell, metaclass=_Modes):
    __array_priority__ = 1000  # so that `array + tensor` is ours to compute

    def __init__(
        self,
        data: Any,
        device: str | None = None,
        dtype: DTypeLike | None = None,
        requires_grad: bool | None = None,
    ) -> None:
        """Copies `data` at once: a number, nested lists, bytes, an array or a tensor."""
        wanted = None if dtype is None else to_dtype(dtype)
        if isinstance(data, Base):
            node = data.to(device or data.device)._value.cast(wanted or data.dtype).detach()
        elif type(data) in (bool, int, float) and (wanted is None or wanted.is_float):
            node = scalar(data, wanted or dtype_of(data), Device.canonicalize(device))
        else:
            node = from_array(*as_array(data, wanted), Device.canonicalize(device))
        self._start(node)
        self._requires_grad = None
        if requires_grad is not None:
            self._mark(bool(requires_grad) and node.dtype.is_float)

    @staticmethod
    def train(mode: bool = True) -> Scope:
        """Training mode, as a context manager or a decorator."""
        return Scope(TRAINING=int(bool(mode)))

    @staticmethod
    def test(mode: bool = True) -> Scope:
        """Evaluation mode, as a context manager or a decorator."""
        return Scope(TRAINING=int(not mode))

    # Asking

    @property
    def shape(self) -> Shape:
        return self._node.shape

    @property
    def dtype(self) -> DType:
        return self._node.dtype

    @property
    def device(self) -> str:
        return self._node.device or ""

    @property
    def ndim(self) -> int:
        return len(self._node.shape)

    @property
    def uop(self) -> UOp:
        """The graph node of the tensor's present value."""
        return self._value

    def dim(self) -> int:
        return self.ndim

    def size(self, dim: int | None = None) -> Any:
        """The shape, or the length of one axis."""
        return (
            self.shape if dim is None else self.shape[arguments.one_axis("size", dim, self.shape)]
        )

    def numel(self) -> int:
        return math.prod(self.shape)

    def element_size(self) -> int:
        return self.dtype.itemsize

    def nbytes(self) -> int:
        return self._node.nbytes

    def is_floating_point(self) -> bool:
        return self.dtype.is_float

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len: a tensor of shape () has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<Tensor {self.shape} {self.dtype} on {self.device}>"

    def __hash__(self) -> int:
        return id(self)

    # Reading

    def realize(self, *others: Base, do_update_stats: bool = True) -> Self:
        """Compute this tensor and `others` now, in one schedule."""
        for other in others:
            if not isinstance(other, Base):
                raise TypeError(f"realize: expected tensors, got {type(other).__name__}")
        realize_cells((self, *others))
        return self

    def _read(self, op: str) -> np.ndarray[Any, Any]:
        if tracer.get() is not None:
            raise JitError(
                f"{op}: cannot read a tensor's value inside a TinyJit function, whose body is not "
                "run again on later calls. Return the tensor and read it outside"
            )
        with lock:
            if self._parent is None or self._root._pending_writes:
                realize_cells([self])
            return to_array(self._value)

    def numpy(self) -> np.ndarray[Any, Any]:
        """A snapshot of the value. bfloat16 comes as float32."""
        return self._read("numpy")

    def tolist(self) -> Any:
        return self._read("tolist").tolist()

    def _item(self, op: str) -> Any:
        if self.numel() != 1:
            raise ShapeError(f"{op}: expected one element, but the shape is {self.shape}")
        return self._read(op).item()

    def item(self) -> Any:
        """The one element, as a Python number."""
        return self._item("item")

    def __bool__(self) -> bool:
        return bool(self._item("bool"))

    def __int__(self) -> int:
        return int(self._item("int"))

    def __index__(self) -> int:
        if not self.dtype.is_int or self.numel() != 1:
            raise TypeError(f"only one integer can serve as an index, not {self}")
        return int(self._item("index"))

    def __float__(self) -> float:
        return float(self._item("float"))

    def __format__(self, spec: str) -> str:
        return format(self._item("format"), spec) if spec else repr(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False:
            raise ValueError("a tensor cannot become an array without a copy")
        return np.asarray(self._read("asarray"), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._read("pickle"), self.device, self.dtype.name, self._requires_grad)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = type(self)(self, requires_grad=self._requires_grad)
        twin._set_grad(copy.deepcopy(self._get_grad(), memo))
        return twin

    # New values from old

    def clone(self) -> Self:
        """The same value in a tensor of its own. Gradients flow through it."""
        return self._of(self._value.alias())

    def contiguous(self) -> Self:
        """The same value, computed into memory once instead of inside each kernel that reads it."""
        x = self._value
        return self._of(UOp(Op.CONTIGUOUS, (x,), None, x.shape, x.dtype))

    def detach(self) -> Self:
        """A view through which no gradient flows."""
        return self._view(Detach())

    def cast(self, dtype: DTypeLike) -> Self:
        wanted = to_dtype(dtype)
        return self if wanted is self.dtype else self._of(self._value.cast(wanted))

    def to(self, device: str | None) -> Self:
        """The same value on a device. Gradients flow back across the copy."""
        wanted = Device.canonicalize(device)
        return self if wanted == self.device else self._of(build.copy(self._value, wanted))

    def to_(self, device: str | None) -> Self:
        """Move this tensor itself, and its gradient. A marked tensor stays a leaf."""
        wanted = Device.canonicalize(device)
        if wanted != self.device:
            self._take_on("to_", self.to(wanted))
            if (grad := self._get_grad()) is not None:
                grad.to_(wanted)
        return self

    def cpu(self) -> Self:
        return self.to("CPU")

    def cuda(self) -> Self:
        return self.to("CUDA")

    def gpu(self) -> Self:
        """This tensor if it is on a GPU device, else a copy on the best one that starts."""
        return self if self.on_gpu else self.to(Device._best_gpu())

    @property
    def on_gpu(self) -> bool:
        """Whether the device is CUDA, VULKAN or CL."""
        return self.device.partition(":")[0] in GPU_DEVICES

    def _operand(self, op: str, other: Operand, number_type: DType | None = None) -> UOp:
        """A number becomes a launch argument, so a new one compiles nothing."""
        if isinstance(other, Base):
            return other._value
        if isinstance(other, NUMBERS):
            value = other.item() if isinstance(other, np.generic) else other
            if isinstance(value, int | float):
                return scalar(value, number_type or dtype_of(value))
        elif isinstance(other, np.ndarray | list | tuple):
            return type(self)(other, self.device)._value
        raise TypeError(f"{op}: expected a tensor or a number, got {type(other).__name__}")

    # Writing

    def _fitted(self, op: str, value: Operand, shape: Shape) -> UOp:
        """`value` in this tensor's dtype, broadcast to `shape`."""
        node = self._operand(op, value, self.dtype)
        arguments.same_device(op, self._node, node)
        while len(node.shape) > len(shape) and node.shape[0] == 1:
            node = build.reshape(node, node.shape[1:])
        sizes = zip(reversed(node.shape), reversed(shape), strict=False)
        if len(node.shape) > len(shape) or any(own not in (1, wanted) for own, wanted in sizes):
            raise ShapeError(f"{op}: cannot write a value of shape {node.shape} to shape {shape}")
        node = build.expand(node.cast(self.dtype), shape)
        return node if node.device else build.on_device(node, self.device)

    def assign(self, value: Operand) -> Self:
        """Write `value` to every element. Expressions built earlier keep the old value."""
        self._write(self._fitted("assign", value, self.shape))
        return self

    def replace(self, value: Base) -> Self:
        """Take on the value and the dtype of a tensor of the same shape."""
        if not isinstance(value, Base):
            raise TypeError(f"replace: expected a tensor, got {type(value).__name__}")
        if value.shape != self.shape:
            raise ShapeError(f"replace: cannot replace shape {self.shape} by {value.shape}")
        self._take_on("replace", value)
        return self

    def _take_on(self, op: str, value: Base) -> None:
        is_same_kind = value.dtype is self.dtype and value.device == self.device
        if not is_same_kind and (self._parent is not None or tracer.get() is not None):
            raise DeviceError(
                f"{op}: a view, or a tensor inside TinyJit, cannot change from "
                f"{self.dtype} on {self.device} to {value.dtype} on {value.device}"
            )
        self._write(value._value)

    def fill_(self, value: Number) -> Self:
        return self.assign(value)

    def zero_(self) -> Self:
        return self.assign(0)
