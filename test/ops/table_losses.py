"""Losses."""

import math

import torch
import torch.nn.functional as F
from optable import Entry, Error, Sample, bools, exactly, floats, indices, positions, strided

from tinygrad import Tensor

CHANCES = floats(3, 5, low=0.05, high=0.95)
LABELS = indices(3, high=5)
FAR = exactly([[0, 1e4, -1e4, 50, -50]] * 3)
BAD_REDUCTION = "'max'.*mean, sum, none"
BAD_TARGETS = [
    Error(ValueError, CHANCES, CHANCES, "max").saying(BAD_REDUCTION),
    Error(RuntimeError, floats(3, 1), floats(3)).saying(r"\(3,\), not \(3, 1\)"),
    Error(TypeError, CHANCES, "yes"),
]
BAD_LABELS = [
    Error(ValueError, floats(3, 5), LABELS, reduction="max").saying(BAD_REDUCTION),
    Error(RuntimeError, floats(3, 5), indices(4, high=5)).saying(r"\(3,\), not \(4,\)"),
    Error(RuntimeError, floats(3, 5), floats(3)).saying("integers"),
    Error(RuntimeError, floats(), positions(0)).saying("classes"),
    Error(TypeError, floats(3, 5), LABELS, ignore_index=0.5).saying("ignore_index"),
]
BAD_SMOOTHING = Error(ValueError, floats(3, 5), LABELS, label_smoothing=2).saying("0 to 1")


def binary_crossentropy(x, y, reduction="mean"):
    return F.binary_cross_entropy(x, y.to(x.dtype).expand_as(x), reduction=reduction)


def binary_crossentropy_logits(x, y, reduction="mean", pos_weight=None):
    weight = None if pos_weight is None else torch.as_tensor(pos_weight, dtype=x.dtype)
    target = y.to(x.dtype).expand_as(x)
    return F.binary_cross_entropy_with_logits(x, target, reduction=reduction, pos_weight=weight)


def sparse_categorical_crossentropy(x, y, ignore_index=-1, **options):
    return F.cross_entropy(
        x.movedim(-1, min(1, x.ndim - 1)), y, ignore_index=ignore_index, **options
    )


def with_labels(*more):
    return [
        Sample(floats(3, 5), LABELS),
        Sample(strided(3, 5), positions([4, 0, 2]), ignore_index=0, reduction="none"),
        Sample(FAR, positions([2, 1, 4]), reduction="sum"),
        Sample(exactly([[0, -math.inf, 1, 2, 3]] * 3), positions([0, 2, 1]), ignore_index=1),
        Sample(floats(5), positions(3)),
        Sample(floats(0, 5), indices(0, high=5)),
        *more,
    ]


def by_gaps(name, *more):
    samples = [Sample(floats(3, 5), CHANCES), Sample(strided(3, 5), floats(5), reduction="none")]
    return Entry(name, [*samples, *more], oracle=getattr(F, name), errors=BAD_TARGETS)


def ctc(function):
    """PyTorch's gradient holds only through a softmax."""
    return lambda x, *args, **options: function(x.log_softmax(-1), *args, **options)


STEPS, WEIGHTS = floats(6, 2, 4), floats(5, low=1, high=3).as_constant()
SPOKEN = positions([[1, 1, 2], [3, 2, 0]]), positions([6, 4]), positions([3, 2])

ENTRIES = [
    by_gaps("mse_loss"),
    by_gaps("l1_loss"),
    by_gaps("smooth_l1_loss", *(Sample(floats(3, 5), CHANCES, beta=x) for x in (0, 0.3))),
    Entry(
        "kl_div",
        [
            Sample(floats(3, 5), CHANCES, reduction="batchmean"),
            Sample(strided(3, 5), floats(3, 5), log_target=True),
            Sample(floats(2), exactly([0.0, 1.0]).as_constant(), reduction="none"),
        ],
        oracle=F.kl_div,
        errors=[Error(ValueError, CHANCES, CHANCES, "max")],
    ),
    Entry(
        "ctc_loss",
        [
            Sample(STEPS, *SPOKEN),
            Sample(STEPS, positions([0, 1, 2, 2]), positions([5, 6]), positions([1, 3]), 3, "none"),
            Sample(STEPS, SPOKEN[0], positions([3, 4]), positions([3, 0]), 0, "sum", True),
            Sample(floats(6, 4), positions([1, 2]), positions(5), positions(2)),
        ],
        ours=ctc(Tensor.ctc_loss),
        oracle=ctc(F.ctc_loss),
        errors=[
            Error(ValueError, STEPS, SPOKEN[0], positions([7, 4]), SPOKEN[2]).saying("too long"),
            Error(IndexError, floats(6, 2, 3), *SPOKEN),
            Error(RuntimeError, floats(6, 3, 4), *SPOKEN),
        ],
    ),
    Entry(
        "binary_crossentropy",
        [
            Sample(CHANCES, CHANCES),
            Sample(CHANCES.as_view(), bools(3, 5), "sum"),
            Sample(CHANCES, floats(5, low=0, high=1), reduction="none"),
            Sample(
                exactly([0, 1, 0, 1, 1e-30], "float32"), exactly([0, 1, 1, 0, 1], "int32"), "none"
            ),
            Sample(floats(low=0.1, high=0.9), floats(low=0, high=1)),
            Sample(floats(0, 5), floats(0, 5)),
        ],
        oracle=binary_crossentropy,
        errors=BAD_TARGETS,
    ),
    Entry(
        "binary_crossentropy_logits",
        [
            Sample(floats(3, 5), CHANCES),
            Sample(strided(3, 5), bools(3, 5), "sum", floats(5, low=1, high=3).as_constant()),
            Sample(FAR, CHANCES, "none", pos_weight=2.5),
            Sample(floats(), floats(low=0, high=1)),
            Sample(floats(0, 5), floats(0, 5)),
        ],
        oracle=binary_crossentropy_logits,
        errors=[*BAD_TARGETS, Error(RuntimeError, CHANCES, CHANCES, pos_weight=floats(4))],
    ),
    Entry(
        "cross_entropy",
        with_labels(
            Sample(floats(3, 5), positions([1, -100, 3]), label_smoothing=0.2),
            Sample(floats(2, 3, 2), indices(2, 2, high=3), reduction="none"),
            Sample(floats(3, 5), CHANCES, label_smoothing=0.1),
            Sample(floats(3, 5), positions([1, -100, 3]), weight=WEIGHTS),
            Sample(floats(3, 5), LABELS, weight=WEIGHTS, label_smoothing=0.2),
            Sample(floats(3, 5), CHANCES, weight=WEIGHTS, label_smoothing=0.1),
        ),
        oracle=F.cross_entropy,
        errors=[*BAD_LABELS, BAD_SMOOTHING],
        dtypes=["int32"],
    ),
    Entry(
        "sparse_categorical_crossentropy",
        with_labels(Sample(floats(2, 2, 3), positions([[0, -1], [2, 1]]), label_smoothing=0.2)),
        oracle=sparse_categorical_crossentropy,
        errors=[*BAD_LABELS, BAD_SMOOTHING],
    ),
    Entry(
        "nll_loss",
        with_labels(
            Sample(floats(3, 5), LABELS, floats(5, low=1, high=3).as_constant()),
            Sample(
                floats(2, 3, 2),
                positions([[0, 7], [2, 1]]),
                weight=floats(3, low=1, high=3).as_constant(),
                ignore_index=7,
                reduction="none",
            ),
        ),
        oracle=F.nll_loss,
        errors=[*BAD_LABELS, Error(RuntimeError, floats(3, 5), LABELS, floats(4)).saying("weight")],
    ),
]
