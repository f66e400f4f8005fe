"""Reductions, softmax, running totals and sorting."""

import math

import torch
import torch.nn.functional as F
from optable import (
    INTS,
    INTS_AND_BOOL,
    Entry,
    Error,
    Sample,
    bools,
    exactly,
    floats,
    in_float64,
    ints,
    special,
    strided,
)

inf = math.inf
TIES = exactly([[1, 3, 3, 0, 3], [2, 2, 2, 2, 2], [0, -1, 5, -1, 5]])
ZEROS = exactly([[2, 0, 3, 4, 5], [0, 2, 0, 3, 4], [1, 2, 3, 4, 0]])
MASKED = exactly([[-inf, -inf, 0, 1, -inf], [95, 0, -95, 95, 1], [-inf] * 5])
BAD_AXES = [
    Error(IndexError, floats(3, 5), 2).saying(r"axis 2 .*\(3, 5\)"),
    Error(TypeError, floats(3, 5), 0.5).saying("0.5"),
    Error(TypeError, floats(3, 5), axis=0, dim=0).saying("both"),
    Error(TypeError, floats(3, 5), along=0).saying("along"),
]
NO_ELEMENTS = Error(RuntimeError, floats(0, 5), 0).saying("no elements")
BAD_DTYPE = Error(TypeError, floats(3), dtype="abacus").saying("abacus")
SPELLINGS = {"axis": "dim", "keepdims": "keepdim", "acc_dtype": "dtype"}


def spelled(function, **defaults):
    """PyTorch's function, with our spellings of its keywords and our default axis."""

    def oracle(x, *axis, **keywords):
        options = {SPELLINGS.get(key, key): value for key, value in keywords.items()}
        options = {**defaults, **dict(zip(["dim"], axis, strict=False)), **options}
        if "dtype" in options:
            options["dtype"] = getattr(torch, options["dtype"])
        return function(x, **options)

    return oracle


def over_any_axes(function):
    """For a function of one axis: the chosen axes are moved to the end and flattened."""

    def reduce(x, dim, keepdim=False, **options):
        chosen = range(x.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
        axes = sorted(axis % x.ndim for axis in chosen) if x.ndim else []
        kept = [axis for axis in range(x.ndim) if axis not in axes]
        rows = [x.shape[axis] for axis in kept]
        flat = x.permute(*kept, *axes) if x.ndim else x
        result = function(flat.reshape(*rows, math.prod(x.shape[a] for a in axes)), -1, **options)
        ones = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        return result.reshape(ones) if keepdim else result

    return reduce


def reduction(name, function=None, *more, errors=(), dtypes=INTS_AND_BOOL):
    samples = [
        Sample(floats(3, 5), 1),
        Sample(strided(3, 5), dim=0, keepdims=True),
        Sample(floats(2, 3, 2), axis=(0, -1), keepdim=True),
        Sample(floats(3, 5)),
        Sample(special(3, 5), -1),
        Sample(TIES, 1),
        Sample(floats()),
        Sample(floats(0, 5), 1),
        *([] if NO_ELEMENTS in errors else [Sample(floats(0, 5), 0)]),
    ]
    mistakes = [
        *BAD_AXES,
        Error(RuntimeError, floats(3, 5), (0, -2)).saying("repeated"),
        Error(TypeError, floats(2, 3, 2), 1, 2).saying("keepdim"),
    ]
    oracle = spelled(function or getattr(torch, name), dim=None)
    return Entry(name, [*samples, *more], oracle=oracle, errors=[*mistakes, *errors], dtypes=dtypes)


def spread(name):
    """Where the result is NaN, the gradient is not compared."""

    def oracle(x, correction=1, **options):
        result = getattr(torch, name[:3])(x, correction=correction, **options)
        return (result, x.mean(**options)) if name.endswith("mean") else result

    samples = [
        Sample(floats(3, 5), 1),
        Sample(strided(3, 5), dim=0, keepdims=True),
        Sample(floats(2, 3, 2), axis=(0, -1), keepdim=True, correction=0.5),
        Sample(floats(3, 5), correction=0),
        Sample(TIES, 1),
        Sample(floats(), correction=0),
        Sample(floats(0, 5), 1),
    ]
    undefined = [
        Sample(special(3, 5), 1),
        Sample(floats(3, 5), 1, correction=7),
        Sample(floats()),
        Sample(floats(0, 5), 0),
    ]
    return Entry(
        name,
        [*samples, *(sample.without_gradient() for sample in undefined)],
        oracle=spelled(oracle, dim=None),
        errors=[*BAD_AXES, Error(TypeError, floats(3), correction="1").saying("correction")],
        dtypes=INTS_AND_BOOL,
    )


def along(name, function=None, *more, axis, errors=(), dtypes=INTS_AND_BOOL, odd=None):
    samples = [
        Sample(floats(3, 5), 1),
        Sample(strided(3, 5), axis=0),
        Sample(floats(3, 5)),
        odd or Sample(special(3, 5), dim=-1),
        Sample(TIES, 1),
        Sample(floats()),
        Sample(floats(0, 5), 0),
    ]
    oracle = spelled(function or getattr(torch, name), dim=axis)
    return Entry(name, [*samples, *more], oracle=oracle, errors=[*BAD_AXES, *errors], dtypes=dtypes)


def softmax(name):
    more = [Sample(MASKED), Sample(floats(3, 5, dtype="float16"), acc_dtype="float32")]
    errors = [BAD_DTYPE, Error(TypeError, floats(3), dtype="int32").saying("int32")]
    return along(name, getattr(F, name), *more, axis=-1, errors=errors, dtypes=INTS)


def is_any(x, **options):
    return torch.any(x != 0, **options)


def is_all(x, **options):
    return torch.all(x != 0, **options)


def stable(function):
    return lambda x, **options: function(x, stable=True, **options)


def topk(x, k, dim=-1, largest=True, sorted_=True):
    """PyTorch's own leaves the order of equal values open."""
    order = torch.sort(x, dim=dim, descending=largest, stable=True)
    return [part.narrow(dim, 0, k) if x.ndim else part for part in order]


IN_FLOAT = Sample(ints(3, 5), 1, acc_dtype="float32")
NOT_A_FLAG = Error(TypeError, floats(3), descending="no").saying("descending")

ENTRIES = [
    reduction("sum", None, IN_FLOAT, errors=[BAD_DTYPE]),
    reduction("prod", over_any_axes(torch.prod), Sample(ZEROS, 1), IN_FLOAT, errors=[BAD_DTYPE]),
    reduction("max", over_any_axes(torch.amax), errors=[NO_ELEMENTS]),
    reduction("min", over_any_axes(torch.amin), errors=[NO_ELEMENTS]),
    reduction("argmax", over_any_axes(torch.argmax), errors=[NO_ELEMENTS], dtypes=INTS),
    reduction("argmin", over_any_axes(torch.argmin), errors=[NO_ELEMENTS], dtypes=INTS),
    reduction("any", is_any, Sample(bools(3, 5), 0)),
    reduction("all", is_all, Sample(bools(3, 5), 0)),
    reduction("mean", None, IN_FLOAT, errors=[BAD_DTYPE]),
    reduction("logsumexp", in_float64(over_any_axes(torch.logsumexp)), Sample(MASKED, 1)),
    *(spread(name) for name in ("var", "std", "var_mean", "std_mean")),
    *(softmax(name) for name in ("softmax", "softmin", "log_softmax")),
    along("cumsum", None, IN_FLOAT, axis=0, errors=[BAD_DTYPE]),
    along(
        "cumprod",
        None,
        Sample(ZEROS, 1),
        IN_FLOAT,
        axis=0,
        errors=[BAD_DTYPE],
        # Behind 0 * inf the product is NaN, and so is our gradient. PyTorch's is 0.
        odd=Sample(special(3, 5), 1).without_gradient(),
    ),
    along("logcumsumexp", None, Sample(MASKED, 1), axis=0),
    along("cummax", axis=0),
    along("cummin", axis=0),
    along("sort", stable(torch.sort), Sample(TIES, descending=True), axis=-1, errors=[NOT_A_FLAG]),
    along(
        "argsort",
        stable(torch.argsort),
        Sample(special(3, 5), descending=True),
        axis=-1,
        errors=[NOT_A_FLAG],
    ),
    Entry(
        "topk",
        [
            Sample(floats(3, 5), 2),
            Sample(strided(3, 5), 3, dim=0, largest=False, sorted_=False),
            Sample(special(3, 5), 2),
            Sample(TIES, 2),
            Sample(floats(3, 5), 0),
            Sample(floats(), 1),
        ],
        oracle=topk,
        errors=[
            Error(RuntimeError, floats(3, 5), 6).saying(r"6 .*\(3, 5\)"),
            Error(RuntimeError, floats(3, 5), -1),
            Error(TypeError, floats(3, 5), None),
            Error(IndexError, floats(3, 5), 1, axis=2),
        ],
        dtypes=INTS_AND_BOOL,
    ),
    Entry(
        "__contains__",
        [Sample(TIES, 5), Sample(TIES, 4)],
        ours=lambda x, value: value in x,
        oracle=lambda x, value: value in x,
    ),
]
