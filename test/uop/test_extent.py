"""Extents, and indices made of them, have the values that plain ints would have."""

import itertools
import operator
import random

import pytest

from tinygrad.uop.extent import always, at_most, noting_conditions, size_named, stored
from tinygrad.uop.index import Index, Var, dot, row_major, unravel

A, B = size_named("a", 2, 40, 5), size_named("b", 1, 9, 3)


def value(x, a, b):
    return eval(str(stored(x)), {"a": a, "b": b})


@pytest.mark.parametrize("seed", range(40))
def test_arithmetic_agrees_with_ints_and_stays_within_its_bounds(seed):
    rng = random.Random(seed)
    points = [(rng.randint(2, 40), rng.randint(1, 9)) for _ in range(8)] + [(2, 1), (40, 9)]
    extent, plain = A, [a for a, _ in points]
    for _ in range(5):
        operation = rng.choice(
            [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
        )
        other = rng.choice([A, B, A * B, A + B, 2, 8])
        extent = operation(extent, other)
        plain = [operation(n, value(other, *point)) for n, point in zip(plain, points, strict=True)]
        assert [value(extent, *point) for point in points] == plain
        assert all(getattr(extent, "low", n) <= n <= getattr(extent, "high", n) for n in plain)


@pytest.mark.parametrize("seed", range(40))
def test_dividing_an_index_agrees_with_ints(seed):
    rng = random.Random(seed)
    axes = [Var(rng.choice([A, B, 2, 4])) for _ in range(3)]
    steps = row_major([axis.extent for axis in axes])
    index = dot(
        map(Index.of, axes), [step * rng.choice([1, 1, -1]) for step in steps], rng.choice([0, A])
    )
    divisor = rng.choice([A, B, A * B, 2 * A, A + B, 4])
    for a, b in [(2, 1), (5, 3), (3, 4)]:
        ranges = (range(value(axis.extent, a, b)) for axis in axes)
        for point in itertools.product(*ranges):
            at = dict(zip(axes, point, strict=True)).__getitem__
            whole, got = value(index.evaluate(at), a, b), (index // divisor, index % divisor)
            assert [value(x.evaluate(at), a, b) for x in got] == [
                *divmod(whole, value(divisor, a, b))
            ]


def test_a_reshape_and_its_inverse_need_no_division():
    shape = (B, A, 4)
    point = [Index.of(Var(size)) for size in shape]
    assert unravel(dot(point, row_major(shape)), shape) == point


def test_only_what_the_bounds_do_not_prove_becomes_a_condition():
    with noting_conditions() as conditions:
        assert always(A, 40) and not always(B, A) and A < 50 and not at_most(A, B)
        assert at_most(B, A) and int(B) == 3
    outcomes = [[eval(c, {"a": a, "b": b}) for c in conditions] for a, b in [(9, 3), (2, 4)]]
    assert outcomes == [[True, True], [False, False]]
