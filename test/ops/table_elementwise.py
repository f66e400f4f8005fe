"""Functions of one tensor, activations among them."""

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

from tinygrad import Tensor

# Each has 15 elements, as the usual samples do, so that all share one kernel.
CORNERS = [[-6, -3, -2.5, -1.5, -1], [-0.5, 0, 0.5, 1, 1.5], [2.5, 3, 6, 0.49999997, 8388609]]
EXTREMES = [[1e-30, 1e-8, 30, 80, 1e4], [-1e-30, -1e-8, -30, -80, -1e4], [1e-3, 1e10, -1e10, 9, -9]]


def unary(name, oracle=None, *more, low=None, high=None, dtypes=INTS_AND_BOOL, **options):
    """`low` and `high` bound the ordinary samples. The others also leave the op's domain."""
    domain = {"low": low, "high": high}
    samples = [
        Sample(floats(3, 5, **domain)),
        Sample(strided(3, 5, **domain)),
        Sample(floats(**domain)),
        Sample(floats(0, 5)),
        *(Sample(values) for values in (special(3, 5), exactly(CORNERS), exactly(EXTREMES))),
    ]
    return Entry(name, [*samples, *more], oracle=oracle, dtypes=dtypes, **options)


def not_a_number(*args, **kwargs):
    return Error(TypeError, floats(3), *args, **kwargs).saying("must be a number")


def in_float(function):
    """For an oracle that treats integers as such, where we promote them."""
    return lambda x, *args: function(x if x.is_floating_point() else x.float(), *args)


def leaky_relu(x, neg_slope=0.01):
    return F.leaky_relu(x, neg_slope)


def isinf(x, detect_positive=True, detect_negative=True):
    return (x.isposinf() & detect_positive) | (x.isneginf() & detect_negative)


def hardsigmoid(x, alpha=1 / 6, beta=0.5):
    return F.hardtanh(x * alpha + beta, 0, 1)


def cast(name, dtype):
    """A float that an integer type cannot hold has no defined value there, so none is tried."""
    samples = [Sample(floats(3, 5, low=-99, high=99)), Sample(ints(3, 5)), Sample(bools(3, 5))]
    samples = [sample.giving(dtype) for sample in (*samples, Sample(floats(0, 5)))]
    return Entry(name, samples, halves=False)


FUNCTIONS = [
    unary("neg", dtypes=INTS, errors=[Error(RuntimeError, bools(3))]),
    unary("abs", dtypes=INTS),
    unary("sign"),
    unary("square"),
    *(unary(name, dtypes=INTS) for name in ("floor", "ceil", "trunc", "round")),
    *(unary(name) for name in ("isnan", "isfinite", "logical_not")),
    unary(
        "isinf",
        isinf,
        Sample(special(3, 5), detect_positive=False),
        Sample(special(3, 5), detect_negative=False),
        errors=[Error(TypeError, floats(3), "yes")],
    ),
    *(
        unary(name, low=0.1, high=4)
        for name in ("sqrt", "rsqrt", "reciprocal", "log", "log2", "log10", "log1p")
    ),
    *(unary(name, low=-0.9, high=0.9) for name in ("asin", "acos", "atanh", "tan")),
    unary("acosh", low=1.1, high=9),
    *(unary(name) for name in ("exp", "exp2", "expm1", "sin", "cos", "atan", "erf")),
    *(unary(name) for name in ("sinh", "cosh", "tanh", "asinh", "sigmoid")),
    unary("relu", dtypes=INTS),
    unary("relu6", F.relu6, dtypes=INTS),
    unary(
        "hardtanh",
        F.hardtanh,
        Sample(floats(3, 5), -0.3, max_val=2),
        dtypes=["int32"],
        errors=[Error(ValueError, floats(3), 2, 1).saying("above"), not_a_number("0")],
    ),
    unary("leaky_relu", leaky_relu, Sample(floats(3, 5), neg_slope=-2), errors=[not_a_number("1")]),
    unary("elu", F.elu, Sample(floats(3, 5), alpha=0.5), errors=[not_a_number(None)]),
    unary("celu", F.celu, Sample(floats(3, 5), 2.5), errors=[Error(ValueError, floats(3), 0)]),
    unary(
        "selu",
        lambda x, alpha=1.67326, gamma=1.0507: gamma * F.elu(x, alpha),
        Sample(floats(3, 5), 2, gamma=3),
        errors=[not_a_number(gamma="1")],
    ),
    unary("logsigmoid", F.logsigmoid),
    unary(
        "hardsigmoid", hardsigmoid, Sample(floats(3, 5), 0.4, 0.3), errors=[not_a_number(beta=[1])]
    ),
    unary("silu", F.silu),
    unary("hardswish", F.hardswish),
    unary(
        "gelu",
        lambda x: F.gelu(x, approximate="tanh"),
        errors=[Error(ValueError, floats(3), "fast").saying("'fast'.*tanh, none")],
    ),
    unary("gelu exact", in_float64(F.gelu), ours=lambda x: x.gelu(approximate="none")),
    unary("quick_gelu", lambda x: x * torch.sigmoid(1.702 * x)),
    unary("mish", F.mish),
    unary(
        "softplus",
        lambda x, beta=1: F.softplus(x, beta, threshold=50),  # its own 20 is too low for float64
        Sample(floats(3, 5), beta=3),
        Sample(floats(3, 5), -0.5),
        errors=[Error(ValueError, floats(3), 0), not_a_number("1")],
    ),
    unary("softsign", in_float(F.softsign)),
]
ENTRIES = [
    *FUNCTIONS,
    *(
        Entry(name, [Sample(strided(3, 5)), Sample(special(3, 5))], oracle=torch.clone, dtypes=INTS)
        for name in ("clone", "contiguous", "contiguous_backward")
    ),
    Entry("detach", [Sample(special(3, 5))]),
    cast("float", "float32"),
    cast("half", "float16"),
    cast("bfloat16", "bfloat16"),
    cast("double", "float64"),
    cast("short", "int16"),
    cast("int", "int32"),
    cast("long", "int64"),
    cast("bool", "bool"),
    Entry(
        "cast",
        [
            Sample(floats(3, 5), "int8"),
            Sample(special(3, 5), "bool"),
            Sample(strided(3, 5, dtype="float32"), "float64"),
            Sample(ints(3, 5, low=-999, high=999), "uint8"),
        ],
        oracle=lambda x, dtype: x.to(getattr(torch, dtype)),
        dtypes=INTS_AND_BOOL,
    ),
    Entry(
        "bitcast",
        [
            Sample(floats(3, 4, dtype="float32"), "int32"),
            Sample(floats(3, 4, dtype="float32").as_view(), "uint8"),
            Sample(exactly([1, -2, math.inf, -0.0], "float32"), "int64").giving("int64"),
            Sample(ints(3, 4, low=0, high=100, dtype="uint8"), "float16"),
            Sample(ints(0, 4), "float32"),
        ],
        oracle=lambda x, dtype: x.detach().contiguous().view(getattr(torch, dtype)),
        errors=[
            Error(RuntimeError, floats(3), "int64").saying(r"\(3,\)"),
            Error(RuntimeError, floats(), "int8"),
            Error(RuntimeError, bools(3), "int8"),
            Error(TypeError, floats(3), "abacus").saying("abacus"),
        ],
    ),
    Entry(
        "spellings of functions",
        [Sample(floats(3, 5))],
        ours=lambda x: [
            *(x.swish(), x.leakyrelu(0.3), x.clip(-0.5, max=0.5), (x > 0).xor(x > 1)),
            *(x.astype("int8"), x.llvm_bf16_cast("bool"), x.expand_dims(1), x.expand_dims(dim=0)),
            Tensor.image_dot(x, x.T),
            x[None, None].image_conv2d(x[None, None, :2], stride=2),
        ],
        oracle=lambda x: [
            *(F.silu(x), F.leaky_relu(x, 0.3), x.clip(-0.5, 0.5), (x > 0) ^ (x > 1)),
            *(x.to(torch.int8), x.bool(), x.unsqueeze(1), x.unsqueeze(0)),
            x @ x.T,
            F.conv2d(x[None, None], x[None, None, :2], stride=2),
        ],
        covers=[
            *("swish", "leakyrelu", "clip", "xor", "astype", "llvm_bf16_cast", "expand_dims"),
            *("image_dot", "image_conv2d"),
        ],
    ),
]
