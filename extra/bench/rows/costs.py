"""Work whose cost must grow in step with its size, and attention, whose memory must."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from tinygrad import Tensor

Work = Callable[[], "list[Tensor]"]
Direction = Callable[..., Work]  # `forward` or `backward`

WIDTH = 64  # of an embedding, and of an attention head
PARTS = 1000


def floats(*shape: int, seed: int = 0) -> Tensor:
    from tinygrad import Tensor

    return Tensor(np.random.default_rng(seed).standard_normal(shape, np.float32))


def positions(count: int) -> Tensor:
    """Random indices into as many elements, so that table and picks grow together."""
    from tinygrad import Tensor

    return Tensor(np.random.default_rng(0).integers(0, count, count, np.int32))


def forward(function: Callable[..., Tensor], *inputs: Tensor) -> Work:
    return lambda: [function(*inputs)]


def backward(function: Callable[..., Tensor], *inputs: Tensor) -> Work:
    """The gradients for all inputs, from a random one for the result."""
    incoming = floats(*function(*inputs).shape, seed=9)
    return lambda: list(function(*inputs).gradient(*inputs, gradient=incoming))


def gather(size: int, direction: Direction) -> Work:
    index = positions(size)
    return direction(lambda x: x.gather(0, index), floats(size))


def scatter(size: int, direction: Direction) -> Work:
    index = positions(size)
    return direction(lambda x, y: x.scatter(0, index, y), floats(size), floats(size, seed=1))


def scatter_add(size: int, direction: Direction) -> Work:
    index = positions(size)
    return direction(lambda x, y: x.scatter_add(0, index, y), floats(size), floats(size, seed=1))


def embedding(size: int, direction: Direction) -> Work:
    from tinygrad import nn

    layer, tokens = nn.Embedding(size // WIDTH, WIDTH), positions(size // WIDTH)
    layer.weight = floats(size // WIDTH, WIDTH)
    return direction(lambda weight: layer(tokens), layer.weight)


def cumsum(size: int, direction: Direction) -> Work:
    return direction(lambda x: x.cumsum(0), floats(size))


def masked_select(size: int, direction: Direction) -> Work:
    return direction(lambda x: x.masked_select(x > 0), floats(size))


def topk(size: int, direction: Direction) -> Work:
    return direction(lambda x: x.topk(100)[0], floats(size))


def sort(size: int, direction: Direction) -> Work:
    return direction(lambda x: x.sort()[0], floats(size))


def _cat(parts: int, length: int, direction: Direction) -> Work:
    tensors = [floats(length, seed=part) for part in range(parts)]
    return direction(lambda first, *others: first.cat(*others), *tensors)


def cat_of_longer_parts(size: int, direction: Direction) -> Work:
    return _cat(PARTS, size // PARTS, direction)


def cat_of_more_parts(size: int, direction: Direction) -> Work:
    return _cat(size // PARTS, PARTS, direction)


def _recurrence(h: Tensor, x: Tensor) -> Tensor:
    return (h * 0.9 + x).tanh()


def python_loop(size: int, direction: Direction) -> Work:
    def run(a: Tensor) -> Tensor:
        first, *states = accumulate(a.unbind(1), _recurrence)
        stacked: Tensor = first.stack(*states)
        return stacked

    return direction(run, floats(32, size // PARTS, WIDTH))


def scan_loop(size: int, direction: Direction) -> Work:
    from tinygrad import scan

    def run(a: Tensor) -> Tensor:
        states: Tensor = scan(lambda h, x: (_recurrence(h, x),) * 2, a[0], a)[1]
        return states

    return direction(run, floats(size // PARTS, 32, WIDTH))


@dataclass(frozen=True)
class Scaling:
    """Ten times the elements may take `limit` times the time, and the memory."""

    name: str
    build: Callable[[int, Direction], Work]
    direction: Direction = forward
    limit: int = 15
    jit: bool = True  # a replay, so that Python's fixed cost does not flatter the ratio

    def prepare(self, size: int) -> Work:
        return self.build(size, self.direction)


@dataclass(frozen=True)
class Attention:
    """One head over `size` tokens."""

    is_causal: bool
    with_gradients: bool

    @property
    def name(self) -> str:
        passes = "forward and backward" if self.with_gradients else "forward"
        return f"cost attention, {'causal, ' * self.is_causal}{passes}"

    def prepare(self, size: int) -> Work:
        query, key, value, incoming = (floats(1, 1, size, WIDTH, seed=seed) for seed in range(4))

        def work() -> list[Tensor]:
            result = query.scaled_dot_product_attention(key, value, is_causal=self.is_causal)
            if not self.with_gradients:
                return [result]
            return [result, *result.gradient(query, key, value, gradient=incoming)]

        return work


SCALING_ROWS = (
    Scaling("cost gather", gather),
    Scaling("cost gather gradient", gather, backward),
    Scaling("cost scatter", scatter),
    Scaling("cost scatter gradient", scatter, backward),
    Scaling("cost scatter_add", scatter_add),
    Scaling("cost scatter_add gradient", scatter_add, backward),
    Scaling("cost embedding", embedding),
    Scaling("cost embedding gradient", embedding, backward),
    Scaling("cost cumsum", cumsum),
    Scaling("cost masked_select", masked_select, jit=False),  # its shape depends on data
    Scaling("cost topk", topk),
    Scaling("cost sort", sort, limit=20),
    Scaling(f"cost cat of {PARTS:,} tensors", cat_of_longer_parts),
    Scaling("cost cat of more tensors", cat_of_more_parts, jit=False),  # Python's share counts
    Scaling("cost steps of a Python loop", python_loop, backward, limit=13, jit=False),
    Scaling("cost steps of a scan", scan_loop, backward, limit=13),
)
ATTENTION_ROWS = tuple(
    Attention(is_causal, with_gradients)
    for is_causal in (False, True)
    for with_gradients in (False, True)
)
