"""A learnt bias on attention's scores, by a key's distance from its query (Raffel et al., 2020)."""

from __future__ import annotations

import math

import numpy as np

from tinygrad import Tensor


def _buckets(count: int, farthest: int) -> list[int]:
    """By distance. Half of them hold one each, and the others ever more, up to `farthest`."""
    exact, distances = count // 2, np.arange(farthest + 1, dtype=np.float32)
    steps = np.log(np.maximum(distances, 1) / exact) / math.log(farthest / exact) * (count - exact)
    far = np.minimum(exact + steps.astype(int), count - 1)
    return [int(n) for n in np.where(distances < exact, distances, far)]


def relative_bias(
    table: Tensor, queries: Tensor, keys: int, farthest: int, looks_ahead: bool
) -> Tensor:
    """(1, heads, queries, keys), from a table of (buckets, heads) and the queries' positions."""
    count = len(table) // (1 + looks_ahead)
    behind = _buckets(count, farthest)
    ahead = [count + n if looks_ahead else 0 for n in behind[1:]]
    by_offset = table[behind[::-1] + ahead].T
    offsets = Tensor.arange(keys, device=queries.device) - queries.unsqueeze(1)
    return by_offset[:, (offsets + farthest).clip(0, 2 * farthest)].unsqueeze(0)
