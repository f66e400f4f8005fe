"""Threefry-2x32 with 20 rounds (Salmon et al., "Parallel random numbers", 2011).

Written once for every kind of word: Python ints, NumPy arrays and kernel IR values.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA


def threefry(
    k0: Any, k1: Any, x0: Any, x1: Any, wrap: Callable[[Any], Any] = lambda word: word
) -> tuple[Any, Any]:
    """`wrap` cuts a word to 32 bits, for types that do not do so themselves."""
    keys = (k0, k1, k0 ^ k1 ^ _PARITY)
    x0, x1 = wrap(x0 + k0), wrap(x1 + k1)
    for block in range(1, 6):
        for distance in _ROTATIONS[(block - 1) % 2]:
            x0 = wrap(x0 + x1)
            x1 = wrap(x1 << distance | x1 >> 32 - distance) ^ x0
        x0, x1 = wrap(x0 + keys[block % 3]), wrap(x1 + (keys[(block + 1) % 3] + block))
    return x0, x1
