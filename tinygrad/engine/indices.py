"""Raise `IndexError` for an index or a class label in a tensor that is out of range.

Most indices are proved to be in range, from how they were built and from a look at the buffers
behind them. For the rest a kernel finds the worst one, and an exchange brings that to the host.
So the error comes from the op's own line, or under TinyJit from the replay, before it writes.

Only what users pass is checked. In the graph an index out of range reads 0 and writes nothing,
which keeps kernels safe and which the library's own formulas rely on.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass
from functools import partial
from weakref import WeakKeyDictionary

from tinygrad.config import Scope, settings
from tinygrad.dtype import INT64, SIGNED, UNSIGNED, DType, index_dtype, storage
from tinygrad.engine import origins
from tinygrad.engine.cell import tracer
from tinygrad.engine.exchange import exchange
from tinygrad.engine.overwrite import MAX_UNASKED_BYTES
from tinygrad.engine.realize import lock, realize
from tinygrad.errors import CheckError
from tinygrad.mesh import Mesh
from tinygrad.runtime.interface import Bytes
from tinygrad.runtime.memory import HostBuffer
from tinygrad.terminal import printable
from tinygrad.uop import build
from tinygrad.uop.intervals import REARRANGING, Interval, interval_of
from tinygrad.uop.node import UOp, scalar
from tinygrad.uop.ops import Op
from tinygrad.uop.symbol import Symbol, bounds, is_symbolic

MAX_GLANCE_BYTES = 1 << 18  # reading this much costs about what launching a kernel does

_measured: WeakKeyDictionary[UOp, tuple[int, Interval]] = WeakKeyDictionary()  # with the version


class CheckedIndexError(IndexError, CheckError):
    """Under CHECK, one handler catches a bad index and a NaN."""


def check_range(
    op: str, index: UOp, size: int, are_labels: bool = False, ignored: int | None = None
) -> None:
    """Labels, unlike indices, do not count from the end. One of them may be `ignored`."""
    if not (index.dtype.is_int and bounds(index.size)[1]):
        return
    while index.buffer is None and _keeps_elements(index):
        index = index.src[0]
    least = bounds(size)[0]

    def is_proved() -> bool:
        low, high = interval_of(index, partial(_measure, 4 * index.nbytes))
        is_above = low >= (0 if are_labels else -least) or low == ignored == -1
        return is_above and high < least

    is_traced = tracer.get() is not None
    if is_proved():
        return
    if not is_traced and index.buffer is None and index.device and index.nbytes < MAX_UNASKED_BYTES:
        realize([index])  # the op will then not compute it again
        if is_proved():
            return
    with Scope(recording=False):
        words = _worst(index, size, are_labels, ignored)
    fixed = None if isinstance(size, Symbol) else size
    wraps = not are_labels and index.dtype.kind == "int"
    origin = origins.here() if is_traced else None
    call = _RangeCheck(op, fixed, are_labels, wraps, words.dtype, index.dtype.kind, origin)
    exchange(words, call, (0,))


def _keeps_elements(node: UOp) -> bool:
    if node.op is Op.CAST:
        source, own = node.src[0].dtype, node.dtype
        return source.is_int and own.min <= source.min and source.max <= own.max
    is_rearranged = node.op in REARRANGING and node.src[0].device is not None
    return is_rearranged and not (node.op is Op.EXPAND and is_symbolic(node.shape))


def _measure(max_bytes: int, node: UOp) -> Interval | None:
    """A buffer that is much larger than the index, or large and far away, is not worth a look."""
    with lock:
        buffer = node.buffer
        if (entry := _measured.get(node)) and buffer and entry[0] == buffer.version:
            return entry[1]
        is_near = isinstance(buffer, HostBuffer)
        limit = max(MAX_GLANCE_BYTES, max_bytes if is_near else 0)
        if buffer is None or not 0 < buffer.nbytes <= limit or is_symbolic(node.shape):
            return None
        raw, dtype = buffer.array if is_near else buffer.read(), node.dtype
        found = 0, int(raw.view(storage(UNSIGNED[dtype.itemsize])).max())
        if found[1] > dtype.max:  # some are negative
            found = int(raw.view(storage(dtype)).min()), int(raw.view(storage(dtype)).max())
        _measured[node] = buffer.version, found
        return found


def _worst(index: UOp, size: int, are_labels: bool, ignored: int | None) -> UOp:
    """The largest distance above the lowest index that is allowed, and `size` if that is a symbol.

    A distance has no sign, so one comparison finds an index beyond either end.
    """
    width = max(index.dtype.itemsize, index_dtype(bounds(size)[1]).itemsize)
    wide, word = (SIGNED if index.dtype.kind == "int" else UNSIGNED)[width], UNSIGNED[width]
    device, x = index.device or settings().DEV, index.cast(wide)
    if ignored is not None and wide.min <= ignored <= wide.max:
        x = x.eq(scalar(ignored, wide)).where(0, x)
    distances = x.bitcast(word)
    if not are_labels and wide.kind == "int":
        distances = distances + scalar(size, INT64).cast(word)
    worst = build.reshape(build.reduce(distances, Op.MAX, range(len(x.shape))), (1,))
    if isinstance(size, Symbol):
        worst = build.concat([worst, build.reshape(scalar(size, word), (1,))], 0)
    worst = build.on_device(worst, device)
    return build.copy(worst, device.devices[0]) if isinstance(device, Mesh) else worst


@dataclass(frozen=True)
class _RangeCheck:
    """It is sent the result of `_worst`."""

    op: str
    size: int | None
    are_labels: bool
    wraps: bool  # the distances start at minus the size
    word: DType
    kind: str  # of the index's dtype
    origin: origins.Origin | None
    is_local = may_refuse = True

    def __call__(self, sent: Bytes, received: Bytes) -> None:
        data, width, size = sent.tobytes(), self.word.itemsize, self.size
        if size is None:
            size = int.from_bytes(data[width:], sys.byteorder)
        distance, below = int.from_bytes(data[:width], sys.byteorder), size * self.wraps
        if distance >= size + below:
            self._refuse(distance - below, size)

    def _refuse(self, index: int, size: int) -> None:
        if self.kind == "int" and index >= 1 << self.word.bits - 1:
            index -= 1 << self.word.bits
        kind, whole = "index", f"an axis of size {size}"
        if self.are_labels:
            kind, whole = "label", f"{size} classes"
        lines = [f"{self.op}: {kind} {index} is out of range for {whole}"]
        lines += map(printable, str(self.origin or "").splitlines())
        raise (CheckedIndexError if settings().CHECK else IndexError)("\n".join(lines))
