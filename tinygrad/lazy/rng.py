"""The process's one random stream: a seed, and a count of the 32-bit words drawn so far.

A draw takes its place in the stream when it is written. Its key is then a launch argument, and
its words are an elementwise function of their position, which fuses like any other.
"""

from __future__ import annotations

import os
import threading

from tinygrad.config import settings
from tinygrad.dtype import UINT32
from tinygrad.errors import TraceError
from tinygrad.lazy.cell import tracing
from tinygrad.uop import build
from tinygrad.uop.node import UOp, scalar
from tinygrad.uop.ops import Op
from tinygrad.uop.symbol import value_of
from tinygrad.uop.threefry import threefry

MAX_WORDS = 2**32 - 1  # in one draw, since positions are 32-bit
KEY_PREFIX = 0x14B81119
_LAYER_STEP = 0x9E3779B9
_WORD = 0xFFFFFFFF


class Stream:
    def __init__(self) -> None:
        self.state = (int.from_bytes(os.urandom(4)), 0)  # the seed and the counter
        self.rank = 0  # in data-parallel training, each rank draws its own numbers from one state
        self._lock = threading.Lock()

    def next_key(self, words: int) -> tuple[int, int]:
        with self._lock:
            seed, counter = self.state
            self.state = (seed, (counter + value_of(words, {})) % 2**64)
        prefix = KEY_PREFIX ^ self.rank
        return threefry(prefix, seed, counter & _WORD, counter >> 32, lambda x: x & _WORD)


stream = Stream()


def set_state(seed: int, counter: int) -> None:
    state = (seed & _WORD, counter % 2**64)
    if tracing.body is not None:
        tracing.body.refuse("sets the state of the random stream")
    if (active := tracing.active) is not None:
        active.reseed(state)
    else:
        stream.state = state


def take(count: int) -> tuple[UOp, UOp]:
    """The key of the stream's next `count` words."""
    if settings().is_for_many:
        raise TraceError("a custom gradient that draws random numbers cannot serve a loop or vmap")
    if (active := tracing.active) is not None:
        key = active.draw(count)
    else:
        k0, k1 = stream.next_key(count)
        key = scalar(k0, UINT32), scalar(k1, UINT32)
    return key if tracing.body is None else tracing.body.own_key(key)


def random_words(key: tuple[UOp, UOp], layer: int, count: int, device: str) -> UOp:
    """Each layer above 0 has other words, under a key of its own. They are not in the stream."""
    if layer:
        key = key[0], key[1].apply(Op.XOR, layer * _LAYER_STEP & _WORD)
    half, position = (count + 1) // 2, build.iota(count, UINT32, device)
    is_first = position < half
    x0 = is_first.where(position, position - half)
    first, second = (
        UOp(Op.THREEFRY, (*key, x0, x0 + half), which, (count,), UINT32) for which in (0, 1)
    )
    return is_first.where(first, second)
