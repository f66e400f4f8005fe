"""Running totals of the work that kernels have done."""

from __future__ import annotations

from tinygrad.runtime.interface import in_use


class _Counters:
    """Totals since `reset`: of kernels, their arithmetic, their bytes and their seconds.

    They are `kernel_count`, `global_ops`, `global_mem` and `time_sum_s`. The last grows only under
    DEBUG=2 or more, which times each kernel. `collectives` counts the operations that
    combine or gather a value across devices or ranks, and `collective_bytes` adds up their sizes.

    >>> GlobalCounters.reset()
    >>> y = (Tensor([1.0, 2.0], "CPU") * 2 + 1).realize()
    >>> GlobalCounters.kernel_count
    1
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Set the totals to 0.

        >>> GlobalCounters.reset()
        >>> GlobalCounters.global_ops
        0
        """
        self.kernel_count = 0
        self.global_ops = 0
        self.global_mem = 0
        self.time_sum_s = 0.0
        self.collectives = 0
        self.collective_bytes = 0

    @property
    def mem_used(self) -> int:
        """The bytes in the buffers of live tensors. `reset` leaves it alone.

        >>> x = Tensor.rand(1000).realize()
        >>> GlobalCounters.mem_used >= x.nbytes()
        True
        """
        return in_use.nbytes


GlobalCounters = _Counters()
