"""The register tile: a column of scalars times a row of vectors, added up over many steps."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from tinygrad.codegen.builder import Value, Values
from tinygrad.codegen.elementwise import add_product
from tinygrad.codegen.emitter import Emitter
from tinygrad.uop.index import Index


def add_outer_product(scalars: Iterable[Value], vectors: Values, sums: Values) -> list[Value]:
    """`sums` holds the tile row by row."""
    old = iter(sums)
    return [add_product(next(old), x, vector) for x in scalars for vector in vectors]


def multiply(
    em: Emitter,
    steps: Value | int,
    most: int,
    zeros: list[Values],
    narrow: Callable[[Index], Iterable[Value]],
    wide: Callable[[Index], Values],
) -> list[Values]:
    """The rows of a tile after `steps` steps, of `most` at most. `zeros` are its first rows."""

    def step(counter: Value, sums: Values) -> Values:
        at = em.bind(counter, most)
        vectors = wide(at)
        return add_outer_product(narrow(at), vectors, sums)

    em.builder.free_registers()
    sums, width = em.builder.loop(0, steps, step, [x for row in zeros for x in row]), len(zeros[0])
    return [sums[i : i + width] for i in range(0, len(sums), width)]
