"""The roofline's two ceilings: the best that a large product and a large sum reach on a device.

They are measured with this compiler's own kernels, so the hardware's true limits are a little
higher, and a kernel whose data is in cache can pass the second. A busy machine only ever measures
less, so the best figures so far are kept in the cache on disk.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable
from time import perf_counter

from tinygrad.program.counters import GlobalCounters
from tinygrad.runtime import diskcache
from tinygrad.runtime.registry import runtime_for
from tinygrad.tensor import Tensor

# The side of the product, and the bytes summed, which have to exceed the last cache.
SIZES = 768, 256 << 20
GPU_SIZES = 4096, 1 << 30
SECONDS = 0.3  # for each of the two
MIN_RUNS = 3  # the first compiles


@functools.cache
def measure(device: str) -> tuple[float, float]:
    """FLOP/s in float32, and bytes read per second."""
    runtime = runtime_for(device)
    sizes = GPU_SIZES if runtime.is_real_gpu else SIZES
    key = hashlib.sha256(repr(("peaks", device, runtime.describe(), sizes)).encode()).hexdigest()
    flops, bandwidth = map(max, _measure_now(device, *sizes), diskcache.get(key) or (0.0, 0.0))
    diskcache.put(key, (flops, bandwidth))
    return flops, bandwidth


def _measure_now(device: str, side: int, nbytes: int) -> tuple[float, float]:
    counted = dict(vars(GlobalCounters))
    try:
        square = Tensor.ones(side, side, device=device, dtype="float32").contiguous().realize()
        flops = 2 * side**3 / _best_seconds(device, lambda: square @ square)
        rows = Tensor.ones(nbytes >> 16, 1 << 14, device=device, dtype="float32").contiguous()
        rows.realize()
        return flops, nbytes / _best_seconds(device, lambda: rows.sum(1))
    finally:
        vars(GlobalCounters).update(counted)


def _best_seconds(device: str, work: Callable[[], Tensor]) -> float:
    times: list[float] = []
    while len(times) < MIN_RUNS or sum(times[1:]) < SECONDS:
        result, start = work(), perf_counter()
        result.realize()
        runtime_for(device).synchronize()
        times.append(perf_counter() - start)
    return min(times)
