"""Other names for ops, which programs written for tinygrad or NumPy use."""

from __future__ import annotations

from typing import Any, Self

from tinygrad.dtype import DTypeLike
from tinygrad.tensor.arguments import either_spelling
from tinygrad.tensor.base import Operand
from tinygrad.tensor.losses import Losses
from tinygrad.uop.node import UOp


class Spellings(Losses):
    def clip(self, *args: Any, **kwargs: Any) -> Self:
        """The same as `clamp`.

        >>> Tensor([-5, 1, 5]).clip(0, 3).tolist()
        [0, 1, 3]
        """
        return self.clamp(*args, **kwargs)

    def swish(self) -> Self:
        """The same as `silu`.

        >>> Tensor([0.0, 1.0]).swish().numpy()
        array([0.    , 0.7311], dtype=float32)
        """
        return self.silu()

    def leakyrelu(self, neg_slope: float = 0.01) -> Self:
        """The same as `leaky_relu`.

        >>> Tensor([-2.0, 2.0]).leakyrelu(0.5).tolist()
        [-1.0, 2.0]
        """
        return self.leaky_relu(neg_slope)

    def xor(self, x: Operand, reverse: bool = False) -> Self:
        """The same as `bitwise_xor`.

        >>> Tensor([6, 3]).xor(5).tolist()
        [3, 6]
        """
        return self.bitwise_xor(x, reverse)

    def astype(self, dtype: DTypeLike) -> Self:
        """The same as `cast`.

        >>> Tensor([1.5]).astype("int32").tolist()
        [1]
        """
        return self.cast(dtype)

    def llvm_bf16_cast(self, dtype: DTypeLike) -> Self:
        """The same as `cast`.

        >>> Tensor([1.5]).bfloat16().llvm_bf16_cast("float32").dtype
        dtypes.float32
        """
        return self.cast(dtype)

    @either_spelling
    def expand_dims(self, axis: int) -> Self:
        """The same as `unsqueeze`.

        >>> Tensor([1, 2]).expand_dims(1).shape
        (2, 1)
        """
        return self.unsqueeze(axis)

    def image_dot(self, *args: Any, **kwargs: Any) -> Self:
        """The same as `dot`.

        >>> Tensor([1, 2]).image_dot(Tensor([3, 4])).item()
        11
        """
        return self.dot(*args, **kwargs)

    def image_conv2d(self, *args: Any, **kwargs: Any) -> Self:
        """The same as `conv2d`.

        >>> Tensor.ones(1, 1, 2, 3).image_conv2d(Tensor.ones(1, 1, 2, 2)).tolist()
        [[[[4.0, 4.0]]]]
        """
        return self.conv2d(*args, **kwargs)

    @property
    def lazydata(self) -> UOp:
        """The same as `uop`.

        >>> Tensor([1, 2]).lazydata.shape
        (2,)
        """
        return self.uop
