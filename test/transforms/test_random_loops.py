"""Random bodies over square carries, which a loop overwrites or swaps, against device NUMPY."""

import random

import numpy as np
import pytest

from tinygrad import Context, Tensor, scan


def written(a, b):
    a = a.clone()
    a[1] = b[0] + a[2]
    return a


OPS = [
    *(lambda a, b: a, lambda a, b: a.T, lambda a, b: a.flip(0), lambda a, b: a.roll(1, 1)),
    *(lambda a, b: (a + b).tanh(), lambda a, b: (a * b).sin(), lambda a, b: a - b[0] / 2),
    *(lambda a, b: (a @ b).tanh(), lambda a, b: (a @ b.T) / 8 + a, lambda a, b: a.softmax()),
    *(lambda a, b: a.cumsum(0).sin(), lambda a, b: a - b.mean(1, keepdim=True), written),
    *(lambda a, b: a[:1].cat(b[1:]), lambda a, b: b.sum(0).tanh().expand(a.shape)),
]


def random_loop(seed, size, steps):
    choose, rng = random.Random(seed), np.random.default_rng(seed)
    carries = [
        Tensor(rng.standard_normal((size, size), "f") / 2) for _ in range(choose.randint(1, 3))
    ]
    xs, w = (Tensor(rng.standard_normal((*n, size, size), "f") / 2) for n in ((steps,), ()))
    known = len(carries) + 2
    plan = [(choose.choice(OPS), *choose.choices(range(known + n), k=2)) for n in range(6)]
    nexts, ys = (choose.choices(range(known + 6), k=n) for n in (len(carries), 2))

    def step(carry, x):
        values = [*carry, x, w]
        for op, a, b in plan:
            values.append(op(values[a], values[b]))
        return [values[i] for i in nexts], [values[i] for i in ys]

    lasts, stacks = scan(step, carries, xs, reverse=choose.random() < 0.5)
    results = choose.sample([*lasts, *stacks], 2)
    return [*results, *sum(x.sin().sum() for x in results).gradient(*carries, xs, w)]


def check(seed):
    for size, steps in [(5, 3), (19, 4), (11, 2)][: 1 + 2 * (seed % 4 == 0)]:
        Tensor.realize(*(found := random_loop(seed, size, steps)))
        with Context(DEV="NUMPY"):
            for x, expected in zip(found, random_loop(seed, size, steps), strict=True):
                scale = max(1, np.abs(wanted := expected.numpy()).max())
                np.testing.assert_allclose(x.numpy(), wanted, atol=2e-4 * scale)


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.sampled.with_args(lambda compiled_device, seed: compiled_device == "CPU" or seed < 2)
def test_values_and_gradients(compiled_device, seed):
    check(seed)
