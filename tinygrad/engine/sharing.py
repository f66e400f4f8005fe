"""Let another library see a tensor's memory, as a NumPy array with the strides of its view."""

from __future__ import annotations

from typing import Any, TypeAlias
from weakref import ref

import numpy as np

from tinygrad.dtype import storage
from tinygrad.engine import views
from tinygrad.engine.cell import Cell, realize_cells
from tinygrad.engine.external import ExternalBuffer, finish_readers
from tinygrad.engine.realize import buffer_of, lock
from tinygrad.runtime.memory import HostBuffer
from tinygrad.uop.symbol import is_symbolic

Array: TypeAlias = np.ndarray[Any, Any]


def lend(cell: Cell) -> Array | None:
    """None if the cell is not on the host, or if positive strides cannot describe it."""
    base, chain = cell._root, cell._chain()
    if any(is_symbolic(x._node.shape) for x in (base, *chain)):
        return None
    with lock:
        realize_cells([base])
        finish_readers(base._node)
        home = base._home or _lendable(base)
        if home is None:
            return None
        array = home.array.view(storage(base._node.dtype)).reshape(base._node.shape)
        for view in reversed(chain):
            array = _through(array, view._step)
        is_copy = array.size and not np.may_share_memory(array, home.array)
        if is_copy or min(array.strides, default=0) < 0:
            return None
        base._move_in(home)
        home.borrowers.append(ref(array := array.view()))
        return array


def _lendable(base: Cell) -> ExternalBuffer | None:
    buffer = buffer_of(base._node)
    if not isinstance(buffer, HostBuffer):
        return None
    # The borrower may write, and other values must not change with it.
    own = buffer.copy() if buffer.is_shared else buffer
    lent = own.array.view(_Kept)
    lent.keeps = own
    return ExternalBuffer(lent, own)


class _Kept(np.ndarray[Any, Any]):
    """Keeps a buffer out of the pool for as long as any array refers to its memory."""

    keeps: HostBuffer


def _through(array: Array, step: views.Step) -> Array:
    match step:
        case views.Reshape(shape):
            return array.reshape(shape)
        case views.Expand(shape):
            strides = np.broadcast_to(array, shape).strides
            return np.lib.stride_tricks.as_strided(array, shape, strides)
        case views.Permute(order):
            return array.transpose(order)
        case views.Flip(axes):
            return np.flip(array, tuple(a for a in axes if array.shape[a] > 1)) if axes else array
        case views.Slice(region, shape):
            runs = zip(region, shape, strict=True)
            key: Any = (..., *(slice(a, a + n * step, step) for (a, step), n in runs))
            return np.asarray(array[key])
    return array
