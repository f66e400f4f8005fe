"""Run a kernel on buffers of its own, to check it against the default plan or to time it.

Nothing here goes through a `Program`, so no tensor, counter or random stream can notice.
"""

from __future__ import annotations

import contextlib
import math
import re
import time
from pathlib import Path
from typing import cast

import numpy as np

from tinygrad.compiler.beam.contents import Array, CannotSearch, Contents
from tinygrad.compiler.kernels import CompiledKernel
from tinygrad.dtype import BFLOAT16, DType, from_bfloat16, storage
from tinygrad.runtime.interface import IMMEDIATE, Buffer, Call, Compiler, Executable, Param
from tinygrad.schedule.spec import Anchor, Kernel, Kind, Slot

MAX_SCRATCH_BYTES = 4 << 30
# Before and after each buffer lies a band that no kernel may touch. It keeps any alignment.
BAND_BYTES, BAND = 256, 0xA5
# How far two orders of a sum may differ, as a share of the result and of the typical result.
TOLERANCES = {"float64": 1e-12, "float32": 2e-5, "float16": 2**-9, "bfloat16": 2**-6}
COMPARED_AT_ONCE = 1 << 18  # elements, so that comparing takes little memory


def spare_bytes() -> float:
    """What the system and the control group can give without swapping, where they say."""
    found = [math.inf]
    with contextlib.suppress(OSError):
        text = Path("/proc/meminfo").read_text()
        found += [int(kib) << 10 for kib in re.findall(r"MemAvailable:\s*(\d+)", text)]
    with contextlib.suppress(OSError, ValueError):  # "max" means no limit
        group = Path("/sys/fs/cgroup")
        used = re.findall(r"^anon (\d+)", (group / "memory.stat").read_text(), re.MULTILINE)
        found.append(int((group / "memory.max").read_text()) - sum(map(int, used)))
    return min(found)


class Scratch:
    """Buffers and scalars for one spec, under any plan."""

    def __init__(self, compiler: Compiler, kernel: Kernel) -> None:
        self._compiler, self._kernel = compiler, kernel
        self._outputs = list(dict.fromkeys(store.slot for store in kernel.stores))
        sizes = [slot.nbytes for slot in kernel.slots if not slot.by_value]
        # The host keeps each output as it starts and as it should end, and one buffer in transit.
        needed = sum(sizes) + 2 * sum(slot.nbytes for slot in self._outputs) + 2 * max(sizes)
        if needed > min(MAX_SCRATCH_BYTES, spare_bytes() / 2):
            raise MemoryError(f"scratch buffers would take {needed >> 20:,} MiB")

        contents, self._donors = Contents(kernel), _possible_donors(kernel)
        self._params: dict[Slot, Param] = {}
        self._initial: dict[Slot, Array] = {}
        self._expected: dict[Slot, Array] = {}
        for slot in kernel.slots:
            if slot.by_value:
                self._params[slot] = contents.scalar(slot)
                continue
            data = np.pad(contents.array(slot).view(np.uint8), BAND_BYTES, constant_values=BAND)
            self._params[slot] = buffer = compiler.allocate(data.nbytes)
            buffer.write(data)
            if slot in self._outputs or slot in self._donors:
                self._initial[self._donors.get(slot, slot)] = data  # outputs come first

    def close(self) -> None:
        """Free the buffers now, though a traceback may keep this object."""
        for held in (self._params, self._initial, self._expected):
            held.clear()

    def link(self, candidate: CompiledKernel, repeats: int = 1) -> Executable:
        record, slots = candidate.record, self._kernel.slots
        args = tuple((i, 0 if slot.by_value else BAND_BYTES) for i, slot in enumerate(slots))
        rounds = [((IMMEDIATE, turn),) * (record.rounds > 1) for turn in range(record.rounds)]
        calls = [Call(candidate.code, record.items, record.threads, args + r) for r in rounds]
        return self._compiler.link(calls * repeats, len(slots), 0)

    def seconds(self, executable: Executable) -> float:
        """Of one run. Nothing is in place here, or the values would drift from run to run."""
        began = time.perf_counter()
        if measured := sum(executable.run_timed(list(self._params.values()))):
            return measured
        self._compiler.synchronize()  # the device has no clock
        return time.perf_counter() - began

    def expect(self, default: CompiledKernel) -> None:
        self._run_afresh(default)
        self._expected = {slot: self._buffer(slot).read() for slot in self._outputs}
        if not all(map(_has_bands, self._expected.values())):
            raise CannotSearch("its default plan wrote outside of a scratch buffer")

    def agrees(self, candidate: CompiledKernel) -> bool:
        self._run_afresh(candidate)
        is_exact = not any(
            expr.dtype.is_float
            and expr.kind in (Kind.REDUCE, Kind.SCAN, Kind.ATTEND, Kind.TILE, Kind.PACKED)
            for expr in self._kernel.exprs
        )
        for slot, expected in self._expected.items():
            found = self._buffer(slot).read()
            if np.array_equal(found, expected):
                continue
            pair = (data[BAND_BYTES:-BAND_BYTES] for data in (found, expected))
            tolerance = 0 if is_exact else self._tolerance(slot)
            if not (slot.dtype.is_float and _has_bands(found)):
                return False
            if not _is_close(*pair, dtype=slot.dtype, tolerance=tolerance):
                return False
        return all(_has_bands(self._buffer(slot).read()) for slot in self._kernel.workspace)

    def _tolerance(self, output: Slot) -> float:
        """That of the narrowest float on the way to it, which may have rounded the other way."""
        computed = [e for e in self._kernel.exprs if e.dtype.is_float and e.kind is not Kind.LOAD]
        rounded = [e.dtype for e in computed if self._kernel.stages[e] or e.kind is not Kind.APPLY]
        return max(TOLERANCES[dtype.name] for dtype in (output.dtype, *rounded))

    def _buffer(self, slot: Slot) -> Buffer:
        return cast(Buffer, self._params[slot])

    def _run_afresh(self, candidate: CompiledKernel) -> None:
        """Each output lies over an input wherever a program may have it so."""
        for slot, data in self._initial.items():
            self._buffer(slot).write(data)
        params = [self._params[self._donors.get(slot, slot)] for slot in self._kernel.slots]
        self.link(candidate).run(params)


def _possible_donors(kernel: Kernel) -> dict[Slot, Slot]:
    """The inputs that `schedule/donate.py` could write over, each with its output."""
    is_in_order = kernel.anchor in (Anchor.MAP, Anchor.REDUCE, Anchor.CONTRACT)
    if not is_in_order or any(map(kernel.is_per_element, kernel.stores)):
        return {}
    places = {slot: {i for s, i in kernel.accesses if s is slot} for slot in kernel.slots}
    read, written = dict(kernel.loads), {store.slot: None for store in kernel.stores}
    donors: dict[Slot, Slot] = {}
    for output in (slot for slot in written if slot not in read and len(places[slot]) == 1):
        for slot in read:
            is_free = slot not in written and slot not in donors
            is_alike = (slot.dtype, slot.size) == (output.dtype, output.size)
            if is_free and is_alike and places[slot] == places[output]:
                donors[slot] = output
                break
    return donors


def _has_bands(data: Array) -> bool:
    return bool((data[:BAND_BYTES] == BAND).all() and (data[-BAND_BYTES:] == BAND).all())


def _is_close(*pair: Array, dtype: DType, tolerance: float) -> bool:
    """NaNs are all alike, since their bits may depend on the order of operands."""
    floats = [data.view(storage(dtype)) for data in pair]
    for start in range(0, len(floats[0]), COMPARED_AT_ONCE):
        parts = [values[start : start + COMPARED_AT_ONCE] for values in floats]
        with np.errstate(all="ignore"):
            found, expected = (
                (from_bfloat16(part) if dtype is BFLOAT16 else part).astype(np.float64)
                for part in parts
            )
            sizes = np.abs(expected[np.isfinite(expected)])
            typical = np.sum(sizes / max(1, len(sizes)))
            if not np.allclose(found, expected, tolerance, tolerance * typical, equal_nan=True):
                return False
    return True
