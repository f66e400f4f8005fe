"""The index algebra: simplifying never changes a value, and it finds the forms that matter."""

import operator
import random

import numpy as np
import pytest

from tinygrad.uop.index import Index, Var, dot, row_major, unravel


def random_expressions(seed):
    """Pairs of an index and its value at every point, which NumPy computes without simplifying."""
    rng = random.Random(seed)
    variables = [Var(rng.choice([1, 2, 3, 4, 6, 7, 12])) for _ in range(3)]
    grid = dict(zip(variables, np.indices([v.extent for v in variables]), strict=True))
    pairs = [(Index.of(v), grid[v]) for v in variables]
    for _ in range(25):
        (a, a_values), (b, b_values) = rng.choice(pairs[-5:]), rng.choice(pairs)
        op = rng.choice([operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod])
        n = rng.choice([1, 2, 3, 4, 5, 6, 8, 12, 24])
        if op in (operator.add, operator.sub) and rng.random() < 0.7:
            pairs.append((op(a * n, b), op(a_values * n, b_values)))
        else:
            pairs.append((op(a, n), op(a_values, n)))
    return grid, pairs


def test_values_and_bounds_agree_with_brute_force():
    for seed in range(300):
        grid, pairs = random_expressions(seed)
        for index, values in pairs:
            assert (index.evaluate(grid.get) == values).all(), seed
            assert index.low <= values.min() and values.max() <= index.high, seed


def test_no_numerator_is_negative():
    for seed in range(200):
        for index, _ in random_expressions(seed)[1]:
            assert all(inner.low >= 0 for inner in index.sums() if inner is not index), seed


def test_a_stride_is_the_change_per_step():
    for seed in range(100):
        grid, pairs = random_expressions(seed)
        for index, values in pairs:
            for axis, variable in enumerate(grid):
                if (stride := index.stride(variable)) is not None:
                    assert (np.diff(values, axis=axis) == stride).all(), seed


def test_substituting_a_flat_position_keeps_every_value():
    for seed in range(100):
        grid, pairs = random_expressions(seed)
        shape = [v.extent for v in grid]
        flat = Var(int(np.prod(shape)))
        coordinates = dict(zip(grid, unravel(Index.of(flat), shape), strict=True))
        for index, values in pairs:
            got = index.substitute(coordinates).evaluate({flat: np.arange(flat.extent)}.get)
            assert (got == values.ravel()).all(), seed


def test_division_takes_a_row_major_position_apart():
    i, j = Index.of(Var(4)), Index.of(Var(6))
    assert ((i * 6 + j) // 6, (i * 6 + j) % 6) == (i, j)


@pytest.mark.parametrize("shape", [(4, 6), (2, 3, 4), (5, 1, 7, 3), (2, 2, 2, 2, 2)])
def test_unravelling_and_ravelling_cancel(shape):
    flat = Index.of(Var(int(np.prod(shape))))
    assert dot(unravel(flat, shape), row_major(shape)) == flat
