"""Elementwise ops of several operands, as methods and as Python's operators."""

import math
import operator

import numpy as np
import torch
from optable import (
    INTS,
    INTS_AND_BOOL,
    SPECIAL,
    Entry,
    Error,
    Sample,
    bools,
    exactly,
    floats,
    ints,
    special,
    strided,
)

VALUES = [*SPECIAL, 2.5, -3.0]
# Every pair of those, without broadcasting, so that no gradient is a sum with a NaN in it.
FIRSTS, SECONDS = (exactly(grid.ravel().tolist()) for grid in np.meshgrid(VALUES, VALUES))
MISTAKES = [
    Error(RuntimeError, ints(2, 3), ints(4)).saying(r"\(2, 3\) with \(4,\)"),
    Error(TypeError, ints(3), "2").saying("str"),
    Error(TypeError, ints(3), None),
]
ON_BOOLS = Error(RuntimeError, bools(3), bools(3)).saying("bool")
ON_FLOATS = Error(RuntimeError, floats(3), 1).saying("float32")
DIVISORS = {"low": 0.4, "high": 3}


def reversible(function):
    """PyTorch's function, with `reverse`, and with a number on either side."""

    def oracle(x, y, reverse=False, **options):
        if not isinstance(y, torch.Tensor):
            y = torch.tensor(y, dtype=torch.result_type(x, y))
        return function(y, x, **options) if reverse else function(x, y, **options)

    return oracle


def binary(name, function=None, *more, first=None, second=None, errors=(), **options):
    """`first` and `second` bound the ordinary values of each operand."""
    first, second = first or {}, second or {}
    samples = [
        Sample(floats(3, 5, **first), floats(3, 5, **second)),
        Sample(strided(3, 1, **first), floats(5, **second)),
        Sample(floats(**first), floats(**second)),
        Sample(floats(0, 5), floats(5)),
        Sample(floats(3, 5, **first), 1.75),
        Sample(floats(3, 5, **second), 2, reverse=True),
        Sample(FIRSTS, SECONDS),
    ]
    oracle = reversible(function or getattr(torch, name))
    options = {"dtypes": INTS_AND_BOOL, **options}
    return Entry(name, [*samples, *more], oracle=oracle, errors=[*MISTAKES, *errors], **options)


def dividing(name, function, *more, **options):
    whole = [
        Sample(ints(3, 5), exactly([-4, -1, 1, 2, 7], "int32")),
        Sample(exactly([[49, 98, 1, -1, 6.5]] * 3), exactly([[49, 49, 0.1, 0.1, -0.25]] * 3)),
    ]
    options = {"errors": [ON_BOOLS], "dtypes": INTS, **options}
    return binary(name, function, *whole, *more, second=DIVISORS, **options)


def rounding(mode):
    return lambda x, y: torch.div(x, y, rounding_mode=mode)


def on_bits(name, function, second, errors=()):
    samples = [
        Sample(ints(3, 5), second(3, 5)),
        Sample(ints(3, 1, dtype="int8").as_view(), second(5, dtype="int64")),
        Sample(ints(3, 5, low=0, high=200, dtype="uint8"), 3),
        Sample(second(3, 5), 5, reverse=True),
        Sample(ints(), second()),
        Sample(ints(0, 5), second(5)),
        *([] if errors else [Sample(bools(3, 5), bools(3, 5))]),
    ]
    errors = [*MISTAKES, ON_FLOATS, *errors]
    return Entry(name, samples, oracle=reversible(function), errors=errors, halves=False)


def shifts(*shape, dtype="int32"):
    return ints(*shape, low=0, high=40, dtype=dtype)


def in_place(name, *more, errors=(), **options):
    samples = [
        Sample(floats(3, 5), floats(3, 5, **DIVISORS)),
        Sample(strided(3, 5), floats(5, **DIVISORS)),
        Sample(special(3, 5), 2),
        Sample(floats(0, 5), 2),
    ]
    refused = [
        Error(RuntimeError, floats(5), floats(3, 5)).saying(r"\(3, 5\)"),
        Error(RuntimeError, ints(3), 0.5).saying("float32.*int32"),
    ]

    def call(x, *args, **kwargs):
        getattr(written := x.clone(), name)(*args, **kwargs)
        return written

    errors = [*refused, *errors]
    return Entry(name, [*samples, *more], ours=call, oracle=call, errors=errors, **options)


def python_operator(name, operand, number):
    """Plain, reflected, with a NumPy scalar on the left, and in place through a view."""
    plain, update = getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__", None)

    def call(x, y, as_numpy=lambda number: number):
        written = x.clone()
        if update:
            update(written[:], y)
        return plain(x, y), plain(number, y), plain(as_numpy(number), y), written

    return Entry(
        f"__{name}__",
        [Sample(operand, operand)],
        ours=lambda x, y: call(x, y, lambda number: np.array(number)[()]),
        oracle=call,
        covers=[f"__r{name}__", f"__i{name}__"],
    )


def closeness(name, function):
    near = [[1, 1, 1e-9, 1e6, 0]] * 3, [[1.000001, 1.01, 0, 1e6 + 4, 1e-7]] * 3
    samples = [
        Sample(floats(3, 5), floats(3, 5), 0.5, 0.7),
        Sample(*map(exactly, near)),
        Sample(strided(3, 1), floats(5), rtol=0, atol=9),
        Sample(FIRSTS, SECONDS),
        Sample(special(3, 5), special(3, 5), atol=math.inf, equal_nan=True),
        Sample(exactly([math.nan, math.inf]), exactly([math.nan, math.inf]), equal_nan=True),
        Sample(floats(0, 5), floats(5)),
    ]
    errors = [*MISTAKES, Error(ValueError, floats(3), 1, rtol=-1).saying("rtol")]
    return Entry(name, samples, oracle=function, errors=errors, dtypes=INTS_AND_BOOL)


def lerp(x, end, weight):
    end = end if isinstance(end, torch.Tensor) else torch.full_like(x, end)
    return torch.lerp(x, end, weight)


POSITIVE, SMALL = floats(3, 5, **DIVISORS), ints(3, 5, low=1, high=9)
NO_NAN = exactly([[-math.inf, -1, -0.5, 0, 0.5], [1, 2, math.inf, -2, 0.25], [0] * 5])

ENTRIES = [
    binary(
        "add",
        None,
        Sample(ints(3, 5, dtype="int8"), ints(3, 5, low=0, dtype="uint8")),
        Sample(ints(3, 5), floats(3, 5)),
        Sample(ints(3, 5), 0.5),
        Sample(floats(3, 5, dtype="float32"), floats(dtype="float64")),
        errors=[
            Error(TypeError, floats(3), 1, 2),
            Error(OverflowError, ints(3), 2**70),
            Error(OverflowError, floats(3), 10**400),
        ],
    ),
    binary("sub", dtypes=INTS, errors=[ON_BOOLS]),
    binary("mul"),
    binary(
        "div",
        second=DIVISORS,
        errors=[Error(ValueError, floats(3), 2, rounding_mode="up").saying("'up'.*trunc, floor")],
    ),
    dividing(
        "div floor",
        rounding("floor"),
        ours=lambda *args, **kwargs: args[0].div(*args[1:], rounding_mode="floor", **kwargs),
    ),
    dividing(
        "div trunc",
        rounding("trunc"),
        ours=lambda *args, **kwargs: args[0].div(*args[1:], rounding_mode="trunc", **kwargs),
    ),
    dividing("idiv", rounding("trunc")),
    dividing("mod", torch.remainder),
    binary(
        "fmod",
        None,
        Sample(ints(3, 5), exactly([-4, -1, 1, 2, 7], "int32")),
        second=DIVISORS,
        dtypes=INTS,
        errors=[ON_BOOLS],
    ),
    binary(
        "pow",
        None,
        *(Sample(POSITIVE, power) for power in (0, 1, 0.5, -0.5, -1)),
        *(Sample(special(3, 5), power) for power in (2, 3, 4)),
        Sample(ints(3, 5), 3),
        Sample(ints(3, 5), SMALL),
        first=DIVISORS,
        dtypes=["uint8"],
        errors=[ON_BOOLS, Error(RuntimeError, ints(3), -1).saying("negative")],
    ),
    binary("maximum"),
    binary("minimum"),
    binary("copysign"),
    binary("logaddexp", None, Sample(exactly([[1e4, -1e4, 0, 1, -90]] * 3), 0), dtypes=INTS),
    *(binary(name) for name in ("eq", "ne", "lt", "le", "gt", "ge")),
    *(on_bits(f"bitwise_{n}", getattr(torch, f"bitwise_{n}"), ints) for n in ("and", "or", "xor")),
    on_bits("lshift", torch.bitwise_left_shift, shifts, errors=[ON_BOOLS]),
    on_bits("rshift", torch.bitwise_right_shift, shifts, errors=[ON_BOOLS]),
    Entry(
        "bitwise_not",
        [Sample(x) for x in (ints(3, 5), bools(3, 5), ints(low=0, dtype="uint8"), ints(0, 5))],
        errors=[Error(RuntimeError, floats(3))],
        halves=False,
    ),
    closeness("isclose", torch.isclose),
    closeness("allclose", lambda *args, **kwargs: torch.tensor(torch.allclose(*args, **kwargs))),
    Entry(
        "lerp",
        [
            Sample(floats(3, 5), floats(3, 5), floats(3, 5)),
            Sample(strided(3, 1), floats(5), 0.3),
            Sample(floats(), 2, 0.9),
            Sample(exactly([1e30, 1]), exactly([1, 1e30]), exactly([1, 0])),
            Sample(floats(0, 5), floats(5), 0.5),
        ],
        oracle=lerp,
        errors=[Error(RuntimeError, floats(3), 1, floats(4)), Error(TypeError, floats(3), 1, "1")],
        dtypes=INTS,
    ),
    Entry(
        "clamp",
        [
            Sample(floats(3, 5), 0, 1),
            Sample(strided(3, 5), floats(5, low=-1, high=0), floats(low=0.1, high=1)),
            Sample(NO_NAN, min=-0.5),
            Sample(NO_NAN, max=0.5),
            Sample(floats(3, 5), 1, -1),
            Sample(special(3, 5), -1, 1).without_gradient(),
            Sample(floats(3, 5), special(3, 5)).without_gradient(),
            Sample(ints(3, 5), -0.5, 2),
            Sample(floats(0, 5), 0),
        ],
        errors=[
            Error(ValueError, floats(3)),
            Error(TypeError, floats(3), 0, min=0).saying("both"),
            Error(RuntimeError, floats(3), floats(4)),
        ],
        dtypes=INTS,
    ),
    Entry(
        "where",
        [
            Sample(bools(3, 5), floats(3, 5), floats(3, 5)),
            Sample(bools(3, 1), strided(5), floats()),
            Sample(bools(3, 5), special(3, 5), -math.inf),
            Sample(bools(3, 5), 1, ints(3, 5, dtype="int8")),
            Sample(bools(3, 5), 1, 0.5),
            Sample(bools(0, 5), floats(5), 0),
        ],
        oracle=torch.where,
        errors=[
            Error(RuntimeError, bools(3), floats(4), 0),
            Error(TypeError, bools(3), "a", 0),
            Error(RuntimeError, bools(3), 2**40, ints(3)).saying("int32"),
        ],
        dtypes=INTS_AND_BOOL,
    ),
    Entry(
        "masked_fill",
        [
            Sample(floats(3, 5), bools(3, 5), 2),
            Sample(strided(3, 5), bools(5), floats()),
            Sample(special(3, 5), bools(3, 5), -math.inf),
            Sample(floats(0, 5), bools(5), 1),
        ],
        errors=[
            Error(RuntimeError, floats(3), bools(4), 0),
            Error(RuntimeError, ints(3), bools(3), math.inf).saying("int32"),
        ],
        dtypes=INTS_AND_BOOL,
    ),
    in_place("add_", dtypes=INTS),
    in_place("sub_", dtypes=INTS),
    in_place("mul_", dtypes=INTS),
    in_place("div_", Sample(ints(3, 5), 2, rounding_mode="floor")),
    *(python_operator(name, POSITIVE, 2.5) for name in ("add", "sub", "mul", "truediv", "pow")),
    python_operator("mod", POSITIVE.as_constant(), 2.5),
    python_operator("floordiv", POSITIVE.as_constant(), 2.5),
    *(python_operator(name, SMALL, 5) for name in ("and", "or", "xor", "lshift", "rshift")),
    *(python_operator(name, SMALL, 5) for name in ("eq", "ne", "lt", "le", "gt", "ge")),
    Entry(
        "__neg__",
        [Sample(floats(3, 5), ints(3, 5))],
        ours=(unary_operators := lambda x, n: (-x, +x, abs(x), ~n)),
        oracle=unary_operators,
        covers=["__pos__", "__abs__", "__invert__"],
    ),
    Entry(
        "__divmod__",
        [Sample(ints(3, 5), SMALL)],
        ours=lambda x, y: (divmod(x, y), divmod(-7, y)),
        oracle=lambda x, y: (x // y, x % y, -7 // y, -7 % y),
        covers=["__rdivmod__"],
    ),
]
