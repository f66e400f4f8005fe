"""Order statistics, counts, searches, special functions, and PyTorch's spellings."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from optable import (
    INTS,
    INTS_AND_BOOL,
    Entry,
    Error,
    Input,
    Sample,
    bools,
    exactly,
    floats,
    in_float64,
    indices,
    ints,
    special,
    strided,
)

from tinygrad import Tensor

MATRIX, CUBE, ROW = floats(3, 4), floats(2, 3, 4), floats(5)
SHARES, WITH_NAN = floats(3, 4, low=0.05, high=0.95), exactly([[1, math.nan, 3], [2, 0, 5]])
TIES, BAD_AXIS = exactly([1.0, 2.0, 2.0, 4.0]), Error(IndexError, MATRIX, 2)


def rising(*shape):
    return Input(lambda rng: np.sort(rng.standard_normal(shape)), has_gradient=False)


def median(x, *args, **options):
    found = x.median(*args, **options)
    return found if isinstance(found, torch.Tensor) else found.values


def uniform(x):
    """The numbers that our op draws."""
    dtype = "float64" if x.dtype == torch.float64 else "float32"
    return torch.tensor(Tensor.rand(*x.shape, dtype=dtype).numpy())


def gumbel_softmax(x, tau=1, hard=False, dim=-1):
    soft = ((x - (-(-uniform(x)).log1p()).log()) / tau).softmax(dim)
    return (soft == soft.amax(dim, keepdim=True)) + (soft - soft.detach()) if hard else soft


def dropout2d(x, p=0.5):
    with Tensor.train():
        dtype = "float64" if x.dtype == torch.float64 else "float32"
        return x * torch.tensor(Tensor.ones(*x.shape[:-2], 1, 1, dtype=dtype).dropout(p).numpy())


def digamma(x):
    """PyTorch's own gradient has only 9 digits."""
    slope = torch.special.zeta(2, x.detach()).nan_to_num(0, 0, 0)
    return x.detach().digamma() + slope * (x - x.detach()).nan_to_num()


def unary(name, inside, *edges, oracle=None):
    samples = [Sample(inside), Sample(inside.as_view()), Sample(floats(0, 4))]
    samples += [Sample(x).without_gradient() for x in (special(3, 4), exactly(edges))]
    return Entry(name, samples, oracle=in_float64(oracle or getattr(torch, name)))


def over_axes(name, first, *more, **options):
    samples = [Sample(first), Sample(strided(2, 3, 4), (0, 2)), Sample(CUBE, dim=-1), *more]
    return Entry(name, samples, errors=[BAD_AXIS], **options)


def logical(name):
    samples = [Sample(MATRIX, bools(4)), Sample(special(3, 4), ints(3, 1, low=0, high=2))]
    return Entry(name, samples, errors=[Error(RuntimeError, MATRIX, ROW)], dtypes=INTS_AND_BOOL)


ENTRIES = [
    Entry(
        "median",
        [
            Sample(MATRIX).without_gradient(),  # PyTorch shares it among equal elements
            Sample(strided(3, 4), 1, True),
            Sample(CUBE, dim=-2),
            Sample(WITH_NAN, 1).without_gradient(),
            Sample(floats()),
        ],
        oracle=median,
        errors=[BAD_AXIS, Error(RuntimeError, floats(0, 3), 0)],
        dtypes=INTS,
    ),
    Entry(
        "quantile",
        [
            Sample(MATRIX, 0.3),
            Sample(strided(2, 3, 4), floats(2, low=0.1, high=0.9), 1, True),
            *(
                Sample(MATRIX, 0.55, 1, interpolation=how)
                for how in ("lower", "higher", "nearest", "midpoint")
            ),
            Sample(WITH_NAN, 0.5, 1).without_gradient(),
        ],
        errors=[Error(ValueError, MATRIX, 2), Error(ValueError, MATRIX, exactly([-1.0]))],
    ),
    Entry(
        "bincount",
        [
            Sample(indices(9, high=4), minlength=6),
            Sample(indices(5, high=3), ROW.as_constant(), 4),
            Sample(indices(9, high=4)),
            Sample(indices(0, high=4), minlength=2),
        ],
        errors=[Error(RuntimeError, ROW), Error(IndexError, exactly([1, -1], "int32"))],
    ),
    Entry(
        "histc",
        [
            Sample(x.as_constant(), *args)
            for x, *args in [(MATRIX, 4), (special(3, 4), 3, -1, 1), (exactly([2.0, 2.0]), 2)]
        ],
        errors=[Error(ValueError, MATRIX, 0), Error(ValueError, WITH_NAN).saying("finite")],
    ),
    over_axes("count_nonzero", special(3, 4), Sample(bools(3, 4), 0)),
    over_axes("nansum", MATRIX, Sample(WITH_NAN, 1, True), Sample(floats(0, 3), 0)),
    over_axes("nanmean", MATRIX, Sample(WITH_NAN, 1, True)),
    over_axes("amax", MATRIX, Sample(TIES, 0, True), dtypes=INTS),
    over_axes("amin", MATRIX, Sample(TIES, 0, True), dtypes=INTS),
    Entry(
        "nan_to_num",
        [Sample(special(3, 4), 1, 2, 3), Sample(special(3, 4), neginf=0), Sample(MATRIX)],
        errors=[Error(TypeError, MATRIX, "a")],
    ),
    Entry(
        "cov",
        [
            Sample(MATRIX),
            Sample(ROW, correction=0),
            Sample(
                strided(3, 4),
                fweights=indices(4, low=1, high=4),
                aweights=floats(4, low=0.5, high=1),
            ),
        ],
        errors=[Error(RuntimeError, CUBE), Error(RuntimeError, MATRIX, aweights=ROW)],
    ),
    Entry(
        "diff",
        [
            Sample(MATRIX),
            Sample(strided(3, 4), 2, 0, floats(1, 4), floats(2, 4)),
            Sample(MATRIX, 0),
            Sample(MATRIX, 5),
        ],
        errors=[Error(RuntimeError, floats()), Error(RuntimeError, MATRIX, -1)],
        dtypes=INTS_AND_BOOL,
    ),
    Entry(
        "searchsorted",
        [
            Sample(rising(7), MATRIX),
            Sample(rising(3, 5), special(3, 4), right=True),
            *(Sample(TIES, TIES, side=side) for side in ("left", "right")),
            Sample(exactly([3.0, 1.0, 2.0]), ROW, sorter=exactly([1, 2, 0], "int64")).giving(
                "int32"
            ),
            Sample(rising(0), ROW),
        ],
        oracle=torch.searchsorted,
        errors=[Error(RuntimeError, CUBE, MATRIX), Error(ValueError, ROW, ROW, side="up")],
    ),
    Entry(
        "bucketize",
        [Sample(MATRIX, rising(5)), Sample(TIES, TIES, right=True)],
        oracle=torch.bucketize,
        errors=[Error(RuntimeError, ROW, MATRIX)],
    ),
    Entry(
        "isin",
        [
            Sample(ints(3, 4), ints(2, 5)),
            Sample(special(3, 4), special(7), invert=True),
            Sample(ROW, floats(0)),
        ],
        oracle=torch.isin,
    ),
    Entry(
        "unique",
        [
            Sample(MATRIX).without_gradient(),
            Sample(ints(3, 4, low=0, high=5), True, True, True),
            Sample(ints(2, 9, low=0, high=2), return_inverse=True, return_counts=True, dim=1),
            Sample(ints(0), return_counts=True),
        ],
        errors=[Error(IndexError, MATRIX, dim=2)],
        dtypes=INTS_AND_BOOL,
    ),
    Entry(
        "take_along_dim",
        [Sample(MATRIX, indices(1, 2, high=4), 1), Sample(strided(3, 4), indices(2, 2, high=12))],
        errors=[Error(RuntimeError, MATRIX, MATRIX, 0), Error(RuntimeError, MATRIX, ints(2), 0)],
        dtypes=INTS_AND_BOOL,
    ),
    Entry(
        "atan2",
        [
            Sample(MATRIX, strided(3, 4)),
            Sample(special(7, 1), special(7)).without_gradient(),
            Sample(floats(0, 4), floats(4)),
        ],
        errors=[Error(RuntimeError, MATRIX, ROW)],
        dtypes=INTS,
    ),
    Entry(
        "xlogy",
        [Sample(MATRIX, SHARES), Sample(special(7, 1), special(7)).without_gradient()],
        errors=[Error(RuntimeError, MATRIX, ROW)],
    ),
    unary("lgamma", floats(3, 4, low=0.1, high=12), -2.0, -2.5, -0.3, 1e-20, 2.0, 1e20),
    unary("digamma", floats(3, 4, low=0.3, high=12), -2.0, -2.5, -0.3, 1e-20, 1e20, oracle=digamma),
    unary("erfinv", floats(3, 4, low=-0.95, high=0.95), 0.999999, -0.999, 1e-20, 1.5),
    Entry(
        "glu",
        [Sample(MATRIX), Sample(strided(2, 3, 4), 0)],
        oracle=F.glu,
        fixed=[4],
        errors=[Error(RuntimeError, MATRIX, 0).saying("even"), BAD_AXIS],
    ),
    Entry(
        "prelu",
        [Sample(CUBE, floats(3)), Sample(strided(5), floats(1))],
        errors=[Error(RuntimeError, MATRIX, ROW)],
    ),
    Entry(
        "bernoulli",
        [Sample(SHARES).without_gradient(), Sample(exactly([0.0, 1.0])).without_gradient()],
        oracle=lambda x: (uniform(x) < x).to(x.dtype),
        errors=[Error(ValueError, exactly([1.5])), Error(ValueError, exactly([math.nan]))],
    ),
    Entry(
        "gumbel_softmax",
        [
            Sample(MATRIX),
            Sample(strided(3, 4), 0.5, dim=0),
            Sample(exactly([[1.0, 2.0]]), hard=True),
        ],
        oracle=gumbel_softmax,
        errors=[Error(ValueError, MATRIX, 0)],
    ),
    Entry(
        "dropout2d",
        [Sample(floats(2, 4, 2, 3)), Sample(strided(4, 2, 3), 0.25), Sample(CUBE, 1)],
        ours=Tensor.train()(Tensor.dropout2d),
        oracle=dropout2d,
        errors=[Error(RuntimeError, MATRIX), Error(ValueError, CUBE, 2)],
    ),
    Entry(
        "bmm", [Sample(CUBE, strided(2, 4, 3))], errors=[Error(RuntimeError, CUBE, floats(4, 3))]
    ),
    Entry(
        "tile",
        [Sample(MATRIX, (2,)), Sample(ROW, 2, 1), Sample(MATRIX, (0, 1))],
        errors=[Error(RuntimeError, MATRIX, -1)],
    ),
    Entry(
        "movedim",
        [Sample(CUBE, 0, -1), Sample(CUBE, (2, 0), (0, 1))],
        errors=[Error(IndexError, MATRIX, 2, 0), Error(RuntimeError, CUBE, (0, 1), 0)],
    ),
    Entry(
        "mT",
        [Sample(CUBE)],
        ours=lambda x: x.mT,
        oracle=lambda x: x.mT,
        errors=[Error(RuntimeError, ROW)],
    ),
    Entry("expand_as", [Sample(floats(3, 1), CUBE)], errors=[Error(TypeError, ROW, (5,))]),
    Entry("type_as", [Sample(MATRIX, ints(2))], errors=[Error(TypeError, ROW, "int32")]),
    logical("logical_and"),
    logical("logical_or"),
    Entry(
        "copy_",
        [Sample(MATRIX, floats(4)), Sample(ints(5), ROW)],
        ours=lambda x, y: x.clone().copy_(y),
        oracle=lambda x, y: x.clone().copy_(y),
        errors=[Error(RuntimeError, MATRIX, ROW)],
    ),
    Entry("new_zeros", [Sample(MATRIX, 2, 3), Sample(ints(2), (4,))], dtypes=INTS_AND_BOOL),
    Entry("const_like", [Sample(MATRIX, 3)], oracle=torch.full_like, dtypes=INTS),
]
