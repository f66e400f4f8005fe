"""What the GPU families share as they plan. Every size is a power of two, as the emitters need."""

from __future__ import annotations

import math

from tinygrad.target import GpuTarget

GROUP_SIZE = 256
BUSY_THREADS = 1 << 16  # about what it takes to fill a large GPU
COALESCED = 32  # neighbouring threads that read one run of memory
MAX_TURNS = 60_000  # of all of one thread's loops. lavapipe silently stops at 65,535


def floor_power(n: int) -> int:
    return 1 << max(n, 1).bit_length() - 1


def ceil_power(n: int) -> int:
    return 1 << (n - 1).bit_length()


def largest_group(target: GpuTarget) -> int:
    return floor_power(min(GROUP_SIZE, target.group_size))


def scaled(value: int, most: float = math.inf, least: int = 1, factor: int = 2) -> list[int]:
    steps = value * factor, value // factor
    return [step for step in steps if step >= least and (step < value or step <= most)]
