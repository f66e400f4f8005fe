"""Running totals of the work that kernels have done."""

from __future__ import annotations

from tinygrad.runtime.interface import Buffer


class _Counters:
    """`time_sum_s` grows only under DEBUG=2 or more, which times each kernel."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.kernel_count = 0
        self.global_ops = 0
        self.global_mem = 0
        self.time_sum_s = 0.0

    @property
    def mem_used(self) -> int:
        """The bytes in the buffers of live tensors. `reset` leaves it alone."""
        return Buffer.bytes_in_use


GlobalCounters = _Counters()
