"""The stream of random numbers, drawn at once and apart from the library's own Threefry."""

from __future__ import annotations

import numpy as np

from extra.programs.storage import Array

ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
KEY_PARITY = 0x1BD11BDA
STREAM_KEY = 0x14B81119
WORD = 2**32


def threefry(key: tuple[int, int], x: int, y: int) -> tuple[int, int]:
    """Threefry-2x32 with 20 rounds."""
    keys = (*key, key[0] ^ key[1] ^ KEY_PARITY)
    x, y = (x + keys[0]) % WORD, (y + keys[1]) % WORD
    for group in range(1, 6):
        for bits in ROTATIONS[(group - 1) % 2]:
            x = (x + y) % WORD
            y = ((y << bits) % WORD | y >> (32 - bits)) ^ x
        x, y = (x + keys[group % 3]) % WORD, (y + keys[(group + 1) % 3] + group) % WORD
    return x, y


class Stream:
    def __init__(self, seed: int) -> None:
        self.seed, self.counter = seed, 0

    def rand(self, count: int) -> Array:
        key = threefry((STREAM_KEY, self.seed), self.counter % WORD, self.counter // WORD)
        self.counter += count
        half = (count + 1) // 2
        pairs = [threefry(key, i, i + half) for i in range(half)]
        words = np.array(pairs, np.uint32).T.flatten()[:count]
        return (words >> 9) / 2**23
