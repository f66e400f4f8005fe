"""Pick the elements at which a mask is true.

A running count of the mask gives each of them its place in the result, so the cost is linear. How
many there are decides a shape. So that number is read, unless the caller gives a size.
"""

from __future__ import annotations

from typing import Self

from tinygrad.dtype import BOOL, Number, index_dtype
from tinygrad.errors import DTypeError
from tinygrad.tensor import arguments
from tinygrad.tensor.base import Operand
from tinygrad.tensor.gathering import Gathering
from tinygrad.uop import build
from tinygrad.uop.index import row_major
from tinygrad.uop.node import UOp, const
from tinygrad.uop.ops import Op


class Masks(Gathering):
    def _true_positions(self, op: str, mask: UOp, count: int | None) -> UOp:
        """The first `count` flat positions of true elements, and `mask.size` for those missing."""
        dtype, flat = index_dtype(mask.size), build.reshape(mask, (mask.size,))
        if count is None:
            # Computed once, since two kernels could round their way to two different masks.
            flat = self._of(flat).realize()._value
            count = self._of(build.total(flat.cast(dtype), [0]))._item(op)
        shape = arguments.new_shape(op, [[count]])
        rank = flat.where(build.scan(flat.cast(dtype), Op.ADD, 0) - 1, dtype.max)
        missing = build.expand(const(mask.size, dtype), shape)
        return build.scatter(missing, rank, build.iota(mask.size, dtype), 0, None)

    def masked_select(self, mask: Operand, size: int | None = None, fill_value: Number = 0) -> Self:
        """The elements at which `mask` is true, as a vector. The two broadcast.

        With a `size`, the result is cut or filled to it, and the op works under `TinyJit`.

        >>> x = Tensor([1, 5, 2, 7])
        >>> x.masked_select(x > 2).tolist(), x.masked_select(x > 2, size=3, fill_value=-1).tolist()
        ([5, 7], [5, 7, -1])
        """
        op = "masked_select"
        test, fill = self._operand(op, mask), self._filler(op, fill_value)
        if test.dtype is not BOOL:
            raise DTypeError(f"{op}: the mask must be bool, not {test.dtype}")
        shape = arguments.common_shape(op, self._node, test)
        x = build.expand(self._value, shape)
        test = build.on_device(build.expand(test, shape), self._device)
        found = self._true_positions(op, test, size)
        picked = build.gather(build.reshape(x, (x.size,)), found, 0)
        return self._of(picked if size is None else (found < x.size).where(picked, fill))

    def nonzero(self, size: int | None = None, fill_value: int = 0) -> Self:
        """The coordinates of the elements that are not zero, one row for each.

        With a `size`, the rows are cut or filled to it, and the op works under `TinyJit`.

        >>> Tensor([[0, 3], [4, 0]]).nonzero().tolist()
        [[0, 1], [1, 0]]
        """
        fill_value = arguments.integer("nonzero", fill_value, "fill_value")
        found = self._true_positions("nonzero", self._value.cast(BOOL), size)
        flat = build.reshape(found, (found.size, 1))
        columns = [
            (flat / stride).apply(Op.REM, length)
            for stride, length in zip(row_major(self.shape), self.shape, strict=True)
        ]
        rows = build.concat(columns, 1) if columns else build.narrow(flat, 1, 0, 0)
        if size is not None:
            fill = self._operand("nonzero", fill_value, rows.dtype)
            rows = (flat < self.numel()).where(rows, fill)
        return self._of(rows)
