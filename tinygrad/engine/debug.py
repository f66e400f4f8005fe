"""What DEBUG prints, to stderr: 1 the device, 2 each kernel's time, 3 its plan, 4 its source."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from tinygrad.config import settings
from tinygrad.engine.kernels import CompiledKernel
from tinygrad.runtime.interface import Runtime

_described: set[str] = set()


def _say(text: str) -> None:
    print(text, file=sys.stderr)


def show_devices(runtimes: Sequence[Runtime]) -> None:
    for runtime in runtimes:
        if (line := f"device {runtime.name}: {runtime.describe()}") not in _described:
            _described.add(line)
            _say(line)


def show_blocks(names: Sequence[str]) -> None:
    if names:
        _say(f"in {', '.join(names)}:")


def show_kernels(
    device: str, kernels: Sequence[CompiledKernel], times: Sequence[float], before: int
) -> None:
    """A kernel's spec, plan and source appear once, ahead of its first line."""
    level = settings().DEBUG
    for number, (kernel, seconds) in enumerate(zip(kernels, times, strict=True), before + 1):
        record = kernel.record
        if kernel.shown < 3 <= level:
            _say(f"{record.spec}\nplan: {record.plan}")
            if record.search:
                _say(f"BEAM: {record.search}")
        if kernel.shown < 4 <= level:
            _say(record.source)
        kernel.shown = max(kernel.shown, level)
        per_nanosecond = 1e-9 / max(seconds, 1e-9)
        _say(
            f"{device} {number:5} {record.name:<44} {seconds * 1e6:10.1f} us "
            f"{record.flops * per_nanosecond:7.1f} GFLOP/s "
            f"{record.bytes_moved * per_nanosecond:6.1f} GB/s"
        )
