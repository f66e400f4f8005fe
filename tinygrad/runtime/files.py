"""Files as memory. They are read and written by system calls, and never mapped.

Touching a map beyond the end of a file that another program has cut short kills the process.
"""

from __future__ import annotations

import io
import math
import os
import time
import zlib
from pathlib import Path

import numpy as np

from tinygrad.runtime.external import Array, External, Region
from tinygrad.runtime.interface import (
    Buffer,
    Bytes,
    UnstableBuffer,
    copies,
    next_version,
)
from tinygrad.runtime.memory import HostBuffer, Pool, new_block
from tinygrad.support import system
from tinygrad.support.exiting import when_dropped

MAX_CALL_BYTES = 1 << 30  # macOS refuses to read or write 2 GiB at once
MAX_SCRATCH_BYTES = 1 << 22
MAX_KEPT_BYTES = 1 << 22  # reading this much takes less than a tick, and little memory
MAX_GAP_BYTES = 1 << 12  # reading across a gap of a page costs no more than another call
CHECKED_BYTES = 1 << 16  # one checksum covers this much, and a read of less reads it all
TICK_SECONDS = 0.012  # Linux at 100 Hz and exFAT stamp files in steps of 10 ms
COARSE_TICK_SECONDS = 2.0  # FAT; HFS+ and ext3 take steps of 1 s


class File:
    """Stays open, so it is still the same file when another takes its name."""

    def __init__(self, path: str | os.PathLike[str], number: int | None = None) -> None:
        """With a descriptor's `number`, the file is that one."""
        self.path = Path(os.path.expanduser(path))
        self._absolute = self.path.absolute()
        self._file = io.FileIO(
            self.path,
            opener=lambda name, _: (
                system.open_for_reading(name) if number is None else os.dup(number)
            ),
        )
        when_dropped(self, self._file.close)
        self._status = os.fstat(self._file.fileno())
        self.size = self._status.st_size

    def frozen(self) -> FrozenFile:
        return FrozenFile(self.path, self._file.fileno())

    def is_at(self, path: Path) -> bool:
        try:
            return os.path.samestat(self._status, path.stat())
        except OSError:
            return False

    def check(self) -> None:
        """Raise if what has just been read cannot be trusted."""

    def read(self, offset: int, count: int) -> bytes:
        self.read_into(offset, target := np.empty(count, np.uint8))
        self.check()
        return target.tobytes()

    def read_into(self, offset: int, target: Bytes) -> None:
        done = 0
        while done < len(target):
            part = target[done : done + MAX_CALL_BYTES].data
            if not (count := system.read_at(self._file.fileno(), part, offset + done)):
                raise self._cut_short()
            done += count

    def write(self, offsets: Array, lengths: Array, data: memoryview) -> None:
        """Successive parts of `data` go to the offsets, which ascend."""
        with self._absolute.open("r+b", buffering=0) as file:
            status = os.fstat(file.fileno())
            if not os.path.samestat(self._status, status):
                raise RuntimeError(f"cannot write to {self.path}: it has been replaced since")
            if status.st_size < offsets[-1] + lengths[-1]:
                raise self._cut_short()
            done = 0
            for offset, end in zip(offsets, np.cumsum(lengths), strict=True):
                file.seek(offset)
                while done < end:
                    done += file.write(data[done : min(end, done + MAX_CALL_BYTES)])

    def _cut_short(self) -> OSError:
        return OSError(f"{self.path} has been cut short since it was opened")


class FrozenFile(File):
    """Gives the bytes that it had when it was opened, or raises.

    A small one is read at once. Time stamps watch a large one, and checksums where those can miss
    a write.
    """

    def __init__(self, path: str | os.PathLike[str], number: int | None = None) -> None:
        super().__init__(path, number)
        self._kept: Bytes | None = None
        self._checksums: list[int] = []
        stamp = self._status.st_ctime_ns
        tick = TICK_SECONDS if stamp % 10**9 else COARSE_TICK_SECONDS
        if self.size <= MAX_KEPT_BYTES:
            self._kept = np.frombuffer(self.read(0, self.size), np.uint8)
            if system.WINDOWS:  # where an open file is in the way, and its identity is not reused
                self._file.close()
            return
        if abs(age := time.time() - stamp / 1e9) < tick:
            # A write in the same tick of the file system's clock as the last would leave no trace.
            time.sleep(tick - age)
        if not system.make_writes_stamp(self._file.fileno()):
            starts = range(0, self.size, CHECKED_BYTES)
            self._checksums = [zlib.crc32(self._block(start).data) for start in starts]

    def _block(self, start: int) -> Bytes:
        super().read_into(start, block := np.empty(min(CHECKED_BYTES, self.size - start), np.uint8))
        return block

    def read_into(self, offset: int, target: Bytes) -> None:
        end = offset + len(target)
        if self._kept is not None:
            target[:] = self._kept[offset:end]
        elif not self._checksums:
            super().read_into(offset, target)
        else:
            for start in range(offset - offset % CHECKED_BYTES, end, CHECKED_BYTES):
                block = self._block(start)
                if zlib.crc32(block.data) != self._checksums[start // CHECKED_BYTES]:
                    raise self._changed()
                part = block[max(offset - start, 0) : end - start]
                target[max(start - offset, 0) :][: len(part)] = part

    def frozen(self) -> FrozenFile:
        return self

    def check(self) -> None:
        """A write stamps the file before it changes a byte, so a check after a read is enough."""
        if self._kept is not None:
            return
        old, new = self._status, os.fstat(self._file.fileno())
        if new.st_size < old.st_size:
            raise self._cut_short()
        is_same = (new.st_size, new.st_mtime_ns) == (old.st_size, old.st_mtime_ns)
        # A writer can set the time of modification back, but not the time of change.
        if not (is_same and (new.st_ctime_ns == old.st_ctime_ns or self._is_relinked(new))):
            raise self._changed()
        self._status = new

    def _changed(self) -> OSError:
        return OSError(
            f"{self.path} has changed since it was loaded. Load it again, or move its tensors "
            "to a device with to() before it is rewritten"
        )

    def _is_relinked(self, new: os.stat_result) -> bool:
        """Whether a new name, owner or mode explains a new time of change."""
        fields = ("st_nlink", "st_mode", "st_uid", "st_gid")
        differs = any(getattr(new, field) != getattr(self._status, field) for field in fields)
        return differs or not self.is_at(self._absolute)


def lengthen(path: Path, nbytes: int) -> None:
    """Make the file if it is missing."""
    if not (path.exists() and path.stat().st_size >= nbytes):
        with path.open("ab") as file:
            if os.fstat(file.fileno()).st_size < nbytes:
                file.truncate(nbytes)


class FileBytes(External):
    __slots__ = ("file", "is_frozen", "offset")

    def __init__(self, file: File, offset: int, nbytes: int) -> None:
        if not 0 <= offset <= offset + nbytes <= file.size:
            raise ValueError(f"{nbytes} bytes at {offset} do not lie within {file.path}")
        self.file, self.offset, self.nbytes, self.is_shared = file, offset, nbytes, True
        self.is_frozen = isinstance(file, FrozenFile)

    def gather(self, region: Region, target: Array) -> None:
        if region.starts.ndim:
            starts, places = np.unique(region.starts.reshape(-1), return_inverse=True)
            blocks = np.empty((len(starts), *region.block), target.dtype)
            self._fill(region._replace(starts=starts), blocks)
            target[...] = blocks[places].reshape(target.shape)
        else:
            self._fill(region._replace(starts=region.starts[None]), target[None])
        self.file.check()

    def _fill(self, region: Region, target: Array) -> None:
        """Halves the region until it is one run, or small and dense enough to read in one call.

        Its starts are a vector, and ascend.
        """
        starts, (low, high), run = region.starts, region.reach, region.run
        first, size = int(starts[0]) + low, target.itemsize
        nbytes = (int(starts[-1]) + high + 1 - first) * size
        if run == target.size and target.flags.c_contiguous:
            self.file.read_into(self.offset + first * size, target.reshape(-1).view(np.uint8))
        elif nbytes <= min(MAX_SCRATCH_BYTES, target.nbytes + target.size // run * MAX_GAP_BYTES):
            self.file.read_into(self.offset + first * size, span := np.empty(nbytes, np.uint8))
            view, key = region._replace(starts=starts - first).within(span.view(target.dtype))
            target[...] = view[key]
        elif half := len(starts) // 2:
            self._fill(region._replace(starts=starts[:half]), target[:half])
            self._fill(region._replace(starts=starts[half:]), target[half:])
        else:
            strides = region.strides
            _, axis = max((abs(strides[a]), a) for a, n in enumerate(region.block) if n > 1)
            half = region.block[axis] // 2
            for skipped, part in zip((0, half), np.split(target, [half], axis + 1), strict=True):
                self._fill(Region(starts + skipped * strides[axis], part.shape[1:], strides), part)

    def scatter(self, region: Region, values: Array) -> None:
        starts, rows = _runs(region, values)
        nbytes = rows[0].nbytes
        firsts = np.flatnonzero(np.diff(starts, prepend=starts[0]) != rows.shape[1])
        lengths = np.diff(firsts, append=len(starts)) * nbytes
        data = np.ascontiguousarray(rows).reshape(-1).view(np.uint8).data
        self.file.write(self.offset + starts[firsts] * rows.itemsize, lengths, data)


def _runs(region: Region, values: Array) -> tuple[Array, Array]:
    """The start and the values of each run of a region, in the order of memory."""
    values = values.reshape(-1, *region.block)
    values = np.flip(values, tuple(a + 1 for a, step in enumerate(region.strides) if step < 0))
    order = sorted(range(len(region.block)), key=lambda axis: -abs(region.strides[axis]))
    values = values.transpose(0, *(axis + 1 for axis in order))
    strides = tuple(abs(region.strides[axis]) for axis in order)
    starts = region.starts.reshape(-1) + region.reach[0]
    run = Region(starts, values.shape[1:], strides).run
    for size, stride in zip(values.shape[1:], strides, strict=True):
        if len(starts) * run < values.size:
            starts = np.add.outer(starts, np.arange(size) * stride).reshape(-1)
    rows = values.reshape(-1, run)
    if (starts[1:] < starts[:-1]).any():
        ascending = np.argsort(starts, kind="stable")  # so the last write to a place wins
        return starts[ascending], rows[ascending]
    return starts, rows


class _Unpooled(HostBuffer):
    """Idle blocks of the sizes of a model's tensors would add to the memory that loading takes."""

    __slots__ = ()
    _pool = Pool(new_block, max_idle_bytes=0)


class _Address(int):
    """Keeps its memory alive while a program runs."""

    buffer: HostBuffer


class Deferred(UnstableBuffer):
    """A region of a frozen file, which is read when it is needed."""

    __slots__ = ("__weakref__", "_has_run", "_kept", "_region", "_source", "_type")

    def __init__(self, source: External, region: Region, element: np.dtype[np.generic]) -> None:
        self._source, self._region, self._type = source, region, element
        self.nbytes, self.is_shared = math.prod(region.shape) * element.itemsize, True
        self._has_run = False
        self._kept: HostBuffer | None = None

    @property
    def address(self) -> int:
        """Only a second kernel makes it stay in memory."""
        buffer = self._kept or self.copy()
        self._has_run, self._kept = True, buffer if self._has_run else None
        address = _Address(buffer.address)
        address.buffer = buffer
        return address

    def _read_into(self, target: Bytes) -> Bytes:
        if self.nbytes:
            self._source.gather(self._region, target.view(self._type).reshape(self._region.shape))
        return target

    @copies("from a file")
    def read(self) -> Bytes:
        return self._read_into(np.empty(self.nbytes, np.uint8))

    def write(self, data: Array) -> None:
        raise TypeError("a loaded file is open only for reading")

    @copies("from a file")
    def copy_to(self, target: Buffer) -> None:
        if isinstance(target, HostBuffer):
            target.version = next_version()
            self._read_into(target.array)
        else:
            super().copy_to(target)

    def copy(self) -> HostBuffer:
        self.copy_to(twin := _Unpooled(self.nbytes))
        return twin
