"""Views, padding, diagonals, joining and repeating."""

import math

import torch
import torch.nn.functional as F
from optable import INTS_AND_BOOL, Entry, Error, Sample, floats, ints, positions, special, strided

from tinygrad import Tensor

MATRIX, CUBE, EMPTY, SCALAR = floats(3, 4), floats(2, 3, 4), floats(0, 4), floats()


def entry(name, samples, **options):
    return Entry(name, samples, dtypes=INTS_AND_BOOL, **options)


def kept(x, sizes):
    return [x.shape[axis] if size is None else size for axis, size in enumerate(sizes)]


def flat_padding(padding):
    if all(isinstance(amount, int) for amount in padding):
        return padding
    return [amount for pair in reversed(padding) for amount in pair or (0, 0)]


def pad(x, padding, mode="constant", value=0):
    """PyTorch pads in its other modes only behind a channel axis."""
    if mode == "constant":
        return F.pad(x, flat_padding(padding), value=value)
    amounts = list(flat_padding(padding))
    amounts += [0] * (2 * x.ndim - len(amounts))
    return F.pad(x[None].double(), amounts, mode)[0].to(x.dtype)


def pad_to(x, *sizes, value=0):
    return pad(x, [(0, n - m) for m, n in zip(x.shape, kept(x, sizes), strict=True)], value=value)


def pad_mode(mode, too_much):
    return entry(
        f"pad {mode}",
        [
            Sample(MATRIX, (2, 3, 0, 1), mode),
            Sample(strided(2, 3, 4), ((1, 0), None, (1, 1)), mode=mode),
            Sample(special(7), (-2, 4), mode),
            Sample(floats(7), (3, -1), mode),
        ],
        oracle=pad,
        errors=[too_much.saying("too short"), Error(ValueError, MATRIX, (1, 1), mode, 2.0)],
    )


def joined(function):
    def oracle(*tensors, dim=0):
        is_list = isinstance(tensors[0], list)
        return function(*tensors) if is_list else function(tensors, dim)

    return oracle


REARRANGED = {
    "a b c -> c a b": lambda x: x.permute(2, 0, 1),
    "a b (h d) -> (a h) d b": lambda x: x.reshape(2, 3, 2, 2).permute(0, 2, 3, 1).reshape(4, 2, 3),
    "... c -> c (...)": lambda x: x.reshape(-1, x.shape[-1]).T,
    "a … -> 1 … () a": lambda x: x.permute(1, 2, 0)[None, :, :, None],
    "1 (a 1) -> a": lambda x: x[0],
    " -> 1": lambda x: x[None],
}

ENTRIES = [
    entry(
        "reshape",
        [
            Sample(CUBE, 4, -1),
            Sample(strided(2, 3, 4), None, 2, 6),
            Sample(SCALAR, 1, 1),
            Sample(EMPTY, 2, -1),
        ],
        oracle=lambda x, *sizes: x.reshape(kept(x, sizes)),
        errors=[
            Error(RuntimeError, MATRIX, 5, -1),
            Error(RuntimeError, MATRIX, -1, -1),
            Error(RuntimeError, MATRIX, -3, -4),
            Error(RuntimeError, EMPTY, 0, -1),
            Error(RuntimeError, MATRIX, 3, 4, None).saying("None"),
            Error(TypeError, MATRIX, 3.0, 4),
        ],
    ),
    entry("view", [Sample(CUBE, (4, -1))], errors=[Error(RuntimeError, MATRIX, 5)]),
    entry(
        "expand",
        [
            Sample(floats(3, 1), 2, -1, 4),
            Sample(strided(3, 1), 2, None, 4),
            Sample(SCALAR, 3),
            Sample(floats(3, 1), 3, 0),
        ],
        oracle=lambda x, *sizes: x.expand([-1 if n is None else n for n in sizes]),
        errors=[Error(RuntimeError, MATRIX, s) for s in ((3, 5), (4,), (), (-1, 3, 4))],
    ),
    entry(
        "permute",
        [Sample(CUBE, 2, 0, -2), Sample(SCALAR, ()), Sample(EMPTY, (1, 0))],
        errors=[Error(RuntimeError, MATRIX, 0), Error(IndexError, MATRIX, 0, 2)],
    ),
    entry(
        "transpose",
        [Sample(CUBE, -1, 1), Sample(MATRIX), Sample(CUBE, 2, 0, 1), Sample(SCALAR, 0, 0)],
        oracle=lambda x, *a: x.permute(a) if len(a) > 2 else x.transpose(*a or (0, 1)),
        errors=[Error(IndexError, MATRIX, 0, 2), Error(RuntimeError, CUBE, 0, 1, 1)],
    ),
    entry("t", [Sample(MATRIX), Sample(floats(3)), Sample(SCALAR)]),
    entry(
        "T", [Sample(MATRIX), Sample(CUBE)], ours=lambda x: x.T, oracle=lambda x: x.swapaxes(0, 1)
    ),
    entry(
        "flip",
        [Sample(MATRIX, 1), Sample(strided(2, 3, 4), (0, -1)), Sample(SCALAR, 0), Sample(EMPTY, 0)],
        errors=[Error(RuntimeError, MATRIX, (1, -1)), Error(IndexError, MATRIX, 2)],
    ),
    entry(
        "squeeze",
        [Sample(floats(1, 3, 1), *dim) for dim in ([], [-1], [1], [(0, 1)])] + [Sample(SCALAR, 0)],
        errors=[Error(IndexError, MATRIX, 2)],
    ),
    entry(
        "unsqueeze",
        [Sample(MATRIX, -1), Sample(MATRIX, dim=1), Sample(SCALAR, 0)],
        errors=[Error(IndexError, MATRIX, 3)],
    ),
    entry(
        "flatten",
        [Sample(CUBE), Sample(strided(2, 3, 4), 0, 1), Sample(SCALAR), Sample(EMPTY)],
        errors=[Error(RuntimeError, CUBE, 2, 1), Error(IndexError, CUBE, 3)],
    ),
    entry(
        "unflatten",
        [Sample(MATRIX, 1, (2, -1)), Sample(EMPTY, 0, (0, 2))],
        errors=[Error(RuntimeError, MATRIX, 1, (3, -1)), Error(RuntimeError, floats(1), 0, ())],
    ),
    entry(
        "narrow",
        [Sample(MATRIX, 1, 1, 2), Sample(strided(3, 4), -1, -3, 2), Sample(MATRIX, 0, 3, 0)],
        errors=[
            Error(IndexError, MATRIX, 0, 4, 0),
            Error(RuntimeError, MATRIX, 0, 2, 2),
            Error(RuntimeError, MATRIX, 0, 2, -1),
        ],
    ),
    entry(
        "shrink",
        [Sample(MATRIX, (None, (1, 3))), Sample(MATRIX, ((2, 2), (0, 4))), Sample(SCALAR, ())],
        oracle=lambda x, ranges: x[tuple(slice(*pair or [None]) for pair in ranges)],
        errors=[
            *(Error(RuntimeError, MATRIX, r) for r in ([None], [None, (2, 5)], [(2, 1), None])),
            Error(TypeError, MATRIX, 2),
        ],
    ),
    entry(
        "shrink_to",
        [Sample(MATRIX, None, 2), Sample(MATRIX, 0, 4)],
        oracle=lambda x, *sizes: x[tuple(map(slice, sizes))],
        errors=[Error(RuntimeError, MATRIX, s) for s in ((3, 5), (3,), (-1, 4))],
    ),
    entry(
        "split",
        [Sample(MATRIX, 3, 1), Sample(MATRIX, [1, 0, 2]), Sample(MATRIX, 9), Sample(EMPTY, 2)],
        errors=[Error(RuntimeError, MATRIX, s) for s in (0, -1, [1, 1], [4, -1])],
    ),
    entry(
        "chunk",
        [Sample(MATRIX, 3, 1), Sample(MATRIX, 2), Sample(EMPTY, 3)],
        errors=[Error(RuntimeError, MATRIX, 0)],
    ),
    entry(
        "unbind",
        [Sample(MATRIX), Sample(floats(2, 9), -1)],
        errors=[Error(IndexError, SCALAR), Error(IndexError, MATRIX, 2)],
    ),
    entry(
        "pad",
        [
            Sample(MATRIX, (1, 2), value=1),
            Sample(strided(3, 4), ((1, 0), None)),
            Sample(special(3, 4), (-1, 2, 2, -3), value=-math.inf),
            Sample(EMPTY, (0, 0, 1, 1), value=2.5),
            Sample(SCALAR, ()),
        ],
        oracle=pad,
        errors=[
            Error(ValueError, MATRIX, (1, 1), "mirror").saying("reflect"),
            Error(RuntimeError, MATRIX, (1, 1, 1)),
            Error(RuntimeError, MATRIX, (1,) * 6),
            Error(RuntimeError, MATRIX, (-3, -2)),
            Error(TypeError, MATRIX, 1),
            Error(TypeError, MATRIX, (1.0, 1)),
            Error(ValueError, ints(3), (1, 1), value=math.nan),
            Error(ValueError, ints(3), (1, 1), value=2**31),
            Error(RuntimeError, MATRIX, (2**62, 0)).saying("too many"),
        ],
    ),
    pad_mode("reflect", Error(RuntimeError, MATRIX, (4, 0), "reflect")),
    pad_mode("replicate", Error(RuntimeError, EMPTY, (0, 0, 1, 0), "replicate")),
    pad_mode("circular", Error(RuntimeError, MATRIX, (0, 5), "circular")),
    entry(
        "pad_to",
        [Sample(MATRIX, None, 7), Sample(EMPTY, 2, 4, value=2.5)],
        oracle=pad_to,
        errors=[Error(RuntimeError, MATRIX, 3, 3), Error(RuntimeError, MATRIX, 3)],
    ),
    entry(
        "roll",
        [
            Sample(MATRIX, 1, 1),
            Sample(strided(3, 4), (-7, 2, 1), dims=(0, -1, 0)),
            Sample(special(3, 4), 5),
            Sample(MATRIX, 4, 1),
            Sample(SCALAR, 1),
            Sample(EMPTY, 1, 0),
        ],
        errors=[
            Error(RuntimeError, MATRIX, (1, 2)),
            Error(RuntimeError, MATRIX, 1, (0, 1)),
            Error(IndexError, MATRIX, 1, 2),
            Error(TypeError, MATRIX, 0.5),
        ],
    ),
    entry(
        "diagonal",
        [
            *(Sample(MATRIX, offset) for offset in (0, 1, -2, 4, -9)),
            Sample(strided(2, 3, 4), -1, dim1=2, dim2=1),
            Sample(EMPTY),
        ],
        errors=[Error(RuntimeError, MATRIX, 0, 1, -1), Error(IndexError, floats(3))],
    ),
    entry(
        "diag",
        [
            *(Sample(floats(3), offset) for offset in (0, 2, -2)),
            *(Sample(x) for x in (special(7), floats(1), floats(0))),
            Sample(floats(0), 2),
            Sample(MATRIX, 1),
        ],
        errors=[Error(RuntimeError, CUBE), Error(TypeError, MATRIX, 0.5)],
    ),
    *(
        entry(
            name,
            [
                *(Sample(CUBE, diagonal) for diagonal in (0, 1, -2, 2**40, -(2**40))),
                Sample(special(2, 3, 4)),
                Sample(EMPTY),
            ],
            errors=[Error(RuntimeError, floats(3)), Error(TypeError, MATRIX, 0.5)],
        )
        for name in ("triu", "tril")
    ),
    entry(
        "cat",
        [
            Sample(MATRIX, strided(1, 4)),
            Sample(EMPTY, MATRIX, EMPTY),
            Sample([MATRIX, special(3, 3)], -1),
            Sample(floats(0), MATRIX, ints(3, 4), dim=1),
            Sample(floats(0), floats(0)),
        ],
        oracle=joined(torch.cat),
        errors=[
            Error(RuntimeError, MATRIX, floats(3, 3)),
            Error(RuntimeError, MATRIX, floats(4)),
            Error(RuntimeError, SCALAR, SCALAR),
            Error(RuntimeError, []),
            Error(IndexError, MATRIX, MATRIX, dim=2),
            Error(TypeError, MATRIX, 1),
        ],
    ),
    entry(
        "stack",
        [Sample(MATRIX, strided(3, 4), dim=-1), Sample([SCALAR, SCALAR]), Sample([EMPTY], 1)],
        oracle=joined(torch.stack),
        errors=[Error(RuntimeError, MATRIX, EMPTY), Error(IndexError, MATRIX, dim=3)],
    ),
    entry(
        "repeat",
        [Sample(MATRIX, 2, 1, 3), Sample(SCALAR, (2,)), Sample(MATRIX, 0, 2)],
        errors=[Error(RuntimeError, MATRIX, 2), Error(RuntimeError, MATRIX, 1, -1)],
    ),
    entry(
        "repeat_interleave",
        [
            Sample(MATRIX, 2, 0),
            Sample(strided(3, 4), 3),
            Sample(MATRIX, positions([0, 3, 0, 2]), dim=-1),
            Sample(MATRIX, positions([2, 3, 0]), 0, output_size=5),
            Sample(MATRIX, positions([2]), 0),
            Sample(MATRIX, 0, 1),
            Sample(SCALAR, 2),
            Sample(EMPTY, positions([]), 0),
        ],
        errors=[
            Error(RuntimeError, MATRIX, -1),
            Error(RuntimeError, MATRIX, 2**62).saying("too many"),
            Error(RuntimeError, MATRIX, 2, 0, output_size=5),
            Error(RuntimeError, MATRIX, positions([1, 2]), 0),
            Error(RuntimeError, MATRIX, positions([1, -1, 2]), 0).saying("negative"),
            Error(RuntimeError, MATRIX, floats(3), 0),
            Error(TypeError, MATRIX, 1.5),
        ],
    ),
    entry(
        "unfold",
        [
            Sample(floats(7, 2), 0, 3, 2),
            Sample(strided(2, 3, 4), 1, 2, 1),
            Sample(special(7), -1, 2, 3),
            Sample(SCALAR, 0, 1, 1),
            Sample(MATRIX, 1, 0, 2),
            Sample(EMPTY, 1, 2, 1),
        ],
        errors=[Error(RuntimeError, MATRIX, 0, 4, 1), Error(RuntimeError, MATRIX, 0, 2, 0)],
    ),
    entry(
        "meshgrid",
        [
            Sample(floats(3), strided(4)),
            Sample(floats(2), floats(3), SCALAR, indexing="xy"),
            Sample(floats(3), indexing="xy"),
            Sample(floats(0), floats(3)),
        ],
        oracle=lambda *lines, indexing="ij": torch.meshgrid(*lines, indexing=indexing),
        errors=[Error(RuntimeError, MATRIX), Error(ValueError, floats(3), indexing="yx")],
    ),
    entry(
        "rearrange",
        [
            Sample(CUBE, "a b (h d) -> (a h) d b", h=2),
            Sample(strided(2, 3, 4), "a b c -> c a b", b=3),
            Sample(CUBE, "a … -> 1 … () a"),
            *(Sample(x, "... c -> c (...)") for x in (CUBE, floats(3), EMPTY)),
            Sample(floats(1, 3), "1 (a 1) -> a"),
            Sample(SCALAR, " -> 1"),
        ],
        ours=Tensor.rearrange,
        oracle=lambda x, formula, **sizes: REARRANGED[formula](x),
        errors=[
            Error(RuntimeError, MATRIX, formula, **sizes).saying(reason)
            for formula, sizes, reason in [
                ("a b", {}, "one ->"),
                ("a -> a", {}, "has 1 axes"),
                ("a b -> a", {}, "b is on one side"),
                ("a a -> a", {}, "twice"),
                ("a ... -> a", {}, "both sides"),
                ("(a ...) -> a ...", {}, "parentheses"),
                ("a (b c) -> a b c", {}, "size of b"),
                ("a (b c) -> a b c", {"b": 3}, "cannot have size 4"),
                ("1 b -> b", {}, "cannot have size 3"),
                ("a b -> b a", {"c": 3}, "given for c"),
                ("a b -> (b a", {}, "not closed"),
                ("a b -> ((b a))", {}, "unexpected"),
                ("a 4 -> a 4", {}, "unexpected '4'"),
            ]
        ],
    ),
]
