"""Convolution, pooling, resizing and normalisation, in one to three spatial axes."""

import math

import torch
import torch.nn.functional as F
from optable import INTS, Entry, Error, Sample, exactly, floats, indices, special, strided

from tinygrad import Tensor

LINE, IMAGE, VOLUME = floats(2, 2, 7), floats(2, 4, 5, 6), floats(1, 2, 4, 3, 5)
MATRIX = floats(3, 4)


def in_rank(name, rank):
    return getattr(F, f"{name}{rank}d")


def widened(x):
    return x if x.is_floating_point() else x.long()


def conv(x, w, bias=None, groups=1, stride=1, dilation=1, padding=0):
    rank = w.ndim - 2
    if not isinstance(padding, int) and len(padding) == 2 * rank:
        x, padding = F.pad(x, padding), 0
    return in_rank("conv", rank)(widened(x), widened(w), bias, stride, padding, dilation, groups)


def conv_transpose(x, w, bias=None, padding=0, **options):
    rank, crop = w.ndim - 2, []
    if not isinstance(padding, int) and len(padding) == 2 * rank:
        crop, padding = [-amount for amount in padding], 0
    function = in_rank("conv_transpose", rank)
    return F.pad(function(widened(x), widened(w), bias, padding=padding, **options), crop)


def pool(name):
    def oracle(x, kernel_size=(2, 2), **options):
        rank = 2 if isinstance(kernel_size, int) else len(kernel_size)
        if name == "avg_pool":
            x = x * 1.0
        return in_rank(name, rank)(x, kernel_size, **options)

    return oracle


def unpooled(x, kernel_size, output_size=None, **options):
    if not isinstance(x, Tensor):
        rank = len(kernel_size)
        best, places = in_rank("max_pool", rank)(x, kernel_size, return_indices=True, **options)
        unpool = in_rank("max_unpool", rank)
        return unpool(best, places, kernel_size, output_size=output_size, **options)
    best, places = x.max_pool2d(kernel_size, return_indices=True, **options)
    return best.max_unpool2d(places, kernel_size, output_size=output_size, **options)


def interpolate(x, size, mode="linear", align_corners=False):
    sizes = [size] * (x.ndim - 2) if isinstance(size, int) else size
    lead, image = x.shape[: -len(sizes)], x.shape[-len(sizes) :]
    x = x.reshape(math.prod(lead), 1, *image)
    if mode == "linear":
        name = ["linear", "bilinear", "trilinear"][len(sizes) - 1]
        result = F.interpolate(x * 1.0, sizes, mode=name, align_corners=align_corners)
        result = result.round().byte() if x.dtype == torch.uint8 else result
    else:
        result = F.interpolate(x, sizes, mode=mode)
    return result.reshape(*lead, *sizes)


def nearest(mode):
    return Entry(
        f"interpolate {mode}",
        [
            Sample(IMAGE, (7, 4), mode),
            Sample(special(2, 7), (21,), mode),
            Sample(strided(1, 2, 4, 3, 5), (2, 3, 8), mode),
            Sample(floats(26), (22,), mode).without_gradient(),  # float32 rounds across a border
        ],
        oracle=interpolate,
        errors=[Error(ValueError, IMAGE, (2, 2), mode, True)],
        dtypes=["uint8"],
    )


def layernorm(x, axis=-1, eps=1e-5):
    axes = [axis] if isinstance(axis, int) else list(axis)
    last = list(range(-len(axes), 0))
    moved = x.movedim(axes, last)
    return F.layer_norm(moved, moved.shape[-len(axes) :], eps=eps).movedim(last, axes)


def batchnorm(x, weight, bias, mean, invstd, axis=1):
    result = (x.movedim(axis, -1) - mean) * invstd
    return (result if weight is None else result * weight + bias).movedim(-1, axis)


def pooling_errors():
    return [
        Error(RuntimeError, IMAGE, 6).saying("does not fit"),
        Error(RuntimeError, floats(4)),
        Error(RuntimeError, IMAGE, 0),
        Error(RuntimeError, IMAGE, ()),
        Error(RuntimeError, IMAGE, 2, stride=0),
        Error(RuntimeError, IMAGE, 2, padding=(1, 1, 1)),
        Error(TypeError, IMAGE, 2.0),
        Error(TypeError, IMAGE, ceil_mode="no"),
    ]


ENTRIES = [
    Entry(
        "conv2d",
        [
            Sample(IMAGE, floats(3, 4, 2, 3), padding=1),
            Sample(strided(2, 4, 5, 6), floats(4, 2, 2, 2), floats(4), 2, (2, 1), (1, 2), (1, 0)),
            Sample(special(2, 7), floats(2, 1, 3), groups=2, padding=(2, -1)).without_gradient(),
            Sample(LINE, floats(3, 2, 2), stride=3, dilation=2, padding=(-1, 3)),
            Sample(VOLUME, floats(2, 2, 2, 1, 3), stride=(1, 2, 2), padding=(1, 0, 0, 0, 0, 1)),
            Sample(floats(0, 2, 7), floats(3, 2, 2)),
        ],
        oracle=conv,
        errors=[
            Error(RuntimeError, IMAGE, floats(3, 2, 2, 2)).saying("2 channels, not 4"),
            Error(RuntimeError, IMAGE, floats(3, 2, 2, 2), groups=2).saying("2 groups"),
            Error(RuntimeError, IMAGE, floats(3, 4, 6, 2)).saying("does not fit"),
            Error(RuntimeError, IMAGE, floats(3, 4, 2, 2), floats(4)).saying("bias"),
            Error(RuntimeError, IMAGE, floats(3, 4, 2, 2), groups=0),
            Error(RuntimeError, IMAGE, floats(3, 4, 2, 2), dilation=(1, 1, 1)),
            Error(RuntimeError, IMAGE, MATRIX),
            Error(TypeError, IMAGE, floats(3, 4, 2, 2), padding="same").saying("same"),
        ],
        dtypes=INTS,
    ),
    Entry(
        "conv_transpose2d",
        [
            Sample(IMAGE, floats(4, 3, 2, 3), stride=2, padding=1, output_padding=(0, 1)),
            Sample(strided(2, 4, 5, 6), floats(4, 1, 2, 2), floats(2), groups=2, padding=(2, 0)),
            Sample(floats(2, 7), floats(2, 3, 2), stride=3, dilation=2, output_padding=2),
            Sample(LINE, floats(2, 3, 2), dilation=2, output_padding=1),
            Sample(LINE, floats(2, 3, 2), stride=3, padding=(3, -2)),
            Sample(VOLUME, floats(2, 2, 2, 1, 3), stride=(1, 2, 2), padding=(1, 0, 1)),
            Sample(floats(0, 2, 7), floats(2, 3, 2)),
        ],
        oracle=conv_transpose,
        errors=[
            Error(RuntimeError, IMAGE, floats(3, 4, 2, 2)).saying("3 channels, not 4"),
            Error(RuntimeError, IMAGE, floats(4, 3, 2, 2), floats(4)).saying("bias"),
            Error(RuntimeError, IMAGE, floats(4, 3, 2, 2), output_padding=1).saying("stride"),
            Error(RuntimeError, IMAGE, floats(4, 3, 2, 2), padding=3).saying("size"),
        ],
        dtypes=INTS,
    ),
    Entry(
        "max_pool2d",
        [
            Sample(IMAGE, return_indices=True),
            Sample(strided(2, 4, 5, 6), 3, stride=2, padding=1, ceil_mode=True),
            Sample(LINE, (2,), stride=1, dilation=2, padding=1, return_indices=True),
            Sample(VOLUME, (2, 1, 3), padding=(1, 0, 0), ceil_mode=True, return_indices=True),
            Sample(special(1, 5, 6), return_indices=True),
            Sample(exactly([[[0.0, 0.0], [0.0, 0.0]]]), stride=1, padding=1, return_indices=True),
            Sample(exactly([[[0, 0]]], "uint8"), (1, 2), padding=(0, 1), return_indices=True),
            Sample(floats(0, 2, 4, 4)),
        ],
        oracle=pool("max_pool"),
        errors=pooling_errors(),
        dtypes=INTS,
    ),
    Entry(
        "max_unpool2d",
        [
            Sample(IMAGE, (2, 2), (2, 4, 5, 6)),
            Sample(LINE, (3,), stride=3, padding=1),
            Sample(VOLUME, (2, 1, 2), (4, 3, 5)),
            Sample(special(1, 5, 6), (2, 2)),
        ],
        ours=unpooled,
        oracle=unpooled,
    ),
    Entry(
        "max_unpool2d indices",
        [Sample(floats(1, 1, 1, 2), exactly([[[[5, 2]]]], "int64"), 2)],
        oracle=F.max_unpool2d,
        errors=[
            Error(RuntimeError, MATRIX, MATRIX).saying("integers"),
            Error(RuntimeError, MATRIX, indices(3, 3, high=4)).saying("do not fit"),
            Error(RuntimeError, MATRIX, indices(3, 4, high=4), output_size=(6, 10)),
            Error(RuntimeError, MATRIX, indices(3, 4, high=4), output_size=(1, 6, 8)),
        ],
    ),
    Entry(
        "avg_pool2d",
        [
            Sample(IMAGE),
            Sample(strided(2, 4, 5, 6), 3, stride=2, padding=1, ceil_mode=True),
            Sample(LINE, (4,), stride=3, padding=2, ceil_mode=True, count_include_pad=False),
            Sample(VOLUME, (2, 1, 3), stride=1, padding=(1, 0, 1)),
            Sample(special(1, 5, 6)),
            Sample(floats(0, 2, 4, 4)),
        ],
        oracle=pool("avg_pool"),
        errors=pooling_errors(),
        dtypes=INTS,
    ),
    Entry(
        "interpolate",
        [
            Sample(IMAGE, (7, 4)),
            Sample(strided(2, 4, 5, 6), (1, 9), align_corners=True),
            Sample(LINE, 3),
            Sample(VOLUME, (2, 3, 8)),
            Sample(floats(1), (3,)),
            Sample(floats(0, 2, 7), (3,)),
        ],
        oracle=interpolate,
        errors=[
            Error(ValueError, IMAGE, (2, 2), "cubic").saying("nearest-exact"),
            Error(RuntimeError, IMAGE, (2, 0)),
            Error(RuntimeError, MATRIX, (2, 2, 2)),
            Error(RuntimeError, floats(0), (2,)),
            Error(TypeError, IMAGE, (2.0, 2)),
        ],
        dtypes=INTS,
    ),
    nearest("nearest"),
    nearest("nearest-exact"),
    Entry(
        "layernorm",
        [
            Sample(MATRIX),
            Sample(strided(2, 3, 4), (0, 1), eps=0.1),
            Sample(special(9, 4)),
            Sample(floats(0, 4)),
        ],
        oracle=layernorm,
        errors=[Error(IndexError, MATRIX, 2), Error(TypeError, MATRIX, eps=None)],
        dtypes=INTS,
    ),
    Entry(
        "rms_norm",
        [
            Sample(MATRIX, floats(4)),
            Sample(strided(2, 3, 4), eps=0.1),
            Sample(special(9, 4)),
            Sample(exactly([0.0, 0.0])),
            Sample(floats(0, 4)),
        ],
        oracle=lambda x, weight=None, eps=1e-6: F.rms_norm(x, x.shape[-1:], weight, eps),
        errors=[Error(RuntimeError, MATRIX, floats(3)), Error(TypeError, MATRIX, eps="small")],
        dtypes=INTS,
    ),
    Entry(
        "batchnorm",
        [
            Sample(floats(2, 3, 4), *[floats(3)] * 4),
            Sample(strided(3, 4), None, None, floats(4), floats(4), axis=-1),
        ],
        oracle=batchnorm,
        errors=[
            Error(RuntimeError, MATRIX, None, None, floats(3), floats(4)),
            Error(IndexError, floats(4), None, None, floats(4), floats(4)),
        ],
    ),
    Entry(
        "sequential",
        [Sample(MATRIX, [lambda x: x.relu(), lambda x: x.sum(0)]), Sample(MATRIX, [])],
        oracle=lambda x, layers: layers[1](layers[0](x)) if layers else x,
        errors=[
            Error(TypeError, MATRIX, [abs, 3]).saying("layer 1"),
            Error(TypeError, MATRIX, abs),
        ],
    ),
]
