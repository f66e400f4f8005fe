"""Values that come from other processes. An exchange is a graph op, but it is never lazy.

Every process must make the same exchanges in the same order, whichever results it goes on to read.
So one runs when it is called. Under `TinyJit`, each replay runs all of them in program order.
"""

from __future__ import annotations

from typing import Protocol

from tinygrad.config import Scope
from tinygrad.lazy.cell import tracing
from tinygrad.lazy.realize import realize
from tinygrad.runtime.interface import Bytes
from tinygrad.uop.node import Shape, UOp
from tinygrad.uop.ops import Op


class Exchange(Protocol):
    """It is part of a cache key, so equal calls should compare and hash equal.

    A call may set `is_local`, if it is no collective, and `may_refuse`, if it raises for some
    values. No tensor is overwritten until the last call that may refuse has returned.
    """

    def __call__(self, sent: Bytes, received: Bytes) -> None:
        """Fills `received`, and leaves `sent` alone. Both are flat and row-major."""


def exchange(x: UOp, call: Exchange, shape: Shape) -> UOp:
    """A value of `shape`, with the dtype and device of `x`. No gradient flows through it."""
    if (body := tracing.body) is not None and body.varies(x):
        body.refuse("sends a value to other processes")
    with Scope(recording=False):
        node = UOp(Op.EXCHANGE, (x.alias(),), call, shape, x.dtype)
    if (active := tracing.active) is None:
        realize([node])
    else:
        active.exchanges.append(node)
    return node
