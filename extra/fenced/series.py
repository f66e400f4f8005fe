"""Graphs that run at several sizes in a row, so that their kernels take the sizes at launch."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from extra.fenced.cases import (
    TAILS,
    attention,
    attention_gradient,
    convolution,
    distinct,
    maths,
    outputs,
    packed_product,
    places,
    transposed,
    whole,
)
from extra.fenced.harness import Case, Harness
from extra.fuzz import Graph
from tinygrad.program.sizes import History

SMALL_SIZES = (3, 5, 7)  # less than a vector or a tile. Sizes of 0 and 1 never come at launch


class Series(NamedTuple):
    sizes: tuple[int, ...]  # where it starts. No two are equal
    build: Callable[..., Any]
    is_exact: bool = True


def _quantized_product(rows: int) -> Any:
    return packed_product("Q8_0", rows, 19)


def _scatter_of_rows(rows: int, picks: int, width: int) -> Any:
    index = places(rows, picks, 1).expand(picks, width)
    return whole(rows, width).scatter(0, index, whole(picks, width), reduce="add")


SERIES = {
    "short map": Series((16,), lambda n: whole(n) + 1),
    "map": Series((9, 32), lambda m, n: whole(m, n) * whole(n)),
    "map of bytes": Series((64,), lambda n: whole(n, dtype="int8") > whole(n, dtype="bool")),
    "flipped map": Series((32,), lambda n: whole(n).flip(0) + 1),
    "strided map": Series((32,), lambda n: whole(2 * n - 1)[::2] + whole(n)),
    "padded map": Series((32,), lambda n: whole(3, n).pad((1, 2, 1, 1)) + 1),
    "joined map": Series((16, 40), lambda m, n: whole(2, m).cat(whole(2, n), dim=1)),
    "transposing map": Series((64, 81), transposed),
    "maths": Series((16,), lambda n: maths(distinct(n)), False),
    "gather": Series((16, 40), lambda m, n: whole(m)[places(m, n)]),
    "row sums": Series((9, 64), lambda m, n: whole(m, n).sum(1)),
    "argmax": Series((32,), lambda n: whole(3, n).argmax(1)),
    "split sum": Series((200_000,), lambda n: whole(n).sum()),
    "columns": Series((9, 48), lambda m, n: whole(m, n).max(0)),
    "wide columns": Series((33, 1024), lambda m, n: whole(m, n).sum(0) + whole(n)),
    "softmax": Series((9, 32), lambda m, n: whole(m, n).softmax(), False),
    "matrix by vector": Series((9, 128), lambda m, k: whole(m, k) @ whole(k)),
    "vector by matrix": Series((17, 64), lambda k, n: whole(k) @ whole(k, n)),
    "product": Series((16, 40, 65), lambda m, k, n: (whole(m, k) @ whole(k, n)).relu()),
    "transposed A": Series((32, 17), lambda m, k: whole(k, m).T @ whole(k, 47)),
    "transposed B": Series((17, 40, 64), lambda m, k, n: whole(m, k) @ whole(n, k).T),
    "blocked K": Series((1296,), lambda k: whole(17, k) @ whole(k, 35)),
    "batched product": Series((4, 24), lambda b, n: whole(b, n, 9) @ whole(b, 9, n)),
    "quantised tiles": Series((17,), _quantized_product, False),
    "convolution": Series(
        (6, 24), lambda h, w: convolution((2, 3, h, w), (17, 3, 3, 3), padding=1)
    ),
    "Winograd": Series((9,), lambda w: convolution((2, 48, 8, w), (32, 48, 3, 3), padding=1)),
    "depthwise": Series(
        (9,), lambda w: convolution((1, 19, 7, w), (19, 1, 3, 3), groups=19, padding=1)
    ),
    "depthwise batch": Series((4,), lambda n: convolution((n, 19, 7, 9), (19, 1, 3, 3), groups=19)),
    "Winograd batch": Series((4,), lambda n: convolution((n, 48, 8, 9), (32, 48, 3, 3), padding=1)),
    "attention": Series((17, 40), lambda queries, keys: attention(queries, keys, 19), False),
    "attention's gradient": Series((17, 40), partial(attention_gradient, 4, width=19), False),
    "decoding": Series((64,), lambda keys: attention(1, keys, 16), False),
    "scan of rows": Series((9, 32), lambda m, n: whole(m, n).cumsum(1)),
    "scan of columns": Series((9, 80), lambda m, n: whole(m, n).cumsum(0)),
    "scatter": Series((16, 40), lambda m, n: whole(m).scatter(0, places(m, n), whole(n))),
    "scatter of rows": Series((5, 22, 48), _scatter_of_rows),
    "sort": Series((17,), lambda n: whole(3, n).sort(1)),
    "radix sort": Series((400,), lambda n: distinct(2, n).argsort(1)),
    "long sort": Series((16384,), lambda n: distinct(n).argsort()),
    "top-k": Series((400,), lambda n: distinct(2, n).topk(2)),
}


def series(name: str, harness: Harness) -> Iterator[Case]:
    """Every tail, each size at both ends of its class, and small sizes.

    The ends are those of the template that `harness` has just made, so it must draw these lazily.
    """
    (first, build, is_exact), history = SERIES[name], History(name)

    def case(sizes: Sequence[int]) -> Case:
        graph = partial(outputs, build, *sizes)
        return Case(f"{name} at {tuple(sizes)}", graph, is_exact, history=history)

    yield case(first)
    for tail in TAILS:  # odd steps, so that each size meets every tail, and in other company
        yield case(last := [n + (1 + tail) * (1 + 2 * i) for i, n in enumerate(first)])
    classes = {value: size for size, value in harness.linked[-1][1].items()}
    for i, n in enumerate(last):
        for end in (classes[n].low, classes[n].high):
            yield case([*last[:i], end, *last[i + 1 :]])
    for small in SMALL_SIZES:
        yield case([small + i for i in range(len(first))])


def fuzzed(seed: int, turns: int) -> Iterator[Case]:
    history = History(f"seed {seed}")
    for turn in range(turns):
        graph = Graph(seed, turn=turn)
        yield Case(
            f"seed {seed}, turn {turn}", graph.outputs, graph.kind == "bits", history=history
        )
