"""Raise `IndexError` for an index or a class label in a tensor that is out of range.

Most indices are proved to be in range, from how they were built and from a look at the buffers
behind them. For the rest a kernel finds the worst one, and an exchange brings that to the host.
So the error comes from the op's own line, or under TinyJit from the replay, before it writes.

Only what users pass is checked. In the graph an index out of range reads 0 and writes nothing,
which keeps kernels safe and which the library's own formulas rely on.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from tinygrad.config import Scope, settings
from tinygrad.dtype import SIGNED, UNSIGNED, DType, index_dtype, storage
from tinygrad.engine.cell import tracer
from tinygrad.engine.exchange import exchange
from tinygrad.engine.overwrite import MAX_UNASKED_BYTES
from tinygrad.engine.realize import lock, realize
from tinygrad.errors import CheckError
from tinygrad.mesh import Mesh
from tinygrad.runtime.interface import Bytes
from tinygrad.runtime.memory import HostBuffer
from tinygrad.terminal import printable
from tinygrad.uop import build, composite
from tinygrad.uop.intervals import REARRANGING, Interval, interval_of
from tinygrad.uop.node import UOp, scalar
from tinygrad.uop.ops import Op
from tinygrad.uop.symbol import Symbol, bounds, is_symbolic, largest

MAX_GLANCE_BYTES = 1 << 18  # reading this much costs about what launching a kernel does

_measured: WeakKeyDictionary[UOp, tuple[int, Interval]] = WeakKeyDictionary()  # with the version
_checked: WeakKeyDictionary[UOp, set[object]] = WeakKeyDictionary()  # already, in their trace


class CheckedIndexError(IndexError, CheckError):
    """Under CHECK, one handler catches a bad index and a NaN."""


def check_range(
    op: str, index: UOp, size: int, are_labels: bool = False, ignored: int | None = None
) -> None:
    """Labels, unlike indices, do not count from the end. One of them may be `ignored`."""
    if not (index.dtype.is_int and bounds(index.size)[1]):
        return
    given = index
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
    if is_traced and not isinstance(size, Symbol):
        if (demand := (size, are_labels, ignored)) in _checked.setdefault(index, set()):
            return
        _checked[index].add(demand)
    if not is_traced and index.buffer is None and index.device and index.nbytes < MAX_UNASKED_BYTES:
        realize([index])  # the op will then not compute it again
        if is_proved():
            return
    is_detailed = bool(settings().CHECK)
    with Scope(recording=False):
        words = _worst(given if is_detailed else index, size, are_labels, ignored, is_detailed)
    fixed = None if isinstance(size, Symbol) else size
    origin = _origin() if is_traced or is_detailed else None
    is_signed = (given if is_detailed else index).dtype.kind == "int"
    exchange(words, _RangeCheck(op, fixed, are_labels, is_signed, words.dtype, origin), (0,))


def _origin() -> object:
    from tinygrad.engine import origins

    return origins.here()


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


def _worst(index: UOp, size: int, are_labels: bool, ignored: int | None, is_detailed: bool) -> UOp:
    """The largest distance above the lowest index that is allowed, and what else is not yet known.

    A distance has no sign, so one comparison finds an index beyond either end. Then come the size,
    if it is a symbol, and if `is_detailed` the flat position and the shape.
    """
    width = max(index.dtype.itemsize, index_dtype(max(largest((size, index.size)))).itemsize)
    wide, word = (SIGNED if index.dtype.kind == "int" else UNSIGNED)[width], UNSIGNED[width]
    device, x, axes = index.device or settings().DEV, index.cast(wide), range(len(index.shape))
    if ignored is not None and wide.min <= ignored <= wide.max:
        x = x.eq(scalar(ignored, wide)).where(0, x)
    distances = x.bitcast(word)
    if not are_labels and wide.kind == "int":
        distances = distances + scalar(size, word)
    parts = [build.reduce(distances, Op.MAX, axes)]
    if isinstance(size, Symbol):
        parts.append(scalar(size, word))
    if is_detailed:
        parts.append(composite.position_of_best(distances, Op.MAX, tuple(axes)).cast(word))
        parts += [scalar(length, word) for length in x.shape]
    words = build.on_device(build.concat([build.reshape(part, (1,)) for part in parts], 0), device)
    return build.copy(words, device.devices[0]) if isinstance(device, Mesh) else words


@dataclass(frozen=True)
class _RangeCheck:
    """It is sent the result of `_worst`."""

    op: str
    size: int | None
    are_labels: bool
    is_signed: bool
    word: DType
    origin: object  # which prints as the lines that built the op
    is_local = may_refuse = True

    def __call__(self, sent: Bytes, received: Bytes) -> None:
        distance, *rest = sent.data.cast("I" if self.word.itemsize == 4 else "Q")
        size = rest.pop(0) if self.size is None else self.size
        below = size if self.is_signed and not self.are_labels else 0
        if distance >= size + below:
            self._refuse(distance - below, size, *rest)

    def _refuse(self, index: int, size: int, position: int = 0, *shape: int) -> None:
        if self.is_signed and index >= 1 << self.word.bits - 1:
            index -= 1 << self.word.bits
        kind, whole, place = "index", f"an axis of size {size}", ""
        if self.are_labels:
            kind, whole = "label", f"{size} classes"
        if shape:
            place = f" at {list(map(int, np.unravel_index(position, shape)))} of shape {shape}"
        lines = [f"{self.op}: {kind} {index}{place} is out of range for {whole}"]
        lines += map(printable, str(self.origin or "").splitlines())
        raise (CheckedIndexError if settings().CHECK else IndexError)("\n".join(lines))
