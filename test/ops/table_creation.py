"""Factories. A random one is compared with its definition, applied by PyTorch to our `rand`."""

import math

import torch
from optable import INTS_AND_BOOL, Entry, Error, Sample, floats, ints, special, strided

from tinygrad import Tensor

BAD_SHAPES = [
    Error(RuntimeError, (2, -1)).saying("-1"),
    Error(TypeError, (2, 1.5)).saying("1.5"),
    Error(TypeError, 2, colour="red").saying("colour"),
    Error(TypeError, 2, dtype="abacus").saying("abacus"),
]
NOT_FLOAT = Error(RuntimeError, 2, dtype="int32").saying("int32")


def with_dtype(function):
    def oracle(*args, dtype=None, **options):
        return function(*args, dtype=dtype and getattr(torch, dtype), **options)

    return oracle


def factory(name, samples, errors, function=None, **options):
    oracle = with_dtype(function or getattr(torch, name))
    return Entry(name, samples, oracle=oracle, errors=errors, **options)


def shaped():
    return [Sample(3, 5), Sample((3, 5), dtype="uint8"), Sample(()), Sample(0, 5)]


def like(name, *args, function=None, **options):
    inputs = (floats(3, 5), special(3, 5), ints(3, 5), floats(), floats(0, 5))
    samples = [Sample(x, *args) for x in inputs] + [Sample(strided(3, 5), *args, dtype="int8")]
    errors = [Error(TypeError, floats(3), *args, colour="red").saying("colour")]
    return factory(name, samples, errors, function, dtypes=INTS_AND_BOOL, **options)


def zeroed(name):
    """The contents are not specified, so they are overwritten before they are compared."""
    return lambda *args, **options: getattr(Tensor, name)(*args, **options).zero_()


def unit(*shape):
    return torch.tensor(Tensor.rand(*shape).numpy())


def gaussian(*shape):
    turn, size = unit(2, *shape)
    return torch.cos(2 * math.pi * turn) * torch.sqrt(-2 * torch.log(1 - size))


def within(bound):
    return lambda *shape, **options: (unit(*shape) * 2 - 1) * bound(*shape, **options)


def drawn(name, oracle, *more, errors=()):
    samples = [Sample(3, 5), *more]
    return Entry(name, samples, oracle=oracle, errors=[*BAD_SHAPES, *errors], halves=False)


def drawn_like(name, oracle):
    samples = [Sample(floats(3, 5, dtype="float32")), Sample(ints(3, 5))]
    errors = [Error(RuntimeError, floats(3), dtype="int32")]
    return Entry(name, samples, oracle=lambda x: oracle(*x.shape), errors=errors, halves=False)


def multinomial(weights, count=1, replacement=False):
    if count > 1 and not replacement:
        return (-torch.log(1 - unit(*weights.shape)) / weights).argsort()[..., :count]
    running = weights.detach().cumsum(-1)
    limits = unit(*weights.shape[:-1], count) * running[..., -1:]
    return torch.searchsorted(running, limits, right=True)


def dropout(x, p):
    with Tensor.train():
        return x.dropout(p)


WEIGHTS = floats(3, 5, low=0.1, high=2)

ENTRIES = [
    factory("zeros", shaped(), BAD_SHAPES),
    factory("ones", shaped(), BAD_SHAPES),
    factory("empty", shaped(), BAD_SHAPES, torch.zeros, ours=zeroed("empty")),
    factory(
        "full",
        [
            *(Sample((3, 5), value) for value in (2.5, 7, True, -math.inf)),
            Sample((), 2**40).giving("int64"),
            Sample((0, 5), 2.9, dtype="int16"),
        ],
        [
            Error(RuntimeError, (2,), 300, dtype="uint8").saying("300"),
            Error(TypeError, (2,), "7").saying("'7'"),
            Error(RuntimeError, (2,), math.nan, dtype="int32").saying("nan"),
        ],
    ),
    like("zeros_like"),
    like("ones_like"),
    like("full_like", 3),
    like("empty_like", function=torch.zeros_like, ours=zeroed("empty_like")),
    factory(
        "arange",
        [
            *(Sample(*bounds) for bounds in ([5], [10, -4, -3], [0, 1, 0.2], [0.5, 5], [3, 3])),
            Sample(2**31 - 2, 2**31 + 3).giving("int64"),
            Sample(0, 1, 0.2, dtype="float64"),
            Sample(5, dtype="float16"),
        ],
        [Error(RuntimeError, 0, 5, 0), Error(RuntimeError, math.inf), Error(TypeError, "5")],
    ),
    factory(
        "linspace",
        [
            *(Sample(-1, 2.5, steps) for steps in (7, 2, 1, 0)),
            Sample(1e30, 1, 7),
            Sample(0.1, 0.7, 7, dtype="float64"),
            Sample(-4, 9, 7, dtype="int32"),
        ],
        [Error(RuntimeError, 0, 1, -1), Error(TypeError, 0, 1, 2.5), Error(TypeError, "0", 1, 2)],
    ),
    factory(
        "eye",
        [Sample(3, 5), Sample(3, dtype="bool"), Sample(0)],
        [Error(RuntimeError, -1), Error(TypeError, 2, 2.5)],
    ),
    drawn("randn", gaussian, errors=[NOT_FLOAT]),
    drawn_like("rand_like", unit),
    drawn_like("randn_like", gaussian),
    drawn(
        "uniform",
        lambda *shape, low=0, high=1: unit(*shape) * (high - low) + low,
        Sample(3, 5, low=-2, high=7),
        Sample(0, 5),
        errors=[NOT_FLOAT, Error(ValueError, 2, low=1, high=0), Error(TypeError, 2, low="0")],
    ),
    drawn(
        "normal",
        lambda *shape, mean=0, std=1: gaussian(*shape) * std + mean,
        Sample(3, 5, mean=-2, std=7),
        errors=[NOT_FLOAT, Error(ValueError, 2, std=-1), Error(TypeError, 2, mean=None)],
    ),
    drawn(
        "randint",
        lambda *shape, low=0, high=10: (unit(*shape) * (high - low)).long() + low,
        Sample(3, 5, low=-700, high=-3),
        errors=[
            Error(ValueError, 2, low=3, high=3),
            Error(TypeError, 2, high=2.5),
            Error(RuntimeError, 2, high=300, dtype="uint8"),
        ],
    ),
    Entry(
        "randperm",
        [Sample(15), Sample(0)],
        oracle=lambda n: unit(n).argsort(),
        errors=[
            Error(RuntimeError, -1),
            Error(TypeError, 2.5),
            Error(RuntimeError, 300, dtype="uint8"),
        ],
    ),
    drawn("scaled_uniform", within(lambda n, m: (n * m) ** -0.5), errors=[NOT_FLOAT]),
    drawn("glorot_uniform", within(lambda n, m: math.sqrt(6 / (n + m))), errors=[NOT_FLOAT]),
    drawn(
        "kaiming_uniform",
        within(lambda n, m, a=0.01: math.sqrt(6 / (1 + a * a) / m)),
        Sample(3, 5, a=2),
        errors=[NOT_FLOAT, Error(TypeError, 2, a="1")],
    ),
    drawn(
        "kaiming_normal",
        lambda n, m, a=0.01: gaussian(n, m) * math.sqrt(2 / (1 + a * a) / m),
        Sample(3, 5, a=2),
        errors=[NOT_FLOAT, Error(TypeError, 2, a="1")],
    ),
    Entry(
        "multinomial",
        [
            Sample(WEIGHTS, 40, True),
            Sample(WEIGHTS.as_view()),
            Sample(WEIGHTS, 3),
            Sample(floats(1, low=1, high=2), 2, replacement=True),
        ],
        oracle=multinomial,
        errors=[
            Error(RuntimeError, WEIGHTS, 6).saying(r"6 .*\(3, 5\)"),
            Error(RuntimeError, WEIGHTS, 0),
            Error(RuntimeError, floats(2, 3, 2)),
            Error(TypeError, WEIGHTS, 2, "yes"),
        ],
    ),
    Entry(
        "dropout",
        [Sample(floats(3, 5), 0.25), Sample(strided(3, 5), 0), Sample(floats(3, 5), 1)],
        ours=dropout,
        oracle=lambda x, p: x * (unit(*x.shape) >= p) / (1 - p or 1),
        errors=[Error(ValueError, floats(3), 1.5), Error(TypeError, floats(3), "0.5")],
    ),
]
