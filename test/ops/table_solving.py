"""Linear systems, functions of matrices, the other products, and Fourier transforms."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from optable import INTS, Entry, Error, Input, Sample, exactly, floats, strided

from tinygrad import Tensor
from tinygrad.errors import LinAlgError

MATRIX, SQUARE, TALL, CUBE = floats(3, 4), floats(3, 3), floats(4, 3), floats(2, 3, 4)
NOT_SQUARE = [Error(RuntimeError, MATRIX).saying("square"), Error(RuntimeError, floats(3))]
SINGULAR = exactly([[1.0, 2.0], [2.0, 4.0]])


def regular(*shape):
    """Far from singular, with the largest elements off the diagonal, so that rows must swap."""
    return Input(lambda rng: rng.uniform(-1, 1, shape) + 4 * np.roll(np.eye(shape[-1]), 1, 0))


def dominant(*shape):
    return Input(lambda rng: rng.uniform(-1, 1, shape) + 4 * np.eye(shape[-1]))


def of_symmetric(function):
    """PyTorch's gradients are for a matrix that stays symmetric."""
    return lambda x, *args, **options: function((x + x.mT) / 2, *args, **options)


def signless(values, vectors):
    return values, vectors * vectors[..., :1, :]


def on_squares(name, *more, errors=()):
    samples = [Sample(regular(2, 3, 3)), Sample(regular(4, 4).as_view()), Sample(regular(1, 1))]
    samples += [Sample(regular(0, 3, 3)), *more]
    return Entry(name, samples, oracle=getattr(torch.linalg, name), errors=[*NOT_SQUARE, *errors])


def fourier(name, *tail):
    def oracle(x, *args, **options):
        given = torch.view_as_complex(x.contiguous()) if tail else x
        y = getattr(torch.fft, name)(given, *args, **options)
        return torch.view_as_real(y) if y.is_complex() else y

    samples = [
        Sample(floats(3, 8, *tail)),
        Sample(strided(7, 3, *tail), dim=0, norm="ortho"),
        Sample(floats(2, 5, *tail), 36, norm="forward"),
        Sample(floats(6, *tail), 3),
    ]
    errors = [
        Error(RuntimeError, floats(4, *tail), 0),
        Error(IndexError, floats(4, *tail), dim=1),
        Error(ValueError, floats(4, *tail), norm="both"),
        *[Error(RuntimeError, MATRIX).saying("last axis of 2")] * len(tail),
    ]
    return Entry(name, samples, oracle=oracle, errors=errors, fixed=tail)


def stft(x, *args, **options):
    return torch.view_as_real(torch.stft(x, *args, **options, return_complex=True))


def norm(x, *args, **options):
    return (torch.linalg.norm if "ord" in options else torch.norm)(x, *args, **options)


def lstsq(a, b):
    return torch.linalg.lstsq(a, b, driver="gelsd").solution


WINDOW = floats(6, low=0.5, high=1)

ENTRIES = [
    Entry(
        "cholesky",
        [
            Sample(dominant(2, 3, 3)),
            Sample(dominant(4, 4).as_view(), upper=True),
            Sample(dominant(1, 1)),
            Sample(dominant(0, 3, 3)),
        ],
        ours=of_symmetric(Tensor.cholesky),
        oracle=of_symmetric(torch.linalg.cholesky),
        errors=[Error(LinAlgError, SINGULAR).saying("not positive definite")],
    ),
    Entry(
        "solve",
        [
            Sample(regular(2, 3, 3), MATRIX),
            Sample(regular(3, 3).as_view(), floats(3)),
            Sample(regular(2, 3, 3), floats(2, 3)),
            Sample(regular(3, 3), floats(2, 4, 3), left=False),
            Sample(regular(3, 3), floats(3, 0)),
        ],
        oracle=torch.linalg.solve,
        errors=[
            Error(RuntimeError, MATRIX, MATRIX).saying("square"),
            Error(RuntimeError, SQUARE, TALL).saying("rows"),
            Error(RuntimeError, floats(2, 3, 3), floats(4, 3, 1)).saying("broadcast"),
            Error(LinAlgError, SINGULAR, floats(2)).saying("singular"),
        ],
    ),
    Entry(
        "solve_triangular",
        [
            Sample(dominant(2, 3, 3), MATRIX, upper=False),
            Sample(dominant(3, 3).as_view(), CUBE, upper=True),
            Sample(SQUARE, TALL, upper=True, left=False, unitriangular=True),
        ],
        oracle=torch.linalg.solve_triangular,
        errors=[
            Error(RuntimeError, SQUARE, TALL, upper=True),
            Error(LinAlgError, exactly([[1.0, 2.0], [3.0, 0.0]]), floats(2, 1), upper=True),
        ],
    ),
    on_squares("inv", errors=[Error(LinAlgError, SINGULAR).saying("singular")]),
    on_squares("det", Sample(SINGULAR).without_gradient(), Sample(floats(0, 0))),
    on_squares("slogdet", Sample(SINGULAR).without_gradient()),
    Entry(
        "matrix_exp",
        [
            Sample(floats(2, 3, 3)),
            Sample(strided(4, 4)),
            Sample(floats(1, 1)),
            Sample(floats(0, 0)),
        ],
        oracle=torch.linalg.matrix_exp,
        errors=NOT_SQUARE,
    ),
    Entry(
        "eigh",
        [Sample(floats(2, 3, 3)), Sample(strided(4, 4), "U"), Sample(floats(1, 1))],
        ours=lambda x, *args: signless(*of_symmetric(Tensor.eigh)(x, *args)),
        oracle=lambda x, *args: signless(*of_symmetric(torch.linalg.eigh)(x, *args)),
        errors=[Error(ValueError, SQUARE, "X")],
        halves=False,  # the symmetric matrix is rounded again
    ),
    Entry(
        "pinv",
        [
            Sample(floats(2, 4, 2)),
            Sample(strided(2, 4)),
            Sample(SINGULAR, rtol=1e-3),
            Sample(exactly([[2.0, 0.0], [0.0, 0.1]]), atol=0.5),
        ],
        oracle=torch.linalg.pinv,
        errors=[Error(RuntimeError, floats(3)), Error(ValueError, MATRIX, -1)],
    ),
    Entry(
        "lstsq",
        [Sample(floats(2, 5, 2), floats(2, 5, 3)), Sample(strided(2, 4), floats(2))],
        ours=lambda a, b: a.lstsq(b).solution,
        oracle=lstsq,
        errors=[Error(RuntimeError, MATRIX, TALL).saying("rows")],
    ),
    Entry(
        "norm",
        [
            Sample(MATRIX),
            *(Sample(strided(3, 4), p, 1, True) for p in (0, 1, 3, math.inf, -math.inf)),
            *(Sample(CUBE, ord=p, dim=(2, 1)) for p in (1, -1, 2, -2, math.inf, "fro", "nuc")),
            Sample(exactly([0.0, 0.0])),
            Sample(floats(0, 4)),
        ],
        oracle=norm,
        errors=[Error(IndexError, MATRIX, 2, 2), Error(ValueError, MATRIX, ord=3)],
    ),
    Entry(
        "cdist",
        [Sample(CUBE, floats(5, 4)), Sample(strided(3, 4), floats(2, 4), 1.0)],
        oracle=torch.cdist,
        errors=[Error(RuntimeError, MATRIX, TALL), Error(ValueError, MATRIX, MATRIX, -1)],
    ),
    Entry(
        "cosine_similarity",
        [Sample(MATRIX, MATRIX), Sample(CUBE, floats(3, 1), dim=-1)],
        oracle=F.cosine_similarity,
        errors=[Error(RuntimeError, MATRIX, TALL), Error(IndexError, floats(3), floats(3))],
    ),
    Entry(
        "outer",
        [Sample(floats(3), strided(4)), Sample(floats(0), floats(4))],
        errors=[Error(RuntimeError, MATRIX, floats(3))],
        dtypes=INTS,
    ),
    Entry("kron", [Sample(MATRIX, floats(2, 2)), Sample(floats(3), CUBE)], dtypes=INTS),
    Entry(
        "trace",
        [Sample(MATRIX), Sample(strided(4, 3)), Sample(floats(0, 3))],
        errors=[Error(RuntimeError, floats(3))],
    ),
    Entry(
        "cross",
        [Sample(TALL, TALL), Sample(strided(3, 4), floats(3, 1), dim=0)],
        oracle=torch.linalg.cross,
        fixed=[3],
        errors=[Error(RuntimeError, MATRIX, MATRIX).saying("size of 3")],
        dtypes=["int32"],
        halves=False,  # two rounded products cancel
    ),
    Entry(
        "tensordot",
        [
            Sample(CUBE, floats(3, 4, 2)),
            Sample(CUBE, strided(4, 2), ([0, -1], [1, 0])),
            Sample(floats(3), MATRIX, 0),
        ],
        oracle=torch.tensordot,
        errors=[Error(RuntimeError, MATRIX, TALL), Error(RuntimeError, MATRIX, TALL, 3)],
    ),
    fourier("fft", 2),
    fourier("ifft", 2),
    fourier("rfft"),
    fourier("irfft", 2),
    Entry(
        "hann_window",
        [Sample(6), Sample(5, False), Sample(1), Sample(0)],
        oracle=torch.hann_window,
        errors=[Error(RuntimeError, -1), Error(TypeError, 2.5)],
    ),
    Entry(
        "stft",
        [
            Sample(floats(2, 20), 8),
            Sample(strided(21), 8, 3, 6, WINDOW, pad_mode="constant", normalized=True),
            Sample(floats(20), 7, 5, center=False, onesided=False),
        ],
        oracle=stft,
        errors=[
            Error(RuntimeError, floats(3), 8).saying("5 samples"),
            Error(RuntimeError, floats(20), 8, window=WINDOW).saying("window of 8"),
            Error(RuntimeError, floats(20), 8, 0).saying("hop"),
        ],
    ),
    Entry(
        "istft",
        [
            Sample(floats(2, 5, 6, 2), 8),
            Sample(floats(4, 5, 2), 7, 3, 6, WINDOW, normalized=True, length=11),
            Sample(floats(5, 3, 2), 8, 4, center=False),
        ],
        oracle=lambda x, *args, **options: torch.istft(torch.view_as_complex(x), *args, **options),
        fixed=[2, 5],
        errors=[
            Error(RuntimeError, floats(4, 6, 2), 8).saying("shape"),
            Error(ValueError, floats(5, 6, 2), 8, 8, 6).saying("uncovered"),
        ],
    ),
]
