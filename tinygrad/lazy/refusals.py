"""Raise for values that an op has no answer for, by the route that a bad index takes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from tinygrad.config import Scope, settings
from tinygrad.dtype import INT32
from tinygrad.lazy.cell import tracing
from tinygrad.lazy.exchange import exchange
from tinygrad.mesh import Mesh
from tinygrad.runtime.interface import Bytes
from tinygrad.uop import build
from tinygrad.uop.node import UOp
from tinygrad.uop.ops import Op


@Scope(recording=False)
def refuse_where(is_bad: UOp, error: type[Exception], message: str) -> None:
    """On this line, or under TinyJit in the replay, before anything is written."""
    if not is_bad.size:
        return
    if (body := tracing.body) is not None and body.varies(is_bad):
        body.defer(is_bad.cast(INT32), partial(refuse_where, error=error, message=message), None)
        return
    device = is_bad.device or settings().DEV
    worst = build.reduce(is_bad.cast(INT32), Op.MAX, range(len(is_bad.shape)))
    flag = build.on_device(build.reshape(worst, (1,)), device)
    flag = build.copy(flag, device.devices[0]) if isinstance(device, Mesh) else flag
    exchange(flag, _Refusal(error, message), (0,))


@dataclass(frozen=True)
class _Refusal:
    error: type[Exception]
    message: str
    is_local = may_refuse = True

    def __call__(self, sent: Bytes, received: Bytes) -> None:
        if sent.any():
            raise self.error(self.message)
