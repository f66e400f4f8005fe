"""Remember which gradients are the same on every rank.

This only saves work, since to average an average changes nothing. So TinyJit does not count it as
Python state: see jit/guards/purity.py.
"""

from __future__ import annotations

from weakref import WeakKeyDictionary

from tinygrad.tensor import Tensor
from tinygrad.uop.node import UOp

# With their serials, which change when a replay writes a value in place.
_averages: WeakKeyDictionary[UOp, int] = WeakKeyDictionary()


def is_average(grad: Tensor) -> bool:
    return _averages.get(grad._value) == grad._value.serial


def note_average(param: Tensor) -> None:
    if param.grad is not None:
        _averages[param.grad._value] = param.grad._value.serial
