"""Raise `IndexError` for an index or a class label in a tensor that is out of range.

Most indices are proved to be in range, from how they were built and from a look at the buffers
behind them. For the rest a kernel finds the worst one, and an exchange brings that to the host.
So the error comes from the op's own line, or under TinyJit from the replay, before it writes. An
index that is an input of a jitted function is checked ahead of each replay, as any other tensor.

Only what users pass is checked. In the graph an index out of range reads 0 and writes nothing,
which keeps kernels safe and which the library's own formulas rely on.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tinygrad.config import Scope, settings
from tinygrad.dtype import SIGNED, UNSIGNED, DType, index_dtype
from tinygrad.errors import CheckError
from tinygrad.lazy.cell import tracing
from tinygrad.lazy.exchange import exchange
from tinygrad.lazy.overwrite import MAX_UNASKED_BYTES
from tinygrad.lazy.realize import lock, realize
from tinygrad.mesh import Mesh
from tinygrad.runtime.interface import Bytes
from tinygrad.runtime.memory import HostBuffer
from tinygrad.support.terminal import printable
from tinygrad.uop import build, composite, origins
from tinygrad.uop.intervals import REARRANGING, Interval, interval_of
from tinygrad.uop.node import UOp, scalar
from tinygrad.uop.ops import Op
from tinygrad.uop.symbol import Symbol, bounds, is_symbolic, largest

MAX_GLANCE_BYTES = 1 << 18  # reading this much costs about what launching a kernel does
MAX_LISTED = 32  # Python goes through so many numbers in the time that NumPy takes to start
MAX_REMEMBERED = 256

_WORDS: dict[int, Any] = {1: "B", 2: "H", 4: "I", 8: "Q"}
_measured: dict[tuple[int, DType], Interval] = {}  # by the version of a buffer


class CheckedIndexError(IndexError, CheckError):
    """Under CHECK, one handler catches a bad index and a NaN."""


def check_range(
    op: str, index: UOp, size: int, are_labels: bool = False, ignored: int | None = None
) -> None:
    """Labels, unlike indices, do not count from the end. One of them may be `ignored`."""
    if not (index.dtype.is_int and bounds(index.size)[1]):
        return
    if (body := tracing.body) is not None and body.varies(index):
        if not _Demand(op, size, are_labels, ignored, None).is_met(index):
            later = partial(check_range, op, size=size, are_labels=are_labels, ignored=ignored)
            body.defer(index, later, ignored)
        return
    active, is_detailed = tracing.active, settings().CHECK
    origin = origins.here() if active or is_detailed else None
    demand = _Demand(op, size, are_labels, ignored, origin)
    while index.buffer is None and not is_detailed and _keeps_elements(index):
        index = index.src[0]
    if active is None:
        demand.check(index)
    elif not demand.is_met(index):
        is_fixed = not (is_detailed or is_symbolic((size, *index.shape)))
        if not (is_fixed and active.check_input(index, demand.check)):
            demand.check_by_kernel(index)


@dataclass(eq=False)
class _Demand:
    op: str
    size: int
    are_labels: bool
    ignored: int | None
    origin: origins.Origin | None
    _passed = -1  # the version of the last buffer that was in range

    def check(self, index: UOp) -> None:
        """Outside of a trace."""
        if (buffer := index.buffer) is not None:
            if buffer.version == self._passed:
                return
            is_met = self._allows(_measure(buffer.nbytes, index))
        elif (
            not (is_met := self.is_met(index)) and index.device and index.nbytes < MAX_UNASKED_BYTES
        ):
            realize([index])  # the op will then not compute it again
            return self.check(index)
        if not is_met:
            self.check_by_kernel(index)
        self._passed = -1 if buffer is None else buffer.version

    def is_met(self, index: UOp) -> bool:
        """Whether that can be seen with no kernel."""
        return self._allows(interval_of(index, partial(_measure, 4 * index.nbytes)))

    def _allows(self, interval: Interval | None) -> bool:
        if interval is None:
            return False
        (low, high), size = interval, bounds(self.size)[0]
        return high < size and (
            low >= (0 if self.are_labels else -size) or low == self.ignored == -1
        )

    @Scope(recording=False)
    def check_by_kernel(self, index: UOp) -> None:
        words = _worst(index, self.size, self.are_labels, self.ignored, bool(settings().CHECK))
        fixed, is_signed = None if isinstance(self.size, Symbol) else self.size, index.dtype.min < 0
        call = RangeCheck(self.op, fixed, self.are_labels, is_signed, words.dtype, self.origin)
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
        if (buffer := node.buffer) is None or is_symbolic(node.shape):
            return None
        if found := _measured.get(key := (buffer.version, node.dtype)):
            return found
        is_near, width = isinstance(buffer, HostBuffer), node.dtype.itemsize
        if not 0 < buffer.nbytes <= max(MAX_GLANCE_BYTES, max_bytes * is_near):
            return None
        raw = buffer.array if is_near else buffer.read()
        words = raw.data.cast(_WORDS[width])  # without a sign: one pass, if none is negative
        found = 0, max(words) if len(words) <= MAX_LISTED else int(np.maximum.reduce(words))
        if node.dtype.kind == "int" and found[1] >> 8 * width - 1:
            found = int(raw.view(f"i{width}").min()), int(raw.view(f"i{width}").max())
        if len(_measured) >= MAX_REMEMBERED:
            _measured.clear()
        _measured[key] = found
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
class RangeCheck:
    """It is sent the result of `_worst`."""

    op: str
    size: int | None
    are_labels: bool
    is_signed: bool
    word: DType
    origin: origins.Origin | None
    is_local = may_refuse = True

    def __call__(self, sent: Bytes, received: Bytes) -> None:
        distance, *rest = sent.data.cast(_WORDS[self.word.itemsize])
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
