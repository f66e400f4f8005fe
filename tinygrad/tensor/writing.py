"""Writes to a whole tensor or view. Each installs a new value, and leaves older ones alone."""

from __future__ import annotations

from typing import Self

from tinygrad.dtype import Number
from tinygrad.errors import DeviceError, ShapeError
from tinygrad.lazy.cell import refuse_in_trace
from tinygrad.lazy.writes import atomic as atomic
from tinygrad.tensor.base import Base, Operand
from tinygrad.uop import build
from tinygrad.uop.node import Shape, UOp


def fitted(tensor: Base, op: str, value: Operand, shape: Shape) -> UOp:
    """`value` in the tensor's dtype, broadcast to `shape`."""
    own = tensor._node
    node = tensor._operand(op, value, own.dtype)
    if node.shape == shape and node.dtype is own.dtype and node.device == own.device:
        return node
    node = tensor._beside(op, node)
    while len(node.shape) > len(shape) and node.shape[0] == 1:
        node = build.reshape(node, node.shape[1:])
    sizes = zip(reversed(node.shape), reversed(shape), strict=False)
    if len(node.shape) > len(shape) or any(own not in (1, wanted) for own, wanted in sizes):
        raise ShapeError(f"{op}: cannot write a value of shape {node.shape} to shape {shape}")
    node = build.expand(node.cast(tensor.dtype), shape)
    return node if node.device else build.on_device(node, tensor._device)


def take_on(tensor: Base, op: str, value: Base) -> None:
    is_same_kind = value.dtype is tensor.dtype and value._device == tensor._device
    if not is_same_kind:
        change = f"from {tensor.dtype} on {tensor._device} to {value.dtype} on {value._device}"
        if tensor._parent is not None:
            raise DeviceError(f"{op}: a view cannot change {change}")
        refuse_in_trace(f"{op}: a tensor inside TinyJit cannot change {change}")
    tensor._write(value._value, keeps_place=tensor._parent is not None)


class Writing(Base):
    def assign(self, value: Operand) -> Self:
        """Write `value` to every element. Expressions built earlier keep the old value.

        >>> x = Tensor([1, 2])
        >>> y = x * 2
        >>> x.assign([5, 6]).tolist(), y.tolist()
        ([5, 6], [2, 4])
        """
        self._write(fitted(self, "assign", value, self.shape))
        return self

    def replace(self, value: Base) -> Self:
        """Take on the value, the dtype and the device of a tensor of the same shape.

        >>> x = Tensor([1.0])
        >>> x.replace(x.half()).dtype
        dtypes.float16
        """
        if not isinstance(value, Base):
            raise TypeError(f"replace: expected a tensor, got {type(value).__name__}")
        if value.shape != self.shape:
            raise ShapeError(f"replace: cannot replace shape {self.shape} by {value.shape}")
        take_on(self, "replace", value)
        return self

    def fill_(self, value: Number) -> Self:
        """Write one number to every element.

        >>> Tensor.zeros(2).fill_(7).tolist()
        [7.0, 7.0]
        """
        self._write(fitted(self, "fill_", value, self.shape))
        return self

    def zero_(self) -> Self:
        """Write 0 to every element.

        >>> Tensor([1, 2]).zero_().tolist()
        [0, 0]
        """
        return self.assign(0)
