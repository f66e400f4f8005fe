"""Losses."""

import math

import torch
import torch.nn.functional as F
from optable import Entry, Error, Sample, bools, exactly, floats, indices, positions, strided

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


ENTRIES = [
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
