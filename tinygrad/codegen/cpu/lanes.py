"""Moves between the lanes of vectors: transposing them, and combining them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from tinygrad.codegen import elementwise
from tinygrad.codegen.builder import Value
from tinygrad.uop.ops import Op


def _swaps(size: int, block: int) -> tuple[list[int], list[int]]:
    """Shuffles of two vectors that swap the odd blocks of one for the even ones of the other."""
    low = [lane + (size - block) * bool(lane & block) for lane in range(size)]
    return low, [lane + block for lane in low]


def transpose(rows: Sequence[Value]) -> Sequence[Value]:
    """Transpose a square of vectors, by swapping ever larger blocks across the diagonal."""
    b, size = rows[0].builder, len(rows)
    for block in (1 << i for i in range(size.bit_length() - 1)):
        low, high = _swaps(size, block)
        rows = [
            b.shuffle(rows[i & ~block], rows[i | block], high if i & block else low)
            for i in range(size)
        ]
    return rows


def sums_of_lanes(rows: Sequence[Value]) -> Value:
    """Of a square of vectors: lane i of the result is the sum of vector i."""
    b, size = rows[0].builder, len(rows)
    for block in (1 << i for i in range(size.bit_length() - 1)):
        low, high = _swaps(size, block)
        pairs = zip(rows[::2], rows[1::2], strict=True)
        rows = [b.shuffle(*pair, low) + b.shuffle(*pair, high) for pair in pairs]
    return rows[0]


def fold_lanes(combiner: Op, vectors: Sequence[Value]) -> Value:
    """Combine all the lanes of all the vectors into a scalar."""

    def combine(a: Value, b: Value) -> Value:
        return elementwise.apply(combiner, a.dtype, (a, b))

    vector = reduce(combine, vectors)
    b, lanes = vector.builder, vector.lanes
    # Vectors stay at least four lanes wide, which every target handles well.
    while (lanes := lanes // 2) >= 1:
        width = max(lanes, min(4, vector.lanes))
        low = b.shuffle(vector, vector, range(width)) if width < vector.lanes else vector
        high = b.shuffle(vector, vector, [(i + lanes) % vector.lanes for i in range(width)])
        vector = combine(low, high)
    return b.extract(vector, 0)
