"""Computing a tensor, and reading its value into Python."""

from __future__ import annotations

import copy
from typing import Any, NamedTuple, Self

import numpy as np

from tinygrad.jit.trees import map_leaves
from tinygrad.lazy.cell import Cell, realize_cells, tracing
from tinygrad.lazy.realize import plan
from tinygrad.tensor.base import Base, checked_tensors


class ScheduledKernel(NamedTuple):
    """One kernel of a schedule."""

    name: str
    source: str


class Reading(Base):
    def realize(self, *others: Base, do_update_stats: bool = True) -> Self:
        """Compute this tensor and `others` now, in one schedule.

        >>> (Tensor([1.0]) + 1).realize().schedule()
        []
        """
        if others or not isinstance(self, Cell):
            realize_cells(checked_tensors("realize", (self, *others)))
        elif self._node.buffer is None or self._base is not None:
            realize_cells((self,))
        return self

    def schedule(self, *others: Base) -> list[ScheduledKernel]:
        """The kernels that would compute this tensor and `others`: each `name` and `source`.

        They are compiled, but nothing runs. Device `NUMPY` has none.

        >>> [kernel.name for kernel in (Tensor([1.0, 2.0], "CPU") * 2 + 1).schedule()]
        ['map_2']
        """
        return self.schedule_with_vars(*others)[0]

    def schedule_with_vars(self, *others: Base) -> tuple[list[ScheduledKernel], dict[str, int]]:
        """`schedule`, and the value of each variable that it uses.

        >>> Tensor.ones(8)[: Variable("n", 1, 8).bind(3)].sum().schedule_with_vars()[1]
        {'n': 3}
        """
        self._check_readable("schedule")
        records, values = plan([x._value for x in checked_tensors("schedule", (self, *others))])
        return [ScheduledKernel(record.name, record.source) for record in records], values

    def numpy(self) -> np.ndarray[Any, Any]:
        """A snapshot of the value. bfloat16 comes as float32.

        >>> Tensor([1, 2]).numpy()
        array([1, 2], dtype=int32)
        """
        return self._read("numpy")

    def data(self) -> memoryview:
        r"""A snapshot of the value, as a typed `memoryview`. bfloat16 comes as float32.

        >>> bytes(Tensor([1, 2], dtype="uint8").data())
        b'\x01\x02'
        """
        return self._read("data").data

    def tolist(self) -> Any:
        """The value as nested lists, or as a number if there are no axes.

        >>> Tensor.eye(2).tolist()
        [[1.0, 0.0], [0.0, 1.0]]
        """
        return self._read("tolist").tolist()

    def item(self) -> Any:
        """The one element, as a Python number.

        >>> Tensor([1, 2]).sum().item()
        3
        """
        return self._item("item")

    def __bool__(self) -> bool:
        return bool(self._item("bool"))

    def __int__(self) -> int:
        return int(self._item("int"))

    def __index__(self) -> int:
        if not self.dtype.is_int or self.numel() != 1:
            raise TypeError(f"only one integer can serve as an index, not {self!r}")
        return int(self._item("index"))

    def __float__(self) -> float:
        return float(self._item("float"))

    def __str__(self) -> str:
        """Its values, shortened as NumPy does. In a trace there are none, so it is `repr`."""
        return repr(self) if tracing.is_on else str(self._read("str"))

    def __format__(self, spec: str) -> str:
        return format(self._item("format"), spec) if spec else str(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False:
            raise ValueError("a tensor cannot become an array without a copy. Use np.from_dlpack")
        return np.asarray(self._read("asarray"), dtype)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """`np.mean(x)` and the like take a snapshot, and give what NumPy gives for that."""
        args, kwargs = map_leaves(
            (args, kwargs), lambda x: np.asarray(x) if isinstance(x, Base) else x
        )
        return function(*args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = type(self)(self, self._home_device, requires_grad=self._requires_grad)
        twin._set_grad(copy.deepcopy(self._get_grad(), memo))
        return twin
